"""Objects on their way to the server. A large file is read when the pack is sent."""

import os
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

from ravenna.errors import FailedPrecondition
from ravenna.git import uncompressed
from ravenna.git.entries import encode_header
from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.packfile import pack_header
from ravenna.limits import KIB, MIB

_HELD_BYTES_MAX = 4 * KIB  # A file this small stays in memory, and is not worth setting zlib up for.
_DEFLATED_BYTES_MAX = 8 * MIB - 1  # Of a larger one, the server can then read any range.
_SAMPLE_BYTES = 16 * KIB
_CHUNK_BYTES = 16 * uncompressed.BLOCK_BYTES


class Pack:
    def __init__(self, format: ObjectFormat) -> None:
        self.format = format
        self.kinds: dict[bytes, int] = {}
        self.held_bytes = 0
        self._entries: list[bytes] = []
        self._files: list[tuple[bytes, int]] = []

    def add(self, kind: int, data: bytes, oid: bytes = b"") -> bytes:
        if (oid := oid or self.format.oid(kind, data)) not in self.kinds:
            self.kinds[oid] = kind
            self._entries.append(_encoded(kind, data))
            self.held_bytes += len(data)
        return oid

    def add_file(self, path: bytes, size_bytes: int, stored: bytes | None) -> bytes:
        """It is left out if its id is `stored`."""
        with open(path, "rb", buffering=0) as file:
            if size_bytes <= _HELD_BYTES_MAX:
                oid = self.format.oid(BLOB, data := file.readall())
                return oid if oid == stored else self.add(BLOB, data, oid)
            hasher = self.format.object_hasher(BLOB, size_bytes)
            while chunk := file.read(MIB):
                hasher.update(chunk)
        if (oid := hasher.digest()) != stored and oid not in self.kinds:
            self.kinds[oid] = BLOB
            self._files.append((path, size_bytes))
        return oid

    def chunks(self) -> Iterator[bytes]:
        hasher, held = self.format.hasher(b""), bytearray(pack_header(len(self.kinds)))
        for piece in chain(self._entries, *(_file_entry(*file) for file in self._files)):
            held += piece
            if len(held) >= MIB // 2:
                hasher.update(chunk := bytes(held))
                held.clear()
                yield chunk
        hasher.update(bytes(held))
        yield bytes(held) + hasher.digest()


def _encoded(kind: int, data: bytes) -> bytes:
    sample = data[:_SAMPLE_BYTES]
    if len(data) > _HELD_BYTES_MAX and len(zlib.compress(sample, 1)) < 0.9 * len(sample):
        return encode_header(kind, len(data)) + zlib.compress(data, 1)
    return b"".join([encode_header(kind, len(data)), *uncompressed.encode([data], len(data))])


def _file_entry(path: bytes, size_bytes: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size != size_bytes:
            raise FailedPrecondition(f"{os.fsdecode(path)!r} was changed by something else")
        if size_bytes <= _DEFLATED_BYTES_MAX:
            yield _encoded(BLOB, file.read())
        else:
            yield encode_header(BLOB, size_bytes)
            yield from uncompressed.encode(iter(partial(file.read, _CHUNK_BYTES), b""), size_bytes)
