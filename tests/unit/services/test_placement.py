"""Which replica takes a push."""

from types import SimpleNamespace

from ravenna.services.cluster.placement import for_push

BRANCHES = [("org/app", b"refs/heads/agent-%d" % number) for number in range(100)]
MAINS = [(f"org/app-{number}", b"refs/heads/main") for number in range(100)]


def choices(own_in_flight, other_in_flight, turn=0, refs=BRANCHES):
    """The node for each ref, at a frontend that is a replica too."""
    nodes = [
        SimpleNamespace(address="own", is_local=True, in_flight=own_in_flight, load=0.0),
        SimpleNamespace(address="other", is_local=False, in_flight=other_in_flight, load=0.0),
    ]
    return [for_push(nodes, name, ref, turn).address for name, ref in refs]


def test_under_load_each_ref_keeps_its_node_and_the_nodes_share_the_refs():
    usual = choices(30, 30)
    assert 35 < usual.count("own") < 65
    assert choices(10, 50) == choices(50, 10, turn=1) == usual


def test_the_nodes_share_the_mains_of_many_repositories():
    assert 35 < choices(30, 30, refs=MAINS).count("own") < 65


def test_a_node_that_falls_far_behind_gets_no_more_pushes():
    assert set(choices(0, 6)) == {"own"}
    assert set(choices(100, 5)) == {"other"}


def test_with_no_load_a_push_makes_no_hop():
    assert set(choices(0, 0)) == {"own"}
