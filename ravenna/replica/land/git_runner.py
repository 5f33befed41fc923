"""What a landing leaves to C git, which sees the objects that are not yet stored as one more pack."""

import os
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from ravenna.errors import DeadlineExceeded, LimitExceeded, disk_errors
from ravenna.git.commits import Hints, Person, compose
from ravenna.git.hashes import COMMIT, KINDS_BY_NAME
from ravenna.git.process import Git, GitFailed, RunningTime
from ravenna.limits import KIB, MIB, size_text
from ravenna.packs.cache import PackCache
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.result import Conflict
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_MERGE_TREE = ("-c", "core.fsync=none", "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages")
_CONFLICTS = 1  # its exit status
_NO_MERGE_BASE = 1  # the exit status of merge-base
_OUTPUT_BYTES_MAX = 8 * MIB
_HEADER_BYTES_MAX = 64 * KIB
_FORKS_MAX = 1000
_NOBODY = Person(b"-", b"-", datetime.fromtimestamp(0, UTC))


class GitMerger:
    """For one landing, whose runs of git share one allowance of time, since others wait behind it."""

    def __init__(
        self, objects: ObjectGraph, repository: Repository, cache: PackCache, git: Git, runtime: Runtime
    ) -> None:
        self._objects = objects
        self._repository = repository
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._time = RunningTime(self._limits.landing.merge_seconds)

    async def merge_trees(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        """Git 2.39 cannot be given a base, so it is given three commits that have that shape."""
        objects = self._objects
        before = len(objects.made), len(objects.pushed)
        root = await objects.add(COMMIT, compose(base, [], _NOBODY, _NOBODY, b""))
        sides = [
            await objects.add(COMMIT, compose(tree, [root], _NOBODY, _NOBODY, b"")) for tree in (ours, theirs)
        ]
        async with self._folder() as folder:
            objects.keep_first(*before)
            return await self._merge(folder, sides)

    async def merge_commits(self, tip: bytes, bases: Sequence[bytes], head: bytes) -> bytes:
        """The tree. Some of the bases may be on the branch only as rebased, so they are given as its
        parents."""
        objects = self._objects
        before, tree = (len(objects.made), len(objects.pushed)), (await objects.commit(tip)).tree
        ours = await objects.add(COMMIT, compose(tree, [tip, *bases], _NOBODY, _NOBODY, b""))
        async with self._folder() as folder:
            objects.keep_first(*before)
            return await self._merge(folder, [ours, head])

    async def commits_beyond(self, tip: bytes, head: bytes) -> dict[bytes, list[bytes]]:
        """The commits of the head's history that are not in the tip's, each with those of the tip's that
        claim to be landed from it."""
        async with self._folder() as folder:
            output = (await self._run(["rev-list", "--boundary", head.hex(), f"^{tip.hex()}"], folder))[1]
            lines = output.decode().split("\n")[:-1]
            copies: dict[bytes, list[bytes]] = {bytes.fromhex(line): [] for line in lines if line[0] != "-"}
            forks = [line[1:] for line in lines if line[0] == "-"][-_FORKS_MAX:]
            if not copies:
                return copies
            if len(forks) > 1:  # After a pull the copies are in the head's history too.
                forks = (await self._run(["merge-base", "--octopus", *forks], folder))[1].decode().split()
            unfinished = b""

            def note_copies(chunk: bytes) -> None:
                nonlocal unfinished
                *records, unfinished = (unfinished + chunk).split(b"\0")
                unfinished = unfinished[:_HEADER_BYTES_MAX]
                for record in records:
                    original = Hints.parse(record).landed_from
                    if original and original in copies:
                        copies[original].append(bytes.fromhex(record.partition(b"\n")[0].decode()))

            excluded = [f"^{fork}" for fork in forks]
            await self._run(["rev-list", "--header", tip.hex(), *excluded], folder, note_copies)
        return copies

    async def commits_changing(self, path: bytes, start: bytes, excluded: Sequence[bytes]) -> list[bytes]:
        """Among the first parents from `start`, newest first, and short of the history of `excluded`."""
        arguments = ["--literal-pathspecs", "rev-list", "--first-parent"]
        arguments += [f"--max-count={self._limits.landing.series_commits_max}", start.hex()]
        arguments += [f"^{oid.hex()}" for oid in excluded]
        async with self._folder() as folder:
            output = (await self._run([*arguments, "--", os.fsdecode(path)], folder))[1]
        return [bytes.fromhex(line) for line in output.decode().split()]

    async def renames(self, old_commit: bytes, new_commit: bytes) -> dict[bytes, bytes]:
        """The new path of each file that git takes to be renamed, by its old one."""
        arguments = ["diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status"]
        async with self._folder() as folder:
            output = (await self._run([*arguments, old_commit.hex(), new_commit.hex()], folder))[1]
        fields = output.split(b"\0")[:-1]
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    async def _merge(self, folder: Path, commits: Sequence[bytes]) -> bytes:
        status, output = await self._run([*_MERGE_TREE, *map(bytes.hex, commits)], folder)
        tree, *paths = output.split(b"\0")[:-1]
        self._runtime.metrics.git_merges.inc()
        if status:
            raise Conflict(paths[: self._limits.landing.conflicts_max])
        with disk_errors("read its cache"):
            written = await self._runtime.to_completion(
                _read_loose, folder, self._limits.landing.merged_bytes_max
            )
        for kind, data in written:
            await self._objects.add(kind, data)
        return bytes.fromhex(tree.decode())

    async def _run(
        self, arguments: Sequence[str], folder: Path, take: Callable[[bytes], None] | None = None
    ) -> tuple[int, bytes]:
        """The exit status, and the start of the output unless that is taken."""
        env = {"GIT_OBJECT_DIRECTORY": str(folder), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
        output, git = bytearray(), self._git
        async with self._repository.views.open() as view:
            try:
                async with aclosing(git.stream(arguments, view, b"", env, None, self._time)) as chunks:
                    async for chunk in chunks:
                        if take:
                            take(chunk)
                        else:
                            output += chunk[: _OUTPUT_BYTES_MAX - len(output)]
            except DeadlineExceeded:
                seconds = self._limits.landing.merge_seconds
                raise LimitExceeded(
                    f"merging takes over the limit of {seconds:g} s; rebase it yourself"
                ) from None
            except GitFailed as failure:
                if arguments[0] == "merge-base" and failure.status == _NO_MERGE_BASE:
                    return failure.status, b""
                if failure.status != _CONFLICTS or not output:  # It also exits so for a commit that it lacks.
                    raise
                return failure.status, bytes(output)
        return 0, bytes(output)

    @asynccontextmanager
    async def _folder(self) -> AsyncIterator[Path]:
        objects = self._objects
        data, written = await objects.complete_pack()

        def write() -> None:
            (folder / "pack").mkdir()
            (folder / "pack/new.pack").write_bytes(data)
            (folder / "pack/new.idx").write_bytes(written.idx)

        async with self._cache.scratch_folder() as folder:
            with disk_errors("write to its cache"):
                await self._runtime.to_completion(write)
            yield folder


def _read_loose(folder: Path, bytes_max: int) -> list[tuple[int, bytes]]:
    objects, left = [], bytes_max
    for path in sorted(folder.glob("??/*")):
        fits = path.stat().st_size <= left
        raw = zlib.decompressobj().decompress(path.read_bytes(), left + 1) if fits else b""
        if not fits or (left := left - len(raw)) < 0:
            raise LimitExceeded(
                f"the merge makes over the limit of {size_text(bytes_max)}; rebase it yourself"
            )
        header, _, data = raw.partition(b"\0")
        objects.append((KINDS_BY_NAME[header.split()[0]], data))
    return objects
