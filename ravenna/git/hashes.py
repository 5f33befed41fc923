"""Git's two object formats, and its four kinds of object."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ravenna.errors import InvalidArgument, show

# As packs number them.
COMMIT, TREE, BLOB, TAG = 1, 2, 3, 4
KIND_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
KINDS_BY_NAME = {name: kind for kind, name in KIND_NAMES.items()}

_JOINED_BYTES_MAX = 16384  # Below this, copying an object costs less than a second call.


class Hasher(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def digest(self) -> bytes: ...


@dataclass(frozen=True)
class ObjectFormat:
    name: str
    oid_bytes: int
    hasher: Callable[[bytes | memoryview], Hasher]

    def object_hasher(self, kind: int, size: int) -> Hasher:
        return self.hasher(b"%s %d\0" % (KIND_NAMES[kind], size))

    def oid(self, kind: int, data: bytes) -> bytes:
        if len(data) < _JOINED_BYTES_MAX:
            return self.hasher(b"%s %d\0%s" % (KIND_NAMES[kind], len(data), data)).digest()
        hasher = self.object_hasher(kind, len(data))
        hasher.update(data)
        return hasher.digest()


SHA1 = ObjectFormat("sha1", 20, hashlib.sha1)
SHA256 = ObjectFormat("sha256", 32, hashlib.sha256)
FORMATS = {format.name: format for format in (SHA1, SHA256)}


def object_format(name: str) -> ObjectFormat:
    if name not in FORMATS:
        raise InvalidArgument(f"unknown object format '{show(name.encode())}': use sha1 or sha256")
    return FORMATS[name]


def content_digest(kind: int, data: bytes) -> bytes:
    """Tells apart two objects whose ids collide: it is the id that each would have under SHA-256."""
    return SHA256.oid(kind, data)


def describe(kind: int, oid: bytes) -> str:
    return f"{KIND_NAMES[kind].decode()} {oid.hex()}"
