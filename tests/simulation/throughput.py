"""How many changes a merge queue lands in the time that one check takes, beside two simpler strategies.

    python -m tests.simulation.throughput

The real planner, steps and queue state run in virtual time. A build is a made-up commit and costs nothing,
so this measures the strategy alone. The queue never runs dry. Each change is bad by chance, and a candidate
fails if it holds a bad one. A check takes between 0.8 and 1.2 units of time, whatever its verdict. A free
runner takes the shortest candidate that no one has, and gives up one that is deleted.
"""

import argparse
import random
from itertools import count, islice
from statistics import mean

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.land.merge_queue import planner, steps

MAIN = b"refs/heads/main"
CHECK = "test"
WAITING = 1024  # more than all candidates together can hold
BISECTED_BATCH_SIZES = (2, 4, 8, 16, 32, 64)


def check_duration(rng):
    """Draw the time that one check takes."""
    return rng.uniform(0.8, 1.2)


class SimulatedQueue:
    """A full queue, and its runners. It starts cold, knowing nothing of the rate of failure."""

    def __init__(self, rng, bad_share, runners, candidates):
        self.now = 0.0
        self.landed = 0
        self._rng = rng
        self._bad_share = bad_share
        self._runners = runners
        self._versions = count(1)
        self._bad_ids = set()
        self._broken_commits = set()
        self._running = {}  # by the candidate's ref: when its check ends, and its commit
        self._state = State.empty("simulated")
        self._state.header.settings.rules.add(
            pattern=MAIN, required_checks=[CHECK], candidates_max=candidates
        )
        self._state.refs.put(MAIN, b"root", b"", 0)

    def run_until(self, end):
        """Let the queue and its runners work until a time."""
        while True:
            self._assign_runners(self._settle())
            ref = min(self._running, key=self._running.get)
            if self._running[ref][0] > end:
                return
            self.now, commit = self._running.pop(ref)
            state = pb.Status.FAILURE if commit in self._broken_commits else pb.Status.SUCCESS
            status = pb.Status(commit=commit, check=CHECK, state=state, version=next(self._versions))
            self._state.statuses.put(status)

    def _settle(self):
        """Take steps until the queue must wait, and return its snapshot then."""
        while True:
            self._fill()
            snapshot = steps.QueueSnapshot.of(self._state, MAIN, now_ms=0)  # So nothing times out.
            match planner.plan(snapshot.queue, snapshot.chain, snapshot.gate):
                case planner.Land(length):
                    assert snapshot.chain.builds[length - 1].commit not in self._broken_commits
                    self.landed += length
                    self._commit(steps.land(snapshot, length))
                case planner.Refuse(trial):
                    assert snapshot.chain.builds[0].entry_id in self._bad_ids
                    self._commit(steps.refuse(snapshot, trial))
                case planner.Publish() as action:
                    self._commit(steps.publish(snapshot, action, self._build(snapshot, action)))
                case None:
                    return snapshot

    def _fill(self):
        for _ in range(WAITING - len(self._state.queues.of(MAIN).entries)):
            version = next(self._versions)
            join = pb.QueueChange(branch=MAIN, join=pb.QueueEntry(head=b"%d" % version))
            self._state.queues.apply(join, version, time_ms=0)
            if self._rng.random() < self._bad_share:
                self._bad_ids.add(version)

    def _build(self, snapshot, action):
        kept = action.kept_length
        onto = snapshot.chain.builds[kept - 1].commit if kept else snapshot.tip
        builds = []
        for entry_id in islice(snapshot.queue.entries, kept, max([kept, *action.lengths])):
            commit = b"%d" % next(self._versions)
            if onto in self._broken_commits or entry_id in self._bad_ids:
                self._broken_commits.add(commit)
            builds.append(pb.Build(entry_id=entry_id, onto=onto, commit=commit))
            onto = commit
        return builds

    def _commit(self, write):
        self._state.queues.apply(write.change, next(self._versions), time_ms=0)
        for name, _, new in write.commands:
            if name.startswith(b"refs/heads/"):
                self._state.refs.put(name, new, b"", 0)

    def _assign_runners(self, snapshot):
        self._running = {ref: run for ref, run in self._running.items() if ref in snapshot.queue.candidates}
        for trial in snapshot.chain.trials:
            candidate = trial.candidate
            if len(self._running) < self._runners and not trial.status and candidate.ref not in self._running:
                self._running[candidate.ref] = (self.now + check_duration(self._rng), candidate.commit)


def speculative(seed, bad_share, duration, runners=8, candidates=8):
    """Return how many changes the real planner lands in each unit of time."""
    queue = SimulatedQueue(random.Random(seed), bad_share, runners, candidates)
    queue.run_until(duration)
    return queue.landed / duration


def bisecting(seed, bad_share, duration, batch_size):
    """Return the same for a queue that tests one batch at a time, and halves one that fails.

    With a batch size of 1 it tests one change at a time.
    """
    rng = random.Random(seed)
    batches = []  # a stack, in which each change is whether it is bad
    landed = 0
    now = check_duration(rng)
    while now <= duration:
        batch = batches.pop() if batches else [rng.random() < bad_share for _ in range(batch_size)]
        if not any(batch):
            landed += len(batch)
        elif len(batch) > 1:
            batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        now += check_duration(rng)
    return landed / duration


def main():
    """Print the table of docs/benchmarks.md."""
    parser = argparse.ArgumentParser(description="Simulate the throughput of a merge queue.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--duration", type=int, default=200, help="of each run, in durations of the check")
    args = parser.parse_args()

    def rate(strategy, bad_share, **options):
        return mean(strategy(seed, bad_share, args.duration, **options) for seed in range(args.seeds))

    print("| Bad changes | One at a time | Bisection | Ravenna, 1 runner | 4 runners | 8 runners |")
    print("|---|---|---|---|---|---|")
    for bad_share in 0, 0.005, 0.02, 0.05, 0.1, 0.3:
        rates = [
            rate(bisecting, bad_share, batch_size=1),
            max(rate(bisecting, bad_share, batch_size=size) for size in BISECTED_BATCH_SIZES),
            *(rate(speculative, bad_share, runners=runners) for runners in (1, 4, 8)),
        ]
        print(f"| {bad_share * 100:g}% | " + " | ".join(f"{one:.1f}" for one in rates) + " |", flush=True)


if __name__ == "__main__":
    main()
