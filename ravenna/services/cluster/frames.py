"""What both ends of a link share: streams, and frames in batches. `link.py` has the design."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from ravenna import errors
from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Throttled
from ravenna.limits import Limits
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.envelope import FORMAT
from ravenna.services.cluster.tunnel import Pipe
from ravenna.units import size_text

M = TypeVar("M", bound=Message)

# The only two gRPC methods between nodes. Every other method is named in a frame.
LINK = "/ravenna.internal.v1.Node/Link"
STREAM = "/ravenna.internal.v1.Node/Stream"

_FRAME_BYTES = 64  # what a frame counts for, beside its payload


class Stream:
    """Either end of a call that streams."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    async def send(self, message: Message) -> None:
        """Send one message. It waits while the other end is behind."""
        await self._pipe.write(wire.Frame(payload=message.SerializeToString()))

    async def receive(self, message_type: type[M]) -> M | None:
        """Return the next message, or None at the end. A failure at the other end is raised here."""
        frame = await self._pipe.read()
        if not isinstance(frame, wire.Frame):
            return None
        if frame.HasField("failure"):
            raise error_of(frame.failure)
        return message_type.FromString(frame.payload)


def check_storage_format(greeting: wire.Batch) -> None:
    """Raise unless the other end's first message names this release's storage format.

    Records cross a link with no envelope. So only this check keeps a node from being handed a manifest that
    it would misread.
    """
    if greeting.storage_format != FORMAT:
        raise FailedPrecondition("the nodes write different storage formats; run the same release on all")


def failure_of(error: RavennaError) -> wire.Failure:
    """Encode an error for another process. Only its code, its message and when to try again travel."""
    retry_seconds = error.retry_seconds if isinstance(error, Throttled) else 0
    return wire.Failure(code=error.code, message=str(error), retry_seconds=retry_seconds)


def error_of(failure: wire.Failure) -> RavennaError:
    """Rebuild the error that another process has sent."""
    return errors.from_code(failure.code, failure.message, failure.retry_seconds)


class Outbox:
    """The frames that wait to be sent on one connection. All that is put during a write is the next batch.

    The calls in flight bound its size. It does not use `Batcher`, whose task ends whenever the queue is
    empty: this writer must last as long as its connection, which cancels it, or waits for it after `end`.
    """

    def __init__(self, limits: Limits) -> None:
        self._batch_bytes_max = limits.cluster.link_batch_bytes_max
        self._batches: deque[wire.Batch] = deque()
        self._room_bytes = 0  # in the last batch
        self._wake = asyncio.Event()
        self._ended = False

    def put(self, call_id: int, payload: bytes, **fields: Any) -> None:
        """Queue a call or a reply. `fields` are the other fields of its `Frame`.

        A payload that is larger than a batch goes in parts, of which only the last has the `fields`.
        """
        part_bytes = self._batch_bytes_max
        if len(payload) > part_bytes:
            last_part_start = (len(payload) - 1) // part_bytes * part_bytes
            for start in range(0, last_part_start, part_bytes):
                part = payload[start : start + part_bytes]
                self.open_batch(part_bytes).frames.add(id=call_id, payload=part, more=True)
            payload = payload[last_part_start:]
        self.open_batch(len(payload) + _FRAME_BYTES).frames.add(id=call_id, payload=payload, **fields)

    def open_batch(self, size_bytes: int = 0) -> wire.Batch:
        """Return a batch that is yet to be sent, and take this much room in it. Fill it before any await."""
        if not self._batches or self._room_bytes < size_bytes:
            self._batches.append(wire.Batch())
            self._room_bytes = self._batch_bytes_max
            self._wake.set()
        self._room_bytes -= size_bytes
        return self._batches[-1]

    def end(self) -> None:
        """Have `send_all` return once it has sent all that is queued."""
        self._ended = True
        self._wake.set()

    async def send_all(self, write: Callable[[wire.Batch], Awaitable[None]]) -> None:
        """Write the batches in order as they come, until `end` is called and none is left."""
        while self._batches or not self._ended:
            if self._batches:
                await write(self._batches.popleft())
            else:
                self._wake.clear()
                await self._wake.wait()


class Inbox:
    """Takes the batches of one connection apart, and joins the parts of long payloads."""

    def __init__(self, limits: Limits) -> None:
        self._parts: defaultdict[int, bytearray] = defaultdict(bytearray)  # by call id
        self._bytes_max = limits.cluster.link_payload_bytes_max

    def unpack(self, batch: wire.Batch) -> Iterator[tuple[wire.Frame, bytes]]:
        """Yield each call or reply that a batch completes, as its last frame and its whole payload."""
        for frame in batch.frames:
            if frame.more:
                self._parts[frame.id] += frame.payload
                if len(self._parts[frame.id]) > self._bytes_max:
                    raise LimitExceeded(f"a message is over the limit of {size_text(self._bytes_max)}")
            elif self._parts and frame.id in self._parts:
                yield frame, b"".join((self._parts.pop(frame.id), frame.payload))
            else:
                yield frame, frame.payload
