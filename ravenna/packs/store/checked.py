"""Run jobs that believe what a cached index says, so that no rot in it reaches their results.

A rotted row would hide an object, or give it another id, place or type, and the job would not notice. So
what the job reads is checked twice: before, since a damaged index can keep a job busy for minutes, and after,
since a bit can flip in between. The caller must keep nothing of the result until the second check has passed.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, TypeVar

from ravenna.errors import disk_errors
from ravenna.git.hashes import ObjectFormat
from ravenna.packs.read.local import KINDS, LocalPack
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.file_stamps import Stamp, any_replaced, stamps_by_path
from ravenna.packs.store.rot import CacheDamaged, FileChecksum, damaged_files, within_budget
from ravenna.packs.store.stored import blob_part
from ravenna.proto import records_pb2 as pb

T = TypeVar("T")


class SoughtRows(NamedTuple):
    """The rows of the indexes that a job reads: those whose oids start with certain bytes."""

    first_bytes: Callable[[pb.Pack], Iterable[int]]
    format: ObjectFormat


class _Checks:
    """The checks of some pinned packs, around one job. Each blocks, and raises `CacheDamaged`."""

    def __init__(
        self,
        cache: PackCache,
        repository_id: str,
        pinned: Iterable[tuple[pb.Pack, LocalPack]],
        parts: Sequence[str],
        rows: SoughtRows | None = None,
    ) -> None:
        self._cache = cache
        self._on_disk = [(pack, local) for pack, local in pinned if not local.in_memory]
        self._with_kinds = KINDS in parts
        self._rows = rows
        self._files: dict[str, FileChecksum] = {}
        for pack, local in self._on_disk:
            for part in parts:
                stored = blob_part(repository_id, pack, part)
                self._files[local.stem + part] = FileChecksum(stored.length, stored.crc32)
        self._opened: dict[str, Stamp | None] = {}

    def before(self) -> None:
        """Check the files before the job opens them."""
        self._opened = stamps_by_path(self._files)
        self._check(self._cache.runtime.limits.objects.job_rot_check_bytes_max)

    def after(self) -> None:
        """Check them again. Another job may have met the damage first, and had the file replaced."""
        self._check(pack_bytes_max=0)
        if any_replaced(self._opened):
            raise CacheDamaged

    def _check(self, pack_bytes_max: int) -> None:
        size_bytes = sum(file.size_bytes for file in self._files.values())
        if self._rows and size_bytes > self._cache.runtime.limits.objects.job_rot_check_bytes_max:
            for pack, local in self._on_disk:
                first_bytes = set(self._rows.first_bytes(pack))
                self._cache.rows.check(pack, local, first_bytes, self._rows.format, self._with_kinds)
        elif damaged_files(within_budget(self._files, pack_bytes_max)):
            raise CacheDamaged


async def search(
    cache: PackCache,
    repository_id: str,
    packs: Sequence[pb.Pack],
    parts: Sequence[str],
    job: Callable[[list[LocalPack]], T],
    rows: SoughtRows | None = None,
) -> T:
    """Run a job on the packs' indexes or kinds, in a thread. If it meets rot, it runs again on new files.

    With `rows`, the job reads only those, and the cost of the checks does not grow with the indexes.
    """

    def run_checked(local_packs: list[LocalPack]) -> T:
        checks = _Checks(cache, repository_id, zip(packs, local_packs, strict=True), parts, rows)
        checks.before()
        result = job(local_packs)
        checks.after()
        return result

    async def attempt() -> T:
        async with cache.pinned(repository_id, packs, parts) as local_packs:
            with disk_errors("read its cache"):
                return await cache.runtime.threads.run(run_checked, local_packs)

    try:
        return await attempt()
    except CacheDamaged:  # The cache no longer trusts those files.
        return await attempt()


@asynccontextmanager
async def guarded(
    cache: PackCache,
    repository_id: str,
    packs: Sequence[pb.Pack],
    parts: Sequence[str],
    on_disk: bool = False,
) -> AsyncIterator[list[LocalPack]]:
    """Like `PackCache.pinned`, but the end of the block raises `CacheDamaged` if an index has rotted."""
    pinned = partial(cache.pinned, repository_id, packs, parts, on_disk)

    async def run(check: Callable[[], None]) -> None:
        with disk_errors("read its cache"):
            await cache.runtime.threads.run(check)

    for is_last_try in False, True:
        has_begun = False
        try:
            async with pinned() as local_packs:
                checks = _Checks(cache, repository_id, zip(packs, local_packs, strict=True), parts)
                await run(checks.before)
                has_begun = True
                yield local_packs
                await run(checks.after)
                return
        except CacheDamaged:
            if has_begun or is_last_try:
                raise
