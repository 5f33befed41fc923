"""A frontend's view of the replicas and compactors: take each request to one that can answer it.

A read goes to a second node if the first fails. A write does only if it never left: the first node may
yet make it, and a second copy could undo what a third client did in between."""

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
from ravenna.proto.changes_pb2 import LandRequest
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
from ravenna.services.cluster.groups import Groups
from ravenna.services.cluster.link import LinkLost
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.methods import Method
from ravenna.services.cluster.placement import REPLICA, ranked

log = logging.getLogger(__name__)

T = TypeVar("T")

_LANDING = b" " + LANDING
_FIRST_COMMAND_BYTES = 1024


class Router:
    def __init__(self, membership: Membership, local: GitService | None, limits: Limits) -> None:
        self.groups = Groups(membership, limits)
        self._membership = membership
        self._local = local
        self._limits = limits
        self._buffered_bytes = Budget(limits.node.buffered_bytes_max, "requests")

    # These two hand on the coroutine that does the work, and so add none of their own to each request.

    def advertise_push(self, caller: Caller, name: str, protocol: int) -> Coroutine[Any, Any, bytes]:
        if own := self._alone():
            return own.advertise_push(caller, name, protocol)
        return self._advertise(caller, name, protocol, push=True)

    def advertise_push_at_once(self, caller: Caller, name: str, protocol: int) -> bytes | None:
        own = self._alone()
        return own.advertise_push_at_once(caller, name, protocol) if own else None

    def advertise_fetch(self, caller: Caller, name: str, protocol: int) -> Coroutine[Any, Any, bytes]:
        if own := self._alone():
            return own.advertise_fetch(caller, name, protocol)
        return self._advertise(caller, name, protocol, push=False)

    async def push(self, caller: Caller, name: str, body: Body) -> Reply:
        if not (own := self._alone()):
            return await self._post(caller, wire.GitRequest(name=name, push=True), body)
        try:
            return await own.push(caller, name, body)
        except (Unavailable, OutcomeUnknown):
            await body.drain()
            raise

    async def fetch(
        self,
        caller: Caller,
        name: str,
        protocol: int,
        body: Body,
        advertised: RepositoryVersion | None = None,
    ) -> Reply:
        if not (own := self._alone()):
            return await self._post(caller, fetch_request(name, protocol, advertised), body)
        try:
            return await own.fetch(caller, name, protocol, body, advertised)
        except (Unavailable, OutcomeUnknown) as error:
            return await _refuse_fetch(body, error)

    def forwarding(self, methods: dict[str, Method], role: str) -> dict[str, Method]:
        """The same methods, answered by a node that has the role. Their own `call` is for this node."""
        return {
            path: method._replace(
                call=partial(self._stream if method.streams else self._call, path, method, role)
            )
            for path, method in methods.items()
        }

    def _alone(self) -> GitService | None:
        """This node's replica, if there is no other node to choose or to count requests for."""
        peers = self._membership.usable(REPLICA, True)
        return self._local if len(self._membership.peers) == 1 and peers and peers[0].is_local else None

    async def _advertise(self, caller: Caller, name: str, protocol: int, push: bool) -> bytes:
        def attempt(peer: Peer) -> Awaitable[bytes]:
            if peer.link:
                request = wire.GitRequest(name=name, push=push, protocol=protocol)
                return RemoteGit(peer.link, caller, self._limits).advertise(request)
            assert self._local
            return (self._local.advertise_push if push else self._local.advertise_fetch)(
                caller, name, protocol
            )

        return await self._route(name, REPLICA, attempt, writes=push, repeatable=lambda: True)

    async def _post(self, caller: Caller, request: wire.GitRequest, body: Body) -> Reply:
        name, answered_here = request.name, False
        held = Reservation(self._buffered_bytes, Flow((name, request.push), caller.key))

        async def begin_reading() -> None:
            if not (request.ended or request.body):
                held.take(self._limits.cluster.batched_body_bytes_max)
                await read_start(request, body, self._limits)
                held.take(min(request.ByteSize() - held.amount, 0))

        async def attempt(peer: Peer) -> Reply:
            nonlocal answered_here
            if peer.link:
                await begin_reading()
                reply = await RemoteGit(peer.link, caller, self._limits).answer(request, body)
            else:
                assert self._local
                answered_here, source = (
                    True,
                    ForwardedBody(request, rest=body) if request.ended or request.body else body,
                )
                if request.push:
                    reply = await self._local.push(caller, name, source)
                else:
                    reply = await self._local.fetch(
                        caller, name, request.protocol, source, advertised_in(request)
                    )
            if isinstance(reply, bytes):
                return reply
            if request.push:
                return _explaining_loss(reply, request.body, self._limits) if peer.link else reply
            return self.groups.counted(name, peer, reply)

        try:
            if request.push and len(self._membership.usable(REPLICA, True)) > 1:
                await begin_reading()
            return await self._route(
                name,
                REPLICA,
                attempt,
                request.push,
                lambda: request.ended and not request.push,
                lambda: request.ended,
                together=request.push and _LANDING in request.body[:_FIRST_COMMAND_BYTES],
            )
        except (Unavailable, OutcomeUnknown) as error:  # Git shows these words, and not an error's body.
            if not request.push:
                return await _refuse_fetch(body, error)
            if not (answered_here or request.body or request.ended):
                await read_start(request, body, self._limits)
            await body.drain()
            return _refuse_push(request.body, error, self._limits)
        finally:
            held.release()

    async def _call(self, path: str, method: Method, role: str, caller: Caller, request: Message) -> Message:
        def attempt(peer: Peer) -> Awaitable[Message]:
            if peer.link:
                return peer.link.call(
                    path, request, method.reply, caller.encode(), self._limits.cluster.forwarded_seconds
                )
            answer: Awaitable[Message] = method.call(caller, request)
            return answer

        name = getattr(request, "name", "")
        return await self._route(
            name,
            role,
            attempt,
            not method.reads_only,
            lambda: method.reads_only,
            together=isinstance(request, LandRequest) or getattr(request, "land", False),
        )

    async def _stream(
        self, path: str, method: Method, role: str, caller: Caller, request: Message
    ) -> AsyncGenerator[Message, None]:
        """A read goes to a second node if the first fails before it has answered."""

        async def replies(peer: Peer) -> AsyncGenerator[Message, None]:
            if peer.link:
                async with peer.link.stream(path, request, caller.encode()) as stream:
                    while (reply := await stream.receive(method.reply)) is not None:
                        yield reply
            else:
                async with aclosing(method.call(caller, request)) as own:
                    async for reply in own:
                        yield reply

        async def begin(peer: Peer) -> tuple[Message | None, AsyncGenerator[Message, None]]:
            return await anext(rest := replies(peer), None), rest

        name, writes = getattr(request, "name", ""), role == REPLICA and not method.reads_only
        first, rest = await self._route(name, role, begin, writes, lambda: method.reads_only)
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
        writes: bool,
        repeatable: Callable[[], bool],
        intact: Callable[[], bool] = lambda: True,
        together: bool = False,
    ) -> T:
        """After a failure: `repeatable` says that the request may run twice, and `intact` that it is
        still at hand. Landings go `together` to one replica, since those of two would race."""
        peers = self._membership.usable(role, writes) or await self._membership.wait_for(role, writes)
        failed = None
        while True:
            peer = ranked(peers, name)[0] if together else self.groups.choose(name, peers)
            self.groups.begin(name, peer)
            try:
                return await attempt(peer)
            except (Unavailable, LinkLost) as error:
                again = (
                    intact()
                    if isinstance(error, NotSent)
                    else repeatable() and _is_the_nodes_own(error, peer)
                )
                peers = [other for other in self._membership.usable(role, writes) if other is not peer]
                if failed or not (again and peers):
                    raise _for_user(error, repeatable()) from None
                failed = peer
            finally:
                self.groups.end(name, peer)


def _is_the_nodes_own(error: RavennaError, peer: Peer) -> bool:
    """A replica has tried two Ref-CAS nodes itself, so mostly a second would only double the wait."""
    return isinstance(error, LinkLost) or bool(peer.problem)


def _for_user(error: RavennaError, harmless: bool) -> RavennaError:
    if not isinstance(error, LinkLost):
        return error
    if harmless:
        return Unavailable(f"{error}; try again")
    return OutcomeUnknown(f"outcome unknown ({error}): it may have been stored, so look before you retry")


async def _explaining_loss(
    chunks: AsyncGenerator[bytes, None], start: bytes, limits: Limits
) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except LinkLost as error:
        yield _refuse_push(start, _for_user(error, harmless=False), limits)


async def _refuse_fetch(body: Body, error: RavennaError) -> bytes:
    """Git shows these words, and not the body of an HTTP error."""
    await body.drain()
    return pktline.error(str(error))


def _refuse_push(start: bytes, error: RavennaError, limits: Limits) -> bytes:
    parser = receive.PushParser(limits)
    with suppress(RavennaError):
        parser.feed(start)
    if not parser.capabilities.sideband:
        raise error
    log.warning("refused", extra={"cause": str(error)})
    return receive.messages(parser.capabilities, [f"request {REQUEST_ID.get()}"]) + receive.fatal(str(error))
