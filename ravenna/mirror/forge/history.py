"""Look through the objects that one side lacks: how to cut them into steps, and their LFS pointers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import BinaryIO, NamedTuple

from ravenna.git.lfs import POINTER_BYTES, Pointer, parse_pointer
from ravenna.mirror.forge.local import Local, lines_of

_OBJECT_BYTES_MIN = 256  # Each takes the server memory, however small it is.


class Survey(NamedTuple):
    commits: list[tuple[bytes, int]]  # parents first, each with about the bytes that it adds to a pack
    pointers: dict[Pointer, bytes]  # each with a blob that holds it


def survey(local: Local, tips: Iterable[bytes], known: Iterable[bytes]) -> Survey:
    commits, weights, small = list[bytes](), list[int](), list[bytes]()
    order = ["--objects", "--no-object-names", "--in-commit-order", "--topo-order", "--reverse", "--stdin"]
    shape = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(objectsize:disk)"
    with (
        local.git("rev-list", *order, feed=_range(tips, known)) as oids,
        local.git("cat-file", shape, "--buffer", feed=oids) as rows,
    ):
        for oid, kind, size, stored in map(bytes.split, rows):
            if kind == b"commit":
                commits.append(bytes.fromhex(oid.decode()))
                weights.append(0)
            elif kind == b"blob" and int(size) in POINTER_BYTES:
                small.append(oid + b"\n")
            if weights:
                weights[-1] += max(int(stored), _OBJECT_BYTES_MIN)
    pointers = {}
    with local.git("cat-file", "--batch", "--buffer", feed=small) as blobs:
        while head := blobs.readline().split():
            if (pointer := parse_pointer(blobs.read(int(head[2]) + 1)[:-1])) and pointer.size_bytes:
                pointers[pointer] = bytes.fromhex(head[0].decode())
    return Survey(list(zip(commits, weights, strict=True)), pointers)


def first_step(commits: Iterable[tuple[bytes, int]], bytes_max: int) -> list[bytes]:
    """At least one commit, if there is any."""
    step: list[bytes] = []
    for oid, weight in commits:
        if (bytes_max := bytes_max - weight) < 0 and step:
            break
        step.append(oid)
    return step


def tips_among(local: Local, commits: Collection[bytes]) -> set[bytes]:
    with local.git("rev-list", "--no-walk", "--parents", "--stdin", feed=lines_of(commits)) as rows:
        return set(commits) - {bytes.fromhex(parent.decode()) for row in rows for parent in row.split()[1:]}


def has_more(local: Local, tips: Iterable[bytes], known: Iterable[bytes]) -> bool:
    """Whether the tips may reach an object that the known ones do not."""
    with local.git("rev-list", "--objects", "--stdin", feed=_range(tips, known)) as oids:
        return bool(oids.readline())


def contains(local: Local, tip: bytes, commit: bytes) -> bool:
    """Whether a commit is in the history of a tip that the local repository has."""
    if not local.present([commit]):
        return False
    with local.git("rev-list", "--max-count=1", "--stdin", feed=_range([commit], [tip])) as oids:
        return not oids.readline()


def packed(local: Local, tips: Iterable[bytes], known: Iterable[bytes]) -> AbstractContextManager[BinaryIO]:
    flags = ["--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet"]
    return local.git("pack-objects", *flags, feed=_range(tips, known))


def _range(tips: Iterable[bytes], known: Iterable[bytes]) -> Iterator[bytes]:
    return chain(lines_of(tips), lines_of(known, b"^"))
