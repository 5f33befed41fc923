"""One node with a fast clock cannot make a cluster erase garbage early."""

import random

from tests.support.cluster import ALL
from tests.support.garbage import MAIN, A, oids
from tests.support.packs import pack, snapshot
from tests.support.server import ROOT

LARGE = snapshot(random.Random(1).randbytes(50_000))
SECRET = snapshot(b"secret", LARGE[0])


def test_a_real_node_with_a_fast_clock_is_outvoted(cluster):
    [sound] = cluster.add("frontend,replica,refcas")
    names = [f"test/r{number}" for number in range(3)]
    for name in names:
        sound.push(name, [(MAIN, None, LARGE[0]), (A, None, SECRET[0])], pack(*LARGE, *SECRET))
        sound.push(name, [(A, SECRET[0], None)])
    cluster.add(ALL, env={"PYTHONPATH": str(ROOT / "tests/support/fast_clock")})
    cluster.settle()
    for name in names:
        assert sound.client.collect_garbage(name, now=True).objects == len(oids(LARGE, SECRET))
