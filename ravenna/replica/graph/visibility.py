"""What one caller may read of a repository.

A token for the repository reads whatever is stored, by its full id, since undo needs retained tips. An
outsider, who may read only because the repository is public, gets just what the published refs reach. To an
outsider, a hidden object must look like one that was never stored.

`reachability/retained.py` has the one case in which objects are hidden from a token too.
"""

from collections.abc import Collection, Container, Mapping, Set

from ravenna.access import Caller
from ravenna.git import refnames
from ravenna.git.lfs import Pointer, pointer_blob_ids
from ravenna.replica.state.repository import Repository


class Visibility:
    """One caller's view of a repository, for the length of a request."""

    __slots__ = ("_repository", "hides_objects", "is_outsider")

    def __init__(self, repository: Repository, is_outsider: bool) -> None:
        self._repository = repository
        self.is_outsider = is_outsider
        self.hides_objects = is_outsider or not repository.state.header.own_objects_only

    @classmethod
    def of(cls, caller: Caller, repository: Repository) -> "Visibility":
        return cls(repository, not caller.opens(repository.state.header))

    def shows_ref(self, name: bytes) -> bool:
        """Whether the caller may know of a ref by this name, at any version."""
        if not self.is_outsider:
            return True
        return refnames.is_published(name) and name in self._repository.state.refs.targets

    async def readable(self, oids: Set[bytes]) -> Set[bytes]:
        """The objects, less those that are hidden. Some that are not stored may be left in."""
        if not self.hides_objects:
            return oids
        reached = await self._repository.reachability.reached(oids)
        if self.is_outsider:
            return reached
        return reached | await self._repository.retained.reached(oids - reached)

    async def hidden_lfs_objects(self, pointers: Collection[Pointer]) -> set[Pointer]:
        if not self.hides_objects:
            return set()
        files = await pointer_files(self._repository, pointers)
        return only_named_outside(files, await self.readable(files.keys()))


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
