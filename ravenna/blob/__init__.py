"""Blob stores: where packs, checkpoints and the log's archive are kept."""

from ravenna.blob.folder import FolderStore
from ravenna.blob.opening import check_conditional_writes, open_store
from ravenna.blob.store import BlobInfo, BlobMissing, BlobStore, Tagged

__all__ = [
    "BlobInfo",
    "BlobMissing",
    "BlobStore",
    "FolderStore",
    "Tagged",
    "check_conditional_writes",
    "open_store",
]
