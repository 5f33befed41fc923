"""What a token that may update only some refs is shown, and what stock git then sends."""

import json
import re

import pytest

from tests.support import packs
from tests.support.cluster import ALL
from tests.support.server import Work, bearer, until

FILES = 200


def advance(work, count, branch="main"):
    """Commits that each change one file."""
    stream = b"reset refs/heads/%s\nfrom refs/heads/%s^0\n" % (branch.encode(), branch.encode())
    for n in range(count):
        stream += b"commit refs/heads/%s\ncommitter A <a@example.invalid> now\ndata 0\n" % branch.encode()
        stream += b"M 100644 inline counter\ndata <<E\n%d\nE\n" % n
    work.git("fast-import", "--quiet", "--date-format=now", stdin=stream)
    return work.git("rev-list", "--reverse", f"-{count}", branch).split()


def objects_sent(work, *arguments, config=()):
    trace = work.path / ".git/trace"
    work.git(*config, "push", *arguments, env={"GIT_TRACE2_EVENT": str(trace)})
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    trace.unlink()
    [count] = [int(event["value"]) for event in events if event.get("key") == "write_pack_file/wrote"]
    return count


def shown(server, name, token):
    body = server.request("GET", f"/{name}/info/refs?service=git-receive-pack", None, bearer(token)).body
    return [(ref.decode(), oid.decode()) for oid, ref in re.findall(rb"([0-9a-f]{40}) ([^\0\n]+)", body)]


def move_main(server, name, work, count):
    """A push for each commit, so that the tip that was cloned is long past."""
    old = work.git("rev-parse", "main")
    tips = advance(work, count)
    work.git("push", server.url(name), "main:refs/heads/staged")
    for new in tips:
        body = packs.pkt(f"{old} {new} refs/heads/main\0report-status".encode()) + b"0000" + packs.pack()
        assert b"ok refs/heads/main" in server.post(name, body).body
        old = new


@pytest.fixture
def work(work):
    for n in range(FILES):
        (work.path / f"file{n}").write_text(f"content {n}")
    work.git("add", ".")
    work.commit()
    return work


def test_the_list_holds_only_its_own_refs_and_the_default_branch(server, name, work):
    branches = "main", "agent/1/a", "agent/1/b", "agent/10/a", "exact", "exactly"
    work.git("push", server.url(name), "main:refs/tags/v1", *(f"main:refs/heads/{each}" for each in branches))
    token = server.new_token(name, "refs/heads/agent/1/*", "refs/heads/exact", "refs/heads/unborn")
    expected = [f"refs/heads/{each}" for each in ("agent/1/a", "agent/1/b", "exact", "main")]
    assert [ref for ref, _ in shown(server, name, token)] == expected
    assert len(shown(server, name, server.new_token(name))) == 7
    assert len(work.git("ls-remote", "--refs", server.url(name, token)).splitlines()) == 7


def test_an_agent_that_pushes_first_does_not_choose_the_default_branch(server, name, work):
    server.client.create_repository(name)
    work.git("push", server.url(name, server.new_token(name, "refs/heads/agent/1")), "main:agent/1")
    assert server.client.get_repository(name).default_branch == "main"
    work.git("push", server.url(name), "main:trunk")
    assert server.client.get_repository(name).default_branch == "trunk"


def test_a_clone_that_main_has_left_far_behind_sends_only_its_change(start_server, name, work, tmp_path):
    server = start_server()
    work.git("push", server.url(name), "main")
    move_main(server, name, work, 5)  # The first tip is always shown, so the clones come later.
    clones = []
    for at, flags in enumerate([(), ("--depth", "1"), ("--depth", "1", "-c", "protocol.version=0")]):
        token = server.new_token(name, f"refs/heads/agent/{at}")
        clones.append(Work.clone(server.url(name, token), tmp_path / f"clone{at}", *flags))
    move_main(server, name, work, 1000)
    server.stop()
    server.start()
    for at, clone in enumerate(clones):
        tip = clone.commit()
        assert objects_sent(clone, "origin", f"HEAD:refs/heads/agent/{at}") == 3
        assert server.refs(name)[b"refs/heads/agent/%d" % at] == tip


def test_what_was_fetched_from_one_node_is_shown_by_another(cluster, name, work, tmp_path):
    [first] = cluster.add(ALL)
    work.git("push", first.url(name), "main")
    move_main(first, name, work, 2)
    token = first.new_token(name, "refs/heads/own")
    clone = Work.clone(first.url(name, token), tmp_path / "clone", "--depth", "1")
    move_main(first, name, work, 40)
    first.stop()
    [second] = cluster.add(ALL)
    until(lambda: second.request("GET", "/readyz").status == 200)
    clone.commit()
    assert objects_sent(clone, second.url(name, token), "HEAD:refs/heads/own") == 3


def test_a_token_that_never_fetched_is_shown_older_tips_of_main(server, name, work, tmp_path):
    work.git("push", server.url(name), "main")
    move_main(server, name, work, 50)
    clone = Work.clone(server.url(name), tmp_path / "clone")
    move_main(server, name, work, 20)
    clone.commit()
    token = server.new_token(name, "refs/heads/own")
    assert len(shown(server, name, token)) < 20
    assert objects_sent(clone, server.url(name, token), "HEAD:refs/heads/own") <= 3 * 20


@pytest.mark.parametrize("negotiate", [False, True])
def test_work_on_someone_elses_branch_goes_in(server, name, work, negotiate):
    work.git("push", server.url(name), "main")
    advance(work, 30)
    work.git("push", server.url(name), "main:refs/heads/theirs")
    work.git("reset", "-q", "--hard")
    tip = work.commit()
    # In a header, since with a current libcurl git does not pass a URL's password on to its negotiation.
    header = f"Authorization: Bearer {server.new_token(name, 'refs/heads/own')}"
    config = "-c", f"push.negotiate={negotiate}", "-c", f"http.extraHeader={header}"
    sent = objects_sent(work, f"{server.base}/{name}.git", "main:refs/heads/own", config=config)
    assert (sent, server.refs(name)[b"refs/heads/own"]) == (3 if negotiate else 93, tip)


def test_a_fetched_tip_that_was_collected_is_no_longer_shown(server, name, work, tmp_path):
    work.git("push", server.url(name), "main")
    doomed, token = work.commit(), server.new_token(name, "refs/heads/own")
    work.git("push", server.url(name), "main:refs/heads/doomed")
    clone = Work.clone(server.url(name, token), tmp_path / "clone", "-b", "doomed")
    assert (".have", doomed) in shown(server, name, token)
    work.git("push", server.url(name), ":doomed")
    server.client.collect_garbage(name, retain_seconds=0, now=True)
    assert (".have", doomed) not in shown(server, name, token)
    clone.commit()
    assert objects_sent(clone, "origin", "HEAD:refs/heads/own") == 6


def test_follow_tags_passes_over_the_tags_that_are_there_and_is_refused_a_new_one(server, name, work):
    work.git("tag", "-am", "old", "old")
    work.git("push", server.url(name), "main", "old")
    url = server.url(name, server.new_token(name, "refs/heads/own"))
    work.commit()
    work.git("push", "--follow-tags", "--atomic", url, "main:own")
    tip = work.commit()
    work.git("tag", "-am", "new", "new")
    assert "new -> new (permission denied" in work.fails("push", "--follow-tags", url, "main:own")
    refs = server.refs(name)
    assert (refs[b"refs/heads/own"], b"refs/tags/new" in refs) == (tip, False)


def test_a_ref_list_is_the_same_however_it_is_answered_and_shows_every_acknowledged_push(server, name):
    """The first list that a token asks for is made by a task, and later ones, if they are short, at once."""
    base = packs.snapshot(b"base")
    server.push(name, [(b"refs/heads/main", None, base[0])], packs.pack(*base))
    token = server.new_token(name, "refs/heads/mine/*")
    path = f"/{name}.git/info/refs?service=git-receive-pack"

    def listing(token, **headers):
        response = server.request("GET", path, None, {**bearer(token), **headers})
        shown = {key: value for key, value in response.headers.items() if key not in ("date", "connection")}
        return response.status, shown, response.body

    for number in range(20):
        ref = b"refs/heads/mine/%d" % number
        server.push(name, [(ref, None, base[0])], packs.pack())
        by_task = listing(token, Connection="close")
        assert ref in by_task[2] and listing(token) == by_task
        server.push(name, [(ref + b"-again", None, base[0])], packs.pack())
        assert ref + b"-again" in listing(token)[2]
        server.push(name, [(ref + b"-again", base[0], None)])
    same_id = {"X-Request-Id": "mine"}
    assert listing("", **same_id) == listing("", **same_id, Connection="close")
    reader = server.new_token(name, "refs/heads/mine/*", write=False)
    assert [listing(reader)[0] for _ in range(2)] == [403, 403]


def test_the_capabilities_for_a_fetch_are_the_same_however_they_are_answered(server, name):
    """On a connection that stays open they are sent at once, which must skip no check."""
    base = packs.snapshot(b"base")
    server.push(name, [(b"refs/heads/main", None, base[0])], packs.pack(*base))

    def status_for(token, version=2):
        path = f"/{name}.git/info/refs?service=git-upload-pack"
        headers = {**bearer(token), "Git-Protocol": f"version={version}", "X-Request-Id": "mine"}
        kept_open = server.request("GET", path, None, headers)  # first, so that no other refreshes a cache
        by_task = server.request("GET", path, None, {**headers, "Connection": "close"})
        assert (kept_open.status, kept_open.body) == (by_task.status, by_task.body)
        return by_task.status

    reader = server.new_token(name, write=False)
    stranger = server.new_token(f"{name}-other")
    assert [status_for(reader), status_for(reader, version=0)] == [200, 200]
    assert [status_for(stranger), status_for("")] == [404, 401]

    revoked = server.new_token(name, write=False)
    assert status_for(revoked) == 200
    server.client.revoke_tokens(revoked)
    assert status_for(revoked) == 401

    # The next repository of that name is not the token's.
    server.cli("repo", "delete", name, "--yes")
    assert status_for(reader) == 404
    server.push(name, [(b"refs/heads/main", None, base[0])], packs.pack(*base))
    assert status_for(reader) == 404
