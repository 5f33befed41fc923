"""How the server launches C git, and its own helper modules."""

import asyncio
import math
import os
import re
import shutil
import sys
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ravenna.concurrency.child_process import READ_BYTES, child_process
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DeadlineExceeded, FailedPrecondition, RavennaError, show
from ravenna.layout import foreign_env
from ravenna.limits import Limits

VERSION_MIN = (2, 39)

_NICENESS = 10  # Every push needs the event loop, so that goes first.
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    # A repository may hold trees that are deeper than a push may bring, and must still be collected.
    "GIT_CONFIG_PARAMETERS": "'core.maxTreeDepth'='16384'",
}


class GitFailed(RavennaError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class RunningTime:
    """What is left for one or more runs of git. Waiting for a turn to start does not count."""

    seconds: float


class Git(Protocol):
    def stream(
        self,
        arguments: Sequence[str],
        folder: Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        stderr: Callable[[bytes], None] | None = None,
        time: RunningTime | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """Run git in a bare repository, and give its output as it comes. Raises `GitFailed` at the end if
        git did. Out of `time`, it raises `DeadlineExceeded`. Closing the stream ends git and its
        children."""


async def run_git(git: Git, arguments: Sequence[str], folder: Path, stdin: bytes = b"") -> bytes:
    """For a command that prints little."""
    async with aclosing(git.stream(arguments, folder, stdin)) as output:
        return b"".join([chunk async for chunk in output])


async def lines_of(output: AsyncGenerator[bytes, None]) -> AsyncGenerator[list[bytes], None]:
    """The lines of a command that prints much, some at a time. Closing it ends the command."""
    rest = b""
    async with aclosing(output):
        async for chunk in output:
            *lines, rest = (rest + chunk).split(b"\n")
            yield lines


def python_command(module: str) -> tuple[list[str], dict[str, str]]:
    """To run one of our modules: with the working folder off its path, and no token in its environment."""
    return [sys.executable, "-P", "-m", module], foreign_env()


class GitProcess:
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
        """The git on PATH, if it is new enough."""
        needed = "Ravenna needs git {}.{} or later".format(*VERSION_MIN)
        if not (program := shutil.which("git")):
            raise FailedPrecondition(f"git is not on PATH; {needed}")
        git = cls(os.path.abspath(program), limits, own_groups)
        try:
            answer = (await run_git(git, ["--version"], Path("/"))).strip()
        except RavennaError as error:
            raise FailedPrecondition(f"{program} does not run ({error}); {needed}") from None
        match = re.match(rb"git version (\d+)\.(\d+)", answer)
        if not match or (int(match[1]), int(match[2])) < VERSION_MIN:
            raise FailedPrecondition(f"{program} says '{show(answer)}'; {needed}")
        return git

    async def stream(
        self,
        arguments: Sequence[str],
        folder: Path,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        stderr: Callable[[bytes], None] | None = None,
        time: RunningTime | None = None,
    ) -> AsyncGenerator[bytes, None]:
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
            complaint = asyncio.create_task(process.last_words(stderr))
            loop = asyncio.get_running_loop()
            deadline = loop.time() + (time.seconds if time else math.inf)
            try:
                process.write(stdin)
                process.stdin.close()
                while True:
                    if (seconds := deadline - loop.time()) <= 0:
                        raise DeadlineExceeded("git ran out of time")
                    async with asyncio.timeout(seconds := min(seconds, self._idle_seconds)):
                        if not (chunk := await process.stdout.read(READ_BYTES)):
                            status, words = await process.wait(), await complaint
                            break
                    yield chunk
            except TimeoutError:
                raise DeadlineExceeded(f"git was silent for {seconds:g} s") from None
            finally:
                complaint.cancel()
                if time:
                    time.seconds = deadline - loop.time()
        if status:
            cause = words.replace(os.fsencode(folder), b".").replace(b"\n", b"; ")
            raise GitFailed(f"git failed: {show(cause[-600:], 600) or f'exit status {status}'}", status)
