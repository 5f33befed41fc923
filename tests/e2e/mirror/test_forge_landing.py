"""The whole loop: the forge's commits land on a land-only or gated main, and main goes back to the forge."""

import json
import re
import shlex

import pytest

from ravenna.client import Client, PermissionDenied
from tests.support.server import Work, run, until

MAIN = b"refs/heads/main"


class Loop:
    """A repository that came from the forge. The test plays its agents, its CI and the forge's users."""

    def __init__(self, mirror, forge, work):
        self.mirror = mirror
        self.forge = forge
        self.work = work
        self.name = mirror.name
        self.client = mirror.server.client
        mirror.sync()
        mirror.token = mirror.server.new_token(mirror.name, mirror=True)

    @property
    def main(self):
        return self.mirror.server.refs(self.name)[MAIN]

    @property
    def queue(self):
        return self.client.queues(self.name, "main").queues[0]

    def land(self, path, content="ours", **options):
        return self.client.commit(self.name, "main", path, put={path: content}, land=True, **options)

    def on_forge(self, path, content=None):
        commit = self.work.commit(content, path)
        self.work.git("push", "-qf", "forge", "HEAD:main")
        return commit

    def check(self, state, **details):
        """Give the one entry of the queue its verdict, and return the commit that was tested."""
        [entry] = self.queue.entries
        candidates = until(lambda: [one for one in self.queue.candidates if f"/{entry.id}-" in one.ref])
        self.client.set_status(self.name, candidates[0].commit, "test", state, **details)
        list(self.client.follow_entry(self.name, entry.id))
        return candidates[0].commit

    def status(self):
        refs = json.loads(self.mirror.run("status", "--json").stdout)["refs"]
        return next(ref for ref in refs if ref["ref"] == MAIN.decode())

    def converge(self):
        """Send main out, and see that the next rounds have nothing to do."""
        self.mirror.push()
        main = self.main
        assert self.forge.refs()[MAIN] == main
        assert not self.mirror.sync()["changes"]
        version = self.mirror.version
        assert not self.mirror.push()["changes"] and not self.mirror.sync()["changes"]
        assert (self.main, self.mirror.version) == (main, version)
        assert not [
            ref for ref in self.client.list_refs(self.name, "refs/ravenna/*") if "offered" in ref.name
        ]

    def parents(self):
        return self.forge.bare.git("rev-parse", "main^@").split()


@pytest.fixture
def land_only(shared_mirror, forge, work):
    loop = Loop(shared_mirror, forge, work)
    loop.client.set_ref_rule(loop.name, "main", land_only=True)
    return loop


@pytest.fixture
def gated(shared_mirror, forge, work):
    loop = Loop(shared_mirror, forge, work)
    loop.client.set_ref_rule(loop.name, "main", required_checks="test")
    return loop


def test_the_forges_commits_fast_forward_or_merge_and_keep_their_ids(land_only):
    loop = land_only
    first = loop.on_forge("a")
    assert [change["new"] for change in loop.mirror.sync()["changes"]] == [first] == [loop.main]

    ours = loop.land("b").commit
    assert not loop.mirror.sync()["changes"] and loop.status()["state"] == "ahead"
    theirs = loop.on_forge("c")
    assert "once `ravenna mirror sync` has landed" in loop.mirror.fails("push")
    assert loop.status()["state"] == "diverged"
    loop.mirror.sync()
    loop.converge()
    assert loop.parents() == [ours, theirs] and loop.status()["state"] == "agreed"


def test_a_squash_of_landed_work_gives_a_merge_that_changes_no_file_and_is_tested(gated):
    loop = gated
    loop.land("a", "same", push_options="nowait")
    ours = loop.check("success")
    squash = loop.on_forge("a", b"same")
    [landing] = loop.mirror.sync()["landings"]
    assert (landing["state"], landing["commit"], loop.main) == ("queued", squash, ours)
    tested = loop.check("success")
    assert loop.mirror.sync()["landings"][0]["state"] == "landed" and loop.main == tested
    loop.converge()
    assert loop.parents() == [ours, squash] and not loop.forge.bare.git("diff", ours, "main")


def test_the_two_standing_commands_converge_while_both_sides_move(land_only):
    loop = land_only
    theirs = loop.on_forge("theirs")
    commands = [loop.mirror.start("sync", "--every", "1s"), loop.mirror.start("push", "--follow")]
    ours = [loop.land(f"ours{number}").commit for number in range(5)]
    until(lambda: loop.forge.refs()[MAIN] == loop.main)
    assert {theirs, *ours} <= set(loop.forge.bare.git("rev-list", "main").split())
    assert len(loop.forge.bare.git("rev-list", "--merges", "main").split()) <= 1
    assert [command.poll() for command in commands] == [None, None]


def test_a_queued_main_holds_up_no_ref_and_its_candidates_stay_here(gated):
    loop = gated
    before = loop.main
    theirs = loop.on_forge("a")
    loop.work.git("push", "-q", "forge", "HEAD:refs/tags/v1", "HEAD:refs/heads/queue/main/1-1")
    assert "1 queued, and not landed yet" in loop.mirror.run("sync").stdout.decode()
    assert loop.mirror.server.refs(loop.name)[b"refs/tags/v1"] == theirs and loop.main == before
    [candidate] = until(lambda: loop.queue.candidates)

    version = loop.mirror.version
    assert not loop.mirror.push("--delete")["changes"]
    assert "--wait is over" in loop.mirror.fails("sync", "--wait", "1s")
    assert loop.status()["state"] == "queued" and loop.mirror.version == version

    loop.mirror.push("--ref", "queue/*")
    assert loop.forge.refs()[candidate.ref.encode()] == theirs
    waiting = loop.mirror.start("sync", "--wait", "1m")
    loop.check("success")
    assert waiting.wait() == 0 and loop.main == theirs


def test_commits_that_failed_are_queued_again_only_on_request_or_with_more(gated, tmp_path):
    loop = gated
    before = loop.main
    loop.on_forge("broken")
    loop.mirror.sync()
    loop.check("failure", link="http://ci.invalid/7")
    version = loop.mirror.version
    loop.mirror.cache = tmp_path / "another-machine"
    message = loop.mirror.fails("sync")
    assert "the check test failed" in message and "http://ci.invalid/7" in message
    assert (loop.main, loop.mirror.version, loop.status()["state"]) == (before, version, "refused")

    loop.mirror.sync("--retry")
    loop.check("failure")
    fix = loop.on_forge("fix")
    loop.mirror.sync()
    assert loop.check("success") == fix == loop.main


def test_a_conflict_is_reported_and_the_printed_commands_settle_it(land_only, tmp_path):
    loop = land_only
    ours = loop.land("a").commit
    theirs = loop.on_forge("a", b"theirs")
    message = loop.mirror.fails("sync")
    assert "conflicts with it in a;" in message and loop.status()["state"] == "conflict"
    version = loop.mirror.version
    loop.mirror.fails("push")
    loop.mirror.fails("sync")
    assert (loop.main, loop.mirror.version) == (ours, version)

    server = loop.mirror.server
    clone = Work.clone(server.url(loop.name, server.new_token(loop.name)), tmp_path / "clone")
    pull, push = map(shlex.split, re.findall("`(git .*?)`", message))
    assert run(*pull, cwd=clone.path, check=False).returncode
    clone.commit(b"both", "a")
    run(*push, cwd=clone.path)
    loop.mirror.sync()
    loop.converge()
    assert loop.parents() == [ours, theirs]


def test_a_force_push_on_the_forge_changes_neither_side_until_someone_chooses(land_only):
    loop = land_only
    loop.on_forge("dropped")
    loop.mirror.sync()
    ours = loop.land("a").commit
    loop.work.git("reset", "-q", "--hard", "HEAD^")
    loop.work.git("push", "-qf", "forge", "main")
    assert "force push" in loop.mirror.fails("push") and "force push" in loop.mirror.fails("sync")
    theirs = loop.on_forge("instead")
    assert "force push" in loop.mirror.fails("sync", "--overwrite", "main")
    assert (loop.main, loop.forge.refs()[MAIN]) == (ours, theirs)

    loop.mirror.run("forget", "--ref", "main")
    loop.mirror.sync()
    loop.converge()
    assert loop.parents() == [ours, theirs]


def test_queued_commits_that_a_force_push_drops_leave_the_queue(gated):
    loop = gated
    for path in "a", "b":
        loop.on_forge(path)
        loop.mirror.sync()
    assert loop.queue.length == 2
    loop.work.git("reset", "-q", "--hard", "HEAD~2")
    instead = loop.on_forge("c")
    assert len(loop.mirror.sync()["notes"]) == 2
    assert loop.check("success") == instead == loop.main


def test_a_sync_does_not_bring_back_what_was_dropped_here(land_only):
    loop = land_only
    before = loop.main
    loop.on_forge("secret")
    loop.mirror.sync()
    loop.client.set_ref_rule(loop.name, "main", land_only=False)
    loop.work.git("push", "-qf", loop.mirror.server.url(loop.name), f"{before}:refs/heads/main")
    loop.client.set_ref_rule(loop.name, "main", land_only=True)
    loop.on_forge("more")
    assert "rewritten or deleted here" in loop.mirror.fails("sync") and loop.main == before


def test_commits_land_only_once_their_lfs_objects_have_come(land_only):
    loop = land_only
    ours = loop.land("a").commit
    loop.work.use_lfs()
    loop.on_forge("large.bin", b"large")
    loop.forge.lfs_status = 403
    assert "LFS" in loop.mirror.fails("sync") and loop.main == ours
    loop.forge.lfs_status = None
    assert loop.mirror.sync()["lfs_objects"] == 1
    loop.converge()


def test_a_first_sync_into_a_gated_repository_is_tested_too(shared_mirror, forge):
    mirror = shared_mirror
    client = mirror.server.client
    client.create_repository(mirror.name)
    client.set_ref_rule(mirror.name, "refs/heads/main", required_checks="test")
    [landing] = mirror.sync()["landings"]
    assert MAIN not in mirror.server.refs(mirror.name)
    client.set_status(mirror.name, landing["commit"], "test", "success")
    mirror.sync("--wait", "1m")
    assert mirror.server.refs(mirror.name)[MAIN] == forge.refs()[MAIN]


def test_only_a_mirror_token_may_keep_ids_and_only_where_it_may_land(land_only):
    loop = land_only
    server = loop.mirror.server
    before = loop.main
    loop.on_forge("a")
    token = server.new_token(loop.name)
    url = server.url(loop.name, token)
    assert "--mirror" in loop.work.fails("push", "-o", "keep-ids", url, "HEAD:refs/land/main")
    with Client(server.base, token) as client, pytest.raises(PermissionDenied, match="--mirror"):
        client.land(loop.name, "main", before, push_options="keep-ids")
    loop.mirror.token = server.new_token(loop.name, "refs/heads/review/*", mirror=True)
    assert "may update only" in loop.mirror.fails("sync") and loop.main == before
