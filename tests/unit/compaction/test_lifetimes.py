"""A repository is deleted when its lifetime ends: not sooner, not after an extension, and not twice."""

import pytest

from ravenna.errors import NotFound
from ravenna.proto import api_pb2 as api
from tests.support.garbage import DAY, fast_tools, let_days_pass, run_rounds, start
from tests.support.site import CALLER, NAME

HOUR = 1 / 24  # in days


@pytest.fixture
async def site(tmp_path):
    """A repository that has two days to live."""
    made = await start(tmp_path)
    await set_ttl(made, days=2)
    yield made
    await made.runtime.tasks.wait()


async def set_ttl(site, days):
    await site.api.set_ttl(CALLER, api.SetTtlRequest(name=NAME, ttl_seconds=days * DAY))


async def exists(site):
    return bool(await site.refcas.resolve(NAME))


async def test_it_is_deleted_on_time_and_erased_after_its_retention(site):
    await let_days_pass(site, 2 - 1 / DAY)
    assert await exists(site)
    await let_days_pass(site, 30 / DAY)
    assert not await exists(site)
    await let_days_pass(site, 7 - HOUR)
    assert site.stored_packs()
    await let_days_pass(site, 2 * HOUR)
    assert not site.stored_packs()


async def test_one_that_is_put_back_stays(site):
    refs = await site.refs()
    await let_days_pass(site, 3)
    await site.api.undelete_repository(CALLER, api.UndeleteRepositoryRequest(name=NAME))
    await let_days_pass(site, 30)
    assert await site.refs() == refs
    assert await site.fsck() == []


@pytest.mark.parametrize("days", [0, 5], ids=["lifted", "extended"])
async def test_an_extension_that_overtakes_the_deletion_holds(site, days):
    await let_days_pass(site, 2 - HOUR)
    site.refcas.once("before commit", lambda: set_ttl(site, days))
    await let_days_pass(site, 4)
    assert await exists(site)
    await let_days_pass(site, 2)
    assert await exists(site) == (not days)


async def test_an_extension_that_the_deletion_overtakes_says_so(site):
    site.refcas.once("before commit", lambda: let_days_pass(site, 3))
    with pytest.raises(NotFound, match="it was deleted"):
        await set_ttl(site, days=5)


@pytest.mark.parametrize("whose", ["worker", "node"])
async def test_a_fast_clock_ends_no_lifetime(site, whose):
    await run_rounds(site, await fast_tools(site, whose))
    assert await exists(site)
    await let_days_pass(site, 3)
    assert not await exists(site)
