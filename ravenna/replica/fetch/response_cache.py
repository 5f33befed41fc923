"""The response cache: equal requests share one computation, and its response is kept on disk.

Design note

Many CI jobs clone the same commit at the same moment, so it is not enough to cache finished responses. The
first request starts a task that writes the response to a spool (`spool.py`), and equal requests join it as
readers, each at its own pace. The task belongs to none of them. It is cancelled when the last has left.

Nothing is ever invalidated, since a key holds all that its response depends on. That includes the cache
epoch, so a response that may hold collected objects is never found again, and `retain` removes its file.

The files outlive the process, and the disk is not trusted. A file gets its name only once it is whole, and
that name has its checksum. It is checked whole before its first use by this process, and whenever its stamp
(what `stat` says of it) has changed. A file can rot with no such change, so each block is also checked as it
is sent. A file that fails is made again.

A reader has its file open, so an eviction does not disturb it. A full disk does not fail a fetch either:
the spool then passes the response through memory, and it is not kept.
"""

import asyncio
import os
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import Unavailable, disk_errors, error_for_user
from ravenna.git.upload import Fetch
from ravenna.packs.store.disk_cache import PackCache, unlink_all
from ravenna.packs.store.file_stamps import Stamp, oldest_first, stamp, stamp_of
from ravenna.packs.store.rot import read_checksums
from ravenna.replica.fetch.spool import Checksums, ResponseSpool, next_piece, read_checked
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.repository import CacheEpoch
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB

# The "c" marks a cache epoch in which packs are condemned.
_FILE_NAME = re.compile(
    r"(?P<repository_id>[0-9a-f]+)-(?P<epoch>\d+)(?P<condemning>c?)"
    r"-(?P<digest>[0-9a-f]{64})-(?P<crc32>[0-9a-f]{8})"
)
_PIECE_BYTES_MIN = 32 * KIB
_PIECE_BYTES_MAX = 1 * MIB

# The repository's id and cache epoch, the version of its last restore, its tags' digest, and the fetch.
QuickPackKey = tuple[str, CacheEpoch, int, bytes | None, Fetch]


class ResponseKey(NamedTuple):
    """What a response is cached under. Requests with equal keys get the same bytes."""

    repository_id: str
    cache_epoch: CacheEpoch
    digest: str  # of the request, and of all else that its response depends on


@dataclass
class CachedResponse:
    """A whole response, in a file of the cache."""

    path: str
    size_bytes: int
    crc32: int
    stamp: Stamp | None  # None until the file has been checked
    blocks: Checksums | None = None  # known once it has had a stamp
    is_shared: bool = False  # whether this process has begun to put it in the blob store


class ResponseJob(NamedTuple):
    """A response that a request needs, and how to make it if it is not cached."""

    key: ResponseKey
    is_sideband_framed: bool  # whether it is written in whole side-band lines; see `ResponseSpool`
    write: Callable[[ResponseSpool], Awaitable[bool]]  # It returns whether its response may be kept.
    on_repeat: Callable[[CachedResponse], None]  # It is told of a response that several requests have needed.


@dataclass
class _PendingResponse:
    """A response that is being written, and the requests that read it."""

    spool: ResponseSpool
    writer: "asyncio.Task[None] | None" = None
    readers: int = 0  # at the moment
    requests: int = 0  # in all


class _OpenResponse(NamedTuple):
    """A cached response whose file is open."""

    descriptor: int
    first_piece: bytes


_Source = CachedResponse | ResponseSpool  # what a response is read from


class ResponseCache:
    """The responses of all of a replica's repositories, both finished and being written."""

    def __init__(self, cache: PackCache, admission: Admission, runtime: Runtime) -> None:
        # Small packs, which never reach the disk. An empty one says that the fetch is not small.
        self.quick_packs: LruCache[QuickPackKey, bytes] = LruCache.of_bytes(
            runtime.limits.fetch.quick_memory_bytes_max
        )
        self._directory = f"{cache.directory}/responses"
        self._cache = cache
        self._admission = admission
        self._runtime = runtime
        # This only keeps the order. `_add` evicts, since both the bytes and the number are bounded.
        self._cached: LruCache[ResponseKey, CachedResponse] = LruCache(sys.maxsize)
        self._cached_bytes = 0
        self._keys_by_repository: dict[str, set[ResponseKey]] = {}
        self._joinable: dict[ResponseKey, _PendingResponse] = {}
        self._open_spools: dict[ResponseSpool, ResponseKey] = {}
        self._readers = 0
        runtime.metrics.response_cache_bytes.set_function(lambda: self._cached_bytes)

    async def open(self) -> None:
        """Take over the files that an earlier process has left. Each is checked at its first use."""
        with disk_errors("open its cache"):
            for path, file_stamp in await self._runtime.threads.run(oldest_first, self._directory):
                match = _FILE_NAME.fullmatch(os.path.basename(path))
                if not match:
                    continue
                cache_epoch = CacheEpoch(int(match["epoch"]), condemning=bool(match["condemning"]))
                key = ResponseKey(match["repository_id"], cache_epoch, match["digest"])
                crc32 = int(match["crc32"], 16)
                self._add(key, CachedResponse(path, file_stamp.size, crc32, stamp=None))

    async def stream(
        self,
        job: ResponseJob,
        progress: bool,
        on_source: Callable[[_Source], None] = lambda _: None,
    ) -> AsyncGenerator[bytes, None]:
        """Stream a response: from its file, else from an equal job that is running, else by running this one.

        Close the stream when done, since the work stops only once no one reads it. With `progress`, the
        writer's messages go between the lines. `on_source` is told what the response is read from.
        """
        self._readers += 1
        try:
            with ExitStack() as cleanup:
                cached = self._cached.get(job.key)
                opened = await self._open_file(job, cached, cleanup) if cached else None
                if cached and opened:
                    on_source(cached)
                    descriptor, piece = opened
                    offset = len(piece)
                    yield piece
                    assert cached.blocks
                    while offset < cached.size_bytes:
                        wanted = next_piece(cached.blocks, offset, self._piece_bytes())
                        piece = await self._read(job.key, cached, descriptor, cached.blocks, wanted)
                        offset += len(piece)
                        yield piece
                else:
                    spool = self._join_or_start(job, cleanup)
                    on_source(spool)
                    read = partial(self._read, job.key, spool)
                    async with aclosing(spool.read(progress, self._piece_bytes, read)) as pieces:
                        async for piece in pieces:
                            yield piece
        finally:
            self._readers -= 1

    def repositories(self) -> list[str]:
        """Return the ids of the repositories that have a response here."""
        return list(self._keys_by_repository)

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop a repository's responses, but for those of this cache epoch."""
        keys = self._keys_by_repository.get(repository_id, ())
        self._drop([key for key in keys if key.cache_epoch != cache_epoch])

    def is_streaming_outside(self, repository_id: str, cache_epoch: CacheEpoch) -> bool:
        """Whether a repository's response of another cache epoch is still in a spool."""
        keys = self._open_spools.values()
        return any(key.repository_id == repository_id and key.cache_epoch != cache_epoch for key in keys)

    def distrust(self) -> None:
        """Have each file checked against its checksum before its next use."""
        for cached in self._cached.values():
            cached.stamp = None

    # Reading

    def _piece_bytes(self) -> int:
        """How much to read at a time. Each reader holds a piece, so with many the pieces are smaller."""
        share_bytes = self._runtime.limits.responses.streamed_bytes_max // max(self._readers, 1)
        return min(max(share_bytes, _PIECE_BYTES_MIN), _PIECE_BYTES_MAX)

    async def _read(
        self, key: ResponseKey, source: _Source, descriptor: int, blocks: Checksums, wanted: range
    ) -> bytes:
        """Read a piece of a response's file. If that is damaged, see that the next request makes it again."""
        try:
            async with self._admission.reading_piece():
                return await self._runtime.run_to_completion(read_checked, descriptor, blocks, wanted)
        except Unavailable:
            # An earlier reader may have had the response made again, and that one is sound.
            pending = self._joinable.get(key)
            if pending and pending.spool is source:
                self._stop_joining(key, pending)
            cached = self._cached.peek(key)
            if cached and cached.blocks is source.blocks:  # A spool hands on its checksums with its file.
                self._drop([key])
            raise

    async def _open_file(
        self, job: ResponseJob, cached: CachedResponse, cleanup: ExitStack
    ) -> _OpenResponse | None:
        """Open a response's file, for `cleanup` to close. If it is gone or damaged, drop it and give None."""

        def has_right_checksum() -> bool:
            blocks, crc32 = read_checksums(cached.path)
            if (blocks.size_bytes, crc32) != (cached.size_bytes, cached.crc32):
                return False
            cached.blocks = blocks
            return True

        def try_open(may_check: bool) -> _OpenResponse | None:
            with suppress(OSError, Unavailable):
                descriptor = os.open(cached.path, os.O_RDONLY)
                cleanup.callback(os.close, descriptor)
                file_stamp = stamp_of(os.fstat(descriptor))
                if file_stamp == cached.stamp or (may_check and has_right_checksum()):
                    cached.stamp = file_stamp
                    assert cached.blocks
                    wanted = next_piece(cached.blocks, 0, self._piece_bytes())
                    return _OpenResponse(descriptor, read_checked(descriptor, cached.blocks, wanted))
            return None

        async with self._admission.reading_piece():
            opened = await self._runtime.run_to_completion(partial(try_open, may_check=False))
        if not opened:
            # A check reads the whole file, which is too long to keep other streams waiting for admission.
            opened = await self._runtime.run_to_completion(partial(try_open, may_check=True))

        if opened:
            self._runtime.metrics.fetch_responses["cache"].inc()
            job.on_repeat(cached)
        elif self._cached.peek(job.key) is cached:  # Another request may have dropped or remade it meanwhile.
            self._drop([job.key])
        return opened

    # Writing

    def _join_or_start(self, job: ResponseJob, cleanup: ExitStack) -> ResponseSpool:
        """Become a reader of the response that is being written, until `cleanup` ends that."""
        pending = self._joinable.get(job.key)
        if pending and pending.spool.is_all_in_file:  # Otherwise its start is gone.
            self._runtime.metrics.fetch_responses["cache"].inc()
        else:
            pending = self._start(job)
        pending.readers += 1
        pending.requests += 1
        cleanup.callback(self._leave, job.key, pending)
        return pending.spool

    def _start(self, job: ResponseJob) -> _PendingResponse:
        # Responses that are being read cannot be dropped. While they fill the cache, new ones get no file.
        spooled_bytes = sum(spool.file_bytes for spool in self._open_spools)
        has_room = spooled_bytes < self._runtime.limits.response_cache_bytes_max
        path = self._cache.scratch.new_path() if has_room else None
        pending = _PendingResponse(ResponseSpool(path, job.is_sideband_framed, self._runtime))
        pending.writer = self._runtime.tasks.spawn_shared(self._write(job, pending))
        self._joinable[job.key] = pending
        self._open_spools[pending.spool] = job.key
        return pending

    def _leave(self, key: ResponseKey, pending: _PendingResponse) -> None:
        """Cease to read a response. The last reader to leave stops its writer and closes its spool."""

        async def close_spool() -> None:
            assert pending.writer
            await asyncio.wait([pending.writer])
            await self._runtime.threads.run(pending.spool.close)
            del self._open_spools[pending.spool]

        pending.readers -= 1
        if not pending.readers and pending.writer:
            self._stop_joining(key, pending)
            pending.writer.cancel()
            self._runtime.tasks.spawn(close_spool())

    def _stop_joining(self, key: ResponseKey, pending: _PendingResponse) -> None:
        if self._joinable.get(key) is pending:  # A later request may have started another.
            del self._joinable[key]

    async def _write(self, job: ResponseJob, pending: _PendingResponse) -> None:
        """Run a job, keep its response if that is allowed, and tell its readers how it has ended."""
        spool = pending.spool
        try:
            may_keep = await job.write(spool)
            fits = 0 < spool.size_bytes <= self._runtime.limits.response_cache_bytes_max
            is_sound = self._joinable.get(job.key) is pending  # A reader that meets damage takes it out.
            if may_keep and spool.is_all_in_file and fits and is_sound:
                # A client may leave as soon as it has the last byte, and that must not undo this.
                await asyncio.shield(self._runtime.tasks.spawn(self._move_into_cache(job, pending)))
            spool.end()
        except Exception as error:
            spool.end(error_for_user(error, "a fetch failed", repository_id=job.key.repository_id))
        except asyncio.CancelledError:
            spool.end(Unavailable("the server is stopping; try again"))
            raise
        finally:
            self._stop_joining(job.key, pending)

    async def _move_into_cache(self, job: ResponseJob, pending: _PendingResponse) -> None:
        """Give the spool's file its lasting name. If that fails, the response is just not kept."""
        spool = pending.spool
        path = f"{self._directory}/{_file_name(job.key, spool.crc32)}"

        def move() -> Stamp | None:
            assert spool.path
            with suppress(OSError):
                os.makedirs(self._directory, exist_ok=True)
                os.replace(spool.path, path)
                return stamp(path)
            return None

        file_stamp = await self._runtime.threads.run(move)
        if file_stamp and file_stamp.size == spool.size_bytes:
            cached = CachedResponse(path, spool.size_bytes, spool.crc32, file_stamp, spool.blocks)
            self._add(job.key, cached)
            if pending.requests > 1:
                job.on_repeat(cached)

    # Bookkeeping

    def _add(self, key: ResponseKey, cached: CachedResponse) -> None:
        """Enter a response, and drop the least recently used ones until the cache is within its bounds."""
        limits = self._runtime.limits
        if key in self._cached:
            self._drop([key], spared_path=cached.path)  # An equal response has the same file name.
        self._cached.put(key, cached)
        self._keys_by_repository.setdefault(key.repository_id, set()).add(key)
        self._count_bytes(cached.size_bytes)
        while (
            self._cached_bytes > limits.response_cache_bytes_max
            or len(self._cached) > limits.responses.responses_max
        ):
            least_recently_used = next(iter(self._cached))
            self._drop([least_recently_used])

    def _drop(self, keys: Iterable[ResponseKey], spared_path: str = "") -> None:
        """Forget responses that are in the cache, and remove their files in the background."""
        paths = []
        for key in keys:
            cached = self._cached.pop(key)
            assert cached
            repository_keys = self._keys_by_repository[key.repository_id]
            repository_keys.remove(key)
            if not repository_keys:
                del self._keys_by_repository[key.repository_id]
            self._count_bytes(-cached.size_bytes)
            if cached.path != spared_path:
                paths.append(cached.path)
        if paths:
            self._cache.scratch.remove_in_background(partial(unlink_all, paths))

    def _count_bytes(self, change_bytes: int) -> None:
        """Count a change of size, here and in the pack cache, with which the responses share the disk."""
        self._cached_bytes += change_bytes
        self._cache.count_external_bytes(change_bytes)


def _file_name(key: ResponseKey, crc32: int) -> str:
    """The name of a response's file, which `_FILE_NAME` parses."""
    condemning = "c" if key.cache_epoch.condemning else ""
    return f"{key.repository_id}-{key.cache_epoch.epoch}{condemning}-{key.digest}-{crc32:08x}"
