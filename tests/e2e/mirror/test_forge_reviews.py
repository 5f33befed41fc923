"""`ravenna mirror push` after someone else has pushed to its branch on the forge."""

import re
import shlex

import pytest

from tests.support.server import Work, run, until

BRANCH = b"refs/heads/review/1"


@pytest.fixture
def agent(mirror, tmp_path):
    """A clone whose branch has gone out."""
    mirror.token = mirror.server.new_token(mirror.name, mirror=True)
    mirror.sync()
    token = mirror.server.new_token(mirror.name, "refs/heads/review/*")
    clone = Work.clone(mirror.server.url(mirror.name, token), tmp_path / "agent")
    clone.git("checkout", "-qb", "review/1")
    clone.commit(name="feature")
    clone.git("push", "-qu", "origin", "HEAD")
    mirror.push()
    return clone


def review(work, name="fix"):
    work.git("fetch", "-q", "forge")
    work.git("checkout", "-q", "forge/review/1")
    fix = work.commit(name=name)
    work.git("push", "-q", "forge", "HEAD:review/1")
    return fix


def pull_as_told(agent, message):
    run(*shlex.split(re.search("`(git pull .*?)`", message)[1]), cwd=agent.path)
    agent.git("push", "-q")
    return agent.git("rev-parse", "HEAD")


def offers(mirror):
    return [
        ref.oid
        for ref in mirror.server.client.list_refs(mirror.name, "refs/ravenna/*")
        if "/offered/" in ref.name
    ]


def test_the_command_that_is_printed_settles_a_branch_that_moved_on_both_sides(mirror, forge, work, agent):
    fix, ours = review(work), agent.commit(name="more")
    agent.git("push", "-q")
    message = mirror.fails("push")
    assert BRANCH.decode() in message and f"someone else has pushed {fix[:12]}" in message
    assert (forge.refs()[BRANCH], mirror.server.refs(mirror.name)[BRANCH]) == (fix, ours)

    following = mirror.start("push", "--follow")
    until(lambda: "git pull" in following.output())
    merged = pull_as_told(agent, message)
    until(lambda: forge.refs()[BRANCH] == merged and not offers(mirror))
    assert agent.git("rev-parse", "HEAD^1", "HEAD^2").split() == [ours, fix]


def test_a_fix_that_was_taken_in_outlasts_later_rewrites_here(mirror, forge, work, agent):
    fix = review(work)
    [note] = mirror.push()["notes"]
    assert pull_as_told(agent, note) == fix
    mirror.push()
    agent.commit(name="more")
    for message in "first try", "second try":
        agent.git("commit", "-q", "--amend", "-m", message)
        agent.git("push", "-qf")
        mirror.push()
        assert forge.refs()[BRANCH] == (kept := agent.git("rev-parse", "HEAD"))

    agent.git("reset", "-q", "--hard", f"{fix}~")
    without_fix = agent.commit(name="other")
    agent.git("push", "-qf")
    assert f"--overwrite {BRANCH.decode()}" in mirror.fails("push") and forge.refs()[BRANCH] == kept
    mirror.push("--overwrite", BRANCH.decode())
    assert forge.refs()[BRANCH] == without_fix
    agent.git("commit", "-q", "--amend", "-m", "all ours again")
    agent.git("push", "-qf")
    mirror.push()
    assert forge.refs()[BRANCH] == agent.git("rev-parse", "HEAD")


def test_a_fix_on_a_branch_that_was_rewritten_here_is_pulled_from_the_forge(mirror, forge, work, agent):
    mirror.url = forge.path
    flags = "--known-as", forge.url
    fix = review(work)
    agent.git("commit", "-q", "--amend", "-m", "better")
    agent.git("push", "-qf")
    message = mirror.fails("push", *flags)
    assert forge.refs()[BRANCH] == fix and not offers(mirror)
    merged = pull_as_told(agent, message)
    mirror.push(*flags)
    assert forge.refs()[BRANCH] == merged


def test_a_fix_comes_with_its_lfs_objects(mirror, work, agent):
    work.use_lfs()
    work.git("fetch", "-q", "forge")
    work.git("merge", "-q", "forge/review/1")
    work.commit(b"a picture", "fix.bin")
    work.git("push", "-q", "forge", "HEAD:refs/heads/review/1")
    agent.git("lfs", "install", "--local")
    pull_as_told(agent, mirror.push()["notes"][0])
    assert (agent.path / "fix.bin").read_bytes() == b"a picture"


def test_a_follower_does_not_send_the_next_holder_of_the_name(mirror, forge, work):
    mirror.sync()
    following = mirror.start("push", "--follow")
    until(lambda: "Nothing new" in following.output())
    mirror.server.client.create_repository(other := f"{mirror.name}-other")
    mirror.server.client.commit(other, "private", "work", put={"a": "b"})
    mirror.server.client.delete_repository(mirror.name)
    mirror.server.client.rename_repository(other, mirror.name)
    until(lambda: "has passed to another repository" in following.output())
    assert list(forge.refs()) == [b"refs/heads/main"]
