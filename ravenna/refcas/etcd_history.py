"""Keep etcd from filling up with old revisions, none of which Ravenna reads.

"Compact" is etcd's word here, for discarding old revisions. It has nothing to do with packs. An etcd that
reaches its quota raises an alarm, and refuses writes until it is defragmented and the alarm is cleared.
"""

import asyncio
import logging
import re
from collections import deque

from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_client import EtcdClient, Refused
from ravenna.refcas.etcd_faults import DENIED, NO_SUCH_REVISION

log = logging.getLogger(__name__)

# In each line of etcd, the first release in which a defragmentation that meets an arriving snapshot cannot
# corrupt the data. Later lines never had the fault.
_SAFE_RELEASES = ((3, 4, 38), (3, 5, 23), (3, 6, 5))
_UPGRADE = "upgrade to at least 3.4.38, 3.5.23 or 3.6.5"
_FIRST_REVISION = 1


def is_safe_to_defragment(version: str) -> bool:
    """Whether a running member with this version of etcd can be defragmented. An unknown one cannot."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    if not numbers:
        return False
    release = tuple(map(int, numbers.groups()))
    first_safe = next((safe for safe in _SAFE_RELEASES if safe[:2] == release[:2]), _SAFE_RELEASES[-1])
    return release >= first_safe


class RevisionCompactor:
    """Discards etcd's old revisions, and brings an etcd that is full back into service."""

    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        self._limits = client.runtime.limits
        self._seen: deque[tuple[float, int]] = deque()  # (loop time, revision) of each call, oldest first
        self._defragmented: dict[str, int] = {}  # by member, the revision of its last defragmentation
        self._is_checked = False

    async def compact(self, current_revision: int) -> None:
        """Discard the revisions older than `etcd_history_seconds`, and recover if etcd is full.

        Raises `FailedPrecondition` if that takes an operator.
        """
        now = asyncio.get_running_loop().time()
        self._seen.append((now, current_revision))
        old_revision = 0
        while self._seen:
            seen_at, _ = self._seen[0]
            if now - seen_at < self._limits.stores.etcd_history_seconds:
                break
            _, old_revision = self._seen.popleft()
        try:
            if old_revision:
                await _compact(self._client, old_revision)
            if not self._is_checked:
                await self._check()
            if await self._full_members():
                await self._recover(current_revision)
        except Refused as error:
            if error.fault is not DENIED:
                raise
            raise FailedPrecondition(
                "etcd does not let this node compact or defragment it, and takes no writes once it is full; "
                "give its user the root role"
            ) from None

    async def _check(self) -> None:
        """Find out early what would keep a full etcd from recovering. It raises if we may not compact."""
        await _compact(self._client, _FIRST_REVISION)  # Nothing comes before it, so nothing is discarded.
        version = await _version(self._client)
        if not is_safe_to_defragment(version):
            log.warning(
                f"this etcd cannot be defragmented safely, so it needs an operator if it fills; {_UPGRADE}",
                extra={"version": version},
            )
        self._is_checked = True

    async def _recover(self, revision: int) -> None:
        """Compact and defragment the members one at a time, and then clear their alarms."""
        log.warning("etcd is full; trying to free its space")
        seconds = self._limits.cluster.rpc_seconds
        unsafe: list[str] = []
        for address, member in self._client.members().items():
            try:
                # A defragmentation stops the member, so it is not repeated when nothing can come of it.
                if self._defragmented.get(address) == revision:
                    continue
                # Each member frees space in its own time. This also waits out another node's turn here.
                await _compact(member, revision, seconds)
                if not await self._full_members():
                    return
                version = await _version(member)
                if is_safe_to_defragment(version):
                    await member.call("Maintenance/Defragment", pb.Empty(), pb.Empty, seconds)
                    self._defragmented[address] = revision
                else:
                    unsafe.append(f"{address} has {version}")
            except Unavailable as error:  # If it comes back full, it raises the alarm again.
                log.warning("cannot defragment a member of etcd", extra={"cause": str(error)})
            finally:
                await member.close()
        if unsafe:
            raise FailedPrecondition(
                f"etcd is full, and its version can corrupt data in a defragmentation ({', '.join(unsafe)}); "
                f"{_UPGRADE}, or defragment each member while it is stopped and run `etcdctl alarm disarm`"
            )
        for member_id in await self._full_members():
            disarm = pb.AlarmRequest(action=pb.AlarmRequest.DEACTIVATE, member_id=member_id, kind=pb.NOSPACE)
            await self._client.call("Maintenance/Alarm", disarm, pb.Alarms)

    async def _full_members(self) -> list[int]:
        """Return the ids of the members that have raised the alarm for being full."""
        alarms = await self._client.call("Maintenance/Alarm", pb.AlarmRequest(), pb.Alarms)
        return [alarm.member_id for alarm in alarms.raised if alarm.kind == pb.NOSPACE]


async def _version(client: EtcdClient) -> str:
    """Return the version of the member that a client uses."""
    status = await client.call("Maintenance/Status", pb.Empty(), pb.MemberStatus)
    return status.version


async def _compact(client: EtcdClient, revision: int, wait_seconds: float = 0) -> None:
    """Discard the revisions before one. With `wait_seconds`, wait until they are gone from the disk."""
    request = pb.Compaction(revision=revision, physical=bool(wait_seconds))
    try:
        await client.call("KV/Compact", request, pb.Empty, wait_seconds)
    except Refused as error:
        if error.fault is not NO_SUCH_REVISION:  # Another node got there first.
            raise
