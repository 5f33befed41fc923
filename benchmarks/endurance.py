"""The recipe of a long flood of git-like pushes."""

import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.pushers import Latencies, push_one_at_a_time
from benchmarks.pushes import timed
from benchmarks.servers import Ravenna, finish_load, history_option, pushload, start_load
from ravenna.bench import edits
from ravenna.bench.project import Project, check_out, generate_project, open_project

_NAME = "endurance"
_AGENTS = 128
_PERIODS = 10  # into which the run is divided for its figures
_IDLE_SECONDS = 15
_LIGHT_BREAK_SECONDS = 0.5
_HEADROOM = 1.25  # Pushes are prepared for so many times the trial's rate.


class Sample(NamedTuple):
    """The server at one moment."""

    packs: int
    megabytes: float


def _push_lightly(url: str, project: Project, ref: str, seconds: float) -> Latencies:
    """Push now and then. It runs in a process of its own, so that the sampling does not hold it up."""
    return push_one_at_a_time(url, edits.pushes(check_out(project), ref), seconds, _LIGHT_BREAK_SECONDS)


def _rate_to_prepare_for(folder: Path, project: Project) -> int:
    """Estimate the rate by a trial on another server, since millions of pushes take minutes to build."""
    folder.mkdir()
    with Ravenna(folder) as trial:
        return int(_HEADROOM * pushload(trial.url("trial"), "--history", project.path)["per_second"])


@click.command()
@click.option("--seconds", default=600, type=click.IntRange(_PERIODS))
@click.option("--rate-max", type=int, help="Prepare pushes for this rate.  [default: from a short trial]")
@history_option
@click.pass_obj
def endurance(folder: Path, seconds: int, rate_max: int | None, history: tuple) -> None:
    """Ten minutes of git-like pushes: each minute's rate, packs and memory, and a light pusher's latency."""
    project = open_project(history[1]) if history else generate_project(folder / "project")
    rate_max = rate_max or _rate_to_prepare_for(folder / "trial", project)
    period = seconds // _PERIODS
    samples = [[] for _ in range(_PERIODS)]

    with Ravenna(folder) as ours, ours.client() as client, ProcessPoolExecutor(1) as pool:

        def start_light_pusher(name: str, light_seconds: float):
            ref = "refs/heads/light"
            url = ours.url(name, *ours.tokens(name, [ref]))
            return pool.submit(_push_lightly, url, project, ref, light_seconds)

        # The flood must find its own repository empty.
        project.upload(ours.url("idle"), "refs/heads/main")
        idle = start_light_pusher("idle", min(_IDLE_SECONDS, seconds / 2)).result()

        load = start_load(ours.url(_NAME), *timed(_AGENTS, seconds, rate_max), "--history", project.path)
        started = time.monotonic()
        light = None
        while (elapsed := time.monotonic() - started) < period * _PERIODS:
            if not light and elapsed > period:  # It stays out of the first period and the last.
                light = start_light_pusher(_NAME, period * (_PERIODS - 2))
            packs = client.get_repository(f"bench/{_NAME}").packs
            samples[int(elapsed // period)].append(Sample(packs, ours.megabytes()))
            time.sleep(min(2, period / 4))

        load.wait_until_verifying()
        counters = ["merges", "background_failures", "worker_restarts", "throttled_seconds"]
        print({name: ours.metric(f"{name}_total") for name in counters})
        for number, found in enumerate(samples):
            print(f"from {number * period} s: {_describe(found)}", flush=True)
        flooded = light.result()
        print(
            f"the light pusher: idle median {idle.median_ms:.1f} ms, p99 {idle.p99_ms:.1f} ms; in the flood, "
            f"median {flooded.median_ms:.1f} ms, p99 {flooded.p99_ms:.1f} ms: "
            f"{flooded.p99_ms / idle.median_ms:.1f} times the idle median",
            flush=True,
        )
        figures = finish_load(load)

    _print_rates(figures, period)


def _print_rates(figures: dict, period: int) -> None:
    """Show whether the rate held up from the first period, of so many seconds, to the last."""
    counts = [second["operations"] for second in figures["each_second"]]
    rates = [round(sum(counts[n * period : (n + 1) * period]) / period) for n in range(_PERIODS)]
    print(f"pushes a second, in each {period} s: {rates}")
    print(f"the last is {rates[-1] / max(rates[0], 1):.2f} of the first")
    print(
        f"{figures['operations']:,} pushes, {figures['pack_bytes'] / 1e6:.0f} MB of packs, none lost; "
        f"{figures['built_late']} built late"
    )


def _describe(samples: list[Sample]) -> str:
    if not samples:
        return "the server gave no sample in time"
    packs, megabytes = zip(*samples, strict=True)
    memory = f"{median(megabytes):.0f} MB (most {max(megabytes):.0f})"
    return f"{median(packs):.0f} packs (most {max(packs)}), {memory}"
