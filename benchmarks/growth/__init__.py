"""The recipe that looks for costs which grow faster than the job.

Each module of `rows/` is one row, and is found by being there. It has a docstring, a `SIZE`, and a function
`run(trial)`, which is called once for that size and once for ten times it:

    def run(trial: Trial) -> None:
        with Ravenna(trial.folder) as ours:
            ...  # Prepare a job of `trial.size`.
            with trial.measure(ours, "diff"):
                ...  # Do it, and exit if its result is wrong.
"""

import importlib
import pkgutil
import shutil
import sys
from pathlib import Path

import click

from benchmarks.growth import rows
from benchmarks.growth.trial import Cost, Trial

_GROWTH = 10
_RATIO_MAX = 15
_STALL_MS_MAX = 250
_ROW_NAMES = [module.name.replace("_", "-") for module in pkgutil.iter_modules(rows.__path__)]


@click.command()
@click.argument("names", metavar="[ROW]...", nargs=-1, type=click.Choice(_ROW_NAMES))
@click.option("--scale", default=1.0, help="Multiply every size by this, as with 0.1 for a quick try.")
@click.pass_obj
def growth(folder: Path, names: tuple[str, ...], scale: float) -> None:
    """What each job costs at one size and at ten times it, and how long it holds the server's event loop."""
    failed = []
    for name in names or _ROW_NAMES:
        row = importlib.import_module(f"{rows.__name__}.{name.replace('-', '_')}")
        size = max(1, round(row.SIZE * scale))
        print(f"{name}, at {size:,} and {size * _GROWTH:,}: {row.__doc__.splitlines()[0]}", flush=True)
        small, large = (Trial(folder / f"{name}-{each}", each) for each in (size, size * _GROWTH))
        for trial in small, large:
            trial.folder.mkdir()
            row.run(trial)
            shutil.rmtree(trial.folder)
        if not small.costs:
            sys.exit(f"{name} measured nothing")
        for job in small.costs:
            if not _report(job, small.costs[job], large.costs[job]):
                failed.append(f"{name} ({job})")
    if failed:
        sys.exit(f"over {_RATIO_MAX} times the cost, or a stall of {_STALL_MS_MAX} ms: {', '.join(failed)}")


def _report(job: str, small: Cost, large: Cost) -> bool:
    """Print the line of one job, and return whether it is within the bounds."""
    ratio = large.amount / small.amount
    line = f"  {job}: {small}, then {large}: {ratio:.1f} times"
    stalls_ms = [cost.stall_ms for cost in (small, large) if cost.stall_ms is not None]
    if stalls_ms:
        line += f"; longest stall {max(stalls_ms):.0f} ms"
    is_within_bounds = ratio <= _RATIO_MAX and all(stall_ms <= _STALL_MS_MAX for stall_ms in stalls_ms)
    print(line if is_within_bounds else f"{line}  TOO MUCH", flush=True)
    return is_within_bounds
