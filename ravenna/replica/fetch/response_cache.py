"""The response cache: equal requests share one computation, and its answer is kept on disk."""

import asyncio
import logging
import os
import re
import zlib
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ravenna.concurrency.lru import LruCache
from ravenna.errors import Unavailable, disk_errors, presentable
from ravenna.limits import KIB, MIB
from ravenna.packs.cache import PackCache, Stamp, stamp, stamp_of, unlink_all
from ravenna.packs.stored import checksum, file_chunks
from ravenna.replica.fetch.spool import ResponseSpool, read_exactly
from ravenna.replica.state.admission import Admission
from ravenna.replica.state.repository import CacheEpoch
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"([0-9a-f]+)-(\d+)(c?)-([0-9a-f]{64})-([0-9a-f]{8})")
_PIECE_BYTES_MIN, _PIECE_BYTES_MAX = 32 * KIB, 1 * MIB


class ResponseKey(NamedTuple):
    repository_id: str
    cache_epoch: CacheEpoch
    digest: str  # of the request, and of all else that its answer depends on


@dataclass
class CachedResponse:
    path: str
    size_bytes: int
    crc32: int
    stamp: Stamp | None  # None until it has been checked
    shared: bool = False


@dataclass
class _Making:
    spool: ResponseSpool
    task: "asyncio.Task[None] | None" = None
    readers: int = 0
    asked: int = 0


class ResponseJob(NamedTuple):
    key: ResponseKey
    in_band: bool
    make: Callable[[ResponseSpool], Awaitable[bool]]  # It says whether its answer may be kept.
    repeated: Callable[[CachedResponse], None]


class ResponseCache:
    """A file gets its name only once it is whole, and that name has its checksum. Like a cached pack, it is
    checked before its first use by this process, and is then trusted while its stamp is the same."""

    def __init__(self, cache: PackCache, admission: Admission, runtime: Runtime) -> None:
        self.in_memory: LruCache[Any, Any] = LruCache.of_bytes(runtime.limits.fetch.quick_memory_bytes_max)
        self._folder = f"{cache.folder}/responses"
        self._cache = cache
        self._admission = admission
        self._runtime = runtime
        self._kept: OrderedDict[ResponseKey, CachedResponse] = OrderedDict()  # least recently used first
        self._by_repository: dict[str, set[ResponseKey]] = {}
        self._kept_bytes = 0
        self._joinable: dict[ResponseKey, _Making] = {}
        self._spools: set[ResponseSpool] = set()
        self._readers = 0
        runtime.metrics.response_cache_bytes.set_function(lambda: self._kept_bytes)

    async def open(self) -> None:
        def scan() -> list[tuple[str, Stamp]]:
            os.makedirs(self._folder, exist_ok=True)
            found = [(entry.name, seen) for entry in os.scandir(self._folder) if (seen := stamp(entry.path))]
            return sorted(found, key=lambda pair: pair[1].modified_ns)

        with disk_errors("open its cache"):
            for name, seen in await self._runtime.threads.run(scan):
                if match := _FILE_NAME.fullmatch(name):
                    key = ResponseKey(match[1], CacheEpoch(int(match[2]), bool(match[3])), match[4])
                    self._keep(
                        key, CachedResponse(f"{self._folder}/{name}", seen.size, int(match[5], 16), None)
                    )

    async def answer(
        self,
        job: ResponseJob,
        progress: bool,
        on_source: Callable[[CachedResponse | ResponseSpool], None] = lambda _: None,
    ) -> AsyncGenerator[bytes, None]:
        """The work stops once no one reads it. `on_source` is told what the answer is read from."""
        self._readers += 1
        try:
            with ExitStack() as stack:
                if (kept := self._kept.get(job.key)) and (opened := await self._open(job, kept, stack)):
                    on_source(kept)
                    descriptor, piece = opened
                    at = len(piece)
                    yield piece
                    while length := min(kept.size_bytes - at, self._piece_bytes()):
                        yield await self._read(descriptor, at, length)
                        at += length
                else:
                    spool = self._join(job, stack)
                    on_source(spool)
                    async with aclosing(spool.read(progress, self._piece_bytes, self._read)) as pieces:
                        async for piece in pieces:
                            yield piece
        finally:
            self._readers -= 1

    async def checked_answer(self, job: ResponseJob) -> AsyncGenerator[bytes, None]:
        """For a client that, unlike git, checks nothing. A file can rot with no change of stamp, so the last
        piece waits until all that was read has matched the checksum of what was written."""
        written: list[CachedResponse | ResponseSpool] = []
        crc32 = 0
        held = b""
        async with aclosing(self.answer(job, progress=False, on_source=written.append)) as pieces:
            async for piece in pieces:
                if held:
                    yield held
                held = piece
                crc32 = await self._runtime.threads.run(zlib.crc32, piece, crc32)
        if crc32 != written[0].crc32:
            if job.key in self._kept:
                self._drop([job.key])
            raise Unavailable("the server's cache was damaged; try again")
        yield held

    def repositories(self) -> list[str]:
        return list(self._by_repository)

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop a repository's answers but for those of this cache_epoch."""
        self._drop(
            [key for key in self._by_repository.get(repository_id, ()) if key.cache_epoch != cache_epoch]
        )

    def distrust(self) -> None:
        for kept in self._kept.values():
            kept.stamp = None

    def _piece_bytes(self) -> int:
        share = self._runtime.limits.responses.streamed_bytes_max // max(self._readers, 1)
        return min(max(share, _PIECE_BYTES_MIN), _PIECE_BYTES_MAX)

    async def _read(self, descriptor: int, start: int, length: int) -> bytes:
        async with self._admission.piece():
            return await self._runtime.to_completion(read_exactly, descriptor, start, length)

    async def _open(
        self, job: ResponseJob, kept: CachedResponse, stack: ExitStack
    ) -> tuple[int, bytes] | None:
        """The file and its first piece, unless it is gone or damaged."""
        length = min(kept.size_bytes, self._piece_bytes())

        def start(may_check: bool) -> tuple[int, bytes] | None:
            with suppress(OSError, Unavailable):
                descriptor = os.open(kept.path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                seen = stamp_of(os.fstat(descriptor))
                if seen == kept.stamp or (
                    may_check and checksum(file_chunks(kept.path)) == (kept.size_bytes, kept.crc32)
                ):
                    kept.stamp = seen
                    return descriptor, read_exactly(descriptor, 0, length)
            return None

        self._kept.move_to_end(job.key)
        async with self._admission.piece():
            opened = await self._runtime.to_completion(start, False)
        # A check reads the whole file, which is too long for other streams to wait.
        opened = opened or await self._runtime.to_completion(start, True)
        if opened:
            self._runtime.metrics.fetch_answers["cache"].inc()
            job.repeated(kept)
        elif self._kept.get(job.key) is kept:
            self._drop([job.key])
        return opened

    def _join(self, job: ResponseJob, stack: ExitStack) -> ResponseSpool:
        making = self._joinable.get(job.key)
        if making and making.spool.on_file:
            self._runtime.metrics.fetch_answers["cache"].inc()
        else:
            # Answers that are being read cannot be dropped. While they fill the cache, new ones pass it by.
            room = (
                sum(spool.filed_bytes for spool in self._spools)
                < self._runtime.limits.response_cache_bytes_max
            )
            making = _Making(
                ResponseSpool(self._cache.scratch_path() if room else None, job.in_band, self._runtime)
            )
            making.task = self._runtime.tasks.share(self._make(job, making))
            self._joinable[job.key] = making
            self._spools.add(making.spool)
        making.readers += 1
        making.asked += 1
        stack.callback(self._leave, job.key, making)
        return making.spool

    def _leave(self, key: ResponseKey, making: _Making) -> None:
        async def close() -> None:
            assert making.task
            await asyncio.wait([making.task])
            await self._runtime.threads.run(making.spool.close)
            self._spools.remove(making.spool)

        making.readers -= 1
        if not making.readers and making.task:
            self._stop_joining(key, making)
            making.task.cancel()
            self._runtime.tasks.spawn(close())

    def _stop_joining(self, key: ResponseKey, making: _Making) -> None:
        if self._joinable.get(key) is making:
            del self._joinable[key]

    async def _make(self, job: ResponseJob, making: _Making) -> None:
        spool, failure = making.spool, Unavailable("the server is stopping; try again")
        try:
            keeps = await job.make(spool)
            if (
                keeps
                and spool.on_file
                and 0 < spool.size_bytes <= self._runtime.limits.response_cache_bytes_max
            ):
                # A client may leave as soon as it has the last byte, and that must not undo this.
                await asyncio.shield(self._runtime.tasks.spawn(self._file(job, making)))
            spool.end()
        except Exception as error:
            spool.end(presentable(error, "a fetch failed", repository_id=job.key.repository_id))
        except asyncio.CancelledError:
            spool.end(failure)
            raise
        finally:
            self._stop_joining(job.key, making)

    async def _file(self, job: ResponseJob, making: _Making) -> None:
        (repository_id, cache_epoch, digest), spool = job.key, making.spool
        epoch = f"{cache_epoch.epoch}c" if cache_epoch.condemning else cache_epoch.epoch
        path = f"{self._folder}/{repository_id}-{epoch}-{digest}-{spool.crc32:08x}"

        def move() -> Stamp | None:
            assert spool.path
            with suppress(OSError):
                os.makedirs(self._folder, exist_ok=True)
                os.replace(spool.path, path)
                return stamp(path)
            return None

        if (seen := await self._runtime.threads.run(move)) and seen.size == spool.size_bytes:
            self._keep(job.key, kept := CachedResponse(path, spool.size_bytes, spool.crc32, seen))
            if making.asked > 1:
                job.repeated(kept)

    def _keep(self, key: ResponseKey, kept: CachedResponse) -> None:
        limits = self._runtime.limits
        if key in self._kept:
            self._drop([key], spared=kept.path)
        self._kept[key] = kept
        self._by_repository.setdefault(key.repository_id, set()).add(key)
        self._count(kept.size_bytes)
        while (
            self._kept_bytes > limits.response_cache_bytes_max
            or len(self._kept) > limits.responses.responses_max
        ):
            self._drop([next(iter(self._kept))])

    def _drop(self, keys: Iterable[ResponseKey], spared: str = "") -> None:
        paths = []
        for key in keys:
            kept, others = self._kept.pop(key), self._by_repository[key.repository_id]
            others.remove(key)
            if not others:
                del self._by_repository[key.repository_id]
            self._count(-kept.size_bytes)
            paths += [kept.path] * (kept.path != spared)
        if paths:
            self._cache.remove_in_background(partial(unlink_all, paths))

    def _count(self, size_bytes: int) -> None:
        self._kept_bytes += size_bytes
        self._cache.share_room(size_bytes)
