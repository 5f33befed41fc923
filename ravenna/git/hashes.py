"""Git's two object formats, and its four object types.

An object's oid is the hash of `TYPE SP SIZE NUL CONTENT`, with the type as a word and the size in decimal.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ravenna.errors import InvalidArgument, show

# The object types, as packs number them.
COMMIT = 1
TREE = 2
BLOB = 3
TAG = 4
TYPE_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
TYPES_BY_NAME = {name: object_type for object_type, name in TYPE_NAMES.items()}

_JOINED_BYTES_MAX = 16384  # Below this, copying an object costs less than a second call.


class Hasher(Protocol):
    """What is used here of a `hashlib` hash."""

    def update(self, data: bytes | memoryview, /) -> None:
        """Hash more data."""

    def digest(self) -> bytes:
        """The hash of all the data so far, in raw bytes."""


@dataclass(frozen=True)
class ObjectFormat:
    """The hash function by which a repository names its objects."""

    name: str
    oid_bytes: int
    hasher: Callable[[bytes | memoryview], Hasher]

    @cached_property
    def empty_tree(self) -> bytes:
        """The oid of the tree with no entries."""
        return self.oid(TREE, b"")

    def object_hasher(self, object_type: int, size: int) -> Hasher:
        """A hasher whose digest is an object's oid, once it has been given the `size` bytes of content."""
        return self.hasher(b"%s %d\0" % (TYPE_NAMES[object_type], size))

    def oid(self, object_type: int, data: bytes) -> bytes:
        """The oid, in raw bytes, of the object with this type and content."""
        if len(data) < _JOINED_BYTES_MAX:
            return self.hasher(b"%s %d\0%s" % (TYPE_NAMES[object_type], len(data), data)).digest()
        hasher = self.object_hasher(object_type, len(data))
        hasher.update(data)
        return hasher.digest()


SHA1 = ObjectFormat("sha1", 20, hashlib.sha1)
SHA256 = ObjectFormat("sha256", 32, hashlib.sha256)
FORMATS = {format.name: format for format in (SHA1, SHA256)}


def object_format(name: str) -> ObjectFormat:
    """Look up a format by a name that a user gave. Raises `InvalidArgument`."""
    if name not in FORMATS:
        raise InvalidArgument(f"unknown object format '{show(name.encode())}': use sha1 or sha256")
    return FORMATS[name]


def content_digest(object_type: int, data: bytes) -> bytes:
    """The oid that an object would have under SHA-256, which tells apart two whose SHA-1 oids collide."""
    return SHA256.oid(object_type, data)


def describe(object_type: int, oid: bytes) -> str:
    """An object as a message names it: its type, and its oid in hex."""
    return f"{TYPE_NAMES[object_type].decode()} {oid.hex()}"
