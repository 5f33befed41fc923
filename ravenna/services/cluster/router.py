"""A frontend's way to the replicas and compactors: take each request to a node that can serve it.

A push or a fetch comes here from `frontend/git_routes.py`. On a single node it goes straight to the replica
in this process. Otherwise `_route` chooses a replica, which is called directly if it is this process's own,
and else through `git_rpc.py`. Every way ends at `GitHandler`, in `replica/api/git.py`.

A read goes to a second node if the first fails. A write does only if it never left this process: the first
node may yet make it, and a second copy could undo what a third client did in between.
"""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message

from ravenna.access import Caller
from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.flow import Flow
from ravenna.errors import OutcomeUnknown, RavennaError, Unavailable
from ravenna.git import pktline, receive
from ravenna.git.refnames import LANDING
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.changes_pb2 import LandRequest, MergeRequest
from ravenna.refcas.rpc import NotSent
from ravenna.replica.interface import Body, GitService, Reply, RepositoryVersion
from ravenna.runtime import REQUEST_ID
from ravenna.services.cluster.git_rpc import (
    ForwardedBody,
    RemoteGit,
    advertised_in,
    fetch_request,
    read_start,
)
from ravenna.services.cluster.groups import ReplicaGroups
from ravenna.services.cluster.link import LinkLost
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.placement import REPLICA, ranked

log = logging.getLogger(__name__)

T = TypeVar("T")

# A push starts with its first command, "OLD NEW REF". Finding this in it tells a landing without parsing.
_LANDING_MARKER = b" " + LANDING
_FIRST_COMMAND_BYTES = 1024
# These go where landings go, since that replica runs the merge queues, and can act on them at once.
_QUEUE_METHODS = (
    "/ravenna.v1.Queue/",
    "/ravenna.internal.v1.RepositoryRecall/",
    "/ravenna.v1.Checks/SetStatus",
)


class Router:
    """The `GitService` of a whole cluster. It also forwards calls of the API."""

    def __init__(self, membership: Membership, local: GitService | None, limits: Limits) -> None:
        """`local` is the replica in this process, if it has that role."""
        self.groups = ReplicaGroups(membership, limits)
        self._membership = membership
        self._local = local
        self._limits = limits
        self._buffered_bytes = Budget(limits.node.buffered_bytes_max, "requests")

    # `advertise_push` and `advertise_fetch` are not `async`. They hand on the coroutine that does the work,
    # and so add none of their own to each request.

    def advertise_push(self, caller: Caller, name: str, protocol: int) -> Coroutine[Any, Any, bytes]:
        """Get the ref advertisement for a push from a replica that takes writes."""
        replica = self._sole_replica()
        if replica:
            return replica.advertise_push(caller, name, protocol)
        return self._route_advertisement(caller, name, protocol, push=True)

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Get that advertisement with no wait, or return None. Only a single node ever can."""
        replica = self._sole_replica()
        return replica.advertise_push_at_once(caller, name, protocol) if replica else None

    def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> Coroutine[Any, Any, bytes]:
        """Get the ref advertisement for a fetch from one of the repository's replicas."""
        replica = self._sole_replica()
        if replica:
            return replica.advertise_fetch(caller, name, protocol)
        return self._route_advertisement(caller, name, protocol, push=False)

    def advertise_fetch_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        """Get that advertisement with no wait, or return None. Only a single node ever can."""
        replica = self._sole_replica()
        return replica.advertise_fetch_at_once(caller, name, protocol) if replica else None

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        """Pass the commands and the pack of a push to a replica, and return its report."""
        replica = self._sole_replica()
        if not replica:
            return await self._route_post(caller, wire.GitRequest(name=name, push=True), body)
        try:
            return await replica.push(caller, name, body)
        except (Unavailable, OutcomeUnknown):
            await body.drain()  # Git reads a response only once it has sent everything.
            raise

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply:
        """Pass one request of a fetch to a replica. An outage becomes an error in Git's own protocol."""
        replica = self._sole_replica()
        if not replica:
            return await self._route_post(caller, fetch_request(name, protocol, advertised), body)
        try:
            return await replica.fetch(caller, name, protocol, body, advertised)
        except (Unavailable, OutcomeUnknown) as error:
            return await _refuse_fetch(body, error)

    def forwarding(self, methods: dict[str, Method], role: str) -> dict[str, Method]:
        """Wrap API methods so that each call goes to a node that has the role.

        A method's original `call` is used when that node is this one.
        """
        routed = {}
        for path, method in methods.items():
            route = self._route_stream if method.streams else self._route_call
            routed[path] = method._replace(call=partial(route, path, method, role))
        return routed

    def _sole_replica(self) -> GitService | None:
        """Return this node's replica, if there is no other node to choose or to count requests for."""
        replicas = self._membership.usable(REPLICA, writes=True)
        if len(self._membership.peers) == 1 and replicas and replicas[0].is_local:
            return self._local
        return None

    async def _route_advertisement(self, caller: Caller, name: str, protocol: int, push: bool) -> bytes:
        def attempt(peer: Peer) -> Awaitable[bytes]:
            if peer.link:
                request = wire.GitRequest(name=name, push=push, protocol=protocol)
                return RemoteGit(peer.link, caller, self._limits).advertise(request)
            assert self._local
            advertise = self._local.advertise_push if push else self._local.advertise_fetch
            return advertise(caller, name, protocol)

        return await self._route(name, REPLICA, attempt, writes=push, is_repeatable=lambda: True)

    async def _route_post(self, caller: Caller, request: wire.GitRequest, body: Body) -> Reply:
        """Take the POST of a push or a fetch to a replica.

        The start of the client's `body` is moved into `request` when it is needed. If that is all of it,
        `request.ended` is set, and only then can the request be sent a second time.
        """
        name = request.name
        tried_locally = False  # If so, the replica may have read from `body` itself.
        reservation = Reservation(self._buffered_bytes, Flow((name, request.push), caller.quota_key))

        async def buffer_start() -> None:
            if request.ended or request.body:
                return
            # Reserve the usual maximum before reading, and afterwards give back what was not needed.
            reservation.take(self._limits.cluster.batched_body_bytes_max)
            await read_start(request, body, self._limits)
            unused_bytes = max(reservation.amount - request.ByteSize(), 0)
            reservation.take(-unused_bytes)

        async def attempt(peer: Peer) -> Reply:
            nonlocal tried_locally
            if peer.link:
                await buffer_start()
                reply = await RemoteGit(peer.link, caller, self._limits).post(request, body)
            else:
                assert self._local
                tried_locally = True
                is_buffered = request.ended or request.body
                whole_body = ForwardedBody(request, rest=body) if is_buffered else body
                if request.push:
                    reply = await self._local.push(caller, name, whole_body)
                else:
                    advertised = advertised_in(request)
                    reply = await self._local.fetch(caller, name, request.protocol, whole_body, advertised)
            if isinstance(reply, bytes):
                return reply
            if not request.push:  # The work of a fetch is in its stream, so that counts as load too.
                return self.groups.counted(name, peer, reply)
            if peer.link:
                return _reporting_lost_link(reply, request.body, self._limits)
            return reply

        try:
            if request.push and len(self._membership.usable(REPLICA, writes=True)) > 1:
                await buffer_start()  # The choice of replica depends on its ref, and on whether it lands.
            start = request.body[:_FIRST_COMMAND_BYTES] if request.push else b""
            return await self._route(
                name,
                REPLICA,
                attempt,
                writes=request.push,
                is_repeatable=lambda: request.ended and not request.push,
                can_resend=lambda: request.ended,
                is_landing=_LANDING_MARKER in start,
                pushed_ref=_first_ref(start),
            )
        except (Unavailable, OutcomeUnknown) as error:
            # Git does not show the body of an HTTP error, so the failure is put in its own protocol.
            if not request.push:
                return await _refuse_fetch(body, error)
            if not (tried_locally or request.body or request.ended):
                await read_start(request, body, self._limits)  # for the client's capabilities
            await body.drain()
            return _refuse_push(request.body, error, self._limits)
        finally:
            reservation.release()

    async def _route_call(
        self, path: str, method: Method, role: str, caller: Caller, request: Message
    ) -> Message:
        """Take a call of an API method that has one reply to a node with the role."""
        is_landing = (
            path.startswith(_QUEUE_METHODS)
            or isinstance(request, LandRequest | MergeRequest)  # A merge needs the conflicts shown there.
            or getattr(request, "land", False)
        )

        def attempt(peer: Peer) -> Awaitable[Message]:
            if peer.link:
                seconds = self._limits.cluster.forwarded_seconds
                return peer.link.call(path, request, method.reply, caller.encode(), seconds)
            reply: Awaitable[Message] = method.call(caller, request)
            return reply

        return await self._route(
            getattr(request, "name", ""),
            role,
            attempt,
            writes=is_landing or not method.reads_only,
            is_repeatable=lambda: method.reads_only,
            is_landing=is_landing,
        )

    async def _route_stream(
        self, path: str, method: Method, role: str, caller: Caller, request: Message
    ) -> AsyncGenerator[Message, None]:
        """Take a call of an API method that streams to a node with the role.

        A read goes to a second node only if the first fails before its first reply.
        """

        async def replies_from(peer: Peer) -> AsyncGenerator[Message, None]:
            if peer.link:
                async with peer.link.stream(path, request, caller.encode()) as stream:
                    while (reply := await stream.receive(method.reply)) is not None:
                        yield reply
            else:
                async with aclosing(method.call(caller, request)) as local_replies:
                    async for reply in local_replies:
                        yield reply

        async def attempt(peer: Peer) -> tuple[Message | None, AsyncGenerator[Message, None]]:
            replies = replies_from(peer)
            return await anext(replies, None), replies

        first, rest = await self._route(
            getattr(request, "name", ""),
            role,
            attempt,
            writes=path.startswith(_QUEUE_METHODS) or (role == REPLICA and not method.reads_only),
            is_repeatable=lambda: method.reads_only,
            is_landing=path.startswith(_QUEUE_METHODS),
        )
        async with aclosing(rest):
            if first is not None:
                yield first
            async for reply in rest:
                yield reply

    async def _route(
        self,
        name: str,
        role: str,
        attempt: Callable[[Peer], Awaitable[T]],
        *,
        writes: bool,
        is_repeatable: Callable[[], bool],
        can_resend: Callable[[], bool] = lambda: True,
        is_landing: bool = False,
        pushed_ref: bytes = b"",
    ) -> T:
        """Choose a node for a repository and run `attempt` on it. If that is safe, try a second on failure.

        `writes` rules out read-only nodes. The two functions are asked after a failure, since the attempt
        may read the body: `is_repeatable` says that running the request twice does no harm, and `can_resend`
        that all of it is still at hand.
        """
        peers = self._membership.usable(role, writes) or await self._membership.wait_for(role, writes)
        is_retry = False
        while True:
            # A repository's landings all go to one replica, since the queues of two would race.
            peer = ranked(peers, name)[0] if is_landing else self.groups.choose(name, peers, pushed_ref)
            self.groups.begin(name, peer)
            try:
                return await attempt(peer)
            except (Unavailable, LinkLost) as error:
                if isinstance(error, NotSent):
                    may_retry = can_resend()
                else:
                    may_retry = is_repeatable() and _is_fault_of_node(error, peer)
                peers = [other for other in self._membership.usable(role, writes) if other is not peer]
                if is_retry or not may_retry or not peers:
                    raise _error_for_user(error, is_repeatable()) from None
                is_retry = True
            finally:
                self.groups.end(name, peer)


def _first_ref(start: bytes) -> bytes:
    """Return the ref of a push's first command, which a NUL ends. A wrong guess costs only speed."""
    first_command, _, _ = start.partition(b"\0")
    return first_command.rpartition(b" ")[2]


def _is_fault_of_node(error: RavennaError, peer: Peer) -> bool:
    """Whether a failure lies with this node, so that another may do better.

    Otherwise it mostly lies with Ref-CAS. The replica has tried two of those nodes itself, so a second
    replica would only double the wait.
    """
    return isinstance(error, LinkLost) or bool(peer.problem)


def _error_for_user(error: RavennaError, is_repeatable: bool) -> RavennaError:
    """Turn a lost link into advice: try again, or for a write, look first. Other errors pass as is."""
    if not isinstance(error, LinkLost):
        return error
    if is_repeatable:
        return Unavailable(f"{error}; try again")
    return OutcomeUnknown(f"outcome unknown ({error}): it may have been stored, so look before you retry")


async def _reporting_lost_link(
    chunks: AsyncGenerator[bytes, None], start: bytes, limits: Limits
) -> AsyncGenerator[bytes, None]:
    """Pass on the response to a push, and end it with an error for git if the link is lost."""
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except LinkLost as error:
        yield _refuse_push(start, _error_for_user(error, is_repeatable=False), limits)


async def _refuse_fetch(body: Body, error: RavennaError) -> bytes:
    """Return an error as a pkt-line. Git shows that, and not the body of an HTTP error."""
    await body.drain()
    return pktline.error(str(error))


def _refuse_push(start: bytes, error: RavennaError, limits: Limits) -> bytes:
    """Return an error as sideband messages, or raise it if the client has not asked for a sideband.

    `start` is the start of the push's body, which has the client's capabilities.
    """
    parser = receive.PushParser(limits)
    with suppress(RavennaError):
        parser.feed(start)
    if not parser.capabilities.sideband:
        raise error
    log.warning("refused", extra={"cause": str(error)})
    request_line = receive.encode_messages(parser.capabilities, [f"request {REQUEST_ID.get()}"])
    return request_line + receive.encode_fatal_error(str(error))
