"""Negotiate a fetch in version 2: find the commits that both sides have, and where a shallow history ends.

Over HTTP the server keeps nothing between rounds. Each request repeats the wants, and the haves that have
been acknowledged. The pack follows once the client says "done", or the server "ready".
"""

from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import InvalidArgument
from ravenna.git import upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import COMMIT, TAG
from ravenna.git.upload import Fetch, FetchArguments
from ravenna.packs.read.reader import ObjectReader
from ravenna.refcas.follower import Follower
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.peeling import peel

_INFINITE_DEPTH = 0x7FFFFFFF  # what Git sends for --unshallow


class PackRequest(NamedTuple):
    """The result of a negotiation: a pack to make."""

    fetch: Fetch  # with only those haves and shallow commits that the repository has
    want_types: dict[bytes, int]  # the object type of each want
    # False if only C git can tell where the shallow history ends. Its response then starts with that.
    is_boundary_known: bool = True
    new_shallows: frozenset[bytes] = frozenset()  # the commits at which the client is to become shallow
    unshallows: frozenset[bytes] = frozenset()  # its shallow commits whose parents it is to get

    @property
    def is_clone(self) -> bool:
        """Whether the client has nothing yet, and wants only commits and tags."""
        fetch = self.fetch
        return not (fetch.haves or fetch.shallows) and {*self.want_types.values()} <= {COMMIT, TAG}


async def negotiate(
    round: FetchArguments, walker: CommitWalker, follower: Follower
) -> tuple[bytes, PackRequest | None]:
    """Answer one round. Returns the start of the response, and the pack to follow it, if it is time for one.

    Raises `InvalidArgument` if a want is not stored.
    """
    fetch = round.fetch
    reader = walker.reader
    preamble = b""

    want_types = {
        oid: await reader.object_type(oid) for oid in fetch.wants
    }  # zero for one that is not stored
    if not all(want_types.values()):
        await _find_missing_wants(want_types, reader, follower)

    # The section "acknowledgments"
    common = await _stored_commits(fetch.haves, reader)
    if fetch.haves and not round.done:
        is_ready = False
        if common and not round.waits_for_done:
            with suppress(TooLarge):  # The client then goes on until it has no more to tell.
                wanted_commits = await _wanted_commits(want_types, reader)
                is_ready = await walker.all_reach(wanted_commits, common)
        preamble = upload.acknowledgments(common, is_ready)
        if not is_ready:
            return preamble, None

    shallows = await _stored_commits(fetch.shallows, reader)
    if common != fetch.haves or shallows != fetch.shallows:
        fetch = fetch._replace(haves=common, shallows=shallows)
    request = PackRequest(fetch, want_types)

    # The section "shallow-info"
    if fetch.other_deepen_lines or fetch.depth >= _INFINITE_DEPTH:
        return preamble, request._replace(is_boundary_known=False)
    if fetch.depth:
        try:
            wanted_commits = await _wanted_commits(want_types, reader)
            inside, boundary = await walker.within_depth(wanted_commits, fetch.depth)
        except TooLarge:
            return preamble, request._replace(is_boundary_known=False)
        request = request._replace(new_shallows=frozenset(boundary - shallows), unshallows=shallows & inside)
    if fetch.depth or shallows:
        preamble += upload.shallow_info(request.new_shallows, request.unshallows)

    return preamble + upload.PACKFILE, request


async def _find_missing_wants(want_types: dict[bytes, int], reader: ObjectReader, follower: Follower) -> None:
    """Fill in the types that are missing, or raise. Another node may have advertised a later version."""
    await follower.refresh()
    for oid in sorted(want_types):
        if not want_types[oid]:
            want_types[oid] = await reader.object_type(oid)
        if not want_types[oid]:
            raise InvalidArgument(f"upload-pack: not our ref {oid.hex()}")


async def _stored_commits(oids: frozenset[bytes], reader: ObjectReader) -> frozenset[bytes]:
    """Those of the oids that are commits of the repository."""
    if not oids:
        return oids
    return frozenset([oid for oid in oids if await reader.object_type(oid) == COMMIT])


async def _wanted_commits(want_types: dict[bytes, int], reader: ObjectReader) -> list[bytes]:
    """The commits that are wanted, or that wanted tags peel to, in order of oid."""
    commits = []
    for oid, object_type in want_types.items():
        if object_type == TAG:
            _, oid, object_type = await peel(oid, reader)
        if object_type == COMMIT:
            commits.append(oid)
    return sorted(commits)
