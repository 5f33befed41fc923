"""Find the other repositories that hold a copy of an object, such as the forks of one that purges it.

Nothing records which repository is a fork of which, and an object also travels by way of a clone and a push.
So this looks into every repository, deleted ones too, and a result never rests on a guess. A look costs one
read of the repository's state, and one or two small reads of each pack's index.

The search is bounded in time. It starts with the repositories of the same owner, and says if it was cut
short.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, RavennaError
from ravenna.git import packindex
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.store.stored import pack_key
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime

_PAGE_ROWS = 256
_REPOSITORIES_AT_ONCE = 8
_PACKS_AT_ONCE = 4


class ListedRepository(NamedTuple):
    """A repository as the catalog lists it."""

    name: str
    id: str
    is_deleted: bool  # It can still be put back, and so keeps its objects.


@dataclass
class Copies:
    """The result of a search for one object."""

    holders: list[ListedRepository] = field(default_factory=list)  # They store it, in a ref's reach or not.
    unreadable: list[ListedRepository] = field(default_factory=list)  # These may hold it too.
    searched: int = 0  # how many repositories
    is_complete: bool = False  # False if the time ran out first

    def describe(self) -> list[str]:
        """Put the result into lines for the user. There is none if no other repository holds the object."""
        lines = [f"{_label(holder)} holds it too" for holder in self.holders]
        lines += [f"{_label(other)} could not be searched, and may hold it" for other in self.unreadable]
        if self.is_complete:
            return lines
        # This comes first, since a long list is cut.
        return [f"only {self.searched} other repositories were searched in time; more may hold it", *lines]


async def find_copies(
    oid: bytes,
    lfs: bool,
    source: pb.Header,
    refcas: RefCas,
    blobs: BlobStore,
    runtime: Runtime,
    may_see: Callable[[ListedRepository], bool] = lambda _: True,
) -> Copies:
    """Search all repositories but `source` for a Git object, or with `lfs` for an LFS object.

    Call it once the object is banned in `source`, since from then on no new fork of that takes it. Only the
    repositories that `may_see` allows are searched.
    """
    copies = Copies()

    async def search(other: ListedRepository) -> None:
        try:
            if lfs:
                holds = await LfsObjects(other.id, blobs, runtime).size(oid.hex()) is not None
            else:
                holds = await _holds_git_object(other.id, oid, source.object_format, refcas, blobs, runtime)
        except RavennaError:
            copies.unreadable.append(other)
            return
        copies.searched += 1
        if holds:
            copies.holders.append(other)

    with suppress(TimeoutError):
        async with asyncio.timeout(runtime.limits.compactor.copies_search_seconds):
            async for page in _all_repositories(source.name.partition("/")[0] + "/", refcas):
                others = [other for other in page if other.id != source.repository_id and may_see(other)]
                await for_each(others, search, _REPOSITORIES_AT_ONCE)
            copies.is_complete = True
    # One that is deleted during the search may have been listed twice.
    copies.holders = sorted({holder.id: holder for holder in copies.holders}.values())
    copies.unreadable.sort()
    return copies


def _label(repository: ListedRepository) -> str:
    return f"{repository.name} (deleted, id {repository.id})" if repository.is_deleted else repository.name


async def _all_repositories(first_prefix: str, refcas: RefCas) -> AsyncIterator[list[ListedRepository]]:
    """List every repository, a page at a time. Those whose names start with `first_prefix` come first."""
    async for page in _starting_with(first_prefix, refcas):
        yield page
    async for page in _starting_with("", refcas):
        yield [other for other in page if not other.name.startswith(first_prefix)]


async def _starting_with(prefix: str, refcas: RefCas) -> AsyncIterator[list[ListedRepository]]:
    # The deleted ones come second, so that a deletion meanwhile hides none.
    after = ""
    while names := await refcas.list_names(prefix, after, _PAGE_ROWS):
        yield [ListedRepository(name, id, is_deleted=False) for name, id in names]
        after, _ = names[-1]
    after = ""
    while deleted := await catalog.list_deleted(refcas, prefix, after, _PAGE_ROWS):
        yield [ListedRepository(entry.name, entry.repository_id, is_deleted=True) for entry in deleted]
        after = deleted[-1].key


async def _holds_git_object(
    repository_id: str, oid: bytes, object_format: str, refcas: RefCas, blobs: BlobStore, runtime: Runtime
) -> bool:
    """Tell whether a listed pack has the object. If one is swept meanwhile, it reads the manifest again."""
    found = False

    async def search(pack: pb.Pack) -> None:
        nonlocal found
        if not found and await _index_has(oid, pack, repository_id, blobs):
            found = True

    for _ in range(runtime.limits.refcas.fence_retries_max):
        state = await refcas.load(repository_id)  # This pushes no busy repository out of Ref-CAS's memory.
        if state.header.object_format != object_format:
            return False
        with suppress(BlobMissing):
            await for_each(list(state.packs.values()), search, _PACKS_AT_ONCE)
            return found
    raise DataLoss(f"a pack of repository {repository_id} is missing")


async def _index_has(oid: bytes, pack: pb.Pack, repository_id: str, blobs: BlobStore) -> bool:
    """Search a stored pack's index, by reading its fanout and then the oids with the same first byte."""
    key = pack_key(repository_id, pack.name)
    head = await blobs.get(key, pack.pack_bytes, packindex.OIDS_AT)
    if len(head) < packindex.OIDS_AT or not head.startswith(packindex.MAGIC):
        raise DataLoss(f"{key} is corrupt in the blob store")
    rows_before = (0, *struct.unpack_from(f">{packindex.FANOUT_SLOTS}I", head, len(packindex.MAGIC)))
    first, end = rows_before[oid[0]], rows_before[oid[0] + 1]
    if not first <= end <= pack.objects:
        raise DataLoss(f"{key} is corrupt in the blob store")
    if first == end:
        return False
    size = len(oid)
    oids = await blobs.get(key, pack.pack_bytes + packindex.OIDS_AT + first * size, (end - first) * size)
    at = oids.find(oid)
    while at > 0 and at % size:  # That match straddles two rows.
        at = oids.find(oid, at + 1)
    return at >= 0
