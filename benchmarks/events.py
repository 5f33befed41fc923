"""The recipe about many subscribers to one repository's events."""

import asyncio
import random
import re
import resource
import sys
import time
from array import array
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

import click
import grpc
import uvloop

from benchmarks.servers import Ravenna
from ravenna.bench.connection import Connection
from ravenna.bench.packs import ZERO, Pack
from ravenna.proto import events_pb2 as api

_NAME = "bench/watch"
_PUSHERS = 10
_EVENT = re.compile(rb'"version": (\d+)')


async def _by_sse(ours: Ravenna, version: int) -> AsyncIterator[list[int]]:
    """Subscribe by server-sent events, and yield the versions of the events after `version` as they come."""
    connection = Connection(ours.url("watch"))
    url = urlsplit(connection.bare_url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port, limit=2**24)
    try:
        writer.write(
            f"GET /{_NAME}/events HTTP/1.1\r\n{connection.headers}Last-Event-ID: {version}\r\n\r\n".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            return
        while size := int(await reader.readuntil(b"\n"), 16):  # The body is chunked.
            chunk = await reader.readexactly(size + 2)  # with its CRLF
            yield [int(digits) for digits in _EVENT.findall(chunk)]
    finally:
        writer.close()


async def _by_grpc(ours: Ravenna, version: int) -> AsyncIterator[list[int]]:
    """Like `_by_sse`, over gRPC."""
    # With its own pool, each subscriber has its own connection.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(ours.grpc_address, options) as channel:
        watch = channel.unary_stream(
            "/ravenna.v1.Events/Watch", api.WatchRequest.SerializeToString, api.EventBatch.FromString
        )
        metadata = [("authorization", f"Bearer {urlsplit(ours.url('watch')).password}")]
        async for batch in watch(api.WatchRequest(name=_NAME, from_version=version), metadata=metadata):
            yield [event.version for event in batch.events]


class _Subscriber:
    """Notes when each event arrives. It reconnects and resumes whenever its stream ends."""

    def __init__(self, version: int) -> None:
        self.version = version  # from which it resumes
        self.connected = False
        # These two have an item for each event.
        self.versions = array("Q")
        self.arrivals = array("d")

    async def follow(self, ours: Ravenna, protocol: str) -> None:
        subscribe = _by_sse if protocol == "sse" else _by_grpc
        while True:
            try:
                async with aclosing(subscribe(ours, self.version)) as stream:
                    async for versions in stream:
                        self.connected = True
                        if versions:
                            self.versions.extend(versions)
                            self.arrivals.extend([time.monotonic()] * len(versions))
                            self.version = versions[-1]
            except (OSError, EOFError, grpc.RpcError):
                pass
            await asyncio.sleep(random.uniform(0.2, 0.6))


async def _push(ours: Ravenna, number: int, per_second: float, seconds: int, sent: dict[str, float]) -> None:
    """Push to a new branch at a fixed rate. `sent` gets when each was due, so a stall counts as lag."""
    connection = Connection(ours.url("watch"))
    tip = ZERO
    began = time.monotonic() + random.random() / per_second
    ref = f"refs/heads/agent/{number}-{len(sent)}"
    for n in range(int(seconds * per_second)):
        due = began + n / per_second
        await asyncio.sleep(due - time.monotonic())
        pack = Pack()
        commit = pack.commit(pack.tree({b"file": pack.file(random.Random())}), tip, n)
        await connection.push(pack.request(ref, tip, commit))
        sent[commit] = due
        tip = commit
    connection.close()


async def _measure(ours: Ravenna, protocol: str, count: int, rate: int, seconds: int) -> None:
    """Push, kill and restart the server, push some more, and check what every subscriber got."""
    subscribers = [_Subscriber(version=1) for _ in range(count)]
    sent: dict[str, float] = {}  # when each acknowledged commit was due
    tasks = [asyncio.create_task(subscriber.follow(ours, protocol)) for subscriber in subscribers]

    async def push_for(seconds: int) -> None:
        await asyncio.gather(*(_push(ours, n, rate / _PUSHERS, seconds, sent) for n in range(_PUSHERS)))

    async def until(condition: Callable[[_Subscriber], bool]) -> None:
        async with asyncio.timeout(60):
            while not all(map(condition, subscribers)):
                await asyncio.sleep(0.1)

    await until(lambda subscriber: subscriber.connected)
    await push_for(seconds)
    ours.process.kill()  # with the last events still on their way
    killed = time.monotonic()
    before = len(sent)
    await asyncio.to_thread(ours.process.wait)
    await asyncio.to_thread(ours.start)
    await push_for(seconds // 3)
    await until(lambda subscriber: len(subscriber.versions) >= len(sent))
    for task in tasks:
        task.cancel()

    with ours.client() as client:
        events = list(client.history(_NAME))
    events.reverse()  # to oldest first
    expected = array("Q", [event.version for event in events])
    is_log_whole = {event.new for event in events} == sent.keys()
    if not is_log_whole or any(subscriber.versions != expected for subscriber in subscribers):
        sys.exit("a subscriber missed an event, or got one twice or out of order")
    dues = [sent[event.new] for event in events]
    _print_lags(f"{protocol}, steady", subscribers, dues, due_before=killed - 2)
    _print_lags(f"{protocol}, with the restart", subscribers, dues, due_before=float("inf"))
    print(f"{count} subscribers each got all {len(sent)} events in order, {len(sent) - before} after kill -9")


def _print_lags(label: str, subscribers: list[_Subscriber], dues: list[float], due_before: float) -> None:
    """Show how long after its push was due each event arrived, over all subscribers."""
    lags = []
    for subscriber in subscribers:
        lags += [at - due for at, due in zip(subscriber.arrivals, dues, strict=True) if due < due_before]
    lags.sort()
    middle = lags[len(lags) // 2]
    p99 = lags[len(lags) * 99 // 100]
    print(f"{label}: median lag {middle:.2f} s, p99 {p99:.2f} s, most {lags[-1]:.2f} s")


@click.command()
@click.option("--protocol", type=click.Choice(["sse", "grpc"]), default="sse")
@click.option("--subscribers", default=1000)
@click.option("--rate", default=100, help="Pushes a second.")
@click.option("--seconds", default=30)
@click.pass_obj
def watch(folder: Path, protocol: str, subscribers: int, rate: int, seconds: int) -> None:
    """Subscribers follow steady pushes, and resume after the server is killed."""
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))  # Each subscriber has a socket.
    with Ravenna(folder) as ours:
        ours.command("repo", "create", _NAME)
        uvloop.run(_measure(ours, protocol, subscribers, rate, seconds))
