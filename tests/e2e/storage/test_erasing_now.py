"""`gc --retain 0s --now` erases what was deleted or names what still holds it, and keeps the history."""

import os

import pytest

from ravenna.client import RefUpdate
from ravenna.errors import FailedPrecondition
from tests.support.server import Work, until

RECORD = "refs/ravenna/mirror/0123/brought/heads/leak/@"


def erase(server, name):
    return server.cli("gc", name, "--retain", "0s", "--now", check=False)


def files_with(secret, folder):
    return [path for path in folder.rglob("*") if path.is_file() and secret[100:200] in path.read_bytes()]


@pytest.mark.parametrize(
    ("holder", "remedy"), [(RECORD, "mirror forget"), ("refs/ravenna/mirror/rsync/versions/1", "--keep 1")]
)
def test_a_hidden_ref_that_holds_deleted_history_is_named(server, name, work, holder, remedy):
    url = server.url(name)
    work.commit()
    work.git("push", url, "main", "main:refs/ravenna/mirror/0123/brought/heads/main/@")
    note = work.git("hash-object", "-w", "--stdin", stdin=b"refs/heads/main")
    work.git("push", url, f"{note}:refs/ravenna/mirror/0123/head")
    leak = work.commit(secret := os.urandom(5000))
    work.git("push", url, "main:leak", f"main:{holder}")
    assert erase(server, name).returncode == 0

    work.git("push", url, ":leak")
    done = erase(server, name)
    [problem] = done.stdout.decode().splitlines()
    assert done.returncode == 1
    assert problem.startswith(f"{holder} still holds {leak}") and remedy in problem
    server.cli("gc", name)  # An ordinary collection promises no erasure.

    server.client.update_refs(name, [RefUpdate(ref=holder, delete=True)])
    assert erase(server, name).returncode == 0
    assert not files_with(secret, server.data / "blobs/repos" / server.client.get_repository(name).id)


def test_history_and_watching_go_on_and_undo_says_what_is_erased(server, name, work):
    client = server.client
    client.create_repository(name)
    first = client.commit(name, "main", "m", put={"a": "1"})
    client.commit(name, "main", "m", put={"a": "2"})
    leak = client.commit(name, "leak", "m", put={"a": "secret"})
    work.git("push", server.url(name), ":refs/heads/leak")
    before = list(client.history(name))
    assert len(before) == 4
    for _ in range(2):
        assert client.collect_garbage(name, retain_seconds=0, now=True).problems == []
        assert list(client.history(name)) == before
    with client.watch(name, from_version=first.version) as events:
        assert next(iter(events)).version == before[-2].version

    for version in 0, leak.version:
        with pytest.raises(FailedPrecondition, match=f"was at {leak.commit} .* gc has erased"):
            client.undo(name, "leak", to_version=version)
    assert client.undo(name, "main", to_version=first.version).moves[0].new == first.commit
    assert client.check(name).problems == []


def test_every_replica_clears_its_cache_or_is_named(cluster, name, work, tmp_path):
    first, second = cluster.add("frontend,refcas,compactor,replica", "frontend,replica")
    cluster.settle()
    work.commit()
    work.git("push", first.url(name), "main")
    work.commit(secret := os.urandom(2**21))
    work.git("push", first.url(name), "main:leak")
    clones = (tmp_path / f"clone{number}" for number in range(100))

    def is_cached_on_both():
        Work.clone(second.url(name), next(clones))
        return all(list(node.data.glob("cache/*/packs/*.pack")) for node in (first, second))

    until(is_cached_on_both)
    work.git("push", first.url(name), ":leak")
    assert first.client.collect_garbage(name, retain_seconds=0, now=True).problems == []
    assert not files_with(secret, first.data / "cache") + files_with(secret, second.data / "cache")

    second.kill()
    [problem] = first.client.collect_garbage(name, retain_seconds=0, now=True).problems
    assert f"disk cache of node {second.address}" in problem
