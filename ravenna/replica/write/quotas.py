"""The quotas of a token and of a repository, as they bear on one push."""

import asyncio
import math
from collections import Counter
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import LimitExceeded, Throttled
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.packs.store.stored import stored_bytes
from ravenna.refcas.state import State
from ravenna.replica.state.per_repository import PerRepository
from ravenna.replica.state.repository import Repository
from ravenna.units import size_text

_EMPTY_PACK_BYTES_MAX = PACK_HEADER_BYTES + 32  # a header, and a SHA-256 trailer


class RepositoryFull(LimitExceeded):
    """A push would take the repository past its quota of bytes."""


class PushRate:
    """The rate limit on one repository's pushes, which all of its tokens share.

    So that a flood does not lock the others out, a token that alone stays within the rate may overdraw the
    bucket. A token that alone exceeds the rate must wait until that debt is paid.
    """

    def __init__(self) -> None:
        self._bucket = TokenBucket()
        self._second = 0
        self._tries: Counter[str] = Counter()  # by token, in this second
        self._previous_tries: Counter[str] = Counter()  # and in the second before it

    def take(self, token: str, per_second: int, now_seconds: float) -> int:
        """Count a try to push. Returns zero if it may go ahead, and else the seconds to wait."""
        seconds_passed = int(now_seconds) - self._second
        if seconds_passed:
            self._previous_tries = self._tries if seconds_passed == 1 else Counter()
            self._tries = Counter()
            self._second += seconds_passed
        self._tries[token] += 1
        is_within_rate = max(self._tries[token], self._previous_tries[token]) <= per_second
        return self._bucket.take(per_second, now_seconds, may_overdraw=is_within_rate)


_push_rate_of = PerRepository(lambda repository: PushRate())


class PackQuota(NamedTuple):
    """How large a push's pack may be, and what to say of a larger one."""

    bytes_max: float = math.inf
    refusal: str = ""
    error_type: type[LimitExceeded] = LimitExceeded

    def check(self, pack_bytes: int) -> None:
        """Raise `LimitExceeded` if a pack is too large. A push that brings no object always fits."""
        if pack_bytes > self.bytes_max and pack_bytes > _EMPTY_PACK_BYTES_MAX:
            raise self.error_type(self.refusal)


NO_QUOTA = PackQuota()


def any_apply(caller: Caller, state: State) -> bool:
    """Whether the token or the repository has a quota that bears on a push."""
    settings = state.header.settings
    return bool(settings.bytes_max or settings.pushes_per_second or caller.token.push_bytes_max)


def count_push(caller: Caller, repository: Repository) -> None:
    """Count a write against the repository's rate. Raises `Throttled` if it is over that."""
    rate = repository.state.header.settings.pushes_per_second
    if not rate:
        return
    now_seconds = asyncio.get_running_loop().time()
    wait_seconds = _push_rate_of(repository).take(caller.quota_key, rate, now_seconds)
    if wait_seconds:
        raise Throttled(f"the repository is over its quota of {rate} pushes a second", wait_seconds)


def pack_quota_for(caller: Caller, state: State) -> PackQuota:
    """Return the tighter of the token's quota for one push and what is left of the repository's quota."""
    tightest = NO_QUOTA
    push_bytes_max = caller.token.push_bytes_max
    if push_bytes_max:
        refusal = f"the pack is over the token's quota of {size_text(push_bytes_max)} for one push"
        tightest = PackQuota(push_bytes_max, refusal)

    repository_bytes_max = state.header.settings.bytes_max
    if repository_bytes_max:
        used = used_bytes(state)
        refusal = (
            f"the push would take the repository from {size_text(used)} "
            f"past its quota of {size_text(repository_bytes_max)}"
        )
        room_bytes = repository_bytes_max - used
        if room_bytes < tightest.bytes_max:
            tightest = PackQuota(room_bytes, refusal, RepositoryFull)
    return tightest


def used_bytes(state: State) -> int:
    """Return the stored size, without the second copies that a merge or collection lists for a while."""
    second_copies = set(state.header.collection.live_packs)
    for merge in state.header.merges:
        second_copies.update(merge.outputs)
    return sum(stored_bytes(pack) for name, pack in state.packs.items() if name not in second_copies)
