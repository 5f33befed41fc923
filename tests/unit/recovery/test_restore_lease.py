"""The lease by which one restore at a time works on a bucket."""

from dataclasses import replace

import pytest

from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.limits import Limits
from ravenna.packs.store.workspace import ignore_progress
from ravenna.recovery.restore_lease import KEY, RestoreLease
from tests.support.site import Site

# A holder with the long term never renews by itself, and so stands still for a rival with the short one.
LONG_TERM_SECONDS = 3600
SHORT_TERM_SECONDS = 0.03
WAITED = ["waiting up to 0.03 s for an earlier restore"]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, backup_lease_seconds=LONG_TERM_SECONDS)


@pytest.fixture
def lease(site):
    return RestoreLease(site.blobs, site.runtime)


def hasty_lease(site):
    runtime = replace(site.runtime, limits=Limits().replace(backup_lease_seconds=SHORT_TERM_SECONDS))
    return RestoreLease(site.blobs, runtime)


async def take_and_release(site):
    """Return what was reported meanwhile."""
    reports = []
    async with hasty_lease(site).held(reports.append):
        return reports


def on_second_look(site, action):
    """Run an action once a rival has seen the lease, and has begun to wait."""

    async def arm():
        site.blobs.once("before get_tagged", action)

    site.blobs.once("after get_tagged", arm)


async def test_a_restore_that_has_ended_or_failed_keeps_no_one_waiting(site, lease):
    assert await take_and_release(site) == []
    with pytest.raises(Unavailable):
        async with lease.held(ignore_progress):
            raise Unavailable("cut off")
    assert await take_and_release(site) == []


async def test_a_rival_is_refused_while_the_holder_works(site, lease):
    async with lease.held(ignore_progress):
        site.now += LONG_TERM_SECONDS
        on_second_look(site, lease.confirm)
        with pytest.raises(FailedPrecondition, match="another restore is working"):
            await take_and_release(site)
        await lease.confirm()


async def test_a_holder_that_writes_no_blob_renews_all_the_same_and_outlasts_an_outage(site):
    async with hasty_lease(site).held(ignore_progress):
        taken = site.blobs.blobs[KEY]
        site.blobs.fail_once("before replace", Unavailable("down"))
        with site.blobs.pause_once("after replace") as renewal:
            await renewal.reached()
            assert site.blobs.blobs[KEY] != taken


async def test_a_rival_does_not_go_on_when_the_holder_finishes(site, lease):
    hold = lease.held(ignore_progress)
    await hold.__aenter__()
    on_second_look(site, lambda: hold.__aexit__(None, None, None))
    with pytest.raises(FailedPrecondition, match="has just ended"):
        await take_and_release(site)


@pytest.mark.parametrize("write", ["create", "replace"])
async def test_of_two_that_find_it_free_one_is_refused(site, write):
    if write == "replace":
        await take_and_release(site)
    site.blobs.once(f"before {write}", lambda: take_and_release(site))
    with pytest.raises(FailedPrecondition, match="another restore"):
        await take_and_release(site)


@pytest.mark.parametrize("jump_seconds", [LONG_TERM_SECONDS, 0], ids=["clock runs", "clock stands too"])
async def test_a_holder_that_stands_still_loses_it_and_leaves_it_to_the_next(site, lease, jump_seconds):
    hold = lease.held(ignore_progress)
    await hold.__aenter__()
    second = hasty_lease(site)
    async with second.held(ignore_progress):
        site.now += jump_seconds
        with pytest.raises(Aborted, match="another has taken over"):
            await lease.confirm()
        with pytest.raises(Aborted):
            await hold.__aexit__(None, None, None)
        await second.confirm()


@pytest.mark.parametrize("point", ["after get_tagged", "after replace"])
async def test_a_holder_that_stands_still_while_it_confirms_notices_too(site, lease, point):
    async def stand_still():
        site.now += LONG_TERM_SECONDS
        assert await take_and_release(site) == WAITED

    hold = lease.held(ignore_progress)
    await hold.__aenter__()
    if point == "after replace":
        site.now += LONG_TERM_SECONDS  # So a renewal is due.
    site.blobs.once(point, stand_still)
    for call in lease.confirm(), hold.__aexit__(None, None, None):
        with pytest.raises(Aborted):
            await call


async def test_a_renewal_that_lands_late_does_not_pass_for_a_rival(site, lease):
    async def land_late():
        site.blobs.blobs[KEY] += b"0"

    async with lease.held(ignore_progress):
        site.now += LONG_TERM_SECONDS
        site.blobs.once("before replace", land_late)
        with pytest.raises(Unavailable, match="could not be renewed"):
            await lease.confirm()


async def test_a_store_on_which_no_renewal_ends_in_time_is_given_up(site, lease):
    async def take_long(_):
        site.now += LONG_TERM_SECONDS

    async with lease.held(ignore_progress):
        site.blobs.at = take_long
        with pytest.raises(Unavailable, match="too slowly"):
            await lease.confirm()


async def test_a_damaged_lease_only_costs_a_wait(site):
    await site.blobs.create(KEY, b"\xff\x00")
    assert await take_and_release(site) == WAITED
