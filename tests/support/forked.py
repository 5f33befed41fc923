"""Start the `ravenna` command by forking a process that has imported its libraries already.

Importing them takes a server about a second of CPU, and a command half of that, which is more than most
tests take themselves. A forked process is still a real one, with its own environment, files, signals and exit
status. Whatever depends on how Python itself starts is run the ordinary way: see `can_fork`.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.reduction import DupFd

from tests.support import child_forker

_MODULES = ("ravenna", "tests.support.launch")
_READ_AT_STARTUP = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "GRPC_")  # prefixes of variables
_SET_BY_IMPORTS = ("GRPC_", "OPENBLAS_")  # See `ravenna/services/__init__.py`.
_PIPE_BYTES = 4096  # what a pipe surely holds with no reader

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["__main__", "tests.support.preload", __name__])


def can_fork(command, env, stdin=b""):
    """Whether `Process` and `run` would do just what `subprocess` does with this command."""
    words = [str(word) for word in command]
    is_ravenna = words[:2] == [sys.executable, "-m"] and words[2] in _MODULES
    starts_processes_by_multiprocessing = words[3:4] == ["bench"]
    return (
        is_ravenna
        and not starts_processes_by_multiprocessing
        and not any(name.startswith(_READ_AT_STARTUP) for name in env)
        and len(stdin or b"") <= _PIPE_BYTES
    )


def start(command, *, env, stdout, stderr, cwd=None):
    """Like `subprocess.Popen`, for a command whose output goes to open files."""
    if not can_fork(command, env):
        return subprocess.Popen(command, env=env, cwd=cwd, stdout=stdout, stderr=stderr)
    with open(os.devnull, "rb") as stdin:
        return Process(command, env, cwd, (stdin, stdout, stderr))


def run(command, *, env, cwd=None, stdin=b""):
    """Like `subprocess.run` with captured output. A `stdin` of None is /dev/null."""
    if not can_fork(command, env, stdin):
        source = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, **source)
    with ExitStack() as files:
        source = files.enter_context(_input_file(stdin))
        stdout = files.enter_context(tempfile.TemporaryFile())
        stderr = files.enter_context(tempfile.TemporaryFile())
        process = Process(command, env, cwd, (source, stdout, stderr))
        files.callback(process.kill)  # for a test that runs out of time
        status = process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def _input_file(content):
    if content is None:
        return open(os.devnull, "rb")
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(content)
    return open(reading, "rb")


class Process:
    """A forked command, with the part of `subprocess.Popen`'s interface that the tests use."""

    def __init__(self, command, env, cwd, standard_files):
        self.args = [os.fsdecode(word) for word in command]
        files = [_InheritedFile(file.fileno()) for file in standard_files]
        arguments = (self.args[2], self.args[3:], env, cwd or os.getcwd(), files)
        self._process = _context.Process(target=_run_module, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        """The exit status, or None while it runs."""
        return self._process.exitcode

    def poll(self):
        """Return `returncode`."""
        return self.returncode

    def wait(self, timeout=None):
        """Wait for it to exit, and return its status. Raises `subprocess.TimeoutExpired`."""
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        """Send a signal, unless it has exited."""
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        """Send SIGTERM."""
        self.send_signal(signal.SIGTERM)

    def kill(self):
        """Send SIGKILL."""
        self.send_signal(signal.SIGKILL)


class _InheritedFile:
    """A file descriptor that is passed to the child, which unpickles it as a descriptor of its own."""

    def __init__(self, descriptor):
        self._descriptor = descriptor

    def __reduce__(self):
        return _detach, (DupFd(self._descriptor),)


def _detach(duplicate):
    return duplicate.detach()


def _run_module(module, arguments, env, cwd, descriptors):
    """In the child: become what `python -m MODULE ARGUMENTS` would be."""
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    sys.stdin = open(0, errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    set_by_imports = {name: value for name, value in os.environ.items() if name.startswith(_SET_BY_IMPORTS)}
    os.environ.clear()
    os.environ.update(set_by_imports)
    os.environ.update({name: os.fsdecode(value) for name, value in env.items()})
    sys.executable = os.environ.pop(child_forker.VARIABLE, sys.executable)
    os.chdir(cwd)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")
