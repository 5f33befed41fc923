"""The push path in process, with races and faults at fixed points."""

import asyncio
import os
import shutil

import pytest

from ravenna.errors import OutcomeUnknown, Unavailable
from ravenna.git.hashes import SHA1
from ravenna.git.packindex import PackIndex
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.replica.write import pipeline
from ravenna.replica.write.authorize import authorize
from tests.support import packs
from tests.support.checkers import with_each_checker
from tests.support.packs import commit, ref_delta, snapshot
from tests.support.races import coalesced
from tests.support.site import CALLER, NAME, Site
from tests.support.unpacking import git_index

MAIN, A, B, C = (b"refs/heads/" + name for name in (b"main", b"a", b"b", b"c"))
BASE = snapshot(b"the start of every version")


@pytest.fixture
async def site(site):
    assert await site.push([(MAIN, None, BASE[0])], *BASE) == {MAIN: "ok"}
    await site.runtime.tasks.wait()
    return site


@with_each_checker
async def test_pushes_become_one_pack_that_holds_no_object_twice(site):
    old, shared = BASE[2], snapshot(BASE[2].data + b", and more", BASE[0])
    thin = [*shared[:2], ref_delta(old, packs.delta(old.data, shared[2].data))]
    reverse = [*shared, ref_delta(shared[2], packs.delta(shared[2].data, old.data))]
    site.log.calls.clear()
    reports = await coalesced(site, ([(A, None, shared[0])], *thin), ([(B, None, shared[0])], *reverse))
    assert reports == [{A: "ok"}, {B: "ok"}]
    assert (len(site.stored_packs()), site.log.calls["append"]) == (3, 2)
    listed, data = list((await site.state()).packs.values())[-1], site.blobs.blobs[site.stored_packs()[-1]]
    index = git_index(data[: listed.pack_bytes])
    assert data[listed.pack_bytes :].startswith(index)
    assert PackIndex(index, SHA1).oids() == sorted(obj.oid for obj in [*shared, old])


@with_each_checker
async def test_a_bad_push_or_a_loser_does_not_fail_those_beside_it(site):
    good, rival, holed = snapshot(b"good"), snapshot(b"rival"), snapshot(b"holed")
    reports = await coalesced(
        site,
        ([(A, None, good[0])], *good),
        ([(A, None, rival[0]), (C, None, rival[0])], *rival),
        ([(B, None, holed[0])], *holed[:2]),
        ([(B, None, holed[0])], b"\xff" * 30),
    )
    assert reports[0] == {A: "ok"}
    assert "fetch first" in reports[1][A] and reports[1][C] == "ok"
    assert "missing necessary objects" in reports[2][B] and "corrupt pack" in reports[3][B]


@with_each_checker
async def test_objects_that_are_uploaded_but_not_listed_do_not_count(site):
    first = snapshot(b"first")
    child = commit(first[1], first[0])
    with site.refcas.pause_once("before commit") as pause:
        pushing = asyncio.create_task(site.push([(A, None, first[0])], *first))
        await pause.reached()
        assert "missing" in (await site.push([(B, None, child)], child))[B]
    assert await pushing == {A: "ok"}
    assert await site.push([(B, None, child)], child) == {B: "ok"}


async def test_the_loser_of_a_race_leaves_no_pack_and_no_known_object(site):
    slow, fast = snapshot(b"slow", BASE[0]), snapshot(b"fast", BASE[0])
    with site.blobs.pause_once("after upload") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, BASE[0], slow[0])], *slow))
        await pause.reached()
        await site.push([(MAIN, BASE[0], fast[0])], *fast, replica=site.new_replica(site.new_refcas()))
    assert fast[0].hex in (await pushing)[MAIN]
    assert len(site.stored_packs()) == 2
    assert "missing" in (await site.push([(A, None, slow[0])]))[A]


@with_each_checker
async def test_before_saying_absent_a_replica_reads_again(site):
    other, first = site.new_replica(), snapshot(b"first")
    child = commit(first[1], first[0])
    with site.blobs.pause_once("before download") as pause:
        pushing = asyncio.create_task(site.push([(B, None, child)], child, replica=other))
        await pause.reached()
        await site.push([(A, None, first[0])], *first)
    assert await pushing == {B: "ok"}


@pytest.mark.parametrize(
    ("rules", "expected"), [([], "ok"), ([pb.RefRule(pattern=MAIN, deny_force=True)], "protected")]
)
async def test_a_push_is_checked_again_when_the_settings_change_under_it(site, rules, expected):
    forced = snapshot(b"forced")
    with site.blobs.pause_once("after upload") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, BASE[0], forced[0])], *forced))
        await pause.reached()
        await site.change(configure=pb.Settings(rules=rules))
    assert expected in (await pushing)[MAIN]
    assert len(site.stored_packs()) == len((await site.state()).packs)


@pytest.mark.parametrize("point", ["before download", "after upload"])
async def test_a_push_does_not_follow_its_repository_to_a_new_name(site, point):
    child, replica = snapshot(BASE[2].data + b"!", BASE[0]), site.new_replica()
    thin = ref_delta(BASE[2], packs.delta(BASE[2].data, child[2].data))
    with site.blobs.pause_once(point) as pause:
        pushing = asyncio.create_task(
            site.push([(MAIN, BASE[0], child[0])], *child[:2], thin, replica=replica)
        )
        await pause.reached()
        await site.change(rename=pb.Rename(name="test/renamed"))
        assert await replica.registry.find(NAME) is None
    assert "does not exist" in (await pushing)[MAIN]
    assert await site.refs("test/renamed") == {MAIN: BASE[0].oid}
    assert await site.refcas.resolve(NAME) is None


async def test_a_push_of_many_refs_does_not_follow_a_rename_under_its_thread(site, monkeypatch):
    run = site.runtime.threads.run

    async def rename_while_authorizing(job, *arguments):
        if job is authorize and await site.refcas.resolve(NAME):
            await site.change(rename=pb.Rename(name="test/renamed"))
            assert await site.replica.registry.find(NAME) is None
        return await run(job, *arguments)

    monkeypatch.setattr(pipeline, "INLINE_REFS_MAX", 1)
    monkeypatch.setattr(site.runtime.threads, "run", rename_while_authorizing)
    report = await site.push([(A, None, BASE[0]), (B, None, BASE[0])])
    assert "ok" not in report.values()
    assert await site.refs("test/renamed") == {MAIN: BASE[0].oid}


@with_each_checker
async def test_a_recreated_repository_has_none_of_the_old_objects(site):
    await site.change(delete=pb.Delete())
    await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
    assert "missing" in (await site.push([(MAIN, None, BASE[0])]))[MAIN]


async def test_pushes_that_race_to_create_a_repository_all_land_in_it(site):
    versions = {b"refs/heads/%d" % n: snapshot(b"%d" % n) for n in range(5)}
    pushes = (
        site.push([(ref, None, objects[0])], *objects, name="test/new") for ref, objects in versions.items()
    )
    assert await asyncio.gather(*pushes) == [{ref: "ok"} for ref in versions]
    assert await site.refs("test/new") == {ref: objects[0].oid for ref, objects in versions.items()}
    assert len(site.stored_packs()) == 1 + len((await site.state("test/new")).packs)


@pytest.mark.parametrize("name", [NAME, "test/new"])
@pytest.mark.parametrize(
    ("store", "point"), [("blobs", "before upload"), ("blobs", "after upload"), ("log", "before append")]
)
async def test_a_store_that_fails_changes_nothing_and_the_next_push_works(site, name, store, point):
    new = snapshot(b"new")
    getattr(site, store).fail_once(point, Unavailable("no space left"))
    assert await site.push([(A, None, new[0])], *new, name=name) == {A: "no space left"}
    assert (len(site.stored_packs()), await site.refcas.resolve("test/new")) == (1, None)
    assert await site.push([(A, None, new[0])], *new, name=name) == {A: "ok"}


@pytest.mark.parametrize("name", [NAME, "test/new"])
async def test_a_lost_reply_goes_unnoticed(site, name):
    new = snapshot(b"new")
    site.log.fail_once("after append", OutcomeUnknown("lost"))
    assert await site.push([(A, None, new[0])], *new, name=name) == {A: "ok"}
    assert (await site.refs(name))[A] == new[0].oid


async def test_an_outcome_that_stays_unknown_is_told_and_its_pack_is_kept(tmp_path):
    site, new = Site(tmp_path, commit_tries_max=1), snapshot(b"new")
    site.log.fail_once("after append", OutcomeUnknown("lost"))
    assert "outcome unknown" in (await site.push([(A, None, new[0])], *new))[A]
    assert (await site.refs(), len(site.stored_packs())) == ({A: new[0].oid}, 1)


@pytest.mark.parametrize("damage", ["wipe", "overwrite", "truncate"])
async def test_a_damaged_cache_is_fetched_again(site, tmp_path, damage):
    replica = site.new_replica()
    assert await site.push([(A, None, BASE[0])], replica=replica) == {A: "ok"}
    files = list(tmp_path.glob("*/packs/*"))
    assert files
    for path in files:
        if damage == "wipe":
            shutil.rmtree(path.parents[1], ignore_errors=True)
        else:
            path.write_bytes(bytes(path.stat().st_size if damage == "overwrite" else 3))
    new = snapshot(BASE[2].data + b"!", BASE[0])
    thin = ref_delta(BASE[2], packs.delta(BASE[2].data, new[2].data))
    assert await site.push([(MAIN, BASE[0], new[0])], *new[:2], thin, replica=replica) == {MAIN: "ok"}


async def test_a_corrupt_pack_in_the_store_is_named(site):
    [key] = site.stored_packs()
    site.blobs.blobs[key] = site.blobs.blobs[key][:-1] + b"\x07"
    assert f"{key} is corrupt" in (await site.push([(A, None, BASE[0])], replica=site.new_replica()))[A]


async def test_the_log_records_who_pushed_and_what_the_replica_knew(site):
    child = snapshot(b"child", BASE[0])
    tag = packs.tag(packs.tag(child[0]))
    commands = [(MAIN, BASE[0], child[0]), (b"refs/tags/v", None, tag)]
    await site.push(commands, *child, tag, packs.tag(child[0]))
    [record] = (await site.refcas.read((await site.state()).header.repository_id, 2)).records
    sent = record.entries[0].commit
    assert list(sent.origins) == [pb.Origin(actor="tester", time_ms=site.runtime.now_ms())]
    assert [(u.fast_forward, u.peeled) for t in sent.transactions for u in t.updates] == [
        (True, b""),
        (False, child[0].oid),
    ]


async def test_known_objects_and_the_disk_cache_stay_within_their_limits(tmp_path):
    site, parents = Site(tmp_path, known_objects_max=8, cache_bytes_max=4000, recent_packs_bytes_max=3000), []
    await site.replica.cache.open()
    first = snapshot(b"first")
    await site.push([(MAIN, None, first[0])], *first)
    for n in range(20):
        new = snapshot(b"%d" % n, *parents)
        assert await site.push([(A, parents[0] if parents else None, new[0])], *new) == {A: "ok"}
        parents = new[:1]
    known = (await site.replica.registry.get(CALLER, NAME)).known_objects
    assert known.unknown(1, {first[0].oid})
    assert await site.push([(B, None, first[0])]) == {B: "ok"}
    await site.runtime.tasks.wait()
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("*/packs/*")) <= 4000


async def test_rot_that_leaves_no_stamp_is_found_at_the_next_periodic_check(site):
    repository = await site.replica.registry.get(CALLER, NAME)
    async with repository.views.open() as view:
        [path] = view.glob("objects/pack/*.pack")
        good, status = path.read_bytes(), path.stat()
        path.write_bytes(bytes(len(good)))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    await site.replica.registry.distrust_cache()
    async with repository.views.open() as view:
        assert [path.read_bytes() for path in view.glob("objects/pack/*.pack")] == [good]


@with_each_checker
async def test_a_replica_that_is_behind_accepts_a_push_that_builds_on_what_it_has_not_seen(site):
    behind, first = site.new_replica(), packs.snapshot(b"first")
    await site.push([(b"refs/heads/main", None, first[0])], *first, replica=behind)
    await behind.registry.get(CALLER, "test/repo")
    base = packs.snapshot(b"a base that only the other replica has seen")
    await site.push([(b"refs/heads/base", None, base[0])], *base)
    new = packs.snapshot(base[2].data + b", and more", base[0])
    thin = packs.ref_delta(base[2], packs.delta(base[2].data, new[2].data))
    report = await site.push([(b"refs/heads/new", None, new[0])], *new[:2], thin, replica=behind)
    assert report == {b"refs/heads/new": "ok"}


@pytest.mark.parametrize("needs", ["a link", "a tip", "a delta base"])
async def test_a_replica_that_last_saw_another_owner_of_the_name_judges_by_the_new_one(site, needs):
    other, start = site.new_replica(), snapshot(b"the start of the new owner")
    await other.registry.get(CALLER, NAME)
    await site.api.rename_repository(CALLER, api.RenameRepositoryRequest(name=NAME, new_name="test/old"))
    await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
    await site.push([(MAIN, None, start[0])], *start)
    tip, root, file = snapshot(start[2].data + b", and more", start[0])
    entries = {
        "a link": [tip, root, file],
        "a tip": [],
        "a delta base": [tip, root, ref_delta(start[2], packs.delta(start[2].data, file.data))],
    }[needs]
    target = tip if entries else start[0]
    assert await site.push([(A, None, target)], *entries, replica=other) == {A: "ok"}
    assert await site.refs() == {MAIN: start[0].oid, A: target.oid}


@with_each_checker
async def test_a_delta_base_is_not_taken_from_the_last_owner_of_the_name(site):
    other, start = site.new_replica(), snapshot(b"the start of the new owner")
    await other.registry.get(CALLER, NAME)
    await site.api.rename_repository(CALLER, api.RenameRepositoryRequest(name=NAME, new_name="test/old"))
    await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
    await site.push([(MAIN, None, start[0])], *start)
    tip, root, file = snapshot(BASE[2].data + b", and more")
    thin = ref_delta(BASE[2], packs.delta(BASE[2].data, file.data))
    assert BASE[2].hex in (await site.push([(A, None, tip)], tip, root, thin, replica=other))[A]
    assert await site.refs() == {MAIN: start[0].oid}
