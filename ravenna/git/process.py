"""The one launcher of C git."""

import asyncio
import os
import re
import shutil
import signal
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

from ravenna.errors import DeadlineExceeded, FailedPrecondition, RavennaError, disk_errors, show
from ravenna.fairness import Slots
from ravenna.limits import Limits

VERSION_MIN = (2, 39)

_READ_BYTES = 256 * 1024
_STDERR_BYTES_MAX = 2048
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


class GitFailed(RavennaError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Git(Protocol):
    def stream(
        self, arguments: Sequence[str], folder: Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Run git in a bare repository, and give its output as it comes. Raises `GitFailed` at the
        end if git did. Closing the stream ends git and its children."""


async def run_git(git: Git, arguments: Sequence[str], folder: Path, stdin: bytes = b"") -> bytes:
    """For a command that prints little."""
    async with aclosing(git.stream(arguments, folder, stdin)) as output:
        return b"".join([chunk async for chunk in output])


def python_command(module: str) -> tuple[list[str], dict[str, str]]:
    """To run one of our modules: with the working folder off its path, and no token in its environment."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("RAVENNA_")}
    return [sys.executable, "-P", "-m", module], env


@asynccontextmanager
async def child_process(
    command: Sequence[str],
    env: Mapping[str, str],
    folder: Path | None = None,
    *,
    own_group: bool = True,
    stderr: int | None = asyncio.subprocess.PIPE,
    line_bytes_max: int = _READ_BYTES,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """A child with pipes, which is gone when the block ends; and with a group of its own, so are its
    children. A process that may itself be killed keeps its children in its own group instead."""
    pipe = asyncio.subprocess.PIPE
    with disk_errors(f"start {Path(command[0]).name}"):
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=stderr,
            env=env,
            cwd=folder,
            limit=line_bytes_max,
            start_new_session=own_group,
        )
    try:
        yield process
    finally:
        if process.returncode is None or (own_group and process.returncode < 0):
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if own_group else os.kill)(process.pid, signal.SIGKILL)
        assert process.stdin and process.stdout
        process.stdin.close()
        while await process.stdout.read(_READ_BYTES):  # A pipe that is paused never sees its end.
            pass
        await process.wait()


async def last_words(process: asyncio.subprocess.Process) -> bytes:
    """Read a child's stderr to its end, and keep the last of it."""
    assert process.stderr
    kept = b""
    while chunk := await process.stderr.read(_READ_BYTES):
        kept = (kept + chunk)[-_STDERR_BYTES_MAX:]
    return kept.strip()


class GitProcess:
    def __init__(self, program: str, limits: Limits, own_groups: bool = True) -> None:
        self._own_groups = own_groups
        self._program = program
        self._idle_seconds = limits.subprocess_idle_seconds
        self._slots = Slots(
            limits.git_processes_max, limits.slot_wait_seconds, "fetches", limits.git_young_processes_max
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
        self, arguments: Sequence[str], folder: Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> AsyncGenerator[bytes, None]:
        environment = {**self._environment, "GIT_DIR": str(folder), **(env or {})}
        async with (
            self._slots.hold(),
            child_process(
                [self._program, *arguments], environment, folder, own_group=self._own_groups
            ) as process,
        ):
            assert process.stdin and process.stdout
            complaint = asyncio.create_task(last_words(process))
            try:
                with suppress(RuntimeError):  # uvloop's word for a child that has already gone
                    process.stdin.write(stdin)
                process.stdin.close()
                while True:
                    async with asyncio.timeout(self._idle_seconds):
                        if not (chunk := await process.stdout.read(_READ_BYTES)):
                            status, words = await process.wait(), await complaint
                            break
                    yield chunk
            except TimeoutError:
                raise DeadlineExceeded(f"git was silent for {self._idle_seconds:g} s") from None
            finally:
                complaint.cancel()
        if status:
            cause = words.replace(os.fsencode(folder), b".").replace(b"\n", b"; ")
            raise GitFailed(f"git failed: {show(cause[-600:], 600) or f'exit status {status}'}", status)
