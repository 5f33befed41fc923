"""Run clients against the clock, in one process or several."""

import asyncio
import gc
import multiprocessing
import os
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from typing import NamedTuple

import uvloop

from ravenna.bench.agents import Agent, Claims, Orders
from ravenna.bench.connection import FAULTS
from ravenna.bench.figures import Tally
from ravenna.bench.spool import Spool
from ravenna.concurrency.fan_out import each
from ravenna.errors import Unavailable

_OPERATION_SECONDS = 120
_RENEW_TIMEOUT_SECONDS = 1.0  # A timer for each operation would be a large part of its cost.
_PREPARED_AT_ONCE = 8


class Client(NamedTuple):
    """An agent, and the schedule on which it works."""

    label: str
    kind: type[Agent]
    orders: Orders
    operations_max: int  # or zero
    pause_seconds: float  # between the times at which its operations are due; zero for none at all
    first_due_seconds: float


Measured = tuple[dict[str, Tally], Claims]


def run(clients: Sequence[Client], seconds: float, processes: int, began: Callable[[], None]) -> Measured:
    if (processes := min(processes, len(clients))) == 1:
        return _run_share(clients, seconds, began)
    context, tallies, claims = multiprocessing.get_context("spawn"), defaultdict[str, Tally](Tally), Claims()
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool, _ending_children():
        start = manager.Barrier(processes + 1)
        shares = [
            pool.submit(_run_share, clients[n::processes], seconds, start.wait) for n in range(processes)
        ]
        for share in shares:
            share.add_done_callback(lambda done: start.abort() if done.exception() else None)
        with suppress(RuntimeError):  # A process has failed, and its result says how.
            start.wait()
            began()
        for share in sorted(shares, key=lambda share: isinstance(share.exception(), RuntimeError)):
            some, claimed = share.result()
            claims.add(claimed)
            for label, tally in some.items():
                tallies[label].add(tally)
    return dict(tallies), claims


@contextmanager
def _ending_children() -> Iterator[None]:
    """On a signal or a failure. The pool would wait for the end of their run."""
    try:
        yield
    except BaseException:
        for child in multiprocessing.active_children():
            child.terminate()
        raise


def _run_share(clients: Sequence[Client], seconds: float, begin: Callable[[], object]) -> Measured:
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with closing(Spool(clients[0].orders.scratch)) as spool:
        return uvloop.run(_drive_all(clients, spool, seconds, begin))


async def _drive_all(
    clients: Sequence[Client], spool: Spool, seconds: float, begin: Callable[[], object]
) -> Measured:
    agents = [client.kind(client.orders, spool) for client in clients]
    tallies = {client.label: Tally() for client in clients}
    try:
        await each(agents, lambda agent: agent.prepare(), _PREPARED_AT_ONCE)
    except FAULTS as fault:
        raise Unavailable(f"a client could not get ready: {fault}") from None
    spool.sync()
    gc.freeze()  # Otherwise the collector walks all that was prepared, again and again.
    begin()
    start, cpu, claims = time.perf_counter(), sum(os.times()[:4]), Claims()
    await asyncio.gather(
        *(
            _drive(c, agent, tallies[c.label], start, seconds)
            for c, agent in zip(clients, agents, strict=True)
        )
    )
    elapsed = time.perf_counter() - start
    for tally in tallies.values():
        tally.cores = (sum(os.times()[:4]) - cpu) / elapsed
    for client, agent in zip(clients, agents, strict=True):
        claims.add(agent.claims)
        tallies[client.label].pack_bytes += agent.pack_bytes
        tallies[client.label].built_late += agent.built_late
    return tallies, claims


async def _drive(client: Client, agent: Agent, tally: Tally, start: float, seconds: float) -> None:
    """At a fixed rate, an operation's time runs from when it was due, so a stall counts for all that it held
    up. A client stops at its first failure, after which it cannot know where its ref is."""

    pause = client.pause_seconds

    def clock() -> float:
        return time.perf_counter() - start

    try:
        async with asyncio.timeout(None) as timeout:
            renewed = -_RENEW_TIMEOUT_SECONDS
            for number in islice(count(), client.operations_max or None):
                due = client.first_due_seconds + number * pause if pause else clock()
                if due >= seconds:
                    timeout.reschedule(None)
                    await asyncio.sleep(seconds - clock())
                    break
                if pause and due > clock():
                    timeout.reschedule(None)
                    renewed = -_RENEW_TIMEOUT_SECONDS
                    await asyncio.sleep(due - clock())
                while (now := clock()) < seconds:
                    if now >= renewed + _RENEW_TIMEOUT_SECONDS:
                        timeout.reschedule(asyncio.get_running_loop().time() + _OPERATION_SECONDS)
                        renewed = now
                    if await agent.step():
                        tally.note(due, max(clock(), due))
                        break
                    tally.retries += 1
                else:
                    if pause:
                        tally.unsent.append(clock() - due)
    except FAULTS as fault:
        tally.errors.append(str(fault) or repr(fault))
    tally.seconds = max(tally.seconds, clock())
    agent.connection.close()
