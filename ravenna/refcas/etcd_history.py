"""Keeps etcd from filling up with old revisions, none of which Ravenna reads."""

import asyncio
import logging
from collections import deque

from ravenna.errors import FailedPrecondition, Unavailable
from ravenna.proto import etcd_pb2 as pb
from ravenna.refcas.etcd_client import EtcdClient, Refused
from ravenna.refcas.etcd_faults import DENIED, NO_SUCH_REVISION

log = logging.getLogger(__name__)


class History:
    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        self._limits = client.runtime.limits
        self._seen: deque[tuple[float, int]] = deque()
        self._defragmented: dict[int, int] = {}  # the revision at which each member last was

    async def compact(self, current_revision: int) -> None:
        now, old_revision = asyncio.get_running_loop().time(), 0
        self._seen.append((now, current_revision))
        while self._seen and now - self._seen[0][0] >= self._limits.stores.etcd_history_seconds:
            _, old_revision = self._seen.popleft()
        try:
            if old_revision:
                await _compact(self._client, old_revision)
            if await self._alarms():
                await self._recover(current_revision)
        except Refused as error:
            if error.fault is not DENIED:
                raise
            raise FailedPrecondition(
                "etcd does not let this node compact or defragment it; give its user the root role"
            ) from None

    async def _recover(self, revision: int) -> None:
        log.warning("etcd is full; compacting and defragmenting it")
        for index, member in enumerate(self._client.members()):
            try:
                # A defragmentation stops the member, so it is not repeated when nothing can come of it.
                if self._defragmented.get(index) != revision:
                    # Each member frees space in its own time. This also waits out another node's turn here.
                    await _compact(member, revision, self._limits.cluster.rpc_seconds)
                    if not await self._alarms():
                        return
                    await member.call(
                        "Maintenance/Defragment", pb.Empty(), pb.Empty, self._limits.cluster.rpc_seconds
                    )
                    self._defragmented[index] = revision
            except Unavailable as error:  # If it comes back full, it raises the alarm again.
                log.warning("cannot defragment a member of etcd", extra={"cause": str(error)})
            finally:
                await member.close()
        for member_id in await self._alarms():
            disarm = pb.AlarmRequest(action=pb.AlarmRequest.DEACTIVATE, member_id=member_id, kind=pb.NOSPACE)
            await self._client.call("Maintenance/Alarm", disarm, pb.Alarms)

    async def _alarms(self) -> list[int]:
        """The members that have said that they are full."""
        alarms = await self._client.call("Maintenance/Alarm", pb.AlarmRequest(), pb.Alarms)
        return [alarm.member_id for alarm in alarms.raised if alarm.kind == pb.NOSPACE]


async def _compact(client: EtcdClient, revision: int, wait_seconds: float = 0) -> None:
    request = pb.Compaction(revision=revision, physical=bool(wait_seconds))
    try:
        await client.call("KV/Compact", request, pb.Empty, wait_seconds)
    except Refused as error:
        if error.fault is not NO_SUCH_REVISION:  # Another node got there first.
            raise
