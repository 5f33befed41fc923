"""One run: three members of etcd and two nodes of each role, each harmed in turn."""

import itertools
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.chaos import errors, history
from tests.chaos.clients import NAME, Clients
from tests.chaos.errors import CUT_OFF, FLIP, KILL, OVERLOAD, PAUSE, ClientError, Fault
from tests.chaos.ledger import Ledger
from tests.chaos.workflows import Forker, GatedQueue, Lander, Purger
from tests.support.bit_rot import flip_a_bit
from tests.support.cluster import ROLES, Cluster
from tests.support.network import Network
from tests.support.server import until

OPERATIONS = {"push", "clone", "fetch", "collect", "land", "enqueue", "run checks", "fork", "rename", "purge"}

_PUSHERS = 6
_LIMITS = {"archive_interval_seconds": 1, "sweep_grace_seconds": 0, "segment_packs": 8}


class Result(NamedTuple):
    """What one run found, and how much it did."""

    problems: list[str]
    outcomes: Counter  # of the pushes
    successes: Counter  # by operation
    errors: list[ClientError]
    resumed: list[tuple[Fault, float]]  # each fault, and the seconds until pushes went on


def run(folder, seed, faults=None, is_busy=False):
    """Run the chaos test: for a number of faults, or else to harm one process of each kind in each way.

    On a machine that `is_busy`, a timeout needs no fault to explain it.
    """
    with closing(Network()) as network, Cluster(folder, members=3, network=network) as cluster:
        cluster.add(*ROLES, *ROLES, limits=_LIMITS)
        cluster.settle()
        chaos = _Chaos(cluster, network, random.Random(seed))
        if faults is None:
            steps = chaos.steps(everyone=False)
        else:
            rounds = (chaos.steps(everyone=True) for _ in itertools.count())
            steps = itertools.islice(itertools.chain.from_iterable(rounds), faults)
        with chaos.load():
            for kind, index, fault in steps:
                chaos.harm(kind, index, fault)
            chaos.wait_for_each_operation()
        return chaos.check(is_busy)


class _Chaos:
    """The clients and the faults of one run, on a cluster that is up."""

    def __init__(self, cluster, network, rng):
        self._cluster = cluster
        self._network = network
        self._rng = rng
        self._frontends = cluster.having("frontend")
        self._resumed = []
        self._ledger = ledger = Ledger()
        frontend = self._frontends[0]
        self.clients = Clients(frontend, _PUSHERS, ledger, cluster.folder)
        self._lander = Lander(frontend, ledger)
        self._queue = GatedQueue(frontend, ledger)
        self._forker = Forker(self.clients, ledger)
        self._purger = Purger(frontend, ledger, cluster.folder / "blobs")

    @contextmanager
    def load(self):
        """Keep every client busy, each in a thread, for the length of the block."""

        def repeat(step, rest_seconds, rng):
            while not stop.wait(rest_seconds):
                step(rng)

        clients = self.clients
        frontends = self._frontends
        stop = threading.Event()
        steps = [(lambda rng, n=n: clients.push(frontends[n % 2], n, rng), 0) for n in range(_PUSHERS)]
        # The rests leave the machine enough CPU for the nodes' heartbeats.
        for step in clients.clone, clients.fetch, clients.maintain, self._lander.land, self._queue.step:
            steps.append((lambda rng, step=step: step(rng.choice(frontends)), 0.3))
        for step in self._forker.fork, self._purger.purge:
            steps.append((lambda rng, step=step: step(*rng.sample(frontends, 2)), 1))
        with ThreadPoolExecutor(len(steps)) as pool:
            running = [pool.submit(repeat, *step, random.Random(self._rng.random())) for step in steps]
            try:
                yield
            finally:
                stop.set()
        for client in running:
            client.result()

    def steps(self, everyone):
        """Return one round's arguments for `harm`, shuffled."""
        counts = {"etcd": 3, **dict.fromkeys(ROLES, 2)}
        steps = []
        for kind, count in counts.items():
            indexes = range(count) if everyone else [None]
            faults = [KILL, PAUSE, CUT_OFF, FLIP] if kind == "replica" else [KILL, PAUSE, CUT_OFF]
            steps += [(kind, index, fault) for index in indexes for fault in faults]
        return self._rng.sample(steps, len(steps))

    def harm(self, kind, index, fault):
        """Keep one process harmed until pushes go on without it. Then wait for the cluster to be whole."""
        victim = self._victim(kind, index)
        start = time.monotonic()
        with self._harmed(victim, fault):
            began = time.monotonic()
            waits = [self._wait_for_push(f, began) for f in self._frontends if f is not victim]
        self._cluster.etcd.wait()
        self._cluster.settle()
        name = victim.name if kind != "etcd" else ""
        self._resumed.append((Fault(fault, kind, name, start, time.monotonic()), max(waits)))

    def wait_for_each_operation(self):
        """Wait until every operation has succeeded once more, which shows that none is stuck."""
        before = self._ledger.successes
        with suppress(AssertionError):  # The errors will say why, so they must be reported too.
            until(lambda: (self._ledger.successes - before).keys() >= OPERATIONS, seconds=300)
        stuck = OPERATIONS - (self._ledger.successes - before).keys()
        self._ledger.require(not stuck, f"with no fault, these do not succeed: {stuck}")

    def _victim(self, kind, index):
        """Return a process of a kind: with no index, the one whose loss matters most."""
        cluster = self._cluster
        candidates = cluster.etcd.members if kind == "etcd" else cluster.having(kind)
        if index is not None:
            return candidates[index]
        if kind == "etcd":
            return cluster.etcd.leader()
        sequencer = self._frontends[0].client.cluster_status(NAME).sequencer
        return next((node for node in candidates if node.name == sequencer), self._rng.choice(candidates))

    @contextmanager
    def _harmed(self, victim, fault):
        if fault == KILL:
            victim.kill()
            yield
            victim.start()
        elif fault == FLIP:
            # Merges soon replace the newest files, so each file is hit and not just one.
            for path in victim.files("cache/*/packs/*") + victim.files("cache/*/responses/*"):
                flip_a_bit([path], self._rng)
            yield
        elif fault == CUT_OFF:
            with self._network.cut_off(victim.process.pid):
                yield
        else:
            process = psutil.Process(victim.process.pid)
            family = [process, *process.children()]
            try:
                _signal(family, signal.SIGSTOP)
                yield
            finally:
                _signal(family, signal.SIGCONT)

    def _wait_for_push(self, frontend, since):
        """Return the seconds until this frontend had acknowledged ten pushes that all began after a time."""

        def tenth():
            recent = self.clients.history[-5000:]
            ends = [
                op.end
                for op in recent
                if op.by == frontend.name and op.start > since and op.outcome == history.OK
            ]
            time.sleep(0.1)
            return len(ends) >= 10 and sorted(ends)[9]

        return until(tenth, seconds=300) - since

    def check(self, is_busy):
        """Check the history against a last clone, the stores with fsck, and the errors against the faults."""
        clients = self.clients
        ledger = self._ledger
        frontend = self._frontends[0]
        last = until(lambda: clients.clone(frontend))
        problems = history.problems(clients.history, clients.first, last)
        self._lander.finish(frontend)
        self._queue.finish(frontend)
        problems += dict.fromkeys(ledger.broken_promises)
        for name in NAME, Lander.NAME, GatedQueue.NAME, Purger.NAME:
            problems += frontend.client.check(name).problems

        faults = [fault for fault, _ in self._resumed]
        for error in errors.unexplained(ledger.errors, [*faults, Fault(OVERLOAD)] if is_busy else faults):
            earlier = [fault for fault in faults if fault.start < error.end]
            problems.append(f"no fault explains {error}; the latest was {earlier[-1:]}")
        outcomes = Counter(op.outcome for op in clients.history if op.written)
        return Result(problems, outcomes, ledger.successes, ledger.errors, self._resumed)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
