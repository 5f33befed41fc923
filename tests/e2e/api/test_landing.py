"""Landing, by real git and by the API, and its races in process."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import Client, Conflict, FailedPrecondition, PermissionDenied, RefUpdate
from tests.support.garbage import MAIN
from tests.support.server import Work, run

LAND = "HEAD:refs/land/main"
LINES = b"".join(b"line %d\n" % n for n in range(30))


@pytest.fixture
def agent(server, name, work, tmp_path):
    """A clone that main has since moved on from."""
    work.commit(LINES, "shared")
    work.git("push", server.url(name), "main")
    clone = Work.clone(server.url(name, server.new_token(name, "refs/land/main")), tmp_path / "agent")
    server.client.commit(name, "main", "moved", put={"other": "1"})
    return clone


def land(work, *flags):
    """What git prints."""
    return run("git", "push", *flags, "origin", LAND, cwd=work.path).stderr.decode()


def subjects(server, name):
    return [commit.message.strip() for commit in server.client.log(name, first_parent=True)]


def test_commits_are_rebased_with_their_authors_and_messages(server, name, agent):
    agent.commit(b"1", "a")
    agent.git(
        "commit", "--amend", "-m", "one\n\nwhy", "--author=Zoë <z@example.invalid>", "--date=1500000000 +0530"
    )
    agent.git("commit", "--allow-empty", "-m", "empty")
    before, merges = (
        agent.git("log", "-2", "--format=%an %ae %aI %B"),
        server.metric("ravenna_git_merges_total"),
    )
    said = land(agent, "-q", "-o", "task=7")
    agent.git("fetch")
    assert f"Landed on main as {agent.git('rev-parse', 'origin/main')} (rebased)" in said
    assert agent.git("log", "-2", "--format=%an %ae %aI %B", "origin/main") == before
    assert agent.git("ls-tree", "--name-only", "origin/main").split() == ["a", "other", "shared"]
    assert server.metric("ravenna_git_merges_total") == merges
    assert list(server.refs(name)) == [MAIN]
    event = next(iter(server.client.history(name)))
    assert (event.ref, event.actor, event.push_options) == ("refs/heads/main", "refs/land/main", ["task=7"])


def test_a_fast_forward_keeps_its_ids(server, name, agent):
    agent.git("pull", "-q")
    head = agent.commit()
    assert f"as {head} (fast-forward)" in land(agent)
    assert f"already on main, at {head}" in land(agent)


def test_git_merges_what_touches_one_file_and_follows_a_rename(server, name, agent):
    server.client.commit(
        name, "main", "rename", rename={"shared": "moved"}, put={"moved": LINES + b"theirs\n"}
    )
    agent.commit(b"mine\n" + LINES, "shared")
    assert "(rebased)" in land(agent)
    assert server.client.read_file(name, "main", "moved") == b"mine\n" + LINES + b"theirs\n"
    assert server.client.check(name).problems == []


def test_a_conflict_names_its_paths_and_lands_no_part_of_the_series(server, name, agent):
    server.client.commit(name, "main", "m", put={b"odd\xff\n": "theirs"})
    before = server.client.get_repository(name)
    agent.commit(b"fine", "a")
    (agent.path / "odd\udcff\n").write_text("mine")
    agent.git("add", ".")
    agent.commit(b"2", "other")
    said = agent.fails("push", "origin", LAND)
    assert re.findall(r"remote: conflict: (\S+)", said) == ["odd\\xff\\n", "other"]
    assert "[remote rejected] HEAD -> refs/land/main (conflict" in said
    assert server.client.get_repository(name) == before


@pytest.mark.parametrize("kind", ["merge", "signed"])
def test_a_merge_or_a_signed_commit_lands_as_a_merge(server, name, agent, kind):
    side = agent.commit(b"1", "a")
    if kind == "merge":
        agent.git("reset", "--hard", "HEAD~")
        agent.commit(b"2", "b")
        agent.git("merge", "--no-edit", side)
    else:
        signed = agent.git("cat-file", "commit", "HEAD").replace(
            "\n\n", "\ngpgsig -----BEGIN\n x\n -----END\n\n", 1
        )
        agent.git(
            "reset", "--hard", agent.git("hash-object", "-wt", "commit", "--stdin", stdin=signed.encode())
        )
    tip, head = server.client.resolve(name).oid, agent.git("rev-parse", "HEAD")
    assert "(merged)" in land(agent)
    agent.git("fetch")
    assert agent.git("log", "-1", "--format=%P %T", "origin/main").split() == [
        tip,
        head,
        agent.git("merge-tree", tip, head),
    ]
    assert "Nothing to land" in land(agent)


def test_an_agent_that_never_fetches_lands_each_change_once(start_server, name, work):
    server = start_server()
    work.commit(b"0")
    work.git("remote", "add", "origin", server.url(name))
    work.git("push", "origin", "main")
    for n in range(1, 5):
        server.client.commit(name, "main", "other", put={"other": str(n)})
        work.commit(b"%d" % n)
        assert "(rebased)" in land(work)
        if n == 2:  # It forgets what it has landed, and has to recognise it.
            server.stop()
            server.start()
    assert "Nothing to land" in land(work)
    assert subjects(server, name) == ["change", "other"] * 4 + ["change"]
    work.git("reset", "--soft", "HEAD~")
    (work.path / "amended").write_text("new")
    work.git("add", ".")
    work.git("commit", "-C", "ORIG_HEAD")
    assert "(rebased)" in land(work)
    assert server.client.read_file(name, "main", "amended") == b"new"


def test_a_change_that_is_there_in_another_form_lands_as_nothing(server, name, agent):
    agent.commit(b"draft", "a")
    agent.commit(b"final", "a")
    tip = server.client.commit(name, "main", "squashed", put={"a": "final"}).commit
    assert f"already on main, at {tip}" in land(agent)


def test_landing_is_a_right_of_its_own_and_can_be_the_only_way(server, name, agent):
    agent.git("pull", "-q")
    agent.commit()
    assert "may update only refs/land/main" in agent.fails("push", "origin", "main")
    pusher = server.new_token(name, "refs/heads/main")
    assert "may update only refs/heads/main" in agent.fails("push", server.url(name, pusher), LAND)
    with Client(server.base, pusher) as client, pytest.raises(PermissionDenied):
        client.commit(name, "main", "m", put={"x": ""}, land=True)
    assert b"moves only by landing" in server.cli("protect", name, "refs/heads/main", "--land-only").stdout
    assert "push to refs/land/main" in agent.fails("push", server.url(name), "main")
    with pytest.raises(FailedPrecondition, match="only by landing"):
        server.client.commit(name, "main", "m", put={"x": ""})
    assert "(fast-forward)" in land(agent)
    server.cli("unprotect", name, "refs/heads/main")
    server.client.update_refs(name, [RefUpdate(ref="refs/heads/main", new="main~")])


def test_what_cannot_land_is_explained(server, name, agent):
    url = server.url(name)
    agent.commit()
    agent.git("tag", "-am", "t", "t")
    before = server.refs(name)
    assert "no branch mian" in agent.fails("push", url, "HEAD:refs/land/mian")
    assert "only a commit can land" in agent.fails("push", url, "t:refs/land/main")
    assert "nothing to delete" in agent.fails("push", url, ":refs/land/main")
    assert "atomic" in agent.fails("push", "--atomic", url, LAND, "HEAD:refs/heads/x")
    assert "does not exist" in agent.fails("push", server.url(f"{name}-none"), LAND)
    agent.git("checkout", "--orphan", "unrelated")
    agent.commit()
    assert "no history in common" in agent.fails("push", url, LAND)
    assert server.refs(name) == before


@pytest.mark.parametrize("size", [10, 3 << 20])
@pytest.mark.parametrize("also", [[], ["HEAD:refs/heads/mine"]])
def test_a_shallow_clone_lands_any_size_also_beside_a_branch(anywhere, name, work, tmp_path, size, also):
    anywhere.client.create_repository(name)
    work.commit()
    work.commit()
    work.git("push", anywhere.url(name), LAND)
    clone = Work.clone(anywhere.url(name), tmp_path / "clone", "--depth=1")
    anywhere.client.commit(name, "main", "m", put={"other": ""})
    clone.commit(content := random.Random(1).randbytes(size), "new")
    clone.git("push", "origin", LAND, *also)
    assert anywhere.client.read_file(name, "main", "new") == content
    assert (len(anywhere.refs(name)), anywhere.client.check(name).problems) == (1 + len(also), [])


def test_many_agents_land_every_change_once(anywhere, name, tmp_path):
    client = anywhere.client
    client.create_repository(name)
    base = client.commit(name, "main", "base", put={"hot": "0"}).commit

    def by_git(number):
        clone = Work.clone(anywhere.url(name), tmp_path / str(number))
        for n in range(3):
            clone.commit(b"%d" % n, f"git/{number}")
            land(clone)

    def by_api(number):
        client.commit(name, f"agent/{number}", "m", put={f"api/{number}": "1"}, start=base)
        assert client.land(name, "main", f"agent/{number}").outcome in ("rebased", "fast_forward")
        try:
            client.commit(name, "main", "hot", put={"hot": f"by {number}"}, expected=base, land=True)
        except Conflict as conflict:
            return conflict.paths

    with ThreadPoolExecutor(12) as pool:
        pushed, called = pool.map(by_git, range(6)), pool.map(by_api, range(6))
        assert (list(pushed), sorted(called, key=bool)) == ([None] * 6, [None, *[["hot"]] * 5])
    assert sorted(subjects(anywhere, name)) == ["base", *["change"] * 18, "hot", *["m"] * 6]
    assert (len(list(client.list_tree(name, recursive=True))), client.check(name).problems) == (13, [])


def test_a_change_that_was_reverted_lands_again_as_a_new_commit(server, name, agent):
    agent.git("pull", "-q")
    first = agent.commit(b"1", "a")
    agent.git("revert", "--no-edit", first)
    land(agent)
    agent.git("cherry-pick", first)
    server.client.commit(name, "main", "m", put={"other": "2"})
    assert "(rebased)" in land(agent)
    assert server.client.read_file(name, "main", "a") == b"1"


def test_a_restart_changes_nothing_about_what_has_landed(start_server, name, work):
    server = start_server()
    work.commit(b"0")
    work.git("remote", "add", "origin", server.url(name))
    work.git("push", "origin", "main")
    server.client.commit(name, "main", "m", put={"same": "1"})
    work.commit(b"1", "same")  # It lands as nothing, and must not land later.
    work.git("rm", "-q", "same")
    changed = work.commit(b"1")
    land(work)
    server.client.commit(name, "main", "m", put={"file": "2"})
    server.stop()
    server.start()
    work.commit(b"1", "new")
    land(work)
    assert [entry.path for entry in server.client.list_tree(name)] == ["file", "new"]
    work.git("revert", "--no-edit", changed)
    assert "conflict: file" in work.fails("push", "origin", LAND)


@pytest.mark.parametrize("side_starts", ["HEAD", "HEAD~"])
def test_a_merge_on_top_of_what_was_rebased_takes_that_as_its_base(server, name, agent, side_starts):
    agent.commit(b"1", "secret")
    land(agent)
    agent.git("checkout", "-qb", "side", side_starts)
    agent.commit(b"1", "side")
    agent.git("checkout", "-q", "main")
    agent.git("rm", "-q", "secret")
    agent.git("commit", "-qm", "remove")
    agent.git("merge", "--no-edit", "side")
    assert "(merged)" in land(agent)
    assert [entry.path for entry in server.client.list_tree(name)] == ["other", "shared", "side"]


def test_a_clock_that_is_ahead_does_not_hide_the_common_history(server, name, work):
    work.git("commit", "--allow-empty", "-m", "root", env={"GIT_COMMITTER_DATE": "4000000000 +0000"})
    work.git("remote", "add", "origin", server.url(name))
    work.git("push", "origin", "main")
    server.client.commit(name, "main", "m", put={"other": ""})
    work.commit()
    assert "(rebased)" in land(work)


def test_the_api_lands_only_its_own_changes(server, name, agent):
    client = server.client
    undone = client.commit(name, "main", "m", put={"secret": ""}).commit
    client.undo(name, "main")
    assert client.commit(name, "main", "m", put={"b": ""}, expected=undone, land=True).outcome == "rebased"
    assert [entry.path for entry in client.list_tree(name)] == ["b", "other", "shared"]


def test_one_landing_has_a_bounded_time_in_git(start_server, name, work):
    server = start_server(limits={"merge_seconds": 0})
    work.commit(LINES)
    work.git("push", server.url(name), "main")
    server.client.commit(name, "main", "m", put={"file": LINES + b"more"})
    work.commit(b"first\n" + LINES)
    assert "over the limit of 0 s; rebase or revert in a clone" in work.fails("push", server.url(name), LAND)


def test_a_change_lands_again_after_a_force_push_has_removed_it(server, name, agent):
    agent.commit(b"1", "a")
    land(agent)
    server.client.undo(name, "main")
    assert "(rebased)" in land(agent)
    assert server.client.read_file(name, "main", "a") == b"1"
