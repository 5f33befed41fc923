"""A branch that requires checks, as its users meet it: commands, waiting, events and clones."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue

import pytest

from ravenna.client import Client, Conflict, PermissionDenied, Refused, TokenSpec, Unauthenticated
from tests.support.gated import Gated
from tests.support.server import Work, run, until

LINK = "https://ci.example/1"


@pytest.fixture
def gated(server, name):
    return Gated(server, name)


def test_the_right_to_report_is_apart_from_the_right_to_write(server, gated, name):
    made = json.loads(server.cli("token", "create", "--repo", name, "--checks", "--json").stdout)
    with Client(server.base, made["token"]) as reporter:
        assert made["checks"] and reporter.set_status(name, "main", "test", "success").commit == gated.base
        with pytest.raises(PermissionDenied):
            reporter.commit(name, "other", "m", allow_empty=True)
    spec = TokenSpec(repositories=name, checks=True)
    lacking = server.new_token(name, issuer=True)
    with Client(server.base, lacking) as issuer, pytest.raises(PermissionDenied, match="--checks"):
        issuer.create_token(spec)
    with Client(server.base, server.new_token(name, issuer=True, checks=True)) as issuer:
        assert issuer.create_token(spec).checks


def test_a_second_protect_adds_to_the_rule(server, gated, name):
    done = server.cli("protect", name, "main", "--require", "lint", "--retries", "2", "--timeout", "5m")
    assert b"still requires test" in done.stderr
    assert b"requires test, lint [timeout 5" in done.stdout
    assert server.cli("protect", name, "main", "--unrequire", "typo", check=False).returncode
    server.cli("protect", name, "HEAD", "--unrequire", "TEST")
    [rule] = server.client.get_repository(name).rules
    assert (rule.required_checks, rule.check_retries, rule.check_timeout_seconds) == (["lint"], 2, 300)
    assert b"has no rules" in server.cli("unprotect", name, "main").stdout


def test_protects_at_once_lose_no_check(server, gated, name):
    checks = ["a", "b", "c", "d", "e"]
    with ThreadPoolExecutor(len(checks)) as pool:
        list(pool.map(lambda check: server.cli("protect", name, "main", "--require", check), checks))
    [rule] = server.client.get_repository(name).rules
    assert sorted(rule.required_checks) == [*checks, "test"]


def test_the_queue_command_shows_and_steers(server, gated, name):
    assert b"It is paused" in server.cli("queue", name, "--pause").stdout
    first = gated.join("a")
    second = int(server.cli("commit", name, "--land", "--no-wait", "-m", "b", "--put", "b=/dev/null").stdout)
    assert b"Place 1" in server.cli("queue", name, "--front", str(second)).stdout
    server.cli("queue", name, "--cancel", str(first))
    server.cli("queue", name, "main", "--resume")
    candidate = until(lambda: [one for one in gated.queue.candidates if f"/{second}-" in one.ref])[0]

    text = server.cli("queue", name).stdout.decode()
    assert candidate.commit[:12] in text and "test: no status" in text and "cancelled by admin" in text
    [queue] = json.loads(server.cli("queue", name, "--json").stdout)["queues"]
    assert [entry["id"] for entry in queue["entries"]] == [second]


def test_the_land_command_fails_with_the_check_its_link_and_its_output(server, gated, name):
    server.client.commit(name, "work", "m", put={"a": "1"}, start="main")
    with ThreadPoolExecutor() as pool:
        landing = pool.submit(server.cli, "land", name, "work", "--json", check=False)
        gated.report(gated.candidate(1), "failure", link=LINK, output="1 failed\x1b[2J\n")
        done = landing.result()
    *_, output, failure = done.stderr.decode().splitlines()
    assert done.returncode == 1 and output == "| 1 failed\\x1b[2J"
    assert "the check test failed" in failure and LINK in failure
    assert json.loads(done.stdout)["status"]["link"] == LINK


def test_the_client_waits_through_a_crash_of_the_server(start_server, name):
    server = start_server()
    gated = Gated(server, name)
    with ThreadPoolExecutor() as pool, Client(server.base, server.token) as client:

        def start(path, content):
            progress = SimpleQueue()
            files = {path: content}
            call = pool.submit(
                client.commit, name, "main", "m", put=files, land=True, on_progress=progress.put
            )
            return call, progress.get().id

        (good, _), (conflicting, _), (cancelled, last_id) = start("a", "1"), start("a", "2"), start("b", "1")
        server.kill()
        server.start()
        server.client.cancel_entry(name, last_id)
        gated.report(gated.candidate(1), "success")

        assert good.result().commit == server.client.resolve(name, "main").oid
        with pytest.raises(Conflict):
            conflicting.result()
        with pytest.raises(Refused, match="cancelled"):
            cancelled.result()


def test_statuses_and_landed_changes_are_in_events_and_the_log(server, gated, name):
    client = server.client
    client.set_paused(name, paused=True)
    ids = [gated.join("a"), gated.join("b")]
    client.set_paused(name, paused=False)
    start = client.get_repository(name).version
    candidate = gated.candidate(2)
    gated.report(candidate, "pending")
    gated.report(candidate, "success", link=LINK, output="private")
    gated.result(ids[1])

    with client.watch(name, "main", from_version=start, statuses=True) as events:
        watched = pending, passed, landing = list(islice(events, 3))
    assert (pending.status.state, pending.ref) == ("pending", "")
    assert (passed.status.commit, passed.status.link, passed.status.output) == (candidate.commit, LINK, "")
    assert [(one.entry_id, one.actor, one.push_options) for one in landing.landed] == [
        (entry_id, "admin", ["nowait"]) for entry_id in ids
    ]
    assert landing.landed[1].commit == landing.new and landing.landed[1].head
    assert list(client.history(name, "main", page_size=2, statuses=True))[:3] == watched[::-1]
    assert all(event.ref for event in client.history(name))
    assert b"test: success" in server.cli("history", name, "--statuses").stdout
    assert f"Check:  test: success {LINK}\n".encode() in server.cli("log", name).stdout
    with client._transport.request("GET", f"/{name}/events?from={start}&ref=main&statuses=1", {}) as stream:
        data = next(line for line in stream if line.startswith(b"data:"))
        assert json.loads(data[5:])["status"]["state"] == "pending"

    client.set_visibility(name, public=True)
    with Client(server.base, "") as outsider:
        [newest, *_] = outsider.history(name, "main")
        assert [one.head for one in newest.landed] == ["", ""]
        assert outsider.statuses(name).statuses[0].output == ""
        assert "private" not in str(list(outsider.log(name)))
        with pytest.raises(Unauthenticated):
            outsider.watch(name, statuses=True)


def test_candidates_stay_out_of_the_way(server, gated, name, tmp_path):
    gated.join("a")
    candidate = gated.candidate(1)
    agent, reporter = server.new_token(name), server.new_token(name, checks=True)
    for protocol in "0", "2":
        for token in agent, reporter, agent, server.token:
            refs = run("git", "-c", f"protocol.version={protocol}", "ls-remote", server.url(name, token))
            assert (candidate.ref.encode() in refs.stdout) == (token != agent)

    clone = Work.clone(server.url(name, agent), tmp_path / "clone", "--bare")
    for token in agent, server.token:
        clone.git("push", "--mirror", server.url(name, token))
    for source in candidate.commit, candidate.ref.removeprefix("refs/heads/"), "refs/heads/queue/*:refs/q/*":
        clone.git("fetch", "origin", source)
        assert clone.git("rev-parse", "FETCH_HEAD") == candidate.commit

    server.client.fork_repository(name, f"{name}-fork")
    assert [ref.name for ref in server.client.list_refs(f"{name}-fork")] == ["refs/heads/main"]


def test_a_restore_keeps_the_queue_and_an_export_has_none_of_it(start_server, name, tmp_path):
    server = start_server()
    gated = Gated(server, name)
    entry_id = gated.join("a")
    candidate = gated.candidate(1)
    with Client(server.base, server.new_token(name)) as agent:
        gated.join("b", client=agent)
    of_lost_token = gated.candidate(2)
    server.stop()
    server.cli("export", name, tmp_path / "out.git")
    assert Work(tmp_path / "out.git").git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    server.cli("restore", "--yes")
    server.start()

    # To list refs does not wake a queue, so this shows that it goes on by itself.
    until(lambda: of_lost_token.ref not in [ref.name for ref in server.client.list_refs(name)])
    assert gated.queue.candidates[0].ref == candidate.ref
    gated.report(candidate, "success")
    assert gated.result(entry_id).commit == candidate.commit


def test_a_move_keeps_the_queue(start_server, cluster, name):
    server = start_server()
    gated = Gated(server, name)
    entry_id = gated.join("a")
    candidate = gated.candidate(1)
    server.stop()
    cluster.command("move", "--data", server.data)
    [gated.server] = cluster.add()
    gated.report(candidate, "success")
    assert gated.result(entry_id).commit == candidate.commit
