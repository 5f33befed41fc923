"""The Cluster service of the public API, and the Directory that a node offers its joiners and workers."""

from contextlib import suppress
from datetime import UTC, datetime

from ravenna.access import Caller
from ravenna.errors import NotFound, Unavailable
from ravenna.proto import api_pb2 as api
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.catalog import check_name
from ravenna.refcas.interface import RefCas
from ravenna.services.cluster.directory import Directory
from ravenna.services.cluster.groups import Groups
from ravenna.services.cluster.placement import REFCAS, REPLICA, ROLES, ranked
from ravenna.services.cluster.roster import Roster


class Status:
    def __init__(self, installation_id: str, roster: Roster, groups: Groups, refcas: RefCas) -> None:
        self._installation_id = installation_id
        self._roster = roster
        self._groups = groups
        self._refcas = refcas

    async def get_status(self, caller: Caller, request: api.GetStatusRequest) -> api.ClusterStatus:
        roster, status = self._roster, api.ClusterStatus(installation_id=self._installation_id)
        if roster.problem:
            status.problems.append(roster.problem)
        for address, peer in sorted(roster.peers.items()):
            member = peer.member
            status.nodes.add(
                address=address,
                roles=member.roles,
                read_only=member.read_only,
                problem=peer.problem,
                load=round(member.load, 2),
                version=member.version,
                start_time=f"{datetime.fromtimestamp(member.started_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
            )
        for role in ROLES:
            if not any(role in node.roles and not node.problem for node in status.nodes):
                status.problems.append(f"no {role} node is up")
        status.problems.extend(f"{node.address}: {node.problem}" for node in status.nodes if node.problem)
        if request.name:
            with suppress(Unavailable):  # The problems say why.
                await self._place(check_name(request.name), status)
        return status

    async def _place(self, name: str, status: api.ClusterStatus) -> None:
        status.replicas.extend(
            p.address for p in self._groups.of(name, self._roster.usable(REPLICA, writes=True))
        )
        if not (repository_id := await self._refcas.resolve(name)):
            raise NotFound(f"repository {name} does not exist")
        status.sequencer = ranked(await self._roster.wait_for(REFCAS), repository_id)[0].address


class DirectoryMethods:
    def __init__(self, directory: Directory, roster: Roster) -> None:
        self._directory = directory
        self._roster = roster

    async def beat(self, _: object, member: pb.Member) -> wire.Members:
        if member.address:
            return wire.Members(members=await self._directory.beat(member))
        return wire.Members(members=[peer.member for peer in self._roster.peers.values()])
