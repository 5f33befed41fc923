"""`ravenna serve`: prepare the process, open the stores, and run a node on them until a signal comes."""

import asyncio
import gc
import logging
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress

import uvloop

from ravenna import __version__
from ravenna.blob import check_shared_folder, open_store
from ravenna.git.process import GitProcess
from ravenna.layout import TOKEN_FILE, default_data_folder
from ravenna.packs.check import compiled
from ravenna.packs.helper import HelperProcesses
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.placement import FRONTEND, REPLICA
from ravenna.services.node import (
    backups,
    data_folder,
    disk_space,
    lifecycle,
    open_files,
    prefork,
)
from ravenna.services.node.heap import share_one_heap
from ravenna.services.node.logs import structured_logs
from ravenna.services.node.roles import Environment
from ravenna.services.node.settings import Settings
from ravenna.services.node.stores import open_log

log = logging.getLogger(__name__)

_THREADS = 16


def serve(
    settings: Settings, adapt: Callable[[Environment], Environment] = lambda unchanged: unchanged
) -> None:
    """Run a node until SIGTERM or SIGINT. `adapt` may wrap or replace any part of its environment."""
    options = settings.options
    with data_folder.locked(options.data):
        disk_space.adjust_ballast(options.data, settings.limits)  # If the disk is full, that makes room.
        admin_token = options.admin_token or data_folder.admin_token(options.data)
        _tune_process()
        etcd_password = settings.etcd.password if settings.etcd else ""
        secrets = [secret for secret in (admin_token, options.cluster_secret, etcd_password) if secret]
        with structured_logs(secrets):
            uvloop.run(_serve(settings, admin_token, adapt))


async def _serve(settings: Settings, admin_token: str, adapt: Callable[[Environment], Environment]) -> None:
    options = settings.options
    is_first_worker = settings.worker == 0
    stop = _stop_on_signals()
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_bind_http(settings))
        http_address = Address(options.listen.host, listener.getsockname()[1])
        grpc_address = _grpc_address(settings, http_address)
        environment = adapt(await _open_environment(settings, stack))
        node = await stack.enter_async_context(
            lifecycle.running(environment, settings, admin_token, listener, grpc_address)
        )
        if options.workers > 1 and is_first_worker:
            first = prefork.FirstWorker(
                settings=settings,
                admin_token=admin_token,
                http_address=http_address,
                cluster_address=node.address,
                local_address=node.grpc.own_address,
            )
            await stack.enter_async_context(prefork.others_running(first, environment.runtime))
            # The first worker stops last, and must not take new connections while it waits for the others.
            stack.callback(node.stop_accepting)

        scheme = "https" if settings.tls else "http"
        url = f"{scheme}://{http_address.reachable()}"
        data_folder.publish_url(options.data, url)
        gc.freeze()  # What exists by now lives as long as the process, so no collection need walk it.
        log.info(
            "serving",
            extra={
                "version": __version__,
                "roles": ",".join(settings.roles),
                "http": http_address,
                "grpc": node.grpc.address,
                "installation": node.identity.installation_id,
            },
        )
        if is_first_worker:
            _log_warnings(settings, [http_address, grpc_address])
            with suppress(OSError):  # No one need be reading stdout.
                greeting = _greeting(settings, url, node.grpc.address.reachable())
                warning = node.start_check.warning() if node.start_check else ""
                print(warning + greeting, flush=True)
        await _until_stopped_or_fenced(node, stop)
    log.info("stopped")


def _stop_on_signals() -> asyncio.Event:
    """Return an event that SIGTERM and SIGINT set."""
    stop = asyncio.Event()

    def on_signal(number: int) -> None:
        stop.set()
        if number == signal.SIGINT:  # A second Ctrl-C does not wait. Nothing acknowledged is lost.
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    return stop


async def _until_stopped_or_fenced(node: lifecycle.Node, stop: asyncio.Event) -> None:
    """Return once `stop` is set, or raise once a store has passed to another installation."""
    fenced = asyncio.create_task(node.until_fenced())
    stopped = asyncio.create_task(stop.wait())
    await asyncio.wait([fenced, stopped], return_when=asyncio.FIRST_COMPLETED)
    log.info("stopping")
    stopped.cancel()
    if fenced.done():
        fenced.result()
    else:
        fenced.cancel()


def _bind_http(settings: Settings) -> socket.socket:
    """Bind the HTTP port: alone, or so that the other workers can share it."""
    listen = settings.options.listen
    if settings.worker:
        return listen.bind_shared()
    exclusive = listen.bind("--listen")
    if settings.options.workers == 1:
        return exclusive
    # A shared bind would succeed beside another server's. The exclusive one has shown that there is none.
    with exclusive:
        port = exclusive.getsockname()[1]
    return Address(listen.host, port).bind_shared()


def _grpc_address(settings: Settings, http_address: Address) -> Address:
    options = settings.options
    if options.grpc_listen:
        return options.grpc_listen
    if options.listen.port == 0:  # HTTP took any port that was free, and the next one may not be.
        return Address(http_address.host, 0)
    return Address(http_address.host, http_address.port + 1)


def _log_warnings(settings: Settings, addresses: list[Address]) -> None:
    for event, fields in warnings(settings, addresses):
        log.warning(event, extra=fields)
    if _uses_slow_checker(settings):
        log.warning("the slow pack checker is in use", extra={"advice": compiled.SLOW_CHECKER_ADVICE})


def warnings(settings: Settings, addresses: list[Address]) -> list[tuple[str, dict[str, object]]]:
    """List what looks wrong with the settings of a node on these addresses, as log events and fields."""
    found: list[tuple[str, dict[str, object]]] = []
    for address in addresses:
        if not (settings.tls or address.is_loopback):
            advice = "tokens travel in the clear; give --tls-cert and --tls-key, or use a TLS proxy"
            found.append(("serving beyond loopback without TLS", {"address": address, "advice": advice}))
    for name in settings.misspelt_variables:
        found.append(("an environment variable is not a setting, and is ignored", {"variable": name}))
    in_cluster = settings.etcd or settings.join
    if in_cluster and FRONTEND in settings.roles and not settings.options.admin_token:
        found.append(
            ("this node has its own admin token; give every frontend the same RAVENNA_ADMIN_TOKEN", {})
        )
    return found


async def _open_environment(settings: Settings, stack: AsyncExitStack) -> Environment:
    """Find git, start the threads and open the stores. `stack` closes them."""
    limits = open_files.fit_limits(settings.limits, open_files.current_limit())
    if settings.tls:
        settings.tls.check()
    git = await GitProcess.find(limits)
    threads = stack.enter_context(closing(ThreadPool(_THREADS, "work")))
    runtime = Runtime(threads, limits)
    blobs = await stack.enter_async_context(open_store(settings.blob_url, runtime))
    if settings.etcd or settings.join:
        await check_shared_folder(settings.blob_url, runtime)
    log_store = None
    if not settings.join:
        log_store = await stack.enter_async_context(open_log(settings.etcd or settings.options.data, runtime))
        if not (settings.etcd or settings.options.blob):
            await backups.restore_if_backup(log_store, blobs, runtime)
    return Environment(runtime, log_store, blobs, git, HelperProcesses(limits))


def _tune_process() -> None:
    """Set the limits of the process and of the interpreter for a server with thousands of connections."""
    open_files.raise_limit()
    # A thread that syncs a file needs the interpreter between system calls, and by default waits
    # 5 ms for it each time that the event loop is busy.
    sys.setswitchinterval(0.0005)
    # Above what the requests of a busy moment hold, so that no collection walks through those in vain.
    gc.set_threshold(100_000, 10, 10)
    share_one_heap()


def _uses_slow_checker(settings: Settings) -> bool:
    return compiled.accept is None and REPLICA in settings.roles


def _greeting(settings: Settings, url: str, grpc_address: Address) -> str:
    """Write what a person who starts the server sees. It holds no token, since it can end up in a log."""
    data = settings.options.data
    status = f"Ravenna is serving {url} (gRPC on {grpc_address}), with its data in {data}"
    if _uses_slow_checker(settings):
        status += f"\n{compiled.SLOW_CHECKER_ADVICE}"
    if FRONTEND not in settings.roles:
        roles = ",".join(settings.roles)
        return f"{status}\nIts roles are {roles}; clients use a node with the frontend role."
    login = "ravenna login"
    if data != default_data_folder():
        login += f" --data {shlex.quote(str(data))}"
    demo = shlex.quote(f"{url}/me/demo.git")
    push = f"In any Git repository, run:\n\n    {login}\n    git push {demo} HEAD:refs/heads/main"
    token = "RAVENNA_ADMIN_TOKEN" if settings.options.admin_token else data / TOKEN_FILE
    console = f"The console is at {url}/ in a browser. Sign in with the token in {token}"
    return f"{status}\n\n{push}\n\nTo get it back:\n\n    git clone {demo}\n\n{console}\n"
