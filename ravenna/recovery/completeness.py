"""Find what a repository lacks, for a start and a restore: packs, old parts of its log, and LFS objects.

Nearly all of that shows in listings. The exception is an LFS object that is missing together with its record,
as one that was uploaded while a data folder was being copied. A start finds that by the log store's notes of
uploads. A restore has no log store, so only the object's pointer can show it. But it takes the packs to find
pointers, and a sound repository may have some whose objects were never uploaded. So a restore searches for
them only in a folder that may be such a copy.

Such a copy can also have an object's record from a moment at which it was condemned, though a push has saved
it since. Only reading each record shows that, so a start does it only in a folder that it does not know.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from threading import Event
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss, FailedPrecondition, LimitExceeded, show
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.records import LfsRecords
from ravenna.packs.lfs.upload_notes import noted_uploads
from ravenna.packs.store.stored import PackStore
from ravenna.packs.store.workspace import workspace
from ravenna.recovery.missing_packs import describe, missing_packs
from ravenna.recovery.pointers import (
    dangling,
    find_pointers,
    stored_pointers,
    tips_to_search,
)
from ravenna.refcas.archive import Archive
from ravenna.refcas.journal import Journal
from ravenna.refcas.logstore import LogStore
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class LiveCopy(NamedTuple):
    """A data folder that may have been copied while its server ran."""

    blob_folder: Path
    scratch: Path


class Problem(NamedTuple):
    """What one repository lacks."""

    text: str
    stops_clones: bool


async def find_problem(
    repository_id: str, log: LogStore, blobs: BlobStore, runtime: Runtime, reads_lfs_records: bool = False
) -> Problem | None:
    """Return why a repository of a running installation is not whole, or None."""
    journal = Journal(repository_id, log, blobs, runtime)

    async def look() -> Problem | None:
        try:
            state = await journal.load()
        except (DataLoss, FailedPrecondition) as error:
            return Problem(f"its log does not load: {error}", stops_clones=True)
        missing = await missing_packs(state, blobs)
        if missing:
            return Problem(describe(missing), stops_clones=True)
        head = await log.head(repository_id)
        noted = await noted_uploads(log.scan, repository_id)
        losses = await lesser_losses(state, head.trimmed, blobs, runtime, noted=noted)
        if reads_lfs_records and not losses:
            losses = await _describe_condemned(LfsRecords(repository_id, blobs, runtime))
        return Problem("; and ".join(losses), stops_clones=False) if losses else None

    # What a compactor has taken meanwhile, the next version does not need. So only damage comes twice.
    problem = await look()
    for _ in range(runtime.limits.refcas.fence_retries_max):
        if not problem:
            break
        earlier = problem
        problem = await look()
        if problem == earlier:
            break
    return problem


async def lesser_losses(
    state: State,
    archived_version: int,
    blobs: BlobStore,
    runtime: Runtime,
    *,
    noted: Mapping[str, int],
    live_copy: LiveCopy | None = None,
) -> list[str]:
    """Say what is missing of a repository's history and of its LFS objects. It can be cloned without both."""
    repository_id = state.header.repository_id
    losses = []
    try:
        await Archive(repository_id, blobs, runtime).require_history(state.history_version, archived_version)
    except DataLoss as gap:
        losses.append(f"its history is not whole, since {gap}")

    objects = LfsObjects(repository_id, blobs, runtime)
    try:
        lost = await objects.lost(noted)
        if lost:
            losses.append(describe_lost(lost))
        elif live_copy:
            losses += await _describe_dangling(state, objects, blobs, runtime, live_copy)
    except (DataLoss, LimitExceeded) as damage:
        losses.append(str(damage))
    return losses


def describe_lost(lfs_oids: Collection[str]) -> str:
    """Say that these LFS objects are missing."""
    return f"it lacks {len(lfs_oids)} LFS object(s) that were uploaded, such as {min(lfs_oids)}"


async def _describe_condemned(records: LfsRecords) -> list[str]:
    """Name one LFS object that is being erased, if there is one."""
    try:
        oids = await records.condemned()
    except DataLoss as damage:
        return [str(damage)]
    if not oids:
        return []
    return [
        f"it cannot serve {len(oids)} LFS object(s) whose erasure was cut off, such as {min(oids)}; "
        "run `ravenna gc`, and push or purge any that remain"
    ]


async def _describe_dangling(
    state: State, objects: LfsObjects, blobs: BlobStore, runtime: Runtime, live_copy: LiveCopy
) -> list[str]:
    """Name one LFS file, of any commit, whose object is not in the repository, if there is one."""
    repository_id = state.header.repository_id
    async with workspace(live_copy.scratch, repository_id, PackStore(blobs, runtime), runtime) as space:
        packs = await space.fetch_in_place(list(state.packs.values()), live_copy.blob_folder)
        format_name = state.header.object_format
        stop = Event()  # A restore that is interrupted must not wait for a long search.
        try:
            stored = await runtime.threads.run(stored_pointers, packs, format_name, stop)
            sought = await dangling(stored, objects, runtime.limits)
            if not sought:
                return []
            arguments = (tips_to_search(state), packs, format_name, runtime.limits, sought, stop)
            uses = await runtime.threads.run(find_pointers, *arguments)
        finally:
            stop.set()
    missing = sought & uses.keys()
    if not missing:
        return []
    pointer = min(missing)
    revision, path, _ = uses[pointer]
    return [
        f"{show(revision)}: '{show(path)}' points to LFS object {pointer.oid}, which is not in the "
        "repository. Either this folder is a torn copy, or that was never uploaded. If it is no copy, delete "
        "the file `running` in it"
    ]
