"""The response cache and prepared packs, in process, with races and faults at fixed points."""

import asyncio
import errno
import random

import pytest

from ravenna.errors import Unavailable
from ravenna.replica.fetch.spool import ResponseSpool
from tests.support.fetches import SOURCES, Answer, begin, clone, fetch, request
from tests.support.garbage import BASE, DAY, MAIN, OLDER, gc, let_a_compactor_run, start
from tests.support.large_file import flip
from tests.support.memory import settled
from tests.support.packs import blob, commit, snapshot, tag, tree, whole
from tests.support.site import collect

BIG = snapshot(random.Random(1).randbytes(3 << 20), BASE[0])
BIG_ENTRIES = [whole(obj) for obj in BIG]  # compressed once for all the tests
NEXT = snapshot(b"next", BIG[0])
ALL = clone(BIG[0], "include-tag")


async def start_big(folder, **limits):
    """Returns a site whose replica has an empty cache."""
    site = await start(folder, **limits)
    await site.push([(MAIN, BASE[0], BIG[0])], *BIG_ENTRIES)
    site.replica = site.new_replica(folder=folder / "cache")
    return site


@pytest.fixture
async def site(tmp_path):
    made = await start_big(tmp_path)
    yield made
    await made.runtime.tasks.wait()


def sources(site):
    counts = {source: site.runtime.metrics.fetch_responses[source]._value.get() for source in SOURCES}
    return {source: count for source, count in counts.items() if count}


async def kept(site):
    await site.runtime.tasks.wait()
    return sorted(site.folder.glob("cache/responses/*"))


async def shared(site):
    await site.runtime.tasks.wait()
    return sorted(key for key in site.blobs.blobs if "/responses/" in key)


async def test_equal_requests_share_one_computation_however_they_are_spelled(site):
    with site.blobs.pause_once("before download") as pause:
        reordered = request("no-progress", "include-tag", "ofs-delta", f"want {BIG[0].hex}", "done")
        readers = [asyncio.create_task(fetch(site.replica, body)) for body in (ALL, ALL, reordered)]
        await pause.reached()
        await settled()
    answers = [*await asyncio.gather(*readers), await fetch(site.replica, ALL)]
    assert {(answer.objects, answer.pack) for answer in answers} == {(6, answers[0].pack)}
    assert sum(sources(site).values()) == 4
    assert sources(site)["cache"] == 3


async def test_a_reader_that_has_stopped_holds_up_no_other(site):
    slow = await begin(site.replica, ALL)
    start = await anext(slow) + await anext(slow)
    quick = await fetch(site.replica, ALL)
    assert (quick.objects, sources(site)["cache"]) == (6, 1)
    assert Answer(start + await collect(slow)).pack == quick.pack


async def test_the_work_goes_on_when_its_first_reader_leaves(site):
    with site.blobs.pause_once("before download") as pause:
        first, second = (asyncio.create_task(fetch(site.replica, ALL)) for _ in range(2))
        await pause.reached()
        await settled()
        first.cancel()
        await settled()
    assert (await second).objects == 6


async def test_an_answer_that_all_have_left_is_not_kept(site, monkeypatch):
    write, written = ResponseSpool.write, asyncio.Event()

    async def write_once(spool, data):
        await write(spool, data)
        written.set()
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(ResponseSpool, "write", write_once)
        reader = asyncio.create_task(fetch(site.replica, ALL))
        await written.wait()
        reader.cancel()
        assert await kept(site) == []
    assert (await fetch(site.replica, ALL)).objects == 6


async def test_an_answer_that_failed_is_not_kept(site):
    await fetch(site.replica, clone(BIG[1], "filter blob:none"))  # The index is then at hand.
    site.blobs.fail_once("before download", Unavailable("the blob store is away"))
    assert "the blob store is away" in (await fetch(site.replica, ALL)).error
    assert await kept(site) == []
    assert (await fetch(site.replica, ALL)).objects == 6


async def test_a_disk_that_fills_up_spoils_no_answer(tmp_path, monkeypatch):
    site, append = await start_big(tmp_path, read_pack_bytes_max=1 << 20), ResponseSpool._append

    def append_once(spool, data):
        if spool.size_bytes:
            raise OSError(errno.ENOSPC, "full")
        return append(spool, data)

    monkeypatch.setattr(ResponseSpool, "_append", append_once)
    answers = await asyncio.gather(fetch(site.replica, ALL), fetch(site.replica, ALL))
    assert ([answer.objects for answer in answers], await kept(site)) == ([6, 6], [])


@pytest.mark.parametrize(
    ("arguments", "objects"),
    [([], 9), (["deepen 1"], 3), ([f"have {BIG[0].hex}"], 3), (["deepen-since 1"], 9)],
    ids=["clone", "shallow", "step", "left to git"],
)
async def test_an_answer_follows_the_tags(site, arguments, objects):
    body, label = clone(NEXT[0], "include-tag", *arguments), tag(NEXT[0])
    await site.push([(MAIN, BIG[0], NEXT[0])], *NEXT)
    counts = [(await fetch(site.replica, body)).objects for _ in range(2)]
    for command in (b"refs/tags/v1", None, label), (b"refs/tags/v1", label, None):
        await site.push([command], label, replica=site.new_replica())
        counts += [(await fetch(replica, body)).objects for replica in (site.replica, site.new_replica())]
    assert counts == [objects, objects, objects + 1, objects + 1, objects, objects]


@pytest.mark.parametrize("arguments", [[], [f"have {BASE[0].hex}"], ["deepen-since 1"]])
async def test_what_was_collected_is_in_no_cache(site, arguments):
    body = clone(OLDER[0], *arguments)
    for _ in range(2):
        assert (await fetch(site.replica, body)).objects >= 6
    await site.runtime.tasks.wait()
    await gc(site)
    for replica in site.replica, site.new_replica():
        assert "not our ref" in (await fetch(replica, body)).error
    await site.replica.registry.refresh_all()
    assert (await kept(site), await shared(site)) == ([], [])


@pytest.mark.parametrize("arguments", [[], ["deepen 1"], [f"have {BASE[0].hex}"], ["deepen-since 1"]])
async def test_an_answer_never_reaches_another_repository(site, arguments):
    body = clone(OLDER[0], *arguments)
    await site.push([(MAIN, None, BASE[0])], *BASE, name="test/other")
    for _ in range(2):
        assert (await fetch(site.replica, body)).objects >= 3
    await site.runtime.tasks.wait()
    assert "not our ref" in (await fetch(site.replica, body, "test/other")).error


async def test_a_refusal_is_forgotten_once_the_object_is_pushed(site):
    bodies = clone(NEXT[0]), clone(NEXT[0], f"have {BIG[0].hex}")
    for body in bodies:
        assert "not our ref" in (await fetch(site.replica, body)).error
    await site.push([(MAIN, BIG[0], NEXT[0])], *NEXT, replica=site.new_replica())
    assert [(await fetch(site.replica, body)).objects for body in bodies] == [9, 3]


async def test_the_least_recently_used_answers_go_at_the_size_limit(tmp_path):
    site = await start_big(tmp_path, cache_bytes_max=28 << 20)  # a quarter holds two answers
    first, second, third = (clone(BIG[0], *more) for more in ([], ["thin-pack"], ["include-tag"]))
    hits = []
    for body in first, second, first, third, first, second:
        assert (await fetch(site.replica, body)).objects == 6
        assert len(await kept(site)) <= 2
        hits.append(sources(site).get("cache", 0))
    assert hits == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("damaged", [False, True])
async def test_answers_outlive_a_restart_unless_they_are_damaged(site, damaged):
    await fetch(site.replica, ALL)
    (path,) = await kept(site)
    if damaged:
        path.write_bytes(path.read_bytes().replace(BIG[2].data[:8], bytes(8)))
    restarted = site.new_replica(folder=site.folder / "cache")
    await restarted.responses.open()
    assert (await fetch(restarted, ALL)).objects == 6
    assert ("cache" in sources(site)) != damaged


# ---- In the blob store


async def test_only_a_repeated_answer_is_shared_with_other_replicas(site):
    await fetch(site.replica, ALL)
    assert await shared(site) == []
    first = await fetch(site.replica, ALL)
    assert len(await shared(site)) == 2
    assert (await fetch(site.new_replica(), ALL)).pack == first.pack
    assert sources(site)["blob_store"] == 1


@pytest.mark.parametrize("which", [0, 1], ids=["record", "body"])
async def test_a_damaged_shared_answer_is_made_again(site, which):
    for _ in range(2):
        await fetch(site.replica, ALL)
    key = (await shared(site))[which]
    site.blobs.blobs[key] = site.blobs.blobs[key][:-9] + b"different"
    assert (await fetch(site.new_replica(), ALL)).objects == 6
    assert "blob_store" not in sources(site)


def flip_once_writing_has_begun(monkeypatch, folder, pattern):
    """Have a bit near the end of a file flip when the first piece of a response is written."""
    write = ResponseSpool.write

    async def flip_and_write(spool, data):
        monkeypatch.undo()
        [path] = folder.rglob(pattern)
        flip(path, path.stat().st_size - 1000)
        await write(spool, data)

    monkeypatch.setattr(ResponseSpool, "write", flip_and_write)


async def test_a_shared_answer_that_rots_while_it_is_sent_is_not_kept(site, monkeypatch):
    for _ in range(2):
        await fetch(site.replica, ALL)
    assert await shared(site)
    flip_once_writing_has_begun(monkeypatch, site.folder, "answer")
    replica = site.new_replica()
    rotted, again = [await fetch(replica, ALL) for _ in range(2)]
    assert rotted.pack != again.pack  # Git would have seen that it fails its own checksum.
    assert again.objects == 6


async def test_a_prepared_pack_that_rots_while_it_is_sent_leaves_no_answer(tmp_path, monkeypatch):
    site = await start_big(tmp_path, read_pack_bytes_max=1 << 20)
    flip_once_writing_has_begun(monkeypatch, tmp_path, "prepared-*.pack")
    assert "cache was damaged" in (await fetch(site.replica, ALL)).error
    assert (await fetch(site.replica, ALL)).objects == 6
    await site.runtime.tasks.wait()


async def test_an_answer_is_not_found_until_it_is_wholly_stored(site):
    await fetch(site.replica, ALL)
    with site.blobs.pause_once("after upload") as pause:
        await fetch(site.replica, ALL)
        await pause.reached()
        assert (await fetch(site.new_replica(), ALL)).objects == 6
    assert "blob_store" not in sources(site)


async def test_shared_answers_are_few_and_go_after_a_day(tmp_path):
    site = await start_big(tmp_path, shared_responses_max=2)
    for depth in 1, 1, 2, 2, 3, 3:
        await fetch(site.replica, clone(BIG[0], f"deepen {depth}"))
        await site.runtime.tasks.wait()
        site.now += 1
    await let_a_compactor_run(site, DAY / 2)
    assert len(await shared(site)) == 2 * 2
    await let_a_compactor_run(site, DAY)
    assert await shared(site) == []


# ---- Prepared packs


def wide(changed, *parents):
    """A commit of 20 folders, with its objects. The first few folders differ from those of `wide(0)`."""
    files = [blob(b"%d %d" % (n, n < changed)) for n in range(20)]
    folders = [tree((b"100644", b"file", file)) for file in files]
    root = tree(*((b"40000", b"d%02d" % n, folder) for n, folder in enumerate(folders)))
    return [commit(root, *parents), root, *folders, *files]


def oids_in(pack, work):
    """The ids of a pack's objects as git finds them, in order."""
    name = work.git("index-pack", "--stdin", stdin=pack).split()[1]
    index = (work.path / f".git/objects/pack/pack-{name}.idx").read_bytes()
    return sorted(row.split()[1] for row in work.git("show-index", stdin=index).splitlines())


@pytest.mark.parametrize("depth", [[], ["deepen 1"]], ids=["whole", "shallow"])
async def test_a_clone_of_a_later_tip_builds_on_an_earlier_one(tmp_path, work, depth):
    site, tip, history = await start(tmp_path, quick_objects_max=16, read_objects_max=32), BASE[0], {*BASE}
    for changed in range(4):
        objects = wide(changed, tip)
        await site.push([(MAIN, tip, objects[0])], *objects)
        tip, history = objects[0], history | {*objects}
        answer = await fetch(site.replica, clone(tip, *depth))
        assert oids_in(answer.pack, work) == sorted(obj.hex for obj in (objects if depth else history))
    assert sources(site) == {"git": 1, "prepared": 3}


@pytest.mark.parametrize("depth", [[], ["deepen 1"]], ids=["whole", "shallow"])
@pytest.mark.parametrize("filter", ["blob:none", "tree:0"])
async def test_a_partial_clone_is_prepared_too(tmp_path, work, filter, depth, caplog):
    site, tip = await start(tmp_path, quick_objects_max=1, read_objects_max=32), BASE[0]
    history = {*BASE}
    for number in range(40):  # Even its commits alone are too many to be read in process.
        tip, old = commit(BASE[1], tip, message=b"%d" % number), tip
        await site.push([(MAIN, old, tip)], tip)
        history.add(tip)
    kinds = {"commit", "tree"} if filter == "blob:none" else {"commit"}
    for changed in range(3):
        objects = wide(changed, tip)
        await site.push([(MAIN, tip, objects[0])], *objects)
        tip, history = objects[0], history | {*objects}
        answer = await fetch(site.replica, clone(tip, f"filter {filter}", *depth))
        expected = [obj.hex for obj in (objects if depth else history) if obj.kind in kinds]
        assert oids_in(answer.pack, work) == sorted(expected)
    assert "no pack was prepared" not in caplog.text
    is_one_commit = filter == "tree:0" and depth
    assert sources(site) == ({"process": 3} if is_one_commit else {"git": 1, "prepared": 2})


async def test_a_clone_after_a_force_push_has_nothing_of_the_old_tip(tmp_path):
    site, old = await start(tmp_path, quick_objects_max=16, read_objects_max=32), wide(0, BASE[0])
    new = wide(1, BASE[0])
    await site.push([(MAIN, BASE[0], old[0])], *old)
    await fetch(site.replica, clone(old[0]))
    await site.push([(MAIN, old[0], new[0])], *new)
    assert (await fetch(site.replica, clone(new[0]))).objects == len(BASE + new)


def record_git(site):
    """The commands that git is run for, from now on."""
    stream, commands = site.git.stream, []

    def recording(arguments, *rest, **options):
        commands.append(next(word for word in arguments if "pack" in word))
        return stream(arguments, *rest, **options)

    site.git.stream = recording
    return commands


async def test_a_pack_that_is_too_large_to_keep_is_prepared_only_once(tmp_path):
    site = await start_big(tmp_path, cache_bytes_max=10 << 20, read_pack_bytes_max=1 << 20)
    tips = [commit(BIG[1], BIG[0], message=b"%d" % n) for n in range(3)]
    await site.push([(b"refs/heads/b%d" % n, None, tip) for n, tip in enumerate(tips)], *tips)
    commands = record_git(site)
    answers = await asyncio.gather(*(fetch(site.replica, clone(tip)) for tip in tips))
    assert [answer.objects for answer in answers] == [7] * 3
    assert commands == ["pack-objects", "upload-pack", "upload-pack"]
    await site.runtime.tasks.wait()


async def test_a_pack_that_cannot_be_used_is_prepared_only_once(tmp_path):
    site = await start_big(tmp_path, read_pack_bytes_max=1 << 20)
    tips, tagged_file = [commit(BIG[1], BIG[0], message=b"%d" % n) for n in range(2)], tag(BIG[2])
    refs = [(b"refs/tags/%d" % n, None, target) for n, target in enumerate([*tips, tagged_file])]
    await site.push(refs, *tips, tagged_file)
    commands = record_git(site)
    assert [(await fetch(site.replica, clone(t, "deepen 1", "include-tag"))).objects for t in tips] == [4, 4]
    assert commands == ["pack-objects", "upload-pack", "upload-pack"]
    await site.runtime.tasks.wait()


async def test_a_warm_replica_does_not_wait_long_for_a_shared_answer(tmp_path):
    site = await start(tmp_path, shared_response_wait_seconds=0.01)
    await fetch(site.replica, clone(BASE[0], "deepen-since 1"))
    with site.blobs.pause_once("before get"):
        assert (await fetch(site.replica, clone(BASE[0]))).objects == 3
    await site.runtime.tasks.wait()


async def test_a_large_file_is_read_on_from_the_pack_that_replaced_its_own(tmp_path):
    site = await start(tmp_path)
    files = [blob(random.Random(n).randbytes(5 << 20)) for n in range(3)]
    root = tree(*((b"100644", b"f%d" % n, file) for n, file in enumerate(files)))
    await site.push([(MAIN, BASE[0], tip := commit(root, BASE[0]))], tip, root, *files)
    get, collected = site.blobs.inner.get, []

    async def collecting_before_its_second_piece(key, start=0, length=None):
        if not collected and 1 << 20 < (length or 0) < 2 << 20:
            collected.append(key)
            await gc(site)
        return await get(key, start, length)

    site.blobs.inner.get = collecting_before_its_second_piece
    assert (await fetch(site.new_replica(), clone(files[2], "filter blob:none"))).objects == 1
    assert collected[0] not in site.blobs.blobs
    await site.runtime.tasks.wait()
