"""Completions: the complete packs that stand in for thin ones in a replica's views.

C git cannot follow a delta into another pack. So a view has, in place of the listed thin packs, local
packs that hold their objects together with their bases. A completion is kept for the next view for as long
as every pack that it covers is listed. It therefore never outlives an object that a collection erases.

Thin packs that are new are completed together, since they are mostly each other's bases. But the smallest
of them are soon merged away, and take the completion with them. Those that outlive a completion are
completed again by tier, so that a large pack is not copied anew for each merge of small ones.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ravenna.errors import DataLoss, disk_errors
from ravenna.packs import helper
from ravenna.packs.cache import PackCache, Stamp, stamps
from ravenna.packs.completing import complete_locally
from ravenna.packs.helper import Helpers
from ravenna.packs.local import LocalPack
from ravenna.packs.stored import PARTS
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.runtime import Runtime

_NEW = -1  # in place of a tier


@dataclass(eq=False)
class _Completion:
    """One complete pack, in a scratch folder of its own."""

    folder: Path
    pack: LocalPack
    covers: frozenset[str]  # the names of thin packs
    files: dict[str, Stamp | None]

    @property
    def size_bytes(self) -> int:
        return sum(stamp.size for stamp in self.files.values() if stamp)


class Completions:
    """The completions of one repository, which all of its views share."""

    def __init__(self, follower: Follower, cache: PackCache, helpers: Helpers, runtime: Runtime) -> None:
        self._follower = follower
        self._cache = cache
        self._helpers = helpers
        self._runtime = runtime
        self._kept: list[_Completion] = []
        self._seen: set[str] = set()  # the thin packs of the last view
        self._lock = asyncio.Lock()
        self._in_use = False  # Meanwhile nothing is dropped.
        self._drop_owed = False
        self._closed = False

    @asynccontextmanager
    async def covering(self, listed: Sequence[pb.Pack]) -> AsyncIterator[list[LocalPack]]:
        """Complete packs in place of the thin ones of this manifest, on disk until the block ends."""
        async with self._lock:
            self._in_use = True
            try:
                await self._cover(listed)
                yield [completion.pack for completion in self._kept]
            finally:
                self._in_use = False
                if self._drop_owed or self._closed:
                    self.drop()
                self.drop_stale()

    def drop_stale(self) -> None:
        """Drop those that cover a pack which is no longer listed."""
        state = self._follower.state
        if not self._in_use:
            for completion in list(self._kept):
                if state.header.deleted_ms or not completion.covers <= state.packs.keys():
                    self._remove(completion)

    def drop(self) -> None:
        self._drop_owed = self._in_use
        if not self._in_use:
            for completion in list(self._kept):
                self._remove(completion)

    def close(self) -> None:
        self._closed = True
        self.drop()

    async def _cover(self, listed: Sequence[pb.Pack]) -> None:
        thin = {pack.name: pack for pack in listed if pack.thin}
        for completion in list(self._kept):
            if not (completion.covers <= thin.keys() and await self._is_intact(completion)):
                self._remove(completion)

        covered = {name for completion in self._kept for name in completion.covers}
        groups: defaultdict[int, list[pb.Pack]] = defaultdict(list)
        for name, pack in thin.items():
            if name not in covered:
                groups[pack.tier if name in self._seen else _NEW].append(pack)
        if groups:
            # Bases are found soonest in complete packs, so those come first.
            needed = sorted((pack for pack in listed if pack.name not in covered), key=lambda pack: pack.thin)
            async with self._cache.pinned(self._follower.id, needed, PARTS) as local:
                for tier in sorted(groups, reverse=True):  # The older packs are the bases of the newer.
                    await self._complete(groups[tier], local)
        self._seen = set(thin)

    async def _complete(self, group: list[pb.Pack], local: list[LocalPack]) -> None:
        names = frozenset(pack.name for pack in group)
        thin = [pack for pack in local if pack.name in names]
        others = [completion.pack for completion in reversed(self._kept)]
        others += [pack for pack in local if pack.name not in names]
        folder = self._cache.scratch_path()
        arguments = thin, others, str(folder / folder.name), self._follower.state.header.object_format
        in_thread = self._runtime.to_completion
        try:
            with disk_errors("write to its cache"):
                await in_thread(lambda: folder.mkdir(parents=True))
                if sum(pack.objects for pack in group) <= self._runtime.limits.merge.view_thread_objects_max:
                    pack = await in_thread(complete_locally, *arguments)
                else:
                    pack = await helper.call(self._helpers, complete_locally, *arguments)
                paths = [pack.stem + part for part in PARTS]
                files = dict(zip(paths, await in_thread(stamps, paths), strict=True))
        except BaseException as error:
            self._cache.remove_scratch(folder)
            if isinstance(error, DataLoss):  # The disk may have rotted, so the next try checks every file.
                self._drop_owed = True
                for source in local:
                    self._cache.distrust(self._follower.id, source.name)
            raise
        completion = _Completion(folder, pack, names, files)
        self._kept.append(completion)
        self._cache.share_room(completion.size_bytes)

    async def _is_intact(self, completion: _Completion) -> bool:
        with disk_errors("read its cache"):
            return await self._runtime.threads.run(stamps, completion.files) == list(
                completion.files.values()
            )

    def _remove(self, completion: _Completion) -> None:
        self._kept.remove(completion)
        self._cache.share_room(-completion.size_bytes)
        self._cache.remove_scratch(completion.folder)
