"""A real node that is cut off serves reads within its bound of staleness, and no longer."""

from contextlib import closing

import pytest

from tests.support.cluster import ALL, Cluster
from tests.support.garbage import BASE, MAIN
from tests.support.network import Network
from tests.support.packs import pack, snapshot
from tests.support.server import run, until

NEW, OTHER = snapshot(b"new", BASE[0]), snapshot(b"other", BASE[0])


@pytest.mark.long
def test_a_far_node_that_is_cut_off_reads_on_within_its_bound_and_then_fails(tmp_path, name):
    with closing(Network()) as network, Cluster(tmp_path / "cluster", network=network) as cluster:
        (near,) = cluster.add(ALL)
        (patient,) = cluster.add("frontend,replica", flags=["--max-staleness", "1h"])
        (strict,) = cluster.add("frontend,replica", flags=["--max-staleness", "200ms"])
        cluster.settle()
        near.push(name, [(MAIN, None, BASE[0])], pack(*BASE))
        assert patient.refs(name) == strict.refs(name) == {MAIN: BASE[0].hex}
        with network.cut_off(patient.process.pid):
            near.push(name, [(MAIN, BASE[0], NEW[0])], pack(*NEW))
            assert (patient.refs(name), near.refs(name)) == ({MAIN: BASE[0].hex}, {MAIN: NEW[0].hex})
        until(lambda: patient.refs(name) == {MAIN: NEW[0].hex})
        with network.cut_off(strict.process.pid):
            until(lambda: b"try again" in run("git", "ls-remote", strict.url(name), check=False).stderr)
