"""Have this many agents push at once to a server under `ulimit -n 1024`, and then push past idle connections.

No stall is given, since a full server makes the prober wait its turn like any other client.
"""

import resource
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

from benchmarks.growth.histories import make_history
from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna, finish_load, start_load, timed_git

SIZE = 200

_OPEN_FILES = 1024
_PUSHES_EACH = 3
_IDLE_CONNECTIONS_MIN = 500  # more than the server takes, so that both sizes have to wait


def run(trial: Trial) -> None:
    """Measure both jobs. Any push that fails ends the recipe."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with Ravenna(trial.folder, open_files=_OPEN_FILES) as ours:
        flags = ["--clients", trial.size, "--pushes", _PUSHES_EACH, "--seconds", 120]
        load = start_load(ours.url("agents"), *flags)
        started = time.perf_counter()
        load.wait_until_verifying()
        trial.count("agents", time.perf_counter() - started, "s")
        finish_load(load)

        source = trial.folder / "source.git"
        make_history(source, [{"file": "text"}])
        address = ("127.0.0.1", urlsplit(ours.url("")).port)
        with ExitStack() as idle:
            for _ in range(max(trial.size, _IDLE_CONNECTIONS_MIN)):
                idle.enter_context(socket.create_connection(address))
            seconds = timed_git("-C", source, "push", "-q", ours.url("crowded"), "main")
            trial.count("a push behind idle connections", seconds, "s")
