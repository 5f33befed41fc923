"""The rate and the latency of each workload, second by second."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    rate, latency = figure.subplots(2, sharex=True)
    for number, row in enumerate(rows):
        seconds = range(1, len(row["each_second"]) + 1)
        for axes, key in (rate, "operations"), (latency, "p99_ms"):
            values = [second[key] or float("nan") for second in row["each_second"]]
            axes.plot(seconds, values, ".-" if number < 10 else ".--", label=row["workload"] * (axes is rate))
    for axes, label in (rate, "operations a second"), (latency, "p99 latency, ms"):
        axes.set(ylabel=label, yscale="log")
        axes.grid(alpha=0.3)
    latency.set_xlabel("seconds")
    figure.legend(loc="outside right upper")
    figure.savefig(path)
