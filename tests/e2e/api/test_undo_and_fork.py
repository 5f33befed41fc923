"""Putting back refs and repositories, and forking."""

import asyncio

import pytest

from ravenna.client import (
    AlreadyExists,
    Client,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    TokenSpec,
    Unavailable,
)
from ravenna.compaction.sweep import sweep_unlisted
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from tests.support.edits import files_of
from tests.support.garbage import BASE, DAY, MAIN, OLD, OLDER, A, gc, let_a_worker_run, merge_all, start
from tests.support.server import Work, new_name
from tests.support.site import CALLER, NAME

FORK = "test/fork"


def test_a_force_push_and_a_deletion_are_undone_even_after_a_collection(anywhere, name, work, tmp_path):
    url, branch = anywhere.url(name), "refs/heads/agent/7"
    work.commit()
    work.git("push", url, "main")
    good = work.commit()
    work.git("push", url, f"HEAD:{branch}")
    version = anywhere.client.get_repository(name).version
    assert b"nothing to put back" in anywhere.cli("undo", name, branch, check=False).stderr
    work.git("push", "-f", url, f"HEAD~:{branch}")
    anywhere.client.collect_garbage(name, now=True)
    assert anywhere.cli("undo", name, "agent/7").stdout.decode().endswith(f"-> {good}\n")
    work.git("push", url, f":{branch}")
    anywhere.client.undo(name, branch)
    assert anywhere.client.resolve(name, branch).oid == good
    for _ in range(2):
        anywhere.client.commit(name, branch, "m", allow_empty=True)
    anywhere.cli("undo", name, branch, "--to", str(version))
    assert Work.clone(url, tmp_path / "clone", "-b", "agent/7").git("rev-parse", "HEAD") == good
    assert next(iter(anywhere.client.history(name, branch))).push_options == ["undo"]


def test_undo_obeys_rights_rules_and_retention(server, name):
    client = server.client
    client.create_repository(name)
    first = client.commit(name, "main", "m", put={"a": "1"})
    client.commit(name, "main", "m", put={"a": "2"})
    with (
        Client(server.base, server.new_token(name, "refs/heads/own")) as agent,
        pytest.raises(PermissionDenied),
    ):
        agent.undo(name, "main")
    client.set_ref_rule(name, "refs/heads/main", protected=True)
    with pytest.raises(FailedPrecondition, match="protected"):
        client.undo(name, "main")
    client.set_retention(name, 0)
    client.collect_garbage(name, now=True)
    for version, cause in (0, "not changed within retention"), (first.version, "past retention"):
        with pytest.raises(FailedPrecondition, match=cause):
            client.undo(name, "main", to_version=version)


def test_a_deleted_repository_comes_back_with_its_history_and_rules(anywhere, name, work):
    client, tips = anywhere.client, []
    for _ in range(2):
        tips.append(work.commit())
        client.create_repository(name)
        work.git("push", anywhere.url(name), "main")
        before = client.set_ref_rule(name, "refs/heads/main", protected=True)
        client.delete_repository(name)
    older, newer = client.list_repositories(name, deleted=True)
    assert newer.id.encode() in anywhere.cli("repo", "list", name, "--deleted").stdout
    anywhere.cli("repo", "undelete", name)
    after = client.get_repository(name)
    assert (after.id, after.rules, anywhere.refs(name)) == (before.id, before.rules, {MAIN: tips[1]})
    assert [event.new for event in client.history(name)] == tips[1:]
    with pytest.raises(AlreadyExists):
        client.undelete_repository(name)
    client.undelete_repository(name, id=older.id, new_name=(other := new_name()))
    work.git("push", anywhere.url(other), "main")
    assert (list(client.list_repositories(name, deleted=True)), client.check(other).problems) == ([], [])
    with pytest.raises(NotFound, match="no deleted repository"):
        client.undelete_repository(name)


async def test_a_purge_and_an_undeletion_exclude_each_other(tmp_path):
    site = await start(tmp_path)
    delete, undelete = api.DeleteRepositoryRequest(name=NAME), api.UndeleteRepositoryRequest(name=NAME)
    await site.api.delete_repository(CALLER, delete)
    await let_a_worker_run(site)
    site.refcas.once("before commit", lambda: site.api.undelete_repository(CALLER, undelete))
    await let_a_worker_run(site, 8 * DAY)
    assert (await files_of(site.new_replica()), await site.fsck()) == ({"file": "base"}, [])
    await site.api.delete_repository(CALLER, delete)
    site.refcas.once("before commit", lambda: let_a_worker_run(site, 8 * DAY))
    with pytest.raises(FailedPrecondition):
        await site.api.undelete_repository(CALLER, undelete)
    assert not (await site.api.list_deleted_repositories(CALLER, api.ListRepositoriesRequest())).repositories


def test_a_fork_has_its_source_s_refs_and_then_a_life_of_its_own(anywhere, name, work, tmp_path):
    client, fork = anywhere.client, new_name()
    work.commit()
    work.git("tag", "-am", "v1", "v1")
    work.git("push", anywhere.url(name), "main:refs/heads/trunk", "v1")
    client.set_visibility(name, public=True)
    assert anywhere.cli("repo", "fork", name, fork).stdout.decode().strip() == client.git_url(fork)
    assert work.git("ls-remote", "--symref", anywhere.url(fork)) == work.git(
        "ls-remote", "--symref", anywhere.url(name)
    )
    client.commit(fork, "", "m", put={"new": ""})
    assert (anywhere.refs(name) != anywhere.refs(fork), client.get_repository(fork).public) == (True, False)
    Work.clone(anywhere.url(fork), tmp_path / "clone").git("fsck")
    assert client.check(fork).problems == []
    with pytest.raises(AlreadyExists):
        client.fork_repository(name, fork)


def test_forking_takes_the_rights_to_read_and_to_create_and_works_when_empty(server, name):
    server.client.create_repository(name, object_format="sha256")
    token = server.client.create_token(TokenSpec(repositories=[name, f"{name}-a"], write=True)).token
    with Client(server.base, token) as client:
        assert client.fork_repository(name, f"{name}-a").object_format == "sha256"
        with pytest.raises(PermissionDenied):
            client.fork_repository(name, f"{name}-b")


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
    await let_a_worker_run(site, 8 * DAY)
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
    await let_a_worker_run(site, 2 * DAY)
    await let_a_worker_run(site, DAY)
    assert (await site.refcas.resolve(FORK), [key for key in site.stored_packs() if site.id not in key]) == (
        None,
        [],
    )
