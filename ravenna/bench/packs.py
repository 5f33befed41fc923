"""Made-up history, as the bodies of pushes. It is the same for the same seed. Pure."""

import random
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import NamedTuple

from ravenna.bench.deltas import deflate
from ravenna.git import pktline
from ravenna.git.entries import encode_header
from ravenna.git.hashes import BLOB, COMMIT, SHA1, TREE
from ravenna.git.packfile import pack_header
from ravenna.git.trees import FILE, FOLDER, sort_key

ZERO = "0" * 40
MAIN = "refs/heads/main"
FILES_MAX = 10

Tree = dict[bytes, tuple[bytes, bytes]]  # modes and ids, by name


class Pack:
    """The objects of one push, as they are added."""

    def __init__(self) -> None:
        self.entries: list[bytes] = []

    def add(self, kind: int, data: bytes) -> bytes:
        self.entries.append(encode_header(kind, len(data)) + deflate(data))
        return SHA1.oid(kind, data)

    def file(self, randomness: random.Random) -> tuple[bytes, bytes]:
        """Of 2 KB, which deflate to about half."""
        return FILE, self.add(BLOB, randomness.randbytes(1024).hex().encode())

    def tree(self, tree: Tree) -> bytes:
        rows = sorted(tree.items(), key=lambda row: sort_key(row[0], row[1][0]))
        return self.add(TREE, b"".join(b"%s %s\0%s" % (mode, name, oid) for name, (mode, oid) in rows))

    def commit(self, tree: bytes, parent: str, serial: int, subject: str = "") -> str:
        person = f"Bench <bench@ravenna.invalid> {1_700_000_000 + serial} +0000"
        parents = "" if parent == ZERO else f"parent {parent}\n"
        message = subject or f"change {serial}"
        text = f"tree {tree.hex()}\n{parents}author {person}\ncommitter {person}\n\n{message}\n"
        return self.add(COMMIT, text.encode()).hex()

    def request(self, ref: str, old: str, new: str, capabilities: str = "report-status") -> bytes:
        data = b"".join([pack_header(len(self.entries)), *self.entries])
        command = pktline.encode(f"{old} {new} {ref}\0{capabilities}".encode())
        return command + pktline.FLUSH + data + SHA1.hasher(data).digest()


def new_tip(request: bytes) -> str:
    """Where a request moves its ref: the second id of its command, which follows a length of 4 digits."""
    return request[45:85].decode()


def pack_bytes(request: bytes) -> int:
    """The size of the pack in a request that has one command."""
    return len(request) - int(request[:4], 16) - len(pktline.FLUSH)


class Base(NamedTuple):
    """One commit of 400 files, in 20 folders."""

    root: Tree
    commit: str
    objects: int
    request: bytes  # that makes it main


@cache
def base() -> Base:
    pack, randomness = Pack(), random.Random(0)
    root = {
        b"d%02d" % folder: (FOLDER, pack.tree({b"f%02d" % n: pack.file(randomness) for n in range(20)}))
        for folder in range(20)
    }
    commit = pack.commit(pack.tree(root), ZERO, 0)
    return Base(root, commit, len(pack.entries), pack.request(MAIN, ZERO, commit))


def changes(seed: str, files_max: int, restart_every: int = 0) -> Iterator[tuple[str, Pack]]:
    """A branch from the base, on which each commit rewrites some files. After `restart_every` commits it
    begins at the base again, and so leaves garbage."""
    randomness, work, parent = random.Random(seed), Tree(), base().commit
    for serial in count(1):
        pack = Pack()
        for n in randomness.sample(range(FILES_MAX), randomness.randint(1, files_max)):
            work[b"f%02d" % n] = pack.file(randomness)
        commit = pack.commit(pack.tree({**base().root, b"work": (FOLDER, pack.tree(work))}), parent, serial)
        yield commit, pack
        work, parent = (
            (work, commit) if not restart_every or serial % restart_every else (Tree(), base().commit)
        )


def pushes(ref: str, files_max: int = FILES_MAX, restart_every: int = 0) -> Iterator[bytes]:
    """An endless series of requests, of which each moves the ref on by one commit of whole objects."""
    old = ZERO
    for new, pack in changes(ref, files_max, restart_every):
        yield pack.request(ref, old, new)
        old = new
