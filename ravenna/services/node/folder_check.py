"""How `fsck` and backups learn what the start check has found of the data folder that has the SQLite log.

They run in a compactor, which may be on another node. It asks each time, since a heartbeat that it has seen
may be from before a restart.
"""

from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.services.cluster.membership import Membership
from ravenna.services.cluster.placement import REFCAS
from ravenna.services.node.start_check import StartCheck

SERVICE = wire.DESCRIPTOR.services_by_name["DataFolder"]


class DataFolderMethods:
    """Serves the findings of this node's check."""

    def __init__(self, check: StartCheck) -> None:
        self._check = check

    async def get_findings(self, _: object, request: pb.Empty) -> wire.FolderFindings:
        """Return the findings, once the log has been checked."""
        await self._check.has_checked_log.wait()
        return wire.FolderFindings(has_damaged_log=self._check.has_damaged_log, is_copy=self._check.is_copy)


async def ask_for_findings(membership: Membership) -> wire.FolderFindings:
    """Ask the node that has the log in its data folder. With a log on etcd, nothing is ever found."""
    for peer in await membership.wait_for(REFCAS):
        if peer.member.has_log_in_folder and peer.link:
            return await peer.link.call(f"/{SERVICE.full_name}/GetFindings", pb.Empty(), wire.FolderFindings)
    return wire.FolderFindings()
