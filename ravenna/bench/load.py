"""Run clients against the clock, in one process or several."""

import asyncio
import gc
import multiprocessing
import os
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from typing import NamedTuple

import uvloop

from ravenna.bench.agents import Agent, AgentConfig, Claims
from ravenna.bench.connection import FAULTS
from ravenna.bench.figures import Tally
from ravenna.bench.spool import Spool
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import Unavailable

_OPERATION_TIMEOUT_SECONDS = 120
# The timeout is moved on only this often. A timer for each operation would be a large part of its cost.
_RENEW_TIMEOUT_SECONDS = 1.0
_PREPARED_AT_ONCE = 8


class ScheduledAgent(NamedTuple):
    """An agent, and the schedule on which it works."""

    label: str  # of its group, whose clients share a tally
    agent_type: type[Agent]
    config: AgentConfig
    operations_max: int  # Zero means no bound.
    pause_seconds: float  # between the times at which its operations are due; zero for no pause
    first_due_seconds: float  # It spreads the clients of a group evenly over one pause.


class Measurement(NamedTuple):
    """What some clients did in one run."""

    tallies: dict[str, Tally]  # by label
    claims: Claims


def run(
    clients: Sequence[ScheduledAgent], seconds: float, processes: int, on_start: Callable[[], None]
) -> Measurement:
    """Run the clients for at most `seconds`, shared among so many processes.

    `on_start` is called as the clock starts, which is once every agent is prepared.
    """
    processes = min(processes, len(clients))
    if processes == 1:
        return _run_here(clients, seconds, on_start)

    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool, _ending_children():
        start = manager.Barrier(processes + 1)  # All clocks start together, and this process hears of it.

        def abort_if_failed(future: Future[Measurement]) -> None:
            if future.exception():
                start.abort()

        futures = [
            pool.submit(_run_here, clients[n::processes], seconds, start.wait) for n in range(processes)
        ]
        for future in futures:
            future.add_done_callback(abort_if_failed)
        with suppress(RuntimeError):  # The barrier is broken: a process has failed, and its result says how.
            start.wait()
            on_start()
        # The processes that only met the broken barrier come last, so that the true cause is raised.
        futures.sort(key=lambda future: isinstance(future.exception(), RuntimeError))
        return _merge([future.result() for future in futures])


def _merge(parts: Sequence[Measurement]) -> Measurement:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    claims = Claims()
    for part in parts:
        claims.add(part.claims)
        for label, tally in part.tallies.items():
            tallies[label].add(tally)
    return Measurement(dict(tallies), claims)


@contextmanager
def _ending_children() -> Iterator[None]:
    """End the child processes on a signal or a failure. The pool would wait for the end of their run."""
    try:
        yield
    except BaseException:
        for child in multiprocessing.active_children():
            child.terminate()
        raise


def _run_here(
    clients: Sequence[ScheduledAgent], seconds: float, on_start: Callable[[], object]
) -> Measurement:
    """Run clients in this process. The clock starts when `on_start` returns."""
    with suppress(ValueError, OSError):  # Each client needs a socket, and there may be thousands.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with closing(Spool(clients[0].config.scratch)) as spool:
        return uvloop.run(_drive_all(clients, spool, seconds, on_start))


async def _drive_all(
    clients: Sequence[ScheduledAgent], spool: Spool, seconds: float, on_start: Callable[[], object]
) -> Measurement:
    """Prepare an agent for each client, start the clock, and drive them all at once."""
    agents = [client.agent_type(client.config, spool) for client in clients]
    tallies = {client.label: Tally() for client in clients}
    try:
        await for_each(agents, lambda agent: agent.prepare(), _PREPARED_AT_ONCE)
    except FAULTS as fault:
        raise Unavailable(f"a client could not get ready: {fault}") from None
    spool.sync()
    gc.freeze()  # Otherwise the collector walks all that was prepared, again and again.

    on_start()
    start = time.perf_counter()
    cpu_before = _cpu_seconds()
    runs = [
        _drive(client, agent, tallies[client.label], start, seconds)
        for client, agent in zip(clients, agents, strict=True)
    ]
    await asyncio.gather(*runs)
    elapsed = time.perf_counter() - start
    for tally in tallies.values():
        tally.cores = (_cpu_seconds() - cpu_before) / elapsed

    claims = Claims()
    for client, agent in zip(clients, agents, strict=True):
        claims.add(agent.claims)
        tallies[client.label].pack_bytes += agent.pack_bytes
        tallies[client.label].built_late += agent.built_late
    return Measurement(tallies, claims)


def _cpu_seconds() -> float:
    """The CPU time of this process and of the children that have ended, such as git."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


async def _drive(client: ScheduledAgent, agent: Agent, tally: Tally, start: float, seconds: float) -> None:
    """Run one client's operations on its schedule, and note each in the tally.

    At a fixed rate, an operation's time runs from when it was due, so a stall counts for all that it held
    up. A client stops at its first failure, after which it cannot know where its ref is.
    """
    pause = client.pause_seconds

    def clock() -> float:
        return time.perf_counter() - start

    try:
        async with asyncio.timeout(None) as timeout:
            renewed = -_RENEW_TIMEOUT_SECONDS  # so long ago that the first operation sets the timeout
            for number in islice(count(), client.operations_max or None):
                due = client.first_due_seconds + number * pause if pause else clock()
                if due >= seconds:  # Wait out the run, so that rates are taken over all of it.
                    timeout.reschedule(None)
                    await asyncio.sleep(seconds - clock())
                    break
                if pause and due > clock():
                    timeout.reschedule(None)  # The pause may be longer than the timeout.
                    renewed = -_RENEW_TIMEOUT_SECONDS
                    await asyncio.sleep(due - clock())
                # Try the operation until it succeeds, or the time is up.
                while (now := clock()) < seconds:
                    if now >= renewed + _RENEW_TIMEOUT_SECONDS:
                        timeout.reschedule(asyncio.get_running_loop().time() + _OPERATION_TIMEOUT_SECONDS)
                        renewed = now
                    if await agent.step():
                        tally.record(due, max(clock(), due))  # A sleep may end a little early.
                        break
                    tally.retries += 1
                else:
                    if pause:
                        tally.unsent.append(clock() - due)
    except FAULTS as fault:
        tally.errors.append(str(fault) or repr(fault))
    tally.seconds = max(tally.seconds, clock())
    agent.connection.close()
