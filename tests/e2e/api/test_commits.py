"""Committing and moving refs with no clone."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import (
    Aborted,
    Client,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    Person,
    RefUpdate,
)
from tests.support.server import RAVENNA, Work, run


@pytest.fixture
def client(server, name):
    server.client.create_repository(name)
    server.client.commit(
        name, "main", "first", put={"a/b": "b", "a/c": "c", "run": "x"}, modes={"run": "100755"}
    )
    return server.client


def listing(client, name, revision=""):
    return {entry.path: entry.mode for entry in client.list_tree(name, revision, recursive=True)}


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_what_is_committed_is_what_git_clones(anywhere, name, tmp_path, object_format):
    client, binary, branch = anywhere.client, random.Random(1).randbytes(6 << 20), b"agent/7/caf\xe9"
    client.create_repository(name, object_format=object_format)
    first = client.commit(
        name,
        "main",
        "first",
        put={"a/b": "b", "a/c": "c", "run": "x", "a.b": ""},
        expected="",
        modes={"run": "100755"},
    )
    author = Person(name="Zoë", email="z@example.invalid", time="2020-02-03T04:05:06-07:30")
    second = client.commit(
        name,
        branch,
        "second\n\nwhy \\x41",
        put={"run": "y", b"\xff/big": binary, "link": "run"},
        delete=["a.b"],
        rename={"a": "moved/a"},
        modes={"link": "120000"},
        author=author,
    )
    clone = Work.clone(anywhere.url(name), tmp_path / "clone", "-b", branch)
    clone.git("fsck", "--strict")
    assert clone.git("log", "--format=%H").split() == [second.commit, first.commit]
    assert (
        clone.git("log", "-1", "--format=%an %aI %cn %B")
        == "Zoë 2020-02-03T04:05:06-07:30 admin second\n\nwhy \\x41"
    )
    assert listing(client, name, branch) == {
        "link": "120000",
        "moved/a/b": "100644",
        "moved/a/c": "100644",
        "run": "100755",
        "\\xff/big": "100644",
    }
    assert (clone.path / os.fsdecode(b"\xff/big")).read_bytes() == binary
    assert (clone.path / "link").read_text() == "y"
    assert client.check(name).problems == []


def test_a_folder_and_a_file_can_change_places_and_no_empty_folder_is_left(client, name):
    client.commit(name, "main", "m", delete=["a/b", "a/c", "run"], put={"a": "file", "run/x": "x"})
    assert listing(client, name) == {"a": "100644", "run/x": "100644"}
    client.commit(name, "main", "m", delete=["a", "run"])
    assert (listing(client, name), client.check(name).problems) == ({}, [])


def test_a_commit_that_changes_nothing_is_not_made_unless_asked(client, name):
    tip = client.resolve(name)
    same = client.commit(name, "main", "m", put={"a/b": "b"})
    assert (same.outcome, same.commit, same.version) == ("unchanged", tip.oid, tip.version)
    assert client.commit(name, "new", "m").commit == tip.oid == client.resolve(name, "new").oid
    assert client.commit(name, "main", "m", allow_empty=True).commit != tip.oid


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        *(
            ({"put": {path: ""}}, InvalidArgument, "bad path")
            for path in ("a/../x", ".git/config", "x/GIT~1", "a\0b", "/")
        ),
        ({"put": {"run/x": ""}}, FailedPrecondition, "'run' is a file, where a folder must be"),
        ({"put": {"n": "", "n/x": ""}}, FailedPrecondition, "'n' is a file, where a folder must be"),
        ({"put": {"a": ""}}, FailedPrecondition, "'a' is a folder"),
        ({"put": {"x": "1", "./x": "2"}}, InvalidArgument, "twice"),
        ({"put": {"ok": ""}, "delete": ["none"]}, FailedPrecondition, "'none' does not exist"),
        ({"rename": {"a/b": "a/c"}}, FailedPrecondition, "exists already"),
        ({"rename": {"a": "a/a"}}, InvalidArgument, "into itself"),
        ({"modes": {"run": "777"}}, InvalidArgument, "a mode is"),
        ({"modes": {"a": "100755"}}, FailedPrecondition, "no mode"),
        ({"put": {".gitmodules": '[submodule "../x"]\npath = x\n'}}, InvalidArgument, "gitmodules"),
        ({"put": {"x": ""}, "author": Person(name="a\ncommitter b")}, InvalidArgument, "bad author"),
        ({"put": {"x": ""}, "author": Person(time="2020-01-01")}, InvalidArgument, "bad time"),
        ({"put": {"x": ""}, "message": " "}, InvalidArgument, "needs a message"),
        ({"put": {"x": ""}, "branch": "--force"}, InvalidArgument, "bad branch"),
        ({"put": {"x": ""}, "branch": "a..b"}, InvalidArgument, "invalid ref name"),
        ({"put": {"x": ""}, "branch": "main/x"}, FailedPrecondition, "name conflict"),
        ({"put": {"x": ""}, "expected": "abc"}, InvalidArgument, "all 40 digits"),
        ({"put": {"x": ""}, "expected": "1" * 40}, Aborted, "is at [0-9a-f]{40}, and was expected at 1111"),
        ({"put": {"x": ""}, "expected": ""}, Aborted, "expected not to exist"),
        ({"put": {"x": ""}, "branch": "new", "start": "none"}, NotFound, "no revision"),
        ({"put": {"x": bytes(33 << 20)}}, LimitExceeded, "32 MiB; push larger changes with git"),
    ],
)
def test_a_bad_commit_is_explained_and_changes_nothing(server, client, name, arguments, error, cause):
    before = client.get_repository(name), server.stored_packs(name)
    with pytest.raises(error, match=cause):
        client.commit(name, **{"branch": "main", "message": "m", **arguments})
    assert (client.get_repository(name), server.stored_packs(name)) == before


def test_of_rivals_with_one_expected_tip_one_wins_and_with_none_all_do(anywhere, name):
    client = anywhere.client
    client.create_repository(name)
    tip = client.commit(name, "main", "m", put={"first": ""}).commit

    def attempt(path, expected=None):
        try:
            return client.commit(name, "main", "m", put={path: ""}, expected=expected).outcome
        except Aborted:
            return "aborted"

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(attempt, "abcdefgh", [tip] * 8)) == ["aborted"] * 7 + ["committed"]
        assert set(pool.map(attempt, "ijklmnop")) == {"committed"}
    assert len(listing(client, name)) == len(list(client.log(name))) == 10


def test_a_retry_with_its_key_commits_once_even_after_a_restart(start_server, name):
    server = start_server()
    server.client.create_repository(name)
    call = {"put": {"a": "1"}, "expected": "", "idempotency_key": "k"}
    first = server.client.commit(name, "main", "m", **call)
    server.client.commit(name, "main", "m", put={"a": "2"})
    server.kill()
    server.start()
    again = server.client.commit(name, "main", "m", **call)
    assert (again.outcome, again.commit, again.version) == ("repeated", first.commit, first.version)
    with pytest.raises(InvalidArgument, match="different request"):
        server.client.commit(name, "main", "m", put={"a": "3"}, idempotency_key="k")
    assert (
        server.client.commit(name, "other", "m", put={"a": "3"}, idempotency_key="k").outcome == "committed"
    )
    assert server.client.read_file(name, "main", "a") == b"2"


def test_refs_move_together_or_not_at_all(server, client, name):
    old, new = client.resolve(name).oid, client.commit(name, "a", "m", put={"x": ""}).commit
    client.set_ref_rule(name, "refs/heads/main", protected=True)
    moves = [
        RefUpdate(ref="refs/heads/main", new="a", expected=old),
        RefUpdate(ref="refs/heads/a/b", new="main", expected=""),
        RefUpdate(ref="refs/heads/a", delete=True),
    ]
    before = server.refs(name)
    for bad, error in [
        (RefUpdate(ref="refs/tags/t", new="main", expected=old), Aborted),
        (RefUpdate(ref="refs/heads/t", new="main^{tree}"), InvalidArgument),
        (RefUpdate(ref="refs/heads/t"), InvalidArgument),
        (RefUpdate(ref="refs/land/main", new="a"), InvalidArgument),
        (RefUpdate(ref="refs/ravenna/x", new="a"), InvalidArgument),
        (moves[0], InvalidArgument),
    ]:
        with pytest.raises(error):
            client.update_refs(name, [*moves, bad])
    assert server.refs(name) == before
    version = client.update_refs(name, moves, idempotency_key="k").version
    assert client.update_refs(name, moves, idempotency_key="k").version == version
    assert server.refs(name) == {b"refs/heads/main": new, b"refs/heads/a/b": old}
    with pytest.raises(FailedPrecondition, match="protected from force"):
        client.update_refs(name, [RefUpdate(ref="refs/heads/main", new="main~")])


def test_rights_and_quotas_are_those_of_a_push(server, client, name):
    with Client(server.base, server.new_token(name, "refs/heads/own", push_bytes_max=2000)) as agent:
        agent.commit(name, "own", "m", put={"x": ""})
        with pytest.raises(PermissionDenied, match="may update only refs/heads/own"):
            agent.commit(name, "main", "m", put={"x": ""})
        with pytest.raises(PermissionDenied):
            agent.update_refs(name, [RefUpdate(ref="refs/heads/main", new="own")])
        with pytest.raises(LimitExceeded, match="token's quota"):
            agent.commit(name, "own", "m", put={"x": random.Random(1).randbytes(3000)})
    assert next(iter(client.history(name))).actor == "own"


def test_the_command(server, client, name, tmp_path):
    (file := tmp_path / "x=1.bin").write_bytes(content := b"\xef\xbb\xbfcrlf\r\n\xff")
    tip = client.resolve(name).oid
    flags = [
        "--put",
        f"year=2020/f={file}",
        "--put",
        "in=-",
        "--delete",
        "a/b",
        "--rename",
        "a/c=c",
        "--mode",
        "c=755",
    ]
    command = [
        *RAVENNA,
        "commit",
        name,
        "--data",
        server.data,
        "--branch",
        "main",
        "--expect",
        tip,
        *flags,
        "-m",
        "m",
    ]
    assert run(*command, stdin=b"piped").stdout.decode().strip() == client.resolve(name).oid
    assert listing(client, name) == {"c": "100755", "in": "100644", "run": "100755", "year=2020/f": "100644"}
    assert [client.read_file(name, "", path) for path in ("in", "year=2020/f")] == [b"piped", content]
    stale = run(*command, check=False)
    assert (stale.returncode, stale.stdout, stale.stderr.count(b"\n"), b"conflict" in stale.stderr) == (
        1,
        b"",
        1,
        True,
    )
    assert b"cannot read" in server.cli("commit", name, "-m", "m", "--put", "a=/none", check=False).stderr
    moved = json.loads(server.cli("update-refs", name, "main~:refs/tags/v1:", "--json").stdout)
    assert moved["moves"] == [{"ref": "refs/tags/v1", "old": "", "new": tip}]


@pytest.mark.parametrize("land", [False, True])
def test_a_retry_of_a_commit_that_changed_nothing_overwrites_no_later_change(client, name, land):
    client.set_ref_rule(name, "refs/heads/main", protected=True)
    call = {"put": {"a/b": "b"}, "idempotency_key": "k", "land": land}
    first = client.commit(name, "main", "m", **call)
    client.commit(name, "main", "m", put={"a/b": "newer"})
    assert (first.outcome, client.commit(name, "main", "m", **call).commit) == ("unchanged", first.commit)
    assert (client.read_file(name, "main", "a/b"), len(list(client.history(name)))) == (b"newer", 2)


def test_renames_cannot_build_a_path_past_the_limit(client, name):
    renames = {"a": "x0/" + "d/" * 200, "x0": "x1/" + "d/" * 200}
    with pytest.raises(FailedPrecondition, match="limit of 256 names"):
        client.commit(name, "main", "m", rename=renames)
