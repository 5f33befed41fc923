"""The folder store under the rules of NFS, which are imitated here."""

import errno
import fcntl
import os

import pytest

from ravenna.blob import FolderStore, check_shared_folder, mounts
from tests.support.memory import InlineThreads


async def test_a_start_clears_only_abandoned_files_with_the_locks_that_nfs_grants(tmp_path, monkeypatch):
    def flock_as_nfs(file, operation):
        is_read_only = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if operation & fcntl.LOCK_EX and is_read_only:
            raise OSError(errno.EBADF, "Bad file descriptor")
        if os.path.basename(file.name) == "removed-elsewhere":
            raise OSError(errno.ESTALE, "Stale file handle")
        real_flock(file, operation)

    real_flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", flock_as_nfs)
    incoming = tmp_path / ".incoming"
    incoming.mkdir()
    for name in "abandoned", "in-use", "removed-elsewhere", ".nfs0001":
        (incoming / name).write_bytes(b"half")
    with (incoming / "in-use").open("ab") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        await FolderStore(tmp_path, InlineThreads()).open()
    assert set(os.listdir(incoming)) == {"in-use", "removed-elsewhere", ".nfs0001"}


async def test_a_link_that_nfs_repeats_is_not_taken_for_a_rivals(tmp_path, monkeypatch):
    def link_twice(source, target):
        real_link(source, target)
        real_link(source, target)

    real_link = os.link
    monkeypatch.setattr(os, "link", link_twice)
    store = FolderStore(tmp_path, InlineThreads())
    await store.open()
    assert await store.create("a/b", b"same")
    assert not await store.create("a/b", b"same")


MOUNTS = r"""/dev/sda1 / ext4 rw 0 0
filer:/a /shared/plain nfs4 rw,vers=4.2 0 0
filer:/b /shared/half nfs rw,lookupcache=pos 0 0
filer:/c /shared/right nfs4 rw,lookupcache=none,hard 0 0
filer:/d /shared/my\040blobs nfs4 rw 0 0
/dev/sdb1 /shared/plain/local xfs rw 0 0
"""


@pytest.mark.parametrize(
    ("url", "warns"),
    [
        ("file:///shared/plain/blobs", True),
        ("file:///shared/half", True),
        ("file:///shared/my%20blobs/a", True),
        ("file:///shared/right/blobs", False),
        ("file:///shared/plain/local/blobs", False),
        ("file:///shared/plainer", False),
        ("s3://bucket/prefix", False),
    ],
)
async def test_a_mount_that_caches_names_is_warned_of(runtime, tmp_path, monkeypatch, caplog, url, warns):
    (tmp_path / "mounts").write_text(MOUNTS)
    monkeypatch.setattr(mounts, "_MOUNT_TABLE", tmp_path / "mounts")
    await check_shared_folder(url, runtime)
    assert ("lookupcache=none" in caplog.text) is warns
