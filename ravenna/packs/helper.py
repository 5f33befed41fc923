"""Helper processes, for work that would hold the serving process's interpreter for too long.

A job is a generator function, which runs in a process of its own. The helper has no access to the server's
state, so where a job needs something, such as the bases of a thin pack, it yields a question, and the server
sends the reply. The function, its arguments, the questions, the replies and the result must all be picklable.

This module is both sides: the server imports it, and the helper runs it as its main program.
"""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar, TypeVarTuple

from ravenna.concurrency import messages
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DeadlineExceeded, RavennaError, Unavailable, disk_errors, show
from ravenna.limits import Limits

Question = TypeVar("Question")
Reply = TypeVar("Reply")
T = TypeVar("T")
Args = TypeVarTuple("Args")


class HelperDied(Unavailable):
    """A helper has ended with no result: it was killed, or its job has raised what it should not."""


class Helpers(Protocol):
    """Somewhere to run long computations, away from the event loop."""

    async def run(
        self,
        job: Callable[..., Generator[Question, Reply, T]],
        arguments: Sequence[object],
        answer: Callable[[Question], Awaitable[Reply]],
    ) -> T:
        """Run a generator function to its end, and return its result. Cancelling this ends the job.

        `answer` gives the reply to each value that the job yields. Before its `arguments`, the job is passed
        a heartbeat function, which it must call now and then to show that it has not stalled.
        """


async def call(helpers: Helpers, function: Callable[[*Args], T], *arguments: *Args) -> T:
    """Run a plain function in a helper, and return its result."""

    async def answer(question: None) -> None:
        raise AssertionError("it asks nothing")

    result: T = await helpers.run(_as_job, (function, *arguments), answer)
    return result


def _as_job(
    heartbeat: object, function: Callable[..., Any], *arguments: object
) -> Generator[None, None, Any]:
    yield from ()  # This makes it a generator that asks nothing.
    return function(*arguments)


class HelperProcesses:
    """The `Helpers` of a real node. Each job gets a new process, so its memory is freed when it ends.

    A process that may itself be killed sets `own_groups` to False, so that its helpers are killed with it.
    """

    def __init__(self, limits: Limits, own_groups: bool = True) -> None:
        self._own_groups = own_groups
        self._idle_seconds = limits.node.subprocess_idle_seconds
        self._slots = FairSemaphore(limits.node.helpers_max, limits.node.slot_wait_seconds, "large pushes")

    async def run(
        self,
        job: Callable[..., Generator[Question, Reply, T]],
        arguments: Sequence[object],
        answer: Callable[[Question], Awaitable[Reply]],
    ) -> T:
        """Run the job in a process. Raises `Unavailable` if it dies, or `DeadlineExceeded` if it stalls."""
        async with (
            self._slots.hold(),
            messages.python_child(__name__, (job, arguments), own_group=self._own_groups) as helper,
        ):
            stderr_tail = asyncio.create_task(helper.process.read_stderr_tail())
            try:
                while True:
                    message = await helper.receive(self._idle_seconds)
                    if isinstance(message, messages.Question):
                        helper.send(await answer(message.value))
                    elif isinstance(message, messages.Result):
                        result: T = message.value
                        return result
            except messages.ChildExited:
                last_line = (await stderr_tail).rpartition(b"\n")[2]  # A traceback ends with its error.
                cause = show(last_line) or f"status {await helper.process.wait()}"
                raise HelperDied(f"the server's helper process died: {cause}") from None
            except TimeoutError:
                raise DeadlineExceeded(
                    f"the server's helper was silent for {self._idle_seconds:g} s"
                ) from None
            finally:
                stderr_tail.cancel()


def _main() -> None:
    """Run the one job of this helper process. If the server has gone, the next message ends it."""
    gc.disable()  # A job makes millions of objects and no cycles.

    def heartbeat() -> None:
        messages.send_to_parent(messages.Heartbeat())

    job, arguments = messages.receive_from_parent()
    steps = job(heartbeat, *arguments)
    reply = None
    try:
        while True:
            with disk_errors("write to its cache"):
                question = steps.send(reply)
            messages.send_to_parent(messages.Question(question))
            reply = messages.receive_from_parent()
    except StopIteration as stop:
        messages.send_to_parent(messages.Result(stop.value))
    except RavennaError as error:
        messages.send_to_parent(messages.Failure(error))


if __name__ == "__main__":
    _main()
