"""Run a real server with other limits, or with a fault that a test can arm while it runs.

To arm one, write `ACTION POINT` to the file `fault` beside the data folder. At that point the server
removes the file, and then: kill = dies as by kill -9; full = sees a full disk; pause = makes the
file `paused`, and waits until that is gone.
"""

import asyncio
import dataclasses
import errno
import json
import os
import signal
import sys
import time
from pathlib import Path

from ravenna.blob import folder
from ravenna.limits import Limits
from ravenna.services.address import Address
from ravenna.services.http import Exchange
from ravenna.services.serve import Settings, serve
from tests.support.memory import Intercepted

DATA, LIMITS = Path(sys.argv[1]), Limits(**json.loads(sys.argv[2]))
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


for target in (folder, "sync_file"), (folder, "sync_folder"), (os, "link"), (Path, "mkdir"):
    with_points(*target)
Exchange.respond = respond
serve(
    Settings(
        DATA, Address.parse(sys.argv[3]), Address("127.0.0.1", 0), compactors=int(sys.argv[4]), limits=LIMITS
    ),
    lambda world: dataclasses.replace(
        world, blobs=Faulty(world.blobs), log_store=Faulty(world.log_store), helpers=Faulty(world.helpers)
    ),
)
