"""The workload `queue`: keep a merge queue full, test it with real runners, and count what lands.

Each change adds one file. A bad one adds it under `bad/`, and the check fails where that directory exists.
"""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ravenna.bench.connection import Connection
from ravenna.client import BranchQueue, Client
from ravenna.errors import AlreadyExists, FailedPrecondition, Unavailable
from ravenna.layout import env_without_settings

DEFAULT_RUNNERS = 8
DEFAULT_BAD_PERCENT = 2.0
DEFAULT_CHECK_SECONDS = 5.0
DEFAULT_CHECKS = 20  # how many durations of the check a run lasts

_BRANCH = "main"
_CHECK = "bench"
_BAD = "bad/"
_SEED = 1
_BATCH_SIZE_MAX = 64  # The planner puts no more changes between two candidates.
_QUEUED_MAX = 4096
_JOINING_AT_ONCE = 16
_REFILL_MAX = 128  # changes between two looks at the clock
_POLL_SECONDS = 0.1
_FILES_IN_A_DIRECTORY = 100
_START_SECONDS = 60


class Options(NamedTuple):
    """What the user asked for."""

    runners: int
    bad_percent: float
    check_seconds: float
    seconds: float


class Audit(NamedTuple):
    """How the changes that have left the queue compare with what is on the branch."""

    landed: int
    refused: int
    bad_landed: int
    good_refused: int


def run(url: str, options: Options, scratch: Path, report: Callable[[str], None]) -> dict[str, Any]:
    """Measure a queue in the new repository at `url`, whose login is the admin's. Returns the figures."""
    connection = Connection(url)
    name = connection.path.strip("/").removesuffix(".git")
    # Twice what all candidates can hold, so that the queue is still full just after they have landed.
    full_length = min(2 * _BATCH_SIZE_MAX * options.runners, _QUEUED_MAX)
    with Client(connection.origin, connection.password, retries=0) as client, ExitStack() as stack:
        report("filling the queue")
        changes = _Changes(client, name, _create_gated(client, name, options), options.bad_percent)
        changes.join(full_length)

        report("starting the runners")
        env = env_without_settings() | {
            "RAVENNA_URL": connection.origin,
            "RAVENNA_TOKEN": connection.password,
        }
        directories = [scratch / f"runner-{number}" for number in range(options.runners)]
        runners = [stack.enter_context(_runner(name, options, env, directory)) for directory in directories]
        for runner, directory in zip(runners, directories, strict=True):
            _wait_until_ready(runner, directory)

        report("running queue")
        started = time.monotonic()
        client.set_paused(name, _BRANCH, paused=False)
        length_min = full_length
        while time.monotonic() < started + options.seconds:
            length = client.queues(name, _BRANCH, entries_max=0, results_max=0).queues[0].length
            length_min = min(length, length_min)
            changes.join(min(full_length - length, _REFILL_MAX))
            if length + _REFILL_MAX >= full_length:
                time.sleep(_POLL_SECONDS)
        queue = client.set_paused(name, _BRANCH, paused=True)
        seconds = time.monotonic() - started
        if any(runner.poll() is not None for runner in runners):
            raise Unavailable("a runner has exited")

        report("verifying")
        files = {entry.path for entry in client.list_tree(name, queue.commit, recursive=True)}
    found = audit(changes.paths, queue, files)
    return {
        **options._asdict(),
        **found._asdict(),
        "seconds": round(seconds, 2),
        "landed_per_check": round(found.landed * options.check_seconds / seconds, 1),
        "queue_length_min": length_min,
    }


def audit(paths: Mapping[int, str], queue: BranchQueue, files: set[str]) -> Audit:
    """Compare the file of each entry, by its id, with the files that are on the branch."""
    waiting = sorted(paths)[len(paths) - queue.length :]  # Entries leave in the order of their ids.
    left = [paths[entry_id] for entry_id in paths.keys() - waiting]
    refused = [path for path in left if path not in files]
    return Audit(
        landed=len(left) - len(refused),
        refused=len(refused),
        bad_landed=sum(path.startswith(_BAD) for path in files.intersection(paths.values())),
        good_refused=sum(not path.startswith(_BAD) for path in refused),
    )


def _create_gated(client: Client, name: str, options: Options) -> str:
    """Make a repository whose queue is paused, and return its first commit."""
    with suppress(AlreadyExists):
        client.create_repository(name)
    if any(client.list_refs(name)):
        raise FailedPrecondition("the repository is not empty; give a new one, since the load fills it")
    base = client.commit(name, _BRANCH, "Start", put={"README": "A test of the merge queue.\n"}).commit
    client.set_ref_rule(name, _BRANCH, required_checks=_CHECK, candidates_max=options.runners)
    client.set_paused(name, _BRANCH, paused=True)
    return base


class _Changes:
    """Makes up changes, of which the same ones are bad in every run, and puts them in the queue."""

    def __init__(self, client: Client, name: str, base: str, bad_percent: float) -> None:
        self.paths: dict[int, str] = {}  # by the id of the entry
        self._client = client
        self._name = name
        self._base = base
        self._unused_paths = _paths(bad_percent)

    def join(self, count: int) -> None:
        """Queue so many more."""
        paths = [next(self._unused_paths) for _ in range(count)]
        with ThreadPoolExecutor(_JOINING_AT_ONCE) as pool:
            self.paths.update(zip(pool.map(self._join, paths), paths, strict=True))

    def _join(self, path: str) -> int:
        result = self._client.commit(
            self._name, _BRANCH, path, put={path: path}, expected=self._base, land=True, push_options="nowait"
        )
        return result.entry_id


def _paths(bad_percent: float) -> Iterator[str]:
    """Yield the file of each change. With 2% bad, one of each 50 is, at a random place among them.

    A draw for each change could give a short run twice the share that was asked for, or half.
    """
    randomness = random.Random(_SEED)
    bad_count = 0
    next_bad = randomness.random()  # in units of the changes that have one bad among them
    for number in itertools.count():
        if (number + 1) * bad_percent / 100 > next_bad:
            bad_count += 1
            next_bad = bad_count + randomness.random()
            yield f"{_BAD}{number}"
        else:
            yield f"good/{number // _FILES_IN_A_DIRECTORY}/{number}"


@contextmanager
def _runner(
    name: str, options: Options, env: Mapping[str, str], directory: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `ravenna check run` with one job, and with its log in a file beside its directory."""
    command = [sys.executable, "-P", "-m", "ravenna", "check", "run", name, _CHECK, "--branch", _BRANCH]
    command += ["--work-dir", str(directory), "--"]
    command += ["sh", "-c", f"sleep {options.check_seconds:f}; test ! -e {_BAD}"]
    with _log_of(directory).open("wb") as log, subprocess.Popen(command, env=env, stdout=log) as process:
        try:
            yield process
        finally:
            process.terminate()


def _log_of(directory: Path) -> Path:
    return directory.with_suffix(".log")


def _wait_until_ready(runner: "subprocess.Popen[bytes]", directory: Path) -> None:
    """Wait for the first line of a runner's log."""
    deadline = time.monotonic() + _START_SECONDS
    while not _log_of(directory).stat().st_size:
        if runner.poll() is not None or time.monotonic() > deadline:
            raise Unavailable("a runner did not start")
        time.sleep(_POLL_SECONDS)
