"""A token's patterns for the refs that a clone or a fetch brings."""

import pytest

from tests.support.server import Work, run

BRANCHES = ["main", "release/1", "agent/1", "agent/2"]


@pytest.fixture(params=["server", "split"])
def fleet(request, name, work):
    server = request.getfixturevalue(request.param)
    for branch in BRANCHES:
        work.commit()
        work.git("push", server.url(name), f"HEAD:refs/heads/{branch}")
    work.git("tag", "-am", "first", "v1", "HEAD~3")
    work.git("push", server.url(name), "v1")
    return server


def refs(clone):
    return set(clone.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes", "refs/tags").split())


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_clone_and_a_fetch_bring_what_is_shown_and_the_token_s_own(fleet, name, work, tmp_path, protocol):
    token = fleet.new_token(name, "refs/heads/agent/1", shown_refs=["refs/heads/release/*"])
    clone = Work.clone(fleet.url(name, token), tmp_path / "clone", "-c", f"protocol.version={protocol}")
    expected = {"origin/HEAD", "origin/main", "origin/release/1", "origin/agent/1"}
    assert refs(clone) == expected
    work.git("push", fleet.url(name), "HEAD:refs/heads/release/2", "HEAD:refs/heads/agent/3")
    clone.git("fetch")
    assert refs(clone) == expected | {"origin/release/2"}
    assert len(fleet.refs(name)) == 7


def test_nothing_is_hidden_from_a_client_that_asks_for_it(fleet, name, work, tmp_path):
    url = fleet.url(name, fleet.new_token(name, write=False, shown_refs=["refs/tags/*"]))
    clone = Work.clone(url, tmp_path / "clone")
    assert refs(clone) == {"origin/HEAD", "origin/main", "v1"}
    clone.git("fetch", "origin", work.git("rev-parse", "HEAD~1"))
    clone.git("fetch", "origin", "agent/2")
    assert "origin/agent/2" in refs(clone)
    clone.git("fetch", "origin", "refs/heads/agent/*:refs/remotes/origin/agent/*")
    assert "origin/agent/1" in refs(clone)
    other = Work.clone(url, tmp_path / "other", "--no-checkout")
    other.git("fetch", "origin", "release/1")
    assert other.git("rev-parse", "FETCH_HEAD") == work.git("rev-parse", "HEAD~2")


def test_the_command_makes_and_lists_such_a_token(server, name):
    server.cli("token", "create", "--repo", name, "--show", "refs/heads/release/*")
    (row,) = [row for row in server.cli("token", "list").stdout.decode().splitlines() if name in row]
    assert "shown refs/heads/release/*" in row
    refused = server.cli("token", "create", "--repo", name, "--show", "release/*/x", check=False)
    assert (refused.returncode, b"release/*" in refused.stderr) == (1, True)


def test_a_mirror_s_push_does_not_delete_what_it_was_not_shown(fleet, name, tmp_path):
    url, before = (
        fleet.url(name, fleet.new_token(name, shown_refs=["refs/heads/release/*"])),
        fleet.refs(name),
    )
    mirror = Work.clone(url, tmp_path / "mirror", "--mirror")
    mirror.git("branch", "-D", "release/1")
    refused = run("git", "push", cwd=mirror.path, check=False)
    assert b"may not delete a ref that it is not shown" in refused.stderr
    assert before.keys() - fleet.refs(name).keys() == {b"refs/heads/release/1"}
