"""Measure Ravenna beside stock Git, on loopback. Each recipe stops by itself."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import click

from benchmarks.agents import edit, land
from benchmarks.cluster import cluster, costs, refcas
from benchmarks.console import console
from benchmarks.endurance import endurance
from benchmarks.events import watch
from benchmarks.fleet import fleet, flood, idle, refs
from benchmarks.growth import growth
from benchmarks.history import history
from benchmarks.huge import huge
from benchmarks.merge_queue import queue, thirty
from benchmarks.moving import import_, lfs, rsync
from benchmarks.overlaps import overlaps
from benchmarks.pushes import latency, push, small_edits, whole
from benchmarks.reads import busy, cold, moving, reads, steps
from benchmarks.replacing import one_file, replace
from benchmarks.servers import Ravenna, finish_load, git, start_load, stock_git, timed_git
from benchmarks.soak import soak

EVERYTHING = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
_LARGE_FILE_MEGABYTES_MAX = 300  # of the serving process, whatever the file's size


@click.group(
    help=__doc__,
    commands=[
        busy,
        cluster,
        cold,
        console,
        costs,
        edit,
        endurance,
        fleet,
        flood,
        growth,
        history,
        huge,
        idle,
        import_,
        lfs,
        land,
        latency,
        moving,
        one_file,
        overlaps,
        push,
        queue,
        reads,
        refcas,
        refs,
        replace,
        rsync,
        small_edits,
        soak,
        steps,
        thirty,
        watch,
        whole,
    ],
)
@click.pass_context
def recipes(context: click.Context) -> None:
    """Give whichever recipe runs a temporary directory."""
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="ravenna-bench-")))


@recipes.command()
@click.option("--rounds", default=3)
@click.pass_obj
def crash(folder: Path, rounds: int) -> None:
    """kill -9 under load, delete the cache, restart, and look for every acknowledged push."""
    with Ravenna(folder) as ours:
        for n in range(rounds):
            load = start_load(ours.url(f"crash{n}"))
            time.sleep(2 + 7.3 * n)  # Each round kills it at another point of its work.
            ours.process.kill()
            ours.process.wait()
            shutil.rmtree(ours.data / "cache")
            ours.start()
            result = finish_load(load, errors_allowed=True)
            print(f"{result['operations']} acknowledged, {result['errors']} cut off, none lost")


@recipes.command()
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.pass_obj
def round_trip(folder: Path, repository: Path) -> None:
    """Push the branches and tags of a real REPOSITORY, and compare what comes back."""

    def contents(path: Path) -> tuple[str, list[str]]:
        """A repository's branches and tags, and the oids of all that they reach."""
        objects = git("-C", path, "rev-list", "--objects", "--no-object-names", "--branches", "--tags")
        return git("-C", path, "show-ref", "--heads", "--tags", "-d"), sorted(objects.split())

    sent = contents(repository)
    refs, objects = sent
    print(f"{len(objects)} objects, {refs.count('refs/tags/') - refs.count('^{}')} tags")
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        theirs = timed_git("-C", repository, "push", "-q", stock.url("history"), *EVERYTHING)
        seconds = timed_git("-C", repository, "push", "-q", ours.url("history"), *EVERYTHING)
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
    big = folder / "big"
    small = folder / "small"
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
            """Commit and push one small file. Returns the milliseconds that the push took."""
            (small / "file").write_bytes(os.urandom(1024))
            git("-C", small, "add", "file")
            git("-C", small, "commit", "-qm", "small")
            return timed_git("-C", small, "push", "-q", ours.url("large"), "small") * 1000

        before = [small_push() for _ in range(50)]
        during = []
        pushing = pool.submit(timed_git, "-C", big, "push", "-q", ours.url("large"), "big")
        while not pushing.done():
            during.append(small_push())
        print(f"{megabytes} MiB in {pushing.result():.1f} s; peak memory {ours.peak_megabytes():.0f} MB")
        for label, times in ("idle", before), ("meanwhile", during):
            print(
                f"{len(times)} small pushes, {label}: median {median(times):.0f} ms, most {max(times):.0f} ms"
            )
        git("clone", "-q", "--bare", ours.url("large"), folder / "back")
        if git("-C", folder / "back", "rev-parse", "big") != git("-C", big, "rev-parse", "big"):
            sys.exit("the clone differs")
        print(f"after cloning it back: peak memory {ours.peak_megabytes():.0f} MB")
        if ours.peak_megabytes() > _LARGE_FILE_MEGABYTES_MAX:
            sys.exit(f"that is over {_LARGE_FILE_MEGABYTES_MAX} MB")


@recipes.command()
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.option("--steps", default=1, help="Push the default branch in this many steps first.")
@click.pass_obj
def space(folder: Path, repository: Path, steps: int) -> None:
    """What a real REPOSITORY's packs and indexes take after a collection, beside `git gc`."""
    with Ravenna(folder) as ours, stock_git(folder) as stock, ours.client() as client:
        commits = git("-C", repository, "rev-list", "--first-parent", "--reverse", "HEAD").split()
        for url in ours.url("space"), stock.url("space"):
            for step in range(1, steps):
                tip = commits[len(commits) * step // steps]
                git("-C", repository, "push", "-q", url, f"{tip}:refs/heads/steps")
            git("-C", repository, "push", "-q", url, *EVERYTHING)
        started = time.perf_counter()
        size = client.collect_garbage("bench/space", retain_seconds=0, now=True).bytes
        seconds = time.perf_counter() - started
        their_seconds = timed_git("-C", folder / "stock/space.git", "gc", "-q")
        files = (folder / "stock/space.git/objects/pack").iterdir()
        theirs = sum(path.stat().st_size for path in files if path.suffix in (".pack", ".idx"))
        stored = sum(path.stat().st_size for path in (ours.data / "blobs").rglob("*") if path.is_file())
        print(f"{size / 1e6:.1f} MB, git gc {theirs / 1e6:.1f} MB: {size / theirs:.2f} times")
        print(f"whole store {stored / 1e6:.1f} MB; gc took {seconds:.0f} s, git gc {their_seconds:.0f} s")
        print(ours.command("fsck", "bench/space").strip())


@recipes.command("all")
@click.argument("repository", type=click.Path(exists=True), default=".")
def all_(repository: str) -> None:
    """Every recipe, in about three hours. Those that need a real history take that of REPOSITORY."""
    failed = []
    for name, recipe in sorted(recipes.commands.items()):
        if recipe is not all_:
            print(f"\n== {name}: {recipe.help}", flush=True)
            needs = [repository for parameter in recipe.params if parameter.name == "repository"]
            if subprocess.call([sys.executable, "-m", "benchmarks", name, *needs]):
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


recipes(prog_name="python -m benchmarks")
