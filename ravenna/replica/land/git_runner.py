"""What a landing leaves to C git: merges in which both sides touch a path, renames, and long walks.

Git runs in a view of the repository, which has only stored objects. The landing's own objects are still in
memory, so each run gets a scratch object directory that has them as one more pack, with the view's objects as
its alternate. What a merge writes also goes there, and is read back into memory. The view is never changed.

A merge obeys the `merge` attribute, as the branch has it: that is the work tree in which git would rebase.
"""

import os
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import DeadlineExceeded, LimitExceeded, disk_errors
from ravenna.git import trees
from ravenna.git.commits import CommitHints, Person, compose
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TYPES_BY_NAME
from ravenna.git.process import Git, GitFailed, TimeBudget
from ravenna.packs.read.local import INDEX, PACK
from ravenna.packs.store.disk_cache import PackCache
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import CreatedObject, ObjectGraph, Savepoint
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.land.merge_output import MergeOutput
from ravenna.replica.land.result import Conflict, ConflictingFile
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB, size_text

_MERGE_TREE = ("-c", "core.fsync=none", "merge-tree", "--write-tree", "-z", "--messages")
# These make the diff that a merge uses.
_DIFF_LINES = ("diff-tree", "-p", "-U0", "--text", "--histogram", "--no-indent-heuristic", "--no-renames")
_DIFF_HEADER = re.compile(rb"^(?:diff --git a/(\d+) |@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@)", re.MULTILINE)
_DIFF_HEADER_BYTES_MAX = 100
_MERGE_ATTRIBUTES = frozenset({b"merge"})
_BUILT_IN_DRIVERS = (b"text", b"union", b"binary")
_OWN_PACK = "pack/new"  # in a scratch object directory, less its suffix
_CONFLICTS_STATUS = 1  # of merge-tree
_NO_MERGE_BASE_STATUS = 1  # of merge-base
_OUTPUT_BYTES_MAX = 8 * MIB
_COMMIT_HEADER_BYTES_MAX = 128 * KIB  # enough for the claims of the largest squash
_FORK_POINTS_MAX = 1000
_NOBODY = Person(b"-", b"-", datetime.fromtimestamp(0, UTC))


class _Finished(NamedTuple):
    """How a run of git ended."""

    exit_status: int
    output: bytes


class LineChange(NamedTuple):
    """A stretch of a file's lines that another version replaces. Lines count from 0, and `end` is past it."""

    start: int
    end: int
    growth: int  # how many more lines the other version has there


class GitRunner:
    """Runs C git for one landing.

    Other landings wait behind it, so all of its runs share one allowance of time. Once that is used up,
    each method raises `LimitExceeded`.
    """

    def __init__(
        self, objects: ObjectGraph, repository: Repository, cache: PackCache, git: Git, runtime: Runtime
    ) -> None:
        self._objects = objects
        self._repository = repository
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._time_allowance = TimeBudget(self._limits.landing.merge_seconds)

    async def merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        """Merge two trees on a base tree, and return the merged tree. Raises `Conflict`."""
        directories: set[trees.Path] = set()
        with suppress(TooLarge):  # They only save a second run.
            directories = {change.path[:-1] for change in await changed_files(self._objects, base, theirs)}
        # The `merge-tree` of Git 2.39 cannot be given a base, so it gets three commits that have that shape.
        savepoint = self._objects.savepoint()
        base_commit = await self._add_temporary_commit(base, parents=[])
        our_commit = await self._add_temporary_commit(ours, parents=[base_commit])
        their_commit = await self._add_temporary_commit(theirs, parents=[base_commit])
        return (await self._merge(our_commit, their_commit, directories, savepoint)).tree

    async def merge_commits(self, tip: bytes, bases: Sequence[bytes], head: bytes) -> bytes:
        """Merge a head that has several bases into the tip, and return the merged tree. Raises `Conflict`."""
        # Some of the bases may be on the branch only as copies, where git would not find them. So the tip's
        # tree goes into a commit that has them all as parents.
        savepoint = self._objects.savepoint()
        tip_tree = await self._objects.tree_of(tip)
        our_commit = await self._add_temporary_commit(tip_tree, parents=[tip, *bases])
        return (await self._merge(our_commit, head, (), savepoint)).tree

    async def merge_with_markers(self, ours: bytes, theirs: bytes) -> tuple[bytes, list[ConflictingFile]]:
        """Merge two commits as `git merge` does. Returns the tree, and its files that have conflicts."""
        merge = await self._merge(ours, theirs, (), self._objects.savepoint(), keeps_conflicts=True)
        return merge.tree, merge.conflicts

    async def changed_lines(
        self, pairs: Sequence[tuple[trees.TreeEntry | None, trees.TreeEntry | None]]
    ) -> list[list[LineChange]]:
        """Compare pairs of an old and a new file, all in one run. None counts as an empty file."""
        if not pairs:
            return []
        objects = self._objects
        roots = []
        for versions in zip(*pairs, strict=True):  # Each side is a tree whose files are named by number.
            files = {
                b"%d" % index: trees.TreeEntry(trees.FILE, entry.oid)
                for index, entry in enumerate(versions)
                if entry
            }
            roots.append((await objects.edit_tree(objects.empty_tree, files)).hex())
        changes: list[list[LineChange]] = [[] for _ in pairs]
        index = 0
        unfinished_line = b""

        def note_headers(chunk: bytes) -> None:
            nonlocal index, unfinished_line
            lines, _, unfinished_line = (unfinished_line + chunk).rpartition(b"\n")
            unfinished_line = unfinished_line[:_DIFF_HEADER_BYTES_MAX]
            for name, old_start, old_count, new_count in _DIFF_HEADER.findall(lines):
                if name:
                    index = int(name)
                    continue
                removed = int(old_count or 1)
                # An insertion names the line before it.
                start = int(old_start) - 1 if removed else int(old_start)
                changes[index].append(LineChange(start, start + removed, int(new_count or 1) - removed))

        async with self._object_directory() as directory:
            await self._run([*_DIFF_LINES, *roots], directory, on_output=note_headers)
        return changes

    async def merge_bases(self, tip: bytes, head: bytes) -> set[bytes]:
        """Return the best common ancestors of two commits, by their parents alone. A copy does not count."""
        async with self._object_directory() as directory:
            finished = await self._run(["merge-base", "--all", tip.hex(), head.hex()], directory)
        return {bytes.fromhex(line) for line in finished.output.decode().split()}

    async def is_ancestor(self, commit: bytes, tip: bytes) -> bool:
        """Tell whether a commit is the tip, or is in its history under its own oid."""
        return commit == tip or commit in await self.merge_bases(tip, commit)

    async def commits_between(self, old: bytes, new: bytes, count_max: int) -> list[bytes]:
        """Return the newest commits that `new` has in its history and `old` lacks, children first."""
        return await self._rev_list(["--date-order", f"--max-count={count_max}", new.hex(), f"^{old.hex()}"])

    async def commits_mentioning(self, oids: Iterable[bytes], tip: bytes, since: bytes) -> list[bytes]:
        """Return the newest commits after `since` whose messages have any of these oids, children first."""
        patterns = [f"--grep={oid.hex()}" for oid in oids]
        options = [
            "--date-order",
            f"--max-count={self._limits.landing.series_commits_max}",
            "--fixed-strings",
        ]
        return await self._rev_list([*options, *patterns, tip.hex(), f"^{since.hex()}"])

    async def is_same_patch(self, on_branch: bytes, original: bytes) -> bool:
        """Tell whether `git rebase` would take a commit of the branch for a cherry-pick of the original."""
        pair = f"{on_branch.hex()}...{original.hex()}"
        # Without its parent's history, each side is one commit.
        arguments = ["rev-list", "--cherry-mark", pair, f"^{on_branch.hex()}^", f"^{original.hex()}^"]
        async with self._object_directory() as directory:
            finished = await self._run(arguments, directory)
        return finished.output.startswith(b"=")

    async def commits_beyond(self, tip: bytes, head: bytes) -> dict[bytes, list[bytes]]:
        """Return the commits of the head's history that are not in the tip's.

        Each maps to the commits of the tip's history that claim to be its copies.
        """
        async with self._object_directory() as directory:
            finished = await self._run(["rev-list", "--boundary", head.hex(), f"^{tip.hex()}"], directory)
            copies: dict[bytes, list[bytes]] = {}
            fork_points = []
            for line in finished.output.decode().split("\n")[:-1]:
                if line.startswith("-"):  # a boundary commit, which both histories have
                    fork_points.append(line[1:])
                else:
                    copies[bytes.fromhex(line)] = []
            if copies:
                await self._find_copies(copies, tip, fork_points[-_FORK_POINTS_MAX:], directory)
        return copies

    async def commits_changing(self, path: bytes, start: bytes, excluded: Sequence[bytes]) -> list[bytes]:
        """Return the commits that change a path, among `start` and its first parents, newest first.

        The search stops at the history of `excluded`.
        """
        arguments = [
            "--literal-pathspecs",
            "rev-list",
            "--first-parent",
            f"--max-count={self._limits.landing.series_commits_max}",
            start.hex(),
            *(f"^{oid.hex()}" for oid in excluded),
            "--",
            os.fsdecode(path),
        ]
        async with self._object_directory() as directory:
            finished = await self._run(arguments, directory)
        return [bytes.fromhex(line) for line in finished.output.decode().split()]

    async def renames(self, old_commit: bytes, new_commit: bytes) -> dict[bytes, bytes]:
        """Return the new path of each file that git takes to be renamed, by its old path."""
        arguments = ["diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status"]
        async with self._object_directory() as directory:
            finished = await self._run([*arguments, old_commit.hex(), new_commit.hex()], directory)
        # Each rename is three fields: its status, the old path and the new path.
        fields = finished.output.split(b"\0")[:-1]
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    async def _rev_list(self, arguments: Sequence[str]) -> list[bytes]:
        async with self._object_directory() as directory:
            finished = await self._run(["rev-list", *arguments], directory)
        return [bytes.fromhex(line) for line in finished.output.decode().split()]

    async def _add_temporary_commit(self, tree: bytes, parents: Sequence[bytes]) -> bytes:
        return await self._objects.add(COMMIT, compose(tree, parents, _NOBODY, _NOBODY, b""))

    async def _merge(
        self,
        our_commit: bytes,
        their_commit: bytes,
        directories: Iterable[trees.Path],
        savepoint: Savepoint,
        keeps_conflicts: bool = False,
    ) -> MergeOutput:
        """Merge two commits, and add git's objects to the landing's. Raises `Conflict` unless told not to.

        Git is given the attributes of these `directories`, and runs again if it has merged a file in one
        that has other rules, as it may after a rename. The temporary commits since `savepoint` are dropped.
        """
        objects = self._objects
        try:
            our_tree = await objects.tree_of(our_commit)
            attributes = TreeAttributes(objects, our_tree, _MERGE_ATTRIBUTES)
            expected = {(), *directories}
            rules = await attributes.flattened(expected, _built_in_driver)
            merge, written = await self._run_merge(our_commit, their_commit, rules, keeps_conflicts)
            needed_rules = await attributes.flattened(expected | merge.directories, _built_in_driver)
            if needed_rules != rules:
                merge, written = await self._run_merge(
                    our_commit, their_commit, needed_rules, keeps_conflicts
                )
        finally:
            objects.roll_back(savepoint)
        if written is None:
            raise Conflict.of(merge.conflicts[: self._limits.landing.conflicts_max])
        for object_type, content in written:
            await objects.add(object_type, content)
        with suppress(TooLarge):  # Then its trees are stored whole.
            await objects.note_earlier_version(our_tree, merge.tree)
        return merge

    async def _run_merge(
        self, our_commit: bytes, their_commit: bytes, attribute_rules: bytes, keeps_conflicts: bool
    ) -> tuple[MergeOutput, list[CreatedObject] | None]:
        """Run `git merge-tree`. Returns what it said, and its new objects, or None if it is refused."""
        async with (
            self._repository.views.attributes_file(attribute_rules) as options,
            self._object_directory() as directory,
        ):
            finished = await self._run(
                [*options, *_MERGE_TREE, our_commit.hex(), their_commit.hex()], directory
            )
            self._runtime.metrics.git_merges.inc()
            merge = await self._objects.compute(len(finished.output), MergeOutput.parse, finished.output)
            if finished.exit_status and not keeps_conflicts:
                return merge, None
            # A conflict that went unlisted would be committed with its markers.
            if finished.exit_status and (len(finished.output) >= _OUTPUT_BYTES_MAX or not merge.conflicts):
                raise LimitExceeded("the merge has more conflicts than can be listed; merge in a clone")
            with disk_errors("read its cache"):
                bytes_max = self._limits.landing.merged_bytes_max
                return merge, await self._runtime.run_to_completion(_read_loose_objects, directory, bytes_max)

    async def _find_copies(
        self, copies: dict[bytes, list[bytes]], tip: bytes, fork_points: list[str], directory: Path
    ) -> None:
        """Fill in `copies` from the `landed-from` headers of the branch's commits since the fork points."""
        # After a pull the copies are in the head's history too, below the newer fork points. So search back
        # to what all of those have in common.
        if len(fork_points) > 1:
            finished = await self._run(["merge-base", "--octopus", *fork_points], directory)
            fork_points = finished.output.decode().split()
        unfinished_record = b""

        def note_claims(chunk: bytes) -> None:
            # For each commit, `--header` prints a line with its oid, then its text, and then a NUL.
            nonlocal unfinished_record
            *records, unfinished_record = (unfinished_record + chunk).split(b"\0")
            unfinished_record = unfinished_record[:_COMMIT_HEADER_BYTES_MAX]  # A message can be of any size.
            for record in records:
                for original in copies.keys() & CommitHints.parse(record).originals:
                    copy_hex, _, _ = record.partition(b"\n")
                    copies[original].append(bytes.fromhex(copy_hex.decode()))

        excluded = [f"^{fork_point}" for fork_point in fork_points]
        await self._run(["rev-list", "--header", tip.hex(), *excluded], directory, on_output=note_claims)

    async def _run(
        self, arguments: Sequence[str], directory: Path, on_output: Callable[[bytes], None] | None = None
    ) -> _Finished:
        """Run git with this object directory. Its output goes to `on_output`, or else its start is kept.

        A conflict, and the lack of a merge base, are exit statuses. Any other failure raises `GitFailed`.
        """
        # The alternate is relative to the view, in which git runs.
        env = {"GIT_OBJECT_DIRECTORY": str(directory), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
        output = bytearray()
        async with self._repository.views.open_traced() as (view, trace):
            trace.compares_files = True
            trace.own_packs.append(f"{directory}/{_OWN_PACK}{PACK}")
            env |= trace.environment(arguments)
            try:
                stream = self._git.stream(arguments, view, b"", env, None, self._time_allowance)
                async with aclosing(stream) as chunks:
                    async for chunk in chunks:
                        if on_output:
                            on_output(chunk)
                        else:
                            output += chunk[: _OUTPUT_BYTES_MAX - len(output)]
            except DeadlineExceeded:
                seconds = self._limits.landing.merge_seconds
                raise LimitExceeded(
                    f"merging takes over the limit of {seconds:g} s; rebase or revert in a clone"
                ) from None
            except GitFailed as failure:
                if arguments[0] == "merge-base" and failure.status == _NO_MERGE_BASE_STATUS:
                    return _Finished(failure.status, b"")
                # `merge-tree` exits with the same status for a commit that it lacks, but prints no tree.
                if failure.status == _CONFLICTS_STATUS and output:
                    return _Finished(failure.status, bytes(output))
                raise
        return _Finished(0, bytes(output))

    @asynccontextmanager
    async def _object_directory(self) -> AsyncIterator[Path]:
        """Make a scratch object directory, with a pack of the objects that are not yet stored."""
        pack, written = await self._objects.complete_pack()

        def write_pack(directory: Path) -> None:
            (directory / "pack").mkdir()
            (directory / (_OWN_PACK + PACK)).write_bytes(pack)
            (directory / (_OWN_PACK + INDEX)).write_bytes(written.index_data)

        async with self._cache.scratch.directory() as directory:
            with disk_errors("write to its cache"):
                await self._runtime.run_to_completion(write_pack, directory)
            yield directory


def _built_in_driver(driver: bytes) -> bytes:
    """Replace a custom merge driver, which the server cannot run, by the one that always conflicts."""
    return driver if driver in _BUILT_IN_DRIVERS else b"binary"


def _read_loose_objects(directory: Path, bytes_max: int) -> list[CreatedObject]:
    """Read the loose objects of an object directory, without inflating over `bytes_max` in all. Blocks."""
    too_much = LimitExceeded(
        f"the merge makes over the limit of {size_text(bytes_max)}; rebase or revert in a clone"
    )
    objects = []
    bytes_left = bytes_max
    for path in sorted(directory.glob("??/*")):
        if path.stat().st_size > bytes_left:
            raise too_much
        inflated = zlib.decompressobj().decompress(path.read_bytes(), bytes_left + 1)
        bytes_left -= len(inflated)
        if bytes_left < 0:
            raise too_much
        header, _, content = inflated.partition(b"\0")  # The header is "TYPE SIZE".
        type_name = header.split()[0]
        objects.append(CreatedObject(TYPES_BY_NAME[type_name], content))
    return objects
