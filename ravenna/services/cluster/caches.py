"""Have every replica drop from its disk cache what a collection has just erased."""

import asyncio
from collections.abc import Awaitable, Callable

from ravenna.errors import RavennaError
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import REPLICA

SERVICE = wire.DESCRIPTOR.services_by_name["Cache"]

Tidy = Callable[[str], Awaitable[None]]  # of one node's cache, given a repository's id


class CacheMethods:
    """Serves one replica's cache to the other nodes."""

    def __init__(self, tidy: Tidy) -> None:
        self._tidy = tidy

    async def tidy(self, _: object, request: wire.ReadRequest) -> pb.Empty:
        """Drop the cached files that a repository has ceased to list, and reply once that is done."""
        await self._tidy(request.repository_id)
        return pb.Empty()


async def tidy_all(membership: Membership, own: Tidy | None, limits: Limits, repository_id: str) -> list[str]:
    """Have all replicas tidy their caches of a repository, and return a problem for each that has not.

    `own` does it for the replica in this process, if there is one.
    """
    request = wire.ReadRequest(repository_id=repository_id)

    async def tidy(peer: Peer) -> str | None:
        try:
            if peer.link:
                await peer.link.wait_until_up(limits.cluster.route_wait_seconds)
                await peer.link.call(
                    f"/{SERVICE.full_name}/Tidy", request, pb.Empty, seconds=limits.cluster.rpc_seconds
                )
            elif own:
                await own(repository_id)
        except RavennaError as error:
            return (
                f"the disk cache of node {peer.address} may still hold what was erased ({error}); "
                "start that node and run gc again, or delete its cache folder"
            )
        return None

    replicas = [peer for _, peer in sorted(membership.peers.items()) if REPLICA in peer.member.roles]
    return [problem for problem in await asyncio.gather(*map(tidy, replicas)) if problem]
