"""Plot the rate and the latency of each workload, second by second."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_COLOURS = 10  # Matplotlib then repeats them, so later lines are dashed.


def draw(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Write the plot to an .svg or a .png file. Each row comes from `Tally.figures`."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    rate, latency = figure.subplots(2, sharex=True)
    for number, row in enumerate(rows):
        style = ".-" if number < _COLOURS else ".--"
        seconds = range(1, len(row["each_second"]) + 1)
        rate.plot(seconds, _series(row, "operations"), style, label=row["workload"])
        latency.plot(seconds, _series(row, "p99_ms"), style)
    for axes, label in (rate, "operations a second"), (latency, "p99 latency, ms"):
        axes.set(ylabel=label, yscale="log")
        axes.grid(alpha=0.3)
    latency.set_xlabel("seconds")
    figure.legend(loc="outside right upper")
    figure.savefig(path)


def _series(row: Mapping[str, Any], key: str) -> list[float]:
    """One figure for each second. A logarithmic axis has no zero, so that becomes a gap in the line."""
    return [second[key] or float("nan") for second in row["each_second"]]
