"""Blob stores: where packs, checkpoints and the log's archive are kept.

store.py    the interface, and the contract that every store meets; start here
opening.py  opens the store that a URL names, and probes its conditional writes
folder.py   the store on a local or shared file system
mounts.py   whether that file system's mount is fit for sharing
cloud.py    what the cloud stores share: deadlines, retries and transfers in pieces
faults.py   what a failed request to a cloud store means
azure.py    Azure Blob Storage
s3.py       Amazon S3, and servers that speak its protocol
"""

from ravenna.blob.folder import FolderStore
from ravenna.blob.opening import check_conditional_writes, check_shared_folder, folder_of, open_store
from ravenna.blob.store import BlobInfo, BlobMissing, BlobStore, Tagged

__all__ = [
    "BlobInfo",
    "BlobMissing",
    "BlobStore",
    "FolderStore",
    "Tagged",
    "check_conditional_writes",
    "check_shared_folder",
    "folder_of",
    "open_store",
]
