"""`ravenna mirror sync` and `ravenna mirror push`, beside a stock Git server."""

import hashlib
import os
import shutil
from contextlib import closing

import pytest

from ravenna.errors import NotFound
from tests.support.forge import Forge
from tests.support.server import Work, until

MAIN, AGENT = b"refs/heads/main", b"refs/heads/agent/1"
AGENTS = ("--ref", "refs/heads/agent/*")


def refs(mirror):
    return mirror.server.refs(mirror.name)


def commit_here(mirror, branch, start="main"):
    start = "" if f"refs/heads/{branch}".encode() in refs(mirror) else start
    return mirror.server.client.commit(
        mirror.name, branch, "work", put={"a": os.urandom(8)}, start=start
    ).commit


def push_here(mirror, work, *specs):
    work.git("push", "-q", mirror.server.url(mirror.name), *specs)


def moves(mirror, ref):
    return [event.new for event in mirror.server.client.history(mirror.name, ref)][::-1]


def test_the_whole_circle_with_both_syncs_killed_midway(mirror, forge, work, tmp_path):
    server, first = mirror.server, work.git("rev-parse", "main")
    with forge.pause("before git-upload-pack", b"want ") as reached:
        importing = mirror.start("sync")
        assert reached.wait(60)
        importing.kill()
    server.arm("pause before upload")
    importing = mirror.start("sync")
    server.wait_until_paused()
    importing.kill()
    server.resume()
    importing.wait()
    mirror.sync()
    assert refs(mirror) == forge.refs()

    agent = Work.clone(server.url(mirror.name), tmp_path / "agent")
    agent.use_lfs()
    tip = agent.commit(content := os.urandom(5000), "model.bin")
    with forge.pause("after git-receive-pack", b"refs/heads/") as reached:
        outward = mirror.start("push", "--follow", *AGENTS)
        agent.git("push", "-q", "origin", "HEAD:refs/heads/agent/1")
        assert reached.wait(60)
        outward.kill()
    assert forge.refs()[AGENT] == tip and list(forge.lfs.values()) == [content]
    agent.git("commit", "-q", "--amend", "-m", "better")
    agent.git("push", "-qf", "origin", "HEAD:refs/heads/agent/1")
    amended = agent.git("rev-parse", "HEAD")
    outward, inward = mirror.start("push", "--follow"), mirror.start("sync", "--every", "1s")
    until(lambda: "Synced 1 ref" in outward.output())
    assert forge.refs()[AGENT] == amended

    work.git("fetch", "-q", "forge")
    work.git("merge", "-q", "--squash", "forge/agent/1")
    work.git("commit", "-qm", "squashed")
    work.git("push", "-q", "--atomic", "forge", "main", ":agent/1")
    squashed = work.git("rev-parse", "main")
    until(lambda: refs(mirror)[MAIN] == squashed)
    last = commit_here(mirror, "agent/2")
    until(lambda: outward.output().count("Synced 1 ref") == 2)
    for running in inward, outward:
        running.terminate()
        running.wait()
    version = mirror.version
    assert not mirror.sync()["changes"] and not mirror.push()["changes"] and mirror.version == version
    assert forge.refs() == {MAIN: squashed, b"refs/heads/agent/2": last}
    assert refs(mirror) == {**forge.refs(), AGENT: amended}
    assert (moves(mirror, MAIN), moves(mirror, AGENT)) == ([first, squashed], [tip, amended])
    assert not server.client.check(mirror.name).problems


def test_an_import_keeps_every_id_and_head_and_a_later_sync_is_one_update(mirror, forge, work):
    work.git("tag", "-am", "one", "v1")
    work.git("tag", "of-a-tree", "HEAD^{tree}")
    work.git("push", "-q", "--tags", "forge", "main:a", "main:trunk", "main:refs/pull/1/head")
    forge.bare.git("symbolic-ref", "HEAD", "refs/heads/trunk")
    assert len(mirror.sync()["changes"]) == 5
    assert {**refs(mirror), b"refs/pull/1/head": work.git("rev-parse", "main")} == forge.refs()
    found = mirror.server.client.get_repository(mirror.name)
    assert (found.default_branch, found.refs) == ("trunk", 5)

    blobs, forge.requests = mirror.server.stored_packs(), []
    assert mirror.sync()["changes"] == []
    assert (mirror.version, mirror.server.stored_packs(), len(forge.requests)) == (found.version, blobs, 2)

    work.commit()
    work.git("push", "-q", "forge", ":a", ":v1", ":refs/pull/1/head")
    work.git("push", "-q", "forge", "main", "main:refs/heads/a/b")
    shutil.rmtree(mirror.cache)
    mirror.sync()
    assert refs(mirror) == forge.refs() and mirror.version == found.version + 1


def test_only_what_it_brought_and_what_matches_is_changed(mirror, forge, work):
    base = work.git("rev-parse", "main")
    work.git("push", "-q", "forge", "main:moved", "main:gone", "main:other")
    mirror.sync()
    own, moved = commit_here(mirror, "agent/1"), commit_here(mirror, "moved")
    push_here(mirror, work, ":gone", "main:equal")
    tip = work.commit()
    work.git("push", "-q", "forge", "main", "main:moved", "main:gone", "main:agent/1", ":other")
    work.git("push", "-q", "forge", f"{base}:refs/heads/equal")
    mirror.sync("--ref", "refs/heads/main")
    assert refs(mirror)[MAIN] == tip and b"refs/heads/other" in refs(mirror)

    done = mirror.run("sync", check=False)
    for words in b"moved  not brought in: it was moved here", b"deleted here", b"agent/1  not brought in":
        assert words in done.stdout and done.returncode == 1
    assert refs(mirror) == {MAIN: tip, AGENT: own, b"refs/heads/moved": moved, b"refs/heads/equal": base}
    work.git("push", "-q", "forge", ":agent/1", ":equal")
    mirror.sync("--overwrite", "refs/heads/*")
    assert refs(mirror) == {**forge.refs(), AGENT: own, b"refs/heads/equal": base}


def test_a_ref_that_moves_during_a_sync_is_not_overwritten(mirror, forge, work):
    mirror.sync()
    work.commit()
    work.git("push", "-q", "forge", "main", "main:new")
    with forge.pause("before git-upload-pack", b"want ") as reached:
        syncing = mirror.start("sync")
        assert reached.wait(60)
        assert "another sync" in mirror.fails("sync")
        ours = commit_here(mirror, "main")
    assert syncing.wait() == 1 and "it was moved here" in syncing.output()
    assert refs(mirror) == {**forge.refs(), MAIN: ours}


def test_rules_hold_and_stop_no_other_ref(mirror, forge, work):
    before = work.git("rev-parse", "main")
    work.git("push", "-q", "forge", "main:kept")
    mirror.sync()
    mirror.server.client.set_ref_rule(mirror.name, "refs/*", protected=True)
    tip = work.commit()
    work.git("push", "-q", "forge", "main", ":kept")
    assert "protected from deletion" in mirror.fails("sync")
    assert refs(mirror) == {MAIN: tip, b"refs/heads/kept": before}


def test_head_is_followed_when_it_changes_upstream(mirror, forge, work):
    client, name = mirror.server.client, mirror.name
    mirror.sync()
    work.commit()
    work.git("push", "-q", "forge", "main:trunk", "main:other")
    forge.bare.git("symbolic-ref", "HEAD", "refs/heads/trunk")
    work.git("push", "-q", "forge", ":main")
    assert mirror.sync()["notes"] == ["the default branch is now trunk"] and refs(mirror) == forge.refs()
    client.set_default_branch(name, "other")
    assert not mirror.sync()["notes"] and client.get_repository(name).default_branch == "other"


def test_a_history_larger_than_a_push_arrives_in_steps_and_resumes(mirror, forge, work):
    server, client = mirror.server, mirror.server.client
    for n in range(12):
        work.git("checkout", "-qB", f"side{n % 3}", "main" if n < 3 else f"side{n % 3}")
        work.commit(os.urandom(100_000))
    work.git("push", "-q", "--all", "forge")
    client.create_repository(mirror.name)
    client.set_quota(mirror.name, bytes_max=700_000)
    mirror.token = server.new_token(mirror.name, push_bytes_max=350_000, mirror=True)
    assert "past its quota" in mirror.fails("sync")
    assert refs(mirror) == {} and client.get_repository(mirror.name).bytes > 400_000
    client.set_quota(mirror.name, bytes_max=0)
    assert b"storing commits" in mirror.run("sync").stderr
    assert refs(mirror) == forge.refs() and client.get_repository(mirror.name).bytes < 1_250_000
    assert not [ref for ref in client.list_refs(mirror.name, "refs/ravenna/*") if "/steps/" in ref.name]


@pytest.mark.parametrize("by_path", [False, True])
def test_lfs_objects_of_all_history_come_in_and_go_out(mirror, forge, work, tmp_path, by_path):
    if by_path:
        mirror.url = forge.path
        work.git("remote", "set-url", "forge", forge.path)
    work.use_lfs()
    contents = [os.urandom(2000) for _ in range(3)]
    for content in contents[:2]:
        work.commit(content, "a.bin")
    work.git("push", "-q", "forge", "main")
    assert mirror.sync()["lfs_objects"] == 2
    for content in contents[:2]:
        path = f"/{mirror.name}.git/info/lfs/objects/{hashlib.sha256(content).hexdigest()}"
        assert mirror.server.request("GET", path).body == content
    work.commit(contents[2], "a.bin")
    push_here(mirror, work, "main:agent/1")
    assert mirror.push()["lfs_objects"] == 1
    stored = [path.read_bytes() for path in forge.path.glob("lfs/objects/*/*/*")]
    assert sorted(stored or forge.lfs.values()) == sorted(contents)
    assert not [
        path for path in mirror.cache.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]


def test_an_lfs_object_that_is_missing_stops_its_ref_unless_that_is_allowed(mirror, forge, work):
    work.use_lfs()
    work.commit(os.urandom(2000), "a.bin")
    work.git("push", "-q", "--no-verify", "forge", "main")
    assert "lacks the LFS object" in mirror.fails("sync") and refs(mirror) == {}
    assert "lacks the LFS object" in mirror.sync("--allow-missing-lfs")["notes"][0]
    work.commit(os.urandom(2000), "a.bin")
    push_here(mirror, work, "--no-verify", "main:agent/1")
    commit_here(mirror, "agent/2")
    assert "lacks the LFS object" in mirror.fails("push")
    assert set(forge.refs()) == {MAIN, b"refs/heads/agent/2"}
    mirror.push("--allow-missing-lfs")
    assert forge.refs() == refs(mirror)


def test_a_bad_upstream_changes_nothing(mirror, forge, work, tmp_path):
    def each_fails():
        for url, words in cases.items():
            mirror.url = url
            assert words in mirror.fails("sync"), url

    work.commit()
    Work.clone(f"file://{work.path}", tmp_path / "shallow", "--depth=1")
    cases = {
        forge.url.replace(str(forge._server.server_port), "1"): "cannot read http://127.0.0.1:1/app.git",
        forge.url.replace("secret", "wrong"): "refuses the credentials",
        forge.url.replace("%2F", "/"): "write / as %2F",
        forge.bare_url: "needs some",
        forge.url.replace("app.git", "other.git"): "not found",
        tmp_path / "nowhere": "does not appear to be a git repository",
        tmp_path / "shallow": "is shallow",
        Work(tmp_path / "empty").path: "is empty",
    }
    each_fails()
    assert not list(mirror.server.client.list_repositories())
    mirror.url = forge.url
    mirror.sync()
    version = mirror.version
    (other := Work(tmp_path / "sha256", "--object-format=sha256")).commit()
    forge.bare.git("update-ref", "-d", "refs/heads/main")
    cases = {other.path: "uses sha256", forge.url: "is empty"}
    each_fails()
    with forge.pause("before refs"):
        assert "silent for 1 s" in mirror.fails("sync", "--timeout", "1s")
    assert mirror.version == version
    mirror.name, mirror.url = forge.url, mirror.name
    mirror.fails("sync")


def test_sha256_goes_both_ways(mirror, tmp_path):
    (other := Work(tmp_path / "sha256", "--object-format=sha256")).commit()
    mirror.url = other.path
    mirror.sync()
    tip = commit_here(mirror, "agent/1")
    mirror.push()
    assert other.git("rev-parse", "agent/1") == tip and len(tip) == 64


def test_out_overwrites_only_its_own_and_deletes_only_when_asked(mirror, forge, work):
    client, name = mirror.server.client, mirror.name
    mirror.sync()
    for branch in "agent/1", "agent/2", "agent/3":
        commit_here(mirror, branch)
    mirror.token = mirror.server.new_token(name, write=False, mirror=True)
    assert len(mirror.push()["changes"]) == 3
    work.git("fetch", "-q", "forge")
    work.git("checkout", "-q", "forge/agent/1")
    fixup = work.commit()
    work.git("push", "-qf", "forge", "HEAD:agent/1", "HEAD:agent/3")
    assert len(mirror.sync()["notes"]) == 2
    commit_here(mirror, "agent/1")
    push_here(mirror, work, ":agent/2", ":agent/3")
    child = client.commit(name, "agent/2/a", "work", put={"b": "b"}, start="main").commit
    assert not mirror.sync()["changes"]
    assert "2 ref(s) rejected" in mirror.fails("push") and b"refs/heads/agent/2" in forge.refs()
    done = mirror.run("push", "--delete", check=False)
    assert b"agent/1  rejected" in done.stdout and b"agent/3  rejected: it has changed" in done.stdout
    assert forge.refs() == {
        MAIN: refs(mirror)[MAIN],
        AGENT: fixup,
        b"refs/heads/agent/3": fixup,
        b"refs/heads/agent/2/a": child,
    }


def test_a_branch_that_was_brought_goes_out_only_forwards(mirror, forge, work):
    work.commit()
    work.git("push", "-q", "forge", "main")
    mirror.sync()
    tip = commit_here(mirror, "main")
    mirror.push()
    assert not mirror.sync()["changes"] and forge.refs()[MAIN] == tip
    push_here(mirror, work, "+main~1:main")
    assert "non-fast-forward" in mirror.fails("push") and forge.refs()[MAIN] == tip


def test_a_ref_that_the_upstream_had_first_is_never_forced_there(mirror, forge, work):
    work.git("push", "-q", "forge", "main:theirs")
    tip = work.commit()
    work.git("push", "-q", "forge", "main")
    push_here(mirror, work, "main", "main:theirs")
    assert len(mirror.push()["changes"]) == 1
    push_here(mirror, work, "+main~1:main", "+main~1:theirs")
    assert "2 ref(s) rejected" in mirror.fails("push") and set(forge.refs().values()) == {tip}
    work.commit()
    work.git("push", "-q", "forge", "main")
    assert "--overwrite" in mirror.fails("sync")


def test_the_records_of_a_rejected_ref_neither_keep_nor_revive_it(mirror, forge, work):
    work.git("push", "-q", "forge", "main:brought")
    mirror.sync()
    (hook := forge.path / "hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    secret = commit_here(mirror, "agent/1")
    commit_here(mirror, "brought")
    assert "2 ref(s) rejected" in mirror.fails("push")
    hook.unlink()
    push_here(mirror, work, ":agent/1", "+main:brought")
    work.git("push", "-q", "forge", ":brought")
    assert not mirror.push()["changes"] and set(forge.refs()) == {MAIN}
    mirror.server.client.collect_garbage(mirror.name, retain_seconds=0, now=True)
    with pytest.raises(NotFound):
        mirror.server.client.resolve(mirror.name, secret)


def test_an_upstream_that_is_renamed_or_emptied(mirror, forge, work):
    mirror.sync()
    tip = work.commit()
    work.git("push", "-q", "forge", "main")
    mirror.url = forge.path
    assert mirror.sync("--known-as", forge.url, "--ref", "refs/heads/mian")["notes"]
    mirror.sync("--known-as", forge.url)
    assert refs(mirror) == {MAIN: tip}
    mirror.url = forge.url
    forge.bare.git("update-ref", "-d", "refs/heads/main")
    assert "has become empty" in mirror.fails("push")
    mirror.run("forget")
    mirror.push()
    assert forge.refs() == {MAIN: tip}


def test_the_upstreams_lfs_settings_hold_both_ways_and_an_agents_do_not(mirror, forge, work, tmp_path):
    with closing(Forge(tmp_path / "elsewhere")) as store:
        work.use_lfs()
        work.commit(f"[lfs]\nurl = {store.url}/info/lfs\n".encode(), ".lfsconfig")
        work.commit(b"first", "a.bin")
        work.git("push", "-q", "forge", "main")
        assert mirror.sync()["lfs_objects"] == 1
        work.git("rm", "-q", ".lfsconfig")
        work.commit(b"second", "a.bin")
        push_here(mirror, work, "main:agent/1")
        mirror.push()
        assert (list(store.lfs.values()), forge.lfs) == ([b"first", b"second"], {})


def test_following_outlasts_outages_and_a_rejected_ref_holds_up_no_other(mirror, forge):
    hook = forge.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\n! grep -q agent/bad || { echo no bad branches; exit 1; }\n")
    hook.chmod(0o755)
    mirror.sync()
    forge.down, following = True, mirror.start("push", "--follow", *AGENTS)
    commit_here(mirror, "agent/bad")
    tip = commit_here(mirror, "agent/1")
    until(lambda: "2 ref(s) waiting, lag" in following.output())
    forge.down = False
    until(lambda: "no bad branches" in following.output())
    assert forge.refs()[AGENT] == tip
    mirror.server.kill()
    mirror.server.start()
    tip = commit_here(mirror, "agent/1")
    commit_here(mirror, "elsewhere")
    until(lambda: forge.refs()[AGENT] == tip)
    assert following.output().count("rejected:") == 1 and set(forge.refs()) == {MAIN, AGENT}


def test_a_sync_past_a_quota_of_refs_leaves_out_all_new_refs_at_once_and_moves_the_rest(mirror, work):
    mirror.token = mirror.server.new_token(mirror.name, mirror=True, refs_max=6)
    mirror.sync()
    tip = work.commit()
    work.git("push", "-q", "forge", "main", *(f"main:refs/heads/new/{number}" for number in range(5)))
    assert "quota of 6 refs" in mirror.fails("sync")
    assert refs(mirror) == {MAIN: tip}


def test_a_push_negotiates_with_the_login_in_the_upstreams_url(shared_mirror, forge, tmp_path):
    shared_mirror.sync()
    commit_here(shared_mirror, "agent/1")
    trace = tmp_path / "trace"
    shared_mirror.env["GIT_TRACE_PACKET"] = str(trace)
    shared_mirror.push(*AGENTS)
    assert AGENT in forge.refs()
    assert "> wait-for-done" in trace.read_text()  # Only a negotiation that has logged in gets this far.
