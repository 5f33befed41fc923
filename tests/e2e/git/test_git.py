"""Stock git against a real server, beyond the conformance cases."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.refcas.archive import Archive
from tests.support import packs
from tests.support.server import Work, run, until
from tests.support.site import Site

protocols = pytest.mark.parametrize("protocol", [f"protocol.version={n}" for n in range(3)])


@pytest.mark.parametrize(
    ("pushed", "head"),
    [(["work"], "work"), (["a", "master", "z"], "master"), (["a", "master", "main"], "main")],
)
def test_a_push_creates_the_repository_and_chooses_its_head(server, name, work, tmp_path, pushed, head):
    work.commit()
    work.git("push", server.url(name), *(f"main:refs/heads/{branch}" for branch in pushed))
    work.git("push", server.url(name), "main:refs/heads/later", "main")
    assert Work.clone(server.url(name), tmp_path / "clone").git("branch", "--show-current") == head


def test_a_dry_run_a_refused_push_and_a_fetch_create_nothing(server, name, work):
    work.commit()
    work.git("push", "--dry-run", server.url(name), "main")
    work.fails("push", server.url(name), "main:refs/onelevel")
    work.fails("push", "--atomic", server.url(name), "main:refs/heads/a", "main:refs/heads/a/b")
    work.fails("push", server.url(name), ":refs/heads/a")
    assert f"repository {name} does not exist" in work.fails("fetch", server.url(name))
    assert not list(server.client.list_repositories(name))


@protocols
def test_sha256_repositories(server, name, tmp_path, protocol):
    server.client.create_repository(name, object_format="sha256")
    work = Work(tmp_path / "work", "--object-format=sha256")
    for content in b"line\n" * 999, b"line\n" * 1000, os.urandom(2 * 2**20):
        work.commit(content)
        work.git("tag", "-fam", "m", "v1")
        work.git("-c", protocol, "push", "-f", server.url(name), "main", "v1", "main:refs/heads/b")
    work.git("push", server.url(name), ":b")
    clone = Work.clone(server.url(name), tmp_path / "clone", "--mirror", "-c", protocol)
    assert clone.git("show-ref", "-d") == work.git("show-ref", "-d")
    assert server.client.get_repository(name).object_format == "sha256"
    clone.git("fsck", "--strict")


def test_a_push_creates_its_repository_with_its_own_hash(server, name):
    offer = server.request("GET", f"/{name}.git/info/refs?service=git-receive-pack").body
    assert b" object-format=sha1 object-format=sha256 " in offer
    file = packs.Obj("blob", b"file", "sha256")
    command = b"%s %s refs/tags/t\0report-status object-format=sha256" % (b"0" * 64, file.hex.encode())
    server.post(name, packs.pkt(command) + b"0000" + packs.pack(file, hash="sha256"))
    assert server.refs(name) == {b"refs/tags/t": file.hex}
    _, refs = server.push(name, [(b"refs/tags/u", None, packs.blob(b""))], packs.pack(packs.blob(b"")))
    assert refs == {b"refs/tags/u": "the repository uses sha256, and the push sha1"}


@protocols
def test_ref_lists_are_what_git_itself_gives(server, name, work, protocol):
    work.commit()
    work.git("tag", "-am", "m", "inner")
    work.git("tag", "-am", "m", "outer", "inner")
    for branch in "a-b", "a/b", "a0", "zebra":
        work.git("branch", branch)
    work.git("push", "--mirror", server.url(name))
    for _ in range(2):
        for flags in ["--symref"], ["--heads"], ["--tags"], ["--refs"]:
            listing = ("-c", protocol, "ls-remote", *flags)
            assert work.git(*listing, server.url(name)) == work.git(*listing, ".")
        work.commit()
        work.git("update-ref", "-d", "refs/heads/a0")
        work.git("update-ref", "refs/tags/alias", "outer")
        work.git("push", "--mirror", server.url(name).removesuffix(".git"))


@protocols
def test_shallow_clones_deepen_and_tags_follow(server, name, work, tmp_path, protocol):
    for n in range(6):
        work.commit()
        work.git("tag", "-am", "m", f"v{n}")
    work.git("push", "--tags", server.url(name), "main")
    clone = Work.clone(server.url(name), tmp_path / "clone", "--depth=1", "-c", protocol)
    assert clone.git("tag") == "v5"
    for flag, commits in ("--deepen=1", "2"), ("--shallow-exclude=v1", "4"), ("--unshallow", "6"):
        clone.git("fetch", flag)
        assert clone.git("rev-list", "--count", "HEAD") == commits
    clone.git("fetch")
    assert clone.git("tag") == work.git("tag")


@pytest.mark.parametrize("filter", ["tree:0", "blob:limit=5"])
def test_a_partial_clone_can_push(server, name, work, tmp_path, filter):
    work.commit(name="kept/away")
    work.git("push", server.url(name), "main")
    clone = Work.clone(server.url(name), tmp_path / "clone", f"--filter={filter}", "--sparse")
    tip = clone.commit(name="top")
    clone.git("push")
    work.git("pull", server.url(name), "main")
    assert work.git("rev-parse", "HEAD") == tip


@pytest.mark.parametrize("flags", [[], ["--atomic"]])
def test_one_push_can_replace_a_branch_by_a_folder(server, name, work, flags):
    work.commit()
    work.git("push", server.url(name), "main", "main:refs/heads/a")
    work.git("push", *flags, server.url(name), "main:refs/heads/a/b", ":a")
    assert list(server.refs(name)) == [b"refs/heads/a/b", b"refs/heads/main"]


def test_many_clients_push_and_each_sees_its_own_write(server, name, tmp_path):
    def agent(number):
        work = Work(tmp_path / str(number))
        for _ in range(4):
            tip = work.commit()
            work.git("push", server.url(name), f"main:refs/heads/{number}")
            assert server.refs(name)[b"refs/heads/%d" % number] == tip

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(agent, range(8)))
    Work.clone(server.url(name), tmp_path / "clone", "--mirror").git("fsck", "--strict")


async def test_push_options_reach_the_archive(start_server, name, work, tmp_path):
    server = start_server()
    work.commit()
    work.git("push", "-o", "ci.skip", "-o", "a=b c", server.url(name), "main")
    repository_id = server.client.get_repository(name).id
    server.stop()
    site = Site(tmp_path)
    for path in server.data.glob("blobs/repos/*/log/*"):
        await site.blobs.create(str(path.relative_to(server.data / "blobs")), path.read_bytes())
    [record] = await Archive(repository_id, site.blobs, site.runtime).segment(1)
    [origin] = record.entries[-1].commit.origins
    assert (origin.actor, origin.push_options) == ("admin", [b"ci.skip", b"a=b c"])


def test_a_large_push_sends_keepalives_and_holds_up_no_small_one(start_server, name, work):
    server = start_server(limits={"keepalive_seconds": 0.01})
    tip, large = work.commit(), packs.snapshot(os.urandom(2 * 2**20))
    work.git("push", server.url(name), "main:refs/heads/first")
    body = packs.push_body(
        [(b"refs/heads/big", None, large[0])], packs.pack(*large), b"report-status side-band-64k"
    )
    server.arm("pause before upload")
    with server.begin_post(name, len(body), body) as pushing:
        server.wait_until_paused()
        answer = b""
        while b"0005\x01" not in answer:
            answer += pushing.recv(4096)
        tip = work.commit()
        work.git("push", server.url(name), "main")
        server.resume()
        while b"ok refs/heads/big" not in answer:
            answer += pushing.recv(4096)
    assert server.refs(name)[b"refs/heads/main"] == tip


@pytest.mark.parametrize("damage", ["rm -rf cache", "for f in $(find cache -type f); do echo junk >$f; done"])
def test_the_cache_can_be_damaged_under_a_running_server(start_server, name, work, tmp_path, damage):
    server = start_server()
    tip = work.commit(os.urandom(9 << 20))  # It leaves a pack, a prepared pack and an answer on the disk.
    work.git("push", server.url(name), "main")
    Work.clone(server.url(name), tmp_path / "warm")
    until(lambda: not server.leftovers())
    run("sh", "-c", damage, cwd=server.data)
    assert Work.clone(server.url(name), tmp_path / "cold").git("rev-parse", "HEAD") == tip
