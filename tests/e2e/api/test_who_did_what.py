"""History by token, actor, time and commit, with the changes of settings."""

import json

import pytest

from ravenna.client import Client, InvalidArgument, PermissionDenied, RefUpdate, TokenSpec
from tests.support.gated import Gated
from tests.support.server import until

INDEX = "blobs/repos/*/history-index/*"


def agent(server, name, actor):
    """Return a new token, and a client that has it."""
    [made] = server.client.create_tokens([TokenSpec(name=actor, repositories=[name], write=True)])
    return made, Client(server.base, made.token)


def printed(server, *arguments):
    return [json.loads(line) for line in server.cli("history", *arguments, "--json").stdout.splitlines()]


def test_history_by_token_actor_and_time(server, name):
    server.client.create_repository(name)
    (one, first), (_, second) = agent(server, name, "twin"), agent(server, name, "twin")
    with first, second:
        commits = [
            client.commit(name, "main", "m", put={f"f{n}": ""}).commit
            for n, client in enumerate([first, second, first])
        ]

    def found(**filters):
        return [event.new for event in server.client.history(name, "main", **filters)][::-1]

    assert found(token=one.token) == found(token=one.id) == commits[::2]
    assert found(actor="twin") == found(since="2h") == commits
    assert found(actor="other") == found(until="2h") == found(since="2999-01-01") == []
    newest = next(iter(server.client.history(name)))
    assert found(since=newest.time, until=newest.time)[-1] == found(until=newest.time[:10])[-1] == commits[-1]
    assert [row["new"] for row in printed(server, name, "--token", one.token, "--since", "1d")] == commits[
        ::-2
    ]

    for filters in {"since": "lately"}, {"since": "1h", "until": "2h"}, {"token": ""}, {"actions": "all"}:
        with pytest.raises(InvalidArgument):
            found(**filters)
    mistyped = server.cli("history", name, "--token", one.token[:-1], check=False)
    assert mistyped.returncode and one.token[4:-1] not in str(mistyped.stderr) + str(server.logs())


def test_changes_of_settings_are_given_only_when_asked_for_and_never_to_outsiders(server, name):
    client = server.client
    client.create_repository(name + "-old")
    client.rename_repository(name + "-old", name)
    for branch in "main", "next":
        client.commit(name, branch, "m", put={"a": ""})
    server.cli("protect", name, "main")
    server.cli("protect", name, "main", "--require", "test")
    client.set_retention(name, 3600)
    client.set_default_branch(name, "next")
    client.delete_repository(name)
    client.undelete_repository(name)
    client.set_visibility(name, public=True)

    lines = server.cli("history", name, "--only-settings").stdout.decode().splitlines()
    assert [line.split("  ", 2)[2] for line in lines][::-1] == [
        f"admin  create  {name}-old",
        f"admin  rename  name: {name}-old -> {name}",
        "admin  configure  rule refs/heads/main: none -> protected",
        "admin  configure  rule refs/heads/main: protected -> protected land_only required_checks=test",
        "admin  configure  retain_seconds: 604800 -> 3600",
        "admin  set_default_branch  default_branch: main -> next",
        "admin  delete",
        "admin  undelete",
        "admin  configure  public: false -> true",
    ]
    assert [row["ref"] for row in printed(server, name)] == ["refs/heads/next", "refs/heads/main"]
    assert len(printed(server, name, "--actor", "admin")) == len(printed(server, name, "--settings")) == 11
    assert len(printed(server, name, "--actor", "admin", "--no-settings")) == 2
    with Client(server.base, server.new_token("other/*")) as outsider:
        assert [event.HasField("action") for event in outsider.history(name, actor="admin")] == [False] * 2
        for actions in "include", "only":
            with pytest.raises(PermissionDenied):
                outsider.history(name, actions=actions)


def test_what_a_queue_landed_is_its_tokens_with_and_without_the_index(start_server, name):
    server = start_server(compactors=1, limits={"indexed_versions_min": 2})
    gated = Gated(server, name, candidates_max=1)
    (ann, anns), (bob, bobs) = agent(server, name, "ann"), agent(server, name, "bob")
    with anns, bobs:
        server.client.set_paused(name, "main", paused=True)
        entries = [
            gated.join(path, client=who) for path, who in zip("abcd", [anns, bobs, anns, bobs], strict=True)
        ]
        bobs.cancel_entry(name, entries.pop())
    server.client.set_paused(name, "main", paused=False)
    gated.report(gated.candidate(3), "success")
    landed = [gated.result(entry) for entry in entries]
    commits = [entry.commit for entry in landed]

    def check():
        # Both are of one version, so the first page ends within that.
        events = list(server.client.history(name, token=ann.id, page_size=1))
        assert [(event.old, event.new) for event in events] == [
            (commits[1], commits[2]),
            (gated.base, commits[0]),
        ]
        assert [event.new or event.action.kind for event in server.client.history(name, token=bob.id)] == [
            commits[1],
            "cancel",
        ]
        kinds = [event.action.kind for event in server.client.history(name, actions="only")]
        assert kinds == ["resume_queue", "cancel", "pause_queue", "configure", "create"]
        assert [commit.oid for commit in server.client.log(name, actor="bob")] == [commits[1]]
        for revision in commits[1], landed[1].head:
            assert server.client.find_landed(name, revision, trace=True).event.token_id == bob.id

    check()
    server.cli("compact", name)
    assert list(server.data.glob(INDEX))
    check()
    for path in server.data.glob(INDEX):
        path.write_bytes(path.read_bytes()[:-9])
    assert b"ravenna compact builds it again" in server.cli("fsck", name, check=False).stdout
    server.cli("compact", name)
    server.cli("fsck", name)
    for path in server.data.glob(INDEX):
        path.write_bytes(b"")
    check()
    server.cli("compact", name)


def test_a_compactor_indexes_a_log_that_was_archived_before_and_erasure_takes_the_index(start_server, name):
    server = start_server(compactors=0, limits={"indexed_versions_min": 2})
    server.client.create_repository(name)
    for n in range(5):
        server.client.commit(name, "main", "m", put={"a": str(n)})
    server.stop()
    assert not list(server.data.glob(INDEX))
    server.flags += ["--compactors", "1"]
    server.start()
    [run] = until(lambda: list(server.data.glob(INDEX)))
    assert len(list(server.client.history(name, "main", actor="admin"))) == 5
    server.client.set_retention(name, 0)
    server.cli("gc", name, "--now")
    assert not run.exists()


def test_any_commit_of_a_landing_is_traced_to_its_token(server, name, work):
    server.client.create_repository(name)
    work.commit()
    work.git("push", server.url(name), "HEAD:refs/heads/main")
    server.client.commit(name, "main", "meanwhile", put={"other": ""})
    made, client = agent(server, name, "ann")
    client.close()
    originals = [work.commit(name=f"file{n}") for n in range(3)]
    work.git("push", server.url(name, made.token), "HEAD:refs/land/main")
    copies = [commit.oid for commit in server.client.log(name)][:3]
    assert set(copies).isdisjoint(originals)
    for n in range(12):
        server.client.commit(name, "main", "later", put={"later": str(n)})

    for commit in *originals, *copies:
        event = server.client.find_landed(name, commit, trace=True).event
        assert (event.token_id, event.new) == (made.id, copies[0])
    assert f"token {made.id}".encode() in server.cli("history", name, "--commit", originals[1]).stdout
    assert printed(server, name, "--commit", f"{copies[2]}^")[0]["actor"] == "admin"

    aside = work.commit()
    work.git("push", server.url(name, made.token), "HEAD:refs/heads/aside")
    assert b"has not landed" in server.cli("history", name, "--commit", aside, check=False).stderr
    assert printed(server, name, "aside", "--commit", aside)[0]["token_id"] == made.id


def test_a_squashed_commit_is_traced_to_its_token(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "base", put={"base": ""})
    made, client = agent(server, name, "ann")
    with client:
        originals = [client.commit(name, "work", "m", put={"a": "1"}, start="main").commit]
        originals.append(client.commit(name, "work", "m", put={"a": "2"}).commit)
        squashed = client.land(name, "main", "work", squash=True).commit
    server.client.commit(name, "main", "later", put={"later": ""})
    for commit in *originals, squashed:
        [event] = printed(server, name, "--commit", commit)
        assert (event["token_id"], event["new"]) == (made.id, squashed)


def test_bans_and_moves_to_the_front_are_in_the_history(start_server, name):
    server = start_server(compactors=1)
    client = server.client
    gated = Gated(server, name)
    secret = client.commit(name, "leak", "m", put={"key": "secret"}).commit
    client.update_refs(name, [RefUpdate(ref="refs/heads/leak", delete=True)])
    oid = client.purge(name, f"{secret}:key").purge.oid
    client.lift_ban(name, oid)
    gated.join("first")
    second = gated.join("second")
    client.move_to_front(name, second)
    actions = [event.action for event in client.history(name, actions="only")][:3]
    assert [(action.kind, action.subject, list(action.entry_ids)) for action in actions] == [
        ("move_to_front", "main", [second]),
        ("lift_ban", oid, []),
        ("ban", oid, []),
    ]


def test_an_outsider_learns_nothing_of_deleted_work_by_actor_or_by_commit(anywhere, name):
    client = anywhere.client
    client.create_repository(name)
    client.set_visibility(name, public=True)
    base = client.commit(name, "main", "m", put={"a": ""}).commit
    secret = client.commit(name, "main", "m", put={"secret": ""}).commit
    client.update_refs(name, [RefUpdate(ref="refs/heads/clean", new=base)])
    clean = client.commit(name, "clean", "m", put={"b": ""}).commit
    client.update_refs(name, [RefUpdate(ref="refs/heads/main", new=clean)])

    assert client.find_landed(name, clean, trace=True).event.old == secret
    with Client(anywhere.base, anywhere.new_token("other/*")) as outsider:
        event = outsider.find_landed(name, clean, trace=True).event
        assert (event.actor, event.old, event.new) == ("admin", "", clean)
        events = list(outsider.history(name, actor="admin", page_size=1))
        assert len(events) == 4 and secret not in str(events)
