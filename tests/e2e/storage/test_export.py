"""`ravenna export`, with no server running."""

import json
import os
import shutil

import pytest

from tests.support.server import Work


@pytest.mark.parametrize("store", ["folder", "minio"])
def test_an_export_is_what_a_clone_gives(start_server, request, store, name, work, tmp_path):
    cloud = None if store == "folder" else request.getfixturevalue(store)
    flags = ["--blob", cloud.new_url()] if cloud else []
    server = start_server(flags=flags, env=cloud and cloud.env)
    url = server.url("test/old")
    work.use_lfs()
    work.commit(content := os.urandom(3000), "a.bin")
    work.git("tag", "-am", "one", "v1")
    work.git("push", "-q", "--tags", url, "main:trunk")
    dropped = work.commit()
    work.git("push", "-q", url, "main:gone", "main~1:refs/heads/a", "main~1:refs/ravenna/mirror/x")
    work.git("push", "-q", url, ":gone")
    server.client.rename_repository("test/old", name)
    server.client.create_repository("test/old")
    clone = Work.clone(server.url(name), tmp_path / "clone", "--mirror")
    version = server.client.get_repository(name).version
    server.stop()
    for path in server.data.iterdir():
        if path.name != "blobs":
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    done = json.loads(server.cli("export", name, tmp_path / "out/app.git", "--json", *flags).stdout)
    assert (done["version"], done["refs"], done["lfs_objects"]) == (version, 3, 1) and done["last_change"]
    export = Work(tmp_path / "out/app.git")
    assert export.git("fsck", "--full", "--strict", "--unreachable") == ""
    assert export.git("for-each-ref") == clone.git("for-each-ref")
    assert export.git("symbolic-ref", "HEAD") == "refs/heads/trunk"
    export.fails("cat-file", "-e", dropped)
    again = Work.clone(export.path, tmp_path / "again")
    again.git("lfs", "install", "--local")
    again.git("lfs", "pull")
    assert (again.path / "a.bin").read_bytes() == content
    assert os.listdir(tmp_path / "out") == ["app.git"]


def test_what_cannot_be_exported_is_named_and_leaves_nothing(start_server, name, work, tmp_path):
    def fails(*arguments):
        done = server.cli("export", *arguments, check=False)
        assert done.returncode and os.listdir(out) == []
        return done.stderr.decode()

    server, out = start_server(), tmp_path / "out"
    out.mkdir()
    work.commit()
    work.git("push", "-q", server.url(name), "main")
    [pack], deleted = server.stored_packs(name), server.client.create_repository("test/deleted")
    server.client.delete_repository("test/deleted")
    server.stop()
    assert "exists" in fails(name, work.path)
    assert "no repository test/other" in fails("test/other", out / "a")
    assert "holds no installation" in fails(name, out / "a", "--data", out / "typo")
    assert f"--id: {deleted.id}" in fails("test/deleted", out / "a")
    pack.write_bytes(pack.read_bytes()[::-1])
    assert "is corrupt" in fails(name, out / "a")
    server.cli("export", "test/deleted", out, "--id", deleted.id)
    assert Work(out).git("for-each-ref") == ""
