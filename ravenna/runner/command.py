"""Run the user's command in a process group of its own, and leave none of its processes behind."""

import os
import secrets
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ravenna.limits import QueueLimits
from ravenna.units import KIB

NOT_FOUND_STATUS = 127  # what a shell gives for a program that it cannot start

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 2.0  # after SIGTERM, in which such programs as sudo and docker end what they have started
_READ_BYTES = 64 * KIB
_LAST_READS_MAX = 16  # A process that has left the group may go on printing for ever.
_RUN_VARIABLE = "RAVENNA_RUN"
# It kills the group when its input closes, which happens even if the runner is killed outright.
_WATCHDOG = 'read -r line; kill -s KILL -- "-$0"'


class Exit(NamedTuple):
    """How a command has ended."""

    status: int  # negative for a signal
    output: str  # the end of its stdout and stderr together
    seconds: float
    timed_out: bool = False


def run_command(
    command: Sequence[str],
    directory: Path,
    env: Mapping[str, str],
    timeout_seconds: float,
    stopped: threading.Event,
) -> Exit:
    """Run a command until it ends, its time is up, or `stopped` is set."""
    started = time.monotonic()
    run_id = secrets.token_hex(16)
    try:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env={**env, _RUN_VARIABLE: run_id},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return Exit(NOT_FOUND_STATUS, f"cannot run {command[0]}: {error.strerror}", 0)

    with process:
        output = _Output(process)
        try:
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(process.pid)],
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            with watchdog:
                deadline = started + timeout_seconds
                has_ended = output.follow(until=lambda: stopped.is_set() or time.monotonic() > deadline)
                if not has_ended:
                    _signal_group(process.pid, signal.SIGTERM)
                    grace_deadline = time.monotonic() + _GRACE_SECONDS
                    output.follow(until=lambda: time.monotonic() > grace_deadline)
        finally:
            _signal_group(process.pid, signal.SIGKILL)
            _kill_daemons(run_id)
        text = output.finish()
    return Exit(process.returncode, text, time.monotonic() - started, timed_out=not has_ended)


class _Output:
    """Reads what a process prints, and keeps only the end."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self._process = process
        self._pipe = process.stdout.fileno()
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)
        self._end = b""

    def follow(self, until: Callable[[], bool]) -> bool:
        """Read until the process ends, and return True, or until a condition holds."""
        # The end of the output proves nothing: a child may keep the pipe open, or the process close it.
        while self._process.poll() is None:
            if until():
                return False
            if self._poller.poll(_POLL_SECONDS * 1000) and not self._read():
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
        return True

    def finish(self) -> str:
        """Read what is left in the pipe, and return the end of the output."""
        for _ in range(_LAST_READS_MAX):
            if not (self._poller.poll(0) and self._read()):
                break
        return self._end.decode(errors="replace")

    def _read(self) -> bool:
        data = os.read(self._pipe, _READ_BYTES)
        self._end = (self._end + data)[-QueueLimits.status_output_bytes_max :]
        return bool(data)


def _kill_daemons(run_id: str) -> None:
    """Kill the processes that have left a run's group. On Linux, their environment shows them."""
    mark = f"{_RUN_VARIABLE}={run_id}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            if mark in (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
