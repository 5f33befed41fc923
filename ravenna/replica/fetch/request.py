"""Serve one request of a fetch.

Refs are listed from memory, and a small pack is made at once. Any other response is streamed through the
response cache, which runs the work only if no equal request has.
"""

import hashlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from enum import Enum, auto
from functools import lru_cache, partial

from ravenna.access import Caller
from ravenna.concurrency.budget import Budget
from ravenna.errors import DataLoss, InvalidArgument, LimitExceeded, RavennaError
from ravenna.git import pktline, upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import FORMATS
from ravenna.git.pktline import Band
from ravenna.git.process import Git
from ravenna.git.refnames import INTERNAL, only_published
from ravenna.git.unpack import ReadBudget
from ravenna.git.upload import FetchArguments, ListRefs
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.replica.fetch import git_pack, packing
from ravenna.replica.fetch.advertised import AdvertisedTips
from ravenna.replica.fetch.advertisement import advertisements_of
from ravenna.replica.fetch.negotiation import PackRequest, negotiate
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.fetch.screening import RequestScreen, may_have_sparse_filter
from ravenna.replica.fetch.selection import Selection
from ravenna.replica.fetch.shared_responses import BlobStoreResponses
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.fetch.tags import Tags, tags_of
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.interface import Body, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime
from ravenna.units import KIB, size_text

log = logging.getLogger(__name__)

# Writes the pack of a fetch to the spool, and returns the name of its source, for the metrics.
GeneratePack = Callable[[PackRequest, ResponseKey, Tags | None, Repository, ResponseSpool], Awaitable[str]]

_INLINE_REQUEST_BYTES_MAX = 64 * KIB  # A larger request is parsed in a thread.
_CACHED_PARSE_BYTES_MAX = 1 * KIB
_OID_MEMORY_BYTES = 128  # what Python spends on an oid in a set


class _Unparsed(Enum):
    """A request that is neither an ls-refs nor a fetch that is negotiated here."""

    EMPTY = auto()  # It asks for nothing.
    FOR_GIT = auto()  # Only C git understands it, or it is too large to parse.


def _parse_v2(
    request: bytes, format_name: str, fetch_bytes_max: int
) -> ListRefs | FetchArguments | _Unparsed:
    """Parse a request in version 2 of the protocol."""
    format = FORMATS[format_name]
    command = upload.v2_command(request, format)
    if not command:
        return _Unparsed.EMPTY
    if command == b"ls-refs":
        return upload.parse_list_refs(request)
    if len(request) > fetch_bytes_max:
        return _Unparsed.FOR_GIT
    return upload.parse_fetch(request, format) or _Unparsed.FOR_GIT


_parse_v2_cached = lru_cache(maxsize=1024)(_parse_v2)  # Clients that poll all send the same bytes.


class FetchRequest:
    """One POST of git-upload-pack: an ls-refs, or one round of a fetch's negotiation and perhaps its pack."""

    def __init__(
        self,
        caller: Caller,
        repository: Repository,
        visibility: Visibility,
        advertised_tips: AdvertisedTips,
        generate_pack: GeneratePack,
        responses: ResponseCache,
        shared_responses: BlobStoreResponses,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._caller = caller
        self._repository = repository
        self._visibility = visibility
        self._advertised_tips = advertised_tips
        self._generate_pack = generate_pack
        self._responses = responses
        self._shared_responses = shared_responses
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits

    async def run(self, protocol: int, body: Body, wanted: Callable[[bytes], None]) -> Reply:
        """Read the request and respond. `wanted` is called with its bytes if they may ask for objects."""
        try:
            request = await self._read(body)
            if request == pktline.FLUSH:  # Git's probe before a large request, or a client that wants nothing
                return b""
            parsed = await self._parse(request) if protocol == 2 else _Unparsed.FOR_GIT
            if parsed is _Unparsed.EMPTY:
                return b""
            if isinstance(parsed, ListRefs):
                shown = self._caller.advertised_patterns
                await advertisements_of(self._repository).warm_for_ls_refs(self._repository, parsed, shown)
                return self._list_refs(parsed)

            wanted(request)
            if may_have_sparse_filter(request):
                await self._screen().check_sparse_filters(request)
            # True for an outsider, and for anyone on an old fork, which may hold its source's deleted work.
            hides_objects = self._visibility.hides_objects

            # A round may have haves and no wants, as `--negotiate-only` sends. Any other without wants is
            # left to C git.
            if isinstance(parsed, FetchArguments) and (
                parsed.fetch.wants or (parsed.fetch.haves and not parsed.done)
            ):
                if hides_objects:
                    parsed = await self._screen().filter_round(parsed)
                return await self._respond_to_round(parsed)

            if hides_objects:
                request = await self._screen().filter_request(request, protocol)
            negotiates = b"have " in request or b"shallow " in request
            return self._leave_to_git(request, protocol, negotiates=negotiates)
        except (InvalidArgument, LimitExceeded, DataLoss) as error:
            if isinstance(error, DataLoss):
                self._log_failure(error)
            await body.drain()
            return pktline.error(str(error))  # Git shows this line, and not the body of an HTTP error.

    async def _read(self, body: Body) -> bytes:
        limit = self._limits.fetch.fetch_request_bytes_max
        pieces = []
        with self._buffered_bytes.reserve() as reservation:
            while piece := await body.read():
                reservation.take(len(piece))
                pieces.append(piece)
                if reservation.amount > limit:
                    raise LimitExceeded(f"the fetch request is over the size limit of {size_text(limit)}")
        return b"".join(pieces)

    async def _parse(self, request: bytes) -> ListRefs | FetchArguments | _Unparsed:
        format_name = self._repository.state.header.object_format
        fetch_bytes_max = self._limits.fetch.parsed_fetch_bytes_max
        if len(request) <= _CACHED_PARSE_BYTES_MAX:
            return _parse_v2_cached(request, format_name, fetch_bytes_max)
        if len(request) <= _INLINE_REQUEST_BYTES_MAX:
            return _parse_v2(request, format_name, fetch_bytes_max)
        return await self._runtime.threads.run(_parse_v2, request, format_name, fetch_bytes_max)

    def _list_refs(self, request: ListRefs) -> bytes:
        repository = self._repository
        shown = self._caller.advertised_patterns
        if not self._visibility.is_outsider:
            return advertisements_of(repository).ls_refs(
                repository.state, request, shown, self._caller.token.checks
            )
        # The server's own refs are listed only for a prefix that names them. So to hide those that are not
        # published from an outsider, it is enough to drop such prefixes.
        if any(prefix.startswith(INTERNAL) for prefix in request.non_default_prefixes):
            request = request._replace(
                prefixes=only_published(request.prefixes),
                non_default_prefixes=only_published(request.non_default_prefixes),
            )
        refs = advertisements_of(repository).ls_refs(repository.state, request, only_published(shown))
        return OutsiderAdvertisement.of(refs, RepositoryVersion(repository.id, repository.state.version))

    def _screen(self) -> RequestScreen:
        return RequestScreen(
            self._caller, self._visibility, self._advertised_tips, self._repository, self._runtime.threads
        )

    async def _respond_to_round(self, round: FetchArguments) -> Reply:
        """Negotiate, and if that is over, add the pack."""
        repository = self._repository
        limits = self._limits.fetch
        # The negotiation and a quick pack share one small budget, and the commits that they have read.
        budget = ReadBudget(limits.quick_objects_max, limits.quick_inflated_bytes_max)
        walker = CommitWalker(ObjectReader(repository.locator, budget))
        preamble, pack_request = await negotiate(round, walker, repository)
        if not pack_request:
            return preamble

        if not pack_request.is_boundary_known:
            request = upload.encode_fetch(pack_request.fetch, repository.format, round.progress)
            return self._leave_to_git(request, protocol=2, preamble=preamble)

        if not pack_request.is_clone:
            pack = await self._quick_pack(pack_request, walker)
            if pack:
                return preamble + pack

        # Encoding it again removes the order and the noise by which equal requests differ.
        request = upload.encode_fetch(pack_request.fetch, repository.format)
        key, tags = self._response_key(b"pack", request)

        def write_pack(spool: ResponseSpool) -> Awaitable[str]:
            return self._generate_pack(pack_request, key, tags, repository, spool)

        job = self._response_job(key, tags, write_pack, is_sideband_framed=True)
        return self._stream(preamble, job, request_bytes=len(request), progress=round.progress)

    async def _quick_pack(self, pack_request: PackRequest, walker: CommitWalker) -> bytes:
        """Make a small pack at once, as the rest of a response. Empty if it is over the budget.

        Such a pack costs less to make than to write to a file, so it is cached in memory. So is a failure.
        """
        repository = self._repository
        fetch = pack_request.fetch
        reader = walker.reader
        quick_packs = self._responses.quick_packs
        responses_by_source = self._runtime.metrics.fetch_responses
        tags = tags_of(repository) if upload.INCLUDE_TAG in fetch.options else None
        key = (
            repository.id,
            repository.cache_epoch,  # It changes whenever garbage collection may have removed objects.
            repository.state.header.restored_version,  # A restore from a backup can lose objects too.
            tags.digest if tags else None,
            fetch,
        )
        pack = quick_packs.get(key)
        if pack is not None:
            if pack:
                responses_by_source["cache"].inc()
            return pack

        selection = Selection(pack_request, walker, tags)
        try:
            await selection.choose()
            entries = await packing.gather_entries(
                selection.objects, selection.may_be_base, reader, self._limits.fetch.quick_pack_bytes_max
            )
            pack = packing.small_pack(entries, reader.format)
            responses_by_source["process"].inc()
        except (TooLarge, ObjectMissing):
            pack = b""
        oid_count = len(fetch.wants) + len(fetch.haves) + len(fetch.shallows)
        key_bytes = len(fetch.filter) + _OID_MEMORY_BYTES * oid_count
        quick_packs.put(key, pack, len(pack) + key_bytes)
        return pack

    def _leave_to_git(
        self, request: bytes, protocol: int, *, preamble: bytes = b"", negotiates: bool = False
    ) -> Reply:
        """Send `preamble`, and then all that C git responds to the request, unless that is cached."""
        repository = self._repository
        key, tags = self._response_key(b"version %d" % protocol, request, negotiates)

        async def write_response(spool: ResponseSpool) -> str:
            if await self._shared_responses.replay(key, spool):
                return "blob_store"
            views = repository.views_for(request)  # temporary bare repositories, in which C git runs
            await git_pack.whole_response(request, protocol, views, self._git, spool)
            return "git"

        job = self._response_job(key, tags, write_response, is_sideband_framed=False)
        return self._stream(preamble, job, request_bytes=len(request), progress=False)

    def _response_key(
        self, form: bytes, request: bytes, negotiates: bool = False
    ) -> tuple[ResponseKey, Tags | None]:
        """The key under which a response is cached, and the tags that it includes, if any.

        `form` tells a bare pack from a whole response in some version of the protocol. Objects never change,
        so a response depends on little of the state.
        """
        repository = self._repository
        state = repository.state
        tags = tags_of(repository) if upload.INCLUDE_TAG in request else None
        tags_digest = tags.digest.hex().encode() if tags else b""
        # The key has the current version only if Git reads refs, or if the request has haves or shallow
        # commits, which a later push may bring. Otherwise only a restore, which can lose objects, changes it.
        depends_on_version = negotiates or upload.needs_refs(request)
        version = state.version if depends_on_version else state.header.restored_version
        digest = hashlib.sha256(b"%s %d %s " % (form, version, tags_digest))
        digest.update(request)
        return ResponseKey(repository.id, repository.cache_epoch, digest.hexdigest()), tags

    def _response_job(
        self,
        key: ResponseKey,
        tags: Tags | None,
        write: Callable[[ResponseSpool], Awaitable[str]],
        *,
        is_sideband_framed: bool,
    ) -> ResponseJob:
        """Wrap `write`, which returns the name of its source, for the response cache."""
        repository = self._repository
        responses_by_source = self._runtime.metrics.fetch_responses

        async def write_response(spool: ResponseSpool) -> bool:
            source = await write(spool)
            responses_by_source[source].inc()
            # Git may have had a view of a later version. Then the response must not be kept under this key.
            has_same_epoch = key.cache_epoch == repository.cache_epoch
            return has_same_epoch and (not tags or tags is tags_of(repository))

        return ResponseJob(
            key, is_sideband_framed, write_response, on_repeat=partial(self._shared_responses.offer, key)
        )

    async def _stream(
        self, preamble: bytes, job: ResponseJob, *, request_bytes: int, progress: bool
    ) -> AsyncGenerator[bytes, None]:
        """Send `preamble` and then the job's response. A failure goes in the stream, since that has begun."""
        has_sent_response = False
        try:
            if preamble:
                yield preamble
            with self._buffered_bytes.reserve(request_bytes):  # The job keeps the request in memory.
                async with aclosing(self._responses.stream(job, progress)) as pieces:
                    async for piece in pieces:
                        has_sent_response = True
                        yield piece
        except RavennaError as error:
            self._log_failure(error)
            if job.is_sideband_framed:
                yield pktline.sideband(Band.ERROR, f"error: {error}\n".encode())
            elif not has_sent_response:
                # Otherwise Git has told the client itself, or the response's early end does.
                yield pktline.error(str(error))

    def _log_failure(self, error: RavennaError) -> None:
        details = {"repository": self._repository.state.header.name, "cause": str(error)}
        log.warning("fetch failed", extra=details)
