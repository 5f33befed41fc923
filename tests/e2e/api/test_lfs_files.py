"""LFS files in landings, in API commits and in fsck."""

import pytest

from ravenna.client import FailedPrecondition, LimitExceeded
from ravenna.git.lfs import Pointer
from tests.support.server import Work

TRACKED = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
NEVER_UPLOADED = Pointer.to(b"never uploaded").encode()
ELSEWHERE = "[lfs]\r\n\turl = http://127.0.0.1:1/other.git/info/lfs\r\n"
LAND = "HEAD:refs/land/main"


def checked_out(server, name, folder):
    clone = Work.clone(server.url(name), folder)
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert not clone.git("status", "--porcelain")
    return clone.path


@pytest.mark.parametrize("land", [False, True])
def test_the_api_stores_content_at_a_tracked_path_in_lfs(anywhere, name, tmp_path, land):
    client = anywhere.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={"plain": b"moved"})
    base = client.commit(name, "main", "m", put={".gitattributes": TRACKED}).commit
    files = {"d/a.bin": b"\0data", "empty.bin": b""}
    client.commit(name, "main", "m", put=files, rename={"plain": "b.bin"}, expected=base, land=land)
    assert client.read_file(name, "main", "d/a.bin") == Pointer.to(b"\0data").encode()

    # A pointer that is read and written back stays one.
    client.commit(name, "main", "m", put={"copy.bin": client.read_file(name, "main", "d/a.bin")})
    folder = checked_out(anywhere, name, tmp_path / "clone")
    for path, content in (files | {"b.bin": b"moved", "copy.bin": b"\0data"}).items():
        assert (folder / path).read_bytes() == content
    assert not client.check(name).problems


def test_the_api_refuses_an_lfs_file_that_a_clone_would_not_get(server, name):
    client = server.client
    client.create_repository(name)
    client.commit(name, "main", "m", put={".gitattributes": TRACKED, "a.bin": b"data"})
    with pytest.raises(FailedPrecondition, match="only the pointer"):
        client.commit(name, "main", "m", rename={"a.bin": "a.dat"})
    with pytest.raises(FailedPrecondition, match="not in this repository"):
        client.commit(name, "main", "m", put={"b.bin": NEVER_UPLOADED})
    with pytest.raises(FailedPrecondition, match="names another server"):
        client.commit(name, "main", "m", put={".lfsconfig": ELSEWHERE, "b.bin": b"data"})


def test_lfs_files_from_the_api_count_against_the_quota(server, name):
    server.client.create_repository(name)
    server.client.commit(name, "main", "m", put={".gitattributes": TRACKED})
    server.cli("repo", "set-quota", name, "--size", "100K")
    server.client.commit(name, "main", "m", put={"a.bin": b"a" * 60_000})
    with pytest.raises(LimitExceeded, match="quota"):
        server.client.commit(name, "main", "m", put={"b.bin": b"b" * 60_000})


@pytest.fixture
def agent(server, name, work):
    """A repository with no LFS filter, so that it commits pointers as they are."""
    work.commit(TRACKED.encode(), "assets/.gitattributes")
    work.git("remote", "add", "origin", server.url(name))
    work.git("push", "-q", "origin", "main")
    return work


@pytest.mark.parametrize("how", ["fast-forward", "rebase", "stored"])
def test_a_pointer_with_no_object_does_not_land(server, name, agent, how):
    if how != "fast-forward":
        server.client.commit(name, "main", "m", put={"other": "1"})
    tip = server.client.resolve(name).oid
    agent.commit(NEVER_UPLOADED, "assets/a.bin")
    agent.commit()
    if how == "stored":
        agent.git("push", "-q", "origin", "HEAD:refs/heads/topic")
    assert "'assets/a.bin' points to LFS object" in agent.fails("push", "origin", LAND)
    assert server.client.resolve(name).oid == tip

    server.client.commit(name, "upload", "m", put={"assets/b.bin": b"never uploaded"})
    agent.git("push", "-q", "origin", LAND)


def test_a_landing_may_not_turn_text_into_a_pointer_with_no_object(server, name, agent):
    agent.commit(NEVER_UPLOADED, "sample.bin")
    agent.git("push", "-q", "origin", LAND)
    assert not server.client.check(name).problems
    agent.commit(TRACKED.encode(), ".gitattributes")
    assert "'sample.bin' points to" in agent.fails("push", "origin", LAND)


@pytest.mark.parametrize("why", ["elsewhere", "empty", "replaced"])
def test_a_pointer_that_needs_no_object_here_lands(server, name, agent, why):
    agent.commit(Pointer.to(b"").encode() if why == "empty" else NEVER_UPLOADED, "assets/a.bin")
    if why == "elsewhere":
        agent.commit(ELSEWHERE.encode(), ".lfsconfig")
    if why == "replaced":
        agent.commit(b"plain", "assets/a.bin")
    server.client.commit(name, "main", "m", put={"other": "1"})
    agent.git("push", "-q", "origin", LAND)
    assert not server.client.check(name).problems


def test_fsck_names_a_pointer_with_no_object(server, name, agent):
    agent.commit(NEVER_UPLOADED, "assets/deep/a.bin")
    agent.git("push", "-q", "-o", "allow-missing-lfs", "origin", LAND)
    [problem] = server.client.check(name).problems
    assert problem.startswith("refs/heads/main: 'assets/deep/a.bin' points to LFS object")


def test_the_other_server_may_leave_lfsconfig_only_once_the_files_are_here(server, name, agent):
    agent.commit(ELSEWHERE.encode(), ".lfsconfig")
    agent.commit(NEVER_UPLOADED, "assets/a.bin")
    agent.git("push", "-q", "origin", LAND)
    agent.commit(b"[lfs]\n", ".lfsconfig")
    assert "'assets/a.bin' points to" in agent.fails("push", "origin", LAND)

    files = {".lfsconfig": "", "assets/a.bin": b"never uploaded"}
    server.client.commit(name, "upload", "m", put=files)
    agent.git("push", "-q", "origin", LAND)
