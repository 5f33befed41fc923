"""The recipe of a long run with no operator."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import click
import psutil
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.servers import Ravenna, finish_bench, start_bench
from ravenna.client import Client

_NAME = "bench/soak"
_COLLECT_SECONDS = 300  # between garbage collections
# One for each figure of a sample, in order.
_LABELS = ("serving process, MB", "its compactor, MB", "open files", "listed packs", "stored MB")


@click.command()
@click.option("--seconds", default=1800)
@click.option("--rate", default=200, help="Operations a second.")
@click.option("--plot", type=click.Path(path_type=Path), default="docs/soak.svg", show_default=True)
@click.pass_obj
def soak(folder: Path, seconds: int, rate: int, plot: Path) -> None:
    """The mixed workload at a fixed rate, with merges and collections: memory, files and packs over time."""
    samples = {}  # by minutes since the start
    collections = []
    with Ravenna(folder) as ours, ours.client() as client, ThreadPoolExecutor(1) as pool:
        client.create_repository(_NAME, retain_seconds=60)
        load = start_bench(ours.url("soak"), "-w", "mix", "--rate", rate, "--seconds", seconds)
        server = psutil.Process(ours.process.pid)
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            if elapsed // _COLLECT_SECONDS > len(collections):
                collections.append(pool.submit(client.collect_garbage, _NAME))
            with suppress(psutil.Error):
                samples[elapsed / 60] = _sample(server, client)
            time.sleep(2)

        _draw(samples, plot)
        _print_trends(samples)
        counters = ["merges", "collections", "background_failures", "worker_restarts", "throttled_seconds"]
        totals = {name: ours.metric(f"{name}_total") for name in counters}
        print(totals, [done.result().problems for done in collections])
        keys = ["workload", "operations", "errors", "unsent", "p50_ms", "p99_ms"]
        for row in finish_bench(load):
            print({key: row[key] for key in keys})
        print(ours.command("fsck", _NAME).strip())


def _sample(server: psutil.Process, client: Client) -> tuple[float, ...]:
    """The figures that `_LABELS` names, as they are now."""
    repository = client.get_repository(_NAME)
    compactor = min(server.children(), key=psutil.Process.create_time)  # Other children come and go.
    return (
        server.memory_info().rss / 1e6,
        compactor.memory_info().rss / 1e6,
        server.num_fds(),
        repository.packs,
        repository.bytes / 1e6,
    )


def _print_trends(samples: dict[float, tuple[float, ...]]) -> None:
    """Show each figure's median in each sixth of the run, so that a leak stands out."""
    columns = zip(*samples.values(), strict=True)
    for label, values in zip(_LABELS, columns, strict=True):
        sixths = (values[n * len(values) // 6 : (n + 1) * len(values) // 6] for n in range(6))
        medians = [round(median(sixth)) for sixth in sixths]
        print(f"{label}: medians of each sixth {medians}, most {max(values):.0f}")


def _draw(samples: dict[float, tuple[float, ...]], path: Path) -> None:
    """Plot each figure over time, one above another."""
    figure = Figure(figsize=(8, 8), layout="constrained")
    columns = zip(*samples.values(), strict=True)
    for axes, label, values in zip(figure.subplots(len(_LABELS), sharex=True), _LABELS, columns, strict=True):
        axes.plot(list(samples), values, linewidth=0.8)
        axes.set(ylabel=label, ylim=(0, 1.1 * max(values)))
        axes.grid(alpha=0.3)
    axes.set_xlabel("minutes")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
