"""Keep etcd from filling up with old revisions, none of which Ravenna reads.

"Compact" is etcd's word here, for discarding old revisions. It has nothing to do with packs. An etcd that
reaches its quota raises an alarm, and refuses writes until it is defragmented and the alarm is cleared.
"""

import asyncio
import logging
from collections import deque

from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_client import EtcdClient, Refused
from ravenna.refcas.etcd_faults import DENIED, NO_SUCH_REVISION

log = logging.getLogger(__name__)


class RevisionCompactor:
    """Discards etcd's old revisions, and brings an etcd that is full back into service."""

    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        self._limits = client.runtime.limits
        self._seen: deque[tuple[float, int]] = deque()  # (loop time, revision) of each call, oldest first
        self._defragmented: dict[int, int] = {}  # by member, the revision of its last defragmentation

    async def compact(self, current_revision: int) -> None:
        """Discard the revisions older than `etcd_history_seconds`, and recover if etcd is full."""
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
            if await self._full_members():
                await self._recover(current_revision)
        except Refused as error:
            if error.fault is not DENIED:
                raise
            raise FailedPrecondition(
                "etcd does not let this node compact or defragment it; give its user the root role"
            ) from None

    async def _recover(self, revision: int) -> None:
        """Compact and defragment the members one at a time, and then clear their alarms."""
        log.warning("etcd is full; compacting and defragmenting it")
        for index, member in enumerate(self._client.members()):
            try:
                # A defragmentation stops the member, so it is not repeated when nothing can come of it.
                if self._defragmented.get(index) != revision:
                    # Each member frees space in its own time. This also waits out another node's turn here.
                    await _compact(member, revision, self._limits.cluster.rpc_seconds)
                    if not await self._full_members():
                        return
                    await member.call(
                        "Maintenance/Defragment", pb.Empty(), pb.Empty, self._limits.cluster.rpc_seconds
                    )
                    self._defragmented[index] = revision
            except Unavailable as error:  # If it comes back full, it raises the alarm again.
                log.warning("cannot defragment a member of etcd", extra={"cause": str(error)})
            finally:
                await member.close()
        for member_id in await self._full_members():
            disarm = pb.AlarmRequest(action=pb.AlarmRequest.DEACTIVATE, member_id=member_id, kind=pb.NOSPACE)
            await self._client.call("Maintenance/Alarm", disarm, pb.Alarms)

    async def _full_members(self) -> list[int]:
        """Return the ids of the members that have raised the alarm for being full."""
        alarms = await self._client.call("Maintenance/Alarm", pb.AlarmRequest(), pb.Alarms)
        return [alarm.member_id for alarm in alarms.raised if alarm.kind == pb.NOSPACE]


async def _compact(client: EtcdClient, revision: int, wait_seconds: float = 0) -> None:
    """Discard the revisions before one. With `wait_seconds`, wait until they are gone from the disk."""
    request = pb.Compaction(revision=revision, physical=bool(wait_seconds))
    try:
        await client.call("KV/Compact", request, pb.Empty, wait_seconds)
    except Refused as error:
        if error.fault is not NO_SUCH_REVISION:  # Another node got there first.
            raise
