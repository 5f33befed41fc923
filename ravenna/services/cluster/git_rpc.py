"""Git's requests across processes: the two ends of the internal service. A short request is one call on
the link. A long one is a stream, on which the replica asks for each piece, so nothing piles up between."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.errors import Aborted, RavennaError
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.replica.interface import Body, GitService, OutsiderAdvertisement, Reply, RepositoryVersion
from ravenna.services.cluster.frames import Stream, error_of, failure_of
from ravenna.services.cluster.link import Link

SERVICE = wire.DESCRIPTOR.services_by_name["Git"]

_ADVERTISE, _ANSWER, _EXCHANGE = (f"/{SERVICE.full_name}/{method.name}" for method in SERVICE.methods)
_Need = wire.GitReply


async def read_start(request: wire.GitRequest, body: Body, limits: Limits) -> None:
    """Put all of a short body in the request, or the start of a long one."""
    pieces, size = [], 0
    try:
        while size <= limits.cluster.batched_body_bytes_max and not request.ended:
            pieces.append(piece := await body.read())
            size, request.ended = size + len(piece), not piece
    except RavennaError as error:  # The replica knows how to tell git.
        request.failure.CopyFrom(failure_of(error))
        request.ended = True
        await body.drain()
    request.body = b"".join(pieces)


def fetch_request(name: str, protocol: int, advertised: RepositoryVersion | None) -> wire.GitRequest:
    """The request for a fetch, with no body yet."""
    return wire.GitRequest(
        name=name, protocol=protocol, advertised=_encode_version(advertised) if advertised else None
    )


def advertised_in(message: wire.GitRequest | wire.GitReply) -> RepositoryVersion | None:
    """The version of an outsider's ref advertisement, if the message names one."""
    if not message.HasField("advertised"):
        return None
    return RepositoryVersion(message.advertised.repository_id, message.advertised.version)


def _encode_version(version: RepositoryVersion) -> wire.RepositoryVersion:
    return wire.RepositoryVersion(repository_id=version.repository_id, version=version.version)


def _encode_reply(data: bytes) -> wire.GitReply:
    if isinstance(data, OutsiderAdvertisement):
        return wire.GitReply(data=data, advertised=_encode_version(data.shows))
    return wire.GitReply(data=data)


def _decode_reply(reply: wire.GitReply) -> bytes:
    shows = advertised_in(reply)
    return OutsiderAdvertisement.of(reply.data, shows) if shows else reply.data


class RemoteGit(NamedTuple):
    link: Link
    caller: Caller
    limits: Limits

    async def advertise(self, request: wire.GitRequest) -> bytes:
        return _decode_reply(await self._call(_ADVERTISE, request))

    async def answer(self, request: wire.GitRequest, body: Body) -> Reply:
        """`body` is what `read_start` has left."""
        if request.ended and (reply := await self._call(_ANSWER, request)).need != _Need.STREAM:
            return _decode_reply(reply)
        chunks = self._exchange(request, body)
        # The client's body must be read before the answer begins.
        if advertisement := await anext(chunks):
            await chunks.aclose()
            return advertisement
        return chunks

    async def _call(self, path: str, request: wire.GitRequest) -> wire.GitReply:
        return await self.link.call(
            path, request, wire.GitReply, self.caller.encode(), self.limits.cluster.forwarded_seconds
        )

    async def _exchange(self, request: wire.GitRequest, body: Body) -> AsyncGenerator[bytes, None]:
        """The first chunk is empty, unless it is an outsider's advertisement, which is the whole answer."""
        async with self.link.stream(_EXCHANGE, request, self.caller.encode()) as stream:
            while (reply := await stream.receive(wire.GitReply)) and reply.need:
                await stream.send(await _next_piece(body, reply))
            yield _decode_reply(reply) if reply and reply.HasField("advertised") else b""
            while reply:
                if reply.data:
                    yield reply.data
                reply = await stream.receive(wire.GitReply)


async def _next_piece(body: Body, asked: wire.GitReply) -> wire.GitRequest:
    if asked.need == _Need.DRAIN:
        await body.drain(asked.patient)
        return wire.GitRequest(ended=True)
    try:
        piece = await body.read(asked.patient)
    except RavennaError as error:
        return wire.GitRequest(failure=failure_of(error))
    return wire.GitRequest(body=piece, ended=not piece)


class GitMethods:
    """Serves a replica to frontends."""

    def __init__(self, git: GitService) -> None:
        self._git = git

    async def advertise(self, caller: Caller, request: wire.GitRequest) -> wire.GitReply:
        advertise = self._git.advertise_push if request.push else self._git.advertise_fetch
        return _encode_reply(await advertise(caller, request.name, request.protocol))

    async def answer(self, caller: Caller, request: wire.GitRequest) -> wire.GitReply:
        if isinstance(reply := await self._serve(caller, request, None), bytes):
            return _encode_reply(reply)
        async with aclosing(reply):
            if request.push:  # It has begun, and its answer is short.
                return wire.GitReply(data=b"".join([chunk async for chunk in reply]))
            return wire.GitReply(need=_Need.STREAM)

    async def exchange(self, caller: Caller, request: wire.GitRequest, stream: Stream) -> None:
        if isinstance(reply := await self._serve(caller, request, stream), bytes):
            await stream.send(_encode_reply(reply))
            return
        async with aclosing(reply):
            await stream.send(wire.GitReply())  # From here on, the frontend watches for the client's leaving.
            async for chunk in reply:
                await stream.send(wire.GitReply(data=chunk))

    async def _serve(self, caller: Caller, request: wire.GitRequest, stream: Stream | None) -> Reply:
        body = ForwardedBody(request, stream)
        if request.push:
            return await self._git.push(caller, request.name, body)
        return await self._git.fetch(caller, request.name, request.protocol, body, advertised_in(request))


class ForwardedBody:
    """What follows its start comes over a stream, or else from the client's own body."""

    def __init__(
        self, start: wire.GitRequest, stream: Stream | None = None, rest: Body | None = None
    ) -> None:
        self._stream = stream
        self._rest = rest
        self._piece, self._ended = b"", False
        self._failure: RavennaError | None = None
        self._take(start)

    async def read(self, patient: bool = False) -> bytes:
        if not (self._piece or self._failure or self._ended):
            await self._ask(_Need.NEXT_PIECE, patient)
        piece, self._piece = self._piece, b""
        if not piece and self._failure:
            raise self._failure
        return piece

    async def drain(self, patient: bool = False) -> None:
        if not self._ended:
            await self._ask(_Need.DRAIN, patient)

    async def _ask(self, need: "wire.GitReply.Need", patient: bool) -> None:
        asked = wire.GitReply(need=need, patient=patient)
        if self._rest:
            self._take(await _next_piece(self._rest, asked))
            return
        assert self._stream
        await self._stream.send(asked)
        gone = wire.GitRequest(ended=True, failure=failure_of(Aborted("the frontend hung up")))
        self._take(await self._stream.receive(wire.GitRequest) or gone)

    def _take(self, message: wire.GitRequest) -> None:
        self._piece, self._ended = message.body, message.ended
        self._failure = error_of(message.failure) if message.HasField("failure") else None
