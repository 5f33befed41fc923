"""The quotas of a token and of a repository, as they bear on one push."""

import asyncio
import math
from collections import Counter
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import LimitExceeded, Throttled
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.limits import size_text
from ravenna.packs.stored import stored_bytes
from ravenna.refcas.state import State
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository

_EMPTY_PACK_BYTES_MAX = PACK_HEADER_BYTES + 32


class PushRate:
    """A token that alone stays within the rate may borrow, and one that alone exceeds it pays that back."""

    def __init__(self) -> None:
        self._bucket = TokenBucket()
        self._second = 0
        self._tries: Counter[str] = Counter()  # in this second
        self._earlier_tries: Counter[str] = Counter()

    def take(self, token: str, per_second: int, now_seconds: float) -> int:
        """Zero, or else the seconds to wait."""
        if passed := int(now_seconds) - self._second:
            self._earlier_tries, self._tries = self._tries if passed == 1 else Counter(), Counter()
            self._second += passed
        self._tries[token] += 1
        modest = max(self._tries[token], self._earlier_tries[token]) <= per_second
        return self._bucket.take(per_second, now_seconds, may_owe=modest)


_push_rate_of = PerRepository(lambda repository: PushRate())


class Room(NamedTuple):
    """How large a push's pack may be, and what to say of a larger one."""

    bytes_max: float = math.inf
    refusal: str = ""

    def check(self, pack_bytes: int) -> None:
        """A push that brings no object always fits."""
        if pack_bytes > self.bytes_max and pack_bytes > _EMPTY_PACK_BYTES_MAX:
            raise LimitExceeded(self.refusal)


NO_QUOTA = Room()


def any_apply(caller: Caller, state: State) -> bool:
    settings = state.header.settings
    return bool(settings.bytes_max or settings.pushes_per_second or caller.token.push_bytes_max)


def count_push(caller: Caller, repository: Repository) -> None:
    """Count a write against the repository's rate. Raises `Throttled`."""
    state = repository.state
    rate = state.header.settings.pushes_per_second
    if rate:
        wait_seconds = _push_rate_of(repository).take(caller.key, rate, asyncio.get_running_loop().time())
        if wait_seconds:
            raise Throttled(f"the repository is over its quota of {rate} pushes a second", wait_seconds)


def room_for(caller: Caller, state: State) -> Room:
    room = NO_QUOTA
    if quota := caller.token.push_bytes_max:
        room = Room(quota, f"the pack is over the token's quota of {size_text(quota)} for one push")
    if quota := state.header.settings.bytes_max:
        used = used_bytes(state)
        refusal = (
            f"the push would take the repository from {size_text(used)} past its quota of {size_text(quota)}"
        )
        room = min(room, Room(quota - used, refusal))
    return room


def used_bytes(state: State) -> int:
    """Without the second copies that a merge or a collection lists for a while."""
    header = state.header
    copies = {*header.collection.live_packs, *(name for merge in header.merges for name in merge.outputs)}
    return sum(stored_bytes(pack) for name, pack in state.packs.items() if name not in copies)
