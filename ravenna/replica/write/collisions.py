"""Compare pushed objects with the stored ones that have their oids, and refuse any that differs.

Two objects can be made to have one SHA-1. `stored_ids.py` finds the few pushed oids that may be stored
already, and this module compares digests of the two contents.
"""

import logging
from collections import defaultdict
from collections.abc import Collection

from ravenna.errors import DataLoss, LimitExceeded, disk_errors
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import content_digest
from ravenna.git.packindex import PackIndex
from ravenna.git.unpack import collision
from ravenna.packs import helper
from ravenna.packs.check import large
from ravenna.packs.helper import Helpers
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX, PACK
from ravenna.packs.store.stored import NewPack
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.stored_ids import StoredIds
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)


class TooLargeToCompare(LimitExceeded):
    """A push repeats the oid of a stored object that is too large to compare with the pushed one."""


class CollisionCheck:
    """Compares objects of one pushed pack with those of one repository."""

    def __init__(
        self,
        checked: CheckedPack,
        repository: Repository,
        stored_ids: StoredIds,
        helpers: Helpers,
        runtime: Runtime,
    ) -> None:
        self._checked = checked
        self._repository = repository
        self._stored_ids = stored_ids
        self._helpers = helpers
        self._runtime = runtime
        # For a pack in a file, a byte for each object of its index: whether it has been compared.
        self._is_compared = bytearray(checked.file.description.objects if checked.file else 0)

    async def compare_file(self) -> None:
        """Compare all the objects of a pack in a file that may be stored by now. It raises as `compare` does.

        It takes a part of the index at a time, so a push that repeats a whole history needs little memory.
        Called again, it passes over the objects that it has compared.
        """
        step = self._runtime.limits.write.compared_objects_max
        for start in range(0, len(self._is_compared), step):
            with disk_errors("read its cache"):
                positions = await self._runtime.threads.run(self._candidates, start, start + step)
            if positions:
                for oid in await self.compare(set(positions)):
                    self._is_compared[positions[oid]] = True

    async def compare(self, oids: set[bytes]) -> Collection[bytes]:
        """Compare these pushed objects with the stored ones, and return the oids that are in fact stored.

        Raises `InvalidArgument` if one is stored with other bytes.
        """
        places = await self._repository.objects.find(oids)  # The filter's false positives end here.
        if not places:
            return places
        try:
            await self._compare_stored(places)
        except DataLoss:
            # Go pack by pack, so that one damaged pack does not excuse the objects of the others.
            oids_by_pack = defaultdict(list)
            for oid, place in places.items():
                oids_by_pack[place.pack.name].append(oid)
            for pack_oids in oids_by_pack.values():
                await self._compare_unless_damaged(pack_oids)
        return places

    async def _compare_unless_damaged(self, oids: Collection[bytes]) -> None:
        """Compare, but only log damage: a push from a clone may be the one way to get a good copy back."""
        try:
            await self._compare_stored(oids)
        except DataLoss as error:
            details = {"repository_id": self._repository.id, "cause": str(error)}
            log.error("a push repeats a stored object that cannot be read", extra=details)

    async def _compare_stored(self, oids: Collection[bytes]) -> None:
        stored_digests = await self._stored_digests(oids)
        with disk_errors("read its cache"):
            pushed_digests = await self._runtime.threads.run(self._pushed_digests, stored_digests.keys())
        for oid, digest in stored_digests.items():
            if pushed_digests[oid] != digest:
                raise collision(oid)

    async def _stored_digests(self, oids: Collection[bytes]) -> dict[bytes, bytes]:
        """The digest of each stored object. If packs must be read for that, a helper process does it."""
        format_name = self._repository.format.name
        bytes_max = self._runtime.limits.push.delta_object_bytes_max
        async with self._repository.objects.readable(oids) as sources:
            try:
                with disk_errors("read its cache"):
                    if sources.packs:
                        return await helper.call(self._helpers, sources.digests, format_name, bytes_max)
                    return await self._runtime.threads.run(sources.digests, format_name, bytes_max)
            except TooLarge:
                raise TooLargeToCompare(
                    "the push repeats a stored object that is too large to compare"
                ) from None

    def _pushed_digests(self, oids: Collection[bytes]) -> dict[bytes, bytes]:
        """The digest of each pushed object. It blocks."""
        file = self._checked.file
        if file:
            return large.read_digests(_stem(file), oids, self._repository.format)
        objects = self._checked.objects
        return {oid: content_digest(objects[oid].object_type, objects[oid].content) for oid in oids}

    def _candidates(self, start: int, stop: int) -> dict[bytes, int]:
        """The oids in this part of the index that are still to compare, with their positions. It blocks."""
        assert self._checked.file
        with local.mapped(_stem(self._checked.file) + INDEX) as data:
            index = PackIndex(data, self._repository.format)
            positions = {
                index.oid(position): position
                for position in range(start, min(stop, index.count))
                if not self._is_compared[position]
            }
        return {oid: positions[oid] for oid in self._stored_ids.may_hold(positions)}


def _stem(file: NewPack) -> str:
    """The path that a pack's files share, without their suffixes."""
    return str(file.parts[PACK]).removesuffix(PACK)
