"""What all of a replica's repositories share."""

from dataclasses import dataclass

from ravenna.errors import Unavailable
from ravenna.git.process import Git
from ravenna.packs.cache import PackCache
from ravenna.packs.helper import Helpers
from ravenna.packs.known import KnownPool
from ravenna.packs.stored import PackStore
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime


class Allowance:
    """A bound on what all requests hold together. Past it they are refused, and do not wait."""

    def __init__(self, amount: int, what: str) -> None:
        self._left = amount
        self._what = what

    def take(self, amount: int) -> None:
        if amount > self._left:
            raise Unavailable(f"the server is busy with other {self._what}; try again")
        self._left -= amount

    def give_back(self, amount: int) -> None:
        self._left += amount


@dataclass
class Parts:
    runtime: Runtime
    refcas: RefCas
    store: PackStore
    cache: PackCache
    git: Git
    helpers: Helpers

    def __post_init__(self) -> None:
        limits = self.runtime.limits
        self.known = KnownPool(limits.known_objects_max)
        self.buffered_bytes = Allowance(limits.buffered_bytes_max, "requests")
        self.spools = Allowance(limits.spooled_pushes_max, "large pushes")
