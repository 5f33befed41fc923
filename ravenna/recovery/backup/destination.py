"""The blob store that holds a backup: whose it is, its manifest, and the lease of the run that writes it.

Its installation record is marked as unfinished, so no node takes it for a live store. A restore replaces that
record, after which no backup is written here again.
"""

import asyncio

from ravenna.blob import BlobStore
from ravenna.errors import Aborted, FailedPrecondition
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.recovery.adoption import REPOSITORIES
from ravenna.refcas import installation
from ravenna.runtime import Runtime

MANIFEST = "backup"  # its key

_RENEWALS_PER_TERM = 4


def refusal(owner: pb.Installation, source_id: str) -> str | None:
    """Return why a store with this record cannot take a backup of an installation, or None if it can."""
    if owner.unfinished != installation.BACKUP:
        return (
            "the destination is a server's own data, or a backup that has since been started or restored; "
            "choose an empty one"
        )
    if owner.origin_id != source_id:
        return (
            f"the destination holds a backup of another installation, {owner.origin_id}; choose an empty one"
        )
    return None


async def read_manifest(blobs: BlobStore, runtime: Runtime) -> tuple[pb.Backup | None, str]:
    """Return the manifest of the last run that has finished, if any, and the tag that replacing it needs."""
    tagged = await blobs.get_tagged(MANIFEST)
    if not tagged:
        return None, ""
    return await runtime.threads.run(unwrap, pb.Backup, tagged.data, "the backup's manifest"), tagged.tag


class Destination:
    """A backup's store, as one run holds it.

    `lease_seconds` is zero where the caller keeps other runs out by a lock, which ends with its process.
    """

    def __init__(self, blobs: BlobStore, lease_seconds: float, runtime: Runtime) -> None:
        self.blobs = blobs
        self.id = ""  # of the backup, which all of its runs share
        self._lease_seconds = lease_seconds
        self._runtime = runtime
        self._holder = runtime.new_id()
        self._renewing = asyncio.Lock()

    async def claim(self, source_id: str, report: ProgressCallback) -> None:
        """Take the store for this run. Raises `FailedPrecondition` if it is unfit, or another run has it."""
        first_seen: pb.Installation | None = None
        while True:
            owner, tag = await installation.read_from_store(self.blobs)
            if not owner:
                if await anext(self.blobs.list(REPOSITORIES), None):
                    raise FailedPrecondition("the destination holds other data; choose an empty one")
                new = pb.Installation(
                    id=self._runtime.new_id(), unfinished=installation.BACKUP, origin_id=source_id
                )
                await self.blobs.create(installation.KEY, wrap(new))
                continue
            problem = refusal(owner, source_id)
            if problem:
                raise FailedPrecondition(problem)
            wait_seconds = min(
                (owner.backup_lease_ends_ms - self._runtime.now_ms()) / 1000, self._lease_seconds
            )
            if wait_seconds > 0 and not first_seen:  # Its holder may be dead, which only waiting can show.
                first_seen = owner
                report("waiting for an earlier backup")
                await asyncio.sleep(wait_seconds)
                continue
            if wait_seconds > 0 and owner != first_seen:
                raise FailedPrecondition("another backup is being written to the destination")
            if await self._write_lease(owner, tag, self._lease_seconds):
                self.id = owner.id
                return

    async def renew(self) -> None:
        """Extend the lease. Raises `Aborted` if another run or a restore has taken the store."""
        await self._set_lease(self._lease_seconds)

    async def keep_renewing(self) -> None:
        """Extend the lease until cancelled."""
        while self._lease_seconds:
            await asyncio.sleep(self._lease_seconds / _RENEWALS_PER_TERM)
            await self.renew()

    async def release(self) -> None:
        """End the lease, so that the next run or a restore need not wait."""
        await self._set_lease(0)

    async def commit(self, manifest: pb.Backup, old_tag: str) -> None:
        """Make a manifest the backup's, in one step, and read it back."""
        await self.renew()
        data = await self._runtime.threads.run(wrap, manifest)
        if old_tag:
            await self.blobs.replace(MANIFEST, data, old_tag)
        else:
            await self.blobs.create(MANIFEST, data)
        if await self.blobs.get(MANIFEST) != data:
            raise Aborted("the backup's manifest did not read back as it was written; run it again")

    async def _set_lease(self, seconds: float) -> None:
        async with self._renewing:
            owner, tag = await installation.read_from_store(self.blobs)
            is_ours = owner and owner.backup_holder == self._holder
            if not (owner and is_ours and await self._write_lease(owner, tag, seconds)):
                raise Aborted("another backup or a restore has taken over the destination")

    async def _write_lease(self, owner: pb.Installation, tag: str, seconds: float) -> bool:
        owner.backup_holder = self._holder
        owner.backup_lease_ends_ms = self._runtime.now_ms() + int(seconds * 1000) if seconds else 0
        return await self.blobs.replace(installation.KEY, wrap(owner), tag)
