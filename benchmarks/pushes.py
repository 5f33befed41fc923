"""The recipes about the rate, the latency and the cost of pushes."""

import random
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.servers import Ravenna, finish_load, git, history_option, start_load, stock_git
from ravenna.bench import text

_AGENTS = 128
_STOCK_RATE_MAX = 300  # for which pushes are prepared, as `--rate-max` is for Ravenna
_LONE_RATE_MAX = 1500  # likewise, for one agent alone

_rounds = click.option("--rounds", default=3)
_seconds = click.option("--seconds", default=15)
_rate_max = click.option(
    "--rate-max", default=10_000, help="Prepare enough pushes for this rate. Later ones cost the load more."
)


class Run(NamedTuple):
    """One timed load on a new Ravenna server."""

    figures: dict
    uploaded_bytes: float  # by the time that the load ended
    peak_megabytes: float


def timed(agents: int, seconds: int, rate_max: int) -> tuple:
    """The flags for a load that runs for so long, with its pushes built beforehand."""
    return "--clients", agents, "--seconds", seconds, "--prepare", seconds * rate_max // agents + 1


def _on_ravenna(folder: Path, *flags: object, workload: str = "push") -> Run:
    """Run one load on a new server, so that no earlier run counts toward its memory."""
    folder.mkdir()
    with Ravenna(folder) as ours:
        load = start_load(ours.url("pushes"), *flags, workload=workload)
        before = ours.metric("uploaded_bytes_total")
        load.wait_until_verifying()
        uploaded_bytes = ours.metric("uploaded_bytes_total") - before
        # The clone that verifies the run is no part of the load.
        peak_megabytes = ours.peak_megabytes()
        return Run(finish_load(load), uploaded_bytes, peak_megabytes)


def _describe(figures: dict) -> str:
    late = f", {figures['built_late']} pushes built late" if figures["built_late"] else ""
    return (
        f"{figures['per_second']:.0f} a second, median {figures['p50_ms']} ms, p99 {figures['p99_ms']} ms "
        f"(the load took {figures['generator_cores']} cores{late})"
    )


@click.command()
@_rounds
@_seconds
@click.option("--agents", default=_AGENTS)
@click.option("--files", default=3, help="A push changes up to so many.")
@_rate_max
@history_option
@click.pass_obj
def push(
    folder: Path, rounds: int, seconds: int, agents: int, files: int, rate_max: int, history: tuple
) -> None:
    """Pushes as git makes them: the rate beside stock's, and the bytes uploaded for each byte received."""
    flags = "--files", files, *history
    ratios = []
    amplifications = []
    with stock_git(folder) as stock:
        for n in range(rounds):
            theirs = finish_load(
                start_load(stock.url(f"r{n}"), *timed(agents, seconds, _STOCK_RATE_MAX), *flags)
            )
            ours = _on_ravenna(folder / f"round{n}", *timed(agents, seconds, rate_max), *flags)
            ratios.append(ours.figures["per_second"] / theirs["per_second"])
            amplifications.append(ours.uploaded_bytes / ours.figures["pack_bytes"])
            print(
                f"{_describe(ours.figures)}; stock {theirs['per_second']}: {ratios[-1]:.1f} times; "
                f"uploaded {ours.uploaded_bytes / 1e6:.1f} MB for {ours.figures['pack_bytes'] / 1e6:.1f} MB "
                f"of packs; peak {ours.peak_megabytes:.0f} MB"
            )
    print(f"median: {median(ratios):.1f} times stock; uploaded {median(amplifications):.2f} times the packs")


@click.command()
@_rounds
@_seconds
@click.option("--agents", default=5000, help="On Ravenna. Stock has 128.")
@_rate_max
@click.pass_obj
def whole(folder: Path, rounds: int, seconds: int, agents: int, rate_max: int) -> None:
    """Pushes of one whole file on open connections: the rate of many agents beside stock's, and memory."""
    ratios = []
    peaks = []
    with stock_git(folder) as stock:
        for n in range(rounds):
            flags = *timed(_AGENTS, seconds, _STOCK_RATE_MAX), "--files", 1
            theirs = finish_load(start_load(stock.url(f"r{n}"), *flags, workload="push-whole"))
            flags = *timed(agents, seconds, rate_max), "--files", 1
            ours = _on_ravenna(folder / f"round{n}", *flags, workload="push-whole")
            ratios.append(ours.figures["per_second"] / theirs["per_second"])
            peaks.append(ours.peak_megabytes)
            print(
                f"{_describe(ours.figures)}; stock {theirs['per_second']}: {ratios[-1]:.1f} times; "
                f"peak {peaks[-1]:.0f} MB"
            )
    print(f"median: {median(ratios):.1f} times stock; the highest peak was {max(peaks):.0f} MB")


@click.command()
@_rounds
@click.option("--seconds", default=10)
@history_option
@click.pass_obj
def latency(folder: Path, rounds: int, seconds: int, history: tuple) -> None:
    """The median latency of one agent's pushes beside stock's: as git makes them, and of whole objects."""
    flags = timed(1, seconds, _LONE_RATE_MAX)
    with Ravenna(folder) as ours, stock_git(folder) as stock:
        for workload, own_flags in ("push", history), ("push-whole", ()):
            medians = {stock: [], ours: []}
            for n in range(rounds):
                for server, found in medians.items():
                    load = start_load(server.url(f"{workload}{n}"), *flags, *own_flags, workload=workload)
                    found.append(finish_load(load)["p50_ms"])
            ratio = median(our / their for our, their in zip(medians[ours], medians[stock], strict=True))
            print(f"{workload}: {medians[ours]} ms, stock {medians[stock]} ms: {ratio:.2f} times")


@click.command("small-edits")
@click.option("--megabytes", default=10)
@click.option("--changes", default=20)
@click.pass_obj
def small_edits(folder: Path, megabytes: int, changes: int) -> None:
    """Real git pushes one-line changes to a large text file: the bytes that each makes the server upload."""
    randomness = random.Random(0)
    lines = text.source_file(randomness, megabytes * 10**6).splitlines(keepends=True)
    work = folder / "work"
    git("init", "-q", "-b", "main", work)

    with Ravenna(folder) as ours:
        [token] = ours.tokens("edits", ["refs/heads/main"])
        ours.command("repo", "create", "bench/edits")

        def push_file() -> int:
            (work / "file").write_bytes(b"".join(lines))
            git("-C", work, "add", "file")
            git("-C", work, "commit", "-qm", "change")
            before = ours.metric("uploaded_bytes_total")
            git("-C", work, "push", "-q", ours.url("edits", token), "main")
            return int(ours.metric("uploaded_bytes_total") - before)

        print(f"the file itself: {push_file():,} bytes")
        started = time.perf_counter()
        uploads = []
        for n in range(changes):
            lines[randomness.randrange(len(lines))] = b"changed = %d\n" % n
            uploads.append(push_file())
        print(f"each change: {uploads} bytes; the most is {max(uploads):,}")
        print(f"with git's own work, a change took {(time.perf_counter() - started) / changes:.2f} s")

        git("clone", "-q", "--bare", ours.url("edits"), folder / "back")
        if git("-C", folder / "back", "rev-parse", "main") != git("-C", work, "rev-parse", "main"):
            raise click.ClickException("the clone differs")
