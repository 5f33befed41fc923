"""Run the simulation from the command line: for many seeds, or again for one that failed."""

import argparse
import random

from tests.simulation.erasing import ErasingWorld
from tests.simulation.world import World, simulate

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, help="the first seed; by default a random one")
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--erasing", action="store_true", help="simulate LFS objects and fast clocks")
args = parser.parse_args()
first = random.randrange(10**9) if args.seed is None else args.seed
for seed in range(first, first + args.seeds):
    print(f"seed {seed}: {simulate(seed, ErasingWorld if args.erasing else World)}", flush=True)
