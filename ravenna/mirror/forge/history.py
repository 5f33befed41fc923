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
    pointers: dict[bytes, Pointer]  # by oid, the blobs that read as LFS pointers, at whatever path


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
    return NewHistory(list(map(SizedCommit, commits, sizes)), pointers_among(local, small_blobs))


def pointers_among(local: LocalRepository, blobs: Iterable[bytes]) -> dict[bytes, Pointer]:
    """The blobs that are LFS pointers. One of size zero has no object to transfer, and is left out."""
    pointers = {}
    for oid, content in contents(local, blobs):
        pointer = parse_pointer(content)
        if pointer and pointer.size_bytes:
            pointers[oid] = pointer
    return pointers


def contents(local: LocalRepository, oids: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The oid and the content of each of these objects, which the local repository must have."""
    with local.git("cat-file", "--batch", "--buffer", stdin=oid_lines(oids)) as output:
        while header := output.readline().split():  # OID TYPE SIZE
            yield bytes.fromhex(header[0].decode()), output.read(int(header[2]))
            output.read(1)  # the newline after it


def parents(
    local: LocalRepository, tips: Iterable[bytes], known: Iterable[bytes]
) -> dict[bytes, list[bytes]]:
    """The parents of each commit that the tips reach and the known oids do not, parents first."""
    flags = ["--parents", "--topo-order", "--reverse", "--stdin"]
    with local.git("rev-list", *flags, stdin=_range(tips, known)) as rows:
        oid_rows = (map(bytes.fromhex, row.decode().split()) for row in rows)
        return {commit: its_parents for commit, *its_parents in oid_rows}


def commits_of(local: LocalRepository, tips: Collection[bytes]) -> dict[bytes, bytes]:
    """For each tip that is a commit, or a tag that leads to one, that commit."""
    names = (b"%s^{}\n" % tip.hex().encode() for tip in tips)
    with local.git("cat-file", "--batch-check=%(objectname) %(objecttype)", "--buffer", stdin=names) as rows:
        peeled = [row.decode().split() for row in rows]
    return {
        tip: bytes.fromhex(hex_oid)
        for tip, (hex_oid, object_type) in zip(tips, peeled, strict=True)
        if object_type == "commit"
    }


def reaching(
    local: LocalRepository, tips: Collection[bytes], known: Iterable[bytes], oid: bytes
) -> set[bytes]:
    """Those of the tips that are `oid`, or have it in their history. The known oids must not reach it."""
    descendants = {oid}
    for commit, its_parents in parents(local, tips, known).items():
        if not descendants.isdisjoint(its_parents):
            descendants.add(commit)
    commits = commits_of(local, tips)
    return {tip for tip in tips if tip == oid or commits.get(tip) in descendants}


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
