"""Read parts of packs: from memory, else from the disk cache, else from the blob store. Nothing here is
checked against a checksum, so whoever reads an entry checks that."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from itertools import count
from typing import Any

from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import RavennaError
from ravenna.git.packindex import Layout, Section
from ravenna.limits import KIB, MIB
from ravenna.packs.cache import PackCache
from ravenna.packs.local import PACK
from ravenna.packs.stored import PackStore, piece
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime

BLOCK_BYTES = 64 * KIB
_OVERLAP_BYTES = 64  # Each block has the start of the next, so no entry's header is ever split.
_STREAM_BYTES = 2 * MIB
_AWAITED_BYTES_MAX = 64 * MIB  # No first byte waits for the download of a larger pack.
_SECTION_OBJECTS = 2048

_keys = count(step=1 << 48)  # so far apart that a key plus an offset names an entry


def _not_loaded() -> None:
    return None


class ListedPack:
    """A pack of one repository's manifest, with what a reader has learned of it."""

    __slots__ = (
        "base_pack",
        "copied",
        "downloading",
        "key",
        "layout",
        "pack",
        "repository_id",
        "searched",
        "sections",
        "shift",
        "spent_bytes",
        "stem",
    )

    def __init__(self, repository_id: str, pack: pb.Pack, stem: str) -> None:
        self.repository_id = repository_id
        self.pack = pack
        self.stem = stem  # in the disk cache
        self.base_pack: ListedPack | None = None  # the other pack that last had a base of its deltas
        # An object's section is the first byte of its id, shifted by this.
        self.shift = max(8 - (pack.objects // _SECTION_OBJECTS).bit_length(), 0)
        self.spent_bytes = 0  # on ranges, since it was last downloaded
        self.downloading = False
        self.forget()

    def forget(self) -> None:
        """Disown whatever is in memory."""
        self.key = next(_keys)
        self.searched = False  # whether any section has been loaded
        self.copied = 0  # entries, with no layout at hand
        self.layout: Callable[[], Layout | None] = _not_loaded  # weak
        self.sections: list[Callable[[], Section | None]] = [_not_loaded] * (256 >> self.shift)  # weak


class RangeReader:
    """A pack is read by range until that has cost as much as all of it would, and then it is downloaded. So
    a replica never pays over twice what it would have with foresight."""

    def __init__(self, cache: PackCache, store: PackStore, runtime: Runtime) -> None:
        limits = runtime.limits
        self.cache = cache
        self.runtime = runtime
        self.memory: LruCache[Any, Any] = LruCache.of_bytes(limits.objects.read_memory_bytes_max)
        self.waypoints: LruCache[Any, Any] = LruCache.of_bytes(limits.objects.waypoint_memory_bytes_max)
        self.sections: LruCache[Any, Any] = LruCache.of_bytes(limits.objects.index_memory_bytes_max)
        self.far_reads = 0  # Callers watch it to learn that reading in parallel would pay.
        self._store = store
        self._slots = FairSemaphore(
            limits.objects.range_reads_max, limits.node.slot_wait_seconds, "reads of the blob store"
        )
        self._loading: dict[tuple[int, int], asyncio.Task[bytes]] = {}

    def peek(self, listed: ListedPack, start: int, length: int) -> bytes:
        """As much of the start of a short range as can be had with no wait, which may be nothing."""
        if data := self.cache.peek(listed.stem, start, length):
            return data
        number, at = divmod(start, BLOCK_BYTES)
        block = self._block_in_memory(listed, number)
        return block[at : at + length] if block else b""

    def _block_in_memory(self, listed: ListedPack, number: int) -> bytes | None:
        block: bytes | None = self.memory.get((listed.key, -1 - number))
        return block

    async def block(self, listed: ListedPack, number: int, ahead: int = 0) -> bytes:
        """Empty past the pack's end. If it has to be read, so are the `ahead` that follow."""
        if block := self._block_in_memory(listed, number):
            return block
        key = listed.key, -1 - number

        async def load(read: bytes | None) -> bytes:
            data = read or await self._read_far(listed, start, length)
            for at in range(0, max(len(data) - _OVERLAP_BYTES, 1), BLOCK_BYTES):
                block = data[at : at + BLOCK_BYTES + _OVERLAP_BYTES]
                self.memory.put((key[0], key[1] - at // BLOCK_BYTES), block, len(block))
            return data[: BLOCK_BYTES + _OVERLAP_BYTES]

        start = number * BLOCK_BYTES
        if (length := min((1 + ahead) * BLOCK_BYTES + _OVERLAP_BYTES, listed.pack.pack_bytes - start)) <= 0:
            return b""
        if near := await self._read_near(listed, start, length):
            return await load(near)
        if not (task := self._loading.get(key)):
            task = self._loading[key] = self.runtime.tasks.share(load(None))
            task.add_done_callback(lambda _: self._loading.pop(key))
        self.far_reads += 1
        return await asyncio.shield(task)

    async def stream(self, listed: ListedPack, start: int, end: int) -> AsyncGenerator[bytes, None]:
        """A long range, which is not kept in memory."""
        if listed.spent_bytes >= listed.pack.pack_bytes and self._fits_cache(listed):
            self._download_behind(listed)
        listed.spent_bytes += end - start
        if min(2 * listed.spent_bytes, _AWAITED_BYTES_MAX) >= listed.pack.pack_bytes and self._fits_cache(
            listed
        ):
            await self._download(listed)
        for at in range(start, end, _STREAM_BYTES):
            length = min(_STREAM_BYTES, end - at)
            yield await self._read_near(listed, at, length) or await self._get(listed, at, length)

    async def read(self, listed: ListedPack, start: int, length: int) -> bytes:
        """A short range, likewise."""
        return await self._read_near(listed, start, length) or await self._read_far(listed, start, length)

    async def repair(self, listed: ListedPack) -> None:
        """For a pack that read wrongly. Raises `Damaged` if the blob store's copy is at fault."""
        self.cache.distrust(listed.repository_id, listed.pack.name)
        await self._download(listed)
        listed.forget()

    async def _read_near(self, listed: ListedPack, start: int, length: int) -> bytes | None:
        return await self.cache.read_range(listed.stem, start, length)

    async def _read_far(self, listed: ListedPack, start: int, length: int) -> bytes:
        cost = length + self.runtime.limits.objects.range_request_bytes
        listed.spent_bytes += cost
        if listed.spent_bytes >= listed.pack.pack_bytes and self._fits_cache(listed):
            if listed.pack.pack_bytes <= cost:
                await self._download(listed)
                if data := await self._read_near(listed, start, length):
                    return data
            else:
                self._download_behind(listed)
        return await self._get(listed, start, length)

    def _download_behind(self, listed: ListedPack) -> None:
        """Ranges go on meanwhile, so no reader waits for all of it."""
        if not listed.downloading:
            listed.downloading = True
            self.runtime.tasks.share(self._download_quietly(listed))

    def _fits_cache(self, listed: ListedPack) -> bool:
        return 2 * listed.pack.pack_bytes <= self.runtime.limits.objects.cache_bytes_max

    async def _get(self, listed: ListedPack, start: int, length: int) -> bytes:
        async with self._slots.hold():
            return await self._store.read_range(piece(listed.repository_id, listed.pack, PACK), start, length)

    async def _download(self, listed: ListedPack) -> None:
        async with self.cache.pinned(listed.repository_id, [listed.pack], (PACK,)):
            listed.spent_bytes = 0

    async def _download_quietly(self, listed: ListedPack) -> None:
        with suppress(RavennaError):  # A range will meet the same fault, unless it is the disk's.
            await self._download(listed)
        listed.downloading, listed.spent_bytes = False, 0
