"""Neither the records of a sync nor its cache keep an erased secret, or bring it back."""

import os

import pytest

from ravenna.client import NotFound, RefUpdate
from ravenna.mirror.address import Address
from tests.support.server import run

MAIN = b"refs/heads/main"


def commit_secret(work):
    work.commit(os.urandom(16).hex().encode(), "secret")
    return work.git("rev-parse", "HEAD:secret")


def caches_with(mirror, oid):
    folders = mirror.cache.glob("*/sha1")
    found = (
        f for f in folders if not run("git", "--git-dir", f, "cat-file", "-e", oid, check=False).returncode
    )
    return sorted(folder.parent.name.partition("-")[0] for folder in found)


def erase(mirror):
    mirror.server.cli("gc", mirror.name, "--retain", "0s", "--now")


def is_stored(mirror, oid):
    try:
        return bool(mirror.server.client.resolve(mirror.name, oid))
    except NotFound:
        return False


def push_here(mirror, work, *specs):
    work.git("push", "-q", mirror.server.url(mirror.name), *specs)


@pytest.mark.parametrize("how", ["deleted", "rewritten", "rewritten after a review"])
def test_a_secret_that_went_out_is_erased_here_with_no_sync_between(mirror, forge, work, how):
    mirror.sync()
    secret = commit_secret(work)
    push_here(mirror, work, "main:leak")
    mirror.push()
    assert caches_with(mirror, secret) == ["out"]
    if how == "rewritten after a review":
        work.commit()
        work.git("push", "-q", "forge", "main:leak")
    work.git("reset", "-q", "--hard", "forge/main")
    clean = work.commit()
    push_here(mirror, work, ":leak" if how == "deleted" else "+main:leak")
    erase(mirror)
    assert not is_stored(mirror, secret)

    for verb in "sync", "push", "sync":
        mirror.run(verb, check=False)
    assert not is_stored(mirror, secret) and not caches_with(mirror, secret)
    assert (forge.refs()[b"refs/heads/leak"] == clean) == (how == "rewritten")


def test_a_secret_that_came_in_stays_erased_and_can_be_dropped_upstream(mirror, forge, work):
    secret = commit_secret(work)
    work.git("push", "-q", "forge", "main", "main:other")
    mirror.sync()
    push_here(mirror, work, ":other", "+main~:main")
    erase(mirror)
    assert not is_stored(mirror, secret)
    assert "2 ref(s) not brought in" in mirror.fails("sync")
    assert not is_stored(mirror, secret) and not caches_with(mirror, secret)
    mirror.push("--delete", "--overwrite", "refs/heads/main")
    assert not mirror.sync()["problems"]
    assert forge.refs() == mirror.server.refs(mirror.name) == {MAIN: work.git("rev-parse", "main~")}


def test_a_secret_that_is_dropped_upstream_leaves_both_caches(mirror, forge, work):
    secret = commit_secret(work)
    work.git("push", "-q", "forge", "main")
    mirror.sync()
    push_here(mirror, work, "main:topic")
    mirror.push()
    assert caches_with(mirror, secret) == ["in", "out"]
    push_here(mirror, work, ":topic")
    work.git("push", "-qf", "forge", "main~:main")
    mirror.sync()
    mirror.push("--delete")
    erase(mirror)
    assert not is_stored(mirror, secret) and not caches_with(mirror, secret)
    assert caches_with(mirror, work.git("rev-parse", "main~")) == ["in", "out"]


def test_an_offer_is_withdrawn_with_its_branch(mirror, work):
    mirror.sync()
    secret = commit_secret(work)
    push_here(mirror, work, "main:leak")
    mirror.push()
    fix = work.commit()
    work.git("push", "-q", "forge", "main:leak")
    mirror.push()
    assert is_stored(mirror, fix)
    push_here(mirror, work, ":leak")
    held = mirror.server.cli("gc", mirror.name, "--retain", "0s", "--now", check=False)
    assert held.returncode == 1 and b"/offered/heads/leak/@ still holds" in held.stdout + held.stderr
    mirror.push()
    erase(mirror)
    assert not is_stored(mirror, secret) and not caches_with(mirror, secret)


def test_the_records_and_the_cache_of_an_earlier_release_let_go_at_the_next_sync(mirror, forge, work):
    mirror.sync()
    secret = commit_secret(work)
    work.git("push", "-q", "forge", "main:leak")
    push_here(mirror, work, "main:leak")
    record = f"refs/ravenna/mirror/{Address.parse(forge.url).key}/brought/heads/leak/@"
    updates = [RefUpdate(ref=record, new="leak"), RefUpdate(ref="refs/heads/leak", delete=True)]
    mirror.server.client.update_refs(mirror.name, updates)
    [cache] = mirror.cache.glob("in-*/sha1")
    run("git", "--git-dir", cache, "fetch", "-q", work.path, "main")
    (cache / "no-garbage").unlink()

    assert "deleted here" in mirror.fails("sync")
    erase(mirror)
    assert not is_stored(mirror, secret) and not caches_with(mirror, secret)


def test_a_secret_that_went_out_in_a_killed_push_is_not_brought_back(mirror, forge, work):
    mirror.sync()
    secret = commit_secret(work)
    push_here(mirror, work, "main")
    with forge.pause("after git-receive-pack", MAIN) as reached:
        pushing = mirror.start("push")
        assert reached.wait(60)
        pushing.kill()
    push_here(mirror, work, "+main~:main")
    erase(mirror)
    assert "it was moved here" in mirror.fails("sync") and not is_stored(mirror, secret)
