"""Build Git objects and packs by hand, sound or not, with no code of the product."""

import hashlib
import struct
import zlib
from typing import NamedTuple

TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
WHO = b"A <a@example.invalid> 1700000000 +0000"


class Obj(NamedTuple):
    """A Git object: its type, its content, and the name of the hash that gives its id."""

    kind: str
    data: bytes
    hash: str = "sha1"

    @property
    def oid(self):
        """Its id as bytes."""
        return hashlib.new(self.hash, b"%s %d\0%s" % (self.kind.encode(), len(self.data), self.data)).digest()

    @property
    def hex(self):
        """Its id in hex."""
        return self.oid.hex()


def blob(data):
    """Return a blob."""
    return Obj("blob", data)


def tree(*entries):
    """Return a tree. Each entry is a mode, a name and an object, and they stay in the order given."""
    return Obj("tree", b"".join(b"%s %s\0%s" % (mode, name, obj.oid) for mode, name, obj in entries))


def commit(root, *parents, message=b"m"):
    """Return a commit of the tree `root`, with a fixed author and time."""
    lines = [b"tree " + root.hex.encode(), *(b"parent " + parent.hex.encode() for parent in parents)]
    return Obj("commit", b"\n".join([*lines, b"author " + WHO, b"committer " + WHO, b"", message, b""]))


def tag(target, kind=None):
    """Return an annotated tag. With `kind`, it lies about its target's type."""
    text = f"object {target.hex}\ntype {kind or target.kind}\ntag name\ntagger {WHO.decode()}\n\nm\n"
    return Obj("tag", text.encode())


def snapshot(content, *parents):
    """Return a commit of one file, its tree and its blob, in that order."""
    file = blob(content)
    root = tree((b"100644", b"file", file))
    return [commit(root, *parents), root, file]


def varint(value):
    """Encode a size as in a delta's header: seven bits a byte, lowest first."""
    if value < 128:
        return bytes([value])
    return bytes([128 | value & 127]) + varint(value >> 7)


def header(type_number, size):
    """Encode the header of a pack entry. Its first byte has the type and the lowest four bits of the size."""
    first = type_number << 4 | size & 15
    return bytes([first]) if size < 16 else bytes([128 | first]) + varint(size >> 4)


def whole(obj, level=1):
    """Encode an object as a pack entry that is no delta, at a zlib level."""
    return header(TYPES[obj.kind], len(obj.data)) + zlib.compress(obj.data, level)


def copy(start, length):
    """Encode the delta instruction that copies a range of the base."""
    return b"\xff" + struct.pack("<I", start) + struct.pack("<I", length)[:3]


def insert(data):
    """Encode the delta instructions that insert literal bytes. Each holds at most 127."""
    pieces = (data[at : at + 127] for at in range(0, len(data), 127))
    return b"".join(bytes([len(piece)]) + piece for piece in pieces)


def delta(base, target):
    """Return a delta between two contents, which copies their common start and inserts the rest."""
    pairs = enumerate(zip(base, target, strict=False))
    shared = next((at for at, (a, b) in pairs if a != b), min(len(base), len(target)))
    return (
        varint(len(base))
        + varint(len(target))
        + (copy(0, shared) if shared else b"")
        + insert(target[shared:])
    )


def ref_delta(base, instructions):
    """Encode a delta as a pack entry that names its base by id."""
    return header(7, len(instructions)) + base.oid + zlib.compress(instructions)


def ofs_delta(distance, instructions):
    """Encode a delta as a pack entry whose base starts `distance` bytes before it."""
    encoded = [distance & 127]
    while distance := distance >> 7:
        distance -= 1
        encoded.insert(0, 128 | distance & 127)
    return header(6, len(instructions)) + bytes(encoded) + zlib.compress(instructions)


def pack(*entries, count=None, hash="sha1"):
    """Return a pack. Each entry is an object, or its bytes in a pack. With `count`, the header lies."""
    body = b"PACK" + struct.pack(">II", 2, len(entries) if count is None else count)
    body += b"".join(whole(entry) if isinstance(entry, Obj) else entry for entry in entries)
    return body + hashlib.new(hash, body).digest()


def pkt(line):
    """Frame some bytes as a pkt-line."""
    return b"%04x%s" % (len(line) + 4, line)


def push_body(commands, data=b"", capabilities=b"report-status"):
    """Return the body of a push, with `data` after its commands.

    Each command is a ref, the object that it is at and the object to move it to. Either may be None.
    """

    def hex_of(obj):
        return obj.hex.encode() if obj else b"0" * 40

    lines = [b"%s %s %s" % (hex_of(old), hex_of(new), name) for name, old, new in commands]
    lines[0] += b"\0" + capabilities
    return b"".join(map(pkt, lines)) + b"0000" + data


def read_report(body):
    """Parse the response to a push into the unpack status, and for each ref "ok" or the reason why not."""
    lines = []
    while length := int(body[:4], 16):
        lines.append(body[4:length].rstrip(b"\n"))
        body = body[length:]
    rows = (line.split(b" ", 2) for line in lines[1:])
    refs = {row[1]: "ok" if row[0] == b"ok" else row[2].decode() for row in rows}
    return lines[0].removeprefix(b"unpack ").decode(), refs


def wrapped(inner, levels):
    """New trees around this one, outermost first."""
    trees = [inner]
    for _ in range(levels):
        trees.append(tree((b"40000", b"d", trees[-1])))
    return trees[:0:-1]
