"""Keep a fetch request from naming objects that its caller may not read.

This comes before the negotiation, the caches and C git, so none of them need know who asks. A hidden want is
refused. A hidden have or shallow commit is dropped, or else it would be acknowledged, be used as a delta's
base, or have its parents sent. An object that is not stored is treated in just the same way.
"""

import re
from collections.abc import Iterator, Set
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, Unauthenticated, show
from ravenna.git import pktline
from ravenna.git.hashes import ObjectFormat
from ravenna.git.pktline import Marker
from ravenna.git.upload import FetchArguments
from ravenna.refcas.refs import Refs
from ravenna.replica.fetch.advertised import AdvertisedTips
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Threads

_INLINE_REQUEST_BYTES_MAX = 16 * 1024  # A larger request is searched in a thread.
# Git takes digits of either case, and ignores whatever follows the oid.
_NAMES_OBJECT = re.compile(rb"(want|have|shallow) ([0-9a-fA-F]+)")
_SPARSE = b"sparse:oid="
# Git first tries all of REV:PATH as a revision, and takes a name that ends in -gDIGITS for a short oid.
_MAY_BE_REVISION = re.compile(rb"-g[0-9a-fA-F]{4,}$|[\^~{\0]")
_COMBINE = b"combine:"
_COMBINED_DEPTH_MAX = 8
_SPARSE_FILTERS_MAX = 16  # Each costs a search for its object.


class _NamedObject(NamedTuple):
    """A line of a request that names an object."""

    keyword: bytes  # want, have or shallow
    oid: bytes


class RequestScreen:
    """Checks the objects that one fetch request names against what its caller may read."""

    def __init__(
        self,
        caller: Caller,
        visibility: Visibility,
        advertised_tips: AdvertisedTips,
        repository: Repository,
        threads: Threads,
    ) -> None:
        self._caller = caller
        self._visibility = visibility
        self._advertised_tips = advertised_tips
        self._repository = repository
        self._threads = threads

    async def filter_round(self, round: FetchArguments) -> FetchArguments:
        """Return a parsed request without its hidden haves and shallow commits. Raises at a hidden want."""
        fetch = round.fetch
        readable = await self._readable(fetch.wants, fetch.haves | fetch.shallows)
        if fetch.haves <= readable and fetch.shallows <= readable:
            return round
        haves = fetch.haves & readable
        if fetch.haves and not haves:
            # The client still expects acknowledgments, so one have must stay. No object has this oid.
            zero_oid = bytes(self._repository.format.oid_bytes)
            haves = frozenset([zero_oid])
        return round._replace(fetch=fetch._replace(haves=haves, shallows=fetch.shallows & readable))

    async def filter_request(self, request: bytes, protocol: int) -> bytes:
        """Do what `filter_round` does, for a request that goes to C git unparsed."""
        format = self._repository.format
        if len(request) <= _INLINE_REQUEST_BYTES_MAX:
            wants, others = _named_objects(request, format)
        else:
            wants, others = await self._threads.run(_named_objects, request, format)
        readable = await self._readable(wants, others)
        if others <= readable:
            return request
        return await self._threads.run(_without_hidden_lines, readable, request, protocol, format)

    async def check_sparse_filters(self, request: bytes) -> None:
        """Raise unless each `sparse:oid=` filter names its blob by a readable oid, or by a branch or tag.

        Git resolves such a filter's revision itself, and would take a short oid or a hidden object.
        """
        full_oid = rb"[0-9a-fA-F]{%d}" % (2 * self._repository.format.oid_bytes)
        for revision in await self._threads.run(_sparse_revisions, request):
            before_path, _, _ = revision.partition(b":")
            if re.fullmatch(full_oid, before_path):
                is_readable = await self._is_readable_and_stored(bytes.fromhex(before_path.decode()))
            else:
                is_readable = _is_branch_or_tag(before_path, self._repository.state.refs)
            if not is_readable or _MAY_BE_REVISION.search(revision):
                raise InvalidArgument(
                    f"unable to access sparse blob in '{show(revision)}': "
                    "give a blob's full id, or BRANCH:PATH"
                )

    async def _is_readable_and_stored(self, oid: bytes) -> bool:
        if not await self._visibility.readable({oid}):
            return False
        return bool(await self._repository.objects.find({oid}))

    async def _readable(self, wants: Set[bytes], others: Set[bytes]) -> Set[bytes]:
        """Those of the objects that the caller may read. Raises unless all of the wants are among them."""
        named = wants | others
        readable = await self._visibility.readable(named)
        if not wants <= readable:  # Another node may have advertised them, from a later version.
            await self._repository.refresh()
            readable = await self._visibility.readable(named)
        if not wants <= readable:  # Or they were advertised from an earlier one.
            readable = readable | await self._advertised_tips.among(wants - readable)

        refused = wants - readable
        if not refused:
            return readable
        problem = f"upload-pack: not our ref {min(refused).hex()}"
        if self._visibility.is_outsider:
            problem += "; if a ref has just changed, try again"
        if self._caller.anonymous:
            # Git may have a token. It sends one only when challenged, which a public repository has not done.
            raise Unauthenticated(problem)
        raise InvalidArgument(problem)


def may_have_sparse_filter(request: bytes) -> bool:
    """Whether a request needs `check_sparse_filters`. A combined filter can hide one by percent-encoding."""
    return b"sparse:" in request or _COMBINE in request


def _named_object(line: bytes | Marker, format: ObjectFormat) -> _NamedObject | None:
    """The object that a line names, if any. Git itself refuses a line whose oid is too short."""
    if not isinstance(line, bytes):
        return None
    match = _NAMES_OBJECT.match(line)
    if not match:
        return None
    keyword, digits = match.groups()
    oid_digits = 2 * format.oid_bytes
    if len(digits) < oid_digits:
        return None
    return _NamedObject(keyword, bytes.fromhex(digits[:oid_digits].decode()))


def _named_objects(request: bytes, format: ObjectFormat) -> tuple[set[bytes], set[bytes]]:
    """A request's wants, and the other objects that it names."""
    wants: set[bytes] = set()
    others: set[bytes] = set()
    for line in pktline.split(request):
        named = _named_object(line, format)
        if not named:
            continue
        if named.keyword == b"want":
            wants.add(named.oid)
        else:
            others.add(named.oid)
    return wants, others


def _without_hidden_lines(readable: Set[bytes], request: bytes, protocol: int, format: ObjectFormat) -> bytes:
    """The request, less each line that names an object which is not readable."""
    lines = []
    for line in pktline.split(request):
        named = _named_object(line, format)
        if isinstance(line, Marker):
            lines.append(b"%04x" % line.value)
        elif not named or named.oid in readable:
            lines.append(pktline.encode(line))
        elif protocol == 2 and named.keyword == b"have":
            # Given no have at all, Git would send a pack where the client expects acknowledgments.
            lines.append(pktline.encode(b"have " + b"00" * format.oid_bytes))
    return b"".join(lines)


def _sparse_revisions(request: bytes) -> set[bytes]:
    """What follows `sparse:oid=` in each of a request's filters."""
    revisions: set[bytes] = set()
    for line in pktline.split(request):
        if isinstance(line, bytes) and line.startswith(b"filter "):
            spec = line.removeprefix(b"filter ").removesuffix(b"\n")
            for simple in _simple_filters(spec, _COMBINED_DEPTH_MAX):
                if simple.startswith(_SPARSE):
                    revisions.add(simple.removeprefix(_SPARSE))
            if len(revisions) > _SPARSE_FILTERS_MAX:
                raise InvalidArgument(
                    f"the request has over the limit of {_SPARSE_FILTERS_MAX} sparse filters"
                )
    return revisions


def _simple_filters(spec: bytes, depth_left: int) -> Iterator[bytes]:
    """The filters that a specification combines, at any depth, or else just itself."""
    if not spec.startswith(_COMBINE):
        yield spec
    elif not depth_left:
        raise InvalidArgument(f"the filter nests over the limit of {_COMBINED_DEPTH_MAX} combinations")
    else:
        for part in spec.removeprefix(_COMBINE).split(b"+"):
            yield from _simple_filters(unquote_to_bytes(part), depth_left - 1)


def _is_branch_or_tag(name: bytes, refs: Refs) -> bool:
    """Whether a name is HEAD, or one of Git's spellings of a branch or tag that exists."""
    if name == b"HEAD":
        return True
    full_names = (name, b"refs/" + name, b"refs/tags/" + name, b"refs/heads/" + name)
    return any(full.startswith((b"refs/heads/", b"refs/tags/")) and refs.oid(full) for full in full_names)
