"""Make the archive of one commit or tree, with the content of LFS files in place of their pointers.

There are two passes. The first only measures, because a few trees can nest to billions of entries, and a
refusal must come before the response begins. The second writes.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import DataLoss, LimitExceeded, NotFound, show
from ravenna.git.archives import Member, Writer
from ravenna.git.lfs import Pointer
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, PATH_BYTES_MAX, PATH_NAMES_MAX, SYMLINK
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.api.files.directories import Directories
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB, size_text

_BATCH_BYTES = 1 * MIB  # that are encoded in one trip to a thread
_MEMBER_BYTES = 4 * KIB  # what one member counts for in a batch, beside its path and content
_MEASURED_PER_TURN = 512  # of the event loop


class _Totals(NamedTuple):
    """The measures of all that is below a directory. Paths are counted from that directory."""

    entries: int = 0
    content_bytes: int = 0
    path_bytes: int = 0
    longest_path_bytes: int = 0

    def with_entry(self, record: Record, below: "_Totals") -> "_Totals":
        """Add one entry of the directory, and all that is below that entry."""
        name_bytes = len(record.name) + 1  # with a slash
        return _Totals(
            entries=self.entries + 1 + below.entries,
            content_bytes=self.content_bytes + record.size_bytes + below.content_bytes,
            path_bytes=self.path_bytes + name_bytes * (1 + below.entries) + below.path_bytes,
            longest_path_bytes=max(self.longest_path_bytes, name_bytes + below.longest_path_bytes),
        )


class ArchiveBuilder:
    """Writes one archive to a spool. The `Writer` decides its format."""

    def __init__(
        self,
        *,
        directories: Directories,
        repository: Repository,
        writer: Writer,
        spool: ResponseSpool,
        files: FileReader,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        self._directories = directories
        self._repository = repository
        self._writer = writer
        self._spool = spool
        self._files = files
        self._runtime = runtime
        self._lfs = LfsObjects(repository.id, blobs, runtime)
        self._totals_by_tree: dict[bytes, _Totals] = {}  # A tree that occurs many times is measured once.
        self._batch: list[Member | bytes] = []  # headers and content that wait to be encoded
        self._batch_bytes = 0
        self._content_bytes = 0  # of the files so far

    async def write(self, top_name: bytes) -> None:
        """Write the whole archive, with everything in one directory of this name."""
        root = self._directories.root
        await self._measure(root, depth=0)
        await self._add_directory(root, top_name)
        await self._flush(is_last=True)

    async def _measure(self, directory: Record, depth: int) -> _Totals:
        """Sum up a directory. Raises as soon as it is over a limit, or names an LFS object that is absent."""
        if depth > PATH_NAMES_MAX:
            raise LimitExceeded(f"the folders nest over the limit of {PATH_NAMES_MAX} for an archive")
        if directory.oid in self._totals_by_tree:
            return self._totals_by_tree[directory.oid]
        listing = await self._directories.list(directory)
        for pointer in listing.lfs_pointers.values():
            if await self._lfs.size(pointer.oid) != pointer.size_bytes:
                raise NotFound(f"the LFS object {pointer.oid} has not been uploaded")
        totals = _Totals()
        for number, record in enumerate(listing.records):
            below = await self._measure(record, depth + 1) if record.mode == DIRECTORY else _Totals()
            totals = totals.with_entry(record, below)
            self._check_limits(totals)
            if number % _MEASURED_PER_TURN == 0:
                await asyncio.sleep(0)
        self._totals_by_tree[directory.oid] = totals
        return totals

    def _check_limits(self, totals: _Totals) -> None:
        limits = self._runtime.limits.files
        if totals.entries > limits.archive_entries_max:
            limit = f"{limits.archive_entries_max} entries"
        elif totals.content_bytes > limits.archive_bytes_max:
            limit = size_text(limits.archive_bytes_max)
        elif totals.longest_path_bytes > PATH_BYTES_MAX or totals.path_bytes > limits.archive_path_bytes_max:
            limit = f"paths of {PATH_BYTES_MAX} bytes, and {size_text(limits.archive_path_bytes_max)} in all"
        else:
            return
        raise LimitExceeded(f"an archive is limited to {limit}; clone it, or fetch single files")

    async def _add_directory(self, directory: Record, path: bytes) -> None:
        await self._add(self._member(directory, path))
        listing = await self._directories.list(directory)
        for record in listing.records:
            entry_path = b"%s/%s" % (path, record.name)
            if record.mode == DIRECTORY:
                await self._add_directory(record, entry_path)
            elif record.mode in (FILE, EXECUTABLE):
                await self._add_file(record, listing.lfs_pointers.get(record.oid), entry_path)
            elif record.mode == SYMLINK:
                target = await self._directories.symlink_target(record)
                if target:  # One that no system could have is left out.
                    await self._add(self._member(record, entry_path)._replace(target=target))
            else:  # A submodule becomes an empty directory.
                await self._add(self._member(record, entry_path))

    async def _add_file(self, file: Record, pointer: Pointer | None, path: bytes) -> None:
        chunks: AsyncGenerator[bytes, None]
        if pointer:
            size_bytes = pointer.size_bytes
            chunks = self._lfs.read(pointer)
        else:
            size_bytes = await self._directories.size_of(file.oid)
            chunks = self._files.open(file.oid, self._repository).whole()
        # Checked again, since the first pass took a mirror's manifest at its word.
        self._content_bytes += size_bytes
        self._check_limits(_Totals(content_bytes=self._content_bytes))

        await self._add(self._member(file, path, size_bytes))
        written_bytes = 0
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._add(chunk)
                written_bytes += len(chunk)
        if written_bytes != size_bytes:
            raise DataLoss(f"'{show(path)}' does not have the size that it declares")

    def _member(self, record: Record, path: bytes, size_bytes: int = 0) -> Member:
        """Make the header of an entry. One with no time of its own gets the commit's."""
        modified_seconds = record.modified_seconds
        if modified_seconds is None:
            modified_seconds = self._directories.commit_seconds
        return Member(path, record.mode, size_bytes, modified_seconds)

    async def _add(self, item: Member | bytes) -> None:
        """Append a header, or a piece of the last header's content."""
        self._batch.append(item)
        self._batch_bytes += len(item) if isinstance(item, bytes) else _MEMBER_BYTES + len(item.path)
        if self._batch_bytes >= _BATCH_BYTES:
            await self._flush(is_last=False)

    async def _flush(self, is_last: bool) -> None:
        batch = self._batch
        self._batch = []
        self._batch_bytes = 0
        encoded = await self._runtime.run_to_completion(self._writer.write, batch, is_last)
        if encoded:
            await self._spool.write(encoded)
