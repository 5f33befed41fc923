import argparse
import random

from tests.simulation.world import simulate

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, help="the first seed; by default a random one")
parser.add_argument("--seeds", type=int, default=1)
args = parser.parse_args()
first = random.randrange(10**9) if args.seed is None else args.seed
for seed in range(first, first + args.seeds):
    print(f"seed {seed}: {simulate(seed)}", flush=True)
