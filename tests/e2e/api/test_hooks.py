"""Webhooks, with a receiver on loopback."""

import hmac
import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from urllib.parse import urljoin, urlsplit

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from ravenna.client import FailedPrecondition, InvalidArgument, RefUpdate
from tests.support.gated import Gated
from tests.support.receiver import Receiver
from tests.support.server import Work, new_name, until

MAIN = "refs/heads/main"
NONE = "0" * 40
QUICK = {"hook_poll_seconds": 0.02, "hook_save_seconds": 0.02, "retry_first_seconds": 0.02}


@pytest.fixture
def new_receiver():
    started = []

    def start():
        started.append(Receiver())
        return started[-1]

    yield start
    for receiver in started:
        receiver.stop()


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()


@pytest.fixture
def hooked(name, receiver):
    """A function that creates the repository `name` with a hook. The hook ends with the test."""
    made = []

    def add(server, url=None, create=True, **options):
        if create:
            server.client.create_repository(name)
        made.append(server)
        return server.client.add_hook(name, url or receiver.url, **options)

    yield add
    for server in made:
        if server.process.poll() is None and server.call("Hooks/ListHooks", name=name)[0] == 200:
            for hook in server.client.hooks(name):
                server.client.remove_hook(name, hook.id)


def commit(server, name, path="file", branch="main"):
    return server.client.commit(name, branch, f"write {path}", put={path: new_name()}).commit


def hook_when(server, name, condition):
    return until(lambda: next(filter(condition, server.client.hooks(name)), None))


def test_the_urls_in_a_delivery_are_pages_that_show_the_change(server, name, receiver, hooked):
    hooked(server)
    commit(server, name, "first.txt")
    commit(server, name, "second.txt")
    commit(server, name, "third.txt", branch="topic")

    for body in receiver.pushes(3):
        [path] = body["head_commit"]["added"]
        for url in body["compare"], body["head_commit"]["url"]:
            response = server.request("GET", urlsplit(url).path)
            if response.status == 303:
                response = server.request("GET", urljoin(urlsplit(url).path, response.getheader("Location")))
            assert response.status == 200
            assert f"Changes to {path}".encode() in response.body


def test_a_delivery_has_githubs_form_and_three_signatures(anywhere, name, work, receiver, hooked, tmp_path):
    base = work.commit(name="kept")
    work.commit(name="old")
    work.git("push", "-q", anywhere.url(name), "main")
    before = work.git("rev-parse", "HEAD")
    secret = hooked(anywhere, create=False).secret
    first = work.commit(name="dir/new")
    work.git("rm", "-q", "old")
    second = work.commit(name="kept")
    work.git("push", "-q", anywhere.url(name), "main")

    [body] = receiver.pushes(1)
    assert (body["ref"], body["before"], body["after"]) == (MAIN, before, second)
    assert (body["created"], body["deleted"], body["forced"]) == (False, False, False)
    assert [(c["id"], c["added"], c["removed"], c["modified"]) for c in body["commits"]] == [
        (first, ["dir/new"], [], []),
        (second, [], ["old"], ["kept"]),
    ]
    head = body["head_commit"]
    assert head == body["commits"][-1]
    described = [head["tree_id"], head["message"], head["author"]["email"], head["timestamp"][:19]]
    shown = work.git("log", "-1", "--format=%T%n%s%n%ae%n%cd", "--date=format:%Y-%m-%dT%H:%M:%S")
    assert described == shown.split("\n")
    assert (body["repository"]["full_name"], body["pusher"]["name"]) == (name, "admin")
    with_token = body["repository"]["html_url"].replace("://", f"://x:{anywhere.token}@")
    assert Work.clone(with_token, tmp_path / "clone").git("rev-parse", "HEAD") == second

    [request] = receiver.requests
    assert request.headers["Content-Type"] == "application/json"
    for header, digest in ("X-Hub-Signature", "sha1"), ("X-Hub-Signature-256", "sha256"):
        assert (
            request.headers[header]
            == f"{digest}={hmac.new(secret.encode(), request.body, digest).hexdigest()}"
        )
    assert Webhook(secret).verify(request.body, dict(request.headers)) == body
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(request.body + b" ", dict(request.headers))

    work.git("push", "-qf", anywhere.url(name), f"{base}:main")
    back = receiver.push_of(after=base)
    assert (back["forced"], back["commits"], back["head_commit"]["id"]) == (True, [], base)


@pytest.mark.parametrize("flags", [[], ["--atomic"]])
def test_every_ref_of_a_push_fires_if_it_matches(server, name, work, receiver, new_receiver, hooked, flags):
    hooked(server)
    narrow = new_receiver()
    hooked(server, narrow.url, create=False, refs="topic/*", server_url="https://git.example/base/")
    tip = work.commit()
    work.git("tag", "-am", "release", "v1")
    work.git("tag", "file", "HEAD:file")
    refs = [MAIN, "refs/heads/topic/a", "refs/notes/x", "refs/ravenna/mirror/k/x"]
    work.git("push", "-q", *flags, server.url(name), "v1", "file", *(f"HEAD:{ref}" for ref in refs))
    work.git("push", "-q", server.url(name), ":topic/a")

    deleted = receiver.push_of(deleted=True)
    assert (deleted["after"], deleted["commits"], deleted["head_commit"]) == (NONE, [], None)
    created = {body["ref"]: body for body in receiver.pushes(6)[:-1]}
    assert sorted(created) == [*refs[:3], "refs/tags/file", "refs/tags/v1"]
    assert all(body["created"] and body["before"] == NONE and body["commits"] for body in created.values())
    tag = created["refs/tags/v1"]
    assert (tag["after"], tag["head_commit"]["id"]) == (work.git("rev-parse", "v1"), tip)
    assert [body["ref"] for body in narrow.pushes(2)] == [refs[1]] * 2
    assert narrow.pushes(2)[0]["repository"]["html_url"] == f"https://git.example/base/{name}.git"


def test_a_long_history_is_cut_to_its_newest_commits(server, name, work, receiver, hooked):
    hooked(server)
    base = work.commit()
    work.git("push", "-q", server.url(name), "main")
    one = "commit refs/heads/long\ncommitter A <a@b> {} +0000\ndata 0\n"
    stream = one.format(10**9) + f"from {base}\n" + "".join(one.format(10**9 + n) for n in range(1, 1100))
    work.git("fast-import", "--quiet", stdin=stream.encode())
    work.git("push", "-q", server.url(name), "long:main")

    body = receiver.push_of(before=base)
    assert [c["id"] for c in body["commits"]] == work.git("rev-list", "--reverse", "-256", "long").split()
    assert (body["forced"], body["ravenna"]["truncated"]) == (False, True)


def test_the_api_a_landing_an_undo_and_an_expiry_fire(server, name, receiver, hooked):
    hooked(server)
    client = server.client
    first = commit(server, name)
    client.update_refs(name, [RefUpdate(ref="refs/heads/agent/a", new=first)])
    side = commit(server, name, "side", "agent/a")
    second = commit(server, name)
    landed = client.land(name, "main", side).commit
    client.undo(name, "main")
    client.set_ref_rule(name, "agent/*", expire_seconds=1)
    until(lambda: client.collect_garbage(name) and b"refs/heads/agent/a" not in server.refs(name))

    assert [(body["ref"].removeprefix("refs/heads/"), body["after"]) for body in receiver.pushes(7)] == [
        ("main", first),
        ("agent/a", first),
        ("agent/a", side),
        ("main", second),
        ("main", landed),
        ("main", second),
        ("agent/a", NONE),
    ]


def test_a_sync_fires_for_its_refs_and_not_for_its_records(
    server, name, forge, work, receiver, hooked, tmp_path
):
    hooked(server)
    server.cli("mirror", "sync", name, forge.url, "--cache", tmp_path / "cache")
    last = commit(server, name, branch="main")
    receiver.push_of(after=last)
    synced = work.git("rev-parse", "HEAD")
    assert [(body["ref"], body["after"]) for body in receiver.pushes(2)] == [(MAIN, synced), (MAIN, last)]


def test_a_candidate_fires_with_its_commit(anywhere, name, receiver, hooked):
    gated = Gated(anywhere, name)
    hooked(anywhere, create=False)
    gated.join("change")
    candidate = gated.candidate(1)
    body = receiver.push_of(ref=candidate.ref, created=True)
    assert [c["id"] for c in body["commits"]] == [body["head_commit"]["id"]] == [candidate.commit]

    gated.report(candidate, "success")
    receiver.push_of(ref=MAIN, after=candidate.commit)
    receiver.push_of(ref=candidate.ref, deleted=True)
    assert len(receiver.accepted()) == 3


def test_failures_are_retried_in_order_and_shown(start_server, name, receiver, hooked):
    server = start_server(limits=QUICK)
    secret = hooked(server, receiver.url.replace("://", "://me:hush@") + "?key=hush").secret
    receiver.statuses = [200, 500, 307]
    receiver.status = 503
    commits = [commit(server, name) for _ in range(8)]
    failing = hook_when(server, name, lambda hook: hook.failures >= 3)
    assert (failing.state, failing.lag, failing.delivered) == ("retrying", 7, 1)
    listed = server.cli("hook", "list", name).stdout.decode()
    assert "7 versions" in listed and "answered 503" in listed

    receiver.status = 200
    assert [body["after"] for body in receiver.pushes(8)] == commits
    tries = [request for request in receiver.requests if request.json["after"] == commits[1]]
    assert len(tries) >= 4 and len({request.headers["webhook-id"] for request in tries}) == 1
    assert len({request.headers["X-GitHub-Delivery"] for request in receiver.requests}) == 8
    assert len({request.client_port for request in receiver.accepted()[1:]}) == 1
    assert {request.path for request in receiver.requests} == {"/hook?key=hush"}  # No redirect was followed.
    assert tries[0].headers["Authorization"] == f"Basic {b64encode(b'me:hush').decode()}"
    assert hook_when(server, name, lambda hook: not hook.lag).state == "active"

    shown = listed + server.cli("hook", "list", name, "--json").stdout.decode() + json.dumps(server.logs())
    assert "a hook fails" in shown and "hush" not in shown and secret not in shown


def test_a_slow_receiver_holds_up_no_write_and_no_other_hook(server, name, receiver, new_receiver, hooked):
    hooked(server)
    other = new_receiver()
    hooked(server, other.url, create=False)
    receiver.open.clear()
    commits = [commit(server, name)]
    until(lambda: receiver.requests)
    commits += [commit(server, name) for _ in range(3)]
    assert [body["after"] for body in other.pushes(4)] == commits
    assert len(receiver.requests) == 1

    receiver.open.set()
    assert [body["after"] for body in receiver.pushes(4)] == commits


def test_a_silent_receiver_times_out_and_no_proxy_is_used(start_server, name, receiver, new_receiver, hooked):
    proxy = new_receiver()
    variables = dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], f"http://127.0.0.1:{proxy.port}")
    server = start_server(limits={"delivery_seconds": 0.3}, env=variables)
    hooked(server)
    receiver.open.clear()
    assert "did not answer" in server.client.test_hook(name).error
    until(lambda: receiver.requests)
    assert not proxy.requests


def test_the_commands_and_a_receiver_that_is_gone(server, name, receiver):
    server.client.create_repository(name)
    added = json.loads(server.cli("hook", "add", name, receiver.url, "--ref", "heads/main", "--json").stdout)
    assert added["secret"].startswith("whsec_") and added["refs"] == [MAIN]
    with pytest.raises(FailedPrecondition):
        server.client.skip_delivery(name)
    with pytest.raises(InvalidArgument):
        server.client.add_hook(name, receiver.url, refs="refs/ravenna/*")

    receiver.status = 410
    first = commit(server, name)
    hook_when(server, name, lambda hook: hook.state == "stopped")
    assert b"answered 410" in server.cli("hook", "test", name, check=False).stderr
    receiver.status = 200
    server.cli("hook", "test", name, added["id"])
    receiver.push_of(after=first)

    receiver.statuses = [410]
    commit(server, name)
    third = commit(server, name)
    hook_when(server, name, lambda hook: hook.state == "stopped" and hook.delivered == 1)
    server.cli("hook", "skip", name)
    assert [body["after"] for body in receiver.pushes(2)] == [first, third]
    hook_when(server, name, lambda hook: "admin's request" in hook.skipped)

    assert "secret" not in json.loads(server.cli("hook", "remove", name, added["id"], "--json").stdout)
    assert server.client.hooks(name) == []


def test_a_hook_belongs_to_its_repository_and_not_to_its_name(start_server, name, receiver, hooked):
    server = start_server(limits=QUICK)
    client = server.client
    hooked(server)
    renamed, fork = new_name(), new_name()
    client.rename_repository(name, renamed)
    client.create_repository(name)
    commit(server, name)
    first = commit(server, renamed)
    assert receiver.push_of(after=first)["repository"]["full_name"] == renamed
    client.fork_repository(renamed, fork)
    assert client.hooks(fork) == client.hooks(name) == []

    receiver.status = 500
    second = commit(server, renamed)
    hook_when(server, renamed, lambda hook: hook.failures)
    client.delete_repository(renamed)
    client.undelete_repository(renamed)
    receiver.status = 200
    assert [body["after"] for body in receiver.pushes(2)] == [first, second]


def test_a_deleted_repositorys_hook_stops_and_is_erased_with_it(start_server, name, receiver, hooked):
    server = start_server(limits=QUICK | {"archive_interval_seconds": 0.2}, compactors=1)
    hooked(server)
    receiver.status = 500
    commit(server, name)
    hook_when(server, name, lambda hook: hook.failures)

    server.client.set_retention(name, 0)
    server.client.delete_repository(name)
    until(lambda: "erased a hook" in json.dumps(server.logs()), seconds=40)

    server.stop()
    with closing(sqlite3.connect(server.data / "log.sqlite")) as log:
        assert log.execute("SELECT key FROM catalog WHERE key LIKE 'hook%'").fetchall() == [("hook-changes",)]


def test_a_move_keeps_a_hook_and_what_it_owes(start_server, cluster, name, receiver, hooked):
    server = start_server()
    secret = hooked(server).secret
    first = commit(server, name)
    receiver.pushes(1)
    receiver.status = 500
    second = commit(server, name)
    server.stop()

    receiver.status = 200
    cluster.command("move", "--data", server.data)
    cluster.add(compactors=0)
    assert [body["after"] for body in receiver.pushes(2)] == [first, second]
    last = receiver.requests[-1]
    assert Webhook(secret).verify(last.body, dict(last.headers))["after"] == second


def test_what_has_passed_retention_is_reported(start_server, name, receiver, hooked):
    server = start_server(limits=QUICK, compactors=1)
    hook = hooked(server)
    receiver.status = 410
    commit(server, name)
    hook_when(server, name, lambda hook: hook.state == "stopped")
    server.client.set_retention(name, 0)
    server.client.collect_garbage(name, now=True)
    server.stop()  # so that the old records leave its memory too
    server.start()
    last = commit(server, name)

    receiver.status = 200
    server.client.test_hook(name)
    assert [body["after"] for body in receiver.pushes(1)] == [last]
    [gap] = [ping.json["skipped"] for ping in receiver.accepted("ping") if "skipped" in ping.json]
    assert gap["first_version"] == hook.version + 1
    hook_when(server, name, lambda hook: f"to {gap['last_version']}, which passed retention" in hook.skipped)


def test_what_was_due_while_all_was_down_arrives_after_a_kill(start_server, name, receiver, hooked):
    server = start_server()
    hooked(server)
    receiver.stop()
    commits = [commit(server, name) for _ in range(3)]
    assert "cannot connect" in hook_when(server, name, lambda hook: hook.failures).last_error
    server.kill()

    receiver.start()
    server.start()
    assert [body["after"] for body in receiver.pushes(3)] == commits


def test_idle_hooks_beyond_one_poll_are_all_woken(start_server, receiver):
    server = start_server(limits=QUICK)
    names = [new_name() for _ in range(110)]
    for name in names:
        server.client.create_repository(name)
        server.client.add_hook(name, receiver.url)
    for name in names:
        commit(server, name)
    assert {body["repository"]["full_name"] for body in receiver.pushes(110)} == set(names)


def test_another_replica_goes_on_in_order(cluster, name, receiver, hooked):
    limits = QUICK | {"delivery_seconds": 2, "hook_lease_seconds": 4}
    frontend, *replicas = cluster.add("frontend,refcas", "replica", "replica", limits=limits, compactors=0)
    cluster.settle()
    hooked(frontend)
    commits = [commit(frontend, name) for _ in range(5)]
    assert [body["after"] for body in receiver.pushes(5)] == commits

    # The sender dies with its lease, in the middle of a delivery.
    receiver.open.clear()
    commits += [commit(frontend, name) for _ in range(5)]
    receiver.pushes(6)
    sender = max(replicas, key=lambda node: node.metric("ravenna_hook_deliveries_total"))
    sender.kill()
    receiver.open.set()
    receiver.push_of(after=commits[-1])
    positions = [commits.index(body["after"]) for body in receiver.pushes(10)]
    assert positions == [*range(6), *range(positions[6], 10)] and positions[6] <= 5
