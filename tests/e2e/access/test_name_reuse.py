"""What a token opens, and where a write goes, after a repository has given up its name."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from ravenna.client import Client, NotFound, PermissionDenied, RefUpdate, TokenSpec
from tests.support import packs
from tests.support.packs import pkt, snapshot
from tests.support.server import RAVENNA, bearer, new_name, run, until

MAIN, OWN = b"refs/heads/main", b"refs/heads/own"
BASE = snapshot(b"base")
LFS_CONTENT = b"large"
LFS_OID = hashlib.sha256(LFS_CONTENT).hexdigest()
# Written by data/make_release_names.py, at commit 5eb224f.
RELEASE_DATA = Path(__file__).parents[2] / "data" / "names-in-format-2.tar.gz"


def fill(server, name):
    server.client.create_repository(name)
    server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))


def give_up(server, name, how):
    if how == "renamed":
        server.client.rename_repository(name, f"{name}-new")
    else:
        server.client.delete_repository(name)


def opens(server, name, token):
    return {200: True, 404: False}[server.call("Repositories/GetRepository", token, name=name)[0]]


def lfs_batch(server, name, operation, token):
    body = json.dumps({"operation": operation, "objects": [{"oid": LFS_OID, "size": len(LFS_CONTENT)}]})
    headers = {**bearer(token), "Content-Type": "application/json"}
    return server.request("POST", f"/{name}.git/info/lfs/objects/batch", body, headers)


def push_refusal(server, name, token=None):
    return server.push(name, [(OWN, None, BASE[0])], packs.pack(*BASE), token)[1][OWN]


def reads(server, name, token):
    """The status of each way to read."""
    paths = [
        "raw/main/file",
        "archive/main.zip",
        "info/refs?service=git-upload-pack",
        f"info/lfs/objects/{LFS_OID}",
    ]
    found = {path: server.request("GET", f"/{name}/{path}", None, bearer(token)).status for path in paths}
    version_2 = {**bearer(token), "Git-Protocol": "version=2"}
    found["v2"] = server.request("GET", f"/{name}/{paths[2]}", None, version_2).status
    want = pkt(b"want %s" % BASE[0].hex.encode()) + b"0000" + pkt(b"done")
    found["fetch"] = server.post(name, want, bearer(token), "git-upload-pack").status
    found["batch"] = lfs_batch(server, name, "download", token).status
    for method in "Repositories/GetRepository", "Contents/Log", "Contents/ListRefs", "Events/History":
        found[method] = server.call(method, token, name=name)[0]
    return found


def writes(server, name, token):
    """The status of each way to write, but for a push."""
    upload = server.request("PUT", f"/{name}.git/info/lfs/objects/{LFS_OID}", LFS_CONTENT, bearer(token))
    refs = server.request("GET", f"/{name}/info/refs?service=git-receive-pack", None, bearer(token))
    found = {
        "upload": upload.status,
        "refs": refs.status,
        "batch": lfs_batch(server, name, "upload", token).status,
    }
    for method, fields in {
        "Commit": {"message": "m", "allowEmpty": True, "land": True},
        "Land": {"revision": "main"},
        "UpdateRefs": {"updates": [{"ref": "refs/tags/t", "new": "main"}]},
        "Undo": {"ref": "main", "toVersion": 2},
    }.items():
        found[method] = server.call(f"Changes/{method}", token, name=name, **fields)[0]
    return found


@pytest.mark.parametrize("how", ["renamed", "deleted"])
def test_a_token_opens_no_later_holder_of_its_name_by_any_route(anywhere, name, how):
    server, client = anywhere, anywhere.client
    spec = TokenSpec(repositories=[name, f"{name}-fork"], write=True, monitor=True, ttl_seconds=600)
    early = client.create_token(spec).token
    never_used, scoped = server.new_token(name), server.new_token(name, OWN.decode())
    fill(server, name)
    assert set(writes(server, name, early).values()) == set(reads(server, name, early).values()) == {200}

    give_up(server, name, how)
    fill(server, other := new_name())
    client.rename_repository(other, name)
    assert set(writes(server, name, server.new_token(name)).values()) == {200}
    client.renew_tokens(early, ttl_seconds=900)
    before = client.get_repository(name)
    for token in early, never_used, scoped:
        assert set(reads(server, name, token).values()) == set(writes(server, name, token).values()) == {404}
        assert "ask for a new token" in push_refusal(server, name, token)
        assert server.request("GET", f"/{name}/events?from=999", None, bearer(token)).status == 404
        assert not opens(server, f"{name}-new", token)
    with Client(server.base, early) as old:
        assert not list(old.list_repositories())
        for call in lambda: old.fork_repository(name, f"{name}-fork"), lambda: old.cluster_status(name):
            with pytest.raises(NotFound):
                call()
    assert client.get_repository(name) == before

    before = client.set_visibility(name, public=True)
    assert opens(server, name, early) and "ask for a new token" in push_refusal(server, name, early)
    assert set(writes(server, name, early).values()) == {404}
    assert client.get_repository(name) == before
    dropped = client.commit(name, "dropped", "m", put={"a": "b"}).commit
    client.update_refs(name, [RefUpdate(ref="refs/heads/dropped", delete=True)])
    assert server.call("Contents/Resolve", early, name=name, revision=dropped)[0] == 404


def test_a_token_works_again_when_its_own_repository_has_the_name_back(server, name):
    client = server.client
    fill(server, name)
    first = server.new_token(name)
    client.rename_repository(name, name)
    assert opens(server, name, first)
    client.rename_repository(name, f"{name}-aside")
    second = server.new_token(name)  # for the next one
    with Client(server.base, first) as old, pytest.raises(PermissionDenied, match="ask for a new token"):
        old.create_repository(name)
    with Client(server.base, second) as new:
        new.fork_repository(client.set_visibility(f"{name}-aside", public=True).name, name)
    client.set_visibility(f"{name}-aside", public=False)
    assert [opens(server, name, token) for token in (first, second)] == [False, True]
    client.delete_repository(name)
    client.rename_repository(f"{name}-aside", name)
    assert [opens(server, name, token) for token in (first, second)] == [True, False]
    with Client(server.base, first) as old:
        assert [found.name for found in old.list_repositories()] == [name]
    client.rename_repository(name, f"{name}-aside")
    client.undelete_repository(name)
    assert [opens(server, name, token) for token in (first, second)] == [False, True]
    assert client.check(name).problems == []


def test_an_issuer_gives_only_the_repository_that_it_was_made_for(server, name):
    spec = TokenSpec(repositories=[name])
    with (
        Client(server.base, server.new_token(name, issuer=True)) as exact,
        Client(server.base, server.new_token("test/*", issuer=True)) as wide,
    ):
        fill(server, name)
        children = [issuer.create_token(spec).token for issuer in (exact, wide)]
        server.client.rename_repository(name, f"{name}-aside")
        fill(server, name)
        assert not any(opens(server, name, child) for child in children)
        assert opens(server, name, wide.create_token(spec).token)
        with pytest.raises(PermissionDenied, match="renamed or deleted"):
            exact.create_token(spec)
        server.client.delete_repository(name)
        server.client.rename_repository(f"{name}-aside", name)
        assert all(opens(server, name, child) for child in [*children, exact.create_token(spec).token])


def test_an_owners_token_covers_what_is_under_that_owner_now(server):
    owner = new_name().partition("/")[2]
    inside, outside, token = f"{owner}/a", new_name(), server.new_token(f"{owner}/*")
    fill(server, inside)
    assert push_refusal(server, inside, token) == "ok"
    server.client.rename_repository(inside, outside)
    assert (
        set(reads(server, outside, token).values()) == set(writes(server, outside, token).values()) == {404}
    )
    refusal = push_refusal(server, inside, token)
    assert "was renamed" in refusal and outside not in refusal
    server.client.rename_repository(outside, f"{owner}/b")
    assert opens(server, f"{owner}/b", token)
    assert f"was renamed to {owner}/b" in push_refusal(server, inside, token)


@pytest.mark.parametrize("how", ["renamed", "deleted"])
def test_no_write_makes_a_repository_under_an_old_name(anywhere, name, how, work, tmp_path):
    server, exact = anywhere, anywhere.new_token(name)
    fill(server, name)
    give_up(server, name, how)
    work.commit()
    cause = f"it was renamed to {name}-new" if how == "renamed" else "it was deleted"
    said = work.fails("push", server.url(name), "main")
    assert cause in said and f"ravenna repo create {name}" in said
    assert cause in push_refusal(server, name)
    assert cause.encode() in lfs_batch(server, name, "upload", server.token).body
    with pytest.raises(NotFound, match=cause):
        server.client.update_refs(name, [RefUpdate(ref="refs/tags/t", new="main")])
    synced = server.cli("mirror", "sync", name, work.path, "--cache", tmp_path / "cache", check=False)
    assert synced.returncode == 1 and cause.encode() in synced.stderr

    said = work.fails("push", server.url(name, exact), "main")
    assert f"it was {how}" in said and f"{name}-new" not in said
    assert how not in work.fails("push", server.url(name, server.new_token(new_name())), "main")
    assert name not in [found.name for found in server.client.list_repositories(name)]
    server.client.create_repository(name)
    work.git("push", server.url(name), "main")


def test_a_repository_that_is_put_back_under_another_name_counts_as_renamed(server, name):
    fill(server, name)
    server.client.delete_repository(name)
    server.client.undelete_repository(name, new_name=f"{name}-back")
    assert f"was renamed to {name}-back" in push_refusal(server, name)


@pytest.mark.long
def test_old_names_outlast_a_destruction_a_restore_and_a_move(start_server, cluster):
    server = start_server(compactors=1)
    for name in "a/renamed", "a/destroyed", "a/reused":
        fill(server, name)
    server.client.rename_repository("a/renamed", "a/new")
    server.client.set_retention("a/destroyed", 0)
    server.client.delete_repository("a/destroyed")
    until(lambda: not list(server.client.list_repositories(deleted=True)))
    server.client.delete_repository("a/reused")
    fill(server, "a/reused")
    server.client.collect_garbage("a/new", retain_seconds=0, now=True)
    server.stop()
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    run(*RAVENNA, "restore", "--yes", "--data", server.data)
    server.start()
    token = server.new_token("a/reused")
    assert opens(server, "a/reused", token)
    server.stop()
    cluster.command("move", "--data", server.data)
    [node] = cluster.add()

    assert "was renamed to a/new" in push_refusal(node, "a/renamed")
    assert "was deleted" in push_refusal(node, "a/destroyed")
    assert opens(node, "a/reused", token)
    node.client.delete_repository("a/reused")
    fill(node, "a/reused")
    assert not opens(node, "a/reused", token)


@pytest.fixture
def upgraded(start_server, tmp_path):
    """A server on the release's data, and the tokens that the release made."""
    data = tmp_path / "server0" / "data"
    with tarfile.open(RELEASE_DATA) as archive:
        archive.extractall(data, filter="data")
    return start_server(), json.loads((data / "tokens.json").read_text())


def test_a_token_of_the_release_opens_the_repository_that_it_was_made_for(upgraded):
    server, tokens = upgraded
    server.client.create_repository("old/awaited")
    opening = [
        f"{name}: {label}"
        for name in ("old/recovered", "old/swapped", "old/awaited")
        for label in ("first", "second")
        if opens(server, name, tokens[f"{name}: {label}"])
    ]
    assert opening == ["old/recovered: second", "old/swapped: first", "old/awaited: second"]


def test_a_token_of_the_release_opens_no_more_than_its_issuer(upgraded):
    server, tokens = upgraded
    assert opens(server, "old/issued", tokens["issued by old/*"])
    assert not opens(server, "old/issued", tokens["issued by old/issued"])


def test_what_the_release_stored_gets_the_same_care(upgraded):
    server, tokens = upgraded
    client = server.client

    assert "was renamed to old/new" in push_refusal(server, "old/renamed")
    assert "was deleted" in push_refusal(server, "old/deleted")
    assert opens(server, "old/replaced", tokens["the replacement"])
    assert not opens(server, "old/replaced", tokens["old/replaced"])
    assert push_refusal(server, "old/unmade", tokens["old/unmade"]) == "ok"
    client.undelete_repository("old/deleted")
    assert opens(server, "old/deleted", tokens["old/deleted"])
    assert opens(server, "old/kept", tokens["old/kept"])
    client.rename_repository("old/kept", "old/aside")
    client.delete_repository("old/deleted")
    for name in "old/kept", "old/renamed", "old/deleted":
        client.create_repository(name)
        assert not opens(server, name, tokens[name])
    assert client.check("old/new").problems == client.check("old/aside").problems == []
