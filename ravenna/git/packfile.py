"""Write a pack from entries, and read an object out of an indexed one."""

import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ravenna.git import entries, packindex
from ravenna.git.entries import CHUNK_BYTES, OFS_DELTA, BadEntry, Buffer, Entry, TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex, Row


class WrittenPack(NamedTuple):
    """All that is stored of a pack besides its own bytes."""

    pack_bytes: int
    pack_crc32: int
    idx: bytes
    kinds: bytes


def pack_header(count: int) -> bytes:
    return b"PACK" + struct.pack(">II", 2, count)


def write_pack(
    source: Iterable[Entry], count: int, format: ObjectFormat, write: Callable[[bytes], object]
) -> WrittenPack:
    """Write `count` entries of different objects, of which each delta comes after its base."""
    hasher, pack_crc = format.hasher(b""), 0
    pending = [pack_header(count)]
    offset, flushed = len(pending[0]), 0
    rows: dict[bytes, Row] = {}

    def flush() -> None:
        nonlocal pack_crc, flushed
        chunk = b"".join(pending)
        pending.clear()
        hasher.update(chunk)
        pack_crc = zlib.crc32(chunk, pack_crc)
        flushed += len(chunk)
        write(chunk)

    for oid, kind, base, delta_bytes, data, start, end in source:
        crc, entry_offset = 0, offset
        if base is not None:
            distance = entries.encode_distance(offset - rows[base][1])
            pending.append(header := entries.encode_header(OFS_DELTA, delta_bytes) + distance)
            crc = zlib.crc32(header)
            offset += len(header)
        offset += end - start
        while end - start > CHUNK_BYTES:
            pending.append(chunk := data[start : start + CHUNK_BYTES])
            crc = zlib.crc32(chunk, crc)
            start += CHUNK_BYTES
            flush()
        pending.append(chunk := data[start:end])
        rows[oid] = oid, entry_offset, zlib.crc32(chunk, crc), kind
        if offset - flushed >= CHUNK_BYTES:
            flush()
    assert len(rows) == count
    flush()
    checksum = hasher.digest()
    write(checksum)
    index, kinds = packindex.encode(rows.values(), checksum, format)
    return WrittenPack(offset + len(checksum), zlib.crc32(checksum, pack_crc), index, kinds)


def append_checksum(path: str, format: ObjectFormat) -> tuple[bytes, int, int]:
    """Finish a pack file that has all of its entries. Returns its checksum, its size and its CRC-32."""
    hasher = format.hasher(b"")
    crc = 0
    with open(path, "r+b") as file:
        while chunk := file.read(CHUNK_BYTES):
            hasher.update(chunk)
            crc = zlib.crc32(chunk, crc)
        checksum = hasher.digest()
        file.write(checksum)
        return checksum, file.tell(), zlib.crc32(checksum, crc)


def pack_in_memory(source: Collection[Entry], format: ObjectFormat) -> tuple[bytes, WrittenPack]:
    chunks: list[bytes] = []
    written = write_pack(source, len(source), format, chunks.append)
    return b"".join(chunks), written


def read_object(
    data: Buffer, index: PackIndex, oid: bytes, format: ObjectFormat, bytes_max: int
) -> tuple[int, bytes]:
    """An object's kind and content. Raises `TooLarge` if it, or a base of it, is over `bytes_max`."""
    deltas: list[tuple[int, int]] = []
    base: int | bytes | None = oid
    while base is not None:
        if isinstance(base, bytes):
            if (position := index.position(base)) is None:
                raise BadEntry("its delta base is not in the pack")
            base = index.offset(position)
        kind, size, base, start = entries.read_header(data, base, format.oid_bytes)
        if size > bytes_max:
            raise TooLarge
        if len(deltas) >= index.count:
            raise BadEntry("its deltas form a loop")
        deltas.append((start, size))
    content = entries.inflate(data, *deltas.pop())[0]
    for start, size in reversed(deltas):
        delta = entries.inflate(data, start, size)[0]
        if entries.delta_sizes(delta)[1] > bytes_max:
            raise TooLarge
        content = entries.apply_delta(content, delta)
    if format.oid(kind, content) != oid:
        raise BadEntry("its content does not match its id")
    return kind, content


def pack_of(entries: Sequence[bytes], format: ObjectFormat) -> bytes:
    """A Git pack of entries that are valid at any place."""
    body = b"".join([pack_header(len(entries)), *entries])
    return body + format.hasher(body).digest()
