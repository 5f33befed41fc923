"""The one protocol between a server and its Python children: helpers, compactors and further workers.

A message is a pickled value after its length. Messages go over the child's stdin and stdout, which only our
own two processes hold, so the pickles can be trusted.

The parent's first message tells the child what to do. That is how secrets reach it, since other users can
read a command line. The child may then send any number of `Heartbeat`, `Report` and `Question` messages, and
ends with a `Result` or a `Failure`. The parent notices a death by the end of the child's stdout, and a stall
by its silence. The child notices its parent's death by the end of its stdin. A further worker sends nothing:
its parent only polls its exit status, and does not notice a stall.
"""

import asyncio
import os
import pickle
import struct
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from ravenna.concurrency.child_process import ChildProcess, child_process
from ravenna.errors import RavennaError
from ravenna.layout import env_without_settings

_LENGTH = struct.Struct(">Q")


@dataclass(frozen=True)
class Heartbeat:
    """A message that says only that the child has not stalled."""


@dataclass(frozen=True)
class Report:
    """News from the child, such as its progress, which needs no reply."""

    value: Any


@dataclass(frozen=True)
class Question:
    """A request from the child, which waits for the parent's next message as its reply."""

    value: Any


@dataclass(frozen=True)
class Result:
    """The last message of a child whose job has succeeded."""

    value: Any


@dataclass(frozen=True)
class Failure:
    """The last message of a child whose job has failed. `Child.receive` raises the error."""

    error: RavennaError


class ChildExited(Exception):
    """The child's output has ended with no `Result` or `Failure`."""


class Child:
    """The parent's end of the protocol."""

    def __init__(self, process: ChildProcess, message_bytes_max: int | None) -> None:
        self.process = process
        self._message_bytes_max = message_bytes_max
        # Set between a message's length and its body, so that a timeout there loses nothing.
        self._body_bytes: int | None = None

    def send(self, value: object) -> None:
        """Queue a message for the child. If the child has gone, `receive` says so."""
        self.process.write(_encode(value))

    async def receive(self, timeout_seconds: float) -> Heartbeat | Report | Question | Result:
        """Wait for the child's next message.

        Raises the child's own error if it has failed, and `ChildExited` if it has died. Raises `TimeoutError`
        if it is silent, after which this may be called again.
        """
        try:
            async with asyncio.timeout(timeout_seconds):
                body = await self._read_body()
        except asyncio.IncompleteReadError:
            raise ChildExited from None
        message: Heartbeat | Report | Question | Result | Failure = pickle.loads(body)
        if isinstance(message, Failure):
            raise message.error
        return message

    async def _read_body(self) -> bytes:
        stdout = self.process.stdout
        if self._body_bytes is None:
            self._body_bytes = int(_LENGTH.unpack(await stdout.readexactly(_LENGTH.size))[0])
        if self._message_bytes_max is not None and self._body_bytes > self._message_bytes_max:
            raise ValueError(f"a child's message is over the limit of {self._message_bytes_max} bytes")
        body = await stdout.readexactly(self._body_bytes)
        self._body_bytes = None
        return body


@asynccontextmanager
async def python_child(
    module: str,
    first_message: object,
    *,
    own_group: bool = True,
    shared_stderr: bool = False,
    grace_seconds: float = 0,
    message_bytes_max: int | None = None,
) -> AsyncIterator[Child]:
    """Run one of our modules as a child for the length of the block, and send it its first message.

    `message_bytes_max` bounds each message from the child. The other options are those of `child_process`.
    """
    # -P keeps the working directory off the import path. The module's name comes last, where tools that list
    # processes look for it.
    command = [sys.executable, "-P", "-m", module]
    async with child_process(
        command,
        env_without_settings(),
        own_group=own_group,
        shared_stderr=shared_stderr,
        grace_seconds=grace_seconds,
    ) as process:
        child = Child(process, message_bytes_max)
        child.send(first_message)
        yield child


def receive_from_parent() -> Any:
    """In a child, block until the parent's next message. Raises an exception if the parent has gone."""
    stdin = sys.stdin.buffer
    (body_bytes,) = _LENGTH.unpack(stdin.read(_LENGTH.size))
    return pickle.loads(stdin.read(body_bytes))


def send_to_parent(message: Heartbeat | Report | Question | Result | Failure) -> None:
    """In a child, send a message. Raises `OSError` if the parent has gone."""
    sys.stdout.buffer.write(_encode(message))
    sys.stdout.buffer.flush()


def on_parent_exit(end_process: Callable[[], object]) -> None:
    """In a child, have a thread call `end_process` once the parent has gone, however that ended.

    The thread takes over stdin, so no message can be received after this.
    """

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        end_process()

    threading.Thread(target=watch, daemon=True).start()


def _encode(value: object) -> bytes:
    body = pickle.dumps(value)
    return _LENGTH.pack(len(body)) + body
