"""One request of a fetch: refs come from memory, a small pack is made at once, and any other answer goes
through the response cache."""

import hashlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import lru_cache, partial

from ravenna.access import Caller
from ravenna.concurrency.budget import Budget
from ravenna.errors import DataLoss, InvalidArgument, LimitExceeded, RavennaError
from ravenna.git import pktline, upload
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import FORMATS
from ravenna.git.pktline import Band
from ravenna.git.process import Git
from ravenna.git.refnames import OWN, published
from ravenna.git.unpack import ReadBudget
from ravenna.git.upload import ListRefs, Round
from ravenna.limits import KIB, size_text
from ravenna.packs.reader import ObjectMissing, ObjectReader
from ravenna.replica.fetch import git_pack, packing
from ravenna.replica.fetch.advertised import AdvertisedTips
from ravenna.replica.fetch.advertisement import advertisements_of
from ravenna.replica.fetch.negotiation import PackRequest, negotiate
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.fetch.screening import Screen, may_have_sparse_filter
from ravenna.replica.fetch.selection import Selection
from ravenna.replica.fetch.shared_responses import SharedResponses
from ravenna.replica.fetch.spool import ResponseSpool
from ravenna.replica.fetch.tags import Tags, tags_of
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.visibility import Visibility
from ravenna.replica.interface import Body, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

# Writes the pack of a fetch to the spool, and returns where it came from.
GeneratePack = Callable[[PackRequest, ResponseKey, Tags | None, Repository, ResponseSpool], Awaitable[str]]

_INLINE_REQUEST_BYTES_MAX = 64 * KIB
_REMEMBERED_REQUEST_BYTES_MAX = 1 * KIB
_ID_BYTES = 128  # in a set


def _parse(request: bytes, format_name: str, fetch_bytes_max: int) -> ListRefs | Round | bool:
    """True for a fetch that only C git understands, and False for a request of nothing."""
    command = upload.v2_command(request, format := FORMATS[format_name])
    if command == b"ls-refs":
        return upload.parse_list_refs(request)
    if command and len(request) <= fetch_bytes_max:
        return upload.parse_fetch(request, format) or True
    return bool(command)


_parse_remembering = lru_cache(maxsize=1024)(_parse)  # Polls are all alike.


class FetchRequest:
    def __init__(
        self,
        caller: Caller,
        repository: Repository,
        visibility: Visibility,
        generate_pack: GeneratePack,
        responses: ResponseCache,
        shared_responses: SharedResponses,
        git: Git,
        buffered_bytes: Budget,
        runtime: Runtime,
        advertised: AdvertisedTips,
    ) -> None:
        self._advertised = advertised
        self._caller = caller
        self._repository = repository
        self._responses = responses
        self._shared_responses = shared_responses
        self._git = git
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits
        self._visibility = visibility
        self._generate_pack = generate_pack

    async def run(self, protocol: int, body: Body, wanted: Callable[[bytes], None]) -> Reply:
        """`wanted` is given each request that may ask for objects."""
        try:
            request = await self._read(body)
            if request == pktline.FLUSH:  # Git's probe before a large request, or a client that wants nothing
                return b""
            if not (parsed := protocol != 2 or await self._parse(request)):
                return b""
            if isinstance(parsed, ListRefs):
                return self._list_refs(parsed)
            wanted(request)
            if may_have_sparse_filter(request):
                await self._screen().sparse_filters(request)
            hides_objects = self._visibility.hides_objects
            if isinstance(parsed, Round) and (parsed.fetch.wants or (parsed.fetch.haves and not parsed.done)):
                return await self._answer(await self._screen().round(parsed) if hides_objects else parsed)
            if hides_objects:
                request = await self._screen().request(request, protocol)
            negotiates = b"have " in request or b"shallow " in request
            return self._leave_to_git(b"", request, protocol, negotiates)
        except (
            InvalidArgument,
            LimitExceeded,
            DataLoss,
        ) as error:  # Git shows this line, and not an error's body.
            if isinstance(error, DataLoss):
                self._log(error)
            await body.drain()
            return pktline.error(str(error))

    def _list_refs(self, request: ListRefs) -> bytes:
        repository = self._repository
        shown = self._caller.shown_refs
        if not self._visibility.is_outsider:
            return advertisements_of(repository).ls_refs(repository.state, request, shown)
        # The server's own refs are listed only for a prefix that names them.
        if any(prefix.startswith(OWN) for prefix in request.named):
            request = request._replace(prefixes=published(request.prefixes), named=published(request.named))
        refs = advertisements_of(repository).ls_refs(repository.state, request, published(shown))
        return OutsiderAdvertisement.of(refs, RepositoryVersion(repository.id, repository.state.version))

    def _screen(self) -> Screen:
        return Screen(
            self._caller, self._visibility, self._advertised, self._repository, self._runtime.threads
        )

    async def _read(self, body: Body) -> bytes:
        pieces, limit = [], self._limits.fetch.fetch_request_bytes_max
        with self._buffered_bytes.hold() as held:
            while piece := await body.read():
                held.take(len(piece))
                pieces.append(piece)
                if held.amount > limit:
                    raise LimitExceeded(f"the fetch request is over the size limit of {size_text(limit)}")
        return b"".join(pieces)

    async def _parse(self, request: bytes) -> ListRefs | Round | bool:
        arguments = (
            request,
            self._repository.state.header.object_format,
            self._limits.fetch.parsed_fetch_bytes_max,
        )
        if len(request) <= _REMEMBERED_REQUEST_BYTES_MAX:
            return _parse_remembering(*arguments)
        if len(request) <= _INLINE_REQUEST_BYTES_MAX:
            return _parse(*arguments)
        return await self._runtime.threads.run(_parse, *arguments)

    async def _answer(self, round: Round) -> Reply:
        repository = self._repository
        limits = self._limits
        budget = ReadBudget(limits.fetch.quick_objects_max, limits.fetch.quick_inflated_bytes_max)
        history = CommitWalker(ObjectReader(repository.locator, budget))
        start, order = await negotiate(round, history, repository)
        if not order:
            return start
        if not order.settled:
            return self._leave_to_git(
                start, upload.encode_fetch(order.fetch, repository.format, round.progress), 2
            )
        if not order.is_clone and (pack := await self._quick_pack(order, history)):
            return start + pack
        request = upload.encode_fetch(order.fetch, repository.format)
        key, tags = self._key(b"pack", request)

        def make(spool: ResponseSpool) -> Awaitable[str]:
            return self._generate_pack(order, key, tags, repository, spool)

        return self._stream(start, self._job(key, tags, True, make), len(request), round.progress)

    async def _quick_pack(self, order: PackRequest, history: CommitWalker) -> bytes:
        """Empty if it is not quick. It costs less to make than to file, so it is kept in memory."""
        repository, fetch, reader = self._repository, order.fetch, history.reader
        memory, answers = self._responses.in_memory, self._runtime.metrics.fetch_answers
        tags = tags_of(repository) if upload.INCLUDE_TAG in fetch.options else None
        key = (
            repository.id,
            repository.cache_epoch,
            repository.state.header.restored_version,
            tags and tags.digest,
            fetch,
        )
        pack: bytes | None = memory.get(key)
        if pack:
            answers["cache"].inc()
        elif pack is None:
            selection, bytes_max = Selection(order, history, tags), self._limits.fetch.quick_pack_bytes_max
            try:
                await selection.choose()
                entries = await packing.gather_entries(
                    selection.objects, selection.may_be_base, reader, bytes_max
                )
                pack = packing.small_pack(entries, reader.format)
                answers["process"].inc()
            except (TooLarge, ObjectMissing):
                pack = b""
            ids = len(fetch.wants) + len(fetch.haves) + len(fetch.shallows)
            memory.put(key, pack, len(pack) + len(fetch.filter) + _ID_BYTES * ids)
        return pack

    def _leave_to_git(self, start: bytes, request: bytes, protocol: int, negotiates: bool = False) -> Reply:
        repository = self._repository
        key, tags = self._key(b"version %d" % protocol, request, negotiates)

        async def make(spool: ResponseSpool) -> str:
            if await self._shared_responses.replay(key, spool):
                return "blob_store"
            await git_pack.whole_answer(request, protocol, repository.views_for(request), self._git, spool)
            return "git"

        return self._stream(start, self._job(key, tags, False, make), len(request), False)

    def _key(self, form: bytes, request: bytes, negotiates: bool = False) -> tuple[ResponseKey, Tags | None]:
        """Objects never change, so an answer depends on little of the state: on its tags if it includes them,
        and on its very version only if git looks at refs, or for objects that may yet be pushed."""
        repository, state = self._repository, self._repository.state
        tags = tags_of(repository) if upload.INCLUDE_TAG in request else None
        version = state.version if negotiates or upload.needs_refs(request) else state.header.restored_version
        digest = hashlib.sha256(b"%s %d %s " % (form, version, tags.digest.hex().encode() if tags else b""))
        digest.update(request)
        return ResponseKey(repository.id, repository.cache_epoch, digest.hexdigest()), tags

    def _job(
        self,
        key: ResponseKey,
        tags: Tags | None,
        in_band: bool,
        make: Callable[[ResponseSpool], Awaitable[str]],
    ) -> ResponseJob:
        repository, answers = self._repository, self._runtime.metrics.fetch_answers

        async def make_and_judge(spool: ResponseSpool) -> bool:
            answers[await make(spool)].inc()
            # Git may have had a view of a later version.
            return key.cache_epoch == repository.cache_epoch and (not tags or tags is tags_of(repository))

        return ResponseJob(key, in_band, make_and_judge, partial(self._shared_responses.offer, key))

    async def _stream(
        self, start: bytes, job: ResponseJob, held_bytes: int, progress: bool
    ) -> AsyncGenerator[bytes, None]:
        silent = True
        try:
            if start:
                yield start
            with self._buffered_bytes.hold(held_bytes):
                async with aclosing(self._responses.answer(job, progress)) as pieces:
                    async for piece in pieces:
                        silent = False
                        yield piece
        except RavennaError as error:
            self._log(error)
            if job.in_band:
                yield pktline.sideband(Band.ERROR, f"error: {error}\n".encode())
            elif silent:  # Otherwise git has told the client itself, or the answer's early end does.
                yield pktline.error(str(error))

    def _log(self, error: RavennaError) -> None:
        log.warning(
            "fetch failed", extra={"repository": self._repository.state.header.name, "cause": str(error)}
        )
