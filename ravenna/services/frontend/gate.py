"""The gate, which every request passes, over HTTP or gRPC: it enforces a token's quotas and rights.

The problem: there are many routes and two protocols, and none may forget a check. Also, a clone or a stream
of events can outlast its token.

So each request runs inside a `RequestContext`, which only the gate makes. Rights are checked in stages, as
more becomes known, and `access/rights.py` makes every decision:

1. `Gate.admit` checks the token's quotas, and whether it may use the route at all.
2. The handler calls `RequestContext.authorize` once it knows the repository's name.
3. The replica checks what needs the repository's state, such as single refs.

The invariant: no request goes on for long once its token is revoked or has expired. Two things ensure that.
`Gate.end_revoked_requests` cancels the open requests of such a token, which ends even one that is waiting.
But it learns nothing on a node that is cut off from the catalog, which is the log store's table of tokens and
repository names. So a stream also calls `confirm_token` before each piece, and that fails unless the token
has been verified a moment ago.

Apart from the health checks, and from other nodes' connections, which prove themselves by TLS, the one path
around `admit` is `Frontend.respond_at_once`, for which `admits_freely` makes the same checks. A new check
must go in both.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import TracebackType

from google.protobuf.message import Message

from ravenna import urls
from ravenna.access import Caller, rights
from ravenna.access.authenticator import Authenticator
from ravenna.access.rights import Permission
from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.flow import WRITES, Flow
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, RavennaError, Throttled, Unauthenticated
from ravenna.proto.api_pb2 import CreateTokensRequest
from ravenna.refcas.catalog import check_name
from ravenna.runtime import Runtime
from ravenna.services.cluster.usage import UsageMeter
from ravenna.services.frontend.request_ids import RequestIds
from ravenna.units import KIB, size_text

# Reads a repository as a caller, and so raises for one that is not public and not the caller's.
GetRepository = Callable[[Caller, str], Awaitable[object]]

_REVOCATION_GRACE_SECONDS = 0.25  # A short write that is under way gets to say what became of it.
_CHECKS_AT_ONCE = 100
# These carry files, and so have their own limit on size.
_FILE_ROUTES = ("/ravenna.v1.Changes/Commit", "/ravenna.v1.Changes/Merge")
_UNCOUNTED_BYTES = 16 * KIB  # A request that holds no more than this takes nothing from the budget.


class RequestContext:
    """One admitted request: its caller, its rights so far, and the memory that it holds.

    Run all of the request inside `with`, in the task that was admitted. If the token is revoked, the block is
    cancelled and raises `Unauthenticated`.
    """

    __slots__ = (
        "_ended_by",
        "_gate",
        "_reservation",
        "_route",
        "_task",
        "base_url",
        "began",
        "caller",
        "moved_bytes",
        "permission",
        "repository",
    )

    def __init__(self, gate: "Gate", caller: Caller, route: str, permission: Permission) -> None:
        self.caller = caller
        self.permission = permission  # what the route needs
        self.repository = ""  # its name, once the caller has been found to have the right to it
        self.moved_bytes = 0  # in both directions, for the usage meter
        self.base_url = ""  # by which the client reached this server, if it came over HTTP
        self._gate = gate
        self._route = route
        self._reservation: Reservation | None = None
        self._task = asyncio.current_task(gate.loop)
        self.began = gate.loop.time()
        self._ended_by: RavennaError | None = None

    def __enter__(self) -> "RequestContext":
        self._gate.open.setdefault(self.caller.quota_key, set()).add(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        gate = self._gate
        task = self._task
        self._task = None  # The task goes on to other requests, so a late `end` must not cancel it.
        if self._reservation:
            self._reservation.release()
        open_requests = gate.open[self.caller.quota_key]
        open_requests.remove(self)
        if not open_requests:
            del gate.open[self.caller.quota_key]
        gate.usage.record(self.caller, self.repository, self.began, gate.loop.time(), self.moved_bytes, error)
        if task and self._ended_by:
            # Take back the cancellation that `end` made. Any other, such as a shutdown's, must go on.
            other_cancellations = task.uncancel()
            if not other_cancellations and isinstance(error, asyncio.CancelledError):
                raise self._ended_by

    def continue_as(self, route: str) -> None:
        """Go on as a call of another route, and raise unless the caller may use that.

        It is for a request that makes calls of the API, one at a time. Each must still be authorized.
        """
        self.permission = rights.permission_for(route)
        rights.check_route(self.caller, self.permission)

    def admit_again(self) -> "RequestContext":
        """Return a context of its own for work that this request has left to the current task."""
        context = self._gate.admit(self.caller, self._route, under_way=True)
        context.base_url = self.base_url
        return context

    def admit_body(self, size_bytes: int) -> None:
        """Check the size of as much of an API request as has arrived, and reserve memory for it."""
        limits = self._gate.limits.api
        if self._route in _FILE_ROUTES:
            bytes_max = limits.commit_request_bytes_max
            advice = "; push larger changes with git"
        else:
            bytes_max = limits.api_request_bytes_max
            advice = ""
        if size_bytes > bytes_max:
            raise LimitExceeded(f"the request is over the limit of {size_text(bytes_max)}{advice}")
        self.reserve_memory(size_bytes)

    def reserve_memory(self, size_bytes: int) -> None:
        """Count this much memory in all as the request's, until it ends. Raises if the node has no room."""
        if size_bytes <= _UNCOUNTED_BYTES:
            return
        if not self._reservation:
            # The repository may not be known yet, so the token is its own group.
            flow = Flow(group=(self.caller.quota_key, WRITES), token=self.caller.quota_key)
            self._reservation = Reservation(self._gate.buffered_bytes, flow)
        self._reservation.take(size_bytes - self._reservation.amount)

    async def normalize_names(self, request: Message) -> None:
        """Rewrite the repository names in an API request as plain owner/name, in place.

        Call it before rights are checked. A name may be given as a clone URL, if that is this server's.
        """
        servers = self._gate.own_urls
        if self.base_url:
            with suppress(InvalidArgument):  # The client's Host header is no address.
                servers = [_canonical_url(self.base_url), *servers]
        if isinstance(request, CreateTokensRequest):  # It may name thousands.
            await self._gate.threads.run(urls.normalize_names, request, servers)
        else:
            urls.normalize_names(request, servers)

    async def authorize(self, name: str) -> None:
        """Raise unless the caller has the route's permission on the named repository."""
        if self.authorize_in_scope(check_name(name)):
            return
        # The repository is outside the token's scope. If it is public, anyone may read it, and a refusal of
        # anything else need not hide that it exists.
        public = False
        if self.permission is not Permission.CREATE and self._gate.get_repository:
            with suppress(NotFound, Unauthenticated):
                await self._gate.get_repository(self.caller, name)
                public = True
        rights.check_repository(self.caller, self.permission, name, public)
        self.repository = name

    def authorize_in_scope(self, name: str) -> bool:
        """Do the part of `authorize` that needs no wait, for a valid name.

        It returns False, having decided nothing, if the repository is outside the token's scope. Then it
        matters whether the repository is public.
        """
        if not self.caller.covers(name):
            return False
        rights.check_repository(self.caller, self.permission, name)
        self.repository = name
        return True

    async def confirm_token(self) -> None:
        """Raise unless the token is still valid. Call it before each piece of a long response.

        Unlike `Gate.end_revoked_requests`, this also ends the response on a node that is cut off from the
        catalog.
        """
        authenticator = self._gate.authenticator
        token_id = self.caller.id  # empty for the admin and for a caller with no token
        if token_id and not authenticator.cached_caller(token_id):
            await authenticator.valid_caller(token_id)

    def end(self) -> None:
        """Cancel the request because its token is no longer valid. It does nothing if the request is over."""
        if not self._task or self._ended_by:
            return
        message = "the token was revoked, or has expired"
        if self.permission is not Permission.READ:
            message += "; a write that was under way may have been stored"
        self._ended_by = Unauthenticated(message)
        self._task.cancel()


class Gate:
    """Admits requests, and keeps track of those that are open."""

    def __init__(self, authenticator: Authenticator, runtime: Runtime) -> None:
        self.authenticator = authenticator
        self.loop = asyncio.get_running_loop()
        # The node sets these two later, once it has its router and its port.
        self.get_repository: GetRepository | None = None  # Without it, nothing counts as public.
        self.own_urls: list[str] = []  # of this node's HTTP port
        self.threads = runtime.threads
        self.request_ids = RequestIds(runtime)
        self.usage = UsageMeter(runtime.limits, self._describe_open_requests)
        self.open: dict[str, set[RequestContext]] = {}  # by token
        self.limits = runtime.limits
        self.buffered_bytes = Budget(runtime.limits.node.buffered_bytes_max, "requests")
        # The rate limits, by token id, in two generations. `drop_idle` drops those that a whole period did
        # not use.
        self._buckets: dict[str, TokenBucket] = {}
        self._older_buckets: dict[str, TokenBucket] = {}

    async def enter(self, authorization: bytes, route: str) -> RequestContext:
        """Authenticate the value of an Authorization header, and `admit` its caller."""
        caller = self.authenticator.authenticate_from_cache(authorization)
        if not caller:
            caller = await self.authenticator.authenticate(authorization)
        return self.admit(caller, route)

    def admit(self, caller: Caller, route: str, under_way: bool = False) -> RequestContext:
        """Check a caller's quotas and its right to a route, and return the context to run the request in.

        `route` is a name in the table of rights. `under_way` marks a later request of a git command. Git
        shows why only its first request is refused, so a later one may overdraw the token's rate.
        """
        permission = rights.permission_for(route)
        try:
            if len(self.open.get(caller.quota_key, ())) >= self.limits.fairness.token_requests_max:
                raise self._too_many_open(caller)
            if caller.requests_per_second:
                self._check_rate(caller, under_way)
            rights.check_route(caller, permission)
        except RavennaError as error:
            now = self.loop.time()
            self.usage.record(caller, "", began=now, now=now, moved_bytes=0, error=error)
            raise
        if self.limits.node.staleness_seconds_max and permission is Permission.READ:
            caller = caller.with_staleness(self.limits.staleness_ms_max)
        return RequestContext(self, caller, route, permission)

    def admits_freely(self, caller: Caller, permission: Permission, name: str) -> bool:
        """Whether a request would be admitted, would count against no rate, and is in its token's scope."""
        if caller.requests_per_second:
            return False
        if len(self.open.get(caller.quota_key, ())) >= self.limits.fairness.token_requests_max:
            return False
        try:
            rights.check_route(caller, permission)
            rights.check_repository(caller, permission, name)
        except RavennaError:
            return False
        return True

    async def end_revoked_requests(self) -> None:
        """Poll for changed tokens, and end the open requests of those that are no longer valid."""
        await self.authenticator.poll()
        unverified = []
        for open_requests in self.open.values():
            token_id = next(iter(open_requests)).caller.id  # They all have the same token.
            if token_id and not self.authenticator.cached_caller(token_id):
                unverified.append(token_id)
        if unverified:
            await for_each(unverified, self._end_if_invalid, min(len(unverified), _CHECKS_AT_ONCE))

    async def drop_idle(self) -> None:
        """Forget the rate limits and the cached tokens that have not been used since the last call."""
        self._older_buckets = self._buckets
        self._buckets = {}
        await self.authenticator.drop_idle()

    def _describe_open_requests(self) -> Iterator[tuple[Caller, str, float]]:
        for open_requests in self.open.values():
            for context in open_requests:
                yield context.caller, context.repository, context.began

    async def _end_if_invalid(self, token_id: str) -> None:
        try:
            await self.authenticator.valid_caller(token_id)
        except Unauthenticated:
            for context in self.open.get(token_id, ()):
                self.loop.call_later(_REVOCATION_GRACE_SECONDS, context.end)

    def _too_many_open(self, caller: Caller) -> RavennaError:
        if caller.anonymous:  # Git sends its token only once it has been challenged.
            return Unauthenticated("too many requests with no token are open; send one, or try again")
        return Throttled(
            f"token {caller.name} has the limit of {self.limits.fairness.token_requests_max} requests open"
        )

    def _check_rate(self, caller: Caller, under_way: bool) -> None:
        """Count a request against its token's rate, or raise `Throttled`."""
        rate = caller.requests_per_second
        bucket = self._buckets.get(caller.id)
        if not bucket:
            bucket = self._older_buckets.pop(caller.id, TokenBucket())
            self._buckets[caller.id] = bucket
        wait_seconds = bucket.take(rate, self.loop.time(), under_way)
        if wait_seconds:
            raise Throttled(
                f"token {caller.name} is over its quota of {rate} requests a second", wait_seconds
            )


@lru_cache(maxsize=16)  # Nearly every request has the same one.
def _canonical_url(base_url: str) -> str:
    return urls.parse_url(base_url).text
