"""The plot of a long run."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    seconds: float
    packs: int
    megabytes: float
    pushes: float  # so far


def draw(samples: list[Sample], stock_rate: float, path: Path) -> None:
    from matplotlib import rc_context  # Slow to load, and only this recipe needs it.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    rate, packs, memory = figure.subplots(3, sharex=True)
    spans = list(pairwise(samples[::10]))
    rates = [(b.pushes - a.pushes) / (b.seconds - a.seconds) for a, b in spans]
    rate.plot([b.seconds / 60 for _, b in spans], rates, label="Ravenna")
    rate.axhline(stock_rate, color="grey", label="stock Git")
    rate.legend(loc="center right")
    minutes = [sample.seconds / 60 for sample in samples]
    packs.plot(minutes, [sample.packs for sample in samples], linewidth=0.8)
    memory.plot(minutes, [sample.megabytes for sample in samples])
    for axes, label in (rate, "pushes a second"), (packs, "listed packs"), (memory, "serving process, MB"):
        axes.set_ylabel(label)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.grid(alpha=0.3)
    memory.set_xlabel("minutes")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
