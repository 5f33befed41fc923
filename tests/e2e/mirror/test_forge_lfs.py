"""Syncs whose LFS objects are late, elsewhere, not served at all, or not LFS objects."""

import hashlib
import shutil
import threading
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ravenna.git.lfs import Pointer
from tests.support.forge import Forge

MAIN = b"refs/heads/main"


def lfs_oid(content):
    return hashlib.sha256(content).hexdigest()


def pointer_to(content):
    return Pointer(lfs_oid(content), len(content)).encode()


def has_object(mirror, content):
    return (
        mirror.server.request("GET", f"/{mirror.name}.git/info/lfs/objects/{lfs_oid(content)}").body
        == content
    )


def push_without_objects(work, *specs):
    work.git("push", "-q", "--no-verify", "forge", *specs)


def test_a_late_object_is_fetched_by_any_later_sync_unless_its_ref_is_gone(shared_mirror, forge, work):
    mirror = shared_mirror
    work.use_lfs()
    work.commit(b"late", "a.bin")
    work.commit(b"secret", "a.bin")
    push_without_objects(work, "main~1:refs/heads/main", "main:side")
    mirror.sync("--allow-missing-lfs")
    version = mirror.version
    assert mirror.sync()["lfs_objects"] == 0 and mirror.version == version

    # A sync of other refs, on another machine, forgets nothing.
    shutil.rmtree(mirror.cache)
    mirror.sync("--ref", "refs/tags/*")
    forge.bare.git("branch", "-D", "side")
    forge.lfs |= {lfs_oid(content): content for content in (b"late", b"secret")}
    assert mirror.sync()["lfs_objects"] == 1
    assert has_object(mirror, b"late") and not has_object(mirror, b"secret")
    forge.requests.clear()
    mirror.sync()
    assert not [path for path in forge.requests if "/lfs/" in path]


@pytest.mark.parametrize("holder", ["main", "stable"])
def test_lfsconfig_holds_with_ref(shared_mirror, work, tmp_path, holder):
    mirror = shared_mirror
    with closing(Forge(tmp_path / "elsewhere")) as store:
        store.lfs[lfs_oid(b"data")] = b"data"
        work.use_lfs()
        work.git("checkout", "-qb", "stable")
        work.commit(b"data", "a.bin")
        work.git("checkout", "-q", holder)
        work.commit(f"[lfs]\nurl = {store.url}/info/lfs\n".encode(), ".lfsconfig")
        push_without_objects(work, "main", "stable")
        if holder == "stable":  # A branch that the user has not named may not choose a URL.
            assert "lacks the LFS object" in mirror.fails("sync", "--ref", "refs/heads/sta*")
            assert not store.requests
        mirror.sync("--ref", "stable")
    assert has_object(mirror, b"data") and list(mirror.server.refs(mirror.name)) == [b"refs/heads/stable"]


@pytest.mark.parametrize("status", [404, 405, 501, 400])
def test_an_upstream_with_no_lfs_service_lacks_every_object_but_a_failing_one_may_not(
    shared_mirror, forge, work, status
):
    mirror = shared_mirror
    forge.lfs_status = status
    work.use_lfs()
    work.commit(b"data", "a.bin")
    push_without_objects(work, "main:side")
    if status == 400:
        assert "cannot fetch LFS objects" in mirror.fails("sync", "--allow-missing-lfs")
        assert list(mirror.server.refs(mirror.name)) == [MAIN]
    else:
        assert "has no LFS service" in mirror.sync("--allow-missing-lfs")["notes"][0]
        assert mirror.server.refs(mirror.name) == forge.refs()


def test_one_branch_comes_from_a_plain_file_server(shared_mirror, forge, work):
    requests = []

    class Files(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=forge.path.parent)

        def log_request(self, *_):
            requests.append(self.path)

    work.use_lfs()
    work.commit(b"data", "a.bin")
    work.commit()
    push_without_objects(work, "main", "main~1:refs/heads/stable")
    forge.bare.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as files:
        threading.Thread(target=files.serve_forever, args=(0.01,), daemon=True).start()
        shared_mirror.url = f"http://127.0.0.1:{files.server_port}/app.git"
        try:
            report = shared_mirror.sync("--ref", "stable", "--allow-missing-lfs")
        finally:
            files.shutdown()
    assert "has no LFS service" in report["notes"][0]
    assert len([path for path in requests if "info/refs" in path]) < 10


def test_only_a_pointer_at_a_tracked_path_holds_up_a_ref(shared_mirror, forge, work):
    mirror = shared_mirror
    work.commit(b"[attr]big filter=lfs\n*.bin big\n", ".gitattributes")
    work.commit(b"*.bin -filter\n", "docs/.gitattributes")
    work.commit(pointer_to(b"one"), "docs/example.bin")
    work.commit(pointer_to(b"two"), "example.txt")
    work.git("checkout", "-qb", "copied", "main")
    work.commit(pointer_to(b"one"), "sub/a.bin")
    work.commit(b"It is only in the history now.", "sub/a.bin")
    work.git("checkout", "-qb", "tracked-later", "main")
    work.commit(b"*.txt filter=lfs\n", ".gitattributes")
    push_without_objects(work, "--all")
    assert "2 ref(s) not brought in" in mirror.fails("sync")
    assert list(mirror.server.refs(mirror.name)) == [MAIN]

    mirror.server.client.commit(mirror.name, "out", "m", put={"b.txt": pointer_to(b"three")}, start="main")
    mirror.push()
    assert b"refs/heads/out" in forge.refs()
