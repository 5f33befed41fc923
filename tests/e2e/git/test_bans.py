"""What users see of a ban, with stock git and real servers, while the object is still stored and after."""

import asyncio
import hashlib
import json
from contextlib import closing

import pytest

from ravenna.blob import open_store
from ravenna.client import Client
from ravenna.errors import NotFound, RavennaError
from ravenna.proto import changes_pb2 as api
from ravenna.refcas import bans
from ravenna.refcas.interface import change_commit
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.node.stores import open_log
from tests.support import packs
from tests.support.forge import Mirror
from tests.support.rsyncd import Rsyncd
from tests.support.server import RAVENNA, Work, run, until

SECRET = b"the password is swordfish\n"
SECRET_ID = packs.blob(SECRET).hex
LARGE_SECRET = b"a whole dump of the database\n"
LARGE_ID = hashlib.sha256(LARGE_SECRET).hexdigest()
BANNED = f"object {SECRET_ID} has been purged"
BANNED_LFS = f"LFS object {LARGE_ID} has been purged"


def ban_secrets(server, name, oid=SECRET_ID):
    """Ban both secrets and remove nothing, which is how a purge that dies leaves a repository."""

    async def commit_bans(threads):
        runtime = Runtime(threads)
        async with (
            open_log(server.data, runtime) as log,
            open_store((server.data / "blobs").as_uri(), runtime) as blobs,
        ):
            refcas = RefCasService(log, blobs, runtime)
            repository_id = await refcas.resolve(name)
            for ban in bans.ban(bytes.fromhex(oid)), bans.ban(bytes.fromhex(LARGE_ID), lfs=True):
                commit = change_commit(await refcas.load(repository_id), ban, "alice", runtime)
                assert not (await refcas.commit(repository_id, commit)).outcomes[0].refusal
            await runtime.tasks.cancel()

    server.stop()
    with closing(ThreadPool(2, "test")) as threads:
        asyncio.run(commit_bans(threads))
    server.start()


def add_leaks(work):
    """Make the branches `leak` and `large` from main, each with one of the secrets. Returns their tips."""
    work.use_lfs()
    tips = []
    for branch, content, path in ("leak", SECRET, "secret"), ("large", LARGE_SECRET, "dump.bin"):
        work.git("checkout", "-qb", branch, "main")
        work.commit(content, path)
        tips.append(work.commit())
    work.git("checkout", "-q", "main")
    return tips


def test_a_ban_holds_for_git_lfs_and_the_api_until_it_is_lifted(start_server, name, work, tmp_path):
    server = start_server()
    leak, large = add_leaks(work)
    work.git("remote", "add", "origin", server.url(name))
    work.git("push", "-q", "origin", "main", "leak", "large", "main:kept")
    server.client.commit(name, "kept", "innocent", put={"innocent": "innocent"})
    work.git("push", "-q", "origin", ":leak", ":large", ":kept")
    server.client.set_visibility(name, public=True)
    ban_secrets(server, name)
    client = server.client
    refs = server.refs(name)

    # Writes
    assert BANNED in work.fails("push", "origin", "leak")
    assert BANNED in work.fails("push", "origin", "leak:refs/land/main")
    assert BANNED_LFS in work.fails("push", "origin", "large")
    assert BANNED_LFS in work.fails("push", "--no-verify", "-o", "allow-missing-lfs", "origin", "large")
    upload = server.request("PUT", f"/{name}.git/info/lfs/objects/{LARGE_ID}", LARGE_SECRET)
    assert upload.status == 400 and BANNED_LFS in upload.body.decode()
    patch = (
        b"diff --git a/new b/new\nnew file mode 100644\n--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+" + SECRET
    )
    for write, reason in [
        (lambda: client.commit(name, "main", "m", put={"other": SECRET}), BANNED),
        (lambda: client.commit(name, "main", "m", patch=patch), BANNED),
        (lambda: client.commit(name, "main", "m", put={"other.bin": LARGE_SECRET}), BANNED_LFS),
        (lambda: client.land(name, "main", leak), BANNED),
        (lambda: client.merge(name, "main", leak), BANNED),
        (lambda: client.undo(name, "leak"), BANNED),
        (lambda: client.undo(name, "large"), BANNED_LFS),
        (lambda: client.update_refs(name, [api.RefUpdate(ref="refs/tags/t", new=leak)]), BANNED),
    ]:
        with pytest.raises(RavennaError, match=reason):
            write()
    assert server.refs(name) == refs
    client.undo(name, "kept")

    # Reads
    reader = Work(tmp_path / "reader")
    for oid in SECRET_ID, leak, large:
        assert "not our ref" in reader.fails("fetch", server.url(name), oid)
    with pytest.raises(NotFound, match=BANNED):
        client.read_file(name, leak, "secret")
    for path in f"raw/{leak}/secret", f"raw/{large}/dump.bin", f"archive/{leak}.zip":
        assert server.request("GET", f"/{name}/{path}").status == 404
    assert server.request("GET", f"/{name}.git/info/lfs/objects/{LARGE_ID}").status == 404
    work.git("fetch", "-q", "origin")  # Its haves include the hidden commits.

    # Only those with a token learn the ids.
    shown = server.cli("repo", "show", name).stdout.decode()
    assert f"{SECRET_ID} by alice" in shown and f"LFS {LARGE_ID} by alice" in shown
    with closing(Client(server.base, server.new_token("other/*"))) as outsider:
        assert not outsider.get_repository(name).bans

    for oid in SECRET_ID, LARGE_ID:
        server.cli("repo", "lift-ban", name, oid)
    assert (
        b"not the full id of a banned" in server.cli("repo", "lift-ban", name, LARGE_ID, check=False).stderr
    )
    work.git("push", "-q", "origin", "leak", "large")
    assert client.read_file(name, "leak", "secret") == SECRET


def test_a_ban_outlives_the_loss_of_the_log(start_server, name):
    server = start_server()
    server.client.create_repository(name)
    server.client.commit(name, "main", "base", put={"file": "file"})
    ban_secrets(server, name)
    assert not server.client.collect_garbage(name).problems  # This archives the log.
    server.stop()
    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    run(*RAVENNA, "restore", "--yes", "--data", server.data)
    server.start()
    with pytest.raises(RavennaError, match=BANNED):
        server.client.commit(name, "main", "m", put={"secret": SECRET})


def test_a_queue_refuses_the_entry_whose_merge_makes_it_and_goes_on(start_server, name):
    server = start_server()
    before = b"first\n\n\n\n\nlast\n"
    server.client.create_repository(name)
    server.client.commit(name, "main", "base", put={"file": before})
    merged = packs.blob(before.replace(b"first", b"user").replace(b"last", b"password"))
    server.client.commit(name, "one", "one", put={"file": before.replace(b"first", b"user")}, start="main")
    server.client.commit(name, "two", "two", put={"file": before.replace(b"last", b"password")}, start="main")
    server.client.commit(name, "three", "three", put={"other": "other"}, start="main")
    server.client.land(name, "main", "one")
    ban_secrets(server, name, merged.hex)
    client = server.client
    for combine in client.land, client.merge:
        with pytest.raises(RavennaError, match=merged.hex):
            combine(name, "main", "two")

    server.cli("protect", name, "main", "--require", "test")
    entry_id = client.land(name, "main", "two", wait=False).entry_id
    client.land(name, "main", "three", wait=False)
    candidate = until(lambda: [ref for ref in server.refs(name) if b"/queue/" in ref])[0]
    assert client.read_file(name, candidate, "other") == b"other"
    assert client.read_file(name, candidate, "file") != merged.data
    client.set_status(name, candidate, "test", "success")
    ended = list(client.follow_entry(name, entry_id))[-1]
    assert ended.outcome == "refused" and merged.hex in ended.progress


def test_a_sync_leaves_out_only_the_refs_that_need_a_banned_object(mirror, forge, work):
    mirror.sync()
    add_leaks(work)
    work.git("push", "-q", "forge", "main", "leak", "large", "main:sound")
    ban_secrets(mirror.server, mirror.name)

    done = mirror.run("sync", "--json", check=False)
    problems = {problem["ref"]: problem["reason"] for problem in json.loads(done.stdout)["problems"]}
    assert done.returncode == 1
    assert BANNED in problems["refs/heads/leak"] and BANNED_LFS in problems["refs/heads/large"]
    assert mirror.server.refs(mirror.name) == {
        ref: oid for ref, oid in forge.refs().items() if ref.decode() not in problems
    }
    assert not mirror.server.files(f"blobs/repos/*/lfs/*/{LARGE_ID}*")
    status = mirror.run("status").stdout.decode()
    assert BANNED in status and BANNED_LFS in status


def test_an_rsync_mirror_goes_on_without_a_banned_file(start_server, name, tmp_path):
    server = start_server()
    with (
        closing(Rsyncd(tmp_path / "rsyncd")) as upstream,
        closing(Mirror(server, name, upstream.url, tmp_path)) as mirror,
    ):
        upstream.put(b"config", b"old")
        mirror.sync()
        ban_secrets(server, name)
        for path, content in (b"config", SECRET), (b"d/copy", SECRET), (b"news", b"news"):
            upstream.put(path, content)

        for _ in range(2):
            done = mirror.run("sync", check=False)
            assert done.returncode == 1 and b"2 file(s) have been purged" in done.stderr
            assert f"'d/copy' is the banned object {SECRET_ID}" in done.stdout.decode()
        files = server.client.read_files(name, "main", ["config", "d/copy", "news"]).files
        assert [file.content for file in files] == [b"old", b"", b"news"]

        server.client.lift_ban(name, SECRET_ID)
        mirror.sync()
        assert server.client.read_file(name, "main", "d/copy") == SECRET
