"""Helper processes, for work that would hold the serving process's interpreter for too long."""

import asyncio
import gc
import pickle
import struct
import sys
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, BinaryIO, Protocol, TypeVar, TypeVarTuple

from ravenna.concurrency.child_process import child_process
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DeadlineExceeded, RavennaError, Unavailable, disk_errors, show
from ravenna.git.process import python_command
from ravenna.limits import Limits

Question = TypeVar("Question")
Answer = TypeVar("Answer")
T = TypeVar("T")
Args = TypeVarTuple("Args")

_LENGTH = struct.Struct(">Q")
_ALIVE, _ASKS, _RETURNED, _RAISED = range(4)


class Helpers(Protocol):
    async def run(
        self,
        job: Callable[..., Generator[Question, Answer, T]],
        arguments: Sequence[object],
        answer: Callable[[Question], Awaitable[Answer]],
    ) -> T:
        """Run a generator function, answering each value that it yields. Before its arguments it
        gets a function to call now and then, to show that it is alive. Cancelling ends it."""


async def call(helpers: Helpers, function: Callable[[*Args], T], *arguments: *Args) -> T:
    """Run a plain function in a helper."""

    async def answer(question: None) -> None:
        raise AssertionError("it asks nothing")

    result: T = await helpers.run(_plain, (function, *arguments), answer)
    return result


def _plain(alive: object, function: Callable[..., Any], *arguments: object) -> Generator[None, None, Any]:
    yield from ()
    return function(*arguments)


class HelperProcesses:
    """A process for each job, so its memory goes with it. The pickles pass between our own processes."""

    def __init__(self, limits: Limits, own_groups: bool = True) -> None:
        self._own_groups = own_groups
        self._idle_seconds = limits.node.subprocess_idle_seconds
        self._slots = FairSemaphore(limits.node.helpers_max, limits.node.slot_wait_seconds, "large pushes")

    async def run(
        self,
        job: Callable[..., Generator[Question, Answer, T]],
        arguments: Sequence[object],
        answer: Callable[[Question], Awaitable[Answer]],
    ) -> T:
        child = child_process(*python_command(__name__), own_group=self._own_groups)
        async with self._slots.hold(), child as process:
            complaint = asyncio.create_task(process.last_words())
            try:
                process.write(_frame((job, arguments)))
                while True:
                    async with asyncio.timeout(self._idle_seconds):
                        (length,) = _LENGTH.unpack(await process.stdout.readexactly(_LENGTH.size))
                        event, value = pickle.loads(await process.stdout.readexactly(length))
                    if event == _ASKS:
                        process.write(_frame(await answer(value)))
                    elif event == _RETURNED:
                        result: T = value
                        return result
                    elif event == _RAISED:
                        raise value
            except asyncio.IncompleteReadError:
                cause = show((await complaint).rpartition(b"\n")[2]) or f"status {await process.wait()}"
                raise Unavailable(f"the server's helper process died: {cause}") from None
            except TimeoutError:
                raise DeadlineExceeded(
                    f"the server's helper was silent for {self._idle_seconds:g} s"
                ) from None
            finally:
                complaint.cancel()


def _frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return _LENGTH.pack(len(data)) + data


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    def receive() -> Any:
        return pickle.loads(requests.read(_LENGTH.unpack(requests.read(_LENGTH.size))[0]))

    def send(event: int, value: object = None) -> None:  # If the server has gone, this ends the helper.
        replies.write(_frame((event, value)))
        replies.flush()

    job, arguments = receive()
    steps, answer = job(lambda: send(_ALIVE), *arguments), None
    try:
        while True:
            with disk_errors("write to its cache"):
                question = steps.send(answer)
            send(_ASKS, question)
            answer = receive()
    except StopIteration as stop:
        send(_RETURNED, stop.value)
    except RavennaError as error:
        send(_RAISED, error)


if __name__ == "__main__":
    gc.disable()  # It makes millions of objects and no cycles.
    _serve(sys.stdin.buffer, sys.stdout.buffer)
