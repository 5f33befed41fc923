"""What every request passes, over HTTP or gRPC: its token, its quotas and its rights. The gate also ends
the open requests of a token that ceases to be valid."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from types import TracebackType

from google.protobuf.message import Message

from ravenna import urls
from ravenna.access import Caller, rights
from ravenna.access.authenticator import Authenticator
from ravenna.access.rights import Permission
from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fan_out import each
from ravenna.concurrency.flow import Flow
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, RavennaError, Throttled, Unauthenticated
from ravenna.limits import KIB, size_text
from ravenna.proto.api_pb2 import CreateTokensRequest
from ravenna.refcas.catalog import check_name
from ravenna.runtime import Runtime
from ravenna.services.cluster.usage import UsageMeter
from ravenna.services.frontend.request_ids import RequestIds

# Reads a repository as a caller, and so raises for one that is not public and not the caller's.
Look = Callable[[Caller, str], Awaitable[object]]

_LAST_WORDS_SECONDS = 0.25  # A short write that is under way gets to say what became of it.
_CHECKS_AT_ONCE = 100
_COMMIT = "/ravenna.v1.Changes/Commit"
_UNCOUNTED_BYTES = 16 * KIB


class RequestContext:
    """One request. Run all of it inside `with`."""

    __slots__ = (
        "_ended_by",
        "_gate",
        "_held",
        "_route",
        "_task",
        "base_url",
        "began",
        "caller",
        "moved_bytes",
        "need",
        "repository",
    )

    def __init__(self, gate: "Gate", caller: Caller, route: str, need: Permission) -> None:
        self.caller = caller
        self.need = need
        self.repository = ""  # once the caller has the right to it
        self.moved_bytes = 0
        self.base_url = ""  # by which the client reached this server, if it came over HTTP
        self._gate = gate
        self._route = route
        self._held: Reservation | None = None
        self._task = asyncio.current_task(gate.loop)
        self.began = gate.loop.time()
        self._ended_by: RavennaError | None = None

    def __enter__(self) -> "RequestContext":
        self._gate.open.setdefault(self.caller.key, set()).add(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        gate = self._gate
        task = self._task
        self._task = None
        if self._held:
            self._held.release()
        visits = gate.open[self.caller.key]
        visits.remove(self)
        if not visits:
            del gate.open[self.caller.key]
        gate.usage.record(self.caller, self.repository, self.began, gate.loop.time(), self.moved_bytes, error)
        if task and self._ended_by and not task.uncancel() and isinstance(error, asyncio.CancelledError):
            raise self._ended_by

    def admit_request(self, size_bytes: int) -> None:
        """For a call of the API, as its request arrives."""
        limits = self._gate.limits
        limit = (
            limits.api.commit_request_bytes_max
            if self._route == _COMMIT
            else limits.api.api_request_bytes_max
        )
        if size_bytes > limit:
            advice = "; push larger changes with git" * (self._route == _COMMIT)
            raise LimitExceeded(f"the request is over the limit of {size_text(limit)}{advice}")
        self.hold(size_bytes)

    def hold(self, size_bytes: int) -> None:
        """Count this much memory as the request's, until it ends."""
        if size_bytes > _UNCOUNTED_BYTES:
            self._held = self._held or Reservation(
                self._gate.buffered_bytes, Flow((self.caller.key, True), self.caller.key)
            )
            self._held.take(size_bytes - self._held.amount)

    async def normalize_names(self, request: Message) -> None:
        """For a call of the API, before its rights are checked. A clone URL must be this server's."""
        servers = self._gate.own_urls
        if self.base_url:
            with suppress(InvalidArgument):  # The client's Host header is no address.
                servers = [urls.parse_url(self.base_url).text, *servers]
        if isinstance(request, CreateTokensRequest):  # It may name thousands.
            await self._gate.threads.run(urls.normalize_names, request, servers)
        else:
            urls.normalize_names(request, servers)

    async def authorize(self, name: str) -> None:
        """For a route that is about one repository."""
        if self.authorize_in_scope(check_name(name)):
            return
        public = False
        if self.need is not Permission.CREATE and self._gate.look:
            with suppress(NotFound, Unauthenticated):
                await self._gate.look(self.caller, name)
                public = True
        rights.check_repository(self.caller, self.need, name, public)
        self.repository = name

    def authorize_in_scope(self, name: str) -> bool:
        """The part of `authorize` that needs no wait, for a valid name. False if the repository is outside
        the token's scope, so that it matters whether it is public."""
        if not self.caller.covers(name):
            return False
        rights.check_repository(self.caller, self.need, name)
        self.repository = name
        return True

    async def confirm(self) -> None:
        """Call it before each piece of a long answer. It holds even if this node is cut off."""
        authenticator, id = self._gate.authenticator, self.caller.id
        if id and not authenticator.at_hand(id):
            await authenticator.current(id)

    def end(self) -> None:
        if self._task and not self._ended_by:
            advice = (
                "" if self.need is Permission.READ else "; a write that was under way may have been stored"
            )
            self._ended_by = Unauthenticated(f"the token was revoked, or has expired{advice}")
            self._task.cancel()


class Gate:
    """Admits requests, and keeps track of those that are open."""

    def __init__(self, authenticator: Authenticator, runtime: Runtime) -> None:
        self.authenticator = authenticator
        self.loop = asyncio.get_running_loop()
        self.look: Look | None = None  # Without it, nothing counts as public.
        self.own_urls: list[str] = []  # of this node's HTTP port
        self.threads = runtime.threads
        self.request_ids = RequestIds(runtime)
        self.usage = UsageMeter(runtime.limits, self._under_way)
        self.open: dict[str, set[RequestContext]] = {}  # by token
        self.limits = runtime.limits
        self.buffered_bytes = Budget(runtime.limits.node.buffered_bytes_max, "requests")
        self._buckets: dict[str, TokenBucket] = {}
        self._older_buckets: dict[str, TokenBucket] = {}

    async def enter(self, authorization: bytes, route: str) -> RequestContext:
        authenticator = self.authenticator
        caller = authenticator.recognize(authorization) or await authenticator.authenticate(authorization)
        return self.admit(caller, route)

    def admit(self, caller: Caller, route: str, under_way: bool = False) -> RequestContext:
        """Git shows why only its first request is refused, so one that is `under_way` is treated gently."""
        need = rights.need_of(route)
        try:
            if len(self.open.get(caller.key, ())) >= self.limits.fairness.token_requests_max:
                raise self._too_many_open(caller)
            if caller.requests_per_second:
                self._check_rate(caller, under_way)
            rights.check_route(caller, need)
        except RavennaError as error:
            now = self.loop.time()
            self.usage.record(caller, "", now, now, 0, error)
            raise
        if self.limits.node.staleness_seconds_max and need is Permission.READ:
            caller = caller.tolerating(self.limits.staleness_ms_max)
        return RequestContext(self, caller, route, need)

    def lets_write_freely(self, caller: Caller, name: str) -> bool:
        """Whether a request to write would be admitted and authorized, and would count against no rate."""
        if (
            caller.requests_per_second
            or len(self.open.get(caller.key, ())) >= self.limits.fairness.token_requests_max
        ):
            return False
        try:
            rights.check_route(caller, Permission.WRITE)
            rights.check_repository(caller, Permission.WRITE, name)
        except RavennaError:
            return False
        return True

    async def watch(self) -> None:
        """Call it at each poll of the tokens."""
        await self.authenticator.poll()
        callers = (next(iter(visits)).caller for visits in self.open.values())
        if doubtful := [c.id for c in callers if c.id and not self.authenticator.at_hand(c.id)]:
            await each(doubtful, self._check, min(len(doubtful), _CHECKS_AT_ONCE))

    async def drop_idle(self) -> None:
        self._older_buckets, self._buckets = self._buckets, {}
        await self.authenticator.drop_idle()

    def _under_way(self) -> Iterator[tuple[Caller, str, float]]:
        return ((v.caller, v.repository, v.began) for visits in self.open.values() for v in visits)

    async def _check(self, id: str) -> None:
        try:
            await self.authenticator.current(id)
        except Unauthenticated:
            for visit in self.open.get(id, ()):
                self.loop.call_later(_LAST_WORDS_SECONDS, visit.end)

    def _too_many_open(self, caller: Caller) -> RavennaError:
        if caller.anonymous:  # Git sends its token only once it has been challenged.
            return Unauthenticated("too many requests with no token are open; send one, or try again")
        return Throttled(
            f"token {caller.name} has the limit of {self.limits.fairness.token_requests_max} requests open"
        )

    def _check_rate(self, caller: Caller, under_way: bool) -> None:
        rate = caller.requests_per_second
        bucket = self._buckets.get(caller.id)
        if not bucket:
            bucket = self._buckets[caller.id] = self._older_buckets.pop(caller.id, TokenBucket())
        wait_seconds = bucket.take(rate, self.loop.time(), under_way)
        if wait_seconds:
            raise Throttled(
                f"token {caller.name} is over its quota of {rate} requests a second", wait_seconds
            )
