"""Have every replica drop from its caches what a collection or a purge has just erased."""

import asyncio
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from ravenna.errors import RavennaError
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import REPLICA

SERVICE = wire.DESCRIPTOR.services_by_name["Cache"]

Tidy = Callable[[str], Awaitable[object]]  # of one node's cache, given a repository's id
Scrub = Callable[[str, int], Awaitable[None]]  # the same for a purge, given a version too


class CacheMethods:
    """Serves one replica's cache to the other nodes."""

    def __init__(self, tidy: Tidy, scrub: Scrub) -> None:
        self._tidy = tidy
        self._scrub = scrub

    async def tidy(self, _: object, request: wire.ReadRequest) -> pb.Empty:
        """Drop the cached files that a repository has ceased to list, and reply once that is done."""
        await self._tidy(request.repository_id)
        return pb.Empty()

    async def scrub(self, _: object, request: wire.ScrubRequest) -> pb.Empty:
        """Drop all that is cached of a repository from before a version, and reply once that is done."""
        await self._scrub(request.repository_id, request.version)
        return pb.Empty()


async def tidy_all(membership: Membership, own: Tidy | None, limits: Limits, repository_id: str) -> list[str]:
    """Have all replicas tidy their caches of a repository, and return a problem for each that has not.

    `own` does it for the replica in this process, if there is one.
    """
    request = wire.ReadRequest(repository_id=repository_id)

    async def tidy(peer: Peer) -> str | None:
        try:
            if peer.link:
                await _call(peer.link, "Tidy", request, limits)
            elif own:
                await own(repository_id)
        except RavennaError as error:
            return (
                f"the disk cache of node {peer.address} may still hold what was erased ({error}); "
                "start that node and run gc again, or delete its cache folder"
            )
        return None

    return await _problems_of_replicas(membership, tidy)


async def scrub_all(membership: Membership, limits: Limits, repository_id: str, version: int) -> list[str]:
    """Have all replicas scrub their caches for a purge, and return a problem for each that has not.

    It is for a compactor's process, which is no replica itself.
    """
    request = wire.ScrubRequest(repository_id=repository_id, version=version)

    async def scrub(peer: Peer) -> str | None:
        assert peer.link
        try:
            await _call(peer.link, "Scrub", request, limits)
        except RavennaError as error:
            return (
                f"the cache of node {peer.address} may still hold it ({error}); "
                "see to that and purge it again, or stop the node and delete its cache folder"
            )
        return None

    return await _problems_of_replicas(membership, scrub)


async def _call(link: Link, method: str, request: Message, limits: Limits) -> None:
    await link.wait_until_up(limits.cluster.route_wait_seconds)
    await link.call(f"/{SERVICE.full_name}/{method}", request, pb.Empty, seconds=limits.cluster.rpc_seconds)


async def _problems_of_replicas(
    membership: Membership, ask: Callable[[Peer], Awaitable[str | None]]
) -> list[str]:
    replicas = [peer for _, peer in sorted(membership.peers.items()) if REPLICA in peer.member.roles]
    return [problem for problem in await asyncio.gather(*map(ask, replicas)) if problem]
