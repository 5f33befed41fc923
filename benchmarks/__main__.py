"""Measure Ravenna beside stock Git, on loopback. Each recipe stops by itself."""

import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import click

from benchmarks.servers import Ravenna, finish_load, git, pushload, start_load, stock_git, timed_git

EVERYTHING = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")


@click.group(help=__doc__)
@click.pass_context
def recipes(context: click.Context) -> None:
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="ravenna-bench-")))


@recipes.command()
@click.option("--rounds", default=3)
@click.pass_obj
def push(folder: Path, rounds: int) -> None:
    """The push rate of 128 agents, and the latency of one."""
    rates, latencies = [], []
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        for n in range(rounds):
            theirs = pushload(stock.url(f"many{n}"))["pushes_per_s"]
            rate = pushload(ours.url(f"many{n}"))["pushes_per_s"]
            rates.append(rate / theirs)
            print(f"128 agents: {rate:.0f} pushes/s, stock {theirs:.1f}: {rates[-1]:.1f} times")
            theirs, alone = (pushload(s.url(f"one{n}"), "--agents", 1)["p50_ms"] for s in (stock, ours))
            latencies.append(alone / theirs)
            print(f"one agent: median {alone} ms, stock {theirs}: {latencies[-1]:.2f} of it")
    print(f"median of {rounds} rounds: rate {median(rates):.1f} times, latency {median(latencies):.2f}")


@recipes.command()
@click.option("--rounds", default=3)
@click.pass_obj
def crash(folder: Path, rounds: int) -> None:
    """kill -9 under load, delete the cache, restart, and look for every acknowledged push."""
    with Ravenna(folder) as ours:
        for n in range(rounds):
            load = start_load(ours.url(f"crash{n}"), "--pushes", 0)
            time.sleep(2 + 7.3 * n)
            ours.process.kill()
            ours.process.wait()
            shutil.rmtree(ours.data / "cache")
            ours.start()
            result = finish_load(load, errors_allowed=True)
            print(f"{result['pushes']} acknowledged, {result['errors']} cut off, {result['lost']} lost")


@recipes.command()
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.pass_obj
def history(folder: Path, repository: Path) -> None:
    """Push the branches and tags of a real REPOSITORY, and compare what comes back."""

    def contents(path: Path) -> tuple[str, list[str]]:
        objects = git("-C", path, "rev-list", "--objects", "--no-object-names", "--branches", "--tags")
        return git("-C", path, "show-ref", "--heads", "--tags", "-d"), sorted(objects.split())

    refs, objects = sent = contents(repository)
    print(f"{len(objects)} objects, {refs.count('refs/tags/') - refs.count('^{}')} tags")
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        theirs, seconds = (
            timed_git("-C", repository, "push", "-q", server.url("history"), *EVERYTHING)
            for server in (stock, ours)
        )
        print(f"push: {seconds:.1f} s, stock {theirs:.1f} s: {seconds / theirs:.2f} times")
        git("clone", "-q", "--mirror", ours.url("history"), folder / "back")
        if contents(folder / "back") != sent:
            sys.exit("the clone differs")
        print(f"the clone is identical; the server's peak memory was {ours.peak_megabytes():.0f} MB")


@recipes.command()
@click.option("--megabytes", default=1024)
@click.pass_obj
def large(folder: Path, megabytes: int) -> None:
    """Push one large file while another agent pushes small changes to the same repository."""
    big, small = folder / "big", folder / "small"
    for work in big, small:
        git("init", "-q", "-b", work.name, work)
    with (big / "file").open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(2**20))
    git("-C", big, "add", "file")
    git("-C", big, "commit", "-qm", "large")
    os.sync()

    with Ravenna(folder) as ours, ThreadPoolExecutor(1) as pool:

        def small_push() -> float:
            (small / "file").write_bytes(os.urandom(1024))
            git("-C", small, "add", "file")
            git("-C", small, "commit", "-qm", "small")
            return timed_git("-C", small, "push", "-q", ours.url("large"), "small") * 1000

        idle, during = [small_push() for _ in range(50)], []
        pushing = pool.submit(timed_git, "-C", big, "push", "-q", ours.url("large"), "big")
        while not pushing.done():
            during.append(small_push())
        print(f"{megabytes} MiB in {pushing.result():.1f} s; peak memory {ours.peak_megabytes():.0f} MB")
        for label, times in ("idle", idle), ("meanwhile", during):
            print(
                f"{len(times)} small pushes, {label}: median {median(times):.0f} ms, most {max(times):.0f} ms"
            )
        git("clone", "-q", "--bare", ours.url("large"), folder / "back")
        if git("-C", folder / "back", "rev-parse", "big") != git("-C", big, "rev-parse", "big"):
            sys.exit("the clone differs")
        print(f"after cloning it back: peak memory {ours.peak_megabytes():.0f} MB")


recipes(prog_name="python -m benchmarks")
