"""Work that must not grow faster than the job: pages, large folders, and landings from far back."""

import pytest

from ravenna.git.hashes import TREE
from ravenna.git.large_trees import LARGE_TREE_BYTES_MIN
from ravenna.proto import changes_pb2
from ravenna.proto import contents_pb2 as api
from ravenna.replica.graph.objects import ObjectGraph
from tests.support import packs
from tests.support.edits import files_of, put
from tests.support.garbage import BASE, MAIN, gc, start
from tests.support.site import CALLER, NAME

COUNT = 24
PAGED = {
    "diff": (api.DiffRequest(name=NAME, revision="main", base=BASE[0].hex, with_stats=True), "files"),
    "grep": (api.GrepRequest(name=NAME, pattern="line"), "matches"),
    "log": (api.LogRequest(name=NAME, paths=["long"]), "commits"),
    "blame": (api.BlameRequest(name=NAME, path="long"), "lines"),
}


def record_runs(site, monkeypatch):
    """Return a list to which the arguments of each run of git are added."""
    runs = []
    stream = site.git.stream

    def record(arguments, *rest):
        runs.append(arguments)
        return stream(arguments, *rest)

    monkeypatch.setattr(site.git, "stream", record)
    return runs


async def site_with_long_results(folder, **limits):
    site = await start(folder, **limits)
    for n in range(1, COUNT + 1):
        await put(site.replica, {f"f{n}": "diff --git a\n" * n, "long": "line\n" * n})
    return site


async def read_page(replica, call, page_size, token=""):
    template, field = PAGED[call]
    request = type(template)(page_size=page_size, page_token=token)
    request.MergeFrom(template)
    page = await getattr(replica.contents_api, call)(CALLER, request)
    return list(getattr(page, field)), page.next_page_token


async def read_all(replica_for_page, call, page_size):
    items, token = await read_page(replica_for_page(), call, page_size)
    while token:
        more, token = await read_page(replica_for_page(), call, page_size, token)
        items += more
    return items


@pytest.mark.parametrize("call", PAGED)
async def test_all_pages_take_a_few_runs_of_git_and_any_replica_can_go_on(tmp_path, monkeypatch, call):
    site = await site_with_long_results(tmp_path, read_ahead_seconds=60)
    expected = await read_all(lambda: site.replica, call, 1000)
    assert len(expected) >= COUNT
    runs = record_runs(site, monkeypatch)
    assert await read_all(lambda: site.replica, call, 2) == expected
    assert len(runs) == (3 if call == "blame" else 2)
    assert await read_all(site.new_replica, call, 9) == expected


async def test_pages_are_right_when_nothing_can_be_read_ahead(tmp_path):
    site = await site_with_long_results(tmp_path, read_ahead_bytes_max=1)
    for call in PAGED:
        assert await read_all(lambda: site.replica, call, 7) == await read_all(
            lambda: site.replica, call, 1000
        )


async def test_a_scrub_drops_what_was_read_ahead(tmp_path, monkeypatch):
    site = await site_with_long_results(tmp_path, read_ahead_seconds=60)
    _, token = await read_page(site.replica, "grep", 2)
    runs = record_runs(site, monkeypatch)
    for _ in range(2):
        await read_page(site.replica, "grep", 2, token)
    assert len(runs) == 1
    await site.replica.scrubber.scrub(site.id, (await site.state()).version)
    await read_page(site.replica, "grep", 2, token)
    assert len(runs) == 2


async def stored_bytes(site):
    return sum(pack.pack_bytes for pack in (await site.state()).packs.values())


async def test_changes_in_a_large_folder_store_deltas_within_the_ranks(tmp_path):
    site = await start(tmp_path)
    files = {f"big/{n:04}": f"{n}\n" + "line\n" * 9 for n in range(1000)}
    base = (await put(site.replica, files)).commit

    async def is_stored_small(change, **fields):
        before = await stored_bytes(site)
        await put(site.replica, change, **fields)
        files.update(change)
        return await stored_bytes(site) - before < 2000

    assert await is_stored_small({"big/0500": "landed"}, expected=base, land=True)
    assert await is_stored_small({"big/0001": "first\n" + files["big/0001"]}, expected=base, land=True)
    # Git merges this one.
    assert await is_stored_small({"big/0001": "1\n" + "line\n" * 9 + "last\n"}, expected=base, land=True)
    files["big/0001"] = "first\n" + files["big/0001"]
    # The folder is stored whole once, where its rank would pass 63.
    assert [await is_stored_small({f"big/{n * 13:04}a": "new"}) for n in range(70)].count(False) == 1
    for text in "there", "landed":  # The second makes a tree that is the base of its own base.
        await is_stored_small({"big/0500": text})

    assert await site.fsck() == []
    await gc(site)
    replica = site.new_replica()
    objects = ObjectGraph(await replica.registry.find(NAME), site.runtime)
    root = await objects.tree_of((await site.refs())[MAIN])
    for path, text in files.items():
        assert (await objects.find(root, tuple(path.encode().split(b"/")))).oid == packs.blob(
            text.encode()
        ).oid


@pytest.mark.parametrize("call", ["list_tree", "find_files"])
async def test_the_pages_of_a_large_folder_read_it_once_until_a_scrub(tmp_path, monkeypatch, call):
    site = await start(tmp_path)
    paths = [f"big/{n:04}" for n in range(1500)]
    await put(site.replica, dict.fromkeys(paths, "text"))
    replica = site.new_replica()
    large_reads = []
    read = ObjectGraph.read

    async def record(self, oid):
        content = await read(self, oid)
        if len(content) >= LARGE_TREE_BYTES_MIN:
            large_reads.append(oid)
        return content

    async def list_all():
        request = {
            "list_tree": api.ListTreeRequest(name=NAME, path="big", page_size=200),
            "find_files": api.FindFilesRequest(name=NAME, globs=["big/*"], page_size=200),
        }[call]
        listed = []
        while request.page_token or not listed:
            page = await getattr(replica.contents_api, call)(CALLER, request)
            listed += [entry.path for entry in page.entries]
            request.page_token = page.next_page_token
        return listed

    monkeypatch.setattr(ObjectGraph, "read", record)
    assert await list_all() == paths
    assert len(large_reads) == 1
    await replica.scrubber.scrub(site.id, (await site.state()).version)
    assert await list_all() == paths
    assert len(large_reads) == 2


async def test_a_large_tree_out_of_order_is_not_searched_by_bisection(tmp_path):
    site = await start(tmp_path)
    objects = ObjectGraph(await site.replica.registry.find(NAME), site.runtime)
    names = [b"%05d" % n for n in reversed(range(2000))]
    oid = await objects.add(TREE, b"".join(b"100644 %s\0%s" % (name, bytes(20)) for name in names))
    assert all(map((await objects.tree(oid)).get, names))


async def test_history_beyond_the_full_index_is_read_once(tmp_path, monkeypatch):
    site = await start(tmp_path, mainline_commits_max=40)
    old = []
    for n in range(100):
        site.now += 1
        old.append(bytes.fromhex((await put(site.replica, {"file": str(n)})).commit))
    runs = record_runs(site, monkeypatch)
    read = []
    hints_of = ObjectGraph.hints_of
    monkeypatch.setattr(ObjectGraph, "hints_of", lambda self, oid: read.append(oid) or hints_of(self, oid))

    for n in range(4):
        site.now += 1
        await put(site.replica, {f"agent{n}": "x"}, branch=f"agent{n}", start=old[n].hex())
        head = (await site.refs())[b"refs/heads/agent%d" % n]
        read.clear()
        request = changes_pb2.LandRequest(name=NAME, branch="main", revision=head.hex())
        await site.replica.changes_api.land(CALLER, request)
        assert len(read) < 10 if n else len(read) >= 100
    assert not runs
    assert await files_of(site.replica) == {"file": "99", **{f"agent{n}": "x" for n in range(4)}}
