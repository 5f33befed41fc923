"""A flipped bit in a cached pack that is too large to check before each use reaches no result."""

import asyncio
import random
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace

import pytest

from ravenna.concurrency.lru import LruCache
from ravenna.errors import DataLoss, LimitExceeded
from ravenna.git.hashes import SHA1, TREE
from ravenna.git.packindex import PackIndex
from ravenna.git.process import GitProcess, run_git
from ravenna.limits import Limits
from ravenna.packs.read.local import INDEX, PACK, PackSet
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.repack.salvage import salvage
from ravenna.packs.store import rot
from ravenna.packs.store.rot import CacheDamaged
from ravenna.packs.store.stored import PARTS
from ravenna.packs.views import traced_reads
from ravenna.packs.views.trace import Trace
from ravenna.packs.views.traced_reads import TraceChecker
from ravenna.refcas import installation
from ravenna.replica.api.read.read_ahead import ReadAhead
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.reachability.closure import Closure, ClosureBuilder
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.write.base_finder import BaseFinder
from tests.support import packs
from tests.support.garbage import MAIN
from tests.support.large_file import flip
from tests.support.memory import InlineThreads, settled
from tests.support.packs import blob, commit, tree
from tests.support.server import run
from tests.support.site import CALLER, NAME, Site

FILE = b"100644"
TREE_TO_BLOB = 0x10  # in the first byte of an entry
COMMIT_TO_BLOB = 0x20
MORE_SIZE_BYTES = 0x80

BALLAST = blob(random.Random(0).randbytes(500_000))  # With it, a trace is cheaper than reading the pack.
A, B, C = blob(b"a\n"), blob(b"b\n"), blob(b"c\n")
FOLDERS = {
    "base": tree((FILE, b"a", A)),
    "ours": tree((FILE, b"a", A), (FILE, b"b", B)),
    "theirs": tree((FILE, b"a", A), (FILE, b"c", C)),
}
ROOTS = {side: tree((FILE, b"ballast", BALLAST), (b"40000", b"d", it)) for side, it in FOLDERS.items()}
FIRST = commit(ROOTS["base"])
SECOND = commit(ROOTS["ours"], FIRST)
THIRD = commit(ROOTS["theirs"], SECOND)
MERGED_FOLDER = tree((FILE, b"a", A), (FILE, b"b", B), (FILE, b"c", C))
MERGED = tree((FILE, b"ballast", BALLAST), (b"40000", b"d", MERGED_FOLDER))
OBJECTS = [THIRD, SECOND, FIRST, *ROOTS.values(), *FOLDERS.values(), A, B, C, BALLAST]

OLD = blob(b"".join(b"line %d\n" % number for number in range(50)))
NEW = blob(OLD.data + b"one more\n")
SPACER = blob(random.Random(1).randbytes(500_000))
RENAME_ROOTS = [
    tree((FILE, b"ballast", BALLAST), (FILE, name, file), (FILE, b"spacer", SPACER))
    for name, file in [(b"old", OLD), (b"new", NEW)]
]
BEFORE_RENAME = commit(RENAME_ROOTS[0])
AFTER_RENAME = commit(RENAME_ROOTS[1], BEFORE_RENAME)
RENAME_OBJECTS = [AFTER_RENAME, BEFORE_RENAME, *RENAME_ROOTS, NEW, BALLAST, SPACER, OLD]


async def start_site(folder, tip, *entries, git_rot_check_bytes_max=0):
    """Return a site whose packs are on disk, and all count as too large for the budgets."""
    site = Site(
        folder,
        recent_packs_bytes_max=0,
        job_rot_check_bytes_max=0,
        git_rot_check_bytes_max=git_rot_check_bytes_max,
        read_ahead_seconds=0.05,
    )
    await installation.pair(site.log, site.blobs, site.runtime)
    await site.replica.cache.open()
    assert await site.push([(MAIN, None, tip)], *entries) == {MAIN: "ok"}
    site.repository = await site.replica.registry.get(CALLER, NAME)
    site.views = site.repository.views
    await site.repository.refresh()
    [pack] = site.repository.state.packs.values()
    async with site.replica.cache.pinned(site.id, [pack], PARTS) as [site.local]:
        site.path = Path(site.local.stem + PACK)
    return site


@pytest.fixture
async def site(tmp_path):
    made = await start_site(tmp_path, THIRD, *OBJECTS)
    yield made
    await made.runtime.tasks.wait()


def offset_of(obj, local):
    with local.open(INDEX) as data:
        index = PackIndex(data, SHA1)
        return index.offset(index.position(obj.oid))


async def merge(site):
    objects = ObjectGraph(site.repository, site.runtime)
    for obj in [*ROOTS.values(), *FOLDERS.values()]:  # In process, a read would repair the pack.
        await objects.tree(obj.oid)
    runner = GitRunner(objects, site.repository, site.replica.cache, site.git, site.runtime)
    return lambda: runner.merge_trees(*(root.oid for root in ROOTS.values()))


@pytest.mark.parametrize("is_first_run", [True, False])
async def test_a_merge_does_not_take_a_tree_with_a_flipped_type_for_an_empty_one(site, is_first_run):
    run_merge = await merge(site)
    if not is_first_run:
        assert await run_merge() == MERGED.oid
    flip(site.path, offset_of(ROOTS["ours"], site.local), TREE_TO_BLOB)
    with pytest.raises(CacheDamaged):
        await run_merge()
    assert await run_merge() == MERGED.oid


async def test_only_the_first_run_reads_a_pack_through(site, monkeypatch):
    run_merge = await merge(site)
    read = []
    file_chunks = rot.file_chunks
    monkeypatch.setattr(rot, "file_chunks", lambda path: read.append(path) or file_chunks(path))
    for _ in range(3):
        assert await run_merge() == MERGED.oid
    assert sum(path.endswith(PACK) for path in read) == 1
    await site.runtime.tasks.wait()
    assert not list(site.folder.rglob("trace-*"))


async def test_a_delta_whose_base_is_a_delta_on_the_wrong_entry_is_not_believed(tmp_path):
    # Two entries are 64 bytes apart, so one bit of a distance chooses between them.
    wrong, right = blob(b"wrong " * 3 + b"\n"), blob(b"right " * 3 + b"\n")
    middle, top = blob(right.data + b"middle\n"), blob(right.data + b"middle\ntop\n")
    start = [packs.whole(wrong, level=0), packs.whole(right, level=0)]
    start.append(packs.ofs_delta(32, packs.delta(right.data, middle.data)))
    assert [len(entry) for entry in start[:2]] == [32, 32]
    spacer = blob(b"x" * 19)
    start.insert(1, packs.whole(spacer, level=0))  # Now they are 96 and 32 bytes before the delta.
    last = packs.ref_delta(middle, packs.delta(middle.data, top.data))  # It is in another block.
    run("git", "init", "-q", "--bare", tmp_path)
    path = tmp_path / "objects/pack/only.pack"
    path.write_bytes(packs.pack(*start, BALLAST, last))
    run("git", "index-pack", path)
    checksums = rot.file_checksums([str(path)])
    checker = TraceChecker(LruCache.of_bytes(1 << 20), InlineThreads())

    async def read_top():
        trace = Trace(tmp_path / "trace")
        trace.start()
        command = ["cat-file", "blob", top.hex]
        content = await run_git(
            GitProcess("git", Limits()), command, tmp_path, env=trace.environment(command)
        )
        return content, await checker.is_sound(trace, checksums, SHA1)

    assert await read_top() == (top.data, True)
    flip(path, 12 + 3 * 32 + 2, 64)  # After the pack's header, three entries, and the delta's size.
    assert await read_top() == (top.data.replace(b"right", b"wrong"), False)


@pytest.fixture
async def renamed(tmp_path, monkeypatch):
    """A site whose last commit renames and edits a file. No tree or commit shares a block with that file."""
    site = await start_site(tmp_path, AFTER_RENAME, *RENAME_OBJECTS)
    # The entries must be found one by one, and not by reading the pack through.
    monkeypatch.setattr(traced_reads, "Inconclusive", AssertionError)
    site.queries = GitQueries(site.repository, site.git, site.runtime.limits)
    yield site
    await site.runtime.tasks.wait()


async def diff_finds_rename(site):
    options = {"attribute_rules": b"", "with_patches": False, "with_stats": False, "count_max": 10}
    pages = site.queries.diff(*(root.oid for root in RENAME_ROOTS), (), 0, **options)
    return [page.files[0].status async for page in pages] == ["renamed"]


async def blame_finds_rename(site):
    lines = site.queries.blame(AFTER_RENAME.oid, b"new", range(1, 2))
    return [line.original_path async for line in lines] == ["old"]


async def landing_finds_rename(site):
    """Here the old file is named only by a tree that is not stored yet."""
    objects = ObjectGraph(site.repository, site.runtime)
    unstored = tree((FILE, b"older", OLD))
    await objects.add(TREE, unstored.data)
    runner = GitRunner(objects, site.repository, site.replica.cache, site.git, site.runtime)
    return await runner.renames(unstored.oid, RENAME_ROOTS[1].oid) == {b"older": b"new"}


@pytest.mark.parametrize("finds_rename", [diff_finds_rename, blame_finds_rename, landing_finds_rename])
async def test_no_rename_is_missed_for_the_flipped_size_of_a_file_that_git_does_not_unpack(
    renamed, finds_rename
):
    assert await finds_rename(renamed)
    flip(renamed.path, offset_of(OLD, renamed.local) + 1, 0x40)  # It now seems 1 KiB larger.
    with pytest.raises(CacheDamaged):
        await finds_rename(renamed)
    assert await finds_rename(renamed)


async def test_a_file_whose_type_has_flipped_is_not_parsed_as_a_tree(renamed, monkeypatch):
    """On text, that would take time that grows with the square of its size."""
    assert await diff_finds_rename(renamed)
    parsed = []
    monkeypatch.setattr(traced_reads, "tree_links", lambda content, _: parsed.append(content) or {})
    flip(renamed.path, offset_of(OLD, renamed.local), TREE_TO_BLOB)
    with pytest.raises(CacheDamaged):
        await diff_finds_rename(renamed)
    assert OLD.data not in parsed


async def test_a_row_of_small_visits_lets_the_event_loop_turn(site):
    objects = site.repository.objects
    await objects.visit({A.oid}, 100, lambda *_: None)  # From now on, it needs no wait.
    turns = []
    asyncio.get_running_loop().call_soon(turns.append, "turn")
    await objects.visit({A.oid}, 100, lambda *_: turns.append("visit"))
    assert turns == ["visit", "turn"]


async def test_sizes_from_an_evicted_pack_cost_one_request_a_block_and_bring_it_back(tmp_path, monkeypatch):
    rng = random.Random(5)
    files = [blob(rng.randbytes(2000)) for _ in range(640)]
    root = tree(*[(FILE, b"%04d" % number, file) for number, file in enumerate(files)])
    tip = commit(root)
    site = await start_site(tmp_path, tip, tip, root, *files)
    ranges = site.repository.locator.ranges
    [listed] = site.repository.locator.packs()
    reader = ObjectGraph(site.repository, site.runtime).reader
    await ranges.block(listed, 0)
    site.path.unlink()

    starts = []
    get_range = ranges._get_range

    async def get_slowly(listed, start, length):
        starts.append(start)
        await settled()
        return await get_range(listed, start, length)

    monkeypatch.setattr(ranges, "_get_range", get_slowly)
    await reader.for_each([file.oid for file in files], reader.size)
    await site.runtime.tasks.wait()
    assert 1 < len(starts) == len(set(starts))
    assert site.path.exists()


async def test_only_one_try_to_read_a_base_on_the_loop_may_fail(site, monkeypatch):
    """A try that fails counts against no budget."""
    tried = []
    monkeypatch.setattr(ObjectReader, "base_nowait", lambda _, oid: tried.append(oid))
    finder = BaseFinder(site.repository.known_objects.bases, site.repository.locator, site.runtime.limits)
    oids = [bytes([number]) * 20 for number in range(3)]
    assert [finder.find_on_loop(oid) for oid in oids] == [None] * 3
    assert (tried, finder.missed) == (oids[:1], oids)


async def reached(site, tip):
    async with site.views.open_traced() as (view, trace):
        builder = ClosureBuilder(view, trace, SHA1, site.git, site.runtime.threads)
        closure = await builder.extend(Closure(), frozenset([tip.oid]))
    return closure.among([OLD.oid, NEW.oid])


async def test_a_walk_does_not_end_at_a_tip_whose_type_has_flipped_to_a_blob(renamed):
    assert await reached(renamed, AFTER_RENAME) == {OLD.oid, NEW.oid}
    flip(renamed.path, offset_of(AFTER_RENAME, renamed.local), COMMIT_TO_BLOB)
    with pytest.raises(CacheDamaged):
        await reached(renamed, AFTER_RENAME)
    assert await reached(renamed, AFTER_RENAME) == {OLD.oid, NEW.oid}


async def test_a_query_that_is_stopped_at_a_full_page_is_checked(site):
    queries = GitQueries(site.repository, site.git, site.runtime.limits)
    with pytest.raises(CacheDamaged):
        async with aclosing(queries.log(THIRD.oid, (), (), ())) as commits:
            assert await anext(commits) == THIRD.oid
            flip(site.path, offset_of(THIRD, site.local))


@pytest.mark.parametrize("ending", ["normally", "with an error", "by a timeout"])
async def test_what_is_read_ahead_in_a_damaged_view_is_not_kept(site, ending):
    async def list_items(_):
        async with site.views.open():
            flip(site.path.with_suffix(INDEX), 1)
            for _ in range(3):
                yield b"wrong"
            if ending == "with an error":
                raise LimitExceeded("too slow")
            if ending == "by a timeout":
                await asyncio.Event().wait()

    page = SimpleNamespace(is_first=False, start=SimpleNamespace(skip=1), items_left=1)
    with pytest.raises(CacheDamaged):
        await anext(ReadAhead(site.runtime).items("key", page, list_items))


@pytest.mark.parametrize("flips_first", [True, False])
@pytest.mark.parametrize("is_waited_for", [True, False])
async def test_a_flipped_size_is_not_reported(tmp_path, flips_first, is_waited_for):
    site = await start_site(tmp_path, THIRD, *OBJECTS, git_rot_check_bytes_max=is_waited_for << 20)

    async def size_of(obj):
        return await ObjectGraph(site.repository, site.runtime).size(obj.oid)

    if not flips_first:
        await size_of(A)
        await site.runtime.tasks.wait()
        site.repository.locator.ranges.clear_memory()
    flip(site.path, offset_of(A, site.local))
    assert await size_of(A) == len(A.data)
    await site.runtime.tasks.wait()


async def test_a_size_is_not_taken_from_a_rotted_block_whose_pack_has_left_the_cache(site):
    flip(site.path, offset_of(A, site.local))
    objects = ObjectGraph(site.repository, site.runtime)
    [listed] = site.repository.locator.packs()
    await site.repository.locator.ranges.block(listed, 0)
    site.path.unlink()
    assert await objects.size(A.oid) == len(A.data)


async def test_a_copy_forward_copies_no_rot(site, tmp_path):
    flip(site.path, offset_of(BALLAST, site.local) + 1000)
    with pytest.raises(DataLoss, match=BALLAST.hex):
        salvage({THIRD.oid}, [], [site.local], str(tmp_path / "copy"), "sha1", site.runtime.limits)


async def test_a_completion_does_not_vouch_for_rot_in_a_thin_pack(site):
    longer = blob(BALLAST.data + b"more")
    root = tree((FILE, b"ballast", longer))
    tip = commit(root, THIRD)
    as_delta = packs.ref_delta(BALLAST, packs.delta(BALLAST.data, longer.data))
    await site.push([(MAIN, THIRD, tip)], tip, root, as_delta)
    await site.repository.refresh()
    [thin] = [pack for pack in site.repository.state.packs.values() if pack.thin]
    async with site.replica.cache.pinned(site.id, [thin], PARTS) as [local]:
        flip(Path(local.stem + PACK), offset_of(tip, local) + 20)

    async def read_tip():
        async with site.views.open() as view:
            return await run_git(site.git, ["cat-file", "commit", tip.hex], view)

    with pytest.raises(CacheDamaged):
        await read_tip()
    assert await read_tip() == tip.data


async def test_an_object_with_a_flipped_size_is_not_called_too_large(site):
    flip(site.path, offset_of(A, site.local), MORE_SIZE_BYTES)
    with PackSet([site.local], SHA1) as objects, pytest.raises(DataLoss):
        objects.read(A.oid, bytes_max=100)
