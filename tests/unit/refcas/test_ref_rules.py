"""Rules that protect and expire refs, and their races."""

import asyncio

import pytest

from ravenna.compaction.expiry import expire
from ravenna.compaction.plan import NEVER
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from tests.support.garbage import BASE, DAY, MAIN, OLD, A, B, let_a_compactor_run, start
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME

NO_FORCE = "the ref is protected from force pushes"


async def set_rule(site, pattern, **rule):
    await site.api.set_ref_rule(CALLER, api.SetRefRuleRequest(name=NAME, pattern=pattern, **rule))


@pytest.mark.parametrize("point", ["before upload", "before commit"])
@pytest.mark.parametrize("forward", [False, True])
async def test_a_rule_made_while_a_push_is_under_way_judges_it(tmp_path, point, forward):
    site = await start(tmp_path)
    await site.push([(B, None, BASE[0] if forward else OLD[0])])
    new = snapshot(b"new", OLD[0] if forward else BASE[0])
    with (site.blobs if "upload" in point else site.refcas).pause_once(point) as pause:
        pushing = asyncio.create_task(site.push([(B, BASE[0] if forward else OLD[0], new[0])], *new))
        await pause.reached()
        await set_rule(site, "refs/heads/b", protected=True)
    assert await pushing == {B: "ok" if forward else NO_FORCE}


async def test_a_fast_forward_of_a_tip_that_has_since_moved_is_refused(tmp_path):
    site = await start(tmp_path)
    await set_rule(site, "refs/heads/main", protected=True)
    slow, quick = snapshot(b"slow", BASE[0]), snapshot(b"quick", BASE[0])
    with site.refcas.pause_once("before commit") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, BASE[0], slow[0])], *slow))
        await pause.reached()
        assert await site.push([(MAIN, BASE[0], quick[0])], *quick, replica=site.new_replica()) == {
            MAIN: "ok"
        }
    assert "fetch first" in (await pushing)[MAIN]


async def test_branches_expire_after_their_last_push_but_for_those_that_are_spared(tmp_path):
    site = await start(tmp_path)
    long, kept, tag = b"refs/heads/long", b"refs/heads/kept", b"refs/tags/t"
    await site.push([(ref, None, BASE[0]) for ref in (A, B, long, kept, tag)])
    await set_rule(site, "refs/heads/*", expire_seconds=DAY)
    await set_rule(site, "refs/heads/long", expire_seconds=3 * DAY)
    await set_rule(site, "refs/heads/kept", protected=True)
    await let_a_compactor_run(site, DAY - 10)
    assert await site.push([(B, BASE[0], OLD[0])]) == {B: "ok"}
    for seconds, left in (0, {A, B, long}), (15, {B, long}), (DAY, {long}), (DAY, set()):
        await let_a_compactor_run(site, seconds)
        assert (await site.refs()).keys() == {MAIN, kept, tag, *left}


async def test_a_candidate_never_comes_due(tmp_path):
    site = await start(tmp_path)
    candidate = b"refs/heads/queue/main/1-1"
    await site.push([(candidate, None, BASE[0])])
    await set_rule(site, "refs/heads/queue/*", expire_seconds=DAY)
    target = await fresh_target(site)
    assert await expire(target, site.runtime.now_ms()) < NEVER
    target.state.queues.apply(pb.QueueChange(branch=MAIN, candidates=[pb.Candidate(ref=candidate)]), 9, 0)
    assert await expire(target, site.runtime.now_ms()) == NEVER


@pytest.mark.parametrize("rescue", ["a push", "a rule"])
async def test_a_branch_that_is_rescued_at_the_last_moment_stays(tmp_path, rescue):
    site = await start(tmp_path)
    await site.push([(B, None, BASE[0])])
    await set_rule(site, "refs/heads/b", expire_seconds=10)
    with site.refcas.pause_once("before commit") as pause:
        site.now += 10
        expiring = asyncio.create_task(expire(await fresh_target(site), site.runtime.now_ms()))
        await pause.reached()
        if rescue == "a push":
            await site.push([(B, BASE[0], OLD[0])])
        else:
            await set_rule(site, "refs/heads/b", expire_seconds=0)
    await expiring
    assert B in await site.refs()


async def fresh_target(site):
    await (target := await site.target()).refresh()
    return target
