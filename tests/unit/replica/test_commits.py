"""Commits by the API that race a retry, a lost response or a collection."""

import asyncio

import pytest

from ravenna.client import (
    NotFound,
    OutcomeUnknown,
)
from ravenna.errors import Throttled
from tests.support.edits import files_of, put
from tests.support.garbage import BASE, OLDER, gc, start


@pytest.mark.parametrize("land", [False, True])
async def test_a_retry_that_overtakes_its_first_try_commits_once(tmp_path, land):
    site = await start(tmp_path)
    call = {"idempotency_key": "k", "land": land, "allow_empty": True}
    with site.refcas.pause_once("before commit") as pause:
        first = asyncio.create_task(put(site.replica, {"a": "1"}, **call))
        await pause.reached()
        site.now += 5
        second = await put(site.new_replica(), {"a": "1"}, **call)
    assert ((await first).outcome, (await first).commit) == ("repeated", second.commit)
    assert (await site.state()).version == second.version


async def test_a_lost_answer_is_an_unknown_outcome_that_the_key_settles(tmp_path):
    site = await start(tmp_path, commit_tries_max=1)
    site.log.fail_once("after append", OutcomeUnknown("lost"))
    with pytest.raises(OutcomeUnknown):
        await put(site.replica, {"a": "1"}, idempotency_key="k")
    assert (await put(site.replica, {"a": "1"}, idempotency_key="k")).outcome == "repeated"


@pytest.mark.parametrize("land", [False, True])
async def test_a_commit_that_meets_a_collection_is_checked_again(tmp_path, land):
    site = await start(tmp_path)
    site.refcas.once("before commit", lambda: gc(site))
    await put(site.replica, {"new": "1"}, land=land, expected=BASE[0].hex)
    site.refcas.once("before commit", lambda: gc(site))
    await site.push([(b"refs/heads/x", None, BASE[0])])
    with pytest.raises(NotFound):
        await put(site.replica, {"new": "1"}, "revived", start=OLDER[0].hex)
    assert (await files_of(site.new_replica()), await site.fsck()) == ({"file": "base", "new": "1"}, [])
    await site.runtime.tasks.wait()


@pytest.mark.parametrize("land", [False, True])
async def test_keys_are_bounded_and_none_is_forgotten_early(tmp_path, land):
    site = await start(tmp_path, idempotency_keys_max=2)
    for key in "a", "b":
        await put(site.replica, {key: "1"}, idempotency_key=key, land=land)
        site.now += 100
    with pytest.raises(Throttled, match="limit of 2 writes") as refused:
        await put(site.replica, {"c": "1"}, idempotency_key="c", land=land)
    await put(site.replica, {"no key": "1"}, land=land)

    site.now += refused.value.retry_seconds - 1
    assert (await put(site.replica, {"a": "1"}, idempotency_key="a", land=land)).outcome == "repeated"
    site.now += 1
    await put(site.replica, {"c": "1"}, idempotency_key="c", land=land)
    assert len((await site.state()).idempotency_keys) == 2
