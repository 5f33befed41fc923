"""Run the simulation from the command line: for many seeds or faults, or again for a seed that failed."""

import argparse
import itertools
import random
import sys
import time
import traceback

from tests.simulation.erasing import ErasingWorld
from tests.simulation.lifecycle import LifecycleWorld, QueueLifecycleWorld, RottingWorld
from tests.simulation.queueing import QueueWorld
from tests.simulation.world import Totals, World, simulate
from tests.support.tables import print_calls, print_table

WORLDS = {
    World: "pushes, fetches and collections",
    ErasingWorld: "LFS objects and fast clocks",
    QueueWorld: "a merge queue",
    LifecycleWorld: "pushes with forks, renames and purges",
    QueueLifecycleWorld: "a merge queue with fetches, forks, renames and purges",
    RottingWorld: "flipped bits in caches",
}


def run_until(faults, first_seed, kinds):
    """Run the worlds in turn until so many faults have happened. Returns how many runs found a problem."""
    totals = Totals()
    began = time.monotonic()
    failures = 0
    for seed, kind in zip(itertools.count(first_seed), itertools.cycle(kinds)):
        try:
            simulate(seed, kind, totals)
        except Exception:  # One finding must not end a run of hours. Its traceback names the seed.
            traceback.print_exc()
            failures += 1
        if totals.faults.total() >= faults:
            break
    seconds = time.monotonic() - began
    print(f"seeds {first_seed} to {seed}: {totals.faults.total():,} faults in {seconds:.0f} s\n")
    print_table(["Fault", "Times"], sorted(totals.faults.items()))
    print_calls(totals.successes, totals.errors)
    print(f"{failures} runs found a problem")
    return failures


parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, help="the first seed; by default a random one")
length = parser.add_mutually_exclusive_group()
length.add_argument("--seeds", type=int, default=1)
length.add_argument("--faults", type=int, help="run until so many have happened, by default in every world")
worlds = parser.add_mutually_exclusive_group()
for kind, subject in WORLDS.items():
    flag = kind.flags.strip() or "--plain"
    worlds.add_argument(flag, dest="kind", action="store_const", const=kind, help=f"simulate {subject}")
args = parser.parse_args()
first = random.randrange(10**9) if args.seed is None else args.seed
if args.faults:
    sys.exit(bool(run_until(args.faults, first, [args.kind] if args.kind else WORLDS)))
for seed in range(first, first + args.seeds):
    print(f"seed {seed}: {simulate(seed, args.kind or World)}", flush=True)
