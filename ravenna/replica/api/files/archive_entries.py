"""Which entries an archive has, and in what order: as `git archive` chooses them.

Pathspecs select entries, and `export-ignore` leaves some out. A directory is written only once the walk meets
something other than a directory below it. That may be a file that is then ignored, so an archive can have an
empty directory, but never has an empty tree. An rsync mirror keeps all of its directories.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.errors import LimitExceeded, NotFound, show
from ravenna.git.attributes import Attributes
from ravenna.git.conversion import CONVERSION_ATTRIBUTES
from ravenna.git.lfs import Pointer
from ravenna.git.mirror_manifest import Record
from ravenna.git.pathspecs import PathFilter, PathMatcher
from ravenna.git.trees import DIRECTORY, PATH_NAMES_MAX, SUBMODULE, Path, join
from ravenna.replica.api.files.directories import Directories
from ravenna.runtime import Runtime
from ravenna.units import KIB

EXPORT_SUBST = b"export-subst"
_EXPORT_IGNORE = b"export-ignore"
ARCHIVE_ATTRIBUTES = CONVERSION_ATTRIBUTES | {_EXPORT_IGNORE, EXPORT_SUBST}

_ENTRIES_PER_TURN = 512  # of the event loop
_MATCHED_PER_TRIP = 256  # to a thread
_LISTING_PIECE_BYTES = 32 * KIB
_BOMB_FACTOR = 10  # A bomb has over this many times the entries that an archive may have.
_BOMB_TREES_MAX = 1024  # that are read to recognize one


class Entry(NamedTuple):
    """An entry of a directory that the walk meets."""

    record: Record  # with the size of a file as it is stored, or of its LFS object
    path: Path  # from the root of the tree
    attributes: Attributes
    lfs_pointer: Pointer | None = None

    @property
    def is_ignored(self) -> bool:
        """Whether it stays out of the archive, with all that is below it."""
        return self.attributes.get(_EXPORT_IGNORE) is True


class ArchiveEntries:
    """The entries of one archive. Only `walk` and `listing` have no bound, so measure the tree first."""

    def __init__(self, directories: Directories, paths: PathFilter, prefix: bytes, runtime: Runtime) -> None:
        self.directories = directories
        self.root = Entry(directories.root, (), {})
        self.prefix = prefix
        self._paths = paths
        self._runtime = runtime

    async def inside(self, directory: Entry) -> list[Entry]:
        """Return the entries of a directory that the pathspecs lead to, with those that are ignored."""
        _check_depth(directory.path)
        records, attributes, pointers = await self.directories.list(directory.record, directory.path)
        entries = []
        for start in range(0, len(records), _MATCHED_PER_TRIP):
            batch = [
                Entry(one, (*directory.path, one.name), attributes.get(one.name, {}), pointers.get(one.name))
                for one in records[start : start + _MATCHED_PER_TRIP]
            ]
            if not self._paths.selects_all:
                batch = await self._runtime.threads.run(self._selected, batch)
            entries += batch
            await asyncio.sleep(0)
        return entries

    async def depends_only_on_tree(self, directory: Entry) -> bool:
        """Tell whether a directory would have the same entries at any other such place in the archive."""
        return self._paths.selects_all and not await self.directories.has_rules(directory.path[:-1])

    async def is_bomb(self) -> bool:
        """Tell quickly whether a few trees nest to far more entries than an archive may have.

        Under attributes, each occurrence of a tree must be measured by itself, so that would take long to
        show. This counts what is ignored too, as `git archive` reads all of that into its index.
        """
        counts_by_tree: dict[bytes, int] = {}

        async def count(directory: Record, depth: int) -> int:
            if directory.oid in counts_by_tree:
                return counts_by_tree[directory.oid]
            if len(counts_by_tree) >= _BOMB_TREES_MAX or depth > PATH_NAMES_MAX:
                return 0  # Measuring still has its own limits.
            records = (await self.directories.records(directory)).values()
            total = len(records)
            for number, record in enumerate(records):
                if record.mode == DIRECTORY:
                    total += await count(record, depth + 1)
                if number % _ENTRIES_PER_TURN == 0:
                    await asyncio.sleep(0)
            counts_by_tree[directory.oid] = total
            return total

        entries_max = _BOMB_FACTOR * self._runtime.limits.files.archive_entries_max
        return self._paths.selects_all and await count(self.root.record, depth=0) > entries_max

    async def check_pathspecs(self) -> None:
        """Raise `NotFound` if a pathspec matches nothing. As in git, what is ignored counts as a match."""
        unmatched = [matcher for matcher in self._paths.including if matcher.pathspec.names]
        entries_max = self._runtime.limits.files.archive_entries_max
        searched = 0
        pending: list[tuple[Record, Path]] = [(self.root.record, ())]
        while pending and unmatched:
            directory, path = pending.pop()
            if not any(matcher.may_match_inside(path) for matcher in unmatched):
                continue
            _check_depth(path)
            records = list((await self.directories.records(directory)).values())
            searched += len(records)
            if searched > entries_max:
                raise LimitExceeded(f"the pathspecs search over the limit of {entries_max} entries")
            for start in range(0, len(records), _MATCHED_PER_TRIP):
                batch = records[start : start + _MATCHED_PER_TRIP]
                unmatched = await self._runtime.threads.run(_still_unmatched, unmatched, path, batch)
                pending += [(record, (*path, record.name)) for record in batch if record.mode == DIRECTORY]
        if unmatched:
            raise NotFound(f"the pathspec '{show(join(unmatched[0].pathspec.names))}' matches no file")

    async def walk(self) -> AsyncGenerator[Entry, None]:
        """Yield the entries that the archive has, in order. The root is one if the prefix is a directory."""
        if self.prefix.endswith(b"/"):
            yield self.root
        levels = [iter(await self.inside(self.root))]  # what is left of each directory on the way
        unwritten: list[Entry] = []  # the innermost of those directories, below which nothing has been met
        steps = 0
        while levels:
            steps += 1
            if steps % _ENTRIES_PER_TURN == 0:
                await asyncio.sleep(0)
            entry = next(levels[-1], None)
            if not entry:
                levels.pop()
                del unwritten[-1:]
                continue

            is_directory = entry.record.mode == DIRECTORY
            if is_directory and not entry.is_ignored:
                levels.append(iter(await self.inside(entry)))
                unwritten.append(entry)
            if not is_directory or (self.directories.is_mirror and self._paths.selects(entry.path, True)):
                for directory in unwritten:
                    yield directory
                unwritten = []
            if not is_directory and not entry.is_ignored:
                yield entry

    def name_of(self, entry: Entry) -> bytes:
        """Return an entry's path in the archive, with no slash at its end."""
        return self.prefix + join(entry.path) if entry.path else self.prefix.rstrip(b"/")

    async def listing(self) -> AsyncGenerator[bytes, None]:
        """Yield the archive's paths in batches of lines, as `git archive --verbose` prints them."""
        lines = bytearray()
        async with aclosing(self.walk()) as entries:
            async for entry in entries:
                lines += self.name_of(entry) + (b"/\n" if _is_directory_in_archive(entry.record) else b"\n")
                if len(lines) >= _LISTING_PIECE_BYTES:
                    yield bytes(lines)
                    lines.clear()
        if lines:
            yield bytes(lines)

    def _selected(self, entries: list[Entry]) -> list[Entry]:
        return [
            entry
            for entry in entries
            if (
                self._paths.may_select_inside(entry.path)
                if entry.record.mode == DIRECTORY
                else self._paths.selects(entry.path, _is_directory_in_archive(entry.record))
            )
        ]


def _still_unmatched(
    matchers: list[PathMatcher], directory: Path, records: list[Record]
) -> list[PathMatcher]:
    paths = [((*directory, record.name), _is_directory_in_archive(record)) for record in records]
    return [matcher for matcher in matchers if not any(matcher.matches(*path) for path in paths)]


def _is_directory_in_archive(record: Record) -> bool:
    """A submodule becomes an empty directory."""
    return record.mode in (DIRECTORY, SUBMODULE)


def _check_depth(directory: Path) -> None:
    if len(directory) > PATH_NAMES_MAX:
        raise LimitExceeded(f"the folders nest over the limit of {PATH_NAMES_MAX} for an archive")
