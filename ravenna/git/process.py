"""How the server launches C git."""

import asyncio
import math
import os
import re
import shutil
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ravenna.concurrency.child_process import READ_BYTES, child_process
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DeadlineExceeded, FailedPrecondition, RavennaError, show
from ravenna.limits import Limits

VERSION_MIN = (2, 39)

_STDERR_SHOWN_BYTES = 600  # of the end of git's error output, in the message of a `GitFailed`
_NICENESS = 10  # Every push needs the event loop, so that goes first.
_SETTINGS = {
    # A repository may hold trees that are deeper than a push may bring, and must still be collected.
    "core.maxTreeDepth": "16384",
    # Git runs only in repositories that the server has made, though CIFS or NFS may show another owner.
    "safe.directory": "*",
}
# Git gets only this and PATH, so that no setting of the machine or its user changes what it does.
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    "GIT_CONFIG_PARAMETERS": " ".join(f"'{key}'='{value}'" for key, value in _SETTINGS.items()),
}


class GitFailed(RavennaError):
    """Git exited with a `status` other than zero. The message has the end of its error output."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class TimeBudget:
    """A budget of time for one or more runs of git, from which each run deducts what it took.

    Waiting for a turn to start does not count.
    """

    seconds: float


class Git(Protocol):
    """Runs C git. A node is given one, so that a test can replace it."""

    def stream(
        self,
        arguments: Sequence[str],
        folder: Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        stderr: Callable[[bytes], None] | None = None,
        time: TimeBudget | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """Run git in the bare repository at `folder`, and yield its output as it comes.

        `env` adds to its environment, and `stderr` is called with its error output as that comes. It raises
        `GitFailed` at the end if git failed, and `DeadlineExceeded` if `time` runs out. Closing the stream
        ends git and its children.
        """


async def run_git(
    git: Git, arguments: Sequence[str], folder: Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """Run a git command that prints little, and return all of its output. Raises `GitFailed`."""
    async with aclosing(git.stream(arguments, folder, stdin, env)) as output:
        return b"".join([chunk async for chunk in output])


async def lines_of(output: AsyncGenerator[bytes, None]) -> AsyncGenerator[list[bytes], None]:
    """Split a long output into lines, and yield them a batch at a time. Closing this ends the command.

    The lines lack their newlines, and whatever follows the last newline is dropped.
    """
    rest = b""
    async with aclosing(output):
        async for chunk in output:
            *lines, rest = (rest + chunk).split(b"\n")
            yield lines


class GitProcess:
    """The `Git` that starts real processes: a bounded number at once, at a lower priority than the server.

    With `own_groups`, each one leads a process group of its own.
    """

    def __init__(self, program: str, limits: Limits, own_groups: bool = True) -> None:
        self._own_groups = own_groups
        self._program = program
        self._idle_seconds = limits.node.subprocess_idle_seconds
        self._slots = FairSemaphore(
            limits.node.git_processes_max,
            limits.node.slot_wait_seconds,
            "fetches",
            limits.node.git_young_processes_max,
        )
        self._environment = {**_ENVIRONMENT, "PATH": os.environ.get("PATH", os.defpath)}

    @classmethod
    async def find(cls, limits: Limits, own_groups: bool = True) -> "GitProcess":
        """Find git on PATH. Raises `FailedPrecondition` unless it runs and is new enough."""
        needed = "Ravenna needs git {}.{} or later".format(*VERSION_MIN)
        program = shutil.which("git")
        if not program:
            raise FailedPrecondition(f"git is not on PATH; {needed}")
        git = cls(os.path.abspath(program), limits, own_groups)
        try:
            version_line = (await run_git(git, ["--version"], Path("/"))).strip()
        except RavennaError as error:
            raise FailedPrecondition(f"{program} does not run ({error}); {needed}") from None
        match = re.match(rb"git version (\d+)\.(\d+)", version_line)
        if not match or (int(match[1]), int(match[2])) < VERSION_MIN:
            raise FailedPrecondition(f"{program} says '{show(version_line)}'; {needed}")
        return git

    async def stream(
        self,
        arguments: Sequence[str],
        folder: Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        stderr: Callable[[bytes], None] | None = None,
        time: TimeBudget | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """Wait for a free slot, and run git as `Git.stream` says. It is ended if it is silent for long."""
        environment = {**self._environment, "GIT_DIR": str(folder), **(env or {})}
        async with (
            self._slots.hold(),
            child_process(
                [self._program, *arguments],
                environment,
                folder,
                own_group=self._own_groups,
                niceness=_NICENESS,
            ) as process,
        ):
            # Error output is read all along, or else git would block once that pipe was full.
            stderr_reader = asyncio.create_task(process.read_stderr_tail(stderr))
            loop = asyncio.get_running_loop()
            deadline = loop.time() + (time.seconds if time else math.inf)
            try:
                process.write(stdin)
                process.stdin.close()
                while True:
                    seconds_left = deadline - loop.time()
                    if seconds_left <= 0:
                        raise DeadlineExceeded("git ran out of time")
                    timeout_seconds = min(seconds_left, self._idle_seconds)
                    async with asyncio.timeout(timeout_seconds):
                        chunk = await process.stdout.read(READ_BYTES)
                        if not chunk:
                            status = await process.wait()
                            error_output = await stderr_reader
                            break
                    yield chunk  # outside the timeout, which must not cancel the consumer
            except TimeoutError:
                raise DeadlineExceeded(f"git was silent for {timeout_seconds:g} s") from None
            finally:
                stderr_reader.cancel()
                if time:
                    time.seconds = deadline - loop.time()
        if status:
            raise _failure(status, error_output, folder)


def _failure(status: int, error_output: bytes, repository: Path) -> GitFailed:
    """The error for a failed run. Its message is one line, and does not show where the repository is."""
    one_line = error_output.replace(os.fsencode(repository), b".").replace(b"\n", b"; ")
    cause = show(one_line[-_STDERR_SHOWN_BYTES:], _STDERR_SHOWN_BYTES) or f"exit status {status}"
    return GitFailed(f"git failed: {cause}", status)
