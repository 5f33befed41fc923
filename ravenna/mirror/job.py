"""What every kind of sync is given: its two ends, a working directory, and a way to run a program."""

import fcntl
import hashlib
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.layout import env_without_settings
from ravenna.mirror.address import Address
from ravenna.mirror.destination import Destination
from ravenna.units import KIB

T = TypeVar("T")

_STDERR_BYTES_MAX = 256 * KIB


class ProgressReporter(Protocol):
    """Shows the user which stage a sync is in."""

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        """A `total` of zero means that the stage is not counted. An empty stage clears the display."""


class ProgramResult(NamedTuple):
    """How a program ended, and what it wrote."""

    status: int
    stdout: BinaryIO  # a temporary file, positioned at its start
    stderr: str  # only the end of it, with no credentials
    is_stderr_cut: bool  # whether the start of it may be missing


@dataclass(frozen=True)
class Job:
    """One `ravenna mirror` command's repository, upstream and settings. All of its rounds share it."""

    destination: Destination
    upstream: Address
    cache: Path  # holds the working directories of all syncs
    timeout_seconds: float  # how long the upstream may be silent
    report: ProgressReporter

    def directory_for(self, purpose: str) -> Path:
        """Where the cache keeps the files for this repository, upstream and purpose. It may not exist."""
        url = self.destination.client.git_url(self.destination.name)
        digest = hashlib.sha256(os.fsencode(url + self.upstream.key)).hexdigest()[:16]
        return self.cache / f"{purpose}-{digest}"

    @contextmanager
    def working_directory(self, purpose: str) -> Iterator[Path]:
        """Lock and give the directory for this repository, upstream and purpose. Raises `Aborted` if in use.

        The directory stays for the next sync, which must cope with whatever state a killed one left it in.
        """
        directory = self.directory_for(purpose)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        with (directory / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Aborted(f"another sync of {self.destination.name} is running on this machine") from None
            yield directory

    @contextmanager
    def run(
        self,
        command: Sequence[str | bytes | Path],
        directory: Path,
        env: Mapping[str, str],
        stdin: Iterable[bytes] = (),
        on_stderr: Callable[[bytes], None] | None = None,
        must_keep_writing: bool = False,
    ) -> Iterator[ProgramResult]:
        """Run a program to its end in `directory`, and give its result, whatever its status.

        Its input and output pass through temporary files there, so either may be of any size. `on_stderr` is
        for a program that reports progress: it is given stderr as that comes, and if stderr is silent for
        `timeout_seconds`, the program is killed and `Unavailable` is raised. `must_keep_writing` does the
        same for a program that reports progress on stdout.
        """
        with tempfile.TemporaryFile(dir=directory) as source, tempfile.TemporaryFile(dir=directory) as stdout:
            source.writelines(stdin)
            source.seek(0)
            try:
                child = subprocess.Popen(
                    command, stdin=source, stdout=stdout, stderr=subprocess.PIPE, env=env, cwd=directory
                )
            except FileNotFoundError:
                raise FailedPrecondition(f"there is no {command[0]!s} on PATH; install it") from None
            with child:
                try:
                    stderr = self._read_stderr(child, on_stderr, stdout if must_keep_writing else None)
                except BaseException:
                    child.kill()
                    raise
            stdout.seek(0)
            scrubbed = self.upstream.scrub(stderr.decode(errors="replace"))
            yield ProgramResult(child.returncode, stdout, scrubbed, len(stderr) == _STDERR_BYTES_MAX)

    def _read_stderr(
        self,
        child: "subprocess.Popen[bytes]",
        on_stderr: Callable[[bytes], None] | None,
        watched: BinaryIO | None,
    ) -> bytes:
        """Read stderr until it is closed, or the program has ended and nothing is left to read.

        The pipe may outlive the program: ssh can leave a shared connection behind that holds it open.
        While the file `watched` grows, the program does not count as silent.
        """
        assert child.stderr
        tail = b""
        silent_seconds = 0
        watched_bytes = 0
        while True:
            has_ended = child.poll() is not None
            readable, _, _ = select.select([child.stderr], [], [], 0 if has_ended else 1)
            if readable:
                piece = os.read(child.stderr.fileno(), _STDERR_BYTES_MAX)
                if not piece:
                    return tail
                tail = (tail + piece)[-_STDERR_BYTES_MAX:]
                silent_seconds = 0
                if on_stderr:
                    on_stderr(piece)
            elif has_ended:
                return tail
            elif watched and (size_bytes := os.fstat(watched.fileno()).st_size) > watched_bytes:
                watched_bytes = size_bytes
                silent_seconds = 0
            elif on_stderr or watched:
                silent_seconds += 1
                if silent_seconds >= self.timeout_seconds:
                    raise Unavailable(f"a transfer was silent for {self.timeout_seconds:g} s; see --timeout")


def batches(
    items: Iterable[T], size_of: Callable[[T], int], count_max: int, bytes_max: int
) -> Iterator[list[T]]:
    """Cut items into consecutive batches within both bounds. An item over `bytes_max` is a batch alone."""
    batch: list[T] = []
    size_bytes = 0
    for item in items:
        if batch and (len(batch) == count_max or size_bytes + size_of(item) > bytes_max):
            yield batch
            batch = []
            size_bytes = 0
        batch.append(item)
        size_bytes += size_of(item)
    if batch:
        yield batch


def program_env() -> dict[str, str]:
    """The environment for git and rsync: the user's own, so that credentials work as they do in a shell.

    Ravenna's tokens are left out. The locale is C, because the programs' messages are parsed.
    """
    return {**env_without_settings(), "LC_ALL": "C"}
