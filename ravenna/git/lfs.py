"""The pointer files of Git LFS, which stand in a tree for content that is stored elsewhere. Pure.

version https://git-lfs.github.com/spec/v1
oid sha256:HEX
size BYTES
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from ravenna.git import config
from ravenna.git.attributes import Attributes
from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.units import KIB

POINTER_BYTES = range(100, 1024)  # the sizes that a pointer file can have
MEDIA_TYPE = "application/vnd.git-lfs+json"
OID = re.compile("[0-9a-f]{64}")
ALLOW_MISSING_LFS = b"allow-missing-lfs"  # the push option that admits pointers to objects that are not here
CONFIG_NAME = b".lfsconfig"  # in the root of a tree
CONFIG_BYTES_MAX = 64 * KIB  # A larger one is not read.
ATTRIBUTES = frozenset({b"filter"})  # what `is_tracked` needs

_POINTER = re.compile(
    rb"\s*version (?:https://(?:git-lfs|hawser)\.github\.com/spec/v1|http://git-media\.io/v/2)\r?\n"
    rb"(?:ext-[^\n]*\n)*oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]{1,18})\s*"
)
# The present version, and two earlier names that Git LFS still reads.
_VERSIONS = (
    b"https://git-lfs.github.com/spec/v1",
    b"https://hawser.github.com/spec/v1",
    b"http://git-media.io/v/2",
)


class Pointer(NamedTuple):
    """The identity of an LFS object, as a pointer file gives it."""

    oid: str  # the SHA-256 of the content, in hex
    size_bytes: int

    @classmethod
    def to(cls, content: bytes) -> "Pointer":
        """The pointer to this content."""
        return cls(hashlib.sha256(content).hexdigest(), len(content))

    def encode(self) -> bytes:
        """The pointer file, as Git LFS writes it."""
        version = b"version https://git-lfs.github.com/spec/v1\n"
        return b"%soid sha256:%s\nsize %d\n" % (version, self.oid.encode(), self.size_bytes)

    @property
    def path(self) -> str:
        """Where Git LFS keeps the object, relative to a repository's Git directory."""
        return f"lfs/objects/{self.oid[:2]}/{self.oid[2:4]}/{self.oid}"


def pointer_blob_ids(pointers: Iterable[Pointer], format: ObjectFormat) -> dict[bytes, Pointer]:
    """The pointers by the oids of the blobs that would hold them, so that those are found with no search.

    Git LFS has one spelling for each version. Line ends may have been converted since, or the last one lost.
    """
    files = {}
    for pointer in pointers:
        for version in _VERSIONS:
            lines = (
                b"version " + version,
                b"oid sha256:" + pointer.oid.encode(),
                b"size %d" % pointer.size_bytes,
            )
            for line_end in b"\n", b"\r\n":
                text = line_end.join(lines)
                files[format.oid(BLOB, text)] = pointer
                files[format.oid(BLOB, text + line_end)] = pointer
    return files


def parse_pointer(content: bytes) -> Pointer | None:
    """The pointer that a blob holds, or None if it is any other file."""
    if len(content) not in POINTER_BYTES:
        return None
    match = _POINTER.fullmatch(content)
    return Pointer(match[1].decode(), int(match[2])) if match else None


def is_tracked(attributes: Attributes) -> bool:
    """Whether a path with these attributes holds LFS pointers."""
    return attributes.get(b"filter") == b"lfs"


def names_another_server(lfs_config: bytes) -> bool:
    """Whether a `.lfsconfig` sends clones to a server of its choosing, and not to the repository's."""
    return any(
        value and (section, key) in ((b"lfs", b"url"), (b"remote.origin", b"lfsurl"))
        for section, key, value, _ in config.settings(lfs_config)
    )
