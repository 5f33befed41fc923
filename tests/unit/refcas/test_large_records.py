"""Records of very many refs, which are decided and applied in threads while the event loop goes on."""

import asyncio

import pytest

from ravenna.proto import records_pb2 as pb
from ravenna.refcas import large_records, rules
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import CommitStatus
from ravenna.refcas.state import State
from tests.support.memory import Pause
from tests.unit.refcas.test_refcas import ID, start, update

NAMES = [b"%d" % number for number in range(100)]


@pytest.fixture
async def site(tmp_path, monkeypatch):
    monkeypatch.setattr(large_records, "INLINE_BYTES_MAX", 1000)
    return await start(tmp_path)


def pause_after(site, monkeypatch, function):
    """Hold back the result of the next thread that runs this function, or method."""
    pause = Pause()
    pending = [pause]
    run = site.runtime.threads.run

    async def paused_run(job, *arguments):
        result = await run(job, *arguments)
        if pending and getattr(job, "__func__", job) is function:
            await pending.pop()()
        return result

    monkeypatch.setattr(site.runtime.threads, "run", paused_run)
    return pause


async def test_a_follower_shows_none_of_a_large_record_until_it_shows_all(site, monkeypatch):
    told = []
    follower = Follower(ID, site.refcas, told.append, site.runtime.threads)
    await follower.refresh()
    await site.refcas.commit(ID, update(*NAMES))
    told.clear()
    pause = pause_after(site, monkeypatch, State.apply)
    refresh = asyncio.create_task(follower.refresh())
    await pause.reached()
    assert (follower.state.version, follower.state.refs.targets, told) == (1, {}, [])
    pause.release()
    await refresh
    assert follower.state.to_checkpoint() == (await site.state()).to_checkpoint()
    assert (len(follower.state.refs.targets), told) == (len(NAMES), [None])


async def test_a_large_commit_is_decided_again_if_the_state_moved_under_its_thread(site, monkeypatch):
    pause = pause_after(site, monkeypatch, rules.decide)
    large = asyncio.create_task(site.refcas.commit(ID, update(*NAMES)))
    await pause.reached()
    await site.new_refcas().commit(ID, update(NAMES[0], new=b"other"))
    assert len((await site.refcas.read(ID, 1)).records) == 1  # Reads go on, and move the state.
    pause.release()
    verdict = await large
    assert verdict.status is CommitStatus.COMMITTED
    assert [outcome.refusal for outcome in verdict.outcomes] == [pb.Outcome.MOVED] + [pb.Outcome.NONE] * 99
    snapshot = (await site.refcas.read(ID, 0)).snapshot
    assert snapshot.to_checkpoint() == (await site.state()).to_checkpoint()


async def test_a_commit_during_the_catch_up_with_a_large_record_comes_after_it(site, monkeypatch):
    other = site.new_refcas()
    await other.read(ID, 1)
    await site.refcas.commit(ID, update(*NAMES))
    pause = pause_after(site, monkeypatch, State.apply)
    reading = asyncio.create_task(other.read(ID, 1))
    await pause.reached()
    later = asyncio.create_task(other.commit(ID, update(b"later")))
    pause.release()
    await reading
    assert (await later).outcomes[0].version == len(NAMES) + 2
    assert [record.last_version for record in (await other.read(ID, 1)).records] == [101, 102]
