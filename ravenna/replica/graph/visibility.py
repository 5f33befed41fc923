"""What one caller may read of a repository.

A token for the repository reads whatever is stored, by its full id, since undo needs retained tips. An
outsider, who may read only because the repository is public, gets just what the published refs reach. To an
outsider, a hidden object must look like one that was never stored.

Objects are hidden from a token too in two cases, which `reachability/retained.py` and `bans.py` have.
"""

from collections.abc import Collection, Set
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.blob import BlobStore
from ravenna.git import refnames
from ravenna.git.lfs import Pointer, pointer_blob_ids
from ravenna.git.process import Git
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.bans import banned_lfs_oids
from ravenna.refcas.interface import RefCas
from ravenna.replica.graph.bans import BanCheck
from ravenna.replica.graph.reachability.check import Reachability
from ravenna.replica.graph.reachability.indexes import IndexCache
from ravenna.replica.graph.reachability.retained import RetainedReachability
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class _ReachabilityChecks(NamedTuple):
    """The checks of one repository, which all of its callers share."""

    published: Reachability
    retained: RetainedReachability
    bans: BanCheck


class Visibility:
    """Tells which refs and objects of a repository one caller may read, for the length of a request."""

    __slots__ = ("_checks_of", "_needs_reach", "_repository", "hides_objects", "is_outsider")

    def __init__(
        self, repository: Repository, checks_of: PerRepository[_ReachabilityChecks], is_outsider: bool
    ) -> None:
        self._repository = repository
        self._checks_of = checks_of  # They are created at first use, which most requests never come to.
        self.is_outsider = is_outsider
        header = repository.state.header
        self._needs_reach = is_outsider or not header.own_objects_only  # Being stored is not enough.
        # False if the caller may read every object that is stored.
        self.hides_objects = self._needs_reach or bool(header.bans)

    @property
    def reachability(self) -> Reachability:
        """The check of what the published refs reach, which is the same for every caller."""
        return self._checks_of(self._repository).published

    def shows_ref(self, name: bytes) -> bool:
        """Tell whether the caller may know of a ref by this name, at any version.

        An outsider may know only of the published refs that exist now.
        """
        if not self.is_outsider:
            return True
        return refnames.is_published(name) and name in self._repository.state.refs.targets

    async def readable(self, oids: Set[bytes]) -> Set[bytes]:
        """Return the objects, less those that are hidden. Some that are not stored may be left in."""
        if not self.hides_objects:
            return oids
        if self.is_outsider:
            return await self.reachability.reached(oids)
        checks = self._checks_of(self._repository)
        if self._repository.state.header.bans:
            oids = oids - (await checks.bans.unreadable(oids)).keys()
        if not self._needs_reach:
            return oids
        reached = await self.reachability.reached(oids)
        return reached | await checks.retained.reached(oids - reached)

    async def ban_that_hides(self, oid: bytes) -> pb.Ban | None:
        """Return the ban for which an object is hidden, if there is one and the caller may know of it."""
        if self.is_outsider or not self._repository.state.header.bans:
            return None
        return (await self._checks_of(self._repository).bans.unreadable({oid})).get(oid)

    async def hidden_lfs_objects(self, pointers: Collection[Pointer]) -> set[Pointer]:
        """Return those of the LFS objects that are banned, or have pointer files which are all hidden.

        An object that no file names is not deleted work: the repository may be another's LFS store.
        """
        if not self.hides_objects:
            return set()
        banned_oids = banned_lfs_oids(self._repository.state.header)
        banned = {pointer for pointer in pointers if pointer.oid in banned_oids}
        if not self._needs_reach:
            return banned
        pointer_files = await _find_pointer_files(self._repository, pointers)
        readable_files = await self.readable(pointer_files.keys())
        readable_objects = {pointer for oid, pointer in pointer_files.items() if oid in readable_files}
        return banned | (set(pointer_files.values()) - readable_objects)


class VisibilityPolicy:
    """Gives each request its `Visibility`, and bounds what the checks behind them cost the replica."""

    def __init__(self, refcas: RefCas, blobs: BlobStore, git: Git, runtime: Runtime) -> None:
        self._blobs = blobs
        self._refcas = refcas
        self._git = git
        self._runtime = runtime
        self._indexes = IndexCache(runtime.limits)
        self._checks_of = PerRepository(self._new_checks)

    def for_caller(self, caller: Caller, repository: Repository) -> Visibility:
        """Return what this caller may read, given that it may open the repository at all."""
        is_outsider = not caller.covers_repository(repository.state.header)
        return Visibility(repository, self._checks_of, is_outsider)

    def for_any_token(self, repository: Repository) -> Visibility:
        """Return what a caller with a token for the repository may read."""
        return Visibility(repository, self._checks_of, is_outsider=False)

    def ban_check(self, repository: Repository) -> BanCheck:
        """Return the check of a repository's bans, which its reads and its writes share."""
        return self._checks_of(repository).bans

    def _new_checks(self, repository: Repository) -> _ReachabilityChecks:
        locator = repository.locator
        views = repository.views
        published = Reachability(locator, views, self._indexes, self._git, self._runtime)
        repository.ref_listeners.append(published.refs_changed)
        retained = RetainedReachability(locator, views, self._indexes, self._refcas, self._git, self._runtime)
        lfs = LfsObjects(repository.id, self._blobs, self._runtime)
        bans = BanCheck(repository, published, lfs, self._git, self._runtime)
        return _ReachabilityChecks(published, retained, bans)


async def _find_pointer_files(repository: Repository, pointers: Collection[Pointer]) -> dict[bytes, Pointer]:
    """Return the pointer files of these LFS objects, by blob oid: those that are stored, and an orphan's.

    A collection has erased an orphan's pointer file, but the object is deleted work until it is erased too.
    """
    runtime = repository.locator.ranges.runtime
    possible_files = await runtime.threads.run(pointer_blob_ids, pointers, repository.format)
    stored_files = await repository.objects.find(set(possible_files))
    # The orphans are read second, because a collection lists them before it erases their pointer files.
    # Mostly every object has a stored pointer file, and then there is no need.
    orphans: set[str] = set()
    if set(pointers) != {possible_files[oid] for oid in stored_files}:
        orphan_lists = await repository.lfs_orphans.read()
        orphans.update(*orphan_lists.values())
    return {
        oid: pointer
        for oid, pointer in possible_files.items()
        if oid in stored_files or pointer.oid in orphans
    }
