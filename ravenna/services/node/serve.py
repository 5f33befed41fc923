"""`ravenna serve`: make a node's world from its settings, and run until a signal."""

import asyncio
import gc
import logging
import resource
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace

import uvloop

from ravenna import __version__
from ravenna.blob import open_store
from ravenna.git.process import GitProcess
from ravenna.layout import default_data_folder
from ravenna.packs import compiled
from ravenna.packs.helper import HelperProcesses
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import FRONTEND, REPLICA
from ravenna.services.node import data_folder, lifecycle, prefork
from ravenna.services.node.heap import share_one_heap
from ravenna.services.node.logs import structured_logs
from ravenna.services.node.roles import Environment
from ravenna.services.node.settings import Settings
from ravenna.services.node.stores import open_log

log = logging.getLogger(__name__)

_THREADS = 16


def serve(settings: Settings, adapt: Callable[[Environment], Environment] = lambda world: world) -> None:
    """`adapt` may wrap or replace any part of the node's world."""
    with data_folder.locked(settings.data):
        token = settings.admin_token or data_folder.admin_token(settings.data)
        _tune_process()
        secrets = token, settings.cluster_secret, settings.etcd and settings.etcd.password
        with structured_logs([secret for secret in secrets if secret]):
            uvloop.run(_serve(settings, token, adapt))


async def _serve(settings: Settings, token: str, adapt: Callable[[Environment], Environment]) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int) -> None:
        stop.set()
        if number == signal.SIGINT:  # A second Ctrl-C does not wait. Nothing acknowledged is lost.
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal, number)

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_bind(settings))
        address = Address(settings.listen.host, listener.getsockname()[1])
        grpc_address = settings.grpc_listen or Address(
            address.host, settings.listen.port and address.port + 1
        )
        world = adapt(await _open_world(settings, stack))
        running = await stack.enter_async_context(
            lifecycle.running(world, settings, token, listener, grpc_address)
        )
        if settings.workers > 1 and not settings.worker:
            first = prefork.FirstWorker(
                replace(settings, listen=address), token, running.address, running.grpc.own_address
            )
            await stack.enter_async_context(prefork.others_running(first, world.runtime))
            stack.callback(running.stop_accepting)
        url = f"{'https' if settings.tls else 'http'}://{address.reachable()}"
        data_folder.announce(settings.data, url)
        gc.freeze()
        details = {
            "http": address,
            "grpc": running.grpc.address,
            "installation": running.identity.installation_id,
        }
        log.info("serving", extra={"version": __version__, "roles": ",".join(settings.roles), **details})
        if not settings.worker:
            for event, extra in warnings(settings, [address, grpc_address]):
                log.warning(event, extra=extra)
            if _checks_slowly(settings):
                log.warning("the slow pack checker is in use", extra={"advice": compiled.SLOW_CHECKER_ADVICE})
            with suppress(OSError):
                print(_greeting(settings, url, running.grpc.address.reachable()), flush=True)
        fenced, stopped = asyncio.create_task(running.until_fenced()), asyncio.create_task(stop.wait())
        await asyncio.wait([fenced, stopped], return_when=asyncio.FIRST_COMPLETED)
        log.info("stopping")
        stopped.cancel()
        if not fenced.cancel():
            fenced.result()
    log.info("stopped")


def _bind(settings: Settings) -> socket.socket:
    if settings.worker:
        return settings.listen.bind_shared()
    alone = settings.listen.bind("--listen")
    if settings.workers == 1:
        return alone
    with alone:  # It has shown that the port is no one else's.
        port = alone.getsockname()[1]
    return Address(settings.listen.host, port).bind_shared()


def warnings(settings: Settings, addresses: list[Address]) -> list[tuple[str, dict[str, object]]]:
    found: list[tuple[str, dict[str, object]]] = []
    for address in addresses:
        if not (settings.tls or address.is_loopback):
            advice = "tokens travel in the clear; give --tls-cert and --tls-key, or use a TLS proxy"
            found.append(("serving beyond loopback without TLS", {"address": address, "advice": advice}))
    for name in settings.unread_variables:
        found.append(("an environment variable is not a setting, and is ignored", {"variable": name}))
    if (settings.etcd or settings.join) and FRONTEND in settings.roles and not settings.admin_token:
        found.append(
            ("this node has its own admin token; give every frontend the same RAVENNA_ADMIN_TOKEN", {})
        )
    return found


async def _open_world(settings: Settings, stack: AsyncExitStack) -> Environment:
    limits = settings.limits
    if settings.tls:
        settings.tls.check()
    git = await GitProcess.find(limits)
    runtime = Runtime(stack.enter_context(closing(ThreadPool(_THREADS, "work"))), limits)
    blobs = await stack.enter_async_context(open_store(settings.blob_url, runtime))
    log_store = (
        None
        if settings.join
        else await stack.enter_async_context(open_log(settings.etcd or settings.data, runtime))
    )
    return Environment(runtime, log_store, blobs, git, HelperProcesses(limits))


def _tune_process() -> None:
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if files_max < 0 else files_max, files_max))
    # A thread that syncs a file needs the interpreter between system calls, and by default waits
    # 5 ms for it each time that the event loop is busy.
    sys.setswitchinterval(0.0005)
    # Above what the requests of a busy moment hold, so that no collection walks through those in vain.
    gc.set_threshold(100_000, 10, 10)
    share_one_heap()


def _checks_slowly(settings: Settings) -> bool:
    return compiled.accept is None and REPLICA in settings.roles


def _greeting(settings: Settings, url: str, grpc_address: Address) -> str:
    """It holds no token, since this text can end up in a log."""
    first = f"Ravenna is serving {url} (gRPC on {grpc_address}), with its data in {settings.data}"
    if _checks_slowly(settings):
        first += f"\n{compiled.SLOW_CHECKER_ADVICE}"
    if FRONTEND not in settings.roles:
        return (
            f"{first}\nIts roles are {','.join(settings.roles)}; clients use a node with the frontend role."
        )
    login = "ravenna login"
    if settings.data != default_data_folder():
        login += f" --data {shlex.quote(str(settings.data))}"
    demo = shlex.quote(f"{url}/me/demo.git")
    push = f"In any Git repository, run:\n\n    {login}\n    git push {demo} HEAD"
    return f"{first}\n\n{push}\n\nTo get it back:\n\n    git clone {demo}\n"
