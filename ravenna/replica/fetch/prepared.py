"""Prepared views: the pack of an earlier clone, from which that of a later tip is made with little work."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from ravenna.concurrency.lru import LruCache
from ravenna.errors import Unavailable, disk_errors
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex
from ravenna.limits import MIB
from ravenna.packs import copying, helper
from ravenna.packs.cache import PackCache, Stamp, stamps
from ravenna.packs.helper import Helpers
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.replica.fetch.spool import read_exactly
from ravenna.replica.state.repository import CacheEpoch
from ravenna.runtime import Runtime

_PIECE_BYTES = 2 * MIB
_FUTILE_BYTES = 1 * MIB
_THREAD_OBJECTS_MAX = 20_000  # A larger view is cut by a helper process.


class CloneKind(NamedTuple):
    """Clones that differ only in their tips."""

    repository_id: str
    cache_epoch: CacheEpoch
    depth: int
    filter: bytes
    tags: bytes  # their digest, if the pack is to include them


@dataclass(eq=False)
class PreparedView:
    family: CloneKind
    wants: frozenset[bytes]
    pack: LocalPack
    index: PackIndex
    files: dict[str, Stamp | None]
    users: int = 0

    def size_bytes(self, *parts: str) -> int:
        return sum(seen.size for path, seen in self.files.items() if seen and path.endswith(parts or ""))


class PreparedViews:
    """Of all repositories. The least recently used go first."""

    def __init__(self, cache: PackCache, helpers: Helpers, runtime: Runtime) -> None:
        self._cache = cache
        self._helpers = helpers
        self._runtime = runtime
        self._views: OrderedDict[PreparedView, None] = OrderedDict()
        self.futile: LruCache[Any, Any] = LruCache.of_bytes(
            _FUTILE_BYTES
        )  # the kinds of clone for which a view proved useless
        self._locks: WeakValueDictionary[CloneKind, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, family: CloneKind) -> AsyncIterator[None]:
        """Held while a view is made, so that clones of later tips wait for it and make none of their own. It
        is only a courtesy: after a long wait the block runs all the same."""
        lock, held = self._locks.setdefault(family, asyncio.Lock()), False
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.responses.prepared_wait_seconds):
                held = await lock.acquire()
        try:
            yield
        finally:
            if held:
                lock.release()

    def likeliest(self, family: CloneKind, wants: frozenset[bytes]) -> list[PreparedView]:
        alike = [view for view in reversed(self._views) if view.family == family]
        return sorted(alike, key=lambda view: len(view.wants ^ wants))

    async def describe(
        self, family: CloneKind, wants: frozenset[bytes], stem: str, format: ObjectFormat
    ) -> PreparedView:
        """A pack that git has written, alone in a scratch folder."""
        pack = LocalPack("", stem)

        def read() -> PreparedView:
            paths = [stem + part for part in (PACK, INDEX, *[KINDS] * bool(family.depth))]
            index = PackIndex(Path(stem + INDEX).read_bytes(), format)
            if family.depth:
                copying.write_kinds(pack, format.name)
            return PreparedView(family, wants, pack, index, dict(zip(paths, stamps(paths), strict=True)))

        with disk_errors("write to its cache"):
            return await self._runtime.to_completion(read)

    def add(self, view: PreparedView) -> bool:
        """False if it is too large to keep."""
        limits = self._runtime.limits

        def fit(views: list[PreparedView]) -> bool:
            return (
                len(views) <= limits.responses.prepared_views_max
                and sum(each.size_bytes() for each in views) <= limits.response_cache_bytes_max
                and sum(each.size_bytes(INDEX) for each in views) <= limits.responses.prepared_index_bytes_max
            )

        if fits := fit([view]):
            self._views[view], view.users = None, view.users + 1
            self._cache.share_room(view.size_bytes())
            for old in [each for each in self._views if each.family == view.family][
                : -limits.responses.prepared_views_alike_max
            ]:
                self.drop(old)
            while not fit(list(self._views)):
                self.drop(next(iter(self._views)))
        return fits

    @contextmanager
    def using(self, view: PreparedView) -> Iterator[None]:
        """Its files go once it has been dropped and its last user has ended."""
        view.users += 1
        try:
            yield
        finally:
            self._release(view)

    async def is_intact(self, view: PreparedView) -> bool:
        with disk_errors("read its cache"):
            if await self._runtime.threads.run(stamps, view.files) == list(view.files.values()):
                return True
        self.drop(view)
        return False

    @asynccontextmanager
    async def entries(
        self, view: PreparedView, roots: set[bytes] | None, format: ObjectFormat
    ) -> AsyncIterator[tuple[int, AsyncGenerator[bytes, None]]]:
        """How many objects the view has, or these roots reach in it, and their entries. These must come first
        in a pack, since deltas among them name their bases by distance."""
        if view in self._views:
            self._views.move_to_end(view)
        folder, run = self._cache.scratch_path(), self._runtime.to_completion
        try:
            with disk_errors("write to its cache"):
                count, path = view.index.count, Path(view.pack.stem + PACK)
                if roots is not None:
                    await run(lambda: folder.mkdir(parents=True))
                    job = view.pack, roots, str(folder / "part"), format.name
                    if count <= _THREAD_OBJECTS_MAX:
                        part = await run(copying.copy_reached, *job)
                    else:
                        part = await helper.call(self._helpers, copying.copy_reached, *job)
                    count, path = part.description.objects, cast(Path, part.parts[PACK])
                file = await run(path.open, "rb")
            with file:
                yield count, self._read(file.fileno(), format)
        finally:
            if roots is not None:
                self._cache.remove_scratch(folder)

    def drop(self, view: PreparedView) -> None:
        if view in self._views:
            del self._views[view]
            self._cache.share_room(-view.size_bytes())
            self._release(view)

    def retain(self, repository_id: str, cache_epoch: CacheEpoch | None) -> None:
        """Drop a repository's views but for those of this cache_epoch."""
        for view in list(self._views):
            if view.family.repository_id == repository_id and view.family.cache_epoch != cache_epoch:
                self.drop(view)

    def repositories(self) -> Iterable[str]:
        """None: views are in scratch space, which does not outlive the process."""
        return ()

    def distrust(self) -> None:
        """A view cannot be checked again, so all go."""
        self.drop_all()

    def drop_all(self) -> None:
        self.futile = LruCache.of_bytes(_FUTILE_BYTES)
        for view in list(self._views):
            self.drop(view)

    async def _read(self, descriptor: int, format: ObjectFormat) -> AsyncGenerator[bytes, None]:
        end = (await self._runtime.to_completion(os.fstat, descriptor)).st_size - format.oid_bytes
        if end < PACK_HEADER_BYTES:
            raise Unavailable("the server's cache was cut short; try again")
        for at in range(PACK_HEADER_BYTES, end, _PIECE_BYTES):
            yield await self._runtime.to_completion(read_exactly, descriptor, at, min(_PIECE_BYTES, end - at))

    def _release(self, view: PreparedView) -> None:
        view.users -= 1
        if not view.users:
            self._cache.remove_scratch(Path(view.pack.stem).parent)
