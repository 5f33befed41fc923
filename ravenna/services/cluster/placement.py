"""Which nodes serve which repository. Pure, and a matter of speed alone: any node may serve any."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from ravenna.limits import Limits

FRONTEND, REPLICA, REFCAS, COMPACTOR = ROLES = ("frontend", "replica", "refcas", "compactor")


class Place(Protocol):
    address: str
    is_local: bool
    in_flight: int  # this node's requests there

    @property
    def load(self) -> float: ...

    @property
    def is_far(self) -> bool:
        """From the log. Such a node may answer reads from older state."""


P = TypeVar("P", bound=Place)


def ranked(places: Sequence[P], key: str) -> Sequence[P]:
    """Rendezvous hashing: a node that comes or goes changes no order among the others."""
    if len(places) == 1:
        return places
    return sorted(
        places, key=lambda p: hashlib.blake2b(f"{key} {p.address}".encode(), digest_size=8).digest()
    )


def nearest(places: list[P], far: bool) -> list[P]:
    """The replicas for a frontend that is far from the log, or for one that is not."""
    own = [place for place in places if far and place.is_local]
    return own or [place for place in places if place.is_far == far] or places


class Demand(NamedTuple):
    """The most requests that a repository has lately had in flight. A peak fades."""

    peak: float = 0.0
    at_seconds: float = 0.0

    def level(self, now_seconds: float, limits: Limits) -> float:
        return self.peak * math.exp((self.at_seconds - now_seconds) / limits.cluster.group_memory_seconds)


def group(places: Sequence[P], name: str, demand: float, limits: Limits) -> Sequence[P]:
    size = max(
        limits.cluster.group_replicas_min, math.ceil(demand / limits.cluster.group_requests_per_replica)
    )
    return ranked(places, name)[:size]


def least_loaded(places: Sequence[P], turn: int) -> P:
    """Equals take turns, which keeps their caches warm. A hop to another node counts as a request."""
    at = turn % len(places)
    return min([*places[at:], *places[:at]], key=_cost)


def _cost(place: Place) -> int:
    # In halves of a core, so that noise does not decide.
    return (place.in_flight + 2 - place.is_local) * (2 + int(2 * min(place.load, 1)))
