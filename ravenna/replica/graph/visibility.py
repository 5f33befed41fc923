"""What one caller may read of a repository.

A token for the repository reads whatever is stored, by its full id, since undo needs retained tips. An
outsider, who may read only because the repository is public, gets just what the published refs reach. To an
outsider, a hidden object must look like one that was never stored.

`reachability/retained.py` has the one case in which objects are hidden from a token too.
"""

from collections.abc import Collection, Container, Mapping, Set
from typing import Any, NamedTuple

from ravenna.access import Caller
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.git import refnames
from ravenna.git.lfs import Pointer, pointer_blob_ids
from ravenna.git.process import Git
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.reachability.check import Reachability
from ravenna.replica.graph.reachability.retained import Retained
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class _Checks(NamedTuple):
    """The two checks of one repository, which all of its callers share."""

    reachability: Reachability
    retained: Retained


class Visibility:
    """One caller's view of a repository, for the length of a request."""

    __slots__ = ("_checks", "_repository", "hides_objects", "is_outsider")

    def __init__(self, repository: Repository, checks: PerRepository[_Checks], is_outsider: bool) -> None:
        self._repository = repository
        self._checks = checks
        self.is_outsider = is_outsider
        self.hides_objects = is_outsider or not repository.state.header.own_objects_only

    @property
    def reachability(self) -> Reachability:
        """Tells what the published refs reach, which is the same for every caller."""
        return self._checks(self._repository).reachability

    def shows_ref(self, name: bytes) -> bool:
        """Whether the caller may know of a ref by this name, at any version."""
        if not self.is_outsider:
            return True
        return refnames.is_published(name) and name in self._repository.state.refs.targets

    async def readable(self, oids: Set[bytes]) -> Set[bytes]:
        """The objects, less those that are hidden. Some that are not stored may be left in."""
        if not self.hides_objects:
            return oids
        reached = await self.reachability.reached(oids)
        if self.is_outsider:
            return reached
        return reached | await self._checks(self._repository).retained.reached(oids - reached)

    async def hidden_lfs_objects(self, pointers: Collection[Pointer]) -> set[Pointer]:
        if not self.hides_objects:
            return set()
        files = await pointer_files(self._repository, pointers)
        return only_named_outside(files, await self.readable(files.keys()))


class VisibilityPolicy:
    """Gives each request its `Visibility`, and bounds what the checks behind them cost the replica."""

    def __init__(self, refcas: RefCas, git: Git, runtime: Runtime) -> None:
        limits = runtime.limits
        self._refcas = refcas
        self._git = git
        self._runtime = runtime
        self._indexes: LruCache[Any, Any] = LruCache.of_bytes(
            limits.reachability.reach_memory_bytes_max, items_min=2
        )  # by repository id
        self._listings = FairSemaphore(
            limits.reachability.reach_listings_max, limits.node.slot_wait_seconds, "reads by id"
        )
        self._checks = PerRepository(self._new_checks)

    def of(self, caller: Caller, repository: Repository) -> Visibility:
        """What this caller may read."""
        is_outsider = not caller.opens(repository.state.header)
        return Visibility(repository, self._checks, is_outsider)

    def of_any_token(self, repository: Repository) -> Visibility:
        """What a caller with a token for the repository may read."""
        return Visibility(repository, self._checks, is_outsider=False)

    def _new_checks(self, repository: Repository) -> _Checks:
        locator = repository.locator
        views = repository.views
        reachability = Reachability(locator, views, self._indexes, self._listings, self._git, self._runtime)
        repository.ref_listeners.append(reachability.refs_changed)
        retained = Retained(
            locator, views, self._indexes, self._listings, self._refcas, self._git, self._runtime
        )
        return _Checks(reachability, retained)


async def pointer_files(repository: Repository, pointers: Collection[Pointer]) -> dict[bytes, Pointer]:
    """The blobs that name any of these LFS objects: those that are stored, and those of an orphan.

    A collection has taken an orphan's blob, and the object is still deleted work until it is erased too.
    """
    runtime = repository.locator.ranges.runtime
    files = await runtime.threads.run(pointer_blob_ids, pointers, repository.format)
    stored = await repository.objects.find(set(files))
    orphans: set[str] = set()
    # Second, because a collection lists the orphans before it takes their blobs. Mostly there is no need.
    if set(pointers) != {files[oid] for oid in stored}:
        orphans = orphans.union(*(await repository.lfs_orphans.read()).values())
    return {oid: pointer for oid, pointer in files.items() if oid in stored or pointer.oid in orphans}


def only_named_outside(files: Mapping[bytes, Pointer], reached: Container[bytes]) -> set[Pointer]:
    """The LFS objects that these files name, and none that is reached does.

    An object that no file names is not deleted work: the repository may be another's LFS store.
    """
    return set(files.values()) - {pointer for oid, pointer in files.items() if oid in reached}
