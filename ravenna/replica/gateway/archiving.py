"""Make the archive of one version."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ravenna.errors import DataLoss, LimitExceeded, show
from ravenna.git.archives import Member, Writer
from ravenna.git.lfs import Pointer
from ravenna.git.manifest import Record
from ravenna.git.trees import EXECUTABLE, FILE, FOLDER, PATH_NAMES_MAX, SYMLINK
from ravenna.limits import KIB, MIB, size_text
from ravenna.packs.lfs import LfsObjects
from ravenna.replica.browsing.files import chunks_of
from ravenna.replica.fetching.spool import Spool
from ravenna.replica.gateway.folders import Folders
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository

_BATCH_BYTES = 1 * MIB
_MEMBER_BYTES = 4 * KIB  # what one costs, beside its content


class Archiving:
    def __init__(self, folders: Folders, repository: Repository, writer: Writer, parts: Parts) -> None:
        self._folders = folders
        self._repository = repository
        self._writer = writer
        self._parts = parts
        self._lfs = LfsObjects(repository.id, parts.store.blobs, parts.runtime)
        self._measured: dict[bytes, tuple[int, int]] = {}
        self._whole = True
        self._batch: list[Member | bytes] = []
        self._batch_bytes = self._content_bytes = 0

    async def write(self, top: bytes, spool: Spool) -> bool:
        """Whether it may be kept: an LFS object that is not stored yet goes in as its pointer."""
        root = self._folders.root._replace(name=top)
        await self._measure(root, 0)
        await self._add_folder(root, top, spool)
        await self._flush(spool, last=True)
        return self._whole

    async def _measure(self, folder: Record, depth: int) -> tuple[int, int]:
        """Entries and bytes. A few trees can nest to billions, and a refusal must come before the answer."""
        if depth > PATH_NAMES_MAX:
            raise LimitExceeded(f"the folders nest over the limit of {PATH_NAMES_MAX} for an archive")
        if folder.oid not in self._measured:
            records = (await self._folders.list(folder)).records
            count, size_bytes = len(records), sum(record.size_bytes for record in records)
            for child in (record for record in records if record.mode == FOLDER):
                below = await self._measure(child, depth + 1)
                self._check(count := count + below[0], size_bytes := size_bytes + below[1])
            self._check(count, size_bytes)
            self._measured[folder.oid] = count, size_bytes
            await asyncio.sleep(0)
        return self._measured[folder.oid]

    def _check(self, count: int, size_bytes: int) -> None:
        limits = self._parts.runtime.limits
        if count > limits.archive_entries_max or size_bytes > limits.archive_bytes_max:
            raise LimitExceeded(
                f"an archive is limited to {limits.archive_entries_max} entries and "
                f"{size_text(limits.archive_bytes_max)}; clone it, or fetch single files"
            )

    async def _add_folder(self, folder: Record, path: bytes, spool: Spool) -> None:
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

    async def _add_file(self, file: Record, pointer: Pointer | None, path: bytes, spool: Spool) -> None:
        chunks: AsyncGenerator[bytes, None]
        if pointer and await self._lfs.size(pointer.oid) == pointer.size_bytes:
            left, chunks = pointer.size_bytes, self._lfs.read(pointer)
        else:
            self._whole &= not pointer
            left = await self._folders.size_of(file)
            chunks = chunks_of(file.oid, self._repository, self._parts)
        self._content_bytes += left
        self._check(0, self._content_bytes)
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

    async def _add(self, item: Member | bytes, spool: Spool) -> None:
        self._batch.append(item)
        self._batch_bytes += len(item) if isinstance(item, bytes) else _MEMBER_BYTES + len(item.path)
        if self._batch_bytes >= _BATCH_BYTES:
            await self._flush(spool, last=False)

    async def _flush(self, spool: Spool, last: bool) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if data := await self._parts.runtime.to_completion(self._writer.write, batch, last):
            await spool.write(data)
