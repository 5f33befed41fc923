"""`ravenna serve`: make a one-machine node's world from its settings, and run until a signal."""

import asyncio
import gc
import logging
import resource
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import uvloop

from ravenna import __version__
from ravenna.blob import FolderStore
from ravenna.errors import InvalidArgument
from ravenna.git.process import GitProcess
from ravenna.layout import TOKEN_FILE
from ravenna.limits import Limits
from ravenna.packs.helper import HelperProcesses
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services import data_folder, node
from ravenna.services.address import Address
from ravenna.services.logs import structured_logs
from ravenna.services.node import World

log = logging.getLogger(__name__)

_THREADS = 16


@dataclass(frozen=True)
class Settings:
    data: Path
    listen: Address
    grpc_listen: Address | None = None
    blob_url: str | None = None
    admin_token: str | None = field(default=None, repr=False)
    compactors: int = 1
    limits: Limits = field(default_factory=Limits)


def serve(settings: Settings, adapt: Callable[[World], World] = lambda world: world) -> None:
    """`adapt` may wrap or replace any part of the node's world."""
    with data_folder.locked(settings.data):
        token = settings.admin_token or data_folder.admin_token(settings.data)
        _tune_process()
        with structured_logs([token]):
            uvloop.run(_serve(settings, token, adapt))


async def _serve(settings: Settings, token: str, adapt: Callable[[World], World]) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int) -> None:
        stop.set()
        if number == signal.SIGINT:  # A second Ctrl-C does not wait. Nothing acknowledged is lost.
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal, number)

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(settings.listen.bind("--listen"))
        address = Address(settings.listen.host, listener.getsockname()[1])
        grpc_address = settings.grpc_listen or Address(
            address.host, settings.listen.port and address.port + 1
        )
        world = adapt(await _open_world(settings, stack))
        running = await stack.enter_async_context(node.running(world, token, listener, grpc_address))
        data_folder.announce(settings.data, f"http://{address.reachable()}")
        gc.freeze()
        details = {"http": address, "grpc": running.grpc_address, "installation": running.installation_id}
        log.info("serving", extra={"version": __version__, **details})
        with suppress(OSError):
            print(_greeting(settings, address.reachable(), running.grpc_address.reachable()), flush=True)
        await stop.wait()
        log.info("stopping")
    log.info("stopped")


async def _open_world(settings: Settings, stack: AsyncExitStack) -> World:
    limits = settings.limits
    git = await GitProcess.find(limits)
    runtime = Runtime(stack.enter_context(closing(ThreadPool(_THREADS, "work"))), limits)
    blob_folder = _blob_folder(settings)
    blobs = FolderStore(blob_folder, runtime.threads)
    await blobs.open()
    log_store = SqliteLog(settings.data / "log.sqlite", stack.enter_context(closing(ThreadPool(1, "log"))))
    await log_store.open()
    stack.push_async_callback(log_store.close)
    return World(
        runtime,
        log_store,
        blobs,
        git,
        HelperProcesses(limits),
        settings.data / "cache",
        blob_folder,
        settings.compactors,
    )


def _blob_folder(settings: Settings) -> Path:
    if settings.blob_url is None:
        return settings.data / "blobs"
    url = urlsplit(settings.blob_url.strip())
    if url.scheme != "file" or url.netloc not in ("", "localhost") or not url.path.startswith("/"):
        raise InvalidArgument("--blob must be file:///PATH, with an absolute path")
    return Path(unquote(url.path))


def _tune_process() -> None:
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if files_max < 0 else files_max, files_max))
    # A thread that syncs a file needs the interpreter between system calls, and by default waits
    # 5 ms for it each time that the event loop is busy.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000, 10, 10)


def _greeting(settings: Settings, address: Address, grpc_address: Address) -> str:
    """The shell fills in the token, so that this text can end up in a log."""
    token_file = shlex.quote(str(settings.data / TOKEN_FILE))
    token = "$RAVENNA_ADMIN_TOKEN" if settings.admin_token else f"$(cat {token_file})"
    url = f'"http://admin:{token}@{address}/me/demo.git"'
    return (
        f"Ravenna is serving http://{address} (gRPC on {grpc_address}), with its data in {settings.data}\n\n"
        f"In any Git repository, run:\n\n    git push {url} HEAD\n\n"
        f"To get it back:\n\n    git clone {url}\n"
    )
