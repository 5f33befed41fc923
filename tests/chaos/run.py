"""One run: three members of etcd and two nodes of each role, each harmed in turn."""

import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.chaos import history
from tests.chaos.clients import NAME, Clients
from tests.support.cluster import ROLES, Cluster
from tests.support.network import Network
from tests.support.server import until

FAULTS = ("kill", "pause", "cut off")

_PUSHERS = 6
_LIMITS = {"archive_interval_seconds": 1, "sweep_grace_seconds": 0, "segment_packs": 8}


class Result(NamedTuple):
    """What one run found, and how much it did."""

    problems: list[str]
    outcomes: Counter  # of the pushes
    collections: int
    # For each fault: its name, its victim's role, and the seconds until pushes went on.
    resumed: list[tuple[str, str, float]]


def run(folder, seed, rounds=1, everyone=False):
    """Run the chaos test. Each round harms one process of each kind in each way, or with `everyone` all of
    them.
    """
    with closing(Network()) as network, Cluster(folder, members=3, network=network) as cluster:
        cluster.add(*ROLES, *ROLES, limits=_LIMITS)
        cluster.settle()
        chaos = _Chaos(cluster, network, random.Random(seed))
        with chaos.load():
            for _ in range(rounds):
                for kind, index, fault in chaos.steps(everyone):
                    chaos.harm(kind, index, fault)
            until(lambda: chaos.clients.maintained)
        return chaos.check()


class _Chaos:
    """The clients and the faults of one run, on a cluster that is up."""

    def __init__(self, cluster, network, rng):
        self._cluster = cluster
        self._network = network
        self._rng = rng
        self._frontends = cluster.having("frontend")
        self._resumed = []
        self.clients = Clients(self._frontends[0], _PUSHERS)

    @contextmanager
    def load(self):
        """Keep pushers, a cloner and an operator busy, each in a thread, for the length of the block."""

        def repeat(step):
            rng = random.Random(self._rng.random())
            while not stop.is_set():
                step(rng)

        clients = self.clients
        frontends = self._frontends
        stop = threading.Event()
        steps = [lambda rng, n=n: clients.push(frontends[n % 2], n, rng) for n in range(_PUSHERS)]
        steps += [
            lambda rng, step=step: step(rng.choice(frontends)) for step in (clients.clone, clients.maintain)
        ]
        with ThreadPoolExecutor(len(steps)) as pool:
            running = [pool.submit(repeat, step) for step in steps]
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
            steps += [(kind, index, fault) for index in indexes for fault in FAULTS]
        return self._rng.sample(steps, len(steps))

    def harm(self, kind, index, fault):
        """Keep one process harmed until pushes go on without it. Then wait for the cluster to be whole."""
        victim = self._victim(kind, index)
        with self._harmed(victim, fault):
            began = time.monotonic()
            waits = [self._wait_for_push(f, began) for f in self._frontends if f is not victim]
        self._resumed.append((fault, kind, max(waits)))
        self._cluster.etcd.wait()
        self._cluster.settle()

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
        if fault == "kill":
            victim.kill()
            yield
            victim.start()
        elif fault == "cut off":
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

        return until(tenth) - since

    def check(self):
        """Check the history against a last clone, and the stores with fsck."""
        clients = self.clients
        frontend = self._frontends[0]
        last = until(lambda: clients.clone(frontend))
        problems = history.problems(clients.history, clients.first, last)
        problems += frontend.client.check(NAME).problems
        outcomes = Counter(op.outcome for op in clients.history if op.written)
        return Result(problems, outcomes, clients.maintained, self._resumed)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
