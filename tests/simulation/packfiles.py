"""Read stored and fetched packs as docs/storage.md describes them, with no code of the product."""

import hashlib
import struct
import zlib
from typing import NamedTuple

from tests.support.packs import TYPES, Obj

KINDS = {number: kind for kind, number in TYPES.items()}
OFS_DELTA, REF_DELTA = 6, 7


class Entry(NamedTuple):
    kind: str | None  # None for a delta
    base: int | bytes | None  # an offset or an id
    data: bytes


class Stored(NamedTuple):
    """One object of a stored pack."""

    rank: int
    base: bytes | None


def read_entries(pack):
    """By their offsets."""
    assert hashlib.sha1(pack[:-20]).digest() == pack[-20:]
    entries, at = {}, 12
    for _ in range(int.from_bytes(pack[8:12])):
        offset, number, base = at, pack[at] >> 4 & 7, None
        _, at = _varint(pack, at)
        if number == REF_DELTA:
            base = pack[at : at + 20]
            at += 20
        elif number == OFS_DELTA:
            _, end = _varint(pack, at)
            distance = -1
            for byte in pack[at:end]:
                distance = (distance + 1) << 7 | byte & 127
            base, at = offset - distance, end
        inflater = zlib.decompressobj()
        entries[offset] = Entry(KINDS.get(number), base, inflater.decompress(pack[at:]))
        at = len(pack) - len(inflater.unused_data)
    assert at == len(pack) - 20
    return entries


def read_stored(blob, pack_bytes):
    """The id of each entry in a stored pack's index, with its rank and its base's id."""
    entries, index = read_entries(blob[:pack_bytes]), blob[pack_bytes:]
    count = len(entries)
    oids = [index[1032 + 20 * row :][:20] for row in range(count)]
    offsets = struct.unpack_from(f">{count}I", index, 1032 + 24 * count)
    oid_at = dict(zip(offsets, oids, strict=True))
    rows = []
    for oid, offset, byte in zip(oids, offsets, blob[-count:], strict=True):
        base = entries[offset].base
        rows.append((oid, Stored((byte - 1) % 256 // 4, oid_at[base] if isinstance(base, int) else base)))
    return rows


def read_objects(pack, known):
    """The objects of a fetched pack, which may be thin on the `known` ones. None if it needs any other."""
    waiting, found = read_entries(pack), dict(known)
    objects = []
    while waiting:
        ready = [offset for offset, entry in waiting.items() if entry.kind or entry.base in found]
        if not ready:
            return None
        for offset in ready:
            kind, base, data = waiting.pop(offset)
            obj = Obj(kind, data) if kind else Obj(found[base].kind, _apply(found[base].data, data))
            found[offset] = found[obj.oid] = obj
            objects.append(obj)
    return objects


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        shift += 7
        at += 1
        if data[at - 1] < 128:
            return value, at


def _apply(base, delta):
    _, at = _varint(delta, _varint(delta, 0)[1])
    stream, result = iter(delta[at:]), b""
    for code in stream:
        if code < 128:
            result += bytes(next(stream) for _ in range(code))
        else:
            fields = bytes(next(stream) if code >> bit & 1 else 0 for bit in range(7))
            start, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            result += base[start : start + (length or 65536)]
    return result
