"""Make the archive of one commit or tree as `git archive` would, with the content of its LFS files.

There are two passes. The first only measures, because a few trees can nest to billions of entries, and a
refusal must come before the response begins. The second writes.
"""

import asyncio
from contextlib import aclosing
from typing import NamedTuple

from ravenna.errors import DataLoss, LimitExceeded, show
from ravenna.git.archives import Member, Writer
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, EXECUTABLE, FILE, PATH_BYTES_MAX, SYMLINK
from ravenna.replica.api.files.archive_entries import ArchiveEntries, Entry
from ravenna.replica.api.files.exported_files import ExportedFiles
from ravenna.replica.fetch.spool import ResponseSpool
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
        """Add one entry of the directory, which has been counted already, and all that is below it."""
        name_bytes = len(record.name) + 1  # with a slash
        return _Totals(
            entries=self.entries + below.entries,
            content_bytes=self.content_bytes + record.size_bytes + below.content_bytes,
            path_bytes=self.path_bytes + name_bytes * (1 + below.entries) + below.path_bytes,
            longest_path_bytes=max(self.longest_path_bytes, name_bytes + below.longest_path_bytes),
        )


class ArchiveBuilder:
    """Writes one archive to a spool. The `Writer` decides its format."""

    def __init__(
        self,
        entries: ArchiveEntries,
        files: ExportedFiles,
        writer: Writer,
        spool: ResponseSpool,
        runtime: Runtime,
    ) -> None:
        self._entries = entries
        self._directories = entries.directories
        self._files = files
        self._writer = writer
        self._spool = spool
        self._runtime = runtime
        # A tree that occurs many times is measured once, unless its place can change what it holds.
        self._totals_by_tree: dict[bytes, _Totals] = {}
        self._measured_entries = 0  # These two count the work of the first pass.
        self._measured_bytes = 0
        self._batch: list[Member | bytes] = []  # headers and content that wait to be encoded
        self._batch_bytes = 0
        self._content_bytes = 0  # of the files so far

    async def write(self) -> None:
        """Write the whole archive."""
        if await self._entries.is_bomb():
            raise _over_limit(f"{self._runtime.limits.files.archive_entries_max} entries")
        await self._entries.check_pathspecs()
        totals = await self._measure(self._entries.root)
        self._check_limits(_Totals(path_bytes=totals.path_bytes + len(self._entries.prefix) * totals.entries))

        self._files.rewind()
        async with aclosing(self._entries.walk()) as entries:
            async for entry in entries:
                await self._add_entry(entry)
        await self._flush(is_last=True)

    async def _measure(self, directory: Entry) -> _Totals:
        """Sum up a directory. Raises as soon as it is over a limit, or has a file that cannot be exported."""
        tree = directory.record.oid
        is_reusable = await self._entries.depends_only_on_tree(directory)
        if is_reusable and tree in self._totals_by_tree:
            return self._totals_by_tree[tree]
        entries = await self._entries.inside(directory)

        # What is left out counts as an entry too, since it takes as long to find.
        entry_count = len(await self._directories.records(directory.record))
        self._count_work(entries=entry_count)
        totals = _Totals(entries=entry_count)
        for number, entry in enumerate(entries, 1):
            if not entry.is_ignored:
                totals = totals.with_entry(entry.record, await self._measure_below(entry))
                self._check_limits(totals)
            if number % _MEASURED_PER_TURN == 0:
                await asyncio.sleep(0)
        if is_reusable:
            self._totals_by_tree[tree] = totals
        return totals

    async def _measure_below(self, entry: Entry) -> _Totals:
        if entry.record.mode == DIRECTORY:
            return await self._measure(entry)
        if entry.record.mode in (FILE, EXECUTABLE):
            self._count_work(content_bytes=entry.record.size_bytes)
            await self._files.check(entry)
        return _Totals()

    def _count_work(self, entries: int = 0, content_bytes: int = 0) -> None:
        """Hold the whole pass to the limits. The totals of a directory lack what has been met outside it."""
        self._measured_entries += entries
        self._measured_bytes += content_bytes
        self._check_limits(_Totals(self._measured_entries, self._measured_bytes))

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
        raise _over_limit(limit)

    async def _add_entry(self, entry: Entry) -> None:
        if entry.record.mode in (FILE, EXECUTABLE):
            await self._add_file(entry)
        elif entry.record.mode == SYMLINK:
            target = await self._directories.symlink_target(entry.record)
            if target:  # One that no system could have is left out.
                await self._add(self._member(entry)._replace(target=target))
        else:  # A submodule becomes an empty directory.
            await self._add(self._member(entry))

    async def _add_file(self, file: Entry) -> None:
        size_bytes, chunks = await self._files.open(file)
        # Checked again, since the first pass converted few files, and took a mirror's manifest at its word.
        self._content_bytes += size_bytes
        self._check_limits(_Totals(content_bytes=self._content_bytes))

        member = self._member(file, size_bytes)
        await self._add(member)
        written_bytes = 0
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._add(chunk)
                written_bytes += len(chunk)
        if written_bytes != size_bytes:
            raise DataLoss(f"'{show(member.path)}' does not have the size that it declares")

    def _member(self, entry: Entry, size_bytes: int = 0) -> Member:
        """Make the header of an entry. One with no time of its own gets the commit's."""
        modified_seconds = entry.record.modified_seconds
        if modified_seconds is None:
            modified_seconds = self._directories.commit_seconds
        return Member(self._entries.name_of(entry), entry.record.mode, size_bytes, modified_seconds)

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


def _over_limit(limit: str) -> LimitExceeded:
    return LimitExceeded(f"an archive is limited to {limit}; clone it, or fetch single files")
