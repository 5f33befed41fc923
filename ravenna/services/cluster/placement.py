"""Which nodes serve which repository. Pure, and a matter of speed alone: any node may serve any."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from ravenna.limits import Limits

FRONTEND = "frontend"
REPLICA = "replica"
REFCAS = "refcas"
COMPACTOR = "compactor"
ROLES = (FRONTEND, REPLICA, REFCAS, COMPACTOR)

# A push leaves its ref's usual node once that costs so many times the cheapest. The factor is large, since
# a node answers a whole batch at once, and then seems idle for a moment.
_USUAL_COST_FACTOR = 8


class Node(Protocol):
    """What placement needs to know of a node. `membership.Peer` is one."""

    address: str
    is_local: bool
    in_flight: int  # this node's requests there

    @property
    def load(self) -> float:
        """The share of a core that the node has lately used."""

    @property
    def is_far(self) -> bool:
        """Whether the node is far from the log, and so may serve reads from older state."""


N = TypeVar("N", bound=Node)


def ranked(nodes: Sequence[N], key: str) -> Sequence[N]:
    """Put nodes in their order of preference for a key, which is the same in every process.

    This is rendezvous hashing: a node that comes or goes changes no order among the others.
    """
    if len(nodes) == 1:
        return nodes

    def rank(node: N) -> bytes:
        return hashlib.blake2b(f"{key} {node.address}".encode(), digest_size=8).digest()

    return sorted(nodes, key=rank)


def nearest(nodes: list[N], far: bool) -> list[N]:
    """Return the replicas that suit a frontend which is `far` from the log, or one which is not.

    A far one prefers its own replica. Otherwise each prefers those of its own sort, and takes any if need be.
    """
    if far:
        own = [node for node in nodes if node.is_local]
        if own:
            return own
    alike = [node for node in nodes if node.is_far == far]
    return alike or nodes


class Demand(NamedTuple):
    """The most requests that a repository has lately had in flight. A peak fades."""

    peak: float = 0.0
    at_seconds: float = 0.0

    def level(self, now_seconds: float, limits: Limits) -> float:
        """Return what is left of the peak by now. It decays exponentially."""
        return self.peak * math.exp((self.at_seconds - now_seconds) / limits.cluster.group_memory_seconds)


def group(nodes: Sequence[N], name: str, demand: float, limits: Limits) -> Sequence[N]:
    """Return the nodes that serve a repository: the first in its ranking, and more for more demand."""
    needed = math.ceil(demand / limits.cluster.group_requests_per_replica)
    size = max(limits.cluster.group_replicas_min, needed)
    return ranked(nodes, name)[:size]


def least_loaded(nodes: Sequence[N], turn: int) -> N:
    """Return the node on which a request costs least. Equals take turns, which keeps their caches warm."""
    first = turn % len(nodes)
    return min([*nodes[first:], *nodes[:first]], key=_cost)


def for_push(nodes: Sequence[N], name: str, ref: bytes, turn: int) -> N:
    """Return the node for a push to a repository's ref. Under load it is always the same, while it keeps up.

    A push's deltas rest on the last push to its ref. The node that took that one has their bases in memory,
    and any other must read them from packs.
    """
    cheapest = least_loaded(nodes, turn)
    if not any(node.in_flight for node in nodes):  # With no load, it matters more to save a hop.
        return cheapest
    usual = ranked(nodes, f"{name} {ref.hex()}")[0]
    return usual if _cost(usual) < _USUAL_COST_FACTOR * _cost(cheapest) else cheapest


def _cost(node: Node) -> int:
    """Estimate the wait on a node: the requests that it would have, weighted by how busy it is."""
    requests = node.in_flight + 1
    if not node.is_local:  # A hop to another node counts as a request.
        requests += 1
    busy_half_cores = int(2 * min(node.load, 1))  # So coarse, that noise does not decide.
    return requests * (2 + busy_half_cores)
