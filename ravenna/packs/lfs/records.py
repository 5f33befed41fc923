"""The records by which LFS objects are erased safely. `compaction/lfs.py` has the design.

Each object has a small record, which is changed only by compare-and-swap. An object that an earlier release
stored has none yet, which means the same as an empty one.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ravenna.blob import BlobMissing, BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.archive import repository_prefix
from ravenna.runtime import Runtime

LFS_RECORDS = "lfs-records"
LFS_ORPHANS = "lfs-orphans"


class LfsRecord(NamedTuple):
    """One object's record as it was read. `pb.LfsRecord` explains the fields."""

    generation: int = 0
    used_ms: int = 0
    condemned: bool = False
    tag: str | None = None  # the blob's, or None if there is no record yet


class LfsRecords:
    """Reads and changes the records of one repository's LFS objects."""

    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._prefix = f"{repository_prefix(repository_id)}/{LFS_RECORDS}"
        self._blobs = blobs
        self._runtime = runtime

    async def get(self, oid: str) -> LfsRecord:
        """An object's record, which is an empty one if none is stored."""
        record, _ = await self._read(oid)
        return record

    async def oids(self) -> set[str]:
        """List the objects that have a record."""
        keys = [blob.key async for blob in self._blobs.list(self._prefix)]
        names = {key: key.rpartition("/")[2] for key in keys}
        return {name for key, name in names.items() if key == self._key(name)}

    async def condemned(self) -> set[str]:
        """Return the objects whose erasure has begun and not ended. This reads every record."""
        found = set()

        async def look_up(oid: str) -> None:
            if (await self.get(oid)).condemned:
                found.add(oid)

        await for_each(sorted(await self.oids()), look_up, self._runtime.limits.objects.downloads_max)
        return found

    async def swap(self, oid: str, record: LfsRecord) -> LfsRecord | None:
        """Store a record, unless the stored one has changed since it had `record.tag`.

        Returns it with its new tag, or None if anyone else's write came first or has followed.
        """
        # The nonce shows whether what is read back is this very write.
        nonce = self._runtime.new_id()
        data = wrap(
            pb.LfsRecord(
                generation=record.generation, used_ms=record.used_ms, condemned=record.condemned, nonce=nonce
            )
        )
        await self._write(oid, data, record.tag)
        stored, stored_nonce = await self._read(oid)
        return stored if stored_nonce == nonce else None

    async def note_use(self, oid: str, record: LfsRecord) -> bool:
        """Start an object's retention anew, and lift any condemnation, given its record as last read.

        Returns False if the generation in `record` has been erased.
        """
        generation = record.generation
        now_ms = self._runtime.now_ms()
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            used = pb.LfsRecord(
                generation=generation, used_ms=max(now_ms, record.used_ms), nonce=self._runtime.new_id()
            )
            if await self._write(oid, wrap(used), record.tag):
                return True
            record = await self.get(oid)
            if record.generation != generation:
                return False
            # Many clients may ask for one object at once, and any use as recent as this one will do.
            if record.used_ms >= now_ms and not record.condemned:
                return True
        raise Unavailable(f"the record of LFS object {oid} is contended; try again")

    async def _read(self, oid: str) -> tuple[LfsRecord, str]:
        """An object's record, and the nonce of the write that made it."""
        tagged = await self._blobs.get_tagged(self._key(oid))
        if not tagged:
            return LfsRecord(), ""
        stored = unwrap(pb.LfsRecord, tagged.data, self._key(oid))
        return LfsRecord(stored.generation, stored.used_ms, stored.condemned, tagged.tag), stored.nonce

    async def _write(self, oid: str, data: bytes, tag: str | None) -> bool:
        """Store a record if the stored one has this tag (for None, if there is none). True if it did."""
        if tag is None:
            return await self._blobs.create(self._key(oid), data)
        return await self._blobs.replace(self._key(oid), data, tag)

    def _key(self, oid: str) -> str:
        return f"{self._prefix}/{oid[:2]}/{oid}"


class OrphanLists:
    """A repository's lists of orphans: LFS objects whose last pointer a collection has taken.

    A list is written once. Its key has the time of the oldest last use among its objects, or zero if no one
    has looked yet, so the keys alone tell when there is work.
    """

    def __init__(self, repository_id: str, blobs: BlobStore, runtime: Runtime) -> None:
        self._prefix = f"{repository_prefix(repository_id)}/{LFS_ORPHANS}"
        self._blobs = blobs
        self._runtime = runtime

    async def add(self, oids: Iterable[str], used_ms: int) -> None:
        """Write a new list of these objects. `used_ms` is the time for its key."""
        data = wrap(pb.LfsOrphans(oids=map(bytes.fromhex, sorted(oids))))
        await self._blobs.upload(f"{self._prefix}/{used_ms:015d}-{self._runtime.new_id()}", [data])

    async def keys(self) -> dict[str, int]:
        """The key of each list, with the time in it, in milliseconds."""
        times_ms = {}
        async for blob in self._blobs.list(self._prefix):
            time = blob.key.rpartition("/")[2].partition("-")[0]
            if time.isdecimal():
                times_ms[blob.key] = int(time)
        return times_ms

    async def read(self) -> dict[str, set[str]]:
        """The oids in each list, by its key. Raises `Unavailable` if the lists keep changing."""
        for _ in range(self._runtime.limits.refcas.append_attempts_max):
            with suppress(BlobMissing):  # A compactor has just replaced that list.
                return {key: await self._read_one(key) for key in await self.keys()}
        raise Unavailable("LFS objects are being erased; try again")

    async def _read_one(self, key: str) -> set[str]:
        orphans = unwrap(pb.LfsOrphans, await self._blobs.get(key), key)
        return {oid.hex() for oid in orphans.oids}
