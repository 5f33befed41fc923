"""The sequencer, the archive and the catalog, with races and faults at fixed points."""

import asyncio
import copy

import pytest

from ravenna.concurrency.shared_check import SharedCheck
from ravenna.errors import DataLoss, FailedPrecondition, OutcomeUnknown, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import CommitStatus, StateUpdate, until_definite
from tests.support.memory import MemoryBlobs, MemoryLog, Pause, settled
from tests.support.site import NAME, Site

ID = "id"


def update(*names, expected=b"", new=b"1", since=1):
    """Its id follows from its content, so making it again is sending it again."""
    its = [
        pb.Transaction(updates=[pb.RefUpdate(name=b"refs/tags/" + n, expected=expected, new=new)])
        for n in names
    ]
    return pb.Commit(
        id=b"%s:%s:%s" % (names[0], expected, new), since_version=since, settings_version=1, transactions=its
    )


async def start(folder, **limits):
    site = Site(folder, **limits)
    await installation.pair(site.log, site.blobs, site.runtime)
    creation = pb.Commit(
        id=b"c", transactions=[pb.Transaction(create=pb.Create(name=NAME, object_format="sha1"))]
    )
    assert (await site.refcas.create(ID, creation, None)).status is CommitStatus.COMMITTED
    site.log.calls.clear()
    return site


@pytest.fixture
async def site(tmp_path):
    return await start(tmp_path)


async def test_all_that_arrives_during_an_append_goes_out_as_one_record(site):
    with site.log.pause_once("before append") as pause:
        commits = [asyncio.create_task(site.refcas.commit(ID, update(b"first")))]
        await pause.reached()
        commits += [asyncio.create_task(site.refcas.commit(ID, update(b"%d" % n))) for n in range(50)]
        await settled()
        assert not any(commit.done() for commit in commits)
        assert await site.refcas.read(ID, 1) == StateUpdate()
    assert [verdict.outcomes[0].version for verdict in await asyncio.gather(*commits)] == list(range(2, 53))
    assert site.log.calls["append"] == 2


@pytest.mark.parametrize("point", ["before append", "after append"])
async def test_a_lost_reply_is_unknown_and_the_retry_commits_once(site, point):
    site.log.fail_once(point, OutcomeUnknown("lost"))
    assert (await site.refcas.commit(ID, update(b"a"))).status is CommitStatus.UNKNOWN
    for refcas in site.refcas, site.new_refcas():
        verdict = await refcas.commit(ID, update(b"a"))
        assert (verdict.status, verdict.outcomes[0].version) == (CommitStatus.COMMITTED, 2)
    assert (await site.state()).version == 2


async def test_a_retry_is_recognised_in_the_archive_after_its_ref_has_moved_back(site):
    await site.refcas.commit(ID, update(b"a"))
    await site.refcas.commit(ID, update(b"a", expected=b"1", new=b""))
    await site.refcas.archive()
    verdict = await site.new_refcas().commit(ID, update(b"a"))
    assert (verdict.status, verdict.outcomes[0].version, await site.refs()) == (CommitStatus.COMMITTED, 2, {})


async def test_a_commit_too_old_to_look_up_is_unknown_and_changes_nothing(tmp_path):
    site = await start(tmp_path, lookback_versions_max=2)
    await site.refcas.commit(ID, update(b"a", b"b", b"c"))
    assert (await site.new_refcas().commit(ID, update(b"d"))).status is CommitStatus.UNKNOWN
    assert (await site.state()).version == 4


async def test_after_an_unknown_try_a_rejection_is_not_believed(tmp_path):
    site = await start(tmp_path, commit_tries_max=2)
    await site.refcas.commit(ID, update(b"a", new=b"2"))
    site.refcas.fail_once("before commit", TimeoutError())
    with pytest.raises(OutcomeUnknown, match="may have been stored"):
        await until_definite(lambda: site.refcas.commit(ID, update(b"a")), site.runtime.limits)


async def test_a_certain_failure_is_a_rejection_that_names_its_cause(site):
    site.log.fail_once("before append", Unavailable("disk is full"))
    verdict = await site.refcas.commit(ID, update(b"a"))
    assert (verdict.status, verdict.outcomes[0].reason) == (CommitStatus.REJECTED, "disk is full")
    assert (await site.refcas.commit(ID, update(b"a"))).status is CommitStatus.COMMITTED


async def test_of_two_sequencers_the_slower_decides_again(site):
    with site.log.pause_once("before append") as pause:
        slow = asyncio.create_task(site.refcas.commit(ID, update(b"own", b"shared", new=b"slow")))
        await pause.reached()
        await site.new_refcas().commit(ID, update(b"shared", new=b"fast"))
    assert [outcome.refusal for outcome in (await slow).outcomes] == [pb.Outcome.NONE, pb.Outcome.MOVED]
    assert await site.refs() == {b"refs/tags/own": b"slow", b"refs/tags/shared": b"fast"}


async def test_a_stale_sequencer_confirms_the_head_before_it_rejects_or_reads(site):
    other = site.new_refcas()
    await other.commit(ID, update(b"a"))
    assert (
        await site.refcas.commit(ID, update(b"a", expected=b"1", new=b"2"))
    ).status is CommitStatus.COMMITTED
    assert [record.last_version for record in (await other.read(ID, 1)).records] == [2, 3]


async def test_reads_share_a_check_but_not_one_that_began_before_them(site):
    with site.log.pause_once("after head") as pause:
        early = asyncio.create_task(site.refcas.read(ID, 1))
        await pause.reached()
        await site.new_refcas().commit(ID, update(b"a"))
        site.log.calls.clear()
        late = [asyncio.create_task(site.refcas.read(ID, 1)) for _ in range(20)]
        await settled()
    assert await early == StateUpdate()
    assert all(len(reading.records) == 1 for reading in await asyncio.gather(*late))
    assert site.log.calls["head"] == 1


async def test_a_shared_check_outlives_the_caller_who_ran_it():
    pauses, runs = [Pause(), Pause()], []

    async def check():
        runs.append(None)
        if pauses:
            await pauses.pop()()

    shared, second = SharedCheck(check), pauses[0]
    callers = [asyncio.create_task(shared()) for _ in range(3)]
    await settled()
    callers[0].cancel()
    await second.reached()
    callers[1].cancel()
    await callers[2]
    assert len(runs) == 3


async def test_a_follower_far_behind_gets_a_snapshot(tmp_path):
    site = await start(tmp_path, recent_records_bytes_max=1)
    follower = Follower(ID, site.refcas)
    await follower.refresh()
    for n in range(3):
        await site.refcas.commit(ID, update(b"%d" % n, since=n + 1))
    assert (await site.refcas.read(ID, 1)).snapshot
    await follower.refresh()
    assert follower.state.to_checkpoint() == (await site.state()).to_checkpoint()


async def test_the_state_survives_archiving_checkpoints_and_spilled_records(tmp_path):
    site = await start(tmp_path, checkpoint_segments_max=2, segment_bytes_max=100)
    for n in range(5):
        await site.refcas.commit(ID, update(*(b"%d-%d" % (n, m) for m in range(3000 if n == 1 else 1))))
        await site.refcas.commit(ID, update(b"more%d" % n))
        expected = (await site.refcas.read(ID, 0)).snapshot.to_checkpoint()
        assert (await site.state()).to_checkpoint() == expected
        await site.refcas.archive()
        assert not site.log.records[ID]
        assert (await site.state()).to_checkpoint() == expected
    assert {key.split("/")[2] for key in site.blobs.blobs if "/" in key} == {
        "log",
        "checkpoints",
        "spill",
        "spare",
    }
    del site.blobs.blobs[f"repos/{ID}/log/{1:020d}"]
    assert (await site.state()).to_checkpoint() == expected


async def test_nothing_is_trimmed_before_it_is_archived_and_an_interrupted_round_is_finished(site):
    site.blobs.fail_once("before create", Unavailable("down"))
    site.log.fail_once("before trim", Unavailable("down"))
    for name in b"a", b"b":
        await site.refcas.commit(ID, update(name))
        with pytest.raises(Unavailable):
            await site.refcas.archive()
        assert site.log.heads[ID].trimmed == 0
    await site.refcas.commit(ID, update(b"c"))
    await site.new_refcas().archive()
    assert (site.log.heads[ID].trimmed, len(await site.refs())) == (4, 3)


async def test_a_slow_archiver_does_not_fork_the_archive(site):
    with site.blobs.pause_once("before create") as pause:
        slow = asyncio.create_task(site.refcas.archive())
        await pause.reached()
        await site.refcas.commit(ID, update(b"a"))
        await site.new_refcas().archive()
    await slow
    assert (site.log.heads[ID].trimmed, len(await site.refs())) == (2, 1)


async def test_stores_that_do_not_belong_together_are_refused(site, tmp_path):
    old_log, other = copy.deepcopy(site.log.inner), await start(tmp_path)
    other.log.catalog.clear()
    other.blobs.blobs.clear()
    other.runtime.new_id()
    await installation.pair(other.log, other.blobs, other.runtime)
    await site.refcas.archive()
    for log, blobs, message in [
        (MemoryLog(), site.blobs, "the log is empty"),
        (site.log, MemoryBlobs(), "the blob store is empty"),
        (other.log, site.blobs, "but the blob store to"),
        (old_log, site.blobs, "an old copy"),
    ]:
        with pytest.raises(FailedPrecondition, match=message):
            await installation.pair(log, blobs, site.runtime)


async def test_a_first_start_that_died_halfway_is_finished(tmp_path):
    site = Site(tmp_path)
    site.blobs.fail_once("before create", Unavailable("died"))
    with pytest.raises(Unavailable):
        await installation.pair(site.log, site.blobs, site.runtime)
    first = await installation.pair(site.log, site.blobs, site.runtime)
    assert await installation.pair(site.log, site.blobs, site.runtime) == first


async def test_a_log_that_is_behind_its_archive_is_not_served(site):
    heads, records = dict(site.log.heads), copy.deepcopy(site.log.records)
    await site.refcas.commit(ID, update(b"a"))
    await site.refcas.archive()
    site.log.inner.heads, site.log.inner.records = heads, records
    with pytest.raises(FailedPrecondition, match="old copy"):
        await site.state()
    with pytest.raises(DataLoss, match="gone back"):
        await site.refcas.read(ID, 2)


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda data: b"\x08\x63" + data[2:], DataLoss, "corrupt"),
        (lambda _: pb.Envelope(format=99, crc32=99).SerializeToString(), FailedPrecondition, "format 99"),
        (lambda data: data[:-1] + b"!", DataLoss, "corrupt"),
    ],
)
async def test_a_record_that_cannot_be_trusted_is_refused(site, damage, error, message):
    site.log.records[ID][1] = damage(site.log.records[ID][1])
    with pytest.raises(error, match=message):
        await site.state()


async def test_an_idle_repository_is_dropped_and_comes_back(site):
    await site.refcas.commit(ID, update(b"a"))
    await site.runtime.tasks.wait()
    for _ in range(2):
        await site.refcas.drop_idle()
    site.log.calls.clear()
    assert (await site.refcas.read(ID, 0)).snapshot.version == 2
    assert site.log.calls["read"]
