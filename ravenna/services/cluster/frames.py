"""What both ends of a link share: streams, and frames in batches."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from ravenna import errors
from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError
from ravenna.limits import Limits, size_text
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.services.cluster.tunnel import Pipe

M = TypeVar("M", bound=Message)

LINK, STREAM = "/ravenna.internal.v1.Node/Link", "/ravenna.internal.v1.Node/Stream"

_FRAME_BYTES = 64  # what a frame counts for, beside its payload


class Stream:
    """Either end of a call that streams."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    async def send(self, message: Message) -> None:
        """Waits while the other end is behind."""
        await self._pipe.write(wire.Frame(payload=message.SerializeToString()))

    async def receive(self, kind: type[M]) -> M | None:
        """None at the end."""
        if not isinstance(frame := await self._pipe.read(), wire.Frame):
            return None
        if frame.HasField("failure"):
            raise error_of(frame.failure)
        return kind.FromString(frame.payload)


def check_storage_format(greeting: wire.Batch) -> None:
    """Records cross a link with no envelope. So only this check keeps a node from being handed a manifest
    that it would misread."""
    if greeting.storage_format != FORMAT:
        raise FailedPrecondition("the nodes write different storage formats; run the same release on all")


def failure_of(error: RavennaError) -> wire.Failure:
    return wire.Failure(code=error.code, message=str(error))


def error_of(failure: wire.Failure) -> RavennaError:
    return errors.from_code(failure.code, failure.message)


class Outbox:
    """All that is put during a write goes out as the next batch. The calls in flight bound its size."""

    def __init__(self, limits: Limits) -> None:
        self._bytes_max = limits.cluster.link_batch_bytes_max
        self._batches: deque[wire.Batch] = deque()
        self._room = 0  # in the last batch
        self._wake = asyncio.Event()
        self._ended = False

    def put(self, id: int, payload: bytes, **fields: Any) -> None:
        size = self._bytes_max
        if len(payload) > size:
            last = (len(payload) - 1) // size * size
            for at in range(0, last, size):
                self.batch(size).frames.add(id=id, payload=payload[at : at + size], more=True)
            payload = payload[last:]
        self.batch(len(payload) + _FRAME_BYTES).frames.add(id=id, payload=payload, **fields)

    def batch(self, size_bytes: int = 0) -> wire.Batch:
        """One that is yet to go, and has room."""
        if not self._batches or self._room < size_bytes:
            self._batches.append(wire.Batch())
            self._room = self._bytes_max
            self._wake.set()
        self._room -= size_bytes
        return self._batches[-1]

    def end(self) -> None:
        self._ended = True
        self._wake.set()

    async def send_all(self, write: Callable[[wire.Batch], Awaitable[None]]) -> None:
        while self._batches or not self._ended:
            if self._batches:
                await write(self._batches.popleft())
            else:
                self._wake.clear()
                await self._wake.wait()


class Inbox:
    """Joins the parts of long payloads."""

    def __init__(self, limits: Limits) -> None:
        self._parts: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._bytes_max = limits.cluster.link_payload_bytes_max

    def whole(self, batch: wire.Batch) -> Iterator[tuple[wire.Frame, bytes]]:
        for frame in batch.frames:
            if frame.more:
                self._parts[frame.id] += frame.payload
                if len(self._parts[frame.id]) > self._bytes_max:
                    raise LimitExceeded(f"a message is over the limit of {size_text(self._bytes_max)}")
            elif self._parts and frame.id in self._parts:
                yield frame, b"".join((self._parts.pop(frame.id), frame.payload))
            else:
                yield frame, frame.payload
