"""`ravenna protect` and `ravenna expire`."""

import asyncio
import os

import pytest

from ravenna.compaction.expiry import expire
from ravenna.proto import api_pb2 as api
from tests.support.garbage import BASE, DAY, MAIN, OLD, A, B, let_a_worker_run, start
from tests.support.packs import snapshot
from tests.support.server import Work, until
from tests.support.site import CALLER, NAME

NO_FORCE = "the ref is protected from force pushes"


async def set_rule(site, pattern, **rule):
    await site.api.set_ref_rule(CALLER, api.SetRefRuleRequest(name=NAME, pattern=pattern, **rule))


@pytest.mark.parametrize("size", [9, 2 * 2**20])
def test_a_protected_branch_only_moves_forward(server, name, work, size):
    url, first = server.url(name), work.commit()
    work.git("push", url, "main", "main:refs/heads/release/1")
    said = server.cli("protect", name, "refs/heads/release/*").stdout
    assert said == b"refs/heads/release/* is protected (it matches 1 ref now: refs/heads/release/1)\n"
    work.commit(os.urandom(size))
    work.git("push", url, "main:release/1", "main:refs/heads/release/2")

    # The server has these commits already, so the pack shows nothing of them.
    work.commit()
    stored = work.commit()
    work.git("push", url, "main")
    work.git("push", url, "main:release/1")
    work.commit(os.urandom(size))
    work.git("push", url, "main:release/2")

    before = server.refs(name)
    assert NO_FORCE in work.fails("push", "-f", url, f"{first}:release/1")
    assert "protected from deletion" in work.fails("push", url, ":release/1")
    for start_again in ("checkout", "-qb", "aside", first), ("checkout", "-q", "--orphan", "unrelated"):
        work.git(*start_again)
        work.commit(os.urandom(size))
        assert NO_FORCE in work.fails("push", "-f", url, "HEAD:release/1")
    assert server.refs(name) == before
    work.git("merge", "-q", "-s", "ours", "--allow-unrelated-histories", "--no-edit", "main")
    work.git("push", url, "HEAD:release/1")

    assert (
        b"no rule for refs/heads/release/1 itself"
        in server.cli("unprotect", name, "refs/heads/release/1", check=False).stderr
    )
    server.cli("unprotect", name, "refs/heads/release/*")
    work.git("push", "-f", url, f"{stored}:release/1", ":release/2")


def test_a_protected_tag_never_moves(server, name, work):
    work.commit()
    work.git("push", server.url(name), "main", "main:refs/tags/v1")
    server.cli("protect", name, "refs/tags/*")
    work.commit()
    assert NO_FORCE in work.fails("push", "-f", server.url(name), "main:refs/tags/v1")
    work.git("push", server.url(name), "main:refs/tags/v2")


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
    await let_a_worker_run(site, DAY - 10)
    assert await site.push([(B, BASE[0], OLD[0])]) == {B: "ok"}
    for seconds, left in (0, {A, B, long}), (15, {B, long}), (DAY, {long}), (DAY, set()):
        await let_a_worker_run(site, seconds)
        assert (await site.refs()).keys() == {MAIN, kept, tag, *left}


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


def test_an_expired_branch_goes_with_no_operator_and_its_tip_is_retained(server, name, work, tmp_path):
    work.commit()
    work.git("push", server.url(name), "main")
    assert b"only branches expire" in server.cli("expire", name, "refs/tags/*", "1d", check=False).stderr
    assert b"write never" in server.cli("expire", name, "refs/heads/*", "0s", check=False).stderr
    server.cli("expire", name, "refs/heads/agent/*", "1s")
    assert b"refs/heads/agent/* expires after 1s" in server.cli("repo", "show", name).stdout
    tip = work.commit()
    work.git("push", server.url(name), "main:refs/heads/agent/1")
    until(lambda: server.refs(name).keys() == {MAIN})
    Work(tmp_path / "empty").git("fetch", server.url(name), tip)
