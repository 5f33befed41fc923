"""Start a child process without stalling the event loop, and make sure that it ends.

The event loop's own way to start a child forks the whole server, and stands still meanwhile. Here a thread
starts it. That thread cannot be cancelled, so the clean-up is registered before the start is awaited, and
waits for the start itself: a caller that is cancelled at any moment leaves no child behind.
"""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from ravenna.errors import disk_errors

READ_BYTES = 256 * 1024  # how much of a child's output is read at a time

_STDERR_BYTES_MAX = 2048
_POLL_SECONDS_MIN = 0.001
_POLL_SECONDS_MAX = 0.1


class ChildProcess:
    """A child that `child_process` has started, and the streams to and from it."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def write(self, data: bytes) -> None:
        """Queue bytes for the child's stdin. If the child has gone they are dropped; its output says why."""
        if not self.stdin.is_closing():
            self.stdin.write(data)

    def poll(self) -> int | None:
        """The exit status, which is negative after a signal, or None if the child is still running."""
        return self._process.poll()

    async def wait(self) -> int:
        """Wait for the exit status. This polls, so it is for a child that is about to end."""
        seconds = _POLL_SECONDS_MIN
        while (status := self.poll()) is None:
            await asyncio.sleep(seconds)
            seconds = min(2 * seconds, _POLL_SECONDS_MAX)
        return status

    async def read_stderr_tail(self, on_chunk: Callable[[bytes], None] | None = None) -> bytes:
        """Read stderr to its end, and return its tail, for an error message. `on_chunk` gets all of it."""
        tail = b""
        while chunk := await self.stderr.read(READ_BYTES):
            tail = (tail + chunk)[-_STDERR_BYTES_MAX:]
            if on_chunk:
                on_chunk(chunk)
        return tail.strip()


@asynccontextmanager
async def child_process(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path | None = None,
    *,
    own_group: bool = True,
    niceness: int = 0,
    shared_stderr: bool = False,
    grace_seconds: float = 0,
) -> AsyncIterator[ChildProcess]:
    """Run a command, and kill it if it is still running when the block ends.

    With `own_group` the child leads a process group, so its own children are killed with it, and `niceness`
    lowers the priority of them all. A process that may itself be killed keeps its children in its own group
    instead. With `shared_stderr` the child writes to this process's stderr. With `grace_seconds` it is first
    sent SIGTERM, and has that long to stop by itself.

    Raises `Unavailable` if the command cannot be started.
    """
    loop = asyncio.get_running_loop()

    def start() -> "subprocess.Popen[bytes]":
        # Our copies of the child's ends are closed, or else its output would never reach an end.
        with child_stdin, child_stdout, child_stderr:
            process = subprocess.Popen(
                command,
                stdin=child_stdin.fileno(),
                stdout=child_stdout.fileno(),
                stderr=None if shared_stderr else child_stderr.fileno(),
                cwd=cwd,
                env=env,
                # Not a session: Linux would give that a full share of the cores, however nice it is.
                process_group=0 if own_group else None,
            )
        if own_group and niceness:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
        return process

    def socket_pair() -> tuple[socket.socket, socket.socket]:
        ours, theirs = socket.socketpair()
        return stack.enter_context(ours), stack.enter_context(theirs)

    async def connect(end: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_unix_connection(sock=end, limit=READ_BYTES)
        transports.callback(lambda: writer.transport.abort())
        return reader, writer

    # The stack unwinds in this order: the child ends, then the transports close, then the sockets. So a child
    # that is stopping gracefully does not see its stdin close, which it would take for its parent's death.
    async with AsyncExitStack() as stack:
        with disk_errors(f"start {Path(command[0]).name}"):
            # Sockets, since uvloop closes a pipe twice, and a thread may have opened a file in between.
            stdin, child_stdin = socket_pair()
            stdout, child_stdout = socket_pair()
            stderr, child_stderr = socket_pair()
            transports = stack.enter_context(ExitStack())
            starting = loop.run_in_executor(None, start)
            stack.push_async_callback(lambda: asyncio.shield(_end(starting, own_group, grace_seconds)))
            child = ChildProcess(await asyncio.shield(starting))
        # A writer closes its transport when it is collected, so the unused two are kept by `transports`.
        _, child.stdin = await connect(stdin)
        child.stdout, _ = await connect(stdout)
        child.stderr, _ = await connect(stderr)
        yield child


async def _end(
    starting: "asyncio.Future[subprocess.Popen[bytes]]", own_group: bool, grace_seconds: float
) -> None:
    """End a child once it has started, and reap it."""
    with suppress(OSError):  # It did not start.
        process = await starting
        child = ChildProcess(process)
        if grace_seconds:
            process.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), grace_seconds)
        status = child.poll()
        # One that a signal ended had no chance to end its own children.
        if status is None or (own_group and status < 0):
            kill = os.killpg if own_group else os.kill
            with suppress(ProcessLookupError, PermissionError):
                kill(process.pid, signal.SIGKILL)
        await child.wait()
