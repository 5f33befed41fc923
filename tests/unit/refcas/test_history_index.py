"""The history index finds what a scan does, whatever has become of its runs."""

import random

import pytest

from ravenna.compaction import indexing, sweep
from ravenna.errors import LimitExceeded
from ravenna.packs.store.workspace import ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.restore import restore
from ravenna.refcas import installation
from ravenna.refcas.event_text import event_of
from ravenna.refcas.history import LogHistory, Query
from ravenna.refcas.history_index import plan
from ravenna.refcas.history_index.runs import Run
from ravenna.refcas.history_index.search import IndexedHistory
from tests.support.memory import MemoryLog
from tests.support.site import NAME, Site

ID = "id"
MAIN = b"refs/heads/main"
# Two tokens share a name, and the admin has no token.
AUTHORS = [("ann", "a" * 16), ("ann", "b" * 16), ("bob", "c" * 16), ("admin", "")]


class World:
    """A repository whose log is written at random, straight through Ref-CAS."""

    def __init__(self, folder, seed, **limits):
        self.site = Site(folder, **{"indexed_versions_min": 4, "index_run_bytes_max": 6000} | limits)
        self.random = random.Random(seed)

    async def start(self):
        site = self.site
        await installation.pair(site.log, site.blobs, site.runtime)
        create = pb.Transaction(create=pb.Create(name=NAME, object_format="sha1", head=MAIN))
        await site.refcas.create(ID, pb.Commit(id=b"c", transactions=[create]), None)
        self.repository = await site.target(ID)
        await self.repository.refresh()
        self.scan = LogHistory(ID, site.refcas, site.runtime.threads)
        self.indexed = IndexedHistory(ID, site.refcas, site.blobs, site.runtime)
        return self

    @property
    def state(self):
        return self.repository.state

    def origin(self):
        actor, token_id = self.random.choice(AUTHORS)
        return pb.Origin(actor=actor, token_id=token_id, request_id=self.random.randbytes(4).hex())

    def update(self, ref):
        return pb.RefUpdate(name=ref, expected=self.state.refs.oid(ref), new=self.random.randbytes(20))

    async def commit(self, *transactions):
        self.site.now += self.random.uniform(-2, 5)  # A clock may go back.
        commit = pb.Commit(
            id=self.random.randbytes(16),
            since_version=self.state.version,
            epoch=self.state.header.epoch,
            settings_version=self.state.header.settings_version,
            origins=[self.origin(), self.origin()],
            transactions=transactions,
        )
        outcomes = (await self.site.refcas.commit(ID, commit)).outcomes
        assert not outcomes[0].refusal, outcomes
        await self.repository.refresh()
        return outcomes[0].version

    async def push(self):
        """Several transactions, of which those that name a ref twice are refused."""
        refs = [MAIN, *(b"refs/heads/%d" % n for n in range(5))]
        transactions = [
            pb.Transaction(
                origin=self.random.randrange(2),
                updates=map(self.update, self.random.sample(refs, self.random.randint(1, 2))),
            )
            for _ in range(self.random.randint(1, 4))
        ]
        await self.commit(*transactions)

    async def land_through_queue(self):
        results = []
        for _ in range(self.random.randint(1, 3)):
            entry = pb.QueueEntry(head=self.random.randbytes(20), origin=self.origin())
            entry.id = await self.commit(pb.Transaction(queue=pb.QueueChange(branch=MAIN, join=entry)))
            results.append(pb.QueueResult(entry=entry, branch=MAIN, commit=self.random.randbytes(20)))
        move = pb.RefUpdate(
            name=MAIN, expected=self.state.refs.oid(MAIN), new=results[-1].commit, landed=True
        )
        change = pb.QueueChange(
            branch=MAIN, results=results, expected_serial=self.state.queues.of(MAIN).serial
        )
        await self.commit(pb.Transaction(queue=change, updates=[move]))

    async def configure(self):
        await self.commit(pb.Transaction(configure=pb.Settings(bytes_max=self.random.randrange(10**9))))

    async def set_head(self):
        await self.commit(
            pb.Transaction(set_head=pb.SetHead(head=self.random.choice([MAIN, b"refs/heads/1"])))
        )

    async def set_status(self):
        await self.commit(pb.Transaction(status=pb.Status(commit=b"1" * 20, check="test", output="text")))

    async def index(self):
        await self.site.refcas.archive_log(ID, checkpoint=self.random.random() < 0.3)
        await indexing.update(self.repository)

    async def expire(self, version):
        """Move the horizon, as a collection does, and sweep."""
        seal = pb.Seal(id="1", horizon_version=version, history_version=version, marked_version=version)
        await self.commit(pb.Transaction(seal=seal))
        await self.commit(pb.Transaction(abort=pb.CollectionStep(id="1")))
        await sweep.sweep_by_listing(self.repository, 0)

    def run_keys(self):
        return sorted(key for key in self.site.blobs.blobs if "/history-index/" in key)

    async def harm(self):
        """Lose a run, cut it short, or change one of its bytes."""
        blobs = self.site.blobs.blobs
        for key in self.random.sample(self.run_keys(), min(1, len(self.run_keys()))):
            data = blobs[key]
            at = self.random.randrange(len(data) or 1)
            way = self.random.randrange(3)
            if way == 0 or not data:
                await self.site.blobs.delete(key)
            elif way == 1:
                blobs[key] = data[:at]
            else:
                blobs[key] = data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]

    def queries(self):
        now_ms = self.site.runtime.now_ms()
        since_ms = now_ms - self.random.randrange(100_000)
        for period in {}, {"since_ms": since_ms, "until_ms": since_ms + 30_000}:
            yield Query(bool, **period)
            yield Query(bool, token_id=self.random.choice("abcd") * 16, **period)
            yield Query(bool, actor=self.random.choice(["ann", "admin"]), **period)
            yield Query(bool, branch=MAIN, **period)
            yield Query(bool, only_actions=True, **period)
            yield Query(MAIN.__eq__, token_id="a" * 16, actor="ann", **period)


async def events(history, query, through, floor=0, **options):
    return [event_of(change) async for change in history.selected(query, through, floor, **options)]


@pytest.mark.parametrize("seed", range(6))
async def test_the_index_finds_what_a_scan_does(tmp_path, seed):
    world = await World(tmp_path, seed).start()
    steps = [world.push, world.land_through_queue, world.configure, world.set_status, world.set_head]
    steps += [world.index, world.harm]
    seen = []
    for _ in range(5):
        earlier_version = world.state.version
        for step in world.random.choices(steps, [20, 4, 2, 2, 0.3, 8, 1], k=40):
            await step()
        if world.random.random() < 0.3:
            await world.expire(earlier_version)
        floor = world.state.history_version
        for query in world.queries():
            through = world.random.choice(
                [world.state.version, world.random.randint(floor, world.state.version)]
            )
            expected = await events(world.scan, query, through, floor)
            assert await events(world.indexed, query, through, floor) == expected, query
            seen += expected
    assert world.run_keys()
    assert any(event.landed for event in seen) and any(event.action.changes for event in seen)

    await indexing.repair(world.repository)
    assert not await world.repository.index.damaged()
    assert not await indexing.is_due(world.repository)


async def indexed_world(folder, **limits):
    world = await World(folder, seed=0, **limits).start()
    for _ in range(20):
        for _ in range(4):
            await world.push()
        await world.index()
    return world


async def test_a_search_by_token_reads_none_of_the_indexed_log(tmp_path):
    world = await indexed_world(tmp_path)
    assert 1 < len(world.run_keys()) < 10  # Twenty runs were built, and merged up to the limit.
    world.site.refcas.calls.clear()
    assert await events(world.indexed, Query(token_id="a" * 16), world.state.version)
    assert not await events(world.indexed, Query(until_ms=1), world.state.version)
    assert not world.site.refcas.calls["read_log"]


async def test_a_reader_discards_a_damaged_run_and_the_compactor_builds_it_again(tmp_path):
    world = await indexed_world(tmp_path)
    key = world.run_keys()[0]
    world.site.blobs.blobs[key] = b"x" * 100
    world.site.refcas.calls.clear()
    await events(world.indexed, Query(actor="bob"), world.state.version)
    assert key not in world.run_keys() and world.site.refcas.calls["schedule"] == 1
    await indexing.update(world.repository)
    assert plan.gaps(await world.repository.index.runs(), 0, world.state.version, 1) == []


async def test_the_sweep_leaves_no_copy_of_the_log_that_it_deletes(tmp_path):
    world = await indexed_world(tmp_path)
    await world.site.refcas.archive_log(ID, checkpoint=True)
    await world.expire(world.state.version)
    assert not world.run_keys()


async def test_a_restore_drops_the_runs_that_go_further_than_the_archive(tmp_path):
    world = await indexed_world(tmp_path)
    site = world.site
    for key in sorted(key for key in site.blobs.blobs if "/log/" in key)[1:]:
        await site.blobs.delete(key)
    for key in [key for key in site.blobs.blobs if "/checkpoints/" in key or "/spare/" in key]:
        await site.blobs.delete(key)
    site.log = MemoryLog()
    await restore(site.log, site.blobs, site.runtime, ignore_progress)
    assert not world.run_keys()

    refcas = site.new_refcas()
    repository = await site.target(ID, refcas)
    await indexing.update(repository)
    assert world.run_keys()
    query = Query(bool, since_ms=1)
    version = repository.state.version
    found = await events(IndexedHistory(ID, refcas, site.blobs, site.runtime), query, version)
    assert found == await events(LogHistory(ID, refcas, site.runtime.threads), query, version)
    assert found[0].action.kind == "restore"


async def test_a_search_with_a_budget_fails_rather_than_stop_short(tmp_path):
    world = await World(tmp_path, seed=0).start()
    for first in 0, 1000, 2000:
        tags = [world.update(b"refs/tags/%d" % n) for n in range(first, first + 1000)]
        await world.commit(*(pb.Transaction(updates=[tag]) for tag in tags))
    with pytest.raises(LimitExceeded, match="ravenna compact"):
        await events(world.indexed, Query(actor="nobody"), world.state.version, versions_max=1000)
    await world.index()
    assert not await events(world.indexed, Query(actor="nobody"), world.state.version, versions_max=1000)


def test_runs_of_racing_compactors_may_overlap():
    runs = [Run(after, through, 0, 1, 1) for after, through in [(0, 5), (5, 9), (5, 20), (15, 30), (40, 50)]]
    useful = plan.useful_runs(runs, floor=5)
    assert useful == runs[2:]
    assert plan.gaps(useful, 5, version=53, tail_versions_min=4) == [(30, 40)]
    assert not plan.next_merge(useful, bytes_max=4)
