"""The recipes about many agents, refs and repositories, and about one token that floods the server."""

import asyncio
import multiprocessing
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain, islice, product
from pathlib import Path
from statistics import median
from threading import Event

import click
import uvloop

from benchmarks.pushers import push_one_at_a_time
from benchmarks.servers import Ravenna, git, pushload, timed_git
from ravenna.bench import edits, packs
from ravenna.bench.agents import PROJECT
from ravenna.bench.connection import Connection
from ravenna.bench.packs import ZERO, Pack
from ravenna.bench.project import Project, check_out, generate_project
from ravenna.bench.spool import Spool
from ravenna.git import pktline

_BASE = packs.base()
_CREATORS = 32  # connections that create repositories at once
_FLOODERS = 128
_FLOOD_RATE_MAX = 6000  # for which pushes are built beforehand


def _send(url: str, *bodies: bytes) -> list[float]:
    """Send pushes one after another on one connection, and return the seconds that each took."""

    async def send() -> list[float]:
        connection = Connection(url)
        times = []
        for body in bodies:
            started = time.perf_counter()
            await connection.push(body)
            times.append(time.perf_counter() - started)
        connection.close()
        return times

    return uvloop.run(send())


def _push_of_many_refs(count: int) -> bytes:
    """One push that creates so many branches at the base commit."""
    names = [f"refs/heads/other/{n}" for n in range(count)]
    first_command, end, pack = Pack().request(names[0], ZERO, _BASE.commit).partition(b"0000PACK")
    other_commands = b"".join(pktline.encode(f"{ZERO} {_BASE.commit} {ref}".encode()) for ref in names[1:])
    return first_command + other_commands + end + pack


def _pushes(ref: str, count: int) -> list[bytes]:
    return list(islice(packs.pushes(ref), count))


@click.command()
@click.option("--rounds", default=3)
@click.option("--pushes", default=100_000, help="Of all agents together, in each run.")
@click.pass_obj
def fleet(folder: Path, rounds: int, pushes: int) -> None:
    """5,000 agents beside 128, each with its own branch and token."""
    ratios = []
    with Ravenna(folder) as ours:
        for n in range(rounds):
            rates = []
            for agents in 128, 5000:
                flags = "--clients", agents, "--pushes", max(pushes // agents, 1), "--seconds", 120
                result = pushload(ours.url(f"fleet{agents}-{n}"), *flags)
                rates.append(result["per_second"])
                print(f"{agents} agents: {rates[-1]:.0f} pushes/s, p99 {result['p99_ms']:.0f} ms")
            ratios.append(rates[1] / rates[0])
        print(f"ratio {median(ratios):.2f}, lowest {min(ratios):.2f}; peak {ours.peak_megabytes():.0f} MB")


@click.command()
@click.option("--rounds", default=60)
@click.pass_obj
def refs(folder: Path, rounds: int) -> None:
    """A scoped push, and a fetch of one branch, among 100,000 refs and among 100."""
    counts = (100, 100_000)
    times_ms = {}  # by operation, and then by the count of refs
    with Ravenna(folder) as ours:
        for count in counts:
            name = f"refs{count}"
            _send(ours.url(name), _BASE.request, _push_of_many_refs(count - 1))
            url = ours.url(name, *ours.tokens(name, ["refs/heads/own/*"]))
            for role in "writer", "reader":
                git("clone", "-q", "--single-branch", url, folder / f"{role}{count}")
        for n in range(rounds):
            for count in counts:
                writer = folder / f"writer{count}"
                reader = folder / f"reader{count}"
                (writer / "file").write_bytes(os.urandom(1024))
                git("-C", writer, "add", "file")
                git("-C", writer, "commit", "-qm", "change")
                url = git("-C", writer, "remote", "get-url", "origin").strip()
                measured = {
                    "git push": timed_git("-C", writer, "push", "-q", "origin", "HEAD:refs/heads/own/work"),
                    "git fetch": timed_git("-C", reader, "fetch", "-q", "origin", "own/work:refs/seen"),
                    # The first of the two also opens the connection, and creates the ref.
                    "a push with no git": _send(url, *_pushes(f"refs/heads/own/{n}", 2))[1],
                }
                for what, seconds in measured.items():
                    times_ms.setdefault(what, {}).setdefault(count, []).append(seconds * 1000)
    for what, by_count in times_ms.items():
        few, many = (median(by_count[count]) for count in counts)
        print(f"{what}: median {many:.1f} ms, with 100 refs {few:.1f} ms: {many / few:.2f} times")


@click.command()
@click.option("--repositories", default=10_000)
@click.pass_obj
def idle(folder: Path, repositories: int) -> None:
    """Start-up time and memory with many repositories, each of one commit, and with none."""

    def restarts(ours: Ravenna) -> tuple[float, float]:
        """Restart five times. Returns the median seconds to start, and the median megabytes soon after."""
        seconds = []
        megabytes = []
        for _ in range(5):
            ours.stop()
            started = time.perf_counter()
            ours.start()
            seconds.append(time.perf_counter() - started)
            time.sleep(5)
            megabytes.append(ours.megabytes())
        return median(seconds), median(megabytes)

    async def create(ours: Ravenna, first: int) -> None:
        pack = Pack()
        connection = Connection(ours.url(""))
        body = pack.request("refs/heads/main", ZERO, pack.commit(pack.tree({}), ZERO, 0))
        for n in range(first, repositories, _CREATORS):
            connection.path = f"/bench/idle{n}.git"
            await connection.push(body)
        connection.close()

    async def create_all(ours: Ravenna) -> None:
        await asyncio.gather(*(create(ours, first) for first in range(_CREATORS)))

    with Ravenna(folder) as ours:
        bare_seconds, bare_megabytes = restarts(ours)
        uvloop.run(create_all(ours))
        while ours.cores_used(20) > 0.1:  # Until each has been archived, and seen by a compactor.
            pass
        seconds, megabytes = restarts(ours)
    print(f"start-up {seconds:.2f} s, with none {bare_seconds:.2f} s: {seconds / bare_seconds:.2f} times")
    memory_ratio = megabytes / bare_megabytes
    print(f"memory {megabytes:.0f} MB, with none {bare_megabytes:.0f} MB: {memory_ratio:.2f} times")


def _flood(kind: str, url: str, project: Project, seconds: float, began: Event) -> float:
    """Flood a repository with "pushes" or "clones", and return how many it made in a second.

    It runs in a process of its own, and sets `began` once it has prepared.
    """
    spool = Spool(str(project.path.parent))

    def pusher(connection: Connection, number: int) -> Callable[[], Awaitable[None]]:
        unbuilt = edits.pushes(check_out(project), f"refs/heads/flood/{time.time():.0f}-{number}")
        prepared = spool.store(islice(unbuilt, int(seconds * _FLOOD_RATE_MAX / _FLOODERS)))
        requests = chain(prepared, unbuilt)
        return lambda: connection.push_like_git(next(requests))

    def cloner(reader: Connection, _: int) -> Callable[[], Awaitable[None]]:
        async def clone() -> None:
            await reader.fetch(await reader.poll())

        return clone

    async def repeat(connection: Connection, request: Callable[[], Awaitable[None]]) -> int:
        done = 0
        while time.time() < start + seconds:
            await request()
            done += 1
        connection.close()
        return done

    async def run() -> float:
        return sum(await asyncio.gather(*map(repeat, connections, senders))) / (time.time() - start)

    with closing(spool):
        try:
            connections = [Connection(url) for _ in range(_FLOODERS)]
            senders = list(map(pusher if kind == "pushes" else cloner, connections, range(_FLOODERS)))
            spool.sync()
        finally:
            began.set()  # also on a failure, or the recipe would wait for ever
        start = time.time()
        return uvloop.run(run())


@click.command()
@click.option("--seconds", default=15)
@click.option(
    "--kind", "kinds", type=click.Choice(["pushes", "clones"]), multiple=True, default=["pushes", "clones"]
)
@click.pass_obj
def flood(folder: Path, seconds: int, kinds: list[str]) -> None:
    """One token's pushes, while another floods its repository or a second one on 128 connections."""
    project = generate_project(folder / "project")
    for kind, target in product(kinds, ["same", "other"]):
        own = folder / f"{kind}-{target}"
        own.mkdir()
        with Ravenna(own) as ours, ProcessPoolExecutor(1) as pool, multiprocessing.Manager() as manager:
            for name in "same", "other":
                _send(ours.url(name), _BASE.request)
                project.upload(ours.url(name), PROJECT)
            flooder = ours.url(target, *ours.tokens(target, ["refs/heads/flood/*"]))
            victim = ours.url("same", *ours.tokens("same", ["refs/heads/victim/*"]))
            requests = edits.pushes(check_out(project), "refs/heads/victim/work")

            # Measure each side alone, and then both together.
            calm = push_one_at_a_time(victim, requests, seconds / 3).median_ms
            alone = pool.submit(_flood, kind, flooder, project, seconds, manager.Event()).result()
            began = manager.Event()
            flooding = pool.submit(_flood, kind, flooder, project, seconds, began)
            began.wait()
            time.sleep(1)
            middle, tail = push_one_at_a_time(victim, requests, seconds - 1)
            rate = flooding.result()
        print(
            f"{kind}, {target} repository: idle median {calm:.1f} ms; median {middle / calm:.1f} times that, "
            f"p99 {tail / calm:.1f} times; the flood {rate:.0f}/s, alone {alone:.0f}: {rate / alone:.2f}"
        )
