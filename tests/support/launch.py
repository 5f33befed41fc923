"""Run a real server with other limits, or with a fault that a test can arm while it runs.

To arm one, write `ACTION POINT` to the file `fault` beside the data folder. At that point the server
removes the file, and then: kill = dies as by kill -9; full = sees a full disk; pause = makes the
file `paused`, and waits until that is gone.
"""

import asyncio
import errno
import json
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from ravenna import cli
from ravenna.blob import folder
from ravenna.services.frontend.http import Exchange
from ravenna.services.node import serve
from tests.support.memory import Intercepted

LIMITS, DATA = json.loads(sys.argv.pop(1)), Path(sys.argv[sys.argv.index("--data") + 1])
FAULT, PAUSED = DATA.parent / "fault", DATA.parent / "paused"


def reach(point):
    action, _, armed = FAULT.read_text().partition(" ") if FAULT.exists() else ("", "", "")
    if armed != point:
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
    async def at(self, point):
        if FAULT.exists():
            await asyncio.to_thread(reach, point)


def with_points(owner, name):
    inner = getattr(owner, name)

    def call(*args, **kwargs):
        reach(f"before {name}")
        result = inner(*args, **kwargs)
        reach(f"after {name}")
        return result

    setattr(owner, name, call)


async def respond(exchange, *args, inner=Exchange.respond):
    if exchange.method == "POST" and isinstance(args[2], bytes):
        reach("before answer")
    await inner(exchange, *args)


def serve_with_faults(settings, inner=serve.serve):
    def adapt(world):
        log_store = world.log_store if settings.etcd or settings.join else Faulty(world.log_store)
        return replace(world, blobs=Faulty(world.blobs), log_store=log_store, helpers=Faulty(world.helpers))

    inner(replace(settings, limits=settings.limits.replace(**LIMITS)), adapt)


for target in (folder, "sync_file"), (folder, "sync_folder"), (os, "link"), (Path, "mkdir"):
    with_points(*target)
Exchange.respond, serve.serve = respond, serve_with_faults
cli.main()
