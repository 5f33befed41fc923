"""A fork holds what its refs reach, and none of its source's deleted work."""

import pytest

from ravenna.git.hashes import FORMATS
from ravenna.git.packindex import PackIndex
from tests.support.deleted import LFS_DELETED, LFS_KEPT, LFS_UNNAMED, DeletedWork, lfs_pointer
from tests.support.server import Work, new_name


def stored_objects(server, name, hash):
    """The ids in the repository's packs, read from the blob store."""
    found = set()
    for path in server.stored_packs(name):
        data = path.read_bytes()
        found.update(
            oid.hex() for oid in PackIndex(data[data.rindex(b"\xfftOc\0\0\0\2") :], FORMATS[hash]).oids()
        )
    return found


@pytest.mark.parametrize(("hash", "limits"), [("sha1", None), ("sha256", {"merge_in_memory_bytes_max": 0})])
def test_a_fork_stores_exactly_what_its_refs_reach(server, start_server, tmp_path, hash, limits):
    server = start_server(limits=limits) if limits else server
    source, fork = DeletedWork(server, tmp_path / "work", f"--object-format={hash}"), new_name()
    server.client.fork_repository(source.name, fork)

    assert stored_objects(server, source.name, hash) == source.live | source.hidden
    assert stored_objects(server, fork, hash) == source.live
    assert server.call("Contents/Resolve", name=fork, revision=source.leak)[0] == 404
    assert source.lfs_downloads(server.token, fork) == {LFS_KEPT, LFS_UNNAMED}
    clone = Work.clone(server.url(fork), tmp_path / "clone")
    clone.git("fsck", "--strict")
    assert clone.git("rev-parse", "HEAD") == source.tip
    if not limits:
        assert server.client.check(fork).problems == []


def test_packs_with_no_deleted_work_are_copied_as_they_are(start_server, name, work):
    server = start_server()
    for number in range(3):
        work.commit(b"a line of a file that is worth a delta\n" * (100 + number))
        work.git("push", server.url(name), "main")
    server.client.fork_repository(name, "test/fork")
    source, fork = ({path.read_bytes() for path in server.stored_packs(each)} for each in (name, "test/fork"))
    assert (len(fork), fork) == (3, source)


@pytest.mark.parametrize("odd_one", ["kept", "deleted"])
def test_a_fork_gets_the_lfs_objects_of_its_refs_however_a_pointer_is_spelled(server, name, work, odd_one):
    def with_extension(content):
        return lfs_pointer(content).encode().replace(b"oid ", b"ext-0-zip sha256:%s\noid " % (b"1" * 64))

    def path(repository, content):
        return f"/{repository}.git/info/lfs/objects/{lfs_pointer(content).oid}"

    usual = {content: lfs_pointer(content).encode() for content in (LFS_KEPT, LFS_DELETED)}
    work.commit(with_extension(LFS_KEPT) if odd_one == "kept" else usual[LFS_KEPT], "kept.bin")
    work.git("push", server.url(name), "main")
    for content in usual:
        assert server.request("PUT", path(name, content), content).status == 200
    work.commit(usual[LFS_KEPT], "copy.bin")
    work.commit(with_extension(LFS_DELETED) if odd_one == "deleted" else usual[LFS_DELETED], "deleted.bin")
    work.git("push", server.url(name), "main:leak")
    work.git("push", server.url(name), ":leak")

    fork = server.client.fork_repository(name, f"{name}-fork").name
    assert server.request("GET", path(fork, LFS_KEPT)).body == LFS_KEPT
    assert server.request("GET", path(fork, LFS_DELETED)).status == 404
