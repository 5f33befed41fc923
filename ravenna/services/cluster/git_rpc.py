"""Git's requests between a frontend and a replica in another process: both ends of the service.

The frontend uses `RemoteGit`, and the replica serves with `GitMethods`. There are three methods:

- Advertise is one call on the link.
- Answer is one call too, for a request that fits in one message. That is the usual push.
- Exchange is a stream, for a long request or a long response. The replica asks for each further piece of the
  client's body when it is ready for it, so nothing piles up in between. Then it sends its response.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.errors import Aborted, OutcomeUnknown, RavennaError, Unavailable
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.replica.interface import Body, GitService, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.runtime import Runtime
from ravenna.services.cluster.frames import Stream, error_of, failure_of
from ravenna.services.cluster.link import Link, LinkLost

SERVICE = wire.DESCRIPTOR.services_by_name["Git"]

_ADVERTISE = f"/{SERVICE.full_name}/Advertise"
_ANSWER = f"/{SERVICE.full_name}/Answer"
_EXCHANGE = f"/{SERVICE.full_name}/Exchange"


async def read_start(request: wire.GitRequest, body: Body, limits: Limits) -> None:
    """Move all of a short body into `request` and set `request.ended`, or move the start of a long one."""
    pieces = []
    size_bytes = 0
    try:
        while size_bytes <= limits.cluster.batched_body_bytes_max and not request.ended:
            piece = await body.read()
            pieces.append(piece)
            size_bytes += len(piece)
            request.ended = not piece
    except RavennaError as error:  # It is passed on, since the replica knows how to tell git.
        request.failure.CopyFrom(failure_of(error))
        request.ended = True
        await body.drain()
    request.body = b"".join(pieces)


def fetch_request(name: str, protocol: int, advertised: RepositoryVersion | None) -> wire.GitRequest:
    """Build the request for a fetch, with no body yet."""
    return wire.GitRequest(
        name=name, protocol=protocol, advertised=_encode_version(advertised) if advertised else None
    )


def advertised_in(message: wire.GitRequest | wire.GitReply) -> RepositoryVersion | None:
    """Return the version of an outsider's ref advertisement, if the message names one."""
    if not message.HasField("advertised"):
        return None
    return RepositoryVersion(message.advertised.repository_id, message.advertised.version)


def _encode_version(version: RepositoryVersion) -> wire.RepositoryVersion:
    return wire.RepositoryVersion(repository_id=version.repository_id, version=version.version)


def _encode_reply(data: bytes) -> wire.GitReply:
    if isinstance(data, OutsiderAdvertisement):
        return wire.GitReply(data=data, advertised=_encode_version(data.version))
    return wire.GitReply(data=data)


def _decode_reply(reply: wire.GitReply) -> bytes:
    shows = advertised_in(reply)
    return OutsiderAdvertisement.of(reply.data, shows) if shows else reply.data


class RemoteGit(NamedTuple):
    """A replica in another process, as a frontend calls it on behalf of one caller."""

    link: Link
    caller: Caller
    limits: Limits

    async def advertise(self, request: wire.GitRequest) -> bytes:
        """Get the ref advertisement for a push or a fetch."""
        return _decode_reply(await self._call(_ADVERTISE, request))

    async def post(self, request: wire.GitRequest, body: Body) -> Reply:
        """Send a push or a fetch, and return the response. `body` is what `read_start` has left."""
        if request.ended:
            reply = await self._call(_ANSWER, request)
            if reply.next_step != wire.GitReply.STREAM:
                return _decode_reply(reply)
            if reply.waiting_id:
                request = wire.GitRequest(waiting_id=reply.waiting_id)
        chunks = self._exchange(request, body)
        try:
            # The client's body must be read before the response begins, so run the stream up to that point.
            advertisement = await anext(chunks)
        except Unavailable as error:
            if request.waiting_id:  # The push has been run, so it must not go to another replica.
                raise LinkLost(str(error)) from None
            raise
        if advertisement:
            await chunks.aclose()
            return advertisement
        return chunks

    async def _call(self, path: str, request: wire.GitRequest) -> wire.GitReply:
        return await self.link.call(
            path, request, wire.GitReply, self.caller.encode(), self.limits.cluster.forwarded_seconds
        )

    async def _exchange(self, request: wire.GitRequest, body: Body) -> AsyncGenerator[bytes, None]:
        """Feed the replica the body as it asks for it, and then yield its response.

        The first chunk marks the end of the feeding. It is empty, unless it is an outsider's advertisement,
        which is the whole response.
        """
        async with self.link.stream(_EXCHANGE, request, self.caller.encode()) as stream:
            reply = await stream.receive(wire.GitReply)
            while reply and reply.next_step:
                await stream.send(await _next_piece(body, reply))
                reply = await stream.receive(wire.GitReply)

            if reply and reply.HasField("advertised"):
                yield _decode_reply(reply)
            else:
                yield b""

            while reply:
                if reply.data:
                    yield reply.data
                reply = await stream.receive(wire.GitReply)


async def _next_piece(body: Body, asked: wire.GitReply) -> wire.GitRequest:
    """Read or drain the client's body, as the replica has asked, and return the message to send it."""
    if asked.next_step == wire.GitReply.DRAIN:
        await body.drain(asked.patient)
        return wire.GitRequest(ended=True)
    try:
        piece = await body.read(asked.patient)
    except RavennaError as error:
        return wire.GitRequest(failure=failure_of(error))
    return wire.GitRequest(body=piece, ended=not piece)


class GitMethods:
    """Serves a replica to frontends."""

    def __init__(self, git: GitService, runtime: Runtime) -> None:
        self._git = git
        self._runtime = runtime
        # The responses of pushes that have begun, by id, until their frontends come back with a stream.
        self._waiting: dict[int, AsyncGenerator[bytes, None]] = {}

    async def advertise(self, caller: Caller, request: wire.GitRequest) -> wire.GitReply:
        """Reply with the ref advertisement for a push or a fetch."""
        advertise = self._git.advertise_push if request.push else self._git.advertise_fetch
        return _encode_reply(await advertise(caller, request.name, request.protocol))

    async def answer(self, caller: Caller, request: wire.GitRequest) -> wire.GitReply:
        """Serve a request that is whole in one message, or ask for a stream if the response is one."""
        reply = await self._serve(caller, request, stream=None)
        if isinstance(reply, bytes):
            return _encode_reply(reply)
        if request.push:  # It has begun, and may wait for long in a merge queue.
            return wire.GitReply(next_step=wire.GitReply.STREAM, waiting_id=self._keep_waiting(reply))
        await reply.aclose()  # A fetch does no work until its stream is read, so starting again costs little.
        return wire.GitReply(next_step=wire.GitReply.STREAM)

    async def exchange(self, caller: Caller, request: wire.GitRequest, stream: Stream) -> None:
        """Serve a request on a stream: ask for the rest of its body, and then send the response."""
        reply = await self._serve(caller, request, stream)
        if isinstance(reply, bytes):
            await stream.send(_encode_reply(reply))
            return
        async with aclosing(reply):
            # An empty reply ends the asking. From here on, the frontend watches for the client's leaving.
            await stream.send(wire.GitReply())
            async for chunk in reply:
                await stream.send(wire.GitReply(data=chunk))

    def _keep_waiting(self, reply: AsyncGenerator[bytes, None]) -> int:
        """Keep a response that has not been started for a while, and return its id."""
        waiting_id = self._runtime.randomness.getrandbits(63) + 1  # It must not repeat after a restart.
        self._waiting[waiting_id] = reply
        seconds = self._runtime.limits.cluster.rpc_seconds
        asyncio.get_running_loop().call_later(seconds, self._waiting.pop, waiting_id, None)
        return waiting_id

    async def _serve(self, caller: Caller, request: wire.GitRequest, stream: Stream | None) -> Reply:
        if request.waiting_id:
            if request.waiting_id not in self._waiting:
                raise OutcomeUnknown("outcome unknown (its response was lost): look before you retry")
            return self._waiting.pop(request.waiting_id)
        body = ForwardedBody(request, stream)
        if request.push:
            return await self._git.push(caller, request.name, body)
        return await self._git.fetch(caller, request.name, request.protocol, body, advertised_in(request))


class ForwardedBody:
    """A client's `Body` whose start `read_start` has moved into a request.

    What follows comes over `stream` from a frontend, or for a replica in the frontend's own process, from
    `rest`.
    """

    def __init__(
        self, start: wire.GitRequest, stream: Stream | None = None, rest: Body | None = None
    ) -> None:
        self._stream = stream
        self._rest = rest
        self._piece = b""  # received, and not yet read
        self._ended = False
        self._failure: RavennaError | None = None
        self._take(start)

    async def read(self, patient: bool = False) -> bytes:
        """Return the next piece, or b"" at the end. A failure is raised after the bytes before it."""
        if not (self._piece or self._failure or self._ended):
            await self._ask(wire.GitReply.NEXT_PIECE, patient)
        piece = self._piece
        self._piece = b""
        if not piece and self._failure:
            raise self._failure
        return piece

    async def drain(self, patient: bool = False) -> None:
        """Have the frontend discard the rest, which then need not cross the link."""
        if not self._ended:
            await self._ask(wire.GitReply.DRAIN, patient)

    async def _ask(self, next_step: "wire.GitReply.NextStep", patient: bool) -> None:
        asked = wire.GitReply(next_step=next_step, patient=patient)
        if self._rest:
            self._take(await _next_piece(self._rest, asked))
            return
        assert self._stream
        await self._stream.send(asked)
        gone = wire.GitRequest(ended=True, failure=failure_of(Aborted("the frontend hung up")))
        self._take(await self._stream.receive(wire.GitRequest) or gone)

    def _take(self, message: wire.GitRequest) -> None:
        self._piece = message.body
        self._ended = message.ended
        self._failure = error_of(message.failure) if message.HasField("failure") else None
