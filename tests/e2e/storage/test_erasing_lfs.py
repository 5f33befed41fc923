"""Erasing LFS objects, as git-lfs, the API and a mirror see it."""

import hashlib
import os
import shutil
from functools import partial

import pytest

from ravenna.errors import FailedPrecondition
from ravenna.git.lfs import Pointer
from tests.support.server import Work


def test_with_git_lfs_gc_erases_a_deleted_file_and_it_can_be_pushed_again(server, name, work, tmp_path):
    kept, secret = os.urandom(2000), os.urandom(9 * 2**20)
    work.use_lfs()
    work.git("remote", "add", "origin", server.url(name))
    work.commit(kept, "kept.bin")
    work.git("push", "origin", "main")
    work.commit(secret, "secret.bin")
    work.git("push", "origin", "main:leak")
    work.git("push", "origin", ":leak")
    folder = server.data / "blobs/repos" / server.client.get_repository(name).id

    server.cli("gc", name, "--retain", "0s", "--now")
    oid = hashlib.sha256(secret).hexdigest()
    assert [path.parts[-3] for path in folder.rglob(f"{oid}*")] == ["lfs-records"]
    assert server.request("GET", f"/{name}.git/info/lfs/objects/{oid}").status == 404

    work.git("push", "origin", "main")
    clone = Work.clone(server.url(name), tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert [(clone.path / file).read_bytes() for file in ("kept.bin", "secret.bin")] == [kept, secret]
    server.cli("fsck", name)


def erase_behind_a_clone(server, name, work):
    """Returns the content of b.bin, which is erased while the clone's origin/main still reaches it."""
    content = os.urandom(2000)
    work.use_lfs()
    work.git("remote", "add", "origin", server.url(name))
    kept = work.commit(os.urandom(2000), "kept.bin")
    work.commit(content, "b.bin")
    work.git("push", "origin", "main")
    work.git("push", "-f", server.url(name), f"{kept}:refs/heads/main")
    work.git("update-ref", "refs/remotes/origin/main", "main")  # A current git has noted that push too.
    server.cli("gc", name, "--retain", "0s", "--now")
    return content


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/land/main"])
@pytest.mark.parametrize("size_bytes", [1, 2**21])
def test_with_git_lfs_a_skipped_upload_is_refused_and_the_advice_mends_it(
    server, name, work, tmp_path, ref, size_bytes
):
    content = erase_behind_a_clone(server, name, work)
    work.commit(os.urandom(size_bytes))
    refusal = work.fails("push", "origin", f"main:{ref}")
    assert hashlib.sha256(content).hexdigest() in refusal
    assert "`git lfs push --all origin BRANCH`" in refusal

    work.git("lfs", "push", "--all", "origin", "main")
    work.git("push", "origin", f"main:{ref}")
    clone = Work.clone(server.url(name), tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert (clone.path / "b.bin").read_bytes() == content


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/land/main"])
def test_with_git_lfs_a_push_option_gets_the_commits_in_without_the_file(server, name, work, ref):
    erase_behind_a_clone(server, name, work)
    shutil.rmtree(work.path / ".git/lfs/objects")
    (work.path / "b.bin").unlink()
    work.git("update-ref", "-d", "refs/remotes/origin/main")  # So Git LFS misses the file too.
    push = ("-c", "lfs.allowincompletepush=true", "push", "origin", f"main:{ref}")
    assert "`-o allow-missing-lfs`" in work.fails(*push)
    work.git(*push, "-o", "allow-missing-lfs")
    assert work.git("ls-remote", "origin", "main").split()[0] == work.git("rev-parse", "main")


@pytest.mark.parametrize("land", [False, True])
def test_an_api_commit_of_an_erased_pointer_needs_the_push_option(server, name, work, land):
    content = erase_behind_a_clone(server, name, work)
    pointer = Pointer(hashlib.sha256(content).hexdigest(), len(content))
    commit = partial(server.client.commit, name, "main", "again", put={"c.bin": pointer.encode()}, land=land)
    with pytest.raises(FailedPrecondition, match=pointer.oid):
        commit()
    made = commit(push_options="allow-missing-lfs")
    assert work.git("ls-remote", "origin", "main").split()[0] == made.commit


def test_a_sync_that_allows_missing_objects_brings_a_pointer_to_an_erased_one(mirror, work):
    erase_behind_a_clone(mirror.server, mirror.name, work)
    work.git("push", "-q", "--no-verify", "forge", "main")
    assert "see --allow-missing-lfs" in mirror.fails("sync", "--overwrite", "refs/heads/main")
    mirror.sync("--allow-missing-lfs", "--overwrite", "refs/heads/main")
    assert work.git("ls-remote", "origin", "refs/heads/main").split()[0] == work.git("rev-parse", "main")
