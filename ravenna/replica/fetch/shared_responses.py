"""Answers that are asked for again go to the blob store, for other replicas. Any of them may be lost."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ravenna.blob import BlobInfo, BlobMissing
from ravenna.concurrency.fan_out import each
from ravenna.errors import DataLoss, FailedPrecondition, RavennaError, disk_errors
from ravenna.limits import MIB
from ravenna.packs.cache import PackCache
from ravenna.packs.stored import PackStore, Piece, responses_folder
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import pack_name
from ravenna.replica.fetch.response_cache import CachedResponse, ResponseKey
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_FREE_BYTES = 64 * MIB
_REPOSITORY_SIZES = 2
_PIECE_BYTES = 2 * MIB


def surplus(blobs: Iterable[BlobInfo], count_max: int, bytes_max: int) -> list[str]:
    """The keys of all answers but the newest. An answer is a record, and a body under a longer key."""
    answers = defaultdict(list)
    for blob in blobs:
        answers[blob.key.partition(".")[0]].append(blob)
    keys = []
    for its_blobs in sorted(answers.values(), key=lambda some: -max(blob.modified_ms for blob in some)):
        count_max, bytes_max = count_max - 1, bytes_max - sum(blob.size_bytes for blob in its_blobs)
        if count_max < 0 or bytes_max < 0:
            keys += sorted(blob.key for blob in its_blobs)
    return keys


class SharedResponses:
    """Of one repository."""

    def __init__(
        self, follower: Follower, store: PackStore, cache: PackCache, refcas: RefCas, runtime: Runtime
    ) -> None:
        self._follower = follower
        self._store = store
        self._blobs = store.blobs
        self._cache = cache
        self._refcas = refcas
        self._runtime = runtime
        self._offered: deque[float] = deque()  # the times of the last few

    def offer(self, key: ResponseKey, kept: CachedResponse) -> None:
        """The answers for a branch that moves all the time are soon of no use, so only a few are taken."""
        if kept.shared or key.cache_epoch.condemning:
            return
        now, offered = asyncio.get_running_loop().time(), self._offered
        while offered and offered[0] < now - 60:
            offered.popleft()
        if len(offered) < self._runtime.limits.responses.shared_responses_per_minute:
            offered.append(now)
            kept.shared = True
            self._runtime.tasks.spawn(self._upload(key, kept))

    async def replay(self, key: ResponseKey, spool: ResponseSpool) -> bool:
        """Write the answer, if the blob store has it whole."""
        if key.cache_epoch.condemning or not (body := await self._find_soon(key)):
            return False
        folder, run = self._cache.scratch_path(), self._runtime.to_completion
        try:
            try:
                with disk_errors("write to its cache"):
                    await run(lambda: folder.mkdir(parents=True))
                    spool.say(b"Reading the pack from storage\n")
                    await self._store.download(body, folder / "answer")
                    file = await run((folder / "answer").open, "rb")
            except RavennaError as error:
                if isinstance(error, DataLoss):
                    await self._forget(key, error)
                return False
            with file, disk_errors("read its cache"):
                spool.in_band = False  # The pieces end anywhere.
                while piece := await run(file.read, _PIECE_BYTES):
                    await spool.write(piece)
            return True
        finally:
            self._cache.remove_scratch(folder)

    def _record_key(self, key: ResponseKey) -> str:
        return f"{responses_folder(self._follower.id)}/{pack_name(key.cache_epoch.epoch, key.digest)}"

    async def _find_soon(self, key: ResponseKey) -> Piece | None:
        """A replica that has every pack does not need the blob store, so it hardly waits for it."""
        id, packs = self._follower.id, self._follower.state.packs
        warm = all(self._cache.at_hand(id, name) for name in packs)
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._runtime.limits.responses.shared_response_wait_seconds if warm else None
            ):
                return await self._find(key)
        return None

    async def _find(self, key: ResponseKey) -> Piece | None:
        try:
            data = await self._blobs.get(where := self._record_key(key))
            record = unwrap(pb.SharedResponse, data, where)
        except (BlobMissing, FailedPrecondition):  # The latter is a later release's.
            return None
        except RavennaError as error:
            if isinstance(error, DataLoss):
                await self._forget(key, error)
            return None
        return Piece(f"{where}.{record.body}", "", "only", 0, record.bytes, record.crc32)

    async def _forget(self, key: ResponseKey, error: RavennaError) -> None:
        log.warning(
            "a cached answer is dropped", extra={"repository_id": key.repository_id, "cause": str(error)}
        )
        with suppress(RavennaError):
            await self._blobs.delete(self._record_key(key))

    async def _upload(self, key: ResponseKey, kept: CachedResponse) -> None:
        follower, limits, where = self._follower, self._runtime.limits, self._record_key(key)
        record = pb.SharedResponse(body=self._runtime.new_id(), bytes=kept.size_bytes, crc32=kept.crc32)
        bytes_max = _FREE_BYTES + _REPOSITORY_SIZES * sum(p.pack_bytes for p in follower.state.packs.values())
        with suppress(RavennaError):
            if await self._find(key):
                return
            # First, so that the sweep comes for it whatever happens to this process.
            due_ms = self._runtime.now_ms() + int(limits.responses.shared_response_seconds * 1000)
            await self._refcas.schedule(follower.id, due_ms - due_ms % 3_600_000 + 3_600_000, ())
            await self._blobs.upload(body := f"{where}.{record.body}", [Path(kept.path)])
            unwanted = [] if await self._blobs.create(where, wrap(record)) else [body]
            await follower.refresh()
            if (
                follower.state.header.epoch != key.cache_epoch.epoch
            ):  # The collection's sweep may have come too early.
                unwanted = [where, body]
            stored = [blob async for blob in self._blobs.list(responses_folder(follower.id))]
            unwanted += surplus(stored, limits.responses.shared_responses_max, bytes_max)
            await each(unwanted, self._blobs.delete, limits.objects.downloads_max)
