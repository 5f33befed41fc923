"""Stepping in, in a real browser: each action's preview, its form, and its outcome."""

import functools
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from ravenna.client import Client, TokenSpec, Unauthenticated
from tests.support.server import bearer, until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def client(server, name):
    """The admin's client, with a repository whose main has one commit."""
    server.client.create_repository(name)
    server.client.commit(name, "main", "Start", put={"a": "one\n"})
    return server.client


@pytest.fixture
def agent_token(client, name):
    return client.create_token(TokenSpec(name=f"agent {MARKUP}", repositories=[name], write=True))


@pytest.fixture
def agent(server, agent_token):
    with Client(server.base, agent_token.token) as agent:
        yield agent


def tip(client, name, branch="main"):
    return client.resolve(name, branch).oid


def confirm(console, verdict="Done"):
    console.follow("#confirm")
    console.wait_for(verdict, "#verdict")
    assert console.text("#verdict") == verdict


def form_of(console):
    """Return the fields that the preview's form would send."""
    return console.run("return Object.fromEntries(new FormData(document.getElementById('confirm').form))")


def send(server, path, fields):
    headers = {"Origin": server.base, "Content-Type": "application/x-www-form-urlencoded"}
    return server.request("POST", path, urlencode(fields).encode(), bearer(server.token) | headers)


def test_a_branch_is_squashed_landed_and_deleted_under_the_signed_in_token(
    browser, server, client, agent, name
):
    agent.commit(name, "topic", MARKUP, put={MARKUP: "new\n"})
    head = agent.commit(name, "topic", "Second", put={"b": "b\n"})
    person = client.create_token(TokenSpec(name="dana", repositories=[name], write=True))
    browser.sign_in(server, person.token)
    assert browser.open(f"/{name}/land?revision=topic") == 200
    assert MARKUP in browser.text("#commits") and MARKUP in browser.text("#files")
    assert not browser.count("main img")
    browser.follow(text="Squash into one")
    assert "as one commit, made of its 2 commits" in browser.text("#summary")
    browser.check_accessibility()
    assert client.get_repository(name).version == head.version

    browser.find("#message").send_keys("Both at once")
    browser.find("#delete").click()
    confirm(browser)
    assert "topic was deleted" in browser.text()
    browser.check_accessibility()
    assert [commit.subject for commit in client.log(name)] == ["Both at once", "Start"]
    assert list(server.refs(name)) == [b"refs/heads/main"]
    assert [event.token_id for event in client.history(name)][:2] == [person.id] * 2

    browser.follow(text="Restore the branch")
    confirm(browser)
    assert tip(client, name, "topic") == head.commit


def test_a_push_after_the_preview_is_not_landed_unseen(console, client, agent, name):
    agent.commit(name, "topic", "Reviewed", put={"b": "b\n"})
    console.open(f"/{name}/land?revision=topic")
    unseen = agent.commit(name, "topic", "Slipped in", put={"c": "c\n"})
    console.follow("#confirm")
    assert (console.status, client.get_repository(name).version) == (409, unseen.version)
    assert "Nothing was done" in console.text("#stale") and "Slipped in" in console.text("#commits")

    client.commit(name, "main", "Others may land meanwhile", put={"d": "d\n"})
    confirm(console)
    assert next(iter(client.log(name))).subject == "Slipped in"


def test_a_conflict_that_comes_after_the_preview_is_shown_with_both_sides(console, client, agent, name):
    agent.commit(name, "topic", "Theirs", put={"a": f"theirs {MARKUP}\n"})
    console.open(f"/{name}/land?revision=topic")
    ours = client.commit(name, "main", "Ours", put={"a": "ours two\n"})
    console.follow("#confirm")
    assert "cannot land" in console.text("#summary") and not console.count("#confirm")
    assert "ours two" in console.text("#conflicts") and f"theirs {MARKUP}" in console.text("#conflicts")
    assert tip(client, name) == ours.commit
    console.check_accessibility()


def test_a_commit_and_a_whole_landing_are_reverted(console, client, agent, name):
    commits = [agent.commit(name, "topic", f"Add {path}", put={path: "x\n"}).commit for path in "bcd"]
    landing = agent.land(name, "main", "topic")
    console.open(f"/{name}/revert?commit={commits[0]}")
    assert "changes of 1 commit" in console.text("#summary")
    console.check_accessibility()
    console.follow(text="Its whole landing")
    assert "changes of 3 commits" in console.text("#summary")
    console.follow(text="This commit")
    confirm(console)
    assert [entry.path for entry in client.list_tree(name)] == ["a", "c", "d"]

    console.open(f"/{name}/revert?version={landing.version}")
    confirm(console)
    assert [entry.path for entry in client.list_tree(name)] == ["a"]
    console.open(f"/{name}/revert?version={landing.version}")
    assert "nothing to revert" in console.text("#summary") and not console.count("#confirm")


def test_an_undo_names_whose_work_it_takes_out_and_acts_only_on_what_was_seen(console, client, agent, name):
    start = client.resolve(name, "main")
    first = agent.commit(name, "main", "First", put={"b": "b\n"})
    console.open(f"/{name}/undo?ref=main")
    assert f"1 commit, the work of agent {MARKUP}" in console.text("#losses")
    console.check_accessibility()
    second = client.commit(name, "main", "Second", put={"c": "c\n"})
    console.follow("#confirm")
    assert console.count("#stale") and tip(client, name) == second.commit
    assert "the work of admin." in console.text("#losses")

    console.open(f"/{name}/undo?ref=main&version={start.version}")
    assert f"2 commits, the work of admin, agent {MARKUP}" in console.text("#losses")
    assert first.commit[:10] in console.text("#dropped")
    confirm(console)
    assert tip(client, name) == start.oid

    client.set_ref_rule(name, "main", land_only=True)
    console.open(f"/{name}/undo?ref=main")
    assert "only by landing" in console.text("#refusal") and not console.count("#confirm")


def test_a_form_acts_once_however_often_it_is_sent(console, server, client, name):
    before = tip(client, name)
    changed = client.commit(name, "main", "Change", put={"b": "b\n"})
    path = f"/{name}/undo?ref=main"
    console.open(path)
    fields = form_of(console)
    with ThreadPoolExecutor(4) as pool:
        assert {reply.status for reply in pool.map(lambda _: send(server, path, fields), range(4))} == {303}
    confirm(console)
    console.driver.refresh()
    console.driver.back()
    assert (tip(client, name), client.get_repository(name).version) == (before, changed.version + 1)

    # Even once all is again as the preview showed it.
    again = client.undo(name, "main")
    assert send(server, path, fields).status == 303
    assert client.get_repository(name).version == again.version


def test_a_change_to_a_gated_branch_is_queued_and_the_queue_is_steered(console, client, agent, name):
    client.set_ref_rule(name, "main", required_checks=["ci"])
    agent.commit(name, "first", MARKUP, put={"b": "b\n"})
    agent.commit(name, "second", "Second", put={"c": "c\n"})
    first = agent.land(name, "main", "first", wait=False).entry_id
    start = tip(client, name)

    console.open(f"/{name}/queue/pause?branch=main")
    console.check_accessibility()
    confirm(console)
    console.open(f"/{name}/land?revision=second")
    assert "behind 1 change" in console.text("#summary") and "paused" in console.text("#summary")
    confirm(console, "Queued")
    outcome = console.path
    console.follow(text="See the queue")
    assert console.status == 200
    [queue] = client.queues(name).queues
    second = queue.entries[1].id
    assert queue.paused

    console.follow(text="To the front")
    confirm(console)
    assert [entry.id for entry in client.queues(name).queues[0].entries] == [second, first]
    console.open(f"/{name}/queue/cancel?entry={first}")
    assert MARKUP in console.text("#commits")
    console.check_accessibility()
    confirm(console)
    console.open(f"/{name}/queue/cancel?entry={first}")
    assert "left the queue already" in console.text("#refusal")
    console.open(f"/{name}/queue/resume")
    confirm(console)
    assert tip(client, name) == start

    console.open(outcome)

    def pass_checks():
        for candidate in client.queues(name).queues[0].candidates:
            client.set_status(name, candidate.commit, "ci", "success")
        return tip(client, name) != start

    until(pass_checks)
    console.wait_for("Landed", "#verdict")
    console.follow(text="Delete the branch…")
    confirm(console)
    assert not list(client.list_refs(name, ["second"]))


def test_a_token_is_told_beforehand_what_it_may_not_do(browser, server, client, agent, agent_token, name):
    agent.commit(name, "topic", "Work", put={"b": "b\n"})
    client.set_ref_rule(name, "main", required_checks=["ci"])
    entry = agent.land(name, "main", "topic", wait=False).entry_id
    browser.sign_in(server, server.new_token(name, write=False))
    paths = ["land?revision=topic", "revert?commit=main", "undo?ref=topic", "queue/pause", "queue/resume"]
    paths += [f"queue/cancel?entry={entry}", f"queue/front?entry={entry}"]
    tokens = [f"/-/tokens/{agent_token.id}/{action}" for action in ("revoke", "recall")]
    for path in [f"/{name}/{path}" for path in paths] + tokens:
        assert browser.open(path) == 403, path
        assert "You may not do this" in browser.text("#refusal") and not browser.count("#confirm")
    assert browser.open("/-/tokens") == 403

    browser.sign_in(server, server.new_token(name, "refs/land/main"))
    browser.open(f"/{name}/queue/cancel?entry={entry}")
    assert "only its own entries" in browser.text("#refusal")
    browser.open(f"/{name}/land?revision=topic")
    assert "may update only" in browser.text("#kept") and browser.count("#confirm")


def test_a_form_from_another_origin_does_nothing(console, server, client, name, tmp_path):
    changed = client.commit(name, "main", "Change", put={"b": "b\n"})
    console.open(f"/{name}/undo?ref=main")
    inputs = "".join(f'<input name="{key}" value="{value}">' for key, value in form_of(console).items())
    form = f'<form method="post" action="{server.base}{console.path}">{inputs}<button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            console.driver.get(f"http://127.0.0.1:{other.server_port}/")
            console.follow("button")
        finally:
            other.shutdown()
    assert (console.status, client.get_repository(name).version) == (403, changed.version)


def test_tokens_are_searched_paged_and_revoked_but_not_ones_own(browser, server, client, name):
    issuer = client.create_token(TokenSpec(name="boss", repositories=[name], write=True, issuer=True))
    with Client(server.base, issuer.token) as boss:
        specs = [TokenSpec(name=f"Worker {number} {MARKUP}", repositories=[name]) for number in range(52)]
        made = boss.create_tokens(specs)
    browser.sign_in(server, issuer.token)
    browser.follow(text="Tokens")
    ids = browser.texts("#tokens td:first-child .mono")
    browser.follow(text="Next page")
    assert ids + browser.texts("#tokens td:first-child .mono") == sorted(token.id for token in made)
    assert len(ids) == 50 and not browser.count("main img")
    browser.check_accessibility()

    browser.find("#q").send_keys("worker 17")
    browser.follow(text="Search")
    assert browser.texts("#tokens td:first-child .mono") == [made[17].id]
    browser.follow(text="Revoke…")
    browser.check_accessibility()
    confirm(browser)
    outcome = browser.path
    with Client(server.base, made[17].token) as revoked, pytest.raises(Unauthenticated):
        revoked.get_repository(name)

    browser.open(f"/-/tokens/{issuer.id}/revoke")
    assert "that you are signed in with" in browser.text("#refusal") and not browser.count("#confirm")
    assert server.request("GET", outcome, None, bearer(server.token)).status == 404  # It is another token's.


def test_a_recall_shows_its_plan_and_then_what_it_has_done_and_left(
    console, server, client, agent, agent_token, name
):
    agent.commit(name, "main", "Clean", put={"b": "b\n"}, land=True)
    agent.commit(name, "main", "Built on", put={"a": "two\n"}, expected=tip(client, name), land=True)
    agent.commit(name, "own", "Its own branch", put={"c": "c\n"})
    last = client.commit(name, "main", "Later work", put={"a": "three\n"})
    path = f"/-/tokens/{agent_token.id}/recall"
    console.open(f"{path}?since=2999-01-01")
    assert "nothing to take back" in console.text("#summary")
    assert console.open(f"{path}?since=soon") == 400 and "Bad time" in console.text("#refusal")

    console.open(path)
    console.find("#since").send_keys("2h")
    assert not console.find("#confirm").is_enabled()
    console.follow(text="Update the plan")
    assert console.count("#steps-planned li") == 2 and "conflicts" in console.text("#steps-left")
    console.check_accessibility()
    assert agent.get_repository(name).version == last.version

    # The recall goes on with no one watching.
    assert send(server, console.path, form_of(console)).status == 303
    confirm(console, "Done in part")
    assert console.count("#steps-done li") == 2 and console.count("#steps-left li") == 1
    console.check_accessibility()
    assert [entry.path for entry in client.list_tree(name)] == ["a"]
    assert list(server.refs(name)) == [b"refs/heads/main"]


def test_a_recall_that_waits_for_checks_is_followed_to_its_end(console, client, agent, agent_token, name):
    agent.commit(name, "main", "Bad", put={"b": "b\n"}, land=True)
    client.set_ref_rule(name, "main", required_checks=["ci"])
    console.open(f"/-/tokens/{agent_token.id}/recall")
    confirm(console, "Working")
    until(lambda: client.queues(name).queues[0].candidates)
    client.set_status(name, client.queues(name).queues[0].candidates[0].commit, "ci", "success")
    console.wait_for("Revert", "#steps-done")
    console.wait_for("Done", "#verdict")
    assert [entry.path for entry in client.list_tree(name)] == ["a"]


def test_a_recall_that_a_crash_cuts_short_says_so_and_can_be_finished(browser, start_server, name):
    server = start_server(limits={"action_silence_seconds": 4, "outcome_wait_seconds": 0.1})
    server.client.create_repository(name)
    server.client.commit(name, "main", "Start", put={"a": "one\n"})
    token = server.client.create_token(TokenSpec(name="agent", repositories=[name], write=True))
    with Client(server.base, token.token) as agent:
        agent.commit(name, "main", "Bad", put={"b": "b\n"}, land=True)
    server.client.set_ref_rule(name, "main", required_checks=["ci"])
    browser.sign_in(server)
    browser.open(f"/-/tokens/{token.id}/recall")
    browser.follow("#confirm")
    until(lambda: server.client.queues(name).queues[0].candidates)
    server.kill()
    server.start()
    browser.wait_for("Outcome unknown", "#verdict")

    def pass_checks():
        for candidate in server.client.queues(name).queues[0].candidates:
            server.client.set_status(name, candidate.commit, "ci", "success")
        return [entry.path for entry in server.client.list_tree(name)] == ["a"]

    until(pass_checks)
    browser.follow(text="Preview it again")
    assert "been revoked already" in browser.text("#summary")
    confirm(browser)
