"""Find the part of a change that has not landed on the base.

History comes first, as in a landing: a commit has landed if the base has it, or a copy that names it. What
was squashed or cherry-picked elsewhere has no such mark, and is known by its content.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from ravenna.errors import FailedPrecondition, LimitExceeded
from ravenna.git import attributes
from ravenna.git.commits import Person, compose
from ravenna.git.hashes import COMMIT
from ravenna.git.links import Commit
from ravenna.git.trees import DIRECTORY, Path, TreeEntry, join
from ravenna.limits import Limits
from ravenna.replica.api.overlaps.footprint import NOTHING, Footprint
from ravenna.replica.api.overlaps.renames import RenameLog
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.tree_changes import ChangedFile, as_file, changed_files
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.picks import PickFinder
from ravenna.replica.land.series import FalseClaim, Series, SeriesFinder
from ravenna.units import KIB

_SQUASH_ENDS_MAX = 16  # how many of a change's last commits are tried as the end of a squash
_NAME_WEIGHT_BYTES = 1 * KIB  # the work of looking up one name of a path, as the reader's meter counts it
_PATH_BYTES_ON_AVERAGE_MAX = 1 * KIB  # with those of its directories
_NOBODY = Person(b"-", b"-", datetime.fromtimestamp(0, UTC))


class Unrelated(FailedPrecondition):
    """A change has no history in common with the base, and so can never land on it."""


class Change(NamedTuple):
    """Something that could land."""

    head: bytes
    only_own_changes: bool = False  # It is a queued commit of the API, which does not bring its history.
    is_squashed: bool = False  # It is queued to land as one commit.


class Step(NamedTuple):
    """One three-way merge of a landing. It applies the difference between two commits."""

    start: bytes
    end: bytes


class Work(NamedTuple):
    """The part of a change that the base lacks."""

    head: bytes
    commits: tuple[bytes, ...] = ()  # nearest to the head first
    steps: tuple[Step, ...] = ()  # in order: one for each commit of a rebase, or one for all of a merge
    # By the names that its own commits use. This stays true, or becomes too large, as the base moves on.
    footprint: Footprint = NOTHING
    start_time: int = 0  # of the commit that it stands on, in Unix seconds


class PendingWork(NamedTuple):
    """Work as it relates to one tip of the base."""

    work: Work
    footprint: Footprint = NOTHING  # by the tip's names, and without the files that are the same there
    file_count: int = 0
    # A digest of the steps, and of all in the tip that their merges depend on.
    digest: bytes = b""


class WorkFinder:
    """Finds what one change has yet to land on `tip`. Its methods raise `LimitExceeded` and `TooLarge`."""

    def __init__(
        self,
        tip: bytes,
        mainline: Mainline,
        renames: RenameLog,
        objects: ObjectGraph,
        git: GitRunner,
        limits: Limits,
    ) -> None:
        self._tip = tip
        self._mainline = mainline
        self._renames = renames
        self._objects = objects
        self._git = git
        self._limits = limits

    async def by_history(self, change: Change) -> Work:
        """Return the work that the base's history lacks. Raises `Unrelated`."""
        head = change.head
        if change.only_own_changes:
            parents = await self._objects.parents_of(head)
            return await self._work(head, (head,), [Step(parents[0], head)])
        series = await self._series(head)
        if not series.commits:
            return Work(head)
        if not series.bases:
            raise Unrelated("it has no history in common with the base")
        commits = tuple(series.commits)
        if change.is_squashed or await self._lands_by_merge(series.commits):
            return await self._work(head, commits, [Step(await self._newest(series.bases), head)])
        steps = [Step(series.commits[oid].parents[0], oid) for oid in reversed(commits)]
        return await self._work(head, commits, steps)

    async def by_content(self, work: Work) -> Work:
        """Take out of some work the steps whose changes the base has got in other commits."""
        steps = work.steps
        if not await self._base_has_touched(steps):
            return work
        await self._renames.cover(self._tip, work.start_time, self._objects)
        picks = PickFinder(self._tip, self._mainline, self._objects, self._git, self._limits)
        for count in range(len(steps), 1, -1)[:_SQUASH_ENDS_MAX]:
            if await self._has_landed(Step(steps[0].start, steps[count - 1].end), picks):
                steps = steps[count:]
                break
        left = [step for step in steps if not await self._has_landed(step, picks)]
        return await self._work(work.head, work.commits, left)

    async def at_tip(self, work: Work) -> PendingWork:
        """Relate what `by_content` has left of some work to the files of the tip."""
        paths = set(work.footprint.paths)
        file_count = 0
        digest = hashlib.sha256(repr(work.steps).encode())
        for path, before in (await self._first_versions(work.steps)).items():
            on_base = await self._entry(self._tip, path)
            if on_base != before and await self._is_as_in(work.head, path):
                paths.discard(join(path))
                continue
            file_count += 1
            if before and not as_file(on_base):
                paths.discard(join(path))
                paths.add(await self._renames.later_name(join(path), self._objects, self._git))
                digest.update(self._tip)  # Git may find the file again anywhere.
        await self._digest_tip(work, digest)
        footprint = await self._footprint(paths) if file_count else NOTHING
        return PendingWork(work, footprint, file_count, digest.digest())

    async def _digest_tip(self, work: Work, digest: "hashlib._Hash") -> None:
        """Add to a digest what the tip has at the work's paths, and the attributes on the way to them."""
        for text in sorted(work.footprint.paths):
            digest.update(repr(await self._entry(self._tip, _split(text))).encode())
        for text in sorted({b"", *work.footprint.directories}):
            directory = _split(text)
            entry = await self._entry(self._tip, directory)
            rules = await self._entry(self._tip, (*directory, attributes.FILE_NAME))
            digest.update(repr((entry and entry.mode, rules)).encode())
            if not entry and await self._entry(work.steps[0].start, directory):
                digest.update(self._tip)  # The directory may have been renamed, to anywhere.

    # By history

    async def _series(self, head: bytes) -> Series:
        finder = SeriesFinder(
            tip=self._tip,
            head=head,
            mainline=self._mainline,
            objects=self._objects,
            git=self._git,
            limits=self._limits,
        )
        distrusted: set[bytes] = set()
        while True:  # Each round distrusts more commits, and a series has a bounded number.
            try:
                return await finder.find(distrusted)
            except FalseClaim as claim:
                distrusted.update(claim.originals)

    async def _lands_by_merge(self, commits: dict[bytes, Commit]) -> bool:
        """Tell whether a landing would merge these commits whole, and not rebase them one by one."""
        if any(len(commit.parents) != 1 for commit in commits.values()):
            return True
        if len(commits) == 1:  # Then both come to the same.
            return False
        return any([(await self._objects.commit_text(oid)).is_signed for oid in commits])

    async def _newest(self, bases: set[bytes]) -> bytes:
        """Return the latest of the commits of the base that a change has merged in or started from."""
        times = {oid: (await self._objects.commit(oid)).time for oid in bases}
        newest_time = max(times.values())
        newest, *as_new = sorted(oid for oid in bases if times[oid] == newest_time)
        walker = CommitWalker(self._objects.reader)
        for oid in as_new:  # A busy branch gets many commits in a second.
            if await walker.reaches([oid], {newest}, newest_time):
                newest = oid
        return newest

    # By content

    async def _base_has_touched(self, steps: Iterable[Step]) -> bool:
        """Tell whether any file of the steps differs between where they start and the tip."""
        for path, before in (await self._first_versions(steps)).items():
            if as_file(await self._entry(self._tip, path)) != before:
                return True
        return False

    async def _has_landed(self, step: Step, picks: PickFinder) -> bool:
        """Tell whether the tip has the step's files, or a commit since its start has made the same patch."""
        objects = self._objects
        changes = await self._changes(step)
        if changes and all([await self._is_as_in(step.end, change.path) for change in changes]):
            return True
        on_base = [as_file(await self._entry(self._tip, change.path)) for change in changes]
        if on_base == [change.before for change in changes]:
            return False
        savepoint = objects.savepoint()
        try:
            content = compose(await objects.tree_of(step.end), [step.start], _NOBODY, _NOBODY, b"")
            same_patches = await picks.by_content(await objects.add(COMMIT, content), step.start)
        finally:
            objects.roll_back(savepoint)
        # The same patch may also have been made long ago, and been undone before the step made it again.
        walker = CommitWalker(objects.reader)
        for oid in same_patches:
            if not await walker.reaches([step.start], {oid}, (await objects.commit(oid)).time):
                return True
        return False

    async def _is_as_in(self, commit: bytes, path: Path) -> bool:
        """Tell whether the tip has a file as a commit has it. To rename a file is not to delete it."""
        version = as_file(await self._entry(commit, path))
        if version != as_file(await self._entry(self._tip, path)):
            return False
        if version:
            return True
        later_path = _split(await self._renames.later_name(join(path), self._objects, self._git))
        return later_path == path or bool(await self._entry(commit, later_path))

    # Paths

    async def _work(self, head: bytes, commits: tuple[bytes, ...], steps: list[Step]) -> Work:
        if not steps:
            return Work(head)
        paths: set[Path] = set()
        for step in steps:
            changes = await self._changes(step)
            paths.update(change.path for change in changes)
            self._check_count(len(paths))
            paths |= await self._removed_directories(step, changes)
        # Each directory on the way is spelled out, which takes much more than the path if that is deep.
        spelled_bytes = sum(len(path) * sum(map(len, path)) for path in paths) // 2
        self._check_count(spelled_bytes // _PATH_BYTES_ON_AVERAGE_MAX)
        footprint = await self._footprint({join(path) for path in paths})
        start = await self._objects.commit(steps[0].start)
        return Work(head, commits, tuple(steps), footprint, start.time)

    async def _footprint(self, paths: set[bytes]) -> Footprint:
        return await self._objects.reader.meter.run(_NAME_WEIGHT_BYTES * len(paths), Footprint.of, paths)

    async def _removed_directories(self, step: Step, changes: list[ChangedFile]) -> set[Path]:
        """Return the directories that a step removes. If it has renamed one, a new file there conflicts."""
        removed = set()
        for directory in {change.path[:-1] for change in changes if not change.after}:
            entry = await self._entry(step.end, directory)
            while not entry or entry.mode != DIRECTORY:  # The root ends this.
                removed.add(directory)
                directory = directory[:-1]
                entry = await self._entry(step.end, directory)
        return removed

    async def _first_versions(self, steps: Iterable[Step]) -> dict[Path, TreeEntry | None]:
        """Return each file that the steps change, as it is before the first of them that does."""
        versions: dict[Path, TreeEntry | None] = {}
        for step in steps:
            for change in await self._changes(step):
                versions.setdefault(change.path, change.before)
        return versions

    async def _changes(self, step: Step) -> list[ChangedFile]:
        objects = self._objects
        changes = await changed_files(
            objects, await objects.tree_of(step.start), await objects.tree_of(step.end)
        )
        self._check_count(len(changes))
        return changes

    def _check_count(self, path_count: int) -> None:
        limit = self._limits.overlaps.changed_paths_max
        if path_count > limit:
            raise LimitExceeded(f"it changes over the limit of {limit} files")

    async def _entry(self, commit: bytes, path: Path) -> TreeEntry | None:
        # Trees that are parsed already are found with no wait, so many lookups could hold up the event loop.
        meter = self._objects.reader.meter
        if meter.ends_turn(_NAME_WEIGHT_BYTES * (1 + len(path))):
            await meter.next_turn()
        return await self._objects.find(await self._objects.tree_of(commit), path)


def _split(text: bytes) -> Path:
    return tuple(text.split(b"/")) if text else ()
