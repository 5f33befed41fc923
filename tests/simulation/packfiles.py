"""Read stored and fetched packs as docs/storage.md describes them, with no code of the product."""

import hashlib
import struct
import zlib
from typing import NamedTuple

from tests.support.packs import TYPES, Obj

KINDS = {number: kind for kind, number in TYPES.items()}
OFS_DELTA = 6
REF_DELTA = 7
_OIDS_AT = 8 + 256 * 4  # in an index: after its header and its fan-out table


class Entry(NamedTuple):
    """One entry of a pack, inflated."""

    object_type: str | None  # None for a delta
    base: int | bytes | None  # an offset or an id
    data: bytes


class Stored(NamedTuple):
    """One object of a stored pack: its rank, and its base's oid if it is a delta."""

    rank: int
    base: bytes | None


def read_entries(pack):
    """Return the entries of a pack by their offsets."""
    assert hashlib.sha1(pack[:-20]).digest() == pack[-20:]
    entries = {}
    at = 12
    for _ in range(int.from_bytes(pack[8:12])):
        offset = at
        number = pack[at] >> 4 & 7
        base = None
        _, at = _varint(pack, at)
        if number == REF_DELTA:
            base = pack[at : at + 20]
            at += 20
        elif number == OFS_DELTA:
            _, end = _varint(pack, at)
            distance = -1
            for byte in pack[at:end]:
                distance = (distance + 1) << 7 | byte & 127
            base = offset - distance
            at = end
        inflater = zlib.decompressobj()
        entries[offset] = Entry(KINDS.get(number), base, inflater.decompress(pack[at:]))
        at = len(pack) - len(inflater.unused_data)
    assert at == len(pack) - 20
    return entries


def read_stored(blob, pack_bytes):
    """Return the oid and the `Stored` of each object in a blob: a pack, its index, and a byte for each
    object.
    """
    entries = read_entries(blob[:pack_bytes])
    index = blob[pack_bytes:]
    count = len(entries)
    oids = [index[_OIDS_AT + 20 * row :][:20] for row in range(count)]
    offsets = struct.unpack_from(f">{count}I", index, _OIDS_AT + (20 + 4) * count)  # after oids and CRCs
    oid_at = dict(zip(offsets, oids, strict=True))
    rows = []
    for oid, offset, byte in zip(oids, offsets, blob[-count:], strict=True):
        base = entries[offset].base
        base_oid = oid_at[base] if isinstance(base, int) else base
        rank = (byte - 1) % 256 // 4  # The byte is four times the rank, plus the type from 1 to 4.
        rows.append((oid, Stored(rank, base_oid)))
    return rows


def read_objects(pack, known):
    """Return the objects of a fetched pack, which may be thin on the `known` ones. None if it needs any
    other.
    """
    waiting = read_entries(pack)
    found = dict(known)
    objects = []
    while waiting:
        ready = [offset for offset, entry in waiting.items() if entry.object_type or entry.base in found]
        if not ready:
            return None
        for offset in ready:
            kind, base, data = waiting.pop(offset)
            obj = Obj(kind, data) if kind else Obj(found[base].kind, _apply(found[base].data, data))
            found[offset] = found[obj.oid] = obj
            objects.append(obj)
    return objects


def _varint(data, at):
    """Return the number at an offset, and the offset after it."""
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        shift += 7
        at += 1
        if data[at - 1] < 128:
            return value, at


def _apply(base, delta):
    """Return the content that a delta makes of its base."""
    _base_size, at = _varint(delta, 0)
    _result_size, at = _varint(delta, at)
    stream = iter(delta[at:])
    result = b""
    for code in stream:
        if code < 128:  # Insert this many bytes.
            result += bytes(next(stream) for _ in range(code))
        else:  # Copy from the base. The low bits say which bytes of the start and the length follow.
            fields = bytes(next(stream) if code >> bit & 1 else 0 for bit in range(7))
            start = int.from_bytes(fields[:4], "little")
            length = int.from_bytes(fields[4:], "little")
            result += base[start : start + (length or 65536)]
    return result
