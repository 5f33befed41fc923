"""Search a view for the files that name LFS objects, however their pointers are spelled."""

import re
from collections.abc import AsyncGenerator, Iterator, Set
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import RavennaError
from ravenna.git.lfs import POINTER_BYTES, parse_pointer
from ravenna.git.process import Git, lines_of, run_git
from ravenna.runtime import Threads

_LIST_OBJECTS = (
    "cat-file",
    "--batch-all-objects",
    "--unordered",
    "--buffer",
    "--batch-check=%(objecttype) %(objectsize) %(objectname)",
)
_READ_OBJECTS = ("cat-file", "--buffer", "--batch=%(objectsize)")
_FILES_PER_READ = 10_000
_MENTION = re.compile(rb"sha256:([0-9a-f]{64})")


class Mention(NamedTuple):
    """A blob of a pointer's size that has the oid of an LFS object in it.

    Only a well-formed pointer can make the object count as deleted work, while any mention can keep it.
    """

    blob_oid: bytes
    lfs_oid: str
    is_pointer: bool


async def find_mentions(
    view: Path, among: Set[str], git: Git, threads: Threads
) -> AsyncGenerator[list[Mention], None]:
    """Yield the mentions of the LFS objects `among` in all of a view's blobs, a batch at a time.

    It searches every blob of a pointer's size, whether or not a ref reaches it.
    """
    small_files: list[bytes] = []  # oids in hex

    async def read_small_files() -> list[Mention]:
        output = await run_git(git, _READ_OBJECTS, view, b"".join(oid + b"\n" for oid in small_files))
        return await threads.run(_mentions, small_files, output, among)

    async with aclosing(lines_of(git.stream(_LIST_OBJECTS, view))) as batches:
        async for lines in batches:
            for object_type, size, oid in map(bytes.split, lines):
                if object_type == b"blob" and int(size) in POINTER_BYTES:
                    small_files.append(oid)
            if len(small_files) >= _FILES_PER_READ:
                yield await read_small_files()
                small_files.clear()
    yield await read_small_files()


def _mentions(files: list[bytes], output: bytes, among: Set[str]) -> list[Mention]:
    """The mentions in these blobs, given their oids in hex and git's output of their contents."""
    mentions = []
    for file, content in zip(files, _contents(output), strict=True):
        for lfs_oid in {oid.decode() for oid in _MENTION.findall(content)} & among:
            pointer = parse_pointer(content)
            is_pointer = pointer is not None and pointer.oid == lfs_oid
            mentions.append(Mention(bytes.fromhex(file.decode()), lfs_oid, is_pointer))
    return mentions


def _contents(output: bytes) -> Iterator[bytes]:
    """Split the output of `_READ_OBJECTS`, which for each blob is its size, a newline, it, and a newline."""
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        size = output[at : start - 1]
        if not size.isdigit():
            raise RavennaError("git cannot read a file that it has just listed")
        end = start + int(size)
        yield output[start:end]
        at = end + 1
