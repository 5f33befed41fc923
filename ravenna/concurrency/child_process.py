"""Child processes with pipes. The event loop's own way forks the whole server, and stands still meanwhile."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from ravenna.errors import disk_errors

READ_BYTES = 256 * 1024

_STDERR_BYTES_MAX = 2048
_POLL_SECONDS_MAX = 0.1


class ChildProcess:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def write(self, data: bytes) -> None:
        if not self.stdin.is_closing():  # If the child has gone, its output says why.
            self.stdin.write(data)

    async def wait(self) -> int:
        """For a child that is about to end."""
        seconds = 0.001
        while (status := self._process.poll()) is None:
            await asyncio.sleep(seconds)
            seconds = min(2 * seconds, _POLL_SECONDS_MAX)
        return status

    async def last_words(self, overhear: Callable[[bytes], None] | None = None) -> bytes:
        """Read stderr to its end, and keep the last of it."""
        kept = b""
        while chunk := await self.stderr.read(READ_BYTES):
            kept = (kept + chunk)[-_STDERR_BYTES_MAX:]
            if overhear:
                overhear(chunk)
        return kept.strip()


@asynccontextmanager
async def child_process(
    command: Sequence[str],
    env: Mapping[str, str],
    folder: Path | None = None,
    *,
    own_group: bool = True,
    niceness: int = 0,
    shared_stderr: bool = False,
    line_bytes_max: int = READ_BYTES,
) -> AsyncIterator[ChildProcess]:
    """A child that is gone when the block ends; and with a group of its own, so are its children. A process
    that may itself be killed keeps its children in its own group instead."""
    loop = asyncio.get_running_loop()

    def start() -> "subprocess.Popen[bytes]":
        stdin, stdout, stderr = theirs
        with stdin, stdout, stderr:
            process = subprocess.Popen(
                command,
                stdin=stdin.fileno(),
                stdout=stdout.fileno(),
                stderr=None if shared_stderr else stderr.fileno(),
                cwd=folder,
                env=env,
                # Not a session: Linux would give that a full share of the cores, however nice it is.
                process_group=0 if own_group else None,
            )
        if own_group and niceness:
            with suppress(OSError):
                os.setpriority(os.PRIO_PGRP, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
        return process

    async def connect(end: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_unix_connection(sock=end, limit=line_bytes_max)
        transports.callback(lambda: writer.transport.abort())
        return reader, writer

    async with AsyncExitStack() as stack:
        with disk_errors(f"start {Path(command[0]).name}"):
            # Sockets, since uvloop closes a pipe twice, and a thread may have opened a file in between.
            pairs = [[*map(stack.enter_context, socket.socketpair())] for _ in range(3)]
            transports = stack.enter_context(ExitStack())
            ours, theirs = zip(*pairs, strict=True)
            starting = loop.run_in_executor(None, start)
            stack.push_async_callback(lambda: asyncio.shield(_end(starting, own_group)))
            child = ChildProcess(await asyncio.shield(starting))
        (_, child.stdin), (child.stdout, _), (child.stderr, _) = [await connect(end) for end in ours]
        yield child


async def _end(starting: "asyncio.Future[subprocess.Popen[bytes]]", own_group: bool) -> None:
    with suppress(OSError):
        process = await starting
        if (status := process.poll()) is None or (own_group and status < 0):
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if own_group else os.kill)(process.pid, signal.SIGKILL)
        await ChildProcess(process).wait()
