"""What every kind of sync is given, its private folder, and its way to run a program."""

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
from ravenna.layout import foreign_env
from ravenna.limits import KIB
from ravenna.mirror.address import Address
from ravenna.mirror.destination import Destination

T = TypeVar("T")

_SAID_BYTES_MAX = 256 * KIB


class Report(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None: ...


class Ran(NamedTuple):
    status: int
    output: BinaryIO  # a file, from its start
    said: str  # the end of its stderr, with no credentials


@dataclass(frozen=True)
class Job:
    destination: Destination
    upstream: Address
    cache: Path
    timeout_seconds: float  # of silence from the upstream
    report: Report

    @contextmanager
    def folder(self, kind: str) -> Iterator[Path]:
        """For one sync at a time. It stays for the next, which must cope with whatever state it is in."""
        url = self.destination.client.git_url(self.destination.name)
        folder = (
            self.cache / f"{kind}-{hashlib.sha256(os.fsencode(url + self.upstream.key)).hexdigest()[:16]}"
        )
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Aborted(f"another sync of {self.destination.name} is running on this machine") from None
            yield folder

    @contextmanager
    def run(
        self,
        command: Sequence[str | bytes | Path],
        folder: Path,
        env: Mapping[str, str],
        feed: Iterable[bytes] = (),
        heard: Callable[[bytes], None] | None = None,
    ) -> Iterator[Ran]:
        """Input and output pass through files in the folder. With `heard`, which is given the program's
        stderr as it comes, it is stopped once that falls silent."""
        with tempfile.TemporaryFile(dir=folder) as source, tempfile.TemporaryFile(dir=folder) as output:
            source.writelines(feed)
            source.seek(0)
            try:
                child = subprocess.Popen(
                    command, stdin=source, stdout=output, stderr=subprocess.PIPE, env=env, cwd=folder
                )
            except FileNotFoundError:
                raise FailedPrecondition(f"there is no {command[0]!s} on PATH; install it") from None
            with child:
                try:
                    said = self._listen(child, heard)
                except BaseException:
                    child.kill()
                    raise
            output.seek(0)
            yield Ran(child.returncode, output, self.upstream.scrub(said.decode(errors="replace")))

    def _listen(self, child: "subprocess.Popen[bytes]", heard: Callable[[bytes], None] | None) -> bytes:
        """Its stderr need not end with it: ssh may leave a shared connection behind."""
        assert child.stderr
        said, silent_seconds = b"", 0
        while True:
            ended = child.poll() is not None
            if select.select([child.stderr], [], [], 0 if ended else 1)[0]:
                if not (piece := os.read(child.stderr.fileno(), _SAID_BYTES_MAX)):
                    return said
                said, silent_seconds = (said + piece)[-_SAID_BYTES_MAX:], 0
                if heard:
                    heard(piece)
            elif ended:
                return said
            elif heard and (silent_seconds := silent_seconds + 1) >= self.timeout_seconds:
                raise Unavailable(f"a transfer was silent for {self.timeout_seconds:g} s; see --timeout")


def batches(
    items: Iterable[T], size_of: Callable[[T], int], count_max: int, bytes_max: int
) -> Iterator[list[T]]:
    """An item that is over the size has a batch to itself."""
    batch, size_bytes = list[T](), 0
    for item in items:
        if batch and (len(batch) == count_max or size_bytes + size_of(item) > bytes_max):
            yield batch
            batch, size_bytes = [], 0
        batch.append(item)
        size_bytes += size_of(item)
    if batch:
        yield batch


def outside_env() -> dict[str, str]:
    """The user's own, so that credentials work as they do in a shell; but for Ravenna's tokens."""
    return {**foreign_env(), "LC_ALL": "C"}
