"""The "folder" blob store, in which each blob is a file, and its key the file's path.

A write goes to a temporary file in `.incoming/`, which is synced and then hard-linked to the blob's path. So
a blob is never seen half-written, and since a link fails if the name is taken, one of racing creates wins.
The blob's directory is synced before the write returns, and so is each directory on the way to it.
"""

import errno
import fcntl
import hashlib
import os
import re
import stat
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar, TypeVarTuple

from ravenna.blob.store import BlobInfo, BlobMissing, Tagged
from ravenna.errors import disk_errors
from ravenna.runtime import Threads
from ravenna.units import MIB

T = TypeVar("T")
Args = TypeVarTuple("Args")

# No segment starts with a dot, so no key can leave the folder or name a temporary file.
_KEY = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
_COPY_BYTES = 1 * MIB
# A journalling file system can make every sync wait for the one in progress, so a large upload
# syncs as it goes rather than stall small ones at its end.
_SYNC_BYTES = 4 * MIB
_ABANDONED_SECONDS = 3600
_SYNCED_DIRECTORIES_MAX = 4096
_REPLACE_ATTEMPTS_MAX = 64
# For error messages: "the server cannot ..."
_WRITE = "write to its blob store"
_READ = "read its blob store"


def sync_file(descriptor: int) -> None:
    """Make what has been written to an open file survive a power cut. It blocks."""
    full_sync = getattr(fcntl, "F_FULLFSYNC", None)  # On macOS, fsync stops at the drive's cache.
    if full_sync:
        fcntl.fcntl(descriptor, full_sync)
    else:
        os.fsync(descriptor)


def sync_directory(folder: str | Path) -> None:
    """Make the names in a directory survive a power cut. It blocks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def make_directory(folder: Path, mode: int = 0o777) -> None:
    """Make a directory and its missing parents so that they survive a power cut. It blocks."""
    if not folder.is_dir():
        make_directory(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        sync_directory(folder.parent)


class _StagedFile:
    """A temporary file for a blob that is being written. Its methods block.

    One thread may close it while another, whose caller was cancelled, still writes. Hence the lock.
    """

    def __init__(self, directory: str) -> None:
        self.path = f"{directory}/{uuid.uuid4().hex}"
        self._descriptor = -1  # before the first write, and after `close`
        self._is_closed = False
        self._unsynced_bytes = 0
        self._lock = threading.Lock()

    def write(self, chunk: bytes, is_last: bool = False) -> None:
        """Append to the file, which the first call creates. The last call syncs it."""
        with self._lock:
            if self._descriptor < 0 and not self._is_closed:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # This shows others that its writer lives.
            unwritten = memoryview(chunk)
            while unwritten:
                written_bytes = os.write(self._descriptor, unwritten)
                unwritten = unwritten[written_bytes:]
            self._unsynced_bytes += len(chunk)
            if is_last or self._unsynced_bytes >= _SYNC_BYTES:
                sync_file(self._descriptor)
                self._unsynced_bytes = 0

    def close(self) -> None:
        """Remove the temporary name. A blob that has been linked to the file stays."""
        with self._lock:
            descriptor = self._descriptor
            self._descriptor = -1
            self._is_closed = True
            if descriptor >= 0:
                with suppress(OSError):
                    os.unlink(self.path)
                os.close(descriptor)


class FolderStore:
    """A `BlobStore` on a file system that has hard links and flock. Several processes may share it."""

    def __init__(self, root: Path, threads: Threads) -> None:
        self._root = str(root.absolute())
        self._incoming = f"{self._root}/.incoming"
        self._threads = threads
        self._synced_directories: set[str] = set()  # whose whole paths this process has made durable

    async def open(self) -> None:
        """Make the folder, and clear what dead writers have left half-written."""
        await self._run("open its blob store", self._open)

    async def create(self, key: str, data: bytes) -> bool:
        """Write a blob by linking its file into place, which fails if the key is taken."""
        return await self._run(_WRITE, self._create, self._path(key), [data])

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        """Write the parts as one blob. If the key is taken, the blob that is there stays."""
        await self._run(_WRITE, self._create, self._path(key), parts)

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        """Write a blob as it arrives, and link it into place only once `chunks` has ended well."""
        staged = _StagedFile(self._incoming)
        try:
            async for chunk in chunks:
                await self._run(_WRITE, staged.write, chunk)
            await self._run(_WRITE, lambda: staged.write(b"", is_last=True))
            await self._run(_WRITE, self._link_into_place, staged.path, self._path(key))
        finally:
            await self._run(_WRITE, staged.close)

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        """Overwrite a blob if it still has this tag, with no lock that a stalled writer could hold."""
        return await self._run(_WRITE, self._replace, self._path(key), data, tag)

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        """Read a blob's file, or a range of it, in a thread."""

        def read() -> bytes:
            with self._open_blob(key, start) as source:
                return source.read(-1 if length is None else length)

        return await self._run(_READ, read)

    async def size(self, key: str) -> int | None:
        """Return a blob's size, having synced its name: the caller may rely on it before its writer has."""

        def look() -> int | None:
            path = self._path(key)
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(path)
                if stat.S_ISREG(status.st_mode):
                    sync_directory(os.path.dirname(path))
                    return status.st_size
            return None

        return await self._run(_READ, look)

    async def signed_url(self, key: str, seconds: int) -> str | None:
        """Return None, since a folder has no URLs."""
        return None

    async def get_tagged(self, key: str) -> Tagged | None:
        """Read a small blob. Its tag is a hash of its content."""
        try:
            data = await self.get(key)
        except BlobMissing:
            return None
        return Tagged(data, _hash(data))

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        """Copy a range of a blob to a file, in a thread."""

        def copy() -> None:
            with self._open_blob(key, start) as source, target.open("wb") as sink:
                bytes_left = length
                while chunk := source.read(min(bytes_left, _COPY_BYTES)):
                    bytes_left -= sink.write(chunk)

        await self._run("copy from its blob store", copy)

    async def delete(self, key: str) -> None:
        """Unlink a blob's file. That is not synced, and its directory stays."""
        path = Path(self._path(key))
        await self._run("delete from its blob store", lambda: path.unlink(missing_ok=True))

    async def delete_for_reuse(self, key: str) -> None:
        """Delete a blob. An unlink that has returned is over, so it takes nothing more."""
        await self.delete(key)

    async def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        """List the blobs below a directory in order of key, reading one directory at a time."""
        for key, blob in await self._run("list its blob store", self._scan, folder):
            if blob:
                yield blob
            else:
                async for nested in self.list(key.removesuffix("/")):
                    yield nested

    async def _run(self, action: str, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run a job in a thread. An `OSError` becomes `Unavailable`, which says that `action` has failed."""
        with disk_errors(action, "; try again"):
            return await self._threads.run(job, *args)

    def _path(self, key: str) -> str:
        assert _KEY.fullmatch(key), key
        return f"{self._root}/{key}"

    # The methods below block, and run in threads.

    def _open(self) -> None:
        make_directory(Path(self._incoming))
        for entry in os.scandir(self._incoming):
            # NFS renames a deleted file to .nfsNUMBER while it is open, and removes that by itself.
            if not entry.name.startswith("."):
                _remove_if_abandoned(entry.path)

    def _open_blob(self, key: str, start: int) -> BinaryIO:
        try:
            source = open(self._path(key), "rb")  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise BlobMissing(f"{key} is missing from the blob store") from None
        source.seek(start)
        return source

    def _scan(self, directory: str) -> Sequence[tuple[str, BlobInfo | None]]:
        """One directory's entries in order of key. A subdirectory has None, and a slash to sort it right."""
        found: dict[str, BlobInfo | None] = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._path(directory)) as entries:
            for entry in entries:
                key = f"{directory}/{entry.name}"
                if not _KEY.fullmatch(key):  # such as a file manager's .DS_Store
                    continue
                if entry.is_dir():
                    found[f"{key}/"] = None
                    continue
                with suppress(FileNotFoundError):  # It has just been deleted.
                    status = entry.stat()
                    found[key] = BlobInfo(key, status.st_size, modified_ms=status.st_mtime_ns // 10**6)
        return sorted(found.items())

    def _create(self, path: str, parts: Sequence[bytes | Path]) -> bool:
        with self._stage(parts) as staged_path:
            return self._link_into_place(staged_path, path)

    def _link_into_place(self, staged_path: str, path: str) -> bool:
        """Give a synced file its name as a blob, durably. False if the name is taken."""
        directory = os.path.dirname(path)
        self._make_durable_directory(directory)
        try:
            os.link(staged_path, path)
            created = True
        except FileExistsError:
            created = _is_same_file(staged_path, path)  # NFS repeats a link whose reply was lost.
        # The loser syncs too, since it may act on the blob before the winner has synced it.
        sync_directory(directory)
        return created

    def _replace(self, path: str, data: bytes, tag: str) -> bool:
        """Compare and swap. No lock is taken, since its holder might stall for ever.

        A writer puts up a *bid*, which is a link to its new content under a name that its rivals can find.
        It removes their bids, checks the tag, and renames its own bid into place. Of two writers that saw
        one tag, at least one has lost its bid, so its rename fails, and it tries again.
        """
        bid_prefix = f"{self._incoming}/{_hash(path.removeprefix(self._root).encode())}"
        with self._stage([data]) as staged_path:
            bid = f"{bid_prefix}.{uuid.uuid4().hex}"
            for _ in range(_REPLACE_ATTEMPTS_MAX):
                if _tag_of_file(path) != tag:
                    return False
                os.link(staged_path, bid)
                try:
                    self._remove_rival_bids(bid_prefix, bid)
                    if _tag_of_file(path) == tag:
                        with suppress(FileNotFoundError):  # A rival has removed this bid.
                            os.replace(bid, path)
                            sync_directory(os.path.dirname(path))
                            return True
                finally:
                    Path(bid).unlink(missing_ok=True)
        return False

    def _remove_rival_bids(self, bid_prefix: str, own_bid: str) -> None:
        for entry in os.scandir(self._incoming):
            if entry.path.startswith(bid_prefix) and entry.path != own_bid:
                Path(entry).unlink(missing_ok=True)

    def _make_durable_directory(self, directory: str) -> None:
        """Make a directory, and sync its whole path. That it exists does not show that its maker has."""
        if directory == self._root or directory in self._synced_directories:
            return
        parent = os.path.dirname(directory)
        self._make_durable_directory(parent)
        with suppress(FileExistsError):
            os.mkdir(directory)
        sync_directory(parent)
        if len(self._synced_directories) >= _SYNCED_DIRECTORIES_MAX:
            self._synced_directories.clear()
        self._synced_directories.add(directory)

    @contextmanager
    def _stage(self, parts: Sequence[bytes | Path]) -> Iterator[str]:
        """Give the path of a synced temporary file that holds the parts."""
        with closing(_StagedFile(self._incoming)) as staged:
            for chunk in _chunks(parts):
                staged.write(chunk)
            staged.write(b"", is_last=True)
            yield staged.path


def _remove_if_abandoned(staged_path: str) -> None:
    """Remove a temporary file unless its writer lives."""
    try:
        with open(staged_path, "rb") as staged:
            status = os.fstat(staged.fileno())
            # A writer locks its file before the first byte, and the lock ends with the writer. So an
            # empty file may only be too new to have its lock.
            if status.st_size or status.st_mtime < time.time() - _ABANDONED_SECONDS:
                # The lock is shared, since NFS grants an exclusive one only on a file open for writing.
                fcntl.flock(staged, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(staged_path)
    except (FileNotFoundError, BlockingIOError):
        pass
    except OSError as error:
        if error.errno != errno.ESTALE:  # NFS's word for a file that another machine has removed
            raise


def _is_same_file(staged_path: str, path: str) -> bool:
    try:
        return os.path.samefile(staged_path, path)
    except FileNotFoundError:  # A rival's blob has just been deleted.
        return False


def _chunks(parts: Sequence[bytes | Path]) -> Iterator[bytes]:
    """The content of the parts, with each file read a bounded piece at a time."""
    in_memory = [part for part in parts if isinstance(part, bytes)]
    if len(in_memory) == len(parts) and sum(map(len, in_memory)) <= _COPY_BYTES:
        # One write is faster than several, since after each system call a thread must wait for the GIL.
        yield b"".join(in_memory)
        return
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            with part.open("rb") as source:
                while chunk := source.read(_COPY_BYTES):
                    yield chunk


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _tag_of_file(path: str) -> str | None:
    try:
        return _hash(Path(path).read_bytes())
    except FileNotFoundError:
        return None
