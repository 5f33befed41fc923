"""Putting back refs and repositories, and forking."""

import pytest

from ravenna.client import (
    Aborted,
    AlreadyExists,
    Client,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    TokenSpec,
)
from tests.support.garbage import MAIN
from tests.support.server import Work, new_name


def test_a_force_push_and_a_deletion_are_undone_even_after_a_collection(anywhere, name, work, tmp_path):
    url, branch = anywhere.url(name), "refs/heads/agent/7"
    work.commit()
    work.git("push", url, "main")
    good = work.commit()
    work.git("push", url, f"HEAD:{branch}")
    version = anywhere.client.get_repository(name).version
    assert b"nothing to put back" in anywhere.cli("undo", name, branch, check=False).stderr
    work.git("push", "-f", url, f"HEAD~:{branch}")
    anywhere.client.collect_garbage(name, now=True)
    assert anywhere.cli("undo", name, "agent/7").stdout.decode().endswith(f"-> {good}\n")
    work.git("push", url, f":{branch}")
    anywhere.client.undo(name, branch)
    assert anywhere.client.resolve(name, branch).oid == good
    for _ in range(2):
        anywhere.client.commit(name, branch, "m", allow_empty=True)
    anywhere.cli("undo", name, branch, "--to", str(version))
    assert Work.clone(url, tmp_path / "clone", "-b", "agent/7").git("rev-parse", "HEAD") == good
    assert next(iter(anywhere.client.history(name, branch))).push_options == ["undo"]


def test_a_dry_run_of_undo_gives_the_move_and_an_expected_id_holds_the_undo_to_it(server, name):
    client = server.client
    client.create_repository(name)
    first, second = (client.commit(name, "main", "m", put={"a": text}) for text in "12")
    printed = server.cli("undo", name, "main", "--dry-run").stdout.decode()
    assert printed == f"refs/heads/main: {second.commit} -> {first.commit}\nNothing was changed.\n"
    assert client.get_repository(name).version == second.version

    third = client.commit(name, "main", "m", put={"a": "3"})
    assert b"was expected" in server.cli("undo", name, "main", "--expect", second.commit, check=False).stderr
    with pytest.raises(Aborted):
        client.undo(name, "main", expected="")
    assert client.undo(name, "main", expected=third.commit).moves[0].new == second.commit


def test_a_dry_run_of_undo_is_refused_as_the_undo_would_be(server, name):
    client = server.client
    client.create_repository(name)
    for text in "12":
        client.commit(name, "main", "m", put={"a": text})
    token = client.create_token(TokenSpec(repositories=[name], write=True, denied_paths=["a"]))
    with Client(server.base, token.token) as agent, pytest.raises(PermissionDenied):
        agent.undo(name, "main", dry_run=True)
    client.set_ref_rule(name, "main", protected=True)
    with pytest.raises(FailedPrecondition, match="protected"):
        client.undo(name, "main", dry_run=True)
    client.set_ref_rule(name, "main", protected=False, land_only=True)
    with pytest.raises(FailedPrecondition, match="only by landing"):
        client.undo(name, "main", dry_run=True)


def test_undo_obeys_rights_rules_and_retention(server, name):
    client = server.client
    client.create_repository(name)
    first = client.commit(name, "main", "m", put={"a": "1"})
    client.commit(name, "main", "m", put={"a": "2"})
    with (
        Client(server.base, server.new_token(name, "refs/heads/own")) as agent,
        pytest.raises(PermissionDenied),
    ):
        agent.undo(name, "main")
    client.set_ref_rule(name, "refs/heads/main", protected=True)
    with pytest.raises(FailedPrecondition, match="protected"):
        client.undo(name, "main")
    client.set_retention(name, 0)
    client.collect_garbage(name, now=True)
    for version, cause in (0, "not changed within retention"), (first.version, "past retention"):
        with pytest.raises(FailedPrecondition, match=cause):
            client.undo(name, "main", to_version=version)


def test_a_deleted_repository_comes_back_with_its_history_and_rules(anywhere, name, work):
    client, tips = anywhere.client, []
    for _ in range(2):
        tips.append(work.commit())
        client.create_repository(name)
        work.git("push", anywhere.url(name), "main")
        before = client.set_ref_rule(name, "refs/heads/main", protected=True)
        client.delete_repository(name)
    older, newer = client.list_repositories(name, deleted=True)
    assert newer.id.encode() in anywhere.cli("repo", "list", name, "--deleted").stdout
    anywhere.cli("repo", "undelete", name)
    after = client.get_repository(name)
    assert (after.id, after.rules, anywhere.refs(name)) == (before.id, before.rules, {MAIN: tips[1]})
    assert [event.new for event in client.history(name)] == tips[1:]
    with pytest.raises(AlreadyExists):
        client.undelete_repository(name)
    client.undelete_repository(name, id=older.id, new_name=(other := new_name()))
    work.git("push", anywhere.url(other), "main")
    assert (list(client.list_repositories(name, deleted=True)), client.check(other).problems) == ([], [])
    with pytest.raises(NotFound, match="no deleted repository"):
        client.undelete_repository(name)


def test_a_fork_has_its_source_s_refs_and_then_a_life_of_its_own(anywhere, name, work, tmp_path):
    client, fork = anywhere.client, new_name()
    work.commit()
    work.git("tag", "-am", "v1", "v1")
    work.git("push", anywhere.url(name), "main:refs/heads/trunk", "v1")
    client.set_visibility(name, public=True)
    assert anywhere.cli("repo", "fork", name, fork).stdout.decode().strip() == client.git_url(fork)
    assert work.git("ls-remote", "--symref", anywhere.url(fork)) == work.git(
        "ls-remote", "--symref", anywhere.url(name)
    )
    client.commit(fork, "", "m", put={"new": ""})
    assert (anywhere.refs(name) != anywhere.refs(fork), client.get_repository(fork).public) == (True, False)
    Work.clone(anywhere.url(fork), tmp_path / "clone").git("fsck")
    assert client.check(fork).problems == []
    with pytest.raises(AlreadyExists):
        client.fork_repository(name, fork)


def test_forking_takes_the_rights_to_read_and_to_create_and_works_when_empty(server, name):
    server.client.create_repository(name, object_format="sha256")
    token = server.client.create_token(TokenSpec(repositories=[name, f"{name}-a"], write=True)).token
    with Client(server.base, token) as client:
        assert client.fork_repository(name, f"{name}-a").object_format == "sha256"
        with pytest.raises(PermissionDenied):
            client.fork_repository(name, f"{name}-b")
