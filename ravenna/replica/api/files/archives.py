"""Make the archive of one version."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss, LimitExceeded, NotFound, show
from ravenna.git.archives import Member, Writer
from ravenna.git.lfs import Pointer
from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, PATH_BYTES_MAX, PATH_NAMES_MAX, SYMLINK
from ravenna.limits import KIB, MIB, size_text
from ravenna.packs.lfs import LfsObjects
from ravenna.replica.api.files.directories import Directories
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

_BATCH_BYTES = 1 * MIB
_MEASURED_PER_TURN = 512
_MEMBER_BYTES = 4 * KIB  # what one costs, beside its content


class _Size(NamedTuple):
    """Of all that is below a folder."""

    entries: int = 0
    content_bytes: int = 0
    path_bytes: int = 0
    longest_path_bytes: int = 0

    def with_entry(self, record: Record, below: "_Size") -> "_Size":
        name_bytes = len(record.name) + 1
        return _Size(
            self.entries + 1 + below.entries,
            self.content_bytes + record.size_bytes + below.content_bytes,
            self.path_bytes + name_bytes * (1 + below.entries) + below.path_bytes,
            max(self.longest_path_bytes, name_bytes + below.longest_path_bytes),
        )


class ArchiveBuilder:
    def __init__(
        self,
        folders: Directories,
        repository: Repository,
        writer: Writer,
        files: FileReader,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        self._folders = folders
        self._repository = repository
        self._writer = writer
        self._files = files
        self._runtime = runtime
        self._lfs = LfsObjects(repository.id, blobs, runtime)
        self._measured: dict[bytes, _Size] = {}
        self._batch: list[Member | bytes] = []
        self._batch_bytes = self._content_bytes = 0

    async def write(self, top: bytes, spool: ResponseSpool) -> None:
        await self._measure(self._folders.root, 0)
        await self._add_folder(self._folders.root, top, spool)
        await self._flush(spool, last=True)

    async def _measure(self, folder: Record, depth: int) -> _Size:
        """A few trees can nest to billions of entries, and a refusal must come before the answer begins."""
        if depth > PATH_NAMES_MAX:
            raise LimitExceeded(f"the folders nest over the limit of {PATH_NAMES_MAX} for an archive")
        if folder.oid not in self._measured:
            (records, pointers), size = await self._folders.list(folder), _Size()
            for pointer in pointers.values():
                if await self._lfs.size(pointer.oid) != pointer.size_bytes:
                    raise NotFound(f"the LFS object {pointer.oid} has not been uploaded")
            for number, record in enumerate(records):
                below = await self._measure(record, depth + 1) if record.mode == FOLDER else _Size()
                self._check(size := size.with_entry(record, below))
                if not number % _MEASURED_PER_TURN:
                    await asyncio.sleep(0)
            self._measured[folder.oid] = size
        return self._measured[folder.oid]

    def _check(self, size: _Size) -> None:
        limits = self._runtime.limits
        if size.entries > limits.files.archive_entries_max:
            limit = f"{limits.files.archive_entries_max} entries"
        elif size.content_bytes > limits.files.archive_bytes_max:
            limit = size_text(limits.files.archive_bytes_max)
        elif (
            size.longest_path_bytes > PATH_BYTES_MAX or size.path_bytes > limits.files.archive_path_bytes_max
        ):
            in_all = size_text(limits.files.archive_path_bytes_max)
            limit = f"paths of {PATH_BYTES_MAX} bytes, and {in_all} in all"
        else:
            return
        raise LimitExceeded(f"an archive is limited to {limit}; clone it, or fetch single files")

    async def _add_folder(self, folder: Record, path: bytes, spool: ResponseSpool) -> None:
        await self._add(self._member(folder, path, 0), spool)
        records, pointers = await self._folders.list(folder)
        for record in records:
            inner = b"%s/%s" % (path, record.name)
            if record.mode == FOLDER:
                await self._add_folder(record, inner, spool)
            elif record.mode in (FILE, EXECUTABLE):
                await self._add_file(record, pointers.get(record.oid), inner, spool)
            elif record.mode != SYMLINK:  # A submodule is an empty folder.
                await self._add(self._member(record, inner, 0), spool)
            elif target := await self._folders.target_of(record):
                await self._add(self._member(record, inner, 0)._replace(target=target), spool)

    async def _add_file(
        self, file: Record, pointer: Pointer | None, path: bytes, spool: ResponseSpool
    ) -> None:
        chunks: AsyncGenerator[bytes, None]
        if pointer:
            left, chunks = pointer.size_bytes, self._lfs.read(pointer)
        else:
            left = await self._folders.size_of(file.oid)
            chunks = self._files.open(file.oid, self._repository).whole()
        self._content_bytes += left
        self._check(_Size(content_bytes=self._content_bytes))  # A manifest may have understated it.
        await self._add(self._member(file, path, left), spool)
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._add(chunk, spool)
                left -= len(chunk)
        if left:
            raise DataLoss(f"'{show(path)}' does not have the size that it declares")

    def _member(self, record: Record, path: bytes, size_bytes: int) -> Member:
        seconds = self._folders.commit_seconds if record.modified_seconds is None else record.modified_seconds
        return Member(path, record.mode, size_bytes, seconds)

    async def _add(self, item: Member | bytes, spool: ResponseSpool) -> None:
        self._batch.append(item)
        self._batch_bytes += len(item) if isinstance(item, bytes) else _MEMBER_BYTES + len(item.path)
        if self._batch_bytes >= _BATCH_BYTES:
            await self._flush(spool, last=False)

    async def _flush(self, spool: ResponseSpool, last: bool) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if data := await self._runtime.to_completion(self._writer.write, batch, last):
            await spool.write(data)
