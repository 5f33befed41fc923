"""The long chaos test. It also measures how soon pushes go on after each fault."""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos.run import run
from tests.support.tables import print_calls, print_table


@click.command(help=__doc__)
@click.option("--faults", default=100, help="How many. Each round harms all 11 processes in every way.")
@click.option("--seed", default=random.randrange(10**6))
@click.option("--busy", is_flag=True, help="The machine has other work, which explains timeouts.")
def main(faults, seed, busy):
    """Run the test and print its results. Exits with 1 if it found a problem."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="ravenna-chaos-") as folder:
        result = run(Path(folder), seed, faults, is_busy=busy)
    print(f"seed {seed}: {len(result.resumed)} faults in {time.monotonic() - began:.0f} s")
    print(f"pushes: {dict(result.outcomes)}\n")
    waits = {}
    for fault, seconds in result.resumed:
        waits.setdefault((fault.role, fault.kind), []).append(seconds)
    print_table(
        ["Process", "Fault", "Times", "Most seconds until ten new pushes"],
        [(*harm, len(seconds), f"{max(seconds):.1f}") for harm, seconds in sorted(waits.items())],
    )
    print_calls(result.successes, Counter((error.operation, error.code) for error in result.errors))
    print("\n".join(result.problems) or "every promise held, a fault explains each error, and fsck is clean")
    sys.exit(bool(result.problems))


main()
