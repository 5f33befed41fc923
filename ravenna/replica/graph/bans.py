"""Tell which stored objects reach a banned one, while a purge has yet to remove that.

The listed packs are closed: they hold every link of their objects. So once no banned object is stored, none
of the others reaches one, and comparing ids is enough. That is the lasting state, and it costs no I/O. Until
then, deleted work may lead to the object, and C git walks whatever the refs do not vouch for.

No write after a ban reaches its object. So if the refs do not reach it at one version, they never will.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Unavailable
from ravenna.git.hashes import BLOB
from ravenna.git.lfs import Pointer, pointer_blob_ids
from ravenna.git.process import Git, GitFailed
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import records_pb2 as pb
from ravenna.replica.graph.reachability.check import Reachability
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.state.repository import CacheEpoch, Repository
from ravenna.runtime import Runtime

_LOOKUPS_AT_ONCE = 16


class _StoredBans(NamedTuple):
    """The banned objects that were stored at one moment. The pointer files of an LFS object count too."""

    settings_version: int
    cache_epoch: CacheEpoch
    bans: Mapping[bytes, pb.Ban]  # by the oid of the stored object


class BanCheck:
    """Finds the banned objects that other objects of one repository reach. Use it only if there are bans."""

    def __init__(
        self, repository: Repository, published: Reachability, lfs: LfsObjects, git: Git, runtime: Runtime
    ) -> None:
        self._repository = repository
        self._published = published
        self._lfs = lfs
        self._git = git
        self._runtime = runtime
        self._stored: _StoredBans | None = None
        self._refs_clear_at = 0  # the settings version whose banned objects no published ref reaches

    async def ban_reached_from(self, oids: Set[bytes]) -> pb.Ban | None:
        """Return the ban of a stored object that is one of these, or that one of them reaches.

        This is for writes, so it holds even if a ref reaches that object too: the ref may be deleted, and
        the object be purged, before the write is committed.
        """
        stored = await self._stored_bans()
        if not (stored.bans and oids):
            return None
        if await self._are_refs_clear(stored):
            oids = oids - await self._published.reached(oids)
        return await self._walk(oids, stored)

    async def unreadable(self, oids: Set[bytes]) -> dict[bytes, pb.Ban]:
        """Return those of the objects that are banned or reach one that is, each with that ban.

        What a published ref reaches stays readable, since a purge of that is about to be refused.
        """
        stored = await self._stored_bans()
        header = self._repository.state.header
        # A cache may still have an object that is no longer listed.
        found = {ban.oid: ban for ban in header.bans if ban.oid in oids and not ban.lfs}
        if not stored.bans:
            return found
        published = await self._published.reached(oids)
        found = {oid: ban for oid, ban in found.items() if oid not in published}

        # Mostly none of the others reaches one, and then this takes one walk.
        groups = [sorted(oids - published - found.keys())]
        while groups:
            group = groups.pop()
            ban = await self._walk(set(group), stored)
            if ban and len(group) == 1:
                found[group[0]] = ban
            elif ban:
                middle = len(group) // 2
                groups += group[:middle], group[middle:]
        return found

    async def _stored_bans(self) -> _StoredBans:
        """Look up which banned objects are stored. Only a new ban adds one, and a collection takes some."""
        repository = self._repository
        header = repository.state.header
        cache_epoch = repository.cache_epoch
        last = self._stored
        if (
            last
            and last.settings_version == header.settings_version
            and (last.cache_epoch == cache_epoch or not last.bans)
        ):
            return last

        bans = {ban.oid: ban for ban in header.bans if not ban.lfs}

        async def add_pointer_files(ban: pb.Ban) -> None:
            size_bytes = await self._lfs.size(ban.oid.hex())
            if size_bytes is not None:  # An LFS object is erased after its pointers.
                pointer = Pointer(ban.oid.hex(), size_bytes)
                bans.update(dict.fromkeys(pointer_blob_ids([pointer], repository.format), ban))

        await for_each([ban for ban in header.bans if ban.lfs], add_pointer_files, _LOOKUPS_AT_ONCE)
        present = await repository.objects.find(set(bans))
        self._stored = _StoredBans(header.settings_version, cache_epoch, {oid: bans[oid] for oid in present})
        return self._stored

    async def _are_refs_clear(self, stored: _StoredBans) -> bool:
        if self._refs_clear_at == stored.settings_version:
            return True
        if await self._published.reached(set(stored.bans)):
            return False
        self._refs_clear_at = stored.settings_version
        return True

    async def _walk(self, oids: Set[bytes], stored: _StoredBans) -> pb.Ban | None:
        """Return a ban that these objects lead to. Those that are not stored lead to none."""
        repository = self._repository
        if not oids:
            return None
        if not oids.isdisjoint(stored.bans):
            return stored.bans[min(oids & stored.bans.keys())]
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            cache_epoch = repository.cache_epoch
            places = await repository.objects.find(set(oids))
            roots = frozenset(oid for oid, place in places.items() if place.object_type != BLOB)
            if not roots:
                return None
            # The walk can stop at the default branch if that is known to be clear.
            state = repository.state
            is_clear = await self._are_refs_clear(stored)
            clear_tips = {state.refs.oid(state.header.head)} - {b""} if is_clear else set()
            try:
                async with repository.views.open_traced() as (view, trace):
                    builder = ClosureBuilder(view, trace, repository.format, self._git, self._runtime.threads)
                    closure = await builder.extend(Closure(), roots, listed_elsewhere=clear_tips)
            except GitFailed:
                if repository.cache_epoch == cache_epoch:  # Otherwise a collection has just taken a root.
                    raise
                continue
            reached = closure.among(stored.bans)
            return stored.bans[min(reached)] if reached else None
        raise Unavailable("the repository's packs keep changing; try again")
