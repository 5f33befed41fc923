"""Test one candidate, and tell a failure of its changes from a fault of the runner.

Some endings can be either: a program was not found, a signal killed the command, or it says that the disk is
full. To call them all faults would let one change hold up the queue for ever, by deleting the test script.
So the command is then run on the branch itself. If it ends in such a way there too, the runner is at fault.
If not, the candidate gets a second run, and that one counts. A checkout that fails is judged in the same way.
"""

import shutil
import signal
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ravenna.errors import show
from ravenna.runner.board import Task
from ravenna.runner.checkout import Checkout, CheckoutFailed
from ravenna.runner.command import NOT_FOUND_STATUS, Exit, run_command
from ravenna.runner.local_git import RunnerFault
from ravenna.runner.store import Store
from ravenna.units import MIB

_FREE_BYTES_MIN = 16 * MIB  # With less, a failure is put down to the disk.
_FULL_DISK_ERRORS = ("no space left on device", "disk quota exceeded")
_OUTSIDE_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_DOUBTFUL_STATUSES = {
    125,  # Docker, `env` or `timeout` has itself failed.
    126,  # A program is there, and cannot be run.
    NOT_FOUND_STATUS,
    *(-number for number in _OUTSIDE_SIGNALS),
    *(128 + number for number in _OUTSIDE_SIGNALS),  # as a shell passes them on
}


class Verdict(NamedTuple):
    """The result of a check, as its status will have it."""

    state: str
    description: str
    output: str = ""


class Stopped(Exception):
    """The testing was called off, so it has no result."""


class Job:
    """Tests candidates one after another, in one checkout."""

    def __init__(
        self,
        checkout: Checkout,
        store: Store,
        command: Sequence[str],
        env: Mapping[str, str],
        timeout_seconds: float | None,
    ) -> None:
        self._checkout = checkout
        self._store = store
        self._command = command
        self._env = env
        self._timeout_seconds = timeout_seconds

    def test(self, task: Task, stopped: threading.Event) -> Verdict:
        """Run the command on a candidate. A fault raises a `RavennaError` or an `OSError`."""
        try:
            ending = self._run(task, task.commit, stopped)
        except CheckoutFailed:
            self._store.distrust()  # What was fetched may be damaged.
            if task.base:
                self._check_out(task.base)
            try:
                ending = self._run(task, task.commit, stopped)
            except CheckoutFailed as error:
                if _says_disk_is_full(str(error)):
                    raise
                return Verdict("failure", "it cannot be checked out", str(error))
        if is_doubtful(ending):
            # A branch that this landing is to create has no commit to compare with.
            control = self._run(task, task.base, stopped) if task.base else None
            if control and is_doubtful(control):
                last_line = show(control.output.strip().rpartition("\n")[2].encode())
                raise RunnerFault(f"on the branch itself too, {_describe(control)}: {last_line}")
            ending = self._run(task, task.commit, stopped)
        if _has_passed(ending):
            return Verdict("success", f"passed in {ending.seconds:.1f} s")
        return Verdict("failure", _describe(ending), ending.output)

    def _check_out(self, commit: str) -> None:
        self._store.fetch(commit)
        self._checkout.reset_to(commit)

    def _run(self, task: Task, commit: str, stopped: threading.Event) -> Exit:
        checkout = self._checkout
        self._check_out(commit)
        if stopped.is_set():
            raise Stopped
        env = {
            **self._env,
            "CI": "true",
            "HOME": str(checkout.home),
            "PWD": str(checkout.files),
            "TMPDIR": str(checkout.temporary),
            "RAVENNA_COMMIT": commit,
            "RAVENNA_BASE": task.base,
        }
        timeout_seconds = self._timeout_seconds or task.check_timeout_seconds
        ending = run_command(self._command, checkout.files, env, timeout_seconds, stopped)
        if stopped.is_set():
            raise Stopped
        if not _has_passed(ending) and shutil.disk_usage(self._store.objects).free < _FREE_BYTES_MIN:
            raise RunnerFault("the disk is full")
        return ending


def is_doubtful(ending: Exit) -> bool:
    """Whether a command has failed in a way that the machine may have caused."""
    if ending.timed_out or not ending.status:
        return False
    return ending.status in _DOUBTFUL_STATUSES or _says_disk_is_full(ending.output)


def _says_disk_is_full(output: str) -> bool:
    return any(text in output.lower() for text in _FULL_DISK_ERRORS)


def _has_passed(ending: Exit) -> bool:
    return not (ending.status or ending.timed_out)


def _describe(ending: Exit) -> str:
    if ending.timed_out:
        return f"the command timed out after {ending.seconds:.0f} s"
    if ending.status < 0:
        return f"the command was killed by signal {-ending.status}"
    return f"the command exited with status {ending.status}"
