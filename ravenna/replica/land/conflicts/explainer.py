"""Turn the files that conflict into the details that their author is shown."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import RavennaError
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import BLOB
from ravenna.git.trees import TreeEntry
from ravenna.packs.read.reader import ObjectMissing
from ravenna.proto import records_pb2 as pb
from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.proto.spelling import to_text
from ravenna.refcas.history import LogHistory
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.conflicts.collisions import CollisionFinder, Suspect, describe_collision
from ravenna.replica.land.conflicts.hunks import Hunk, Versions, conflicting_hunks, describe_hunk
from ravenna.replica.land.conflicts.shown import ShownConflicts
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lander import Lander, LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.merge_queue.building import apply_entry
from ravenna.replica.land.result import BINARY, CONFLICT, ConflictingFile, LandingResult
from ravenna.replica.state.repository import Repository

_BINARY_PROBE_BYTES = 8000  # Git takes a file for binary if it has a NUL this early.
_LINES_WEIGHT = 8  # of splitting a file into lines, for each byte
# The details are a help. If they cannot be had, the refusal goes out with those that could.
_FAILURES = (RavennaError, TooLarge, ObjectMissing, TimeoutError)


class ConflictExplainer:
    """Explains the conflicts of all of a replica's repositories, a few at a time."""

    def __init__(self, log_history: Callable[[Repository], LogHistory], resources: LandingResources) -> None:
        self._log_history = log_history
        self._resources = resources
        self._limits = resources.runtime.limits.landing
        self.shown = ShownConflicts(self._limits.shown_conflicts_max)
        self._slots = FairSemaphore(
            self._limits.explained_conflicts_max, self._limits.explain_seconds, "explanations of conflicts"
        )

    async def explain(self, repository: Repository, branch: bytes, result: LandingResult) -> LandingResult:
        """Add the details to a conflict. `branch` is where its `against` is. Other results pass through."""
        if result.outcome != CONFLICT:
            return result
        files = result.conflicting_files
        details = [_outline(file) for file in files]
        with suppress(*_FAILURES):
            async with self._slots.hold(), asyncio.timeout(self._limits.explain_seconds):
                objects = ObjectGraph(repository, self._resources.runtime)
                git = self._resources.git_runner(objects, repository)
                hunks = await self._find_hunks(files, objects, git)
                self._add_hunks(details, hunks)
                suspects = [
                    _suspect(file, found or [], result.is_against_theirs)
                    for file, found in zip(files, hunks, strict=True)
                ]
                finder = CollisionFinder(objects, result.against)
                with suppress(TimeoutError):  # Time must be left to describe what it has found.
                    async with asyncio.timeout(self._limits.explain_seconds / 2):
                        await finder.search(suspects, self._limits.searched_collisions_max)
                await self._add_collisions(details, finder, objects, repository, branch)
        return result._replace(conflicting_files=(), details=details)

    async def try_landing(
        self, repository: Repository, branch: bytes, land: Callable[[Lander], Awaitable[LandingResult]]
    ) -> LandingResult:
        """Work out a landing outside of its queue, and store nothing. Raises any refusal but a conflict."""
        return await self.explain(repository, branch, await self._work_out(repository, branch, land))

    async def explain_entry(
        self, repository: Repository, ended: pb.QueueResult, token_id: str
    ) -> Sequence[FileConflict]:
        """Return the details of the conflict with which an entry has left a merge queue, if it has so.

        The log keeps only the paths. So the entry is applied again to the commit that it conflicted with.
        `token_id` is who will be shown them.
        """
        if ended.ending.outcome == CONFLICT and ended.ending.against:
            with suppress(*_FAILURES):
                land = partial(apply_entry, ended.entry, ended.ending.against)
                async with self._slots.hold():  # Those who follow an entry are not under admission.
                    result = await self._work_out(repository, ended.branch, land)
                self.shown.note(repository.id, token_id, ended.entry.head, result)
                return (await self.explain(repository, ended.branch, result)).details
        return ()

    async def _work_out(
        self, repository: Repository, branch: bytes, land: Callable[[Lander], Awaitable[LandingResult]]
    ) -> LandingResult:
        lander = Lander(repository, Mainline(self._resources.runtime.limits), self._resources, branch)
        result = await lander.result_of(partial(land, lander))
        if isinstance(result, RavennaError):
            raise result
        return result

    async def _find_hunks(
        self, files: Sequence[ConflictingFile], objects: ObjectGraph, git: GitRunner
    ) -> list[list[Hunk] | None]:
        """Return each file's hunks, or None if it is too large to compare."""
        texts: dict[int, Versions] = {}
        hunks: list[list[Hunk] | None] = [[] for _ in files]
        bytes_left = self._limits.compared_bytes_max
        for index, file in enumerate(files):
            if file.kind == BINARY or not all(entry.is_regular_file for entry in file.entries if entry):
                continue
            for content in file.unstored:
                await objects.add(BLOB, content)
            size_bytes = await _size_of(file.entries, objects)
            if size_bytes is None or size_bytes > bytes_left:
                hunks[index] = None
                continue
            bytes_left -= size_bytes
            versions = Versions(*[await objects.read(entry.oid) if entry else None for entry in file.entries])
            is_text = not any(b"\0" in content[:_BINARY_PROBE_BYTES] for content in versions if content)
            if is_text and (file.ours or file.theirs):
                texts[index] = versions

        our_changes = await git.changed_lines([(files[index].base, files[index].ours) for index in texts])
        their_changes = await git.changed_lines([(files[index].base, files[index].theirs) for index in texts])
        for (index, versions), ours, theirs in zip(texts.items(), our_changes, their_changes, strict=True):
            weight_bytes = _LINES_WEIGHT * sum(len(content) for content in versions if content)
            hunks[index] = await objects.compute(weight_bytes, conflicting_hunks, versions, ours, theirs)
        return hunks

    def _add_hunks(self, details: Sequence[FileConflict], hunks: Sequence[list[Hunk] | None]) -> None:
        limits = self._limits
        bytes_left = limits.hunks_bytes_max
        for detail, found in zip(details, hunks, strict=True):
            if found is None:
                continue
            detail.truncated = False
            for hunk in found:
                if bytes_left <= 0 or len(detail.hunks) == limits.file_hunks_max:
                    detail.truncated = True
                    break
                described, is_cut = describe_hunk(hunk, limits.hunk_side_bytes_max)
                detail.hunks.append(described)
                detail.truncated |= is_cut
                bytes_left -= described.ByteSize()

    async def _add_collisions(
        self,
        details: Sequence[FileConflict],
        finder: CollisionFinder,
        objects: ObjectGraph,
        repository: Repository,
        branch: bytes,
    ) -> None:
        for index, commit in finder.commits.items():
            details[index].collided_with.CopyFrom(await describe_collision(objects, commit))
        actors: dict[bytes, str] = {}
        try:
            if branch:
                await repository.refresh()  # The commit may have landed in the same batch.
                await finder.find_actors(self._log_history(repository), repository.state, branch, actors)
        finally:
            for index, commit in finder.commits.items():
                details[index].collided_with.actor = actors.get(commit, "")


def _outline(file: ConflictingFile) -> FileConflict:
    """Describe what is known of a file before anything is read."""
    base_id, ours_id, theirs_id = (entry.oid.hex() if entry else "" for entry in file.entries)
    return FileConflict(
        path=to_text(file.path),
        kind=file.kind,
        base_id=base_id,
        ours_id=ours_id,
        theirs_id=theirs_id,
        truncated=True,  # until its hunks are added
    )


def _suspect(file: ConflictingFile, hunks: Sequence[Hunk], is_against_theirs: bool) -> Suspect:
    paths = [tuple(path.split(b"/")) for path in (file.path, *file.other_paths)]
    if not hunks or not file.ours or not file.theirs:
        return Suspect(paths, lines=b"")
    base, ours, theirs = hunks[0].texts
    return Suspect(paths, lines=(theirs if is_against_theirs else ours) or base)


async def _size_of(entries: Sequence[TreeEntry | None], objects: ObjectGraph) -> int | None:
    """Add up the sizes of some blobs. None if one is missing, as is one that git has made on its way."""
    oids = [entry.oid for entry in entries if entry]
    if not all([await objects.object_type(oid) for oid in oids]):
        return None
    return sum([await objects.size(oid) for oid in oids])
