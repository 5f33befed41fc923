"""What the API gives for looking at a queue: pages of entries, failures, and landings over time."""

import pytest

from ravenna.client import InvalidArgument
from tests.support.gated import Gated, land
from tests.support.server import Work


def test_landings_are_counted_on_a_branch_with_no_checks_and_plain_pushes_are_not(server, name, tmp_path):
    client = server.client
    client.create_repository(name)
    first = client.commit(name, "main", "Directly", put={"base": "1"}).commit
    base = client.commit(name, "main", "By the API", put={"more": "2"}, land=True).commit
    work = Work.clone(server.url(name), tmp_path / "work")
    work.commit(b"1", "landed")
    land(work)
    landed = client.resolve(name, "main").oid
    work.commit(b"1", "pushed")
    work.git("push", "origin", "HEAD:main")
    for period in "hour", "day", "week":
        found = client.landings(name, period=period)
        assert (sum(found.landed), sum(found.refused)) == (2, 0)
    assert [(one.old, one.new) for one in found.latest] == [(base, landed), (first, base)]
    assert found.latest[1].subject == "By the API"
    assert "main has had 2 landed" in server.cli("queue", name, "--landings", "week").stdout.decode()
    with pytest.raises(InvalidArgument, match="give hour, day or week"):
        client.landings(name, period="year")


def test_a_merge_queue_counts_each_entry_under_its_own_actor(server, name):
    gated = Gated(server, name)
    bad = gated.join("bad")
    gated.report(gated.candidate(1), "failure")
    gated.result(bad)
    gated.join("first")
    last = gated.join("second")
    gated.report(gated.candidate(2), "success")
    gated.result(last)
    found = gated.client.landings(name)
    assert (sum(found.landed), sum(found.refused)) == (2, 1)
    assert [(one.subject, one.actor) for one in found.latest[:2]] == [("second", "admin"), ("first", "admin")]
    assert found.latest[0].old == found.latest[1].new
