"""Gather the objects of one push to the server, and stream them as a pack."""

import os
import zlib
from collections.abc import Iterator, Set
from functools import partial

from ravenna.errors import FailedPrecondition
from ravenna.git import uncompressed
from ravenna.git.entries import encode_header
from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.packfile import pack_chunks
from ravenna.units import KIB, MIB

_SMALL_FILE_BYTES_MAX = 4 * KIB  # A file this small stays in memory, and is not worth setting zlib up for.
_DEFLATED_BYTES_MAX = 8 * MIB - 1  # A larger file is not compressed, so the server can read any range of it.
_SAMPLE_BYTES = 16 * KIB
_WORTHWHILE_RATIO = 0.9  # Content is compressed only if its sample shrinks below this share of its size.
_READ_BYTES = 16 * uncompressed.BLOCK_BYTES
_SEND_BYTES = MIB // 2


class PackBuilder:
    """A pack with no object twice. A file that is not small stays on disk until `chunks` reads it."""

    def __init__(self, format: ObjectFormat, banned_oids: Set[bytes] = frozenset()) -> None:
        self._banned_oids = banned_oids
        self.format = format
        self.object_types: dict[bytes, int] = {}  # by oid, of all that has been added
        self.held_bytes = 0  # of the content that is in memory
        self._entries: list[bytes] = []
        self._files: list[tuple[bytes, int]] = []  # paths and sizes

    def add(self, object_type: int, data: bytes, oid: bytes = b"") -> bytes:
        """Add an object, and return its oid. Giving the oid saves hashing it again."""
        oid = oid or self.format.oid(object_type, data)
        if oid not in self.object_types:
            self.object_types[oid] = object_type
            self._entries.append(_encode_entry(object_type, data))
            self.held_bytes += len(data)
        return oid

    def add_file(self, path: bytes, size_bytes: int, stored_oid: bytes | None) -> bytes:
        """Add a file as a blob, and return its oid. It is left out if that is `stored_oid`, or is banned."""
        with open(path, "rb", buffering=0) as file:
            if size_bytes <= _SMALL_FILE_BYTES_MAX:
                data = file.readall()
                oid = self.format.oid(BLOB, data)
                if oid != stored_oid and oid not in self._banned_oids:
                    self.add(BLOB, data, oid)
                return oid
            hasher = self.format.object_hasher(BLOB, size_bytes)
            while chunk := file.read(MIB):
                hasher.update(chunk)
        oid = hasher.digest()
        if oid != stored_oid and oid not in self.object_types and oid not in self._banned_oids:
            self.object_types[oid] = BLOB
            self._files.append((path, size_bytes))
        return oid

    def chunks(self) -> Iterator[bytes]:
        """Stream the whole pack. The files that were added must still be there."""
        return pack_chunks(self._pieces(), len(self.object_types), self.format, _SEND_BYTES)

    def _pieces(self) -> Iterator[bytes]:
        yield from self._entries
        for path, size_bytes in self._files:
            yield from _file_entry(path, size_bytes)


def _encode_entry(object_type: int, data: bytes) -> bytes:
    """Encode a pack entry, which is compressed only if a sample shows that to be worth the time."""
    header = encode_header(object_type, len(data))
    sample = data[:_SAMPLE_BYTES]
    if len(data) > _SMALL_FILE_BYTES_MAX and len(zlib.compress(sample, 1)) < _WORTHWHILE_RATIO * len(sample):
        return header + zlib.compress(data, 1)
    return b"".join([header, *uncompressed.encode([data], len(data))])


def _file_entry(path: bytes, size_bytes: int) -> Iterator[bytes]:
    """Stream the pack entry of a file."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size != size_bytes:
            raise FailedPrecondition(f"{os.fsdecode(path)!r} was changed by something else")
        if size_bytes <= _DEFLATED_BYTES_MAX:
            yield _encode_entry(BLOB, file.read())
        else:
            yield encode_header(BLOB, size_bytes)
            yield from uncompressed.encode(iter(partial(file.read, _READ_BYTES), b""), size_bytes)
