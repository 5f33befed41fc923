"""How nodes cache tokens, and learn that one is revoked."""

import asyncio

import pytest

from ravenna.access import ADMIN
from ravenna.client import Unavailable
from tests.support.packs import snapshot
from tests.support.site import Site
from tests.support.tokens import Node

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")


async def test_the_tokens_name_is_the_actor(site):
    node = Node(site)
    caller = await node.caller(*await node.make(write=True, name="builder"))
    for ref in MAIN, b"refs/heads/a":
        assert await site.push([(ref, None, BASE[0])], *BASE, caller=caller) == {ref: "ok"}
    [record] = (await site.refcas.read(site.id, 2)).records
    [origin] = record.entries[0].commit.origins
    assert (origin.actor, origin.token_id) == ("builder", caller.id)


@pytest.mark.parametrize("others", [0, 600], ids=["in the list of changes", "past it"])
async def test_one_poll_shows_a_revocation(site, others):
    here, there = Node(site), Node(site)
    [issuer], [token], [kept] = await here.make(issuer=True), await here.make(), await here.make()
    [child] = await here.make(await here.caller(issuer))
    assert all([await there.caller(each) for each in (token, child, kept)])
    await here.revoke(token, issuer, *((others and await here.make(count=others)) or ()))
    await there.authenticator.poll()
    assert [bool(await there.caller(each)) for each in (token, child, kept)] == [False, False, True]


async def test_a_token_read_just_before_its_revocation_is_not_kept(site):
    here, there = Node(site), Node(site)
    token, other = await here.make(count=2)
    await there.caller(other)
    with site.refcas.pause_once("after get_keys") as pause:
        loading = asyncio.create_task(there.caller(token))
        await pause.reached()
        await here.revoke(token)
        await there.authenticator.poll()
    await loading
    assert not await there.caller(token)


async def test_a_node_cut_off_from_the_catalog_believes_no_token_but_the_admins(tmp_path):
    site = Site(tmp_path, token_trust_seconds=0)
    node = Node(site)
    [token] = await node.make()
    assert await node.caller(token)
    site.refcas.fail_once("before get_keys", Unavailable("cut off"))
    assert await node.caller("admin") is ADMIN
    with pytest.raises(Unavailable):
        await node.caller(token)


async def test_tokens_that_are_no_longer_valid_are_cleared(site):
    node = Node(site)
    [kept], [issuer] = await node.make(ttl_seconds=61), await node.make(issuer=True)
    expiring, [orphan] = (
        await node.make(count=1200, ttl_seconds=60),
        await node.make(await node.caller(issuer)),
    )
    site.log.catalog[f"fetched/{(await node.caller(expiring[0])).id}/some-repository"] = b"tips"
    await node.revoke(issuer)
    site.now += 60
    assert not await node.caller(expiring[0]) and not await node.caller(orphan)
    await node.book.sweep()
    assert site.log.catalog.keys() == {f"tokens/{(await node.caller(kept)).id}", "token-changes"}
