"""Notes in the log store of the LFS objects that were uploaded lately.

A copy of a running server's data folder can miss an upload together with its record, and still have the push
that names it. Nothing in the blob store then shows the loss, since a pointer need not have an object. So an
upload is noted in the catalog before its record is written. A log that has the push has the note too, or
else fails its checksum.

Only a server with a SQLite log and a folder of blobs writes notes, since no other can be copied like that.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from ravenna.concurrency.batcher import Batcher
from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.interface import Catalog
from ravenna.refcas.logstore import KEYS_MAX, Swap
from ravenna.runtime import Runtime, set_result_if_pending

log = logging.getLogger(__name__)

PREFIX = "lfs-uploads/"
_PAGE_ROWS = 256

# `Catalog.scan_keys` or `LogStore.scan`, whichever the caller has.
Scan = Callable[[str, str, int], Awaitable[list[tuple[str, bytes]]]]


class UploadNote(NamedTuple):
    """One key of the catalog, with the uploads to one repository that were noted together."""

    key: str
    stored: bytes

    @property
    def repository_id(self) -> str:
        """The repository that the objects were uploaded to."""
        return self.key.split("/")[1]

    @property
    def time_ms(self) -> int:
        """When the note was written."""
        return int(self.key.split("/")[2].partition("-")[0])

    def generations(self) -> dict[str, int]:
        """The generation that each object was stored as, by its oid. A damaged note tells of none."""
        try:
            return dict(unwrap(pb.LfsUploads, self.stored, self.key).generations)
        except DataLoss as damage:  # No user's data is in it, and no command could mend it.
            log.warning("a note of LFS uploads is damaged", extra={"cause": str(damage)})
            return {}


async def read_notes(scan: Scan, prefix: str = PREFIX) -> AsyncIterator[UploadNote]:
    """Yield the notes whose keys have this prefix."""
    after = ""
    while rows := await scan(prefix, after, _PAGE_ROWS):
        for key, stored in rows:
            yield UploadNote(key, stored)
        after = rows[-1][0]


async def noted_uploads(scan: Scan, repository_id: str) -> dict[str, int]:
    """Return the newest generation of each of a repository's objects that has a note, by its oid."""
    newest: dict[str, int] = {}
    async for note in read_notes(scan, f"{PREFIX}{repository_id}/"):
        for oid, generation in note.generations().items():
            newest[oid] = max(generation, newest.get(oid, 0))
    return newest


class _Upload(NamedTuple):
    """An upload that waits for its note to be written."""

    repository_id: str
    oid: str
    generation: int
    outcome: asyncio.Future[Exception | None]


class UploadNoteWriter:
    """Writes notes in batches, so that a push never waits in the log for more than one of its writes.

    Its queue has no bound of its own, since the requests in flight bound it.
    """

    def __init__(self, catalog: Catalog, runtime: Runtime) -> None:
        self._catalog = catalog
        self._runtime = runtime
        self._waiting: list[_Upload] = []
        self._batcher = Batcher(self._waiting.__len__, self._write_batch, runtime.tasks)

    async def note(self, repository_id: str, oid: str, generation: int) -> None:
        """Note durably that an object's blob has been stored."""
        outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Upload(repository_id, oid, generation, outcome))
        self._batcher.wake()
        error = await outcome
        if error:
            raise error

    async def _write_batch(self) -> None:
        batch = self._waiting[:KEYS_MAX]
        del self._waiting[:KEYS_MAX]
        by_repository: defaultdict[str, pb.LfsUploads] = defaultdict(pb.LfsUploads)
        for upload in batch:
            generations = by_repository[upload.repository_id].generations
            generations[upload.oid] = max(upload.generation, generations[upload.oid])
        # No such key can be taken, so the swaps are never refused.
        name = f"{self._runtime.now_ms():015d}-{self._runtime.new_id()}"
        swaps = [
            Swap(f"{PREFIX}{repository_id}/{name}", None, wrap(uploads))
            for repository_id, uploads in by_repository.items()
        ]
        failure = None
        try:
            await self._catalog.swap_keys(swaps)
        except Exception as error:
            failure = error
            batch += self._waiting  # So an outage costs each caller one wait.
            self._waiting.clear()
        for upload in batch:
            set_result_if_pending(upload.outcome, failure)
