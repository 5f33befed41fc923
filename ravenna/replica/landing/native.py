"""What a landing leaves to C git, which sees the objects that are not yet stored as one more pack."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from ravenna.errors import LimitExceeded, disk_errors
from ravenna.git.commits import Person, compose
from ravenna.git.hashes import COMMIT, KIND_NAMES
from ravenna.git.process import GitFailed
from ravenna.limits import MIB, size_text
from ravenna.replica.landing.result import Conflict
from ravenna.replica.objects import Objects
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository

_MERGE_TREE = ("-c", "core.fsync=none", "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages")
_CONFLICTS = 1  # its exit status
_OUTPUT_BYTES_MAX = 8 * MIB
_KINDS = {name: kind for kind, name in KIND_NAMES.items()}
_NOBODY = Person(b"-", b"-", datetime.fromtimestamp(0, UTC))


class Native:
    def __init__(self, objects: Objects, repository: Repository, parts: Parts) -> None:
        self._objects = objects
        self._repository = repository
        self._parts = parts
        self._limits = parts.runtime.limits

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

    async def merge_commits(self, ours: bytes, theirs: bytes) -> bytes:
        """The tree. Like the one above, it raises `Conflict`."""
        async with self._folder() as folder:
            return await self._merge(folder, [ours, theirs])

    async def commits_beyond(self, tip: bytes, head: bytes, count_max: int) -> list[bytes]:
        async with self._folder() as folder:
            arguments = ["rev-list", f"--max-count={count_max}", head.hex(), f"^{tip.hex()}"]
            return [bytes.fromhex(line.decode()) for line in (await self._run(arguments, folder))[1].split()]

    async def _merge(self, folder: Path, commits: Sequence[bytes]) -> bytes:
        status, output = await self._run([*_MERGE_TREE, *map(bytes.hex, commits)], folder)
        tree, *paths = output.split(b"\0")[:-1]
        self._parts.runtime.metrics.git_merges.inc()
        if status:
            raise Conflict(paths[: self._limits.conflicts_max])
        with disk_errors("read its cache"):
            written = await self._parts.runtime.to_completion(
                _read_loose, folder, self._limits.merged_bytes_max
            )
        for kind, data in written:
            await self._objects.add(kind, data)
        return bytes.fromhex(tree.decode())

    async def _run(self, arguments: Sequence[str], folder: Path) -> tuple[int, bytes]:
        env = {"GIT_OBJECT_DIRECTORY": str(folder), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
        output, seconds = bytearray(), self._limits.merge_seconds
        async with self._repository.views.open() as view:
            try:
                async with (
                    asyncio.timeout(seconds),
                    aclosing(self._parts.git.stream(arguments, view, b"", env)) as run,
                ):
                    async for chunk in run:
                        output += chunk[: _OUTPUT_BYTES_MAX - len(output)]
            except TimeoutError:
                raise LimitExceeded(
                    f"the merge takes over the limit of {seconds:g} s; rebase it yourself"
                ) from None
            except GitFailed as failure:
                if failure.status != _CONFLICTS or not output:  # It also exits so for a commit that it lacks.
                    raise
                return failure.status, bytes(output)
        return 0, bytes(output)

    @asynccontextmanager
    async def _folder(self) -> AsyncIterator[Path]:
        objects, folder = self._objects, self._parts.cache.scratch_path()
        data, written = await objects.pack(entry for entry, _ in objects.pushed.values())

        def write() -> None:
            (folder / "pack").mkdir(parents=True)
            (folder / "pack/new.pack").write_bytes(data)
            (folder / "pack/new.idx").write_bytes(written.idx)

        try:
            with disk_errors("write to its cache"):
                await self._parts.runtime.to_completion(write)
            yield folder
        finally:
            self._parts.cache.remove_scratch(folder)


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
        objects.append((_KINDS[header.split()[0]], data))
    return objects
