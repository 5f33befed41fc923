"""Nodes that may answer reads from older state."""

import asyncio

import pytest

from ravenna.errors import Unavailable
from tests.support.fetches import begin, clone, fetch, request
from tests.support.garbage import BASE, MAIN, start
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME

NEW, OTHER = snapshot(b"new", BASE[0]), snapshot(b"other", BASE[0])


@pytest.fixture
async def site(tmp_path, monkeypatch):
    """Its replica has just read the log. The loop's clock moves only by `wait`."""
    made, loop = await start(tmp_path, staleness_seconds_max=2), asyncio.get_running_loop()
    await tip(made, 0)
    began, clock, age = loop.time(), loop.time, [0]
    made.wait = lambda seconds: age.append(age[-1] + seconds)
    monkeypatch.setattr(loop, "time", lambda: began + age[-1] + (clock() - began) / 20)
    return made


async def tip(site, staleness_ms=2000):
    listed = await begin(site.replica, request(command="ls-refs"), caller=CALLER.with_staleness(staleness_ms))
    return listed[4:44].decode()


async def push_elsewhere(site):
    await site.push([(MAIN, BASE[0], NEW[0])], *NEW, replica=site.new_replica())


async def test_a_read_is_as_old_as_allowed_and_no_older(site):
    await push_elsewhere(site)
    site.wait(1)
    assert await tip(site) == BASE[0].hex
    site.wait(1)
    assert await tip(site) == NEW[0].hex


@pytest.mark.parametrize(("allowed_ms", "seconds"), [(0, 0), (500, 1), (60_000, 2)])
async def test_the_stricter_of_frontend_and_replica_decides(site, allowed_ms, seconds):
    await push_elsewhere(site)
    site.wait(seconds)
    assert await tip(site, allowed_ms) == NEW[0].hex


async def test_age_counts_from_when_a_check_began(site):
    with site.refcas.pause_once("after read") as pause:
        following = asyncio.create_task(site.replica.registry.refresh_all())
        await pause.reached()
        await push_elsewhere(site)
        site.wait(3)
    await following
    assert await tip(site) == NEW[0].hex


async def test_a_read_fails_rather_than_be_older(site):
    site.refcas.fail_once("before read", Unavailable("the log is away"))
    assert await tip(site) == BASE[0].hex
    site.wait(2)
    with pytest.raises(Unavailable):
        await tip(site)


async def test_an_object_that_another_node_has_listed_can_be_fetched(site):
    await push_elsewhere(site)
    assert (await fetch(site.replica, clone(NEW[0]), caller=CALLER.with_staleness(2000))).objects == 6


async def test_writes_are_exact_and_the_node_reads_its_own(site):
    await push_elsewhere(site)
    assert await site.push([(MAIN, BASE[0], OTHER[0])], *OTHER) != {MAIN: "ok"}
    assert NEW[0].hex.encode() in await site.replica.git_api.advertise_push(CALLER, NAME, 0)
    assert await site.push([(MAIN, NEW[0], OTHER[0])], *OTHER) == {MAIN: "ok"}
    assert await tip(site) == OTHER[0].hex
