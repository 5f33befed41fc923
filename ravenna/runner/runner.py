"""A runner: it follows a repository's merge queues, and keeps its jobs testing their candidates.

One thread waits for the queues to change, one renews claims, and each job has one. They share the board and
the claims, under one lock that is never held across a request.
"""

import fcntl
import os
import random
import re
import secrets
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ravenna.client import Client, Queues
from ravenna.client.discovery import Credentials
from ravenna.client.transport import Transport
from ravenna.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    RavennaError,
    Unauthenticated,
)
from ravenna.runner import secrecy
from ravenna.runner.board import Board, choices_after, open_tasks, requires
from ravenna.runner.checkout import Checkout
from ravenna.runner.claim import Claim
from ravenna.runner.job import Job, Stopped, Verdict
from ravenna.runner.store import Store

_TICK_SECONDS = 0.2  # how often it looks for what only time changes, such as a claim that is due
_RECONNECT_SECONDS = 0.5
_FAULT_PAUSE_SECONDS = 1.0  # It doubles with each fault of a job in a row.
_FAULT_PAUSE_SECONDS_MAX = 60.0
_SHUTDOWN_SECONDS = 10.0  # for the jobs to end their commands, and give back their candidates
_SILENCE_SECONDS = 60.0  # of the server, after which a request is given up
_LOCK_FILE = "ravenna-runner.lock"
_TOKEN_ERRORS = (Unauthenticated, PermissionDenied)  # Trying again would not help.


@dataclass(frozen=True)
class Options:
    """What the user asked for."""

    name: str
    check: str
    command: Sequence[str]
    jobs: int
    branch: str  # if empty, every branch that requires the check
    timeout_seconds: float | None  # by default, that of the branch's rule
    work_directory: Path | None  # by default a temporary one


class Report(NamedTuple):
    """Something that has happened, for the runner's log."""

    event: str  # "ready", "started", "success", "failure", "stopped", "fault" or "note"
    description: str
    ref: str = ""
    commit: str = ""


def run(
    credentials: Credentials, options: Options, report: Callable[[Report], None], stop: threading.Event
) -> None:
    """Test candidates until `stop` is set. Raises if it cannot start, or its token is no longer accepted."""
    secrets_pattern = re.compile(secrecy.secrets_pattern(credentials.token))
    if any(credentials.token in argument for argument in options.command):
        raise InvalidArgument("the command holds the runner's token, which agents' code must not get")
    for program in "git", options.command[0]:
        is_in_checkout = os.sep in program and not os.path.isabs(program)
        if not is_in_checkout and not shutil.which(program):
            raise FailedPrecondition(f"cannot run {program}: there is no such program")
    secrecy.hide_from_other_processes(credentials.token)
    env = secrecy.command_environment(os.environ, credentials.token)

    with (
        # The runner has its own retries, which keep to the times of its claims.
        Client(credentials.url, credentials.token, timeout_seconds=_SILENCE_SECONDS, retries=0) as client,
        closing(Transport(credentials.url, credentials.token, _SILENCE_SECONDS)) as transport,
        _work_directory(options.work_directory) as directory,
    ):
        store = Store(directory / "store", transport, options.name)
        checkouts = [Checkout(directory / f"job-{number}", store) for number in range(options.jobs)]
        jobs = [Job(each, store, options.command, env, options.timeout_seconds) for each in checkouts]
        _Runner(client, store, options, report, stop, secrets_pattern).run(jobs)


@contextmanager
def _work_directory(given: Path | None) -> Iterator[Path]:
    """Provide a directory that no other runner is using, and in which nothing is the user's own."""
    if not given:
        with tempfile.TemporaryDirectory(prefix="ravenna-run-", ignore_cleanup_errors=True) as temporary:
            yield Path(temporary).resolve()
        return
    given.mkdir(parents=True, exist_ok=True)
    if not (given / _LOCK_FILE).exists() and any(given.iterdir()):
        raise FailedPrecondition(
            f"{given} has other files, and a runner deletes what it finds; give a new one"
        )
    with (given / _LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPrecondition(f"another runner is using {given}; give each its own") from None
        yield given.resolve()


class _Runner:
    """The threads of a runner, and what they share."""

    def __init__(
        self,
        client: Client,
        store: Store,
        options: Options,
        report: Callable[[Report], None],
        stop: threading.Event,
        secrets_pattern: re.Pattern[str],
    ) -> None:
        self._client = client
        self._store = store
        self._options = options
        self._report = report
        self._stop = stop
        self._secrets_pattern = secrets_pattern
        self._holder = f"Running on {socket.gethostname()} ({secrets.token_hex(4)})"
        self._changed = threading.Condition()
        self._board = Board(self._holder)
        self._claims: dict[str, Claim] = {}  # by commit
        self._fatal_error: Exception | None = None

    def run(self, jobs: Sequence[Job]) -> None:
        """Start the threads, wait for the stop, and let the jobs wind up."""
        options = self._options
        token = self._client.whoami()
        if not (token.admin or token.checks):
            raise PermissionDenied(f"token {token.name} may not set statuses; make one with --checks")
        queues = self._read_queues()
        if not any(requires(queue, options.check) for queue in queues.queues):
            advice = "see ravenna protect --require"
            self._report(Report("note", f"no queue requires the check {options.check} yet; {advice}"))
        self._report(Report("ready", f"running {options.check} on the candidates of {options.name}"))
        self._start(partial(self._follow_queues, queues.change_tag))
        self._start(self._renew_claims)
        workers = [self._start(partial(self._work, job)) for job in jobs]
        # A signal's handler sets the event in this very thread, so it must not be inside the event's lock.
        while not self._stop.is_set():
            time.sleep(_TICK_SECONDS)
        with self._changed:
            for claim in self._claims.values():
                claim.stopped.set()
            self._changed.notify_all()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
        if self._fatal_error:
            raise self._fatal_error

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                if not self._stop.is_set():
                    self._fatal_error = error
                    self._stop.set()

        thread = threading.Thread(target=guarded, daemon=True)  # A request must not hold up the exit.
        thread.start()
        return thread

    def _read_queues(self, change_tag: str = "") -> Queues:
        """Bring the board up to date, and stop the testing of what is no longer on it."""
        options = self._options
        queues = self._client.queues(
            options.name, options.branch, entries_max=0, results_max=0, change_tag=change_tag
        )
        with self._changed:
            self._board.update(open_tasks(queues.queues, options.check), time.monotonic())
            for claim in self._claims.values():
                if claim.task.ref not in self._board.tasks:
                    claim.stopped.set()
            self._changed.notify_all()
        return queues

    def _follow_queues(self, change_tag: str) -> None:
        while not self._stop.is_set():
            try:
                change_tag = self._read_queues(change_tag).change_tag
            except (*_TOKEN_ERRORS, NotFound):
                raise
            except RavennaError as error:
                if change_tag:
                    self._report(Report("note", f"cannot read the queues, and will keep trying: {error}"))
                change_tag = ""
                self._stop.wait(_RECONNECT_SECONDS)
                with self._changed:
                    self._board.restart_clocks(time.monotonic())

    def _renew_claims(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            with self._changed:
                claims = list(self._claims.values())
            for claim in claims:
                if not claim.stopped.is_set():
                    with suppress(RavennaError):  # It is still due at the next tick.
                        claim.renew_if_due()

    def _work(self, job: Job) -> None:
        """Keep one job busy."""
        pause_seconds = _FAULT_PAUSE_SECONDS
        races_lost = 0
        while claim := self._next_claim(races_lost):
            try:
                fault = self._attempt(job, claim)
            finally:
                with self._changed:
                    del self._claims[claim.task.commit]
            races_lost = 0 if fault or claim.was_taken else races_lost + 1
            if fault:
                with self._changed:
                    self._board.postpone(claim.task, time.monotonic() + pause_seconds)
                self._tell(claim, "fault", fault)
                self._stop.wait(pause_seconds)
            pause_seconds = (
                min(2 * pause_seconds, _FAULT_PAUSE_SECONDS_MAX) if fault else _FAULT_PAUSE_SECONDS
            )

    def _next_claim(self, races_lost: int) -> Claim | None:
        """Wait for a candidate that is free, and keep this runner's other jobs off it. None is the stop."""
        options = self._options
        with self._changed:
            while not self._stop.is_set():
                free = self._board.free_tasks(self._claims, time.monotonic())
                if free:
                    task = random.choice(free[: choices_after(races_lost)])
                    claim = Claim(self._client, options.name, options.check, task, self._holder)
                    self._claims[task.commit] = claim
                    return claim
                races_lost = 0
                self._changed.wait(_TICK_SECONDS)
        return None

    def _attempt(self, job: Job, claim: Claim) -> str | None:
        """Claim a candidate, test it and report. Returns the fault that has prevented that, if any."""
        task = claim.task
        try:
            claim.take()
            with self._changed:
                self._board.mark_outdated(task, task.status_version)
                others = [other.commit for other in self._board.tasks.values()]
            if claim.was_taken:
                self._tell(claim, "started", f"{task.changes} change(s)")
                self._store.fetch(task.commit, others)
                self._deliver(claim, job.test(task, claim.stopped))
        except Stopped:
            is_shutdown = self._stop.is_set()
            if is_shutdown:
                self._release(claim, "the last one was stopped")
            self._tell(
                claim, "stopped", "the runner is stopping" if is_shutdown else "it is not needed any more"
            )
        except _TOKEN_ERRORS:
            raise
        except (RavennaError, OSError) as error:
            fault = self._without_secrets(str(error))
            self._release(claim, "the last one had a fault", fault)
            return fault
        return None

    def _deliver(self, claim: Claim, verdict: Verdict) -> None:
        """Report a result, for as long as it takes the server to come back."""
        while True:
            try:
                is_taken = claim.finish(
                    verdict.state, verdict.description, self._without_secrets(verdict.output)
                )
                break
            except _TOKEN_ERRORS:
                raise
            except RavennaError:
                if claim.stopped.wait(_RECONNECT_SECONDS):
                    raise Stopped from None
        if not is_taken:
            raise Stopped
        with self._changed:
            self._board.mark_outdated(claim.task, claim.version)
        self._tell(claim, verdict.state, verdict.description)

    def _release(self, claim: Claim, reason: str, details: str = "") -> None:
        with suppress(RavennaError):  # Then the claim goes stale, which only takes longer.
            claim.release(reason, details)

    def _without_secrets(self, text: str) -> str:
        return self._secrets_pattern.sub("[hidden]", text)

    def _tell(self, claim: Claim, event: str, description: str) -> None:
        self._report(Report(event, description, claim.task.ref, claim.task.commit))
