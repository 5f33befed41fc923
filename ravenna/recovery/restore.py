"""`ravenna restore`: rebuild a lost log store, with its catalog, from the blob store alone.

Each repository comes back as it was last archived. The writes after that are lost, and clients may have seen
their versions, so each log's version leaps far ahead and none is used twice. Nodes of the old installation
may still run. They are shut out of the blob store first, and then of each archive.
"""

from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, FailedPrecondition, Unavailable
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption, missing_packs
from ravenna.recovery.adoption import NewLog
from ravenna.recovery.archived import archived_state, catch_up
from ravenna.recovery.completeness import LiveCopy, lesser_losses
from ravenna.refcas import catalog, installation, queue_markers, schedule
from ravenna.refcas.archive import Archive
from ravenna.refcas.history_index.store import IndexStore
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.names import FORMER
from ravenna.refcas.state import State
from ravenna.runtime import Runtime, time_text

VERSIONS_SKIPPED = 10**9

_AT_ONCE = 8
# A clock that was further ahead than this at the last restore must not hold up the next.
_CLOCK_AHEAD_MS_MAX = 5 * 60 * 1000
_ACTOR = "ravenna restore"
# A repository that must give way gets the start of its name, and the start of its id.
_KEPT_NAME_CHARACTERS = 80
_ID_SUFFIX_CHARACTERS = 8


class RestoredRepository(NamedTuple):
    """One repository that has been restored."""

    name: str
    id: str
    last_change_ms: int  # of a ref


class RestoreResult(NamedTuple):
    """What a restore has done."""

    installation_id: str  # the new one
    complete_ms: int  # Every write acknowledged before this is there. Zero if no such time is known.
    repositories: list[RestoredRepository]  # in order of name, without the deleted ones
    notes: list[str]  # for the operator, of what needs no repair
    problems: list[str]  # one for each repository that could not be restored
    from_backup: bool = False  # It then has the tokens and the hooks too.


class _RestoredLog(NamedTuple):
    """The little that is kept in memory of a repository whose log has been restored."""

    header: pb.Header
    last_change_ms: int  # of a ref

    @property
    def last_active_ms(self) -> int:
        return max(self.last_change_ms, self.header.created_ms)


class _NameRelease(NamedTuple):
    """A repository has given up a name, by a rename or by its deletion."""

    time_ms: int
    name: str
    header: pb.Header


async def restorable_installation(blobs: BlobStore) -> pb.Installation:
    """Return a blob store's installation. Raises `FailedPrecondition` if there is none to restore."""
    found, _ = await installation.read_from_store(blobs)
    if not found:
        raise FailedPrecondition("the blob store holds no installation; check --blob")
    if found.unfinished == "move":
        raise FailedPrecondition("the blob store is the target of a move that did not finish; run that again")
    return found


def refuse_duplicate(found: pb.Installation, began_ms: int, now_ms: int) -> None:
    """Raise if a restore that began at `began_ms` seems to be a second one for the same loss.

    It would take the blob store from the log that the first has just made.
    """
    until_ms = found.refuses_restores_until_ms
    if began_ms < until_ms < now_ms + _CLOCK_AHEAD_MS_MAX:
        raise FailedPrecondition(
            "this blob store has just been restored, so start the server on the log that was made then; "
            f"if that is lost too, try again after {time_text(until_ms)}"
        )


async def restore(
    log: LogStore,
    blobs: BlobStore,
    runtime: Runtime,
    report: ProgressCallback,
    skip_damaged: bool = False,
    roll_back: bool = False,
    live_copy: LiveCopy | None = None,
) -> RestoreResult:
    """Make a new installation in an empty log store, from the archives in a blob store.

    With problems and without `skip_damaged` it stays unfinished, so that it can be run again. With
    `roll_back`, a repository that lacks packs or a part of its log goes back to its newest whole version.
    With either, one that lacks only old history or LFS objects is restored without them.
    """
    old = await restorable_installation(blobs)
    new_log = await adoption.begin(log, "restore", old, runtime)
    new = new_log.installation
    await adoption.take_store(blobs, new)

    restorer = _Restorer(new_log, blobs, runtime, report)
    await restorer.restore_logs(roll_back, live_copy, accepts_losses=skip_damaged or roll_back)
    repositories = await restorer.restore_names()
    await restorer.restore_former_names()
    if skip_damaged or not restorer.problems:
        await new_log.finish(refuses_restores_until_ms=runtime.now_ms())
        await installation.begin_archive_round(log, blobs)
    return RestoreResult(
        installation_id=new.id,
        complete_ms=new.archived_ms,
        repositories=sorted(repositories),
        notes=restorer.notes,
        problems=restorer.problems,
    )


class _Restorer:
    """The steps of one restore, in order, and what they have to report."""

    def __init__(self, log: NewLog, blobs: BlobStore, runtime: Runtime, report: ProgressCallback) -> None:
        self.notes: list[str] = []
        self.problems: list[str] = []
        self._log = log
        self._blobs = blobs
        self._runtime = runtime
        self._report = report
        self._restored: dict[str, _RestoredLog] = {}  # by the repository's id

    async def restore_logs(self, roll_back: bool, live_copy: LiveCopy | None, accepts_losses: bool) -> None:
        """Give each archived repository a log, deleted ones too."""
        self._report("listing the blob store")
        repository_ids = await adoption.repository_ids(self._blobs)

        async def restore_log(repository_id: str) -> None:
            self._report("reading the archives", len(self._restored), len(repository_ids))
            try:
                await self._require_whole(repository_id, roll_back)
                state = await self._fence_archive(repository_id)
            except (DataLoss, FailedPrecondition) as error:
                self.problems.append(f"repository {repository_id} is not restored: {error}")
                return
            if state is None:
                note = f"repository {repository_id} was never archived; its packs stay where they are"
                self.notes.append(note)
                return
            losses = await lesser_losses(
                state, state.version, self._blobs, self._runtime, noted={}, live_copy=live_copy
            )
            for loss in losses:
                if accepts_losses:
                    self.notes.append(f"{state.header.name} is restored, but {loss}")
                else:
                    self.problems.append(f"{state.header.name} is not whole: {loss}")
            await self._start_log(state)
            self._restored[repository_id] = _RestoredLog(state.header, state.updated_ms)

        await for_each(repository_ids, restore_log, _AT_ONCE)

    async def restore_names(self) -> list[RestoredRepository]:
        """Enter the name of each repository that is not deleted in the catalog.

        Two claim one name if the deletion or the rename of the one was lost, and what gave the name to the
        other was not. The one that was active last keeps it.
        """
        live = [restored for restored in self._restored.values() if not restored.header.deleted_ms]
        live.sort(key=lambda restored: restored.last_active_ms, reverse=True)
        taken_names: set[str] = set()
        repositories = []
        for restored in live:
            self._report("restoring names", len(taken_names), len(live))
            name = restored.header.name
            repository_id = restored.header.repository_id
            if name in taken_names:
                name = await self._rename_older(restored)
            taken_names.add(name)
            key, value = catalog.entry(name, repository_id)
            await self._log.set_key(key, value)
            repositories.append(RestoredRepository(name, repository_id, restored.last_change_ms))
        return repositories

    async def restore_former_names(self) -> None:
        """Enter in the catalog what has become of each name that a repository has given up."""
        headers = [restored.header for restored in self._restored.values()]
        for name, former in _former_names(headers, self._runtime).items():
            await self._log.set_key(FORMER + name, wrap(former))

    async def _require_whole(self, repository_id: str, roll_back: bool) -> None:
        """Raise `DataLoss` unless all packs of the newest archived version are stored, or else roll back."""
        name = repository_id
        try:
            state = await archived_state(Archive(repository_id, self._blobs, self._runtime), repository_id)
            name = state.header.name
            missing = await missing_packs.missing_packs(state, self._blobs)
            if not missing:
                return
            damage = f"it is {name}, and {missing_packs.describe(missing)}"
        except DataLoss as error:
            damage = str(error)

        version, updated_ms = await missing_packs.newest_whole_version(
            repository_id, self._blobs, self._runtime
        )
        if not version:
            raise DataLoss(f"{damage}; no version of it is whole")
        last_change = f"a ref last changed at {time_text(updated_ms)}" if updated_ms else "it has no refs yet"
        offer = f"version {version}, in which {last_change}"
        if not roll_back:
            raise DataLoss(f"{damage}; the newest that is whole is {offer}, and --roll-back restores that")
        await missing_packs.cut_archive(repository_id, version, self._blobs, self._runtime)
        self.notes.append(f"{name} is rolled back to {offer}; its later writes are lost")

    async def _rename_older(self, restored: _RestoredLog) -> str:
        """Restore a repository once more, under a name that is made unique by its id. Returns that name."""
        old_name = restored.header.name
        repository_id = restored.header.repository_id
        name = unique_name(restored.header)
        self.notes.append(f"two repositories were named {old_name}; the older is now {name}")
        state = await self._fence_archive(repository_id, new_name=name)
        assert state
        await self._start_log(state)
        self._restored[repository_id] = _RestoredLog(state.header, restored.last_change_ms)
        return name

    async def _fence_archive(self, repository_id: str, new_name: str = "") -> State | None:
        """End the old installation's archive with a record of the restore, and return the state after that.

        A segment's key is written once, so an old archiver that wakes later can add nothing after it.
        Returns None if nothing is archived.
        """
        archive = Archive(repository_id, self._blobs, self._runtime)
        state = await archived_state(archive, repository_id)
        if not state.version:
            return None
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            await catch_up(state, archive)
            record = restore_record(state, new_name or state.header.name, self._runtime)
            had_lifetime = state.header.settings.expires_ms and not state.header.deleted_ms
            segment = await archive.add_segment([record])
            if segment.records == [record]:  # Otherwise an old archiver has got there first.
                state.apply(record)
                if had_lifetime:
                    self.notes.append(
                        f"{state.header.name} no longer expires, since an extension may have been lost; "
                        "`ravenna repo set-ttl` gives it a new lifetime"
                    )
                return state
        raise Unavailable("an old node is still archiving; stop it, and try again")

    async def _start_log(self, state: State) -> None:
        """Checkpoint a state, start the repository's new log from it, and have the compactor look at it."""
        header = state.header
        repository_id = header.repository_id
        # A copy of a live blob store may have an index that goes further than its archive, into lost writes.
        index = IndexStore(repository_id, self._blobs, self._runtime.threads)
        for run in await index.runs():
            if run.through > state.version - VERSIONS_SKIPPED:
                await index.delete(run)
        checkpoint_bytes = await Archive(repository_id, self._blobs, self._runtime).add_checkpoint(state)
        archive_mark = pb.ArchiveMark(checkpoint_version=state.version, checkpoint_bytes=checkpoint_bytes)
        await self._log.set_head(repository_id, state.version, wrap(archive_mark))
        if header.deleted_ms and not header.destroyed:  # It can still be undeleted.
            _, value = catalog.entry("", repository_id)
            await self._log.set_key(catalog.DeletedEntry.of(header).key, value)
        if state.queues.by_branch:  # So that a replica comes to run its merge queues.
            note = pb.QueueMarker(name=header.name, time_ms=self._runtime.now_ms())
            await self._log.set_key(*queue_markers.entry(repository_id, note))
        await schedule.schedule(self._log.store, self._runtime, repository_id, 0)


def _former_names(headers: list[pb.Header], runtime: Runtime) -> dict[str, pb.FormerName]:
    """What the catalog is to say of each name that a repository has or had. See `refcas/names.py`."""
    releases = []
    for header in headers:
        releases += [_NameRelease(held.until_ms, held.name, header) for held in header.former_names]
    for header in headers:
        if header.deleted_ms:
            releases.append(_NameRelease(header.deleted_ms, header.name, header))

    # The last to give up a name counts, unless a repository has that name now.
    entries = {}
    for _, name, header in sorted(releases, key=lambda release: release.time_ms):
        if name:  # A creation that failed leaves a tombstone with no name.
            entries[name] = pb.FormerName(
                generation=bytes.fromhex(runtime.new_id()),
                repository_id=header.repository_id,
                new_name="" if name == header.name else header.name,
            )
    for header in headers:
        if not header.deleted_ms:
            entries[header.name] = pb.FormerName(generation=header.name_generation)
    # A name that has never been given up has no generation, and needs no entry.
    return {name: former for name, former in entries.items() if former.generation}


def unique_name(header: pb.Header) -> str:
    """The name for a repository that must leave its own to another."""
    owner, _, rest = header.name.partition("/")
    return f"{owner}/{rest[:_KEPT_NAME_CHARACTERS]}-{header.repository_id[:_ID_SUFFIX_CHARACTERS]}"


def restore_record(state: State, name: str, runtime: Runtime) -> pb.LogRecord:
    """The record that follows a state, makes its version leap, and gives the repository this name."""
    version = state.version + VERSIONS_SKIPPED
    now_ms = runtime.now_ms()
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
