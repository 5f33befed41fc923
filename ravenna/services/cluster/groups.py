"""Each repository's replica group, as this frontend sizes it, and the choice of a node for a request."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import count

from ravenna.limits import Limits
from ravenna.services.cluster import placement
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import FRONTEND, Demand


class Groups:
    def __init__(self, membership: Membership, limits: Limits) -> None:
        self._membership = membership
        self._limits = limits
        self._in_flight: Counter[str] = Counter()
        self._demand: dict[str, Demand] = {}  # only for the repositories that have lately been busy
        self._frontends = 1
        self._turns = count()

    def of(self, name: str, peers: Sequence[Peer]) -> Sequence[Peer]:
        if len(peers) <= self._limits.cluster.group_replicas_min:
            return peers
        return placement.group(peers, name, self._level(name), self._limits)

    def choose(self, name: str, peers: Sequence[Peer]) -> Peer:
        if len(peers) == 1:
            return peers[0]
        group = self.of(name, peers)
        # The system has shared the connections out among this machine's processes. A hop would only add work.
        own = next((peer for peer in peers if peer.is_local and peer.member.family), None)
        if own and any(peer.member.family == own.member.family for peer in group):
            return own
        return placement.least_loaded(group, next(self._turns))

    def begin(self, name: str, peer: Peer) -> None:
        peer.in_flight += 1
        self._in_flight[name] += 1
        # The other frontends are taken to see as much of it.
        demand = self._in_flight[name] * self._frontends
        busy = demand > self._limits.cluster.group_requests_per_replica
        if busy and len(self._membership.peers) > 1 and demand > self._level(name):
            self._demand[name] = Demand(demand, asyncio.get_running_loop().time())

    def end(self, name: str, peer: Peer) -> None:
        peer.in_flight -= 1
        self._in_flight[name] -= 1
        if not self._in_flight[name]:
            del self._in_flight[name]

    async def counted(
        self, name: str, peer: Peer, chunks: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        self.begin(name, peer)
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        finally:
            self.end(name, peer)

    async def tidy(self) -> None:
        self._frontends = max(
            1, sum(FRONTEND in p.member.roles and not p.silent for p in self._membership.peers.values())
        )
        self._demand = {name: demand for name, demand in self._demand.items() if self._level(name) >= 1}

    def _level(self, name: str) -> float:
        demand = self._demand.get(name)
        return demand.level(asyncio.get_running_loop().time(), self._limits) if demand else 0
