"""The recipes about fetches, and about a replica with an empty cache."""

import asyncio
import itertools
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import uvloop

from benchmarks.servers import (
    Ravenna,
    Stock,
    finish_load,
    git,
    history_option,
    pushload,
    start_load,
    stock_git,
)
from ravenna.bench.connection import Connection
from ravenna.bench.packs import Pack
from ravenna.git.hashes import TREE
from tests.support.clouds import Minio
from tests.support.network import Network

_MAIN = "refs/heads/main"
_POLLED = "refs/heads/polled"
_READERS = 16
_history = click.argument("repository", type=click.Path(exists=True, path_type=Path))


class Figures(NamedTuple):
    """The rate and the latency of one operation, over all readers."""

    per_second: float
    median_ms: float


class Sides(NamedTuple):
    """What tells a measurement which server to use: mostly, the URL of a repository on it."""

    stock: str
    ours: str


async def repeat(url: str, read: Callable[[Connection], Awaitable[object]], seconds: float) -> Figures:
    """Have every reader call `read` without a break, until the time is up or it raises `IndexError`."""
    times = []
    began = time.perf_counter()

    async def run(reader: Connection) -> None:
        with closing(reader), suppress(IndexError):
            while (sent := time.perf_counter()) < began + seconds:
                await read(reader)
                times.append(time.perf_counter() - sent)

    await asyncio.gather(*(run(Connection(url)) for _ in range(_READERS)))
    return Figures(len(times) / (time.perf_counter() - began), median(times) * 1000)


def _count(repository: Path, *revisions: str) -> int:
    """How many objects the revisions reach."""
    return int(git("-C", repository, "rev-list", "--objects", "--count", *revisions))


def _copy(repository: Path, ours: Ravenna, stock: Stock, name: str, *refspecs: str) -> Sides:
    """Push a repository to both servers, and have each repack it. Returns the two URLs."""
    urls = Sides(stock.url(name), ours.url(name))
    for url in urls:
        git("-C", repository, "push", "-q", url, *refspecs)
    git("-C", stock.path(name), "repack", "-adbq")
    ours.command("compact", f"bench/{name}")
    return urls


def _compare(what: str, rounds: int, measure: Callable[[str], Figures], sides: Sides) -> None:
    """Measure the two servers in turn, for so many rounds, and print their rates."""
    theirs = []
    rates = []
    for _ in range(rounds):
        theirs.append(measure(sides.stock).per_second)
        rates.append(measure(sides.ours).per_second)
    ratios = [rate / base for rate, base in zip(rates, theirs, strict=True)]
    print(
        f"{what}: {min(rates):.1f} to {max(rates):.1f} a second, stock {min(theirs):.1f} to "
        f"{max(theirs):.1f}: {median(ratios):.1f} times, lowest {min(ratios):.1f}"
    )


def _cloning(objects: int, *arguments: str) -> Callable[[Connection], Awaitable[None]]:
    """An operation that clones HEAD, and checks that the pack has at least so many objects."""

    async def clone(reader: Connection) -> None:
        await reader.fetch(await reader.poll(), *arguments, objects_min=objects)

    return clone


def _clones_of(repository: Path) -> dict[str, Callable[[Connection], Awaitable[None]]]:
    """A shallow clone and a whole one of the repository's HEAD, by label."""
    return {
        "depth-1 clone": _cloning(_count(repository, "--no-walk", "HEAD"), "deepen 1"),
        "clone": _cloning(_count(repository, "HEAD")),
    }


@click.command()
@_history
@click.option("--rounds", default=3)
@click.option("--seconds", default=10)
@click.pass_obj
def reads(folder: Path, repository: Path, rounds: int, seconds: int) -> None:
    """Polls, depth-1 clones and whole clones of a real REPOSITORY's default branch."""
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        urls = _copy(repository, ours, stock, "reads", f"HEAD:{_MAIN}")
        print(f"{_count(repository, 'HEAD')} objects")
        operations = {"poll": Connection.poll, **_clones_of(repository)}
        for what, read in operations.items():
            _compare(what, rounds, lambda url, read=read: uvloop.run(repeat(url, read, seconds)), urls)


@click.command()
@click.option("--rounds", default=3)
@click.option("--seconds", default=10)
@click.option("--pushes", default=400, help="Of each of the 128 agents that fill the repository.")
@history_option
@click.pass_obj
def steps(folder: Path, rounds: int, seconds: int, pushes: int, history: tuple) -> None:
    """Fetches of one commit, no two alike, from the repository that git-like pushes leave."""
    mirror = folder / "mirror"
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        pushload(ours.url("steps"), "--pushes", pushes, "--seconds", 600, *history)
        git("clone", "-q", "--mirror", ours.url("steps"), mirror)
        urls = Sides(stock.url("steps"), ours.url("steps"))
        git("-C", mirror, "push", "-q", urls.stock, "refs/*:refs/*")
        git("-C", stock.path("steps"), "repack", "-adbq")
        rows = git("-C", mirror, "rev-list", "--parents", "--branches=agent", "^main").splitlines()

        def measure(url: str) -> Figures:
            async def step(reader: Connection) -> None:
                commit, parent = pending.pop().split()
                await reader.poll()
                await reader.fetch(commit, f"have {parent}", "thin-pack", objects_min=3)

            # No round repeats another's fetches, which Ravenna would answer from its cache.
            pending = next(unfetched) if url == urls.ours else list(rows)
            return uvloop.run(repeat(url, step, seconds))

        def measure_cold(url: str) -> Figures:
            if url == urls.ours:
                ours.restart_cold()
            return measure(url)

        random.Random(1).shuffle(rows)
        unfetched = (rows[n::rounds] for n in itertools.cycle(range(rounds)))
        _compare("as the pushes left it", rounds, measure, urls)
        ours.command("compact", "bench/steps")
        _compare("compacted, from an empty cache", rounds, measure_cold, urls)


class _Branch:
    """Pushes one new file after another to a branch that is at the clone's HEAD."""

    def __init__(self, url: str, clone: Path, ref: str = _MAIN) -> None:
        self.tip = git("-C", clone, "rev-parse", "HEAD").strip()
        self.depths = {self.tip: 0}  # for each commit, how many pushes lead up to it
        self._root = subprocess.check_output(["git", "-C", clone, "cat-file", "tree", "HEAD"])
        self._url = url
        self._ref = ref

    async def move(self, per_second: int) -> None:
        """Push at a fixed rate, until cancelled."""
        connection = Connection(self._url)
        began = time.monotonic()
        try:
            for count in itertools.count(1):
                pack = Pack()
                depth = self.depths[self.tip] + 1
                # The name sorts after the usual ones, so its entry can be appended to the tree.
                entry = b"%s ~last\0%s" % pack.file(random.Random(depth))
                commit = pack.commit(pack.add(TREE, self._root + entry), self.tip, 10**8 + depth)
                self.depths[commit] = depth  # A poll may see it before the push has returned.
                await connection.push(pack.request(self._ref, self.tip, commit))
                self.tip = commit
                await asyncio.sleep(began + count / per_second - time.monotonic())
        finally:
            connection.close()

    async def poll(self, reader: Connection) -> None:
        """Poll the branch, and exit if that shows it behind a push that was already acknowledged."""
        acknowledged = self.depths[self.tip]
        if self.depths[await reader.poll(self._ref)] < acknowledged:
            sys.exit("a poll missed a push that had been acknowledged")

    async def beside(self, reading: Awaitable[Figures]) -> Figures:
        """Await a measurement while the branch moves ten times a second."""
        moving = asyncio.create_task(self.move(10))
        try:
            return await reading
        finally:
            moving.cancel()


@click.command()
@_history
@click.option("--rounds", default=3)
@click.option("--seconds", default=10)
@click.pass_obj
def moving(folder: Path, repository: Path, rounds: int, seconds: int) -> None:
    """Clones of a real REPOSITORY whose default branch moves ten times a second."""
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        names = (f"moving{n}" for n in itertools.count())

        def measure(server: str, clone: Callable[[Connection], Awaitable[None]]) -> Figures:
            urls = _copy(repository, ours, stock, next(names), f"HEAD:{_MAIN}")
            url = urls.ours if server == "ours" else urls.stock
            branch = _Branch(url, repository)
            figures = uvloop.run(branch.beside(repeat(url, clone, seconds)))
            print(f"  {server}: main moved {branch.depths[branch.tip]} times")
            return figures

        sides = Sides("stock", "ours")  # Each measurement makes its own copy, so there is no URL yet.
        for what, clone in _clones_of(repository).items():
            _compare(what, rounds, partial(measure, clone=clone), sides)


@click.command()
@click.option("--rounds", default=3)
@click.option("--seconds", default=10)
@click.pass_obj
def busy(folder: Path, rounds: int, seconds: int) -> None:
    """16 readers poll while 128 agents push. Each poll must show every acknowledged push to its branch."""
    with Ravenna(folder) as ours:
        for n in range(rounds):
            url = ours.url(f"busy{n}")
            clone = folder / f"clone{n}"
            alone = pushload(ours.url(f"alone{n}"))["per_second"]
            time.sleep(2)
            idle = uvloop.run(repeat(ours.url(f"alone{n}"), Connection.poll, seconds / 2))
            load = start_load(url, "--prepare", 60 * seconds, "--seconds", seconds + 2)
            git("clone", "-q", "--bare", "--single-branch", url, clone)
            # Not main, which the load expects to find where it left it.
            git("-C", clone, "push", "-q", url, f"HEAD:{_POLLED}")
            branch = _Branch(url, clone, _POLLED)
            before = ours.metric("pushes_total")
            loaded = uvloop.run(branch.beside(repeat(url, branch.poll, seconds)))
            rate = (ours.metric("pushes_total") - before) / seconds
            finish_load(load)
            print(
                f"median poll {loaded.median_ms:.1f} ms, idle {idle.median_ms:.1f} ms: "
                f"{loaded.median_ms / idle.median_ms:.1f} times; {loaded.per_second:.0f} polls and "
                f"{rate:.0f} pushes a second, with no readers {alone:.0f} pushes"
            )


@click.command()
@click.option("--megabytes", default=1000)
@click.pass_obj
def cold(folder: Path, megabytes: int) -> None:
    """What a replica with an empty cache downloads from a large, compacted repository on MinIO."""
    work = folder / "work"
    minio = Minio(folder / "minio")
    with ExitStack() as stack:
        minio.start()
        stack.callback(minio.stop)
        network = stack.enter_context(closing(Network()))
        ours = stack.enter_context(Ravenna(folder, RAVENNA_BLOB=minio.new_url(), **minio.env))
        client = stack.enter_context(ours.client())
        # Whole objects fill a gigabyte with far fewer pushes than edits do. Each push has about 6,500 bytes.
        flags = "--pushes", megabytes * 10**6 // (128 * 6500), "--seconds", 3600
        finish_load(start_load(ours.url("cold"), *flags, workload="push-whole"))
        ours.command("compact", "bench/cold")
        git("clone", "-q", "--depth=1", "--branch=push-whole/00007", ours.url("cold"), work)
        found = client.get_repository("bench/cold")
        print(f"{found.bytes / 1e6:.0f} MB in {found.packs} packs")
        with (work / "work/f00").open("a") as file:
            file.write("more")
        git("-C", work, "commit", "-qam", "small")
        lazy = folder / "lazy"
        git("clone", "-q", "--bare", "--depth=1", "--filter=blob:none", ours.url("cold"), lazy)
        # From here on the server reaches MinIO through a relay that counts bytes, and runs no compactor.
        counted = minio.env_for(network.relay(minio.port), minio.secret)
        ours.restart_cold(RAVENNA_COMPACTORS="0", **counted)
        actions = {
            "a ref list": lambda: git("-C", work, "ls-remote", "origin"),
            "a small push": lambda: git("-C", work, "push", "-q"),
            "one file": lambda: git("-C", lazy, "cat-file", "blob", "HEAD:d07/f07"),
            "one file, by the API": lambda: ours.command("cat", "bench/cold", "push-whole/00042", "work/f00"),
        }
        for what, act in actions.items():
            before = network.relayed_bytes
            ours.restart_cold()
            started = time.perf_counter()
            act()
            seconds = time.perf_counter() - started
            time.sleep(2)  # for any download that goes on in the background
            read = network.relayed_bytes - before
            print(f"{what}: {seconds:.2f} s, {read / 1e6:.1f} MB from and to MinIO: {read / found.bytes:.2%}")
