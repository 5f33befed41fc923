"""Run a real server with other limits, or with a fault that a test can arm while it runs.

Usage: `python -m tests.support.launch LIMITS_AS_JSON serve FLAGS`.

To arm a fault, write `ACTION POINT` to the file `fault` beside the data folder, as `Server.arm` does. At that
point the server removes the file and acts: `kill` dies as by kill -9, `full` sees a full disk, and `pause`
makes the file `paused` and waits until that is gone.

A point is "before" or "after" and the name of a call: any call of the blob store, the SQLite log store or the
helper processes, or one of the file operations at the end of this module. "before answer" comes just before
the whole response to a POST is sent.
"""

import asyncio
import errno
import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from ravenna import cli
from ravenna.blob import folder
from ravenna.services.frontend.http import Exchange
from ravenna.services.node import lifecycle, serve
from tests.support.memory import Intercepted

# The first argument is ours, and the rest are those of `ravenna`.
LIMITS = json.loads(sys.argv.pop(1))
DATA = Path(sys.argv[sys.argv.index("--data") + 1])
FAULT = DATA.parent / "fault"
PAUSED = DATA.parent / "paused"

_FAULT_LOCK = threading.Lock()  # Otherwise one thread could remove the file as another is about to read it.


def reach(point):
    """Carry out the armed fault, if it is for this point. A pause blocks the calling thread."""
    with _FAULT_LOCK:
        if not FAULT.exists():
            return
        action, _, armed_point = FAULT.read_text().partition(" ")
        if armed_point != point:
            return
        FAULT.unlink()
    if action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    PAUSED.touch()
    while PAUSED.exists():
        time.sleep(0.01)


class Faulty(Intercepted):
    """An object with a point before and after each of its async calls."""

    async def at(self, point):
        """Reach the point in a thread, so that a pause holds up only this call."""
        if FAULT.exists():
            await asyncio.to_thread(reach, point)


def with_points(owner, name):
    """Replace a plain function of a module or class with one that has a point before and after it."""
    inner = getattr(owner, name)

    def call(*args, **kwargs):
        reach(f"before {name}")
        result = inner(*args, **kwargs)
        reach(f"after {name}")
        return result

    setattr(owner, name, call)


async def respond(exchange, *args, inner=Exchange.respond):
    """Stand in for `Exchange.respond`, adding the point "before answer"."""
    if exchange.method == "POST" and isinstance(args[2], bytes):
        reach("before answer")
    await inner(exchange, *args)


def serve_with_faults(settings, inner=serve.serve):
    """Stand in for `serve`, with the test's limits and with points around the stores."""

    def adapt(world):
        log_store = world.log_store if settings.etcd or settings.join else Faulty(world.log_store)
        return replace(world, blobs=Faulty(world.blobs), log_store=log_store, helpers=Faulty(world.helpers))

    inner(replace(settings, limits=settings.limits.replace(**LIMITS)), adapt)


def start_check_on_real_log(log_store, *args, inner=lifecycle.StartCheck):
    """Stand in for `StartCheck`, which checks a log after a crash only if it knows that for SQLite's."""
    return inner(log_store.inner if isinstance(log_store, Faulty) else log_store, *args)


for target in (folder, "sync_file"), (folder, "sync_directory"), (os, "link"), (Path, "mkdir"):
    with_points(*target)
Exchange.respond = respond
lifecycle.StartCheck = start_check_on_real_log
serve.serve = serve_with_faults
cli.main()
