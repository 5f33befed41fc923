"""Reverting on a branch that requires checks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import FailedPrecondition
from tests.support.gated import Gated


@pytest.fixture
def gated(server, name):
    """A branch on which the files a, b and c have landed, in one move."""
    gated = Gated(server, name)
    gated.client.set_paused(name, "main", paused=True)
    entries = [gated.join(path) for path in "abc"]
    gated.client.set_paused(name, "main", paused=False)
    gated.report(gated.candidate(3), "success")
    gated.landed = dict(zip("abc", map(gated.result, entries), strict=True))
    return gated


def queue_revert(gated, *paths, **options):
    commits = [gated.landed[path].commit for path in paths]
    return gated.client.revert(gated.name, "main", commits, wait=False, **options).entry_id


def test_a_revert_lands_only_once_its_check_has_passed(server, name, gated):
    refused = int(server.cli("revert", name, gated.landed["b"].commit, "--landing", "--nowait").stdout)
    failing = gated.candidate(1)
    gated.report(failing, "failure")
    assert gated.result(refused).outcome == "refused"

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gated.client.revert, name, "main", gated.landed["b"].commit, landing=True)
        candidate = gated.candidate(1, other_than=failing)
        assert gated.files() == ["a", "b", "c"]
        gated.report(candidate, "success")
    result = waiting.result()
    assert (result.outcome, result.commit, gated.files()) == ("reverted", candidate.commit, ["a", "c"])
    assert result.targets[0].before == gated.landed["a"].commit
    assert gated.client.revert(name, "main", gated.landed["b"].commit).outcome == "unchanged"
    with pytest.raises(FailedPrecondition, match="landed 3 changes in version"):
        gated.client.revert(name, "main", versions=[gated.landed["b"].version])


def test_a_queued_revert_is_made_anew_on_the_changes_ahead_of_it(name, gated):
    client = gated.client
    client.set_paused(name, "main", paused=True)
    tip = gated.landed["c"].commit
    client.commit(name, "main", "edit", put={"c": "2"}, expected=tip, land=True, wait=False)
    entries = [
        queue_revert(gated, "a", "c"),
        queue_revert(gated, "a", "b"),
        queue_revert(gated, "b", message="Once more"),
    ]
    gated.join("d")
    client.collect_garbage(name, now=True)
    client.set_paused(name, "main", paused=False)
    gated.report(gated.candidate(5), "success")
    results = [gated.result(entry) for entry in entries]
    assert [result.outcome for result in results] == ["conflict", "reverted", "unchanged"]
    assert results[0].conflict_details[0].kind == "modify/delete"
    assert gated.files() == ["c", "d"]
    assert not client.check(name).problems
