"""Answer the part of a fetch that comes before its pack: which commits both sides have, and where a shallow
history ends."""

from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.git import upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TAG
from ravenna.git.upload import Fetch, Round
from ravenna.packs.reader import ObjectReader
from ravenna.refcas.follower import Follower
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.peeling import peel

_ENDLESS_DEPTH = 0x7FFFFFFF


class PackRequest(NamedTuple):
    """A pack to make."""

    fetch: Fetch  # with only those haves and shallow commits that the repository has
    kinds: dict[bytes, int]  # of the wants
    # False if only C git can tell where the history ends. Its answer then starts with that.
    settled: bool = True
    cuts: frozenset[bytes] = frozenset()  # the commits that the client is to become shallow at
    deepened: frozenset[bytes] = frozenset()  # and those that it is to get the parents of

    @property
    def is_clone(self) -> bool:
        fetch = self.fetch
        return not (fetch.haves or fetch.shallows) and {*self.kinds.values()} <= {COMMIT, TAG}


async def negotiate(
    round: Round, history: CommitWalker, follower: Follower
) -> tuple[bytes, PackRequest | None]:
    """The start of the answer, and the pack that is to follow it, if one is."""
    fetch, reader, start = round.fetch, history.reader, b""
    kinds = {oid: await reader.kind(oid) for oid in fetch.wants}
    if not all(kinds.values()):  # Another node may have listed them, from a later version.
        await follower.refresh()
        for oid, kind in sorted(kinds.items()):
            kinds[oid] = kind or await reader.kind(oid)
            if not kinds[oid]:
                raise InvalidArgument(f"upload-pack: not our ref {oid.hex()}")
    common = await _stored_commits(fetch.haves, reader)
    if fetch.haves and not round.done:
        ready = False
        if common and not round.waits_for_done:
            with suppress(TooLarge):  # The client then goes on until it has no more to tell.
                ready = await history.all_reach(await _commits(kinds, reader), common)
        start = upload.acknowledgments(common, ready)
        if not ready:
            return start, None
    shallows = await _stored_commits(fetch.shallows, reader)
    if common != fetch.haves or shallows != fetch.shallows:
        fetch = fetch._replace(haves=common, shallows=shallows)
    order = PackRequest(fetch, kinds)
    if fetch.other_depths or fetch.depth >= _ENDLESS_DEPTH:
        return start, order._replace(settled=False)
    if fetch.depth:
        try:
            inner, edge = await history.within_depth(await _commits(kinds, reader), fetch.depth)
        except TooLarge:
            return start, order._replace(settled=False)
        order = order._replace(cuts=frozenset(edge - shallows), deepened=shallows & inner)
    if fetch.depth or shallows:
        start += upload.shallow_info(order.cuts, order.deepened)
    return start + upload.PACKFILE, order


async def _stored_commits(oids: frozenset[bytes], reader: ObjectReader) -> frozenset[bytes]:
    if not oids:
        return oids
    return frozenset([oid for oid in oids if await reader.kind(oid) == COMMIT])


async def _commits(kinds: dict[bytes, int], reader: ObjectReader) -> list[bytes]:
    peeled = [(await peel(oid, reader))[1:] if kind == TAG else (oid, kind) for oid, kind in kinds.items()]
    return sorted(oid for oid, kind in peeled if kind == COMMIT)
