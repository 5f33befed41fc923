"""A collection finds from the log's summary just what it would find from the log, and reads less."""

import random

import pytest

from ravenna.compaction import collect, log_summary
from ravenna.compaction.purge_command import purge_now
from ravenna.compaction.retention import Purge, find_roots
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import Archive
from tests.support.garbage import BASE, DAY, MAIN, OLD, OLDER, B, gc, let_a_compactor_run, oids, start
from tests.support.packs import snapshot


def summaries(site):
    return [key for key in site.blobs.blobs if "/log-summary/" in key]


async def fast_forward(site, count, tip):
    """Push so many commits to main, with each in a segment of its own, and return the last."""
    for _ in range(count):
        new = snapshot(site.runtime.new_id().encode(), tip)
        assert await site.push([(MAIN, tip, new[0])], *new) == {MAIN: "ok"}
        await site.refcas.archive()
        tip = new[0]
    return tip


async def roots_of(site, retain_seconds, purge=None):
    target = await site.target()
    await target.refresh()
    roots = await find_roots(target, retain_seconds, site.runtime.now_ms(), purge)
    return roots._replace(state=roots.state.version)


@pytest.mark.parametrize("seed", range(6))
async def test_the_summary_gives_the_same_roots_as_the_log(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    site = await start(tmp_path, summary_span_versions=4)
    tip = BASE[0]

    async def no_summary(repository):
        return []

    for step in range(60):
        site.now += rng.choice([-DAY / 4, 1, DAY / 4, DAY / 2])  # A clock may be set back.
        new = snapshot(b"%d" % step, tip if rng.random() < 0.8 else BASE[0])
        assert await site.push([(MAIN, tip, new[0])], *new) == {MAIN: "ok"}
        tip = new[0]
        if rng.random() < 0.5:
            await site.refcas.archive()
        if step % 10 == 9:
            purging = Purge(set(), pb.VersionRange(after=step // 2, through=step // 2 + 7), 0, 0)
            for days, purge in (0, None), (1, None), (3, None), (30, None), (2, purging):
                found = await roots_of(site, days * DAY, purge)
                with monkeypatch.context() as patch:
                    patch.setattr(log_summary, "update", no_summary)
                    assert found == await roots_of(site, days * DAY, purge)
        if step == 35:
            await gc(site, retain=2 * DAY)
    assert len(summaries(site)) == 1
    assert await site.fsck() == []


async def test_a_longer_log_of_fast_forwards_is_no_more_to_read_or_to_retain(tmp_path):
    site = await start(tmp_path, summary_span_versions=10, segment_packs=256, indexed_versions_min=10**6)
    tip = BASE[0]
    reads = []
    for count in 20, 180:
        tip = await fast_forward(site, count, tip)
        await let_a_compactor_run(site)
        before = site.blobs.calls["get"]
        assert (await roots_of(site, DAY)).oids == {tip.oid, OLDER[0].oid}
        reads.append(site.blobs.calls["get"] - before)
    assert reads[1] <= reads[0] + 10


@pytest.mark.parametrize("fault", ["damaged", "of another history"])
async def test_a_summary_that_cannot_be_trusted_is_made_again(tmp_path, fault):
    site = await start(tmp_path, summary_span_versions=3)
    await fast_forward(site, 3, BASE[0])
    await roots_of(site, DAY)
    [key] = summaries(site)
    sound = site.blobs.blobs[key]
    summary = log_summary.unwrap(pb.LogSummary, sound, key)
    for span in summary.spans:
        span.ClearField("discarded_tips")
    summary.last_record_digest = b"other"
    site.blobs.blobs[key] = sound[:-1] + b"?" if fault == "damaged" else log_summary.wrap(summary)
    assert OLDER[0].oid in (await roots_of(site, DAY)).oids
    assert site.blobs.blobs[key] == sound


async def test_the_summary_goes_with_the_log(tmp_path):
    site = await start(tmp_path, summary_span_versions=3)
    tip = await fast_forward(site, 6, BASE[0])
    await gc(site, retain=None)
    assert oids(OLD, OLDER) <= await site.objects()
    site.now += 8 * DAY
    await fast_forward(site, 9, tip)
    await gc(site, retain=None)
    assert summaries(site)
    assert not any(OLDER[0].oid in data for data in site.blobs.blobs.values())


async def purge(site, obj):
    result, problems = await purge_now(await site.target(), obj.hex, False, "admin", ignore_progress)
    assert problems == []
    return {bytes.fromhex(tip.oid) for tip in result.dropped_tips}


async def test_a_purge_and_the_next_collection_read_no_more_of_a_longer_log(tmp_path, monkeypatch):
    reads = []
    read_segment = Archive.segment

    async def counted(archive, first_version):
        reads[-1] += 1
        return await read_segment(archive, first_version)

    for count in 10, 100:
        site = await start(tmp_path, summary_span_versions=5, segment_packs=256, indexed_versions_min=10**6)
        clean = await fast_forward(site, count, BASE[0])
        secret = snapshot(b"secret", clean)
        await site.push([(MAIN, clean, secret[0])], *secret)
        await site.push([(MAIN, secret[0], clean)])
        await fast_forward(site, count, clean)
        await roots_of(site, DAY)  # This brings the summary up to date.
        reads.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Archive, "segment", counted)
            assert await purge(site, secret[2]) == {secret[0].oid}
            await gc(site, retain=None)
    assert reads[1] <= reads[0] + 10


@pytest.mark.parametrize("seed", range(4))
async def test_purges_drop_just_the_tips_that_reach_their_object(tmp_path, seed):
    rng = random.Random(seed)
    site = await start(tmp_path, summary_span_versions=3, segment_packs=256)
    refs = {}
    history = {BASE[0].oid: {BASE[0].oid}}  # of each tip that must be stored
    snapshots = []
    for round_number in range(3):
        for step in range(14):
            ref = b"refs/heads/%d" % rng.randrange(3)
            parent = refs.get(ref, BASE[0]) if rng.random() < 0.85 else rng.choice([BASE[0], *refs.values()])
            new = snapshot(b"%d %d" % (round_number, step), parent)
            assert await site.push([(ref, refs.get(ref), new[0])], *new) == {ref: "ok"}
            await site.refcas.archive()
            refs[ref] = new[0]
            history[new[0].oid] = history[parent.oid] | {new[0].oid}
            snapshots.append(new)

        commit, _, blob = rng.choice([one for one in snapshots if one[0].oid in history])
        reaching = {tip for tip, commits in history.items() if commit.oid in commits}
        for ref in [ref for ref, tip in refs.items() if tip.oid in reaching]:
            await site.push([(ref, refs.pop(ref), None)])
        assert await purge(site, blob) == reaching
        history = {tip: commits for tip, commits in history.items() if tip not in reaching}
        await gc(site, retain=None)
        kept = [one for one in snapshots if one[0].oid in history]
        assert await site.objects() == oids(BASE, OLD, OLDER, *kept)
    assert await site.fsck() == []


async def test_a_purge_whose_ban_is_lifted_after_its_survey_drops_no_clean_tip(tmp_path, monkeypatch):
    site = await start(tmp_path)
    clean = snapshot(b"clean", BASE[0])
    secret_again = snapshot(b"old", clean[0])
    collect_as_planned = collect.collect

    async def collect_after_more_pushes(*arguments, **options):
        await site.change(lift_ban=pb.Ban(oid=OLD[2].oid))
        assert await site.push([(B, None, clean[0])], *clean) == {B: "ok"}
        assert await site.push([(B, clean[0], secret_again[0])], *secret_again) == {B: "ok"}
        assert await site.push([(B, secret_again[0], None)]) == {B: "ok"}
        await collect_as_planned(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(collect, "collect", collect_after_more_pushes)
        _, [problem] = await purge_now(await site.target(), OLD[2].hex, False, "admin", ignore_progress)
    assert "its ban was lifted" in problem
    await gc(site, retain=None)
    assert oids(clean) <= await site.objects()
