"""Make up history out of whole objects, as the bodies of pushes. The same seed gives the same history.

A commit's oid is in hex, as the protocol has it. Other oids are raw bytes, as trees have them.
"""

import random
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import NamedTuple

from ravenna.bench.deltas import deflate
from ravenna.git import pktline
from ravenna.git.entries import encode_header
from ravenna.git.hashes import BLOB, COMMIT, SHA1, TREE
from ravenna.git.packfile import pack_of
from ravenna.git.trees import DIRECTORY, FILE, sort_key

ZERO = "0" * 40  # stands for no ref, and for no parent
MAIN = "refs/heads/main"
FILES_MAX = 10  # that one push changes

_BASE_DIRECTORIES = 20
_BASE_FILES_PER_DIRECTORY = 20

Tree = dict[bytes, tuple[bytes, bytes]]  # modes and oids, by name


class Pack:
    """The objects of one push. Each method that adds an object returns its oid."""

    def __init__(self) -> None:
        self.entries: list[bytes] = []

    def add(self, object_type: int, data: bytes) -> bytes:
        """Add an object, whole."""
        self.entries.append(encode_header(object_type, len(data)) + deflate(data))
        return SHA1.oid(object_type, data)

    def file(self, randomness: random.Random) -> tuple[bytes, bytes]:
        """Add a random file of 2 KB, which deflates to about half. Returns its mode too, for a `Tree`."""
        return FILE, self.add(BLOB, randomness.randbytes(1024).hex().encode())

    def tree(self, tree: Tree) -> bytes:
        """Add a tree with these entries, in any order."""
        rows = sorted(tree.items(), key=lambda row: sort_key(row[0], row[1][0]))
        return self.add(TREE, b"".join(b"%s %s\0%s" % (mode, name, oid) for name, (mode, oid) in rows))

    def commit(self, tree: bytes, parent: str, serial: int, subject: str = "") -> str:
        """Add a commit. `serial` gives its time, and its message unless there is a subject."""
        person = f"Bench <bench@ravenna.invalid> {1_700_000_000 + serial} +0000"
        parents = "" if parent == ZERO else f"parent {parent}\n"
        message = subject or f"change {serial}"
        text = f"tree {tree.hex()}\n{parents}author {person}\ncommitter {person}\n\n{message}\n"
        return self.add(COMMIT, text.encode()).hex()

    def request(self, ref: str, old: str, new: str, capabilities: str = "report-status") -> bytes:
        """The body of a push that sends this pack, and moves one ref from `old` to `new`."""
        command = pktline.encode(f"{old} {new} {ref}\0{capabilities}".encode())
        return command + pktline.FLUSH + pack_of(self.entries, SHA1)


def new_tip(request: bytes) -> str:
    """Where a request moves its ref: the second id of its command, which follows a length of 4 digits."""
    return request[45:85].decode()


def pack_bytes(request: bytes) -> int:
    """The size of the pack in a request that has one command."""
    return len(request) - int(request[:4], 16) - len(pktline.FLUSH)


class Base(NamedTuple):
    """The commit from which made-up branches start. It has 400 files, in 20 directories."""

    root: Tree
    commit: str
    objects: int  # how many it has
    request: bytes  # the push that makes it main


@cache
def base() -> Base:
    """Make up the base commit, which is the same in every process."""
    pack = Pack()
    randomness = random.Random(0)
    root: Tree = {}
    for number in range(_BASE_DIRECTORIES):
        files = {b"f%02d" % n: pack.file(randomness) for n in range(_BASE_FILES_PER_DIRECTORY)}
        root[b"d%02d" % number] = (DIRECTORY, pack.tree(files))
    commit = pack.commit(pack.tree(root), ZERO, 0)
    return Base(root, commit, len(pack.entries), pack.request(MAIN, ZERO, commit))


def changes(seed: str, files_max: int, restart_every: int = 0) -> Iterator[tuple[str, Pack]]:
    """Yield the commits of a branch from the base, each with its new objects, without end.

    Each commit rewrites some files. After every `restart_every` commits the branch begins at the base
    again, and so leaves garbage.
    """
    randomness = random.Random(seed)
    work: Tree = {}  # the one directory that changes
    parent = base().commit
    for serial in count(1):
        pack = Pack()
        for n in randomness.sample(range(FILES_MAX), randomness.randint(1, files_max)):
            work[b"f%02d" % n] = pack.file(randomness)
        root = pack.tree({**base().root, b"work": (DIRECTORY, pack.tree(work))})
        commit = pack.commit(root, parent, serial)
        yield commit, pack
        parent = commit
        if restart_every and serial % restart_every == 0:
            work = {}
            parent = base().commit


def pushes(ref: str, files_max: int = FILES_MAX, restart_every: int = 0) -> Iterator[bytes]:
    """Yield the bodies of pushes without end. Each moves the ref on by one commit of `changes`."""
    old = ZERO
    for new, pack in changes(ref, files_max, restart_every):
        yield pack.request(ref, old, new)
        old = new
