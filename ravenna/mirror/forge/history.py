"""Queries on the local repository, mostly about the objects that one side has and the other lacks.

Those are given as `tips` and `known`: all that the tips reach, less all that the known oids reach.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import BinaryIO, NamedTuple

from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.mirror.forge.local import LocalRepository, oid_lines

_OBJECT_BYTES_MIN = 256  # Each object takes some of the server's memory, however small it is.


class SizedCommit(NamedTuple):
    """A commit, and about how much it adds to a pack, with the trees and blobs that it introduces."""

    oid: bytes
    size_bytes: int


class NewHistory(NamedTuple):
    """What a side that lacks some objects has to be sent."""

    commits: list[SizedCommit]  # parents first
    pointers: dict[Pointer, bytes]  # the LFS pointers, each with the oid of a blob that holds it


def scan(local: LocalRepository, tips: Iterable[bytes], known: Iterable[bytes]) -> NewHistory:
    """List the commits and the LFS pointers that the tips reach and the known oids do not."""
    commits: list[bytes] = []
    sizes: list[int] = []
    small_blobs: list[bytes] = []
    # In this order, each commit is followed by the objects that it introduces.
    flags = ["--objects", "--no-object-names", "--in-commit-order", "--topo-order", "--reverse", "--stdin"]
    columns = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(objectsize:disk)"
    with (
        local.git("rev-list", *flags, stdin=_range(tips, known)) as oids,
        local.git("cat-file", columns, "--buffer", stdin=oids) as rows,
    ):
        for row in rows:
            hex_oid, object_type, size, disk_size = row.split()
            oid = bytes.fromhex(hex_oid.decode())
            if object_type == b"commit":
                commits.append(oid)
                sizes.append(0)
            elif object_type == b"blob" and int(size) in POINTER_BYTES:
                small_blobs.append(oid)
            if sizes:
                sizes[-1] += max(int(disk_size), _OBJECT_BYTES_MIN)
    return NewHistory(list(map(SizedCommit, commits, sizes)), _pointers_among(local, small_blobs))


def _pointers_among(local: LocalRepository, blobs: Iterable[bytes]) -> dict[Pointer, bytes]:
    """The blobs that are LFS pointers. One of size zero has no object to transfer, and is left out."""
    pointers = {}
    with local.git("cat-file", "--batch", "--buffer", stdin=oid_lines(blobs)) as output:
        while header := output.readline().split():  # OID TYPE SIZE
            content = output.read(int(header[2]))
            output.read(1)  # the newline after it
            pointer = parse_pointer(content)
            if pointer and pointer.size_bytes:
                pointers[pointer] = bytes.fromhex(header[0].decode())
    return pointers


def first_step(commits: Iterable[SizedCommit], bytes_max: int) -> list[SizedCommit]:
    """The first commits, as many as fit in `bytes_max`; but at least one, if there is any."""
    step: list[SizedCommit] = []
    step_bytes = 0
    for commit in commits:
        step_bytes += commit.size_bytes
        if step_bytes > bytes_max and step:
            break
        step.append(commit)
    return step


def tips_among(local: LocalRepository, commits: Collection[bytes]) -> set[bytes]:
    """Those of the commits that are not a parent of another of them."""
    tips = set(commits)
    with local.git("rev-list", "--no-walk", "--parents", "--stdin", stdin=oid_lines(commits)) as rows:
        for row in rows:
            _, *parents = row.decode().split()
            tips.difference_update(map(bytes.fromhex, parents))
    return tips


def has_more(local: LocalRepository, tips: Iterable[bytes], known: Iterable[bytes]) -> bool:
    """Whether the tips may reach an object that the known oids do not."""
    with local.git("rev-list", "--objects", "--stdin", stdin=_range(tips, known)) as oids:
        return bool(oids.readline())


def contains(local: LocalRepository, tip: bytes, commit: bytes) -> bool:
    """Whether a commit is in the history of a tip. The local repository must have the tip."""
    if not local.present([commit]):
        return False
    with local.git("rev-list", "--max-count=1", "--stdin", stdin=_range([commit], [tip])) as oids:
        return not oids.readline()


def thin_pack(
    local: LocalRepository, tips: Iterable[bytes], known: Iterable[bytes]
) -> AbstractContextManager[BinaryIO]:
    """Give a file with the pack that a receiver which has the known oids needs for the tips."""
    flags = ["--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet"]
    return local.git("pack-objects", *flags, stdin=_range(tips, known))


def _range(tips: Iterable[bytes], known: Iterable[bytes]) -> Iterator[bytes]:
    return chain(oid_lines(tips), oid_lines(known, prefix=b"^"))
