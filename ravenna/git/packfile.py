"""Assemble Git packs, and read an object out of an indexed one.

A pack is a header that counts its entries, the entries, and a trailer that is the hash of all before it.
This is the one place that puts the three together. Choose by where the pack goes:

- `pack_of`: bytes in memory, from encoded entries.
- `pack_chunks`: a stream, from an iterable of pieces of entries.
- `PackStream`: a stream whose caller decides when to hash and send, as one on the event loop must.
- `write_pack_file`: a file whose entries the caller writes itself.
- `write_pack` and `pack_in_memory`: a pack together with its index, from `Entry` values.
"""

import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from ravenna.git import entries, packindex
from ravenna.git.entries import CHUNK_BYTES, OFS_DELTA, PACK_HEADER_BYTES, BadEntry, Buffer, Entry, TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex, Row

_PACK_VERSION = 2


class WrittenPack(NamedTuple):
    """All that is stored of a pack besides its own bytes."""

    pack_bytes: int
    pack_crc32: int
    index_data: bytes  # the content of Git's index file
    kinds: bytes  # the kinds byte (type and rank) of each object, in the index's order


class FinishedFile(NamedTuple):
    """The checksums and the size of a complete pack file."""

    checksum: bytes  # the pack's trailer
    size_bytes: int
    crc32: int  # of the whole file, with the trailer


def pack_header(count: int) -> bytes:
    """The first bytes of a pack of `count` entries."""
    return entries.PACK_SIGNATURE + struct.pack(">II", _PACK_VERSION, count)


def pack_of(entries: Sequence[bytes], format: ObjectFormat) -> bytes:
    """A whole pack in memory, of encoded entries that are valid at any offset."""
    body = b"".join([pack_header(len(entries)), *entries])
    return body + format.hasher(body).digest()


class PackStream:
    """A pack of `count` entries that is produced a chunk at a time.

    `add` only collects, and is cheap. `take` and `finish` copy and hash, so they may be run in a thread.
    What they return, joined in order, is the pack.
    """

    def __init__(self, count: int, format: ObjectFormat) -> None:
        self.pending_bytes = PACK_HEADER_BYTES  # the size of what `take` would return
        self._pending = [pack_header(count)]
        self._hasher = format.hasher(b"")

    def add(self, piece: bytes) -> None:
        """Append encoded entries. A piece may begin or end in the middle of one."""
        self._pending.append(piece)
        self.pending_bytes += len(piece)

    def take(self) -> bytes:
        """The next chunk of the pack: all that has been added and not yet taken."""
        chunk = b"".join(self._pending)
        self._pending.clear()
        self.pending_bytes = 0
        self._hasher.update(chunk)
        return chunk

    def trailer(self) -> bytes:
        """The checksum that ends the pack. Every entry must have been taken."""
        assert not self._pending
        return self._hasher.digest()

    def finish(self) -> bytes:
        """The last chunk of the pack: what has not been taken, and the trailer."""
        rest = self.take()
        return rest + self.trailer()


def pack_chunks(
    pieces: Iterable[bytes], count: int, format: ObjectFormat, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[bytes]:
    """Stream the pack whose `count` entries are `pieces`, in chunks of `chunk_bytes` or more but the last."""
    stream = PackStream(count, format)
    for piece in pieces:
        stream.add(piece)
        if stream.pending_bytes >= chunk_bytes:
            yield stream.take()
    yield stream.finish()


def write_pack_file(
    path: str, count: int, format: ObjectFormat, write_entries: Callable[[BinaryIO], object]
) -> FinishedFile:
    """Create a pack file. `write_entries` appends its `count` entries, and `tell` gives it their offsets."""
    with open(path, "wb", buffering=CHUNK_BYTES) as file:
        file.write(pack_header(count))
        write_entries(file)
    return _append_checksum(path, format)


def _append_checksum(path: str, format: ObjectFormat) -> FinishedFile:
    """Add the trailer to a pack file that has its header and all of its entries."""
    hasher = format.hasher(b"")
    crc = 0
    with open(path, "r+b") as file:
        while chunk := file.read(CHUNK_BYTES):
            hasher.update(chunk)
            crc = zlib.crc32(chunk, crc)
        checksum = hasher.digest()
        file.write(checksum)
        return FinishedFile(checksum, file.tell(), zlib.crc32(checksum, crc))


def write_pack(
    source: Iterable[Entry], count: int, format: ObjectFormat, write: Callable[[bytes], object]
) -> WrittenPack:
    """Pass a pack to `write` a chunk at a time, and return its index.

    The `count` entries must be of different objects, and each delta must come after its base.
    """
    stream = PackStream(count, format)
    pack_crc = 0
    offset = PACK_HEADER_BYTES
    rows: dict[bytes, Row] = {}

    def flush() -> None:
        nonlocal pack_crc
        chunk = stream.take()
        pack_crc = zlib.crc32(chunk, pack_crc)
        write(chunk)

    for oid, object_type, base, delta_bytes, data, start, end in source:
        entry_offset = offset
        entry_crc = 0
        if base is not None:
            # A delta's header says how far back its base is, so it is written anew for this pack.
            _, base_offset, _, _ = rows[base]
            distance = entries.encode_distance(entry_offset - base_offset)
            header = entries.encode_header(OFS_DELTA, delta_bytes) + distance
            stream.add(header)
            entry_crc = zlib.crc32(header)
            offset += len(header)
        offset += end - start

        # The data may be a mapped file, and a large entry is never in memory whole.
        while end - start > CHUNK_BYTES:
            piece = data[start : start + CHUNK_BYTES]
            stream.add(piece)
            entry_crc = zlib.crc32(piece, entry_crc)
            start += CHUNK_BYTES
            flush()
        piece = data[start:end]
        stream.add(piece)
        rows[oid] = (oid, entry_offset, zlib.crc32(piece, entry_crc), object_type)
        if stream.pending_bytes >= CHUNK_BYTES:
            flush()

    assert len(rows) == count
    flush()
    checksum = stream.trailer()
    write(checksum)
    index, kinds = packindex.encode(rows.values(), checksum, format)
    return WrittenPack(offset + len(checksum), zlib.crc32(checksum, pack_crc), index, kinds)


def pack_in_memory(source: Collection[Entry], format: ObjectFormat) -> tuple[bytes, WrittenPack]:
    """Like `write_pack`, but it returns the pack's bytes as well as its index."""
    chunks: list[bytes] = []
    written = write_pack(source, len(source), format, chunks.append)
    return b"".join(chunks), written


def read_object(
    data: Buffer, index: PackIndex, oid: bytes, format: ObjectFormat, bytes_max: int
) -> tuple[int, bytes]:
    """Read an object's type and content from a pack that holds all of its delta bases.

    Raises `TooLarge` if it, or a base of it, is over `bytes_max`.
    """
    # Follow the bases down to a whole object, noting each zlib stream's start and inflated size.
    chain: list[tuple[int, int]] = []
    base: int | bytes | None = oid  # an offset or an oid, as a delta may name its base by either
    while base is not None:
        if isinstance(base, bytes):
            position = index.position(base)
            if position is None:
                raise BadEntry("its delta base is not in the pack")
            base = index.offset(position)
        object_type, size, base, start = entries.read_header(data, base, format.oid_bytes)
        if size > bytes_max:
            raise TooLarge
        if len(chain) >= index.count:
            raise BadEntry("its deltas form a loop")
        chain.append((start, size))

    # Then apply the deltas on the way back up.
    content = entries.inflate(data, *chain.pop())[0]
    for start, size in reversed(chain):
        delta = entries.inflate(data, start, size)[0]
        _, result_bytes, _ = entries.delta_sizes(delta)
        if result_bytes > bytes_max:
            raise TooLarge
        content = entries.apply_delta(content, delta)
    if format.oid(object_type, content) != oid:
        raise BadEntry("its content does not match its id")
    return object_type, content
