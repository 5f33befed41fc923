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

from ravenna.errors import Unavailable, disk_errors
from ravenna.packs import helper
from ravenna.packs.helper import Helpers
from ravenna.packs.read.local import LocalPack
from ravenna.packs.repack.completing import complete_locally
from ravenna.packs.store.checked import guarded
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.file_stamps import Stamp, stamps
from ravenna.packs.store.rot import FileChecksum, file_checksums
from ravenna.packs.store.stored import PARTS
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.follower import Follower
from ravenna.runtime import Runtime

_NEW = -1  # in place of a tier, for the thin packs that no view has had yet


@dataclass(eq=False)
class _Completion:
    """One complete pack, in a scratch directory of its own."""

    directory: Path
    pack: LocalPack
    covers: frozenset[str]  # the names of thin packs
    files: dict[str, Stamp | None]  # the stamps of its parts when they were written, by path
    checksums: dict[str, FileChecksum]  # likewise

    @property
    def size_bytes(self) -> int:
        """The room that it takes on disk."""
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
        self._drop_pending = False  # All are to be dropped once they are no longer in use.
        self._closed = False

    @asynccontextmanager
    async def covering(self, listed: Sequence[pb.Pack]) -> AsyncIterator[list[LocalPack]]:
        """Provide complete packs in place of the thin ones of this manifest, on disk until the block ends.

        Only one such block runs at a time, so it should do little more than link the files into a view.
        """
        async with self._lock:
            self._in_use = True
            try:
                await self._cover(listed)
                yield [completion.pack for completion in self._kept]
            finally:
                self._in_use = False
                if self._drop_pending or self._closed:
                    self.drop()
                self.drop_stale()

    def checksums(self) -> dict[str, FileChecksum]:
        """The checksums of the files that `covering` is providing, by their names in a view."""
        return {
            completion.pack.name + part: completion.checksums[completion.pack.stem + part]
            for completion in self._kept
            for part in PARTS
        }

    def drop_stale(self) -> None:
        """Drop the completions that cover an unlisted pack, or all of them if the repository is deleted."""
        if self._in_use:  # `covering` calls this again when it ends.
            return
        state = self._follower.state
        for completion in list(self._kept):
            if state.header.deleted_ms or not completion.covers <= state.packs.keys():
                self._remove(completion)

    def drop(self) -> None:
        """Drop every completion: at once, or if they are in use, when that ends."""
        self._drop_pending = self._in_use
        if not self._in_use:
            for completion in list(self._kept):
                self._remove(completion)

    def close(self) -> None:
        """Drop every completion, and keep none that is made later."""
        self._closed = True
        self.drop()

    async def _cover(self, listed: Sequence[pb.Pack]) -> None:
        """Make the kept completions cover exactly the thin packs of this manifest."""
        thin = {pack.name: pack for pack in listed if pack.thin}
        for completion in list(self._kept):
            if not (completion.covers <= thin.keys() and await self._is_intact(completion)):
                self._remove(completion)

        covered = {name for completion in self._kept for name in completion.covers}
        groups: defaultdict[int, list[pb.Pack]] = defaultdict(list)
        for name, pack in thin.items():
            if name not in covered:
                tier = pack.tier if name in self._seen else _NEW
                groups[tier].append(pack)
        if groups:
            # Bases are found soonest in complete packs, so those come first.
            needed = sorted((pack for pack in listed if pack.name not in covered), key=lambda pack: pack.thin)
            async with self._cache.pinned(self._follower.id, needed, PARTS) as local:
                for tier in sorted(groups, reverse=True):  # The older packs are the bases of the newer.
                    await self._complete(groups[tier], local)
        self._seen = set(thin)

    async def _complete(self, group: list[pb.Pack], local: list[LocalPack]) -> None:
        """Make and keep one completion for a group of thin packs. `local` has all that is uncovered."""
        names = frozenset(pack.name for pack in group)
        thin = [pack for pack in local if pack.name in names]
        others = [completion.pack for completion in reversed(self._kept)]
        others += [pack for pack in local if pack.name not in names]
        directory = self._cache.scratch.new_path()
        stem = str(directory / directory.name)  # The random name becomes the pack's name in views.
        arguments = (thin, others, stem, self._follower.state.header.object_format)
        in_thread = self._runtime.run_to_completion
        is_small = sum(pack.objects for pack in group) <= self._runtime.limits.merge.view_thread_objects_max
        try:
            with disk_errors("write to its cache"):
                await in_thread(lambda: directory.mkdir(parents=True))
                # Rot in their indexes would be copied into the completion, where no check could find it.
                async with guarded(self._cache, self._follower.id, group, PARTS):
                    if is_small:
                        pack = await in_thread(complete_locally, *arguments)
                    else:
                        pack = await helper.call(self._helpers, complete_locally, *arguments)
                paths = [pack.stem + part for part in PARTS]
                files = dict(zip(paths, await in_thread(stamps, paths), strict=True))
                checksums = await in_thread(file_checksums, paths)
        except BaseException as error:
            self._cache.scratch.remove(directory)
            # The disk may be at fault, so the next try checks every file.
            if isinstance(error, Exception) and not isinstance(error, Unavailable):
                self._drop_pending = True
                for source in local:
                    self._cache.require_recheck(self._follower.id, source.name)
            raise
        completion = _Completion(directory, pack, names, files, checksums)
        self._kept.append(completion)
        self._cache.count_external_bytes(completion.size_bytes)

    async def _is_intact(self, completion: _Completion) -> bool:
        """Whether its files are as they were written. The cache may be wiped at any time."""
        with disk_errors("read its cache"):
            current = await self._runtime.threads.run(stamps, completion.files)
        return current == list(completion.files.values())

    def _remove(self, completion: _Completion) -> None:
        self._kept.remove(completion)
        self._cache.count_external_bytes(-completion.size_bytes)
        self._cache.scratch.remove(completion.directory)
