"""Requests that race a repository giving up its name."""

import asyncio

import pytest

from ravenna.proto import api_pb2 as api
from tests.support.packs import snapshot
from tests.support.site import CALLER, NAME
from tests.support.tokens import Node

MAIN, OWN = b"refs/heads/main", b"refs/heads/own"
BASE = snapshot(b"base")


async def test_a_push_that_found_a_name_new_does_not_create_it_once_it_has_been_used(site):
    with site.refcas.pause_once("before create") as pause:
        pushing = asyncio.create_task(site.push([(MAIN, None, BASE[0])], *BASE))
        await pause.reached()
        await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))
        await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name=NAME))
    assert "it was deleted" in (await pushing)[MAIN]
    assert await site.refcas.resolve(NAME) is None


@pytest.mark.parametrize("point", ["before the push", "before commit"])
async def test_a_replica_that_missed_the_change_of_hands_lets_no_old_token_write(site, point):
    node, replica = Node(site), site.new_replica()
    caller = await node.caller(*await node.make(write=True))
    assert await site.push([(MAIN, None, BASE[0])], *BASE, caller=caller) == {MAIN: "ok"}
    await replica.registry.get(caller, NAME)

    async def replace():
        await site.api.rename_repository(CALLER, api.RenameRepositoryRequest(name=NAME, new_name="test/old"))
        await site.api.create_repository(CALLER, api.CreateRepositoryRequest(name=NAME))

    if point == "before commit":
        site.refcas.once(point, replace)
    else:
        await replace()
    report = await site.push([(OWN, None, BASE[0])], *BASE, caller=caller, replica=replica)
    assert "ask for a new token" in report[OWN]
    assert (await site.refs(), await site.refs("test/old")) == ({}, {MAIN: BASE[0].oid})
