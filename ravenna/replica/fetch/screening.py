"""Keep a fetch request from naming objects that its caller may not read.

This comes before the negotiation, the caches and C git, so none of them need know who asks. A hidden want is
refused. A hidden have or shallow commit is dropped, or else it would be acknowledged, be used as a delta's
base, or have its parents sent. An object that is not stored is treated in just the same way.
"""

import re
from collections.abc import Iterator, Set
from urllib.parse import unquote_to_bytes

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, Unauthenticated, show
from ravenna.git import pktline
from ravenna.git.hashes import ObjectFormat
from ravenna.git.pktline import Marker
from ravenna.git.upload import Round
from ravenna.refcas.state import Refs
from ravenna.replica.fetch.advertised import AdvertisedTips
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Threads

_INLINE_REQUEST_BYTES_MAX = 16 * 1024
# Git takes digits of either case, and ignores whatever follows the id.
_NAMES_OBJECT = re.compile(rb"(want|have|shallow) ([0-9a-fA-F]+)")
_SPARSE = b"sparse:oid="
# Git first tries all of REV:PATH as a revision, and takes a name that ends in -gDIGITS for a short id.
_MAY_BE_REVISION = re.compile(rb"-g[0-9a-fA-F]{4,}$|[\^~{\0]")
_COMBINE = b"combine:"
_COMBINED_DEPTH_MAX = 8


class Screen:
    """The checks of one request."""

    def __init__(
        self,
        caller: Caller,
        visibility: Visibility,
        advertised: AdvertisedTips,
        repository: Repository,
        threads: Threads,
    ) -> None:
        self._caller = caller
        self._visibility = visibility
        self._advertised = advertised
        self._repository = repository
        self._threads = threads

    async def round(self, round: Round) -> Round:
        """For a request that the server answers itself."""
        fetch = round.fetch
        readable = await self._readable(fetch.wants, fetch.haves | fetch.shallows)
        if fetch.haves <= readable and fetch.shallows <= readable:
            return round
        haves = fetch.haves & readable
        if fetch.haves and not haves:  # The client still expects acknowledgments.
            haves = frozenset([bytes(self._repository.format.oid_bytes)])
        return round._replace(fetch=fetch._replace(haves=haves, shallows=fetch.shallows & readable))

    async def request(self, request: bytes, protocol: int) -> bytes:
        """For a request that goes to C git as it is."""
        format = self._repository.format
        is_small = len(request) <= _INLINE_REQUEST_BYTES_MAX
        if is_small:
            wants, others = _named_objects(request, format)
        else:
            wants, others = await self._threads.run(_named_objects, request, format)
        readable = await self._readable(wants, others)
        if others <= readable:
            return request
        return await self._threads.run(_only_naming, readable, request, protocol, format)

    async def sparse_filters(self, request: bytes) -> None:
        """Git resolves such a filter's revision itself, and would take a short id or a hidden object."""
        format = self._repository.format
        for revision in await self._threads.run(_sparse_revisions, request):
            start = revision.partition(b":")[0]
            if re.fullmatch(rb"[0-9a-fA-F]{%d}" % (2 * format.oid_bytes), start):
                oid = bytes.fromhex(start.decode())
                is_readable = await self._visibility.readable({oid}) and await self._is_stored(oid)
            else:
                is_readable = _is_branch_or_tag(start, self._repository.state.refs)
            if not is_readable or _MAY_BE_REVISION.search(revision):
                raise InvalidArgument(
                    f"unable to access sparse blob in '{show(revision)}': "
                    "give a blob's full id, or BRANCH:PATH"
                )

    async def _is_stored(self, oid: bytes) -> bool:
        return bool(await self._repository.objects.find({oid}))

    async def _readable(self, wants: Set[bytes], others: Set[bytes]) -> Set[bytes]:
        """Raises unless all of the wants are."""
        named = wants | others
        readable = await self._visibility.readable(named)
        if not wants <= readable:  # Another node may have listed them, from a later version.
            await self._repository.refresh()
            readable = await self._visibility.readable(named)
        if not wants <= readable:
            readable = readable | await self._advertised.among(wants - readable)
        if refused := wants - readable:
            problem = f"upload-pack: not our ref {min(refused).hex()}"
            if self._visibility.is_outsider:
                problem += "; if a ref has just changed, try again"
            # Git may have a token. It sends one only when challenged, which a public repository has not done.
            raise Unauthenticated(problem) if self._caller.anonymous else InvalidArgument(problem)
        return readable


def may_have_sparse_filter(request: bytes) -> bool:
    return b"sparse:" in request or _COMBINE in request


def _named_object(line: bytes | Marker, format: ObjectFormat) -> tuple[bytes, bytes] | None:
    """A line's keyword and object, if it has one. Git refuses a line whose id is too short."""
    match = _NAMES_OBJECT.match(line) if isinstance(line, bytes) else None
    digits = 2 * format.oid_bytes
    if not match or len(match[2]) < digits:
        return None
    return match[1], bytes.fromhex(match[2][:digits].decode())


def _named_objects(request: bytes, format: ObjectFormat) -> tuple[set[bytes], set[bytes]]:
    """The wants, and the other objects."""
    wants: set[bytes] = set()
    others: set[bytes] = set()
    for line in pktline.split(request):
        if named := _named_object(line, format):
            keyword, oid = named
            (wants if keyword == b"want" else others).add(oid)
    return wants, others


def _only_naming(readable: Set[bytes], request: bytes, protocol: int, format: ObjectFormat) -> bytes:
    lines = []
    for line in pktline.split(request):
        named = _named_object(line, format)
        if isinstance(line, Marker):
            lines.append(b"%04x" % line.value)
        elif not named or named[1] in readable:
            lines.append(pktline.encode(line))
        elif protocol == 2 and named[0] == b"have":
            # Given no have at all, git would send a pack where the client expects acknowledgments.
            lines.append(pktline.encode(b"have " + b"00" * format.oid_bytes))
    return b"".join(lines)


def _sparse_revisions(request: bytes) -> set[bytes]:
    revisions: set[bytes] = set()
    for line in pktline.split(request):
        if isinstance(line, bytes) and line.startswith(b"filter "):
            filters = _simple_filters(line.removeprefix(b"filter ").removesuffix(b"\n"), _COMBINED_DEPTH_MAX)
            revisions.update(each.removeprefix(_SPARSE) for each in filters if each.startswith(_SPARSE))
    return revisions


def _simple_filters(spec: bytes, depth_left: int) -> Iterator[bytes]:
    if not spec.startswith(_COMBINE):
        yield spec
    elif not depth_left:
        raise InvalidArgument(f"the filter nests over the limit of {_COMBINED_DEPTH_MAX} combinations")
    else:
        for part in spec.removeprefix(_COMBINE).split(b"+"):
            yield from _simple_filters(unquote_to_bytes(part), depth_left - 1)


def _is_branch_or_tag(name: bytes, refs: Refs) -> bool:
    full_names = (name, b"refs/" + name, b"refs/tags/" + name, b"refs/heads/" + name)
    return name == b"HEAD" or any(
        full.startswith((b"refs/heads/", b"refs/tags/")) and refs.oid(full) for full in full_names
    )
