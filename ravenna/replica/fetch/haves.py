"""Choose the `.have` lines of the ref advertisement for a push.

Git leaves out of a push what is reachable from the advertised commits that it knows. A token that is scoped
to a few refs is shown only those, and a client that knows none of their tips would send its whole history.
So it is also shown commits that it is likely to know: those that the token has lately fetched, and earlier
tips of the default branch. They are hints, and may be lost.

The push may go to another replica than the fetch did, so what a token has fetched is saved in the catalog.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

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

_WANTS_MAX = 4  # that are noted of one request, beside the default branch
_RECENT_PAST_TIPS = 3  # The default branch may have moved this often since it was advertised.
_SEARCHED_REQUEST_BYTES_MAX = 1024**2
_NEVER = -math.inf


@dataclass(slots=True)
class _SavedTips:
    """This replica's copy of what the catalog says that one token has fetched from one repository."""

    oids: Sequence[bytes] = ()
    read_seconds: float = _NEVER  # when it was read, by the event loop's clock


class _UnsavedWants(NamedTuple):
    """What one token has asked of one repository since the last save, newest first."""

    repository: Repository
    oids: list[bytes]


class Haves:
    """Notes what tokens fetch, and gives the commits to advertise to them as `.have` lines."""

    def __init__(self, refcas: RefCas, runtime: Runtime, is_alone: Callable[[], bool]) -> None:
        """`is_alone` says whether this is the only replica, so that no other writes to the catalog."""
        self._is_alone = is_alone
        self._catalog = refcas
        self._limits = runtime.limits
        self._reader = KeyReader(refcas, runtime)
        # Both are by the catalog's key. This is no `LruCache`: the oldest goes first, used or not.
        self._saved: OrderedDict[str, _SavedTips] = OrderedDict()
        self._unsaved: dict[str, _UnsavedWants] = {}

    def note_fetch(self, caller: Caller, repository: Repository, request: bytes) -> None:
        """Note a few of a fetch request's wants, if its token is scoped to some refs and may push."""
        if not (caller.refs and caller.write):
            return
        first_wants = upload.first_wants(request, _WANTS_MAX)
        if not first_wants:
            return
        state = repository.state
        key = _catalog_key(caller, repository)

        # The default branch is the best hint, and in a clone it may be anywhere among thousands of wants.
        searched = request[:_SEARCHED_REQUEST_BYTES_MAX]
        default_tips = [state.refs.oid(state.header.head)]
        for _, oid in reversed(state.past_tips[-_RECENT_PAST_TIPS:]):
            default_tips.append(oid)
        wants = [oid for oid in default_tips if oid and b"want %s" % oid.hex().encode() in searched]
        wants += first_wants

        unsaved = self._unsaved.get(key)
        if unsaved or len(self._unsaved) < self._limits.access.tokens_cached_max:
            earlier = unsaved.oids if unsaved else []
            wants = [oid for oid in wants if len(oid) == repository.format.oid_bytes]
            # More are noted than are saved, since some may turn out not to be commits.
            newest = _newest(wants, earlier, 2 * self._limits.fetch.fetched_tips_max)
            self._unsaved[key] = _UnsavedWants(repository, newest)

    async def for_scoped_token(self, caller: Caller, repository: Repository) -> list[bytes]:
        """Return the hints for a scoped token: commits that are present in the repository's current epoch."""
        key = _catalog_key(caller, repository)
        saved = self._saved.get(key)
        if not saved:
            saved = _SavedTips()
            self._remember(key, saved)
        if not self._is_fresh(saved):
            now_seconds = asyncio.get_running_loop().time()
            saved.oids = _parse(key, await self._reader.get(key))
            saved.read_seconds = now_seconds
        oids = self._candidates(key, saved, repository)
        return await _present_commits(repository, oids) if oids else []

    def for_scoped_token_nowait(self, caller: Caller, repository: Repository) -> list[bytes] | None:
        """Return what `for_scoped_token` would, or None if it must read the catalog or an index."""
        key = _catalog_key(caller, repository)
        saved = self._saved.get(key)
        if not (saved and self._is_fresh(saved)):
            return None
        oids = self._candidates(key, saved, repository)
        if not oids:
            return oids
        unknown = repository.known_objects.unknown(COMMIT, set(oids))
        return _without(oids, unknown) if unknown <= repository.known_objects.absent else None

    async def for_unscoped_token(self, repository: Repository) -> list[bytes]:
        """Return the hints for a token that is shown all refs: earlier tips of the default branch.

        A client that only lands its work has no branch among those refs, and may know only an older main.
        """
        tips = repository.state.past_tips
        return await _present_commits(repository, [oid for _, oid in tips]) if tips else []

    async def save(self) -> None:
        """Write what has been noted to the catalog. What loses a race there is left for the next call."""
        for batch in in_batches(list(self._unsaved.items()), KEYS_MAX):
            await self._save_batch(batch)

    async def drop_idle(self) -> None:
        """Forget the copies of the catalog's values that have not been read or written lately."""
        cutoff_seconds = asyncio.get_running_loop().time() - self._limits.fetch.fetched_tips_trust_seconds
        self._saved = OrderedDict(
            (key, saved) for key, saved in self._saved.items() if saved.read_seconds > cutoff_seconds
        )

    async def _save_batch(self, batch: Sequence[tuple[str, _UnsavedWants]]) -> None:
        values = await self._catalog.get_keys([key for key, _ in batch])
        swaps = []
        tips_by_key = {}
        for (key, unsaved), value in zip(batch, values, strict=True):
            # A partial clone also asks for trees and blobs by oid, and those are no use as hints.
            commits = await _present_commits(unsaved.repository, unsaved.oids)
            old_tips = _parse(key, value)
            tips = _newest(commits, old_tips, self._limits.fetch.fetched_tips_max)
            tips_by_key[key] = tips
            if tips != old_tips:
                swaps.append(Swap(key, value, wrap(pb.FetchedTips(oids=tips))))
        if swaps and not await self._catalog.swap_keys(swaps):
            return
        for key, unsaved in batch:
            self._remember(key, _SavedTips(tips_by_key[key], asyncio.get_running_loop().time()))
            if self._unsaved.get(key) is unsaved:  # Otherwise the token has fetched again meanwhile.
                del self._unsaved[key]

    def _is_fresh(self, saved: _SavedTips) -> bool:
        """Whether the catalog need not be read again."""
        if saved.read_seconds == _NEVER:
            return False
        if self._is_alone():
            return True
        age_seconds = asyncio.get_running_loop().time() - saved.read_seconds
        return age_seconds <= self._limits.fetch.fetched_tips_trust_seconds

    def _candidates(self, key: str, saved: _SavedTips, repository: Repository) -> list[bytes]:
        """All that might serve as a hint, whether or not the repository still has it."""
        oids = list(saved.oids)
        for _, oid in repository.state.past_tips:
            oids.append(oid)
        unsaved = self._unsaved.get(key)
        if unsaved:
            oids += unsaved.oids
        return oids

    def _remember(self, key: str, saved: _SavedTips) -> None:
        self._saved[key] = saved
        if len(self._saved) > self._limits.access.tokens_cached_max:
            self._saved.popitem(last=False)


def _catalog_key(caller: Caller, repository: Repository) -> str:
    return f"{FETCHED}{caller.id}/{repository.id}"


def _parse(key: str, value: bytes | None) -> list[bytes]:
    """The oids in a value of the catalog."""
    if not value:
        return []
    return list(unwrap(pb.FetchedTips, value, f"the catalog's {key}").oids)


def _newest(new: Iterable[bytes], old: Iterable[bytes], count: int) -> list[bytes]:
    """The first `count` distinct oids, with the new before the old."""
    distinct = dict.fromkeys([*new, *old])
    return list(distinct)[:count]


async def _present_commits(repository: Repository, oids: list[bytes]) -> list[bytes]:
    """Those of the oids that are commits in packs that are not condemned, on which a push may build."""
    known = repository.known_objects
    unknown = known.unknown(COMMIT, set(oids))
    unsearched = unknown - known.absent
    if unsearched:
        with suppress(DataLoss):  # A push that needs the damaged pack will say so.
            places = await repository.objects.find(unsearched)
            if known is repository.known_objects:  # Otherwise the epoch has moved during the search.
                found = {
                    oid
                    for oid, place in places.items()
                    if place.object_type == COMMIT and place.pack.status != pb.Pack.CONDEMNED
                }
                known.add(COMMIT, found)
                known.add_absent(unsearched - found)
                unknown -= found
    return _without(oids, unknown)


def _without(oids: list[bytes], excluded: set[bytes]) -> list[bytes]:
    """The oids that are not excluded, in order and each once."""
    return [oid for oid in dict.fromkeys(oids) if oid not in excluded]
