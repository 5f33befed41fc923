"""The lease by which one restore at a time works on a blob store."""

import pytest

from ravenna.errors import Aborted, FailedPrecondition, Unavailable
from ravenna.packs.store.workspace import ignore_progress
from ravenna.recovery.restore_lease import KEY, RestoreLease
from tests.support.site import Site

TERM_SECONDS = 0.03


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, backup_lease_seconds=TERM_SECONDS)


def new_lease(site):
    return RestoreLease(site.blobs, site.runtime)


async def take_and_release(site):
    """Return what was reported meanwhile."""
    reports = []
    async with new_lease(site).held(reports.append):
        return reports


def on_second_look(site, action):
    """Run an action once a rival has seen the lease, and has begun to wait."""

    async def arm():
        site.blobs.once("before get_tagged", action)

    site.blobs.once("after get_tagged", arm)


async def test_a_restore_that_has_ended_or_failed_keeps_no_one_waiting(site):
    assert await take_and_release(site) == []
    with pytest.raises(Unavailable):
        async with new_lease(site).held(ignore_progress):
            raise Unavailable("cut off")
    assert await take_and_release(site) == []


async def test_a_rival_is_refused_while_the_holder_works(site):
    lease = new_lease(site)
    async with lease.held(ignore_progress):
        site.now += TERM_SECONDS
        on_second_look(site, lease.confirm)
        with pytest.raises(FailedPrecondition, match="another restore is working"):
            await take_and_release(site)
        site.now += TERM_SECONDS
        await lease.confirm()


async def test_a_rival_does_not_go_on_when_the_holder_finishes(site):
    holding = new_lease(site).held(ignore_progress)
    await holding.__aenter__()
    on_second_look(site, lambda: holding.__aexit__(None, None, None))
    with pytest.raises(FailedPrecondition, match="has just finished"):
        await take_and_release(site)


@pytest.mark.parametrize("write", ["create", "replace"])
async def test_of_two_that_find_it_free_one_is_refused(site, write):
    if write == "replace":
        await take_and_release(site)
    site.blobs.once(f"before {write}", lambda: take_and_release(site))
    with pytest.raises(FailedPrecondition, match="another restore"):
        await take_and_release(site)


@pytest.mark.parametrize("jump_seconds", [TERM_SECONDS, -3600], ids=["forward", "set back"])
async def test_a_holder_that_stands_still_loses_it_and_leaves_it_to_the_next(site, jump_seconds):
    first = new_lease(site)
    holding = first.held(ignore_progress)
    await holding.__aenter__()
    reports = []
    second = new_lease(site)
    async with second.held(reports.append):
        site.now += jump_seconds
        with pytest.raises(Aborted, match="another has taken over"):
            await first.confirm()
        await holding.__aexit__(None, None, None)
        await second.confirm()
    assert reports == ["waiting for an earlier restore"]


async def test_a_holder_that_stands_still_in_a_renewal_notices_too(site):
    async def stand_still():
        site.now += TERM_SECONDS
        await take_and_release(site)

    lease = new_lease(site)
    async with lease.held(ignore_progress):
        site.now += TERM_SECONDS
        site.blobs.once("after replace", stand_still)
        with pytest.raises(Aborted):
            await lease.confirm()


async def test_a_store_on_which_no_renewal_ends_in_time_is_given_up(site):
    async def take_long(_):
        site.now += TERM_SECONDS

    lease = new_lease(site)
    async with lease.held(ignore_progress):
        site.now += TERM_SECONDS
        site.blobs.at = take_long
        with pytest.raises(Unavailable, match="too slowly"):
            await lease.confirm()


async def test_a_fresh_lease_costs_no_request(site):
    lease = new_lease(site)
    async with lease.held(ignore_progress):
        site.blobs.calls.clear()
        await lease.confirm()
        assert not site.blobs.calls


async def test_a_damaged_lease_only_costs_a_wait(site):
    await site.blobs.create(KEY, b"\xff\x00")
    assert await take_and_release(site) == ["waiting for an earlier restore"]
