"""Share the responses that are asked for again with other replicas, through the blob store.

A shared response is two blobs. Its body is uploaded first, under a unique key. Then a small record is created
under the key that the request gives, with the body's name, size and checksum. So of two replicas that race,
one wins, and a record is never seen before its body is whole.

This is only a cache. Any response may be lost, and a failure here never fails a fetch that has not begun.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ravenna.blob import BlobInfo, BlobMissing
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, FailedPrecondition, RavennaError, disk_errors
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.rot import CacheDamaged
from ravenna.packs.store.stored import BlobPart, PackStore, responses_prefix
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import pack_name
from ravenna.replica.fetch.response_cache import CachedResponse, ResponseKey
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.runtime import Runtime
from ravenna.units import MIB

log = logging.getLogger(__name__)

# A repository's shared responses may take this much, and so many times the size of its packs besides.
_BASE_ALLOWANCE_BYTES = 64 * MIB
_ALLOWANCE_PER_PACK_BYTE = 2
_PIECE_BYTES = 2 * MIB
_MINUTE_SECONDS = 60
_HOUR_MS = 3_600_000


class BlobStoreResponses:
    """The responses of one repository that are in the blob store.

    None is stored or used while a collection has condemned packs, since it could hold their objects.
    """

    def __init__(
        self, follower: Follower, store: PackStore, cache: PackCache, refcas: RefCas, runtime: Runtime
    ) -> None:
        self._follower = follower
        self._store = store
        self._blobs = store.blobs
        self._cache = cache
        self._refcas = refcas
        self._runtime = runtime
        self._upload_times: deque[float] = deque()  # of the last minute, by the event loop's clock

    def offer(self, key: ResponseKey, cached: CachedResponse) -> None:
        """Upload a response in the background, unless that has been done or there have been many lately.

        The responses for a branch that moves all the time are soon of no use, so only a few are taken.
        """
        if cached.is_shared or key.cache_epoch.condemning:
            return
        now_seconds = asyncio.get_running_loop().time()
        upload_times = self._upload_times
        while upload_times and upload_times[0] < now_seconds - _MINUTE_SECONDS:
            upload_times.popleft()
        if len(upload_times) < self._runtime.limits.responses.shared_responses_per_minute:
            upload_times.append(now_seconds)
            cached.is_shared = True
            self._runtime.tasks.spawn(self._upload(key, cached))

    async def replay(self, key: ResponseKey, spool: ResponseSpool) -> bool:
        """Write a response to the spool if the blob store has it. On False, nothing has been written."""
        if key.cache_epoch.condemning:
            return False
        body = await self._find_body_unless_slow(key)
        if not body:
            return False
        directory = self._cache.scratch.new_path()
        path = directory / "answer"
        in_thread = self._runtime.run_to_completion
        try:
            # All of it is downloaded and checked first, since another source can take over only until then.
            try:
                with disk_errors("write to its cache"):
                    await in_thread(lambda: directory.mkdir(parents=True))
                    spool.report_progress(b"Reading the pack from storage\n")
                    await self._store.download(body, path)
                    file = await in_thread(path.open, "rb")
            except RavennaError as error:
                if isinstance(error, DataLoss):
                    await self._delete_damaged(key, error)
                return False
            with file, disk_errors("read its cache"):
                spool.is_sideband_framed = False  # The pieces may end in the middle of a line.
                while piece := await in_thread(file.read, _PIECE_BYTES):
                    await spool.write(piece)
            if spool.crc32 != body.crc32:  # A bit has flipped since the download, so it must not be cached.
                raise CacheDamaged
            return True
        finally:
            self._cache.scratch.remove(directory)

    def _record_key(self, key: ResponseKey) -> str:
        """The key of a response's record. Like a pack's, it carries the epoch, by which it is swept."""
        return f"{responses_prefix(self._follower.id)}/{pack_name(key.cache_epoch.epoch, key.digest)}"

    async def _find_body_unless_slow(self, key: ResponseKey) -> BlobPart | None:
        """Like `_find_body`. A replica that has every pack needs no blob store, so it hardly waits for it."""
        follower = self._follower
        has_every_pack = all(self._cache.lookup_nowait(follower.id, name) for name in follower.state.packs)
        wait_seconds = self._runtime.limits.responses.shared_response_wait_seconds if has_every_pack else None
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                return await self._find_body(key)
        return None

    async def _find_body(self, key: ResponseKey) -> BlobPart | None:
        """Read a response's record, and say where its body is. None if there is no record to be had."""
        record_key = self._record_key(key)
        try:
            data = await self._blobs.get(record_key)
            record = unwrap(pb.SharedResponse, data, record_key)
        except (BlobMissing, FailedPrecondition):  # The latter is for a record of a later release.
            return None
        except RavennaError as error:
            if isinstance(error, DataLoss):
                await self._delete_damaged(key, error)
            return None
        body_key = f"{record_key}.{record.body}"
        return BlobPart(body_key, name="", suffix="only", start=0, length=record.bytes, crc32=record.crc32)

    async def _delete_damaged(self, key: ResponseKey, error: RavennaError) -> None:
        """Delete the record of a damaged response, so that a good one can take its place."""
        details = {"repository_id": key.repository_id, "cause": str(error)}
        log.warning("a cached answer is dropped", extra=details)
        with suppress(RavennaError):
            await self._blobs.delete(self._record_key(key))

    async def _upload(self, key: ResponseKey, cached: CachedResponse) -> None:
        """Store a response, unless another replica has, and delete the oldest of those that are too many."""
        follower = self._follower
        limits = self._runtime.limits
        record = pb.SharedResponse(body=self._runtime.new_id(), bytes=cached.size_bytes, crc32=cached.crc32)
        record_key = self._record_key(key)
        body_key = f"{record_key}.{record.body}"
        pack_bytes = sum(pack.pack_bytes for pack in follower.state.packs.values())
        bytes_max = _BASE_ALLOWANCE_BYTES + _ALLOWANCE_PER_PACK_BYTE * pack_bytes
        with suppress(RavennaError):
            if await self._find_body(key):
                return
            # This comes first, so that the sweep comes for the blobs whatever happens to this process.
            expiry_ms = self._runtime.now_ms() + int(limits.responses.shared_response_seconds * 1000)
            next_full_hour_ms = (expiry_ms // _HOUR_MS + 1) * _HOUR_MS
            await self._refcas.schedule(follower.id, next_full_hour_ms, ())

            await self._blobs.upload(body_key, [Path(cached.path)])
            has_won = await self._blobs.create(record_key, wrap(record))
            unwanted = [] if has_won else [body_key]

            await follower.refresh()
            if follower.state.header.epoch != key.cache_epoch.epoch:
                # A collection has run meanwhile, and its sweep may have come too early to find these.
                unwanted = [record_key, body_key]
            stored = [blob async for blob in self._blobs.list(responses_prefix(follower.id))]
            unwanted += _keys_over_limits(stored, limits.responses.shared_responses_max, bytes_max)
            await for_each(unwanted, self._blobs.delete, limits.objects.downloads_max)


def _keys_over_limits(blobs: Iterable[BlobInfo], count_max: int, bytes_max: int) -> list[str]:
    """The blobs' keys of all responses but the newest that fit. A record comes before its body."""
    blobs_by_record = defaultdict(list)
    for blob in blobs:
        record_key, _, _ = blob.key.partition(".")
        blobs_by_record[record_key].append(blob)

    def modified_ms(response: list[BlobInfo]) -> int:
        return max(blob.modified_ms for blob in response)

    keys = []
    total_bytes = 0
    newest_first = sorted(blobs_by_record.values(), key=modified_ms, reverse=True)
    for count, response in enumerate(newest_first, start=1):
        total_bytes += sum(blob.size_bytes for blob in response)
        if count > count_max or total_bytes > bytes_max:
            keys += sorted(blob.key for blob in response)
    return keys
