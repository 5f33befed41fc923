"""What a landing leaves to C git: merges in which both sides touch a path, renames, and long walks.

Git runs in a view of the repository, which has only stored objects. The landing's own objects are still in
memory, so each run gets a scratch object directory that has them as one more pack, with the view's objects as
its alternate. What a merge writes also goes there, and is read back into memory. The view is never changed.

A merge obeys the `merge` attribute, as the branch has it: that is the work tree in which git would rebase.
"""

import os
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import DeadlineExceeded, LimitExceeded, disk_errors
from ravenna.git import trees
from ravenna.git.commits import CommitHints, Person, compose
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TYPES_BY_NAME
from ravenna.git.process import Git, GitFailed, TimeBudget
from ravenna.packs.store.disk_cache import PackCache
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.objects import CreatedObject, ObjectGraph, Savepoint
from ravenna.replica.graph.tree_changes import changed_files
from ravenna.replica.land.result import Conflict
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB, size_text

_MERGE_TREE = ("-c", "core.fsync=none", "merge-tree", "--write-tree", "-z", "--name-only", "--messages")
_MERGE_ATTRIBUTES = frozenset({b"merge"})
_BUILT_IN_DRIVERS = (b"text", b"union", b"binary")
_CONFLICTS_STATUS = 1  # of merge-tree
_NO_MERGE_BASE_STATUS = 1  # of merge-base
_OUTPUT_BYTES_MAX = 8 * MIB
_COMMIT_HEADER_BYTES_MAX = 64 * KIB
_FORK_POINTS_MAX = 1000
_NOBODY = Person(b"-", b"-", datetime.fromtimestamp(0, UTC))


class _Finished(NamedTuple):
    """How a run of git ended."""

    exit_status: int
    output: bytes


class _Merge(NamedTuple):
    """What `git merge-tree` has printed."""

    tree: bytes
    conflicting_paths: list[bytes]
    directories: set[trees.Path]  # of the files that both sides changed, under their final names

    @classmethod
    def parse(cls, output: bytes) -> "_Merge":
        """Read the tree, the conflicting paths, an empty field, and the messages. A NUL ends each field."""
        fields = iter(output.split(b"\0")[:-1])
        tree = bytes.fromhex(next(fields).decode())
        conflicting_paths = list(iter(lambda: next(fields, b""), b""))
        directories = set()
        for path_count in fields:  # A message is a count, so many paths, its type and its text.
            directories |= {tuple(path.split(b"/")[:-1]) for path in islice(fields, int(path_count))}
            list(islice(fields, 2))
        return cls(tree, conflicting_paths, directories)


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
        return await self._merge(our_commit, their_commit, directories, savepoint)

    async def merge_commits(self, tip: bytes, bases: Sequence[bytes], head: bytes) -> bytes:
        """Merge a head that has several bases into the tip, and return the merged tree. Raises `Conflict`."""
        # Some of the bases may be on the branch only as copies, where git would not find them. So the tip's
        # tree goes into a commit that has them all as parents.
        savepoint = self._objects.savepoint()
        tip_tree = await self._objects.tree_of(tip)
        our_commit = await self._add_temporary_commit(tip_tree, parents=[tip, *bases])
        return await self._merge(our_commit, head, (), savepoint)

    async def merge_bases(self, tip: bytes, head: bytes) -> set[bytes]:
        """Return the best common ancestors of two commits, by their parents alone. A copy does not count."""
        async with self._object_directory() as directory:
            finished = await self._run(["merge-base", "--all", tip.hex(), head.hex()], directory)
        return {bytes.fromhex(line) for line in finished.output.decode().split()}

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

    async def _add_temporary_commit(self, tree: bytes, parents: Sequence[bytes]) -> bytes:
        return await self._objects.add(COMMIT, compose(tree, parents, _NOBODY, _NOBODY, b""))

    async def _merge(
        self, our_commit: bytes, their_commit: bytes, directories: Iterable[trees.Path], savepoint: Savepoint
    ) -> bytes:
        """Merge two commits, add the objects that git wrote to the landing's, and return the tree.

        Git is given the attributes of these `directories`, and runs again if it has merged a file in one
        that has other rules, as it may after a rename. The temporary commits since `savepoint` are dropped.
        """
        objects = self._objects
        try:
            attributes = TreeAttributes(objects, await objects.tree_of(our_commit), _MERGE_ATTRIBUTES)
            expected = {(), *directories}
            rules = await attributes.flattened(expected, _built_in_driver)
            merge, written = await self._run_merge(our_commit, their_commit, rules)
            needed_rules = await attributes.flattened(expected | merge.directories, _built_in_driver)
            if needed_rules != rules:
                merge, written = await self._run_merge(our_commit, their_commit, needed_rules)
        finally:
            objects.roll_back(savepoint)
        if written is None:
            raise Conflict(merge.conflicting_paths[: self._limits.landing.conflicts_max])
        for object_type, content in written:
            await objects.add(object_type, content)
        return merge.tree

    async def _run_merge(
        self, our_commit: bytes, their_commit: bytes, attribute_rules: bytes
    ) -> tuple[_Merge, list[CreatedObject] | None]:
        """Run `git merge-tree`. Returns what it said, and its new objects, or None at a conflict."""
        async with (
            self._repository.views.attributes_file(attribute_rules) as options,
            self._object_directory() as directory,
        ):
            finished = await self._run(
                [*options, *_MERGE_TREE, our_commit.hex(), their_commit.hex()], directory
            )
            self._runtime.metrics.git_merges.inc()
            merge = await self._objects.compute(len(finished.output), _Merge.parse, finished.output)
            if finished.exit_status:
                return merge, None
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
                original = CommitHints.parse(record).landed_from
                if original and original in copies:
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
        async with self._repository.views.open() as view:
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
                    f"merging takes over the limit of {seconds:g} s; rebase it yourself"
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
            (directory / "pack/new.pack").write_bytes(pack)
            (directory / "pack/new.idx").write_bytes(written.index_data)

        async with self._cache.scratch_directory() as directory:
            with disk_errors("write to its cache"):
                await self._runtime.run_to_completion(write_pack, directory)
            yield directory


def _built_in_driver(driver: bytes) -> bytes:
    """Replace a custom merge driver, which the server cannot run, by the one that always conflicts."""
    return driver if driver in _BUILT_IN_DRIVERS else b"binary"


def _read_loose_objects(directory: Path, bytes_max: int) -> list[CreatedObject]:
    """Read the loose objects of an object directory, without inflating over `bytes_max` in all. Blocks."""
    too_much = LimitExceeded(f"the merge makes over the limit of {size_text(bytes_max)}; rebase it yourself")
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
