"""The interface of a blob store, and the contract that every store must meet.

The blob store has the only lasting copy of the packs, so Ravenna's promises rest on these:

1. Durable. When a write returns, it survives a power cut. The log lists a pack only after that.
2. Atomic. A blob is seen whole or not at all, also if its writer fails or is cancelled.
3. Consistent. A read, a size or a listing that starts after a write or a delete has returned shows its
   effect, in every process.
4. Conditional. Of racing calls of `create` for one key, exactly one returns true, and of racing calls of
   `replace` with one tag, at most one. The archive and the installation's id are fenced by this. A store
   that sends a request again must not take its own first try for a rival's.
5. Truthful about absence. `BlobMissing` and None mean that the store itself has said that there is no such
   blob. Callers take that for deletion or loss, so a missing bucket or a proxy's 404 must not give it.
6. Bounded in failure. Any other failure raises `Unavailable`, after which a write may or may not have
   happened. Its text reaches clients and logs, so it must hold no credential and no signed URL.

A key is segments joined by `/`. A segment has letters, digits, `_`, `-` and `.`, and does not start with a
dot. Calls come from the event loop, many at once, and must not block it.

To add a store, implement `BlobStore`; for an object storage service, by subclassing `CloudStore` in
`cloud.py`, which leaves only single requests to write. Give it a URL scheme in `opening.py`. Then add it as a
parameter of the `store` fixture in the contract suite, `test_blob_contract.py`, which it must pass unchanged.
"""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ravenna.errors import DataLoss


class BlobMissing(DataLoss):
    """There is no blob with this key. That is a loss only where the caller knows of no reason for it."""


class BlobInfo(NamedTuple):
    """One blob of a listing."""

    key: str
    size_bytes: int
    modified_ms: int  # since the Unix epoch, by the store's clock


class Tagged(NamedTuple):
    """A blob's content, with the tag (such as an ETag) that `BlobStore.replace` takes as its condition."""

    data: bytes
    tag: str


class BlobStore(Protocol):
    """A durable map from keys to blobs, which many processes share. Its contract is stated above."""

    async def create(self, key: str, data: bytes) -> bool:
        """Write a blob unless the key is taken, even by the same content. True if this call wrote it."""

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        """Write the parts as one blob, streaming those that are files. No one else may use the key."""

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        """Write a blob of `size_bytes` as it arrives.

        If `chunks` raises, even at its very end, so does this, and nothing is stored. Whoever else finishes
        a write to the key must bring the same content.
        """

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        """Overwrite a blob if it still exists and has this tag. Returns whether this call did.

        Equal contents may have equal tags, so a blob that has been changed and changed back may pass.
        """

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        """Read a blob or a range of it, cut short at the blob's end. Raises `BlobMissing`."""

    async def size(self, key: str) -> int | None:
        """Return a blob's size in bytes, or None if there is none. A blob that this finds is durable."""

    async def signed_url(self, key: str, seconds: int) -> str | None:
        """Return a URL at which anyone can read the blob for so long, or None if the store has none."""

    async def get_tagged(self, key: str) -> Tagged | None:
        """Read a small blob with the tag that `replace` needs. Returns None if there is no such blob."""

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        """Stream what `get` would read to a file, which is overwritten and need not be synced."""

    async def delete(self, key: str) -> None:
        """Delete a blob. Deleting what is not there is no error.

        A try that was given up may still take effect after this has returned. So whatever is written under
        the key next must be dispensable. Otherwise use `delete_for_reuse`.
        """

    async def delete_for_reuse(self, key: str) -> None:
        """Delete a blob, and raise `Unavailable` if a try is left that could yet delete its successor."""

    def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        """List every blob whose key starts with `folder` and a slash, at any depth, in order of key."""
