"""A merge queue whose steps race other writes, whose replica dies, or whose branch is unusual."""

import asyncio

import pytest

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, NotFound, Unavailable
from ravenna.proto import api_pb2, changes_pb2, checks_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.land.merge_queue.driver import QueueDriver
from tests.support import packs
from tests.support.edits import files_of, put
from tests.support.garbage import BASE, MAIN, OLD, gc, start
from tests.support.site import CALLER, NAME, Site


class SteppedQueue:
    """A gated branch whose queue takes a step only when the test says so."""

    def __init__(self, site, branch):
        self.site = site
        self.replica = site.replica
        self.branch = branch
        self.ref = f"refs/heads/{branch}".encode()
        self._driver = QueueDriver(self.ref, site.refcas, site.replica.merge_queues._resources)

    async def rule(self, pattern=None, **fields):
        """Change a rule, by default the branch's."""
        request = api_pb2.SetRefRuleRequest(name=NAME, pattern=pattern or self.branch, **fields)
        await self.site.api.set_ref_rule(CALLER, request)

    async def require(self, *checks, pattern=None):
        """Have a rule require some checks."""
        await self.rule(pattern, required_checks=api_pb2.CheckNames(names=checks))

    async def join(self, path, **fields):
        """Queue a commit that adds one file, and return its entry's id."""
        return (await put(self.replica, {path: "1"}, self.branch, land=True, nowait=True, **fields)).entry_id

    async def step(self):
        """Take one step, and return whether there was any."""
        return await self._driver.step(await self.replica.registry.find(NAME))

    async def settle(self):
        """Take steps until the queue must wait, and return the commits of its candidates."""
        for _ in range(20):
            if not await self.step():
                candidates = (await self.site.state()).queues.of(self.ref).candidates
                return [candidate.commit for candidate in candidates.values()]
        raise AssertionError("the queue never rests")

    async def report(self, commit, state):
        """Set a status of the check "test"."""
        request = checks_pb2.SetStatusRequest(name=NAME, revision=commit.hex(), check="test", state=state)
        await self.replica.checks_api.set_status(CALLER, request)

    async def pass_all(self):
        """Pass every candidate, until there is none."""
        while commits := await self.settle():
            await self.report(commits[-1], "success")

    async def endings(self):
        """Return how each entry has ended, by its id."""
        return {id: result.ending for id, result in (await self.site.state()).queues.results.items()}

    async def outcomes(self):
        """Return the outcome of each entry that has ended, by its id."""
        return {id: ending.outcome for id, ending in (await self.endings()).items()}


async def gated(site, branch="main", pattern=None):
    await site.replica.merge_queues.stop()
    queue = SteppedQueue(site, branch)
    await queue.require("test", pattern=pattern)
    return queue


@pytest.fixture
async def queue(tmp_path):
    return await gated(await start(tmp_path))


async def run_orphans(site):
    """Start a new replica, which gets no request, and wait until it has no more queues to run."""
    merge_queues = site.new_replica().merge_queues
    await merge_queues.resume_orphans()
    await merge_queues._tasks.wait()


async def test_a_status_that_comes_while_the_queue_is_down_is_acted_on_with_no_further_call(queue):
    await queue.join("a")
    [candidate] = await queue.settle()
    await queue.report(candidate, "success")
    await run_orphans(queue.site)
    assert await queue.site.refs() == {MAIN: candidate}


@pytest.mark.parametrize("meanwhile", ["set back", "cancelled", "another check", "paused", "overtaken"])
async def test_nothing_lands_of_a_green_batch_whose_last_step_is_refused(queue, meanwhile):
    first, second = await queue.join("a"), await queue.join("b")
    *_, candidate = await queue.settle()
    await queue.report(candidate, "success")
    other = SteppedQueue(queue.site, "main")
    other.replica = queue.site.new_replica()  # The first one's writes wait for the paused step.
    await other.replica.merge_queues.stop()
    api = other.replica.queue_api
    last = checks_pb2.EntryRequest(name=NAME, id=second)
    interfere = {
        "set back": lambda: other.report(candidate, "pending"),
        "cancelled": lambda: api.cancel_entry(CALLER, last),
        "another check": lambda: other.require("test", "lint"),
        "paused": lambda: api.set_paused(
            CALLER, checks_pb2.SetPausedRequest(name=NAME, branch="main", paused=True)
        ),
        "overtaken": lambda: api.move_to_front(CALLER, last),
    }[meanwhile]
    with queue.site.refcas.pause_once("before commit") as pause:
        step = asyncio.create_task(queue.step())
        await pause.reached()
        await interfere()
    await step
    await queue.settle()
    assert (await queue.site.refs())[MAIN] == BASE[0].oid
    assert await queue.outcomes() == ({second: "cancelled"} if meanwhile == "cancelled" else {})
    assert first in (await queue.site.state()).queues.of(MAIN).entries


async def test_a_check_that_is_no_longer_required_refuses_nothing(queue):
    await queue.join("a")
    [candidate] = await queue.settle()
    await queue.report(candidate, "failure")
    with queue.site.refcas.pause_once("before commit") as pause:
        step = asyncio.create_task(queue.step())
        await pause.reached()
        await queue.require("lint")
    await step
    assert (await queue.settle(), await queue.outcomes()) == ([candidate], {})


async def test_a_landing_that_is_in_flight_when_its_branch_is_gated_joins_the_queue(tmp_path):
    site = await start(tmp_path)
    with site.refcas.pause_once("before commit") as pause:
        landing = asyncio.create_task(put(site.replica, {"a": "1"}, land=True, nowait=True))
        await pause.reached()
        queue = await gated(site)
    assert (await landing).outcome == "queued"
    [candidate] = await queue.settle()
    assert (await site.refs())[MAIN] == BASE[0].oid
    await queue.report(candidate, "success")
    await run_orphans(site)  # So it has left a marker, though the branch had no gate when it arrived.
    assert await site.refs() == {MAIN: candidate}


async def test_a_queue_goes_on_after_a_rename(queue):
    entry = await queue.join("a")
    [candidate] = await queue.settle()
    replica = queue.site.new_replica()
    updates = replica.queue_api.follow_entry(CALLER, checks_pb2.EntryRequest(name=NAME, id=entry))
    assert (await anext(updates)).place == 1
    await queue.site.api.rename_repository(CALLER, api_pb2.RenameRepositoryRequest(name=NAME, new_name="a/b"))
    status = checks_pb2.SetStatusRequest(name="a/b", revision=candidate.hex(), check="test", state="success")
    await replica.checks_api.set_status(CALLER, status)
    assert [update.commit async for update in updates][-1] == candidate.hex()
    await replica.merge_queues.stop()


async def test_a_deletion_ends_the_waits_and_the_entries_come_back_with_the_repository(queue):
    entry = await queue.join("a")
    await queue.settle()
    replica = queue.site.new_replica()
    updates = replica.queue_api.follow_entry(CALLER, checks_pb2.EntryRequest(name=NAME, id=entry))
    await anext(updates)
    await queue.site.api.delete_repository(CALLER, api_pb2.DeleteRepositoryRequest(name=NAME))
    with pytest.raises(NotFound, match="deleted"):
        [update async for update in updates]
    await replica.merge_queues.stop()
    await queue.site.api.undelete_repository(CALLER, api_pb2.UndeleteRepositoryRequest(name=NAME))
    await queue.pass_all()
    assert await queue.outcomes() == {entry: "committed"}


async def test_the_first_change_creates_a_gated_branch_and_no_candidate_becomes_the_default(tmp_path):
    site = Site(tmp_path)
    await site.api.create_repository(CALLER, api_pb2.CreateRepositoryRequest(name=NAME))
    queue = await gated(site)
    await queue.join("a")
    [candidate] = await queue.settle()
    assert MAIN not in await site.refs()
    await queue.pass_all()
    assert await site.refs() == {MAIN: candidate}
    assert (await site.state()).header.head == MAIN


async def test_commits_that_wait_for_a_new_branch_land_one_on_the_other(tmp_path):
    queue = await gated(await start(tmp_path), "new")
    await queue.join("a")
    await queue.join("b")
    await queue.pass_all()
    assert await files_of(queue.replica, "new") == {"a": "1", "b": "1", "file": "base"}


async def test_a_new_branch_whose_name_clashes_is_refused(tmp_path):
    site = await start(tmp_path)
    queue = await gated(site, "main/sub")
    entry = await queue.join("a")
    await queue.pass_all()
    assert "name conflict" in (await queue.endings())[entry].reason
    assert await site.refs() == {MAIN: BASE[0].oid}


async def test_a_rule_for_all_branches_gates_none_of_the_candidates(tmp_path):
    site = await start(tmp_path)
    queue = await gated(site, pattern="refs/heads/*")
    entry = await queue.join("a")
    with pytest.raises(FailedPrecondition, match="kept for the candidates"):
        await put(site.replica, {"b": "1"}, "queue/mine", land=True, nowait=True)
    await queue.pass_all()
    assert await queue.outcomes() == {entry: "committed"}
    assert list(await site.refs()) == [MAIN]


async def test_a_candidate_that_is_deleted_while_the_rule_is_lifted_is_built_again(queue):
    site = queue.site
    entries = [await queue.join(path, expected=BASE[0].hex) for path in "ab"]
    await queue.settle()
    await queue.rule(land_only=False)
    for ref, oid in (await site.refs()).items():
        if ref.startswith(b"refs/heads/queue/"):
            assert not (await site.change(updates=[pb.RefUpdate(name=ref, expected=oid)])).refusal
    await gc(site)
    await queue.settle()
    assert list(await queue.outcomes()) == entries
    assert (sorted(await files_of(site.replica)), await site.fsck()) == (["a", "b", "file"], [])


async def test_a_change_that_one_ahead_has_made_already_lands_no_empty_commit(queue):
    first = await queue.join("a")
    queue.site.now += 1
    second = await queue.join("a")
    await queue.pass_all()
    assert await queue.outcomes() == {first: "committed", second: "unchanged"}


async def test_a_build_that_cannot_be_stored_is_refused_and_holds_up_no_other(queue, monkeypatch):
    entries = [await queue.join(path) for path in ("a", "unstorable", "b")]
    pipeline = queue.replica.pipeline
    write = pipeline.write

    async def write_unless_unstorable(request, repository):
        builds = request.queue_writes[0].change.builds if request.queue_writes else []
        if any(build.entry_id == entries[1] and build.commit != build.onto for build in builds):
            raise InvalidArgument("a bad object")
        return await write(request, repository)

    monkeypatch.setattr(pipeline, "write", write_unless_unstorable)
    await queue.pass_all()
    assert [ending.reason for ending in (await queue.endings()).values()] == ["", "a bad object", ""]
    assert sorted(await files_of(queue.replica)) == ["a", "b", "file"]


async def test_a_checkpoint_keeps_statuses_queues_and_results(queue):
    for path in "abc":
        await queue.join(path)
    await queue.report((await queue.settle())[0], "failure")
    await queue.report((await queue.settle())[0], "pending")
    state = await queue.site.state()
    loaded = State.from_checkpoint(pb.Checkpoint.FromString(state.to_checkpoint().SerializeToString()))
    assert loaded.queues.by_branch == state.queues.by_branch
    assert list(loaded.queues.of(MAIN).entries) == list(state.queues.of(MAIN).entries) != []
    assert loaded.queues.results == state.queues.results != {}
    assert list(loaded.statuses) == list(state.statuses) != []


async def test_a_full_queue_takes_no_more_and_an_entry_no_long_options(tmp_path):
    queue = await gated(await start(tmp_path, queue_entries_max=2, entry_options_bytes_max=10))
    with pytest.raises(LimitExceeded, match="push options"):
        await queue.join("a", push_options=["x" * 11])
    first = await queue.join("a")
    await queue.join("b")
    with pytest.raises(Unavailable, match="limit of 2 changes"):
        await queue.join("c")
    assert await queue.join("a") == first


def test_the_oldest_statuses_and_results_go_when_there_are_too_many():
    state = State.empty("0")
    output = "x" * 4096
    for version in range(1, 3000):
        oid = packs.blob(b"%d" % version).oid
        status = pb.Status(commit=oid, check="test", output=output)
        state.statuses.put(status)
        state.queues.apply(pb.QueueChange(branch=MAIN, join=pb.QueueEntry(head=oid)), version, 0)
        result = pb.QueueResult(entry=pb.QueueEntry(id=version), ending=pb.Ending(status=status))
        state.queues.apply(pb.QueueChange(branch=MAIN, results=[result]), version, 0)
    assert state.to_checkpoint().ByteSize() < 12.1 * 2**20
    assert state.statuses.get(oid, "test") and version in state.queues.results
    assert not state.statuses.of(packs.blob(b"1").oid) and 1 not in state.queues.results


async def test_a_commit_has_a_bounded_number_of_checks(queue):
    for number in range(101):
        outcome = await queue.site.change(status=pb.Status(commit=BASE[0].oid, check=str(number)))
        assert bool(outcome.refusal) == (number == 100)


async def test_copying_condemned_objects_forward_does_not_use_up_an_idempotency_key(queue):
    site = queue.site
    condemned = asyncio.Event()
    resume = asyncio.Event()

    async def hold_once_condemned():
        if (await site.state()).header.collection.phase != pb.Collection.CONDEMNED:
            site.refcas.once("after commit", hold_once_condemned)
            return
        condemned.set()
        await resume.wait()

    site.refcas.once("after commit", hold_once_condemned)
    collection = asyncio.create_task(gc(site))
    await condemned.wait()
    request = changes_pb2.LandRequest(
        name=NAME, branch="main", revision=OLD[0].hex, idempotency_key="k", nowait=True
    )
    entry = (await queue.replica.changes_api.land(CALLER, request)).entry_id
    resume.set()
    await collection
    assert entry in (await site.state()).queues.of(MAIN).entries
