"""`--ref SOURCE:DESTINATION` in both directions, and `ravenna mirror status`."""

import json
import re
import shlex

from tests.support.server import Work, run

OUT = ("--ref", "agent/*:review/*")


def states(mirror):
    refs = json.loads(mirror.run("status", "--json").stdout)["refs"]
    return {(ref["ref"], ref["upstream_ref"]): ref["state"] for ref in refs}


def test_renamed_refs_come_in_move_and_are_pruned_by_their_own_sync_alone(shared_mirror, forge, work):
    mirror = shared_mirror
    renaming = ("--ref", "heads/*:forge/*")
    work.git("push", "-q", "forge", "main:topic")
    mirror.sync("--ref", "main")
    mirror.sync(*renaming)
    assert not mirror.sync("--ref", "main", "--ref", "forge/*")["changes"] and not mirror.push()["changes"]
    assert mirror.server.client.get_repository(mirror.name).default_branch == "main"

    new = work.commit()
    work.git("push", "-q", "forge", "main", ":topic")
    changes = {one["ref"]: (one["upstream_ref"], one["new"]) for one in mirror.sync(*renaming)["changes"]}
    assert changes == {
        "refs/heads/forge/main": ("refs/heads/main", new),
        "refs/heads/forge/topic": ("refs/heads/topic", ""),
    }
    assert states(mirror) == {
        ("refs/heads/forge/main", "refs/heads/main"): "agreed",
        ("refs/heads/main", "refs/heads/main"): "behind",
    }
    mirror.run("forget")
    assert not [
        ref for ref in mirror.server.client.list_refs(mirror.name, "refs/ravenna/*") if "@" in ref.name
    ]


def test_a_renamed_land_only_branch_goes_round_the_loop(shared_mirror, forge, work):
    mirror = shared_mirror
    client = mirror.server.client
    mirror.sync("--ref", "main:trunk")
    assert client.get_repository(mirror.name).default_branch == "trunk"
    client.set_ref_rule(mirror.name, "trunk", land_only=True)
    ours = client.commit(mirror.name, "trunk", "ours", put={"a": "1"}, land=True).commit
    theirs = work.commit()
    work.git("push", "-q", "forge", "main")
    mirror.sync("--ref", "main:trunk")
    mirror.push("--ref", "trunk:main")
    assert list(forge.refs()) == [b"refs/heads/main"]
    assert forge.bare.git("rev-parse", "main^@").split() == [ours, theirs]
    assert not mirror.sync("--ref", "main:trunk")["changes"]


def test_a_reviewers_commit_is_safe_on_a_renamed_branch(shared_mirror, forge, work, tmp_path):
    mirror = shared_mirror
    mirror.sync()
    agent = Work.clone(mirror.server.url(mirror.name), tmp_path / "agent")
    agent.git("checkout", "-qb", "agent/1")
    agent.commit(name="feature")
    agent.git("push", "-qu", "origin", "HEAD")
    mirror.push(*OUT)
    assert not mirror.sync()["changes"]

    work.git("pull", "-q", "forge", "review/1")
    fix = work.commit(name="fix")
    work.git("push", "-q", "forge", "HEAD:review/1")
    agent.commit(name="more")
    agent.git("push", "-q")
    message = mirror.fails("push", *OUT)
    assert forge.refs()[b"refs/heads/review/1"] == fix
    run(*shlex.split(re.search("`(git pull .*?)`", message)[1]), cwd=agent.path)
    agent.git("push", "-q")
    mirror.push(*OUT)
    assert forge.refs()[b"refs/heads/review/1"] == agent.git("rev-parse", "HEAD")

    agent.git("push", "-q", "origin", ":agent/1")
    mirror.push(*OUT, "--delete")
    assert list(forge.refs()) == [b"refs/heads/main"]


def test_status_shows_the_last_rounds_even_while_the_forge_is_down(shared_mirror, forge):
    mirror = shared_mirror
    mirror.sync()
    mirror.sync()
    text = mirror.run("status").stdout.decode()
    assert "and succeeded" in text and "Synced 1 ref(s)" in text and re.search("heads/main .* agreed", text)

    forge.down = True
    mirror.fails("push")
    done = mirror.run("status", "--json", check=False)
    found = json.loads(done.stdout)
    assert [(one["command"], "503" in one["error"]) for one in found["rounds"]] == [
        ("push", True),
        ("sync", False),
    ]
    assert done.returncode == 1 and found["brought_time"] and found["refs"][0]["state"] == "unknown"
