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

_NAME, _COLLECT_SECONDS = "bench/soak", 300
_LABELS = "serving process, MB", "its worker, MB", "open files", "listed packs", "stored MB"


@click.command()
@click.option("--seconds", default=1800)
@click.option("--rate", default=200, help="Operations a second.")
@click.option("--plot", type=click.Path(path_type=Path), default="docs/soak.svg", show_default=True)
@click.pass_obj
def soak(folder: Path, seconds: int, rate: int, plot: Path) -> None:
    """The mixed workload at a fixed rate, with merges and collections: memory, files and packs over time."""
    samples, collections = {}, []
    with Ravenna(folder) as ours, ours.client() as client, ThreadPoolExecutor(1) as pool:
        client.create_repository(_NAME, retain_seconds=60)
        load = start_bench(ours.url("soak"), "-w", "mix", "--rate", rate, "--seconds", seconds)
        server, started = psutil.Process(ours.process.pid), time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            if elapsed // _COLLECT_SECONDS > len(collections):
                collections.append(pool.submit(client.collect_garbage, _NAME))
            with suppress(psutil.Error):
                found, worker = (
                    client.get_repository(_NAME),
                    min(server.children(), key=psutil.Process.create_time),
                )
                memory = ours.megabytes(), worker.memory_info().rss / 1e6
                samples[elapsed / 60] = *memory, server.num_fds(), found.packs, found.bytes / 1e6
            time.sleep(2)
        _draw(samples, plot)
        for label, values in zip(_LABELS, zip(*samples.values(), strict=True), strict=True):
            sixths = (values[n * len(values) // 6 : (n + 1) * len(values) // 6] for n in range(6))
            print(
                f"{label}: medians of each sixth {[round(median(some)) for some in sixths]}, "
                f"most {max(values):.0f}"
            )
        counters = "merges", "collections", "background_failures", "worker_restarts", "throttled_seconds"
        print(
            {name: ours.metric(f"{name}_total") for name in counters},
            [done.result().problems for done in collections],
        )
        for row in finish_bench(load):
            print(
                {key: row[key] for key in ("workload", "operations", "errors", "unsent", "p50_ms", "p99_ms")}
            )
        print(ours.command("fsck", _NAME).strip())


def _draw(samples: dict[float, tuple[float, ...]], path: Path) -> None:
    figure = Figure(figsize=(8, 8), layout="constrained")
    columns = zip(*samples.values(), strict=True)
    for axes, label, values in zip(figure.subplots(len(_LABELS), sharex=True), _LABELS, columns, strict=True):
        axes.plot(list(samples), values, linewidth=0.8)
        axes.set(ylabel=label, ylim=(0, 1.1 * max(values)))
        axes.grid(alpha=0.3)
    axes.set_xlabel("minutes")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
