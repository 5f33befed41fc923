"""The interface of a blob store. tests/test_blob_contract.py holds every store to it."""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ravenna.errors import DataLoss


class BlobMissing(DataLoss):
    """A loss only where the caller knows of no reason for the blob to have gone."""


class BlobInfo(NamedTuple):
    key: str
    size_bytes: int
    modified_ms: int


class Tagged(NamedTuple):
    data: bytes
    tag: str


class BlobStore(Protocol):
    """Keys are segments joined by `/`. A write is durable when it returns, and a blob is never seen
    half-written. A failure raises `Unavailable`, after which a write may or may not have happened."""

    async def create(self, key: str, data: bytes) -> bool:
        """Write a blob unless the key is taken. Of racing calls, one returns true."""

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        """Write the parts as one blob, streaming the files, under a key that no one else uses."""

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        """Write a blob as it arrives. If `chunks` raises, even at its very end, so does this, and nothing
        is stored. Whoever else finishes a write to the key must bring the same content."""

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        """Overwrite a blob if it still has this tag. Equal contents may have equal tags."""

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        """A blob or a range of it, cut short at the blob's end. Raises `BlobMissing`."""

    async def size(self, key: str) -> int | None:
        """None if there is no such blob."""

    async def signed_url(self, key: str, seconds: int) -> str | None:
        """Where anyone can read the blob for so long, if the store has such URLs."""

    async def get_tagged(self, key: str) -> Tagged | None:
        """A small blob, with the tag that `replace` needs."""

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        """Like `get`, but streamed to a file."""

    async def delete(self, key: str) -> None:
        """Deleting what is not there is no error."""

    def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        """Every blob whose key starts with `folder` and a slash, in order of key."""
