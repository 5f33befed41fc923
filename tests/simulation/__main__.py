"""Run the simulation from the command line: for many seeds, or again for one that failed."""

import argparse
import random

from tests.simulation.erasing import ErasingWorld
from tests.simulation.queueing import QueueWorld
from tests.simulation.world import World, simulate

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, help="the first seed; by default a random one")
parser.add_argument("--seeds", type=int, default=1)
worlds = parser.add_mutually_exclusive_group()
for flag, kind, subject in (
    ("--erasing", ErasingWorld, "LFS objects and fast clocks"),
    ("--queue", QueueWorld, "a merge queue"),
):
    worlds.add_argument(flag, dest="kind", action="store_const", const=kind, help=f"simulate {subject}")
args = parser.parse_args()
first = random.randrange(10**9) if args.seed is None else args.seed
for seed in range(first, first + args.seeds):
    print(f"seed {seed}: {simulate(seed, args.kind or World)}", flush=True)
