"""What a landing leaves to C git: merges in which both sides touch a path, renames, and long walks.

Git runs in a view of the repository, which has only stored objects. The landing's own objects are still in
memory, so each run gets a scratch object directory that has them as one more pack, with the view's objects as
its alternate. What a merge writes also goes there, and is read back into memory. The view is never changed.
"""

import os
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import DeadlineExceeded, LimitExceeded, disk_errors
from ravenna.git.commits import CommitHints, Person, compose
from ravenna.git.hashes import COMMIT, TYPES_BY_NAME
from ravenna.git.process import Git, GitFailed, TimeBudget
from ravenna.packs.store.disk_cache import PackCache
from ravenna.replica.graph.objects import CreatedObject, ObjectGraph
from ravenna.replica.land.result import Conflict
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB, size_text

_MERGE_TREE = ("-c", "core.fsync=none", "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages")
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
        # The `merge-tree` of Git 2.39 cannot be given a base, so it gets three commits that have that shape.
        savepoint = self._objects.savepoint()
        base_commit = await self._add_temporary_commit(base, parents=[])
        our_commit = await self._add_temporary_commit(ours, parents=[base_commit])
        their_commit = await self._add_temporary_commit(theirs, parents=[base_commit])
        async with self._object_directory() as directory:
            self._objects.roll_back(savepoint)  # Git has those commits by now, and they must not be stored.
            return await self._merge(directory, our_commit, their_commit)

    async def merge_commits(self, tip: bytes, bases: Sequence[bytes], head: bytes) -> bytes:
        """Merge a head that has several bases into the tip, and return the merged tree. Raises `Conflict`."""
        # Some of the bases may be on the branch only as copies, where git would not find them. So the tip's
        # tree goes into a commit that has them all as parents.
        savepoint = self._objects.savepoint()
        tip_tree = await self._objects.tree_of(tip)
        our_commit = await self._add_temporary_commit(tip_tree, parents=[tip, *bases])
        async with self._object_directory() as directory:
            self._objects.roll_back(savepoint)
            return await self._merge(directory, our_commit, head)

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

    async def _merge(self, directory: Path, our_commit: bytes, their_commit: bytes) -> bytes:
        """Run `git merge-tree`, add the objects that it wrote to the landing's, and return the tree."""
        finished = await self._run([*_MERGE_TREE, our_commit.hex(), their_commit.hex()], directory)
        tree_hex, *conflicting_paths = finished.output.split(b"\0")[:-1]
        self._runtime.metrics.git_merges.inc()
        if finished.exit_status:
            raise Conflict(conflicting_paths[: self._limits.landing.conflicts_max])
        with disk_errors("read its cache"):
            written = await self._runtime.run_to_completion(
                _read_loose_objects, directory, self._limits.landing.merged_bytes_max
            )
        for object_type, content in written:
            await self._objects.add(object_type, content)
        return bytes.fromhex(tree_hex.decode())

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
