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

_NAME, _PUSHERS = "bench/watch", 10
_EVENT = re.compile(rb'"version": (\d+)')


async def _by_sse(ours: Ravenna, version: int) -> AsyncIterator[list[int]]:
    """The versions of the events, as they come."""
    connection = Connection(ours.url("watch"))
    url = urlsplit(connection.bare_url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port, limit=2**24)
    try:
        writer.write(
            f"GET /{_NAME}/events HTTP/1.1\r\n{connection.headers}Last-Event-ID: {version}\r\n\r\n".encode()
        )
        if (await reader.readuntil(b"\r\n\r\n"))[9:12] == b"200":
            while size := int(await reader.readuntil(b"\n"), 16):
                yield [*map(int, _EVENT.findall(await reader.readexactly(size + 2)))]
    finally:
        writer.close()


async def _by_grpc(ours: Ravenna, version: int) -> AsyncIterator[list[int]]:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(ours.grpc_address, options) as channel:
        watch = channel.unary_stream(
            "/ravenna.v1.Events/Watch", api.WatchRequest.SerializeToString, api.EventBatch.FromString
        )
        metadata = [("authorization", f"Bearer {urlsplit(ours.url('watch')).password}")]
        async for batch in watch(api.WatchRequest(name=_NAME, from_version=version), metadata=metadata):
            yield [event.version for event in batch.events]


class _Subscriber:
    def __init__(self, version: int) -> None:
        self.version, self.connected = version, False
        self.versions, self.arrivals = array("Q"), array("d")  # of each event

    async def follow(self, ours: Ravenna, protocol: str) -> None:
        while True:
            try:
                async with aclosing(
                    {"sse": _by_sse, "grpc": _by_grpc}[protocol](ours, self.version)
                ) as stream:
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
    """At a fixed rate. It notes when each push was due, so a stall counts as lag."""
    connection, tip, began = (
        Connection(ours.url("watch")),
        ZERO,
        time.monotonic() + random.random() / per_second,
    )
    ref = f"refs/heads/agent/{number}-{len(sent)}"
    for n in range(int(seconds * per_second)):
        await asyncio.sleep((due := began + n / per_second) - time.monotonic())
        pack = Pack()
        commit = pack.commit(pack.tree({b"file": pack.file(random.Random())}), tip, n)
        await connection.push(pack.request(ref, tip, commit))
        sent[tip := commit] = due
    connection.close()


async def _measure(ours: Ravenna, protocol: str, count: int, rate: int, seconds: int) -> None:
    subscribers, sent = [_Subscriber(1) for _ in range(count)], dict[str, float]()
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
    killed, before = time.monotonic(), len(sent)
    await asyncio.to_thread(lambda: (ours.process.wait(), ours.start()))
    await push_for(seconds // 3)
    await until(lambda subscriber: len(subscriber.versions) >= len(sent))
    for task in tasks:
        task.cancel()
    with ours.client() as client:
        events = [*client.history(_NAME)][::-1]
    expected = array("Q", [event.version for event in events])
    if {event.new for event in events} != sent.keys() or any(
        each.versions != expected for each in subscribers
    ):
        sys.exit("a subscriber missed an event, or got one twice or out of order")
    dues = [sent[event.new] for event in events]
    for what, wanted in ("steady", lambda due: due < killed - 2), ("with the restart", lambda _: True):
        lags = sorted(
            at - due
            for each in subscribers
            for at, due in zip(each.arrivals, dues, strict=True)
            if wanted(due)
        )
        middle, p99 = lags[len(lags) // 2], lags[len(lags) * 99 // 100]
        print(f"{protocol}, {what}: median lag {middle:.2f} s, p99 {p99:.2f} s, most {lags[-1]:.2f} s")
    print(f"{count} subscribers each got all {len(sent)} events in order, {len(sent) - before} after kill -9")


@click.command()
@click.option("--protocol", type=click.Choice(["sse", "grpc"]), default="sse")
@click.option("--subscribers", default=1000)
@click.option("--rate", default=100, help="Pushes a second.")
@click.option("--seconds", default=30)
@click.pass_obj
def watch(folder: Path, protocol: str, subscribers: int, rate: int, seconds: int) -> None:
    """Subscribers follow steady pushes, and resume after the server is killed."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Ravenna(folder) as ours:
        ours.command("repo", "create", _NAME)
        uvloop.run(_measure(ours, protocol, subscribers, rate, seconds))
