"""The Cluster service of the public API, and the Directory that a node offers its joiners and workers."""

import asyncio
from contextlib import suppress

from ravenna.access import Caller, rights
from ravenna.errors import NotFound, RavennaError, Unavailable
from ravenna.proto import api_pb2 as api
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.interface import RefCas
from ravenna.runtime import time_text
from ravenna.services.cluster.groups import ReplicaGroups
from ravenna.services.cluster.heartbeats import Directory
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import FRONTEND, REFCAS, REPLICA, ROLES, ranked
from ravenna.services.cluster.usage import UsageMeter, busiest

FRONTEND_SERVICE = wire.DESCRIPTOR.services_by_name["Frontend"]

_USAGE_ROWS_DEFAULT = 20
_USAGE_ROWS_MAX = 1000
_USAGE_TIMEOUT_SECONDS = 5


class ClusterService:
    """Reports on the cluster as this frontend sees it."""

    def __init__(
        self,
        installation_id: str,
        membership: Membership,
        groups: ReplicaGroups,
        refcas: RefCas,
        usage: UsageMeter,
    ) -> None:
        self._usage = usage
        self._installation_id = installation_id
        self._membership = membership
        self._groups = groups
        self._refcas = refcas

    async def get_status(self, caller: Caller, request: api.GetStatusRequest) -> api.ClusterStatus:
        """List the nodes and their problems. Given a repository's name, also say which nodes serve it."""
        membership = self._membership
        status = api.ClusterStatus(installation_id=self._installation_id)
        if membership.problem:
            status.problems.append(membership.problem)
        for address, peer in sorted(membership.peers.items()):
            member = peer.member
            status.nodes.add(
                address=address,
                roles=member.roles,
                read_only=member.read_only,
                problem=peer.problem,
                load=round(member.load, 2),
                version=member.version,
                start_time=time_text(member.started_ms),
            )
        for role in ROLES:
            if not any(role in node.roles and not node.problem for node in status.nodes):
                status.problems.append(f"no {role} node is up")
        status.problems.extend(f"{node.address}: {node.problem}" for node in status.nodes if node.problem)
        if request.name:
            rights.check_repository(caller, rights.Permission.READ, check_name(request.name))
            with suppress(Unavailable):  # The problems say why.
                await self._add_placement(caller, request.name, status)
        return status

    async def get_usage(self, caller: Caller, request: api.GetUsageRequest) -> api.Usage:
        """Ask every frontend for its busiest tokens and repositories, and add them up."""

        async def ask(peer: Peer) -> api.Usage:
            # A row that is small on each frontend may be large in the sum, so each is asked for the most.
            question = api.GetUsageRequest(limit=_USAGE_ROWS_MAX)
            if not peer.link:
                return await self._usage.get_own_usage(caller, question)
            path = f"/{FRONTEND_SERVICE.full_name}/GetOwnUsage"
            try:
                return await peer.link.call(path, question, api.Usage, seconds=_USAGE_TIMEOUT_SECONDS)
            except RavennaError as error:
                return api.Usage(problems=[str(error)])

        frontends = [peer for peer in self._membership.peers.values() if FRONTEND in peer.member.roles]
        parts = await asyncio.gather(*map(ask, frontends))
        limit = min(request.limit or _USAGE_ROWS_DEFAULT, _USAGE_ROWS_MAX)
        return api.Usage(
            tokens=busiest((row for part in parts for row in part.tokens), limit),
            repositories=busiest((row for part in parts for row in part.repositories), limit),
            problems=[problem for part in parts for problem in part.problems],
        )

    async def _add_placement(self, caller: Caller, name: str, status: api.ClusterStatus) -> None:
        """Add to `status` a repository's replica group, and the node that has its sequencer."""
        group = self._groups.of(name, self._membership.usable(REPLICA, writes=True))
        status.replicas.extend(peer.address for peer in group)
        name_status = await names.read(self._refcas, name)
        repository_id = name_status.holder.repository_id
        if not (repository_id and caller.covers_holder_of(name_status)):
            raise NotFound(f"repository {name} does not exist")
        refcas_nodes = await self._membership.wait_for(REFCAS)
        status.sequencer = ranked(refcas_nodes, repository_id)[0].address


class DirectoryMethods:
    """Serves this node's directory to the processes that use a `RemoteDirectory`."""

    def __init__(self, directory: Directory, membership: Membership) -> None:
        self._directory = directory
        self._membership = membership

    async def beat(self, _: object, member: pb.Member) -> wire.Members:
        """Record another process's heartbeat. One with no address only asks, and gets this node's view."""
        if member.address:
            return wire.Members(members=await self._directory.beat(member))
        return wire.Members(members=[peer.member for peer in self._membership.peers.values()])
