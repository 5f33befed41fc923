"""The `.have` lines of a scoped ref list. A client that knows none of the tips shown sends its whole
history, so it is also shown commits that it is likely to know. They are hints, and may be lost."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.access import Caller
from ravenna.access.tokens import FETCHED
from ravenna.errors import DataLoss
from ravenna.git import upload
from ravenna.git.hashes import COMMIT
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.interface import RefCas
from ravenna.refcas.keys import KeyReader
from ravenna.refcas.logstore import KEYS_MAX, Swap
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime, in_batches

_WANTS_MAX = 4  # of one request, beside the default branch
_SEARCHED_REQUEST_BYTES_MAX = 1024**2


@dataclass(slots=True)
class _Stored:
    oids: Sequence[bytes] = ()
    read_seconds: float = -math.inf


class Haves:
    """What a token has fetched goes to the catalog a moment later, for the replica that gets its push."""

    def __init__(self, refcas: RefCas, runtime: Runtime, is_alone: Callable[[], bool]) -> None:
        """`is_alone` says whether this is the only replica, so that no other writes to the catalog."""
        self._is_alone = is_alone
        self._catalog = refcas
        self._limits = runtime.limits
        self._reader = KeyReader(refcas, runtime)
        self._stored: OrderedDict[str, _Stored] = OrderedDict()
        self._unsaved: dict[str, tuple[Repository, list[bytes]]] = {}

    def note(self, caller: Caller, repository: Repository, request: bytes) -> None:
        if not (caller.refs and caller.write and (wants := upload.first_wants(request, _WANTS_MAX))):
            return
        state, key = repository.state, _key(caller, repository)
        searched = request[:_SEARCHED_REQUEST_BYTES_MAX]
        heads = [state.refs.oid(state.header.head), *(oid for _, oid in state.past_tips[:-4:-1])]
        wants[:0] = [oid for oid in heads if oid and b"want %s" % oid.hex().encode() in searched]
        if key in self._unsaved or len(self._unsaved) < self._limits.access.tokens_cached_max:
            _, earlier = self._unsaved.get(key, (None, []))
            wants = [oid for oid in wants if len(oid) == repository.format.oid_bytes]
            self._unsaved[key] = repository, _newest(wants, earlier, 2 * self._limits.fetch.fetched_tips_max)

    async def of(self, caller: Caller, repository: Repository) -> list[bytes]:
        """Commits that were present in the repository's current epoch."""
        key = _key(caller, repository)
        stored = self._stored.get(key) or self._remember(key, _Stored())
        if not self._is_trusted(stored):
            now = asyncio.get_running_loop().time()
            stored.oids = _parse(key, await self._reader.get(key))
            stored.read_seconds = now
        oids = self._candidates(key, stored, repository)
        return await _present(repository, oids) if oids else []

    def at_hand(self, caller: Caller, repository: Repository) -> list[bytes] | None:
        """What `of` would give, if that needs no wait."""
        key = _key(caller, repository)
        stored = self._stored.get(key)
        if not (stored and self._is_trusted(stored)):
            return None
        oids = self._candidates(key, stored, repository)
        if not oids:
            return oids
        lacking = repository.known.unknown(COMMIT, set(oids))
        return _without(oids, lacking) if lacking <= repository.known.absent else None

    async def of_all(self, repository: Repository) -> list[bytes]:
        """For a list of all refs. One who lands has no branch there, and may know only an older main."""
        tips = repository.state.past_tips
        return await _present(repository, [oid for _, oid in tips]) if tips else []

    async def save(self) -> None:
        for some in in_batches(list(self._unsaved.items()), KEYS_MAX):
            values, swaps, tips = await self._catalog.get_keys([key for key, _ in some]), [], {}
            for (key, (repository, wants)), value in zip(some, values, strict=True):
                # A partial clone also asks for trees and files by id.
                commits, before = await _present(repository, wants), _parse(key, value)
                tips[key] = _newest(commits, before, self._limits.fetch.fetched_tips_max)
                if tips[key] != before:
                    swaps.append(Swap(key, value, wrap(pb.FetchedTips(oids=tips[key]))))
            if not swaps or await self._catalog.swap_keys(swaps):
                for key, noted in some:
                    self._remember(key, _Stored(tips[key], asyncio.get_running_loop().time()))
                    if self._unsaved.get(key) is noted:
                        del self._unsaved[key]

    async def drop_idle(self) -> None:
        old = asyncio.get_running_loop().time() - self._limits.fetch.fetched_tips_trust_seconds
        self._stored = OrderedDict(item for item in self._stored.items() if item[1].read_seconds > old)

    def _is_trusted(self, stored: _Stored) -> bool:
        """Whether the catalog need not be read again."""
        if stored.read_seconds == -math.inf:
            return False
        if self._is_alone():
            return True
        age_seconds = asyncio.get_running_loop().time() - stored.read_seconds
        return age_seconds <= self._limits.fetch.fetched_tips_trust_seconds

    def _candidates(self, key: str, stored: _Stored, repository: Repository) -> list[bytes]:
        oids = list(stored.oids)
        for _, oid in repository.state.past_tips:
            oids.append(oid)
        if unsaved := self._unsaved.get(key):
            oids += unsaved[1]
        return oids

    def _remember(self, key: str, stored: _Stored) -> _Stored:
        self._stored[key] = stored
        if len(self._stored) > self._limits.access.tokens_cached_max:
            self._stored.popitem(last=False)
        return stored


def _key(caller: Caller, repository: Repository) -> str:
    return f"{FETCHED}{caller.id}/{repository.id}"


def _parse(key: str, value: bytes | None) -> list[bytes]:
    return list(unwrap(pb.FetchedTips, value, f"the catalog's {key}").oids) if value else []


def _newest(new: Iterable[bytes], old: Iterable[bytes], count: int) -> list[bytes]:
    return [*dict.fromkeys([*new, *old])][:count]


async def _present(repository: Repository, oids: list[bytes]) -> list[bytes]:
    known = repository.known
    lacking = known.unknown(COMMIT, set(oids))
    if unsought := lacking - known.absent:
        with suppress(DataLoss):  # A push that needs the damaged pack will say so.
            places = await repository.objects.find(unsought)
            if known is repository.known:
                found = {
                    o for o, at in places.items() if at.kind == COMMIT and at.pack.status != pb.Pack.CONDEMNED
                }
                known.add(COMMIT, found)
                known.add_absent(unsought - found)
                lacking -= found
    return _without(oids, lacking)


def _without(oids: list[bytes], lacking: set[bytes]) -> list[bytes]:
    return [oid for oid in dict.fromkeys(oids) if oid not in lacking]
