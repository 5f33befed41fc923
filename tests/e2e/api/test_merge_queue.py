"""The merge queue, with real git and the API as its users, and the test as its CI."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import Aborted, Client, FailedPrecondition, PermissionDenied, RefUpdate, Unauthenticated
from tests.support.gated import LAND, Gated, land, pushing, read_until
from tests.support.server import Work, until


@pytest.fixture
def gated(server, name):
    return Gated(server, name)


def clone(gated, folder):
    token = gated.server.new_token(gated.name, "refs/land/main", "refs/heads/agent")
    return Work.clone(gated.server.url(gated.name, token), folder)


def test_a_push_shows_its_progress_and_lands_exactly_the_commit_that_passed(anywhere, name, tmp_path):
    gated = Gated(anywhere, name)
    first = gated.join("first")
    agent = clone(gated, tmp_path / "agent")
    agent.commit(b"1", "mine")
    with pushing(agent) as push:
        assert "Place 2 in the queue of main" in read_until(push, "waiting for the check test on queue/main/")
        candidate = gated.candidate(2)
        assert gated.queue.commit == gated.base
        gated.report(candidate, "success")
        assert candidate.commit in read_until(push, "Landed on main")
        assert push.wait() == 0
    assert gated.result(first).outcome == "committed"
    assert anywhere.refs(name) == {b"refs/heads/main": candidate.commit}
    assert gated.files() == ["first", "mine"]
    assert "Nothing to land" in land(agent)
    assert not anywhere.client.check(name).problems


def test_a_failure_is_narrowed_down_and_its_author_gets_the_check_its_link_and_its_output(gated, tmp_path):
    gated.client.set_paused(gated.name, paused=True)
    good = gated.join("good")
    agent = clone(gated, tmp_path / "agent")
    agent.commit(b"1", "bad")
    with pushing(agent) as push:
        read_until(push, "the queue is paused")
        behind = gated.join("behind")
        gated.client.set_paused(gated.name, paused=False)
        details = {
            "description": "2 tests",
            "link": "https://ci.example.invalid/7",
            "output": "a\n\x1b[2Jb\n",
        }
        gated.report(gated.candidate(2), "failure", **details)
        until(lambda: [one.changes for one in gated.queue.candidates] == [1, 2])
        assert gated.queue.length == 3  # Nothing is blamed while what lies under it is untested.
        gated.report(gated.candidate(1), "success")
        said = push.communicate()[1]
    assert push.returncode and "(the check test failed)" in said
    assert "2 tests https://ci.example.invalid/7" in said and "| \\x1b[2Jb" in said
    assert gated.result(good).commit
    gated.report(gated.candidate(1), "success")
    assert gated.result(behind).commit and gated.files() == ["behind", "good"]


def test_a_client_that_leaves_stays_in_the_queue_and_joins_its_entry_again(gated, tmp_path):
    agent = clone(gated, tmp_path / "agent")
    agent.commit()
    with pushing(agent) as push:
        queued = read_until(push, "Queued for main as entry")
    assert queued in land(agent, "-o", "nowait")
    with pushing(agent) as push:
        assert read_until(push, "Queued for main") == queued
        assert gated.queue.length == 1
        gated.report(gated.candidate(1), "success")
        read_until(push, "Landed on main")


def test_the_pass_of_an_old_candidate_does_not_count_for_a_rebuilt_one(gated):
    first, second = gated.join("a"), gated.join("b")
    old = gated.candidate(2)
    gated.client.cancel_entry(gated.name, first)
    until(lambda: gated.queue.candidates and gated.files(gated.queue.candidates[0].commit) == ["b"])
    gated.report(old, "success")
    gated.report(gated.candidate(1), "failure")
    assert [gated.result(entry).outcome for entry in (first, second)] == ["cancelled", "refused"]
    assert gated.queue.commit == gated.base


@pytest.mark.parametrize("verdict", ["success", "failure"])
def test_a_check_that_is_set_back_to_pending_has_not_decided(gated, verdict):
    entry = gated.join("a")
    candidate = gated.candidate(1)
    gated.client.set_paused(gated.name, paused=True)
    gated.report(candidate, verdict)
    gated.report(candidate, "pending")
    gated.client.set_paused(gated.name, paused=False)
    gated.join("b")
    gated.candidate(2)  # So the queue has looked at the first since it resumed.
    assert (gated.queue.length, gated.queue.commit) == (2, gated.base)
    gated.report(candidate, "success")
    assert gated.result(entry).commit == candidate.commit


def test_every_required_check_must_pass_in_any_case_of_its_name(server, name):
    gated = Gated(server, name, required_checks=["test", "Lint"])
    entry = gated.join("a")
    candidate = gated.candidate(1)
    gated.report(candidate, "success")
    gated.report(candidate, "failure", check="optional")
    assert "waiting for the check Lint" in gated.queue.entries[0].progress
    gated.report(candidate, "success", check="lint")
    assert gated.result(entry).commit == candidate.commit


def test_a_commit_that_is_pushed_to_the_source_branch_meanwhile_does_not_land(gated):
    client, name = gated.client, gated.name
    client.commit(name, "agent", "m", put={"reviewed": "1"})
    with ThreadPoolExecutor(1) as pool:
        landing = pool.submit(client.land, name, "main", "agent")
        candidate = gated.candidate(1)
        client.commit(name, "agent", "m", put={"untested": "1"})
        gated.report(candidate, "success")
        assert landing.result().commit == candidate.commit
    assert gated.files() == ["reviewed"]


def test_a_conflict_with_a_change_ahead_counts_only_if_that_lands(gated):
    bad, first, second = (gated.join("same", content) for content in "123")
    gated.report(gated.candidate(1), "failure")
    assert gated.result(bad).outcome == "refused"
    gated.report(gated.candidate(1), "success")
    assert gated.result(first).commit
    assert (gated.result(second).outcome, gated.result(second).conflicts) == ("conflict", ["same"])


def test_a_conflict_with_the_branch_itself_is_reported_at_once(gated, tmp_path):
    agent = clone(gated, tmp_path / "agent")
    gated.join("same")
    gated.report(gated.candidate(1), "success")
    until(lambda: gated.files())
    agent.commit(b"other", "same")
    assert "conflict: same" in agent.fails("push", "-o", "nowait", "origin", LAND)


def test_a_flaky_check_is_tried_again_under_a_new_name(server, name):
    gated = Gated(server, name, check_retries=1)
    for last_verdict, outcome in ("success", "committed"), ("failure", "refused"):
        entry = gated.join(last_verdict)
        first = gated.candidate(1)
        gated.report(first, "failure")
        again = gated.candidate(1, other_than=first)
        assert (again.commit, again.state) == (first.commit, "testing")
        gated.report(again, last_verdict)
        assert gated.result(entry).outcome == outcome
    assert gated.result(entry).reason == "the check test failed 2 times"


def test_a_check_that_never_reports_times_out(server, name):
    gated = Gated(server, name, check_timeout_seconds=1)
    with pytest.raises(FailedPrecondition, match="the check test timed out: nothing reported on it for 1s"):
        gated.client.commit(name, "main", "m", put={"a": "1"}, land=True)
    assert list(server.refs(name)) == [b"refs/heads/main"]


def test_the_entries_of_a_revoked_token_leave_and_a_token_cancels_only_its_own(gated):
    token = gated.server.new_token(gated.name)
    others = gated.join("other")
    with Client(gated.server.base, token) as client:
        cancelled, revoked = gated.join("a", client=client), gated.join("b", client=client)
        with pytest.raises(PermissionDenied):
            client.cancel_entry(gated.name, others)
        with pytest.raises(PermissionDenied, match="--checks"):
            client.set_status(gated.name, gated.base, "test", "success")
        assert client.cancel_entry(gated.name, cancelled).outcome == "cancelled"
    candidate = gated.candidate(2)
    gated.client.revoke_tokens(token)
    gated.report(candidate, "success")
    assert gated.result(revoked).reason == "its token has been revoked, or has expired"
    assert gated.files() == []


def test_an_entry_whose_token_has_expired_is_not_told_that_it_was_revoked(start_server, name):
    server = start_server(limits={"token_sweep_seconds": 0.05, "token_changes_kept": 1})
    gated = Gated(server, name)
    token = server.new_token(name)
    with Client(server.base, token) as client:
        entry = gated.join("a", client=client)

    server.client.renew_tokens(token, ttl_seconds=1)

    def has_left():
        # More changes than the catalog lists make the queue read its tokens again, as a restart does.
        server.client.revoke_tokens(server.new_token(name), server.new_token(name))
        return not gated.queue.length

    until(has_left)
    assert "expired" in gated.result(entry).reason


def test_outsiders_read_a_candidate_as_any_branch_but_not_the_queue(gated):
    gated.join("a")
    candidate = gated.candidate(1)
    gated.client.set_visibility(gated.name, public=True)
    with Client(gated.server.base, "") as outsider:
        assert outsider.read_file(gated.name, candidate.ref, "a") == b"1"
        with pytest.raises(Unauthenticated):
            outsider.queues(gated.name)


def test_an_entry_that_moves_to_the_front_lands_first(gated):
    gated.join("a")
    urgent = gated.join("urgent")
    old = gated.candidate(1)
    assert gated.client.move_to_front(gated.name, urgent).place == 1
    gated.report(gated.candidate(1, other_than=old), "success")
    assert gated.result(urgent).commit and gated.files() == ["urgent"]


def test_no_one_else_moves_the_branch_or_writes_a_candidate(gated):
    gated.join("a")
    candidate = gated.candidate(1)
    updates = [
        RefUpdate(ref="main", new=candidate.commit),
        RefUpdate(ref=candidate.ref, new=gated.base),
        RefUpdate(ref=candidate.ref, delete=True),
        RefUpdate(ref="queue/main/mine", new=gated.base),
    ]
    for update in updates:
        with pytest.raises(FailedPrecondition):
            gated.client.update_refs(gated.name, [update])
    gated.client.update_refs(gated.name, [RefUpdate(ref="queue/other", new=gated.base)])


def test_a_status_is_set_only_if_it_is_as_expected(gated):
    first = gated.client.set_status(gated.name, "main", "test", "pending", expected_version=0)
    with pytest.raises(Aborted):
        gated.client.set_status(gated.name, "main", "TEST", "pending", expected_version=0)
    gated.client.set_status(gated.name, "main", "test", "success", expected_version=first.version)
    assert [status.state for status in gated.client.statuses(gated.name).statuses] == ["success"]


def test_lifting_the_rule_lands_what_waits(gated):
    entry = gated.join("a")
    gated.client.set_ref_rule(gated.name, "main", land_only=False)
    assert gated.result(entry).commit and gated.files() == ["a"]


def test_a_repeated_idempotency_key_follows_the_first_entry(gated):
    def commit(**options):
        return gated.client.commit(
            gated.name, "main", "m", put={"a": "1"}, land=True, idempotency_key="k", **options
        )

    entry = commit(push_options="nowait").entry_id
    assert commit(push_options="nowait").entry_id == entry
    candidate = gated.candidate(1)
    gated.report(candidate, "success")
    assert commit().commit == candidate.commit


def test_the_queue_outlives_a_collection_and_a_crash(start_server, name):
    server = start_server(compactors=1)
    gated = Gated(server, name, candidates_max=1)
    entries = [gated.join(path) for path in "abc"]
    candidate = gated.candidate(1)
    server.client.collect_garbage(name, retain_seconds=0, now=True)
    server.kill()
    server.start()
    gated.report(candidate, "success")
    gated.report(gated.candidate(2), "success")
    assert all(gated.result(entry).commit for entry in entries)
    assert gated.files() == ["a", "b", "c"] and not server.client.check(name).problems
