"""Fork a server's Python children, its compactors and helpers, from a process that has done their imports.

A server starts `sys.executable -P -m MODULE` for each maintenance job and each large push, and the imports
take half a second of CPU: far more than most such jobs do in a test. So a server that forked.py starts has
the program in child_proxy.py for its `sys.executable`. That passes its arguments, environment and standard
files to the forker, whose fork does the work, and then waits and exits as the fork did.

The proxy is the server's real child, so the server waits for it and kills it as ever, and a test sees it if
it is left behind. The kernel kills the fork when its proxy goes. But a SIGSTOP of the proxy does not reach
the fork, and the fork's sockets are not the proxy's. For tests that need either, see `Server`'s
`fork_children`.
"""

import fcntl
import marshal
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "TEST_PYTHON_PROXY"  # in a server's environment: the path of the proxy

_REQUEST_BYTES_MAX = 2**16


@contextmanager
def running(env):
    """Run a forker, and give the variables that make a server use it. None are given except on Linux."""
    if sys.platform != "linux":
        yield {}
        return
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(type=socket.SOCK_SEQPACKET, family=socket.AF_UNIX) as listener,
    ):
        proxy = Path(directory, "python")
        source = Path(__file__).with_name("child_proxy.py").read_text()
        proxy.write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{source}")
        proxy.chmod(0o755)
        listener.bind(f"{proxy}.socket")
        listener.listen(128)
        command = [sys.executable, "-m", __name__]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=env, stdin=listener) as forker:
            try:
                yield {VARIABLE: str(proxy)}
            finally:
                forker.kill()


def _serve():
    """Fork for each proxy that connects to the listener on stdin, until the test process has gone."""
    import tests.support.preload  # noqa: F401

    # runpy warns of running a module that is imported already, which here is the point.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="runpy")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the forks.
    parent = os.getppid()
    listener = socket.socket(fileno=os.dup(0))
    listener.settimeout(1)
    while os.getppid() == parent:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        with connection:
            if os.fork() == 0:
                try:
                    listener.close()
                    connection.send(bytes([_run_child(connection)]))
                finally:
                    os._exit(0)


def _run_child(connection):
    """In the fork: become the process that the proxy was started as, and return its exit status."""
    request, descriptors, _, _ = socket.recv_fds(connection, _REQUEST_BYTES_MAX, 3)
    proxy, module, env, cwd, niceness = marshal.loads(request)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    _die_with_peer(connection)
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environb.update(env)
    os.chdir(cwd)
    os.nice(max(0, niceness - os.nice(0)))
    sys.executable = proxy  # for a compactor's own helpers
    try:
        runpy.run_module(module, run_name="__main__")
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _die_with_peer(connection):
    """Have the kernel send this process group SIGKILL at the next event on a socket, which is its closing."""
    fcntl.fcntl(connection, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    connection.send(b"started")  # This fails if it has closed already.


if __name__ == "__main__":
    _serve()
