"""Forks and undeletions that race maintenance or fail midway."""

import asyncio

import pytest

from ravenna.client import (
    FailedPrecondition,
    Unavailable,
)
from ravenna.compaction.sweep import sweep_unlisted
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from tests.support.edits import files_of
from tests.support.garbage import BASE, DAY, MAIN, OLD, OLDER, A, gc, let_a_compactor_run, merge_all, start
from tests.support.site import CALLER, NAME

FORK = "test/fork"


async def test_a_destruction_and_an_undeletion_exclude_each_other(tmp_path):
    site = await start(tmp_path)
    delete, undelete = api.DeleteRepositoryRequest(name=NAME), api.UndeleteRepositoryRequest(name=NAME)
    await site.api.delete_repository(CALLER, delete)
    await let_a_compactor_run(site)
    site.refcas.once("before commit", lambda: site.api.undelete_repository(CALLER, undelete))
    await let_a_compactor_run(site, 8 * DAY)
    assert (await files_of(site.new_replica()), await site.fsck()) == ({"file": "base"}, [])
    await site.api.delete_repository(CALLER, delete)
    site.refcas.once("before commit", lambda: let_a_compactor_run(site, 8 * DAY))
    with pytest.raises(FailedPrecondition):
        await site.api.undelete_repository(CALLER, undelete)
    assert not (await site.api.list_deleted_repositories(CALLER, api.ListRepositoriesRequest())).repositories


async def fork(site):
    request = api.ForkRepositoryRequest(name=NAME, new_name=FORK)
    replica = site.new_replica()
    return [p async for p in replica.repositories_api.fork_repository(CALLER, request)][-1].repository


@pytest.mark.parametrize("point", ["before download", "before upload", "after upload"])
@pytest.mark.parametrize("job", ["collect", "merge"])
async def test_a_fork_races_the_source_s_upkeep_and_outlives_the_source(tmp_path, point, job):
    site = await start(tmp_path)
    await site.push([(A, None, OLD[0])])

    with site.blobs.pause_once(point) as pause:
        forking = asyncio.create_task(fork(site))
        await pause.reached()
        await (gc(site) if job == "collect" else merge_all(await site.target()))
        await sweep_unlisted(await site.target(), 0)
    created = await forking
    await site.api.delete_repository(CALLER, api.DeleteRepositoryRequest(name=NAME))
    await let_a_compactor_run(site, 8 * DAY)
    assert not [key for key in site.stored_packs() if site.id in key]
    assert (await files_of(site.new_replica(), "a", FORK), await site.fsck(created.id)) == (
        {"file": "old"},
        [],
    )


async def test_a_fork_in_the_middle_of_a_collection_is_closed(tmp_path):
    site, made = await start(tmp_path), []

    async def at_each_step():
        if (await site.state()).header.collection.phase != pb.Collection.CONDEMNED:
            site.refcas.once("after commit", at_each_step)
        else:
            made.append(await fork(site))

    site.refcas.once("before commit", lambda: site.push([(A, None, OLDER[0])]))  # after the marks
    site.refcas.once("after commit", at_each_step)
    await gc(site)
    assert await site.refs(FORK) == {MAIN: BASE[0].oid, A: OLDER[0].oid}
    assert await site.fsck(made[0].id) == []


async def test_a_fork_that_fails_leaves_no_repository_and_its_copies_are_swept(tmp_path):
    site = await start(tmp_path)
    site.refcas.fail_once("before create", Unavailable("down"))
    with pytest.raises(Unavailable):
        await fork(site)
    assert [key for key in site.stored_packs() if site.id not in key]
    await let_a_compactor_run(site, 2 * DAY)
    await let_a_compactor_run(site, DAY)
    assert (await site.refcas.resolve(FORK), [key for key in site.stored_packs() if site.id not in key]) == (
        None,
        [],
    )
