"""A blob store on a local folder, in which a file and its folder are synced before a write returns."""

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
from ravenna.limits import MIB
from ravenna.runtime import Threads

T = TypeVar("T")
Args = TypeVarTuple("Args")

_KEY = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
_COPY_BYTES = 1 * MIB
# A journalling file system can make every sync wait for the one in progress, so a large upload
# syncs as it goes rather than stall small ones at its end.
_SYNC_BYTES = 4 * MIB
_ABANDONED_SECONDS = 3600
_SYNCED_FOLDERS_MAX = 4096
_BIDS_MAX = 64


def sync_file(descriptor: int) -> None:
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # On macOS, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, full_sync)
    else:
        os.fsync(descriptor)


def sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and its missing parents so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        sync_folder(folder.parent)


class _Staged:
    """A temporary file. One thread may close it while another, whose caller was cancelled, still writes."""

    def __init__(self, folder: str) -> None:
        self.path = f"{folder}/{uuid.uuid4().hex}"
        self._descriptor = -1
        self._closed = False
        self._unsynced_bytes = 0
        self._lock = threading.Lock()

    def write(self, chunk: bytes, last: bool = False) -> None:
        with self._lock:
            if self._descriptor < 0 and not self._closed:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            view = memoryview(chunk)
            while view:
                view = view[os.write(self._descriptor, view) :]
            self._unsynced_bytes += len(chunk)
            if last or self._unsynced_bytes >= _SYNC_BYTES:
                sync_file(self._descriptor)
                self._unsynced_bytes = 0

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor, self._closed = self._descriptor, -1, True
            if descriptor >= 0:
                with suppress(OSError):
                    os.unlink(self.path)
                os.close(descriptor)


class FolderStore:
    """Several processes may share the folder. It must support hard links and flock."""

    def __init__(self, root: Path, threads: Threads) -> None:
        self._root = str(root.absolute())
        self._incoming = f"{self._root}/.incoming"
        self._threads = threads
        self._synced_folders: set[str] = set()

    async def open(self) -> None:
        """Make the folder, and clear what dead writers left half-written."""
        await self._run("open its blob store", self._open)

    async def create(self, key: str, data: bytes) -> bool:
        return await self._run("write to its blob store", self._create, self._path(key), [data])

    async def upload(self, key: str, parts: Sequence[bytes | Path]) -> None:
        await self._run("write to its blob store", self._create, self._path(key), parts)

    async def upload_stream(self, key: str, chunks: AsyncIterator[bytes], size_bytes: int) -> None:
        staged, action = _Staged(self._incoming), "write to its blob store"
        try:
            async for chunk in chunks:
                await self._run(action, staged.write, chunk)
            await self._run(action, staged.write, b"", True)
            await self._run(action, self._publish, staged.path, self._path(key))
        finally:
            await self._run(action, staged.close)

    async def replace(self, key: str, data: bytes, tag: str) -> bool:
        return await self._run("write to its blob store", self._replace, self._path(key), data, tag)

    async def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        def read() -> bytes:
            with self._reading(key, start) as source:
                return source.read(-1 if length is None else length)

        return await self._run("read its blob store", read)

    async def size(self, key: str) -> int | None:
        def look() -> int | None:
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG((status := os.stat(path := self._path(key))).st_mode):
                    sync_folder(os.path.dirname(path))  # The caller may rely on it before its writer has.
                    return status.st_size
            return None

        return await self._run("read its blob store", look)

    async def signed_url(self, key: str, seconds: int) -> str | None:
        return None

    async def get_tagged(self, key: str) -> Tagged | None:
        try:
            data = await self.get(key)
        except BlobMissing:
            return None
        return Tagged(data, _tag(data))

    async def download(self, key: str, target: Path, start: int, length: int) -> None:
        def copy() -> None:
            with self._reading(key, start) as source, target.open("wb") as sink:
                left = length
                while chunk := source.read(min(left, _COPY_BYTES)):
                    left -= sink.write(chunk)

        await self._run("copy from its blob store", copy)

    async def delete(self, key: str) -> None:
        await self._run("delete from its blob store", Path(self._path(key)).unlink, True)

    async def list(self, folder: str) -> AsyncIterator[BlobInfo]:
        for key, info in await self._run("list its blob store", self._scan, folder):
            if info:
                yield info
            else:
                async for nested in self.list(key.removesuffix("/")):
                    yield nested

    async def _run(self, action: str, job: Callable[[*Args], T], *args: *Args) -> T:
        with disk_errors(action, "; try again"):
            return await self._threads.run(job, *args)

    def _path(self, key: str) -> str:
        assert _KEY.fullmatch(key), key
        return f"{self._root}/{key}"

    def _open(self) -> None:
        make_folder(Path(self._incoming))
        for entry in os.scandir(self._incoming):
            with suppress(FileNotFoundError, BlockingIOError), open(entry, "rb") as staged:
                status = os.fstat(staged.fileno())
                # A writer locks its file before the first byte, and the lock ends with the writer.
                if status.st_size or status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    fcntl.flock(staged, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(entry)

    def _reading(self, key: str, start: int) -> BinaryIO:
        try:
            source = open(self._path(key), "rb")  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise BlobMissing(f"{key} is missing from the blob store") from None
        source.seek(start)
        return source

    def _scan(self, folder: str) -> Sequence[tuple[str, BlobInfo | None]]:
        rows: dict[str, BlobInfo | None] = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._path(folder)) as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}"
                if not _KEY.fullmatch(key):  # such as a file manager's .DS_Store
                    continue
                if entry.is_dir():
                    rows[f"{key}/"] = None
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    rows[key] = BlobInfo(key, status.st_size, status.st_mtime_ns // 10**6)
        return sorted(rows.items())

    def _create(self, path: str, parts: Sequence[bytes | Path]) -> bool:
        with self._staged(parts) as staged:
            return self._publish(staged, path)

    def _publish(self, staged: str, path: str) -> bool:
        self._prepare(folder := os.path.dirname(path))
        try:
            os.link(staged, path)
            created = True
        except FileExistsError:
            created = False
        # Also for the loser, who may act on the blob before the winner has synced it.
        sync_folder(folder)
        return created

    def _replace(self, path: str, data: bytes, tag: str) -> bool:
        """No lock is taken, since its holder might stall for ever. A writer puts up a bid, takes down its
        rivals' bids, checks the tag and renames its bid into place. Of two that saw one tag, at least one
        has lost its bid, and tries again."""
        bids = f"{self._incoming}/{_tag(path.removeprefix(self._root).encode())}"
        with self._staged([data]) as staged:
            bid = f"{bids}.{uuid.uuid4().hex}"
            for _ in range(_BIDS_MAX):
                if _tag_of_file(path) != tag:
                    return False
                os.link(staged, bid)
                try:
                    for entry in os.scandir(self._incoming):
                        if entry.path.startswith(bids) and entry.path != bid:
                            Path(entry).unlink(missing_ok=True)
                    if _tag_of_file(path) == tag:
                        with suppress(FileNotFoundError):
                            os.replace(bid, path)
                            sync_folder(os.path.dirname(path))
                            return True
                finally:
                    Path(bid).unlink(missing_ok=True)
        return False

    def _prepare(self, folder: str) -> None:
        """Make the folder's whole path durable. That it exists does not show that its maker synced it."""
        if folder != self._root and folder not in self._synced_folders:
            parent = os.path.dirname(folder)
            self._prepare(parent)
            with suppress(FileExistsError):
                os.mkdir(folder)
            sync_folder(parent)
            if len(self._synced_folders) >= _SYNCED_FOLDERS_MAX:
                self._synced_folders.clear()
            self._synced_folders.add(folder)

    @contextmanager
    def _staged(self, parts: Sequence[bytes | Path]) -> Iterator[str]:
        """A synced temporary file that holds the parts."""
        with closing(_Staged(self._incoming)) as staged:
            for chunk in _chunks(parts):
                staged.write(chunk)
            staged.write(b"", last=True)
            yield staged.path


def _chunks(parts: Sequence[bytes | Path]) -> Iterator[bytes]:
    in_memory = [part for part in parts if isinstance(part, bytes)]
    if len(in_memory) == len(parts) and sum(map(len, in_memory)) <= _COPY_BYTES:
        yield b"".join(in_memory)  # After each system call, a thread must wait for the interpreter.
        return
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            with part.open("rb") as source:
                while chunk := source.read(_COPY_BYTES):
                    yield chunk


def _tag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _tag_of_file(path: str) -> str | None:
    try:
        return _tag(Path(path).read_bytes())
    except FileNotFoundError:
        return None
