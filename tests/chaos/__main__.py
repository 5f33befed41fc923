"""The long chaos test. It also measures how soon pushes go on after each fault."""

import random
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.run import FAULTS, run


@click.command(help=__doc__)
@click.option("--rounds", default=3, help="Each harms all 11 processes in all 3 ways.")
@click.option("--seed", default=random.randrange(10**6))
def main(rounds, seed):
    """Run the test and print its results. Exits with 1 if it found a problem."""
    with tempfile.TemporaryDirectory(prefix="ravenna-chaos-") as folder:
        result = run(Path(folder), seed, rounds, everyone=True)
    print(f"seed {seed}: pushes {dict(result.outcomes)}, {result.collections} collections")
    print("the most seconds until every other frontend had acknowledged ten new pushes:")
    for kind in sorted({kind for _, kind, _ in result.resumed}):
        worst = [
            max(seconds for *step, seconds in result.resumed if step == [fault, kind]) for fault in FAULTS
        ]
        print(
            f"  {kind:10}",
            *(f"{fault} {seconds:.1f}  " for fault, seconds in zip(FAULTS, worst, strict=True)),
        )
    print("\n".join(result.problems) or "the history is linearizable, and fsck is clean")
    sys.exit(bool(result.problems))


main()
