"""`ravenna restore`: rebuild a lost log and catalog from the blob store alone."""

from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import each
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.packs.workspace import ProgressCallback
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.recovery.archived import archived_state, catch_up
from ravenna.refcas import catalog, installation, schedule
from ravenna.refcas.archive import Archive
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.names import FORMER
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

VERSIONS_SKIPPED = 10**9

_AT_ONCE = 8
_ACTOR = "ravenna restore"


class Restored(NamedTuple):
    name: str
    id: str
    last_change_ms: int  # of a ref


class Restoration(NamedTuple):
    installation_id: str
    complete_ms: int  # Every write acknowledged before this is there. Zero if no such time is known.
    repositories: list[Restored]
    notes: list[str]
    problems: list[str]


async def restore(
    log: LogStore, blobs: BlobStore, runtime: Runtime, report: ProgressCallback, skip_damaged: bool = False
) -> Restoration:
    """With problems and without `skip_damaged` it stays unfinished, so that it can be run again."""
    old, _ = await installation.read_from_store(blobs)
    if not old:
        raise FailedPrecondition("the blob store holds no installation; check --blob")
    if old.unfinished == "move":
        raise FailedPrecondition("the blob store is the target of a move that did not finish; run that again")
    new = await adoption.begin(log, "restore", old, runtime)
    await adoption.take_store(blobs, new)
    report("listing the blob store")
    ids, result = await adoption.repository_ids(blobs), Restoration(new.id, new.archived_ms, [], [], [])
    headers: dict[str, tuple[int, pb.Header]] = {}

    async def close_log(repository_id: str) -> None:
        report("reading the archives", len(headers), len(ids))
        try:
            state = await _close(Archive(repository_id, blobs, runtime), repository_id, runtime)
        except (DataLoss, FailedPrecondition) as error:
            result.problems.append(f"repository {repository_id} is not restored: {error}")
            return
        if state is None:
            result.notes.append(
                f"repository {repository_id} was never archived; its packs stay where they are"
            )
            return
        await _install(log, blobs, state, runtime)
        headers[repository_id] = state.updated_ms, state.header

    await each(ids, close_log, _AT_ONCE)
    live = [(updated_ms, header) for updated_ms, header in headers.values() if not header.deleted_ms]
    names: set[str] = set()
    # Two claim one name if the deletion or the rename of the one was lost, and that of the other was not.
    for updated_ms, header in sorted(live, key=lambda pair: -max(pair[0], pair[1].created_ms)):
        report("restoring names", len(names), len(live))
        name, repository_id = header.name, header.repository_id
        if name in names:
            owner, _, rest = name.partition("/")
            name = f"{owner}/{rest[:80]}-{repository_id[:8]}"
            result.notes.append(f"two repositories were named {header.name}; the older is now {name}")
            state = await _close(Archive(repository_id, blobs, runtime), repository_id, runtime, name)
            assert state
            await _install(log, blobs, state, runtime)
            headers[repository_id] = updated_ms, state.header
        names.add(name)
        await adoption.put(log, *catalog.entry(name, repository_id))
        result.repositories.append(Restored(name, repository_id, updated_ms))
    for name, former in _former_names([header for _, header in headers.values()], runtime).items():
        await adoption.put(log, FORMER + name, wrap(former))
    result.repositories.sort()
    if skip_damaged or not result.problems:
        await adoption.finish(log, blobs)
    return result


def _former_names(headers: list[pb.Header], runtime: Runtime) -> dict[str, pb.FormerName]:
    """What the catalog is to say of each name that a repository has or had."""
    departures = [(held.until_ms, held.name, header) for header in headers for held in header.former_names]
    departures += [(header.deleted_ms, header.name, header) for header in headers if header.deleted_ms]
    found = {}
    for _, name, header in sorted(departures, key=lambda departure: departure[0]):
        if name:  # A creation that failed leaves a tombstone with no name.
            found[name] = pb.FormerName(
                generation=bytes.fromhex(runtime.new_id()),
                repository_id=header.repository_id,
                new_name="" if name == header.name else header.name,
            )
    for header in headers:
        if not header.deleted_ms:
            found[header.name] = pb.FormerName(generation=header.name_generation)
    return {name: former for name, former in found.items() if former.generation}


async def _close(archive: Archive, repository_id: str, runtime: Runtime, name: str = "") -> State | None:
    """End the old installation's archive with a record of the restore. A segment's key is written
    once, so an old archiver that wakes later can add nothing after it."""
    if not (state := await archived_state(archive, repository_id)).version:
        return None
    for _ in range(runtime.limits.refcas.append_attempts_max):
        await catch_up(state, archive)
        record = _restore_record(state, name or state.header.name, runtime)
        if await archive.add_segment([record]) == [record]:
            state.apply(record)
            return state
    raise Unavailable("an old node is still archiving; stop it, and try again")


def _restore_record(state: State, name: str, runtime: Runtime) -> pb.LogRecord:
    version, now_ms = state.version + VERSIONS_SKIPPED, runtime.now_ms()
    generation = state.header.name_generation if name == state.header.name else b""
    commit = pb.Commit(
        id=bytes.fromhex(runtime.new_id()),
        origins=[pb.Origin(actor=_ACTOR, time_ms=now_ms)],
        transactions=[pb.Transaction(restore=pb.Rename(name=name, name_generation=generation))],
    )
    entry = pb.Entry(commit=commit, outcomes=[pb.Outcome(version=version)])
    return pb.LogRecord(
        first_version=state.version + 1, last_version=version, time_ms=now_ms, entries=[entry]
    )


async def _install(log: LogStore, blobs: BlobStore, state: State, runtime: Runtime) -> None:
    repository_id = state.header.repository_id
    size = await Archive(repository_id, blobs, runtime).add_checkpoint(state)
    mark = pb.ArchiveMark(checkpoint_version=state.version, checkpoint_bytes=size)
    await adoption.set_head(log, repository_id, state.version, wrap(mark))
    if state.header.deleted_ms and not state.header.purged:
        await adoption.put(log, catalog.Deleted.of(state.header).key, catalog.entry("", repository_id)[1])
    await schedule.schedule(log, runtime, repository_id, 0)
