"""Read parts of packs: from memory, else from the disk cache, else from the blob store.

Only `checked_block` checks anything against a checksum, so whoever reads an entry checks that.

A small read should not wait for a large pack to be downloaded, but many reads by range cost more than one
download. So a pack is read by range until that has cost as much as all of it would, and then it is
downloaded. A replica thus never pays over twice what it would have with foresight.
"""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import RavennaError
from ravenna.git.entries import BadEntry
from ravenna.git.large_trees import LargeTree
from ravenna.git.packindex import ReverseIndex, Section
from ravenna.packs.read.block_crcs import read_block_crcs
from ravenna.packs.read.local import PACK
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.rot import FileChecksum
from ravenna.packs.store.stored import PackStore, blob_part
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime
from ravenna.units import KIB, MIB

if TYPE_CHECKING:
    from ravenna.packs.read.reader import PackedObject

BLOCK_BYTES = 64 * KIB  # the unit in which packs are kept in memory
_OVERLAP_BYTES = 64  # Each block has the start of the next, so no entry's header is ever split.
_STREAM_BYTES = 2 * MIB
_AWAITED_BYTES_MAX = 64 * MIB  # No first byte waits for the download of a larger pack.
_SECTION_OBJECTS = 2048  # An index is halved until its sections have about this many rows, or fewer.
_FIRST_BYTE_BITS = 8

_keys = count(step=1 << 48)  # so far apart that a key plus an offset names an entry


def _not_loaded() -> None:
    """Stands in for a weak reference whose target has gone."""
    return


class ListedPack:
    """A pack of one repository's manifest, with what readers have learned of it.

    `csrc/stored.c` reads `sections`, `key`, `stem` and `base_pack` by name.
    """

    __slots__ = (
        "base_pack",
        "block_crcs",
        "copied",
        "downloading",
        "has_blocks_from_disk",
        "key",
        "noting_crcs",
        "pack",
        "repository_id",
        "reverse_index",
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
        # An object's section is the first byte of its oid, shifted by this.
        halvings = (pack.objects // _SECTION_OBJECTS).bit_length()
        self.shift = max(_FIRST_BYTE_BITS - halvings, 0)
        self.spent_bytes = 0  # on ranges, since it was last downloaded
        self.downloading = False
        self.block_crcs: Sequence[int] = ()  # once `checked_block` has needed them
        self.noting_crcs: asyncio.Task[None] | None = None
        self.forget()

    def forget(self) -> None:
        """Disown all that is in memory of this pack, in case it was read wrongly."""
        self.key = next(_keys)  # Blocks, entries and contents are cached under it, so a new one hides them.
        self.has_blocks_from_disk = False  # whether any block in memory may have come from the disk cache
        self.searched = False  # whether any section has been loaded
        self.copied = 0  # how many entries have been copied with no reverse index at hand
        # Weak references to what `RangeReader.sections` holds:
        self.reverse_index: Callable[[], ReverseIndex | None] = _not_loaded
        section_count = 1 << (_FIRST_BYTE_BITS - self.shift)
        self.sections: list[Callable[[], Section | None]] = [_not_loaded] * section_count


class RangeReader:
    """Reads ranges of the packs of all of a replica's repositories, and owns the readers' memory caches."""

    def __init__(self, cache: PackCache, store: PackStore, runtime: Runtime) -> None:
        limits = runtime.limits
        self.cache = cache
        self.runtime = runtime
        # Blocks and entries share one bound, so they are one cache under two names. A block's key is its
        # pack's key and its number. An entry's is its pack's key, its offset and a word for its form.
        memory: LruCache[Any, Any] = LruCache.of_bytes(limits.objects.read_memory_bytes_max)
        self._blocks: LruCache[tuple[int, int], bytes] = memory
        self._checked_blocks: LruCache[tuple[int, int, str], bytes] = memory
        self.packed_objects: LruCache[tuple[int, int, str], PackedObject] = memory
        # Rebuilt contents, by their pack's key plus their entry's offset. See `chains.py`.
        self.waypoints: LruCache[int, bytes] = LruCache.of_bytes(limits.objects.waypoint_memory_bytes_max)
        # By repository and oid. With these, a page of a large directory costs only its own entries.
        self.large_trees: LruCache[tuple[str, bytes], LargeTree] = LruCache.of_bytes(
            limits.objects.large_tree_memory_bytes_max, items_min=4
        )
        # It only keeps these alive, each as its own key. They are found through a `ListedPack`.
        self.sections: LruCache[Section | ReverseIndex, Section | ReverseIndex] = LruCache.of_bytes(
            limits.objects.index_memory_bytes_max
        )
        self.blob_store_reads = 0  # Callers watch it to learn that reading in parallel would pay.
        self._store = store
        self._slots = FairSemaphore(
            limits.objects.range_reads_max, limits.node.slot_wait_seconds, "reads of the blob store"
        )
        self._loading: dict[Hashable, asyncio.Task[bytes]] = {}  # by the key of the first block

    def clear_memory(self) -> None:
        """Drop every block, entry and content that is in memory."""
        self._blocks.clear()
        self.waypoints.clear()
        self.large_trees.clear()

    def peek(self, listed: ListedPack, start: int, length: int) -> bytes:
        """As much of the start of a short range as can be had with no wait, which may be nothing."""
        data = self.cache.peek(listed.stem, start, length)
        if data:
            return data
        number, at = divmod(start, BLOCK_BYTES)
        block = self._blocks.get((listed.key, number))
        return block[at : at + length] if block else b""

    async def block(self, listed: ListedPack, number: int, ahead: int = 0) -> bytes:
        """One block of a pack, with the first bytes of the next. It is empty past the pack's end.

        If it has to be read, so are the `ahead` blocks that follow it.
        """
        # This is taken before any await. If the pack is forgotten meanwhile, what is read now goes with it.
        pack_key = listed.key
        key = (pack_key, number)
        block = self._blocks.get(key)
        if block:
            return block

        start = number * BLOCK_BYTES
        length = min((1 + ahead) * BLOCK_BYTES + _OVERLAP_BYTES, listed.pack.pack_bytes - start)
        if length <= 0:
            return b""
        cached = await self._read_cached(listed, start, length)
        if cached:
            return self._keep_blocks(pack_key, number, cached)

        async def load() -> bytes:
            return self._keep_blocks(pack_key, number, await self._read_uncached(listed, start, length))

        return await self._load_once(key, load)

    async def _load_once(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, bytes]]) -> bytes:
        """Have the readers of one block share a request, which goes on if one of them is cancelled."""
        task = self._loading.get(key)
        if not task:
            task = self.runtime.tasks.spawn_shared(load())
            self._loading[key] = task
            task.add_done_callback(lambda _: self._loading.pop(key))
        self.blob_store_reads += 1
        return await asyncio.shield(task)

    async def checked_block(self, listed: ListedPack, number: int) -> bytes:
        """Like `block`, but it raises `BadEntry` if the block has rotted in the disk cache.

        A large pack is first read through in the background. Until then, the blob store gives its blocks.
        """
        block = self._checked_blocks.get((listed.key, number, "checked"))
        if block:
            return block
        if not listed.block_crcs:
            await self._note_crcs_if_on_disk(listed)
        key = listed.key, number, "checked"
        start = number * BLOCK_BYTES
        if start >= listed.pack.pack_bytes:
            return b""
        crcs = listed.block_crcs
        if crcs:
            block = await self.block(listed, number)
            if zlib.crc32(block) != crcs[number]:
                raise BadEntry("its block fails its checksum")
            self._checked_blocks.put(key, block, len(block))
            return block
        if not listed.has_blocks_from_disk:
            block = await self.block(listed, number)
            if not listed.has_blocks_from_disk:  # That very read may have been the first from the disk.
                return block

        async def load() -> bytes:
            length = min(BLOCK_BYTES + _OVERLAP_BYTES, listed.pack.pack_bytes - start)
            self._spend(listed, length + self.runtime.limits.objects.range_request_bytes)
            block = await self._get_range(listed, start, length)
            self._checked_blocks.put(key, block, len(block))
            return block

        return await self._load_once(key, load)

    async def _note_crcs_if_on_disk(self, listed: ListedPack) -> None:
        """Start to note the checksums of a cached pack's blocks, and wait for that if the pack is small."""
        pack = listed.pack
        expected = FileChecksum(pack.pack_bytes, pack.pack_crc32)
        arguments = listed.stem + PACK, expected, BLOCK_BYTES, BLOCK_BYTES + _OVERLAP_BYTES

        async def note() -> None:
            try:
                crcs = await self.runtime.threads.run(read_block_crcs, *arguments)
                if crcs:
                    listed.block_crcs = crcs
                else:
                    await self.repair(listed)
            except OSError:
                pass  # The file has gone, so reads go to the blob store.
            finally:
                listed.noting_crcs = None

        local = self.cache.lookup_nowait(listed.repository_id, pack.name)
        if not local or local.in_memory:
            return
        listed.noting_crcs = listed.noting_crcs or self.runtime.tasks.spawn_shared(note())
        if pack.pack_bytes <= self.runtime.limits.objects.git_rot_check_bytes_max:
            await asyncio.shield(listed.noting_crcs)

    def _keep_blocks(self, pack_key: int, first_number: int, data: bytes) -> bytes:
        """Divide what was read into blocks, keep them in memory, and return the first."""
        starts = range(0, max(len(data) - _OVERLAP_BYTES, 1), BLOCK_BYTES)
        for number, at in enumerate(starts, first_number):
            block = data[at : at + BLOCK_BYTES + _OVERLAP_BYTES]
            self._blocks.put((pack_key, number), block, len(block))
        return data[: BLOCK_BYTES + _OVERLAP_BYTES]

    async def stream(self, listed: ListedPack, start: int, end: int) -> AsyncGenerator[bytes, None]:
        """Yield a long range of a pack in pieces, which are not kept in memory."""
        if listed.spent_bytes >= listed.pack.pack_bytes and self._fits_cache(listed):
            self._download_in_background(listed)
        listed.spent_bytes += end - start
        # With this range, half of a small pack has been asked for, so it is worth waiting for all of it.
        is_worth_waiting = listed.pack.pack_bytes <= min(2 * listed.spent_bytes, _AWAITED_BYTES_MAX)
        if is_worth_waiting and self._fits_cache(listed):
            await self._download(listed)
        for at in range(start, end, _STREAM_BYTES):
            length = min(_STREAM_BYTES, end - at)
            yield await self._read_cached(listed, at, length) or await self._get_range(listed, at, length)

    async def read(self, listed: ListedPack, start: int, length: int) -> bytes:
        """Read a short range of a pack, which is not kept in memory."""
        return await self._read_cached(listed, start, length) or await self._read_uncached(
            listed, start, length
        )

    async def repair(self, listed: ListedPack) -> None:
        """Check and if need be download again a pack that read wrongly, and forget what is in memory of it.

        Raises `DamagedPack` if the blob store's copy is at fault.
        """
        self.cache.require_recheck(listed.repository_id, listed.pack.name)
        await self._download(listed)
        listed.forget()

    async def _read_cached(self, listed: ListedPack, start: int, length: int) -> bytes | None:
        local = self.cache.lookup_nowait(listed.repository_id, listed.pack.name)
        data = await self.cache.read_range(listed.stem, start, length)
        if data and not (local and local.in_memory):
            listed.has_blocks_from_disk = True
        return data

    async def _read_uncached(self, listed: ListedPack, start: int, length: int) -> bytes:
        """Read a range that the disk cache lacks, and download the pack once its ranges have cost as much."""
        cost_bytes = length + self.runtime.limits.objects.range_request_bytes
        if listed.pack.pack_bytes <= cost_bytes and self._fits_cache(listed):  # All of it costs no more.
            await self._download(listed)
            data = await self._read_cached(listed, start, length)
            if data:
                return data
        else:
            self._spend(listed, cost_bytes)
        return await self._get_range(listed, start, length)

    def _spend(self, listed: ListedPack, cost_bytes: int) -> None:
        """Count the cost of a range, and start to download the pack if its ranges have cost as much."""
        listed.spent_bytes += cost_bytes
        if listed.spent_bytes >= listed.pack.pack_bytes and self._fits_cache(listed):
            self._download_in_background(listed)

    def _download_in_background(self, listed: ListedPack) -> None:
        """Start to download a pack. Reads by range go on meanwhile, so no reader waits for all of it."""
        if not listed.downloading:
            listed.downloading = True
            self.runtime.tasks.spawn_shared(self._download_quietly(listed))

    def _fits_cache(self, listed: ListedPack) -> bool:
        """Whether a pack would take at most half of the disk cache."""
        return 2 * listed.pack.pack_bytes <= self.runtime.limits.objects.cache_bytes_max

    async def _get_range(self, listed: ListedPack, start: int, length: int) -> bytes:
        async with self._slots.hold():
            return await self._store.read_range(
                blob_part(listed.repository_id, listed.pack, PACK), start, length
            )

    async def _download(self, listed: ListedPack) -> None:
        async with self.cache.pinned(listed.repository_id, [listed.pack], (PACK,)):
            listed.spent_bytes = 0

    async def _download_quietly(self, listed: ListedPack) -> None:
        with suppress(RavennaError):  # A range will meet the same fault, unless it is the disk's.
            await self._download(listed)
        listed.downloading = False
        listed.spent_bytes = 0
