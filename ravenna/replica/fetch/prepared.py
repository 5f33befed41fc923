"""Prepared packs: the pack of an earlier clone, from which that of a later tip is made with little work.

Design note

The response cache does little for the clones of a branch that keeps moving, since each asks for another
tip. Yet they differ by only a few commits. So when a clone needs C git, Git writes its pack to a file, and
that pack with its index is kept as a *prepared pack*. A later clone is then the prepared pack's entries,
copied as they are, followed by the few objects that it lacks. `pack_sources.py` does that, and this module
keeps the packs.

A client must get nothing that it did not ask for. So a prepared pack serves only clones of its own
`CloneShape`, and a full clone uses it only if its wants reach all of the pack's. A shallow clone gets just
the part of it that its own trees reach. The shape holds the cache epoch, so no prepared pack brings back a
collected object.

A prepared pack may be evicted while it is being sent, so its files are reference-counted. The cache counts as
one user, and each clone that reads it as another.

Some clones gain nothing from this, such as those whose pack is too large to keep. That is remembered, and
similar clones then go straight to C git.
"""

import asyncio
import os
import sys
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

from ravenna.concurrency.lru import LruCache
from ravenna.errors import Unavailable, disk_errors
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.packs import helper
from ravenna.packs.helper import Helpers
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.repack import copying
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.rot import CacheDamaged, FileChecksum, damaged_files, file_checksums
from ravenna.packs.store.stored import NewPack
from ravenna.replica.fetch.spool import read_exactly
from ravenna.replica.state.repository import CacheEpoch
from ravenna.runtime import Runtime
from ravenna.units import MIB

_PIECE_BYTES = 2 * MIB
_NOT_WORTH_PREPARING_BYTES = 1 * MIB  # of memory, for remembering such clones
_THREAD_OBJECTS_MAX = 20_000  # A part of a larger pack is copied by a helper process.


class CloneShape(NamedTuple):
    """All that decides a clone's pack but its wants. Clones of one shape can share prepared packs."""

    repository_id: str
    cache_epoch: CacheEpoch
    depth: int  # zero for a full clone
    filter: bytes
    tags_digest: bytes  # empty unless the pack is to include the tags


class SimilarClones(NamedTuple):
    """Clones so alike that if a prepared pack is of no use to one, it is of none to the others."""

    shape: CloneShape
    tags_digest: bytes | None  # A shallow clone's shape lacks this.
    wants_magnitude: int  # the bit length of the number of wants


@dataclass(eq=False)
class PreparedPack:
    """The pack that C git has made for one clone, in a scratch directory of its own."""

    shape: CloneShape
    wants: frozenset[bytes]
    pack: LocalPack
    index: PackIndex  # in memory
    checksums: dict[str, FileChecksum]  # by path, of each file as it was written
    users: int = 0  # The files are removed when this falls to zero.

    def size_bytes(self, suffix: str = "") -> int:
        """Return the size of its files, or only of the one with this suffix."""
        return sum(file.size_bytes for path, file in self.checksums.items() if path.endswith(suffix))


class PreparedPacks:
    """The prepared packs of all of a replica's repositories. The least recently used are evicted first."""

    def __init__(self, cache: PackCache, helpers: Helpers, runtime: Runtime) -> None:
        self._cache = cache
        self._helpers = helpers
        self._runtime = runtime
        # By the pack's stem. This only keeps the order: `add` evicts, since it has four bounds to keep.
        self._packs: LruCache[str, PreparedPack] = LruCache(sys.maxsize)
        self._not_worth_preparing: LruCache[SimilarClones, bool] = LruCache.of_bytes(
            _NOT_WORTH_PREPARING_BYTES
        )
        self._locks: WeakValueDictionary[CloneShape, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def preparing(self, shape: CloneShape) -> AsyncIterator[None]:
        """Hold this while making a pack, so that clones of later tips wait for it and make none of their own.

        It only saves work, so after a long wait the block runs all the same.
        """
        lock = self._locks.setdefault(shape, asyncio.Lock())
        is_held = False
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.responses.prepared_wait_seconds):
                is_held = await lock.acquire()
        try:
            yield
        finally:
            if is_held:
                lock.release()

    def best_first(self, shape: CloneShape, wants: frozenset[bytes]) -> list[PreparedPack]:
        """Return the packs of a shape, by how little their wants differ from these, and then by last use."""
        most_recent_first = reversed(self._packs_of(shape))
        return sorted(most_recent_first, key=lambda prepared: len(prepared.wants ^ wants))

    def is_not_worth_preparing(self, clones: SimilarClones) -> bool:
        """Whether a pack that was prepared for one of these clones has proved useless."""
        return bool(self._not_worth_preparing.get(clones))

    def note_not_worth_preparing(self, clones: SimilarClones) -> None:
        """Remember that a pack for one of these clones could not be kept, or could not be used."""
        self._not_worth_preparing.put(clones, True, weight=0)  # Only the cache's overhead counts.

    async def load(
        self, shape: CloneShape, wants: frozenset[bytes], stem: str, format: ObjectFormat
    ) -> PreparedPack:
        """Open a pack that Git has written alone in a scratch directory. It has no user yet."""
        pack = LocalPack("", stem)

        def read() -> PreparedPack:
            paths = [stem + PACK, stem + INDEX]
            index = PackIndex(Path(stem + INDEX).read_bytes(), format)
            if shape.depth:  # Copying a part of the pack needs each object's type.
                copying.write_kinds(pack, format.name)
                paths.append(stem + KINDS)
            return PreparedPack(shape, wants, pack, index, file_checksums(paths))

        with disk_errors("write to its cache"):
            return await self._runtime.run_to_completion(read)

    def add(self, prepared: PreparedPack) -> bool:
        """Keep a pack for later clones, and evict others to make room. False if it alone is too large."""
        if not self._fit([prepared]):
            return False
        self._packs.put(prepared.pack.stem, prepared)
        prepared.users += 1
        self._cache.count_external_bytes(prepared.size_bytes())

        alike_max = self._runtime.limits.responses.prepared_packs_alike_max
        for older in self._packs_of(prepared.shape)[:-alike_max]:
            self._drop(older)
        while not self._fit(self._packs.values()):
            least_recently_used = self._packs.values()[0]
            self._drop(least_recently_used)
        return True

    @contextmanager
    def using(self, prepared: PreparedPack) -> Iterator[None]:
        """Keep a pack's files for the length of a block, even if the pack is dropped meanwhile."""
        prepared.users += 1
        try:
            yield
        finally:
            self._release(prepared)

    async def is_intact(self, prepared: PreparedPack) -> bool:
        """Whether a pack's files hold what was written. If not, the pack is dropped.

        This reads all of them, which costs less than the clone that follows.
        """
        files = prepared.checksums
        if await self._runtime.threads.run(
            lambda: all(map(os.path.exists, files)) and not damaged_files(files)
        ):
            return True
        self._drop(prepared)
        return False

    @asynccontextmanager
    async def entries(
        self, prepared: PreparedPack, roots: set[bytes] | None, format: ObjectFormat
    ) -> AsyncIterator[tuple[int, AsyncGenerator[bytes, None]]]:
        """Give the count and a stream of a pack's entries; with `roots`, only of those that they reach.

        The entries must come first in a pack, since deltas among them name their bases by distance.
        """
        self._packs.get(prepared.pack.stem)  # This counts as a use.
        directory = self._cache.scratch.new_path()
        try:
            with disk_errors("write to its cache"):
                if roots is None:
                    object_count = prepared.index.count
                    path = Path(prepared.pack.stem + PACK)
                    crc32 = prepared.checksums[str(path)].crc32
                else:
                    part = await self._copy_reached(prepared, roots, directory, format)
                    object_count = part.description.objects
                    path = cast(Path, part.parts[PACK])
                    crc32 = part.description.pack_crc32
                file = await self._runtime.run_to_completion(path.open, "rb")
            with file:
                yield object_count, self._read_entries(prepared, file.fileno(), crc32, format)
        finally:
            if roots is not None:
                self._cache.scratch.remove(directory)

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop a repository's prepared packs, but for those of this cache epoch."""
        for prepared in self._packs.values():
            if prepared.shape.repository_id == repository_id and prepared.shape.cache_epoch != cache_epoch:
                self._drop(prepared)

    def repositories(self) -> Iterable[str]:
        """Return no ids: prepared packs are in scratch space, which does not outlive the process."""
        return ()

    def distrust(self) -> None:
        """Drop every prepared pack. They are checked at each use, but a fresh one also packs tighter."""
        self.drop_all()

    def drop_all(self) -> None:
        """Drop every prepared pack, and forget which clones were not worth one."""
        self._not_worth_preparing.clear()
        for prepared in self._packs.values():
            self._drop(prepared)

    def _packs_of(self, shape: CloneShape) -> list[PreparedPack]:
        """The packs of a shape, least recently used first."""
        return [prepared for prepared in self._packs.values() if prepared.shape == shape]

    def _fit(self, packs: Sequence[PreparedPack]) -> bool:
        """Whether these packs together are within the bounds on their number, on disk and on memory."""
        limits = self._runtime.limits
        return (
            len(packs) <= limits.responses.prepared_packs_max
            and sum(prepared.size_bytes() for prepared in packs) <= limits.response_cache_bytes_max
            and sum(prepared.size_bytes(INDEX) for prepared in packs)
            <= limits.responses.prepared_index_bytes_max
        )

    async def _copy_reached(
        self, prepared: PreparedPack, roots: set[bytes], directory: Path, format: ObjectFormat
    ) -> NewPack:
        """Copy what the roots reach in a prepared pack to a pack of its own, in a new directory."""
        await self._runtime.run_to_completion(lambda: directory.mkdir(parents=True))
        arguments = (prepared.pack, roots, str(directory / "part"), format.name)
        if prepared.index.count <= _THREAD_OBJECTS_MAX:
            return await self._runtime.run_to_completion(copying.copy_reached, *arguments)
        return await helper.call(self._helpers, copying.copy_reached, *arguments)

    async def _read_entries(
        self, prepared: PreparedPack, descriptor: int, crc32: int, format: ObjectFormat
    ) -> AsyncGenerator[bytes, None]:
        """Stream a pack file without its header and its trailer. Raises `CacheDamaged` at the end.

        A bit may flip while a long clone is made, and the response must then not be cached.
        """
        status = await self._runtime.run_to_completion(os.fstat, descriptor)
        end = status.st_size - format.oid_bytes
        if end < PACK_HEADER_BYTES:
            raise Unavailable("the server's cache was cut short; try again")
        seen_crc32 = 0

        def read_entries_from(offset: int) -> bytes:
            nonlocal seen_crc32
            piece = read_exactly(descriptor, offset, min(_PIECE_BYTES, status.st_size - offset))
            seen_crc32 = zlib.crc32(piece, seen_crc32)
            return piece[max(PACK_HEADER_BYTES - offset, 0) : max(end - offset, 0)]

        for offset in range(0, status.st_size, _PIECE_BYTES):
            yield await self._runtime.run_to_completion(read_entries_from, offset)
        if seen_crc32 != crc32:
            self._drop(prepared)
            raise CacheDamaged

    def _drop(self, prepared: PreparedPack) -> None:
        """Take a pack out of the cache, if it is there."""
        if self._packs.pop(prepared.pack.stem):
            self._cache.count_external_bytes(-prepared.size_bytes())
            self._release(prepared)

    def _release(self, prepared: PreparedPack) -> None:
        prepared.users -= 1
        if not prepared.users:
            self._cache.scratch.remove(Path(prepared.pack.stem).parent)
