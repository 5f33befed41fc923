"""The recipe about one token's history in a long log.

It works in this process, on a real log store and a real blob store. The log is written through Ref-CAS and
its archiver, the index is built by the compactor's job, and the answers come from the Events service.
"""

import random
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import click
import uvloop

from ravenna.access.caller import ADMIN
from ravenna.blob import FolderStore
from ravenna.compaction import indexing
from ravenna.compaction.repository import JobResources, MaintainedRepository
from ravenna.proto import api_pb2, events_pb2
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import installation
from ravenna.refcas.event_text import event_of
from ravenna.refcas.history import LogHistory
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.frontend.events.service import EventsService
from ravenna.services.node.stores import open_log

_NAME = "bench/history"
_ID = "0" * 32
_PUSHES_PER_COMMIT = 100
_PUSHES_PER_SEGMENT = 10_000  # what some 700 pushes a second leave between two passes of the archiver
_UNINDEXED_PUSHES = 1000  # A live repository's newest are not in the index yet.
_BUSY_SHARE = 0.01


@click.command()
@click.option("--transactions", default=1_000_000, type=click.IntRange(10_000))
@click.option("--tokens", default=1000, type=click.IntRange(2), help="All are active throughout.")
@click.pass_obj
def history(folder: Path, transactions: int, tokens: int) -> None:
    """One token's whole history in a long log: from the index, beside one scan of the log."""
    with closing(ThreadPool(4, "bench")) as threads:
        uvloop.run(_measure(folder, transactions, tokens, Runtime(threads)))


class _Fleet:
    """Agents that each push to a branch of their own, in random order. The first is the busy one."""

    def __init__(self, refcas: RefCasService, tokens: int, runtime: Runtime) -> None:
        self._refcas = refcas
        self._runtime = runtime
        self._random = random.Random(1)
        self.token_ids = [self._random.randbytes(8).hex() for _ in range(tokens)]
        self._tips = [b""] * tokens
        self.version = 1

    async def push(self, count: int) -> None:
        """Commit so many pushes, in batches as a busy replica does."""
        for done in range(0, count, _PUSHES_PER_COMMIT):
            commit = pb.Commit(id=self._random.randbytes(16), since_version=self.version, settings_version=1)
            for number in range(min(_PUSHES_PER_COMMIT, count - done)):
                self._add_push(commit, number)
            verdict = await self._refcas.commit(_ID, commit)
            if not verdict.outcomes or any(outcome.refusal for outcome in verdict.outcomes):
                sys.exit(f"a push was refused: {verdict}")
            self.version = verdict.outcomes[-1].version

    def _add_push(self, commit: pb.Commit, number: int) -> None:
        agent = 0 if self._random.random() < _BUSY_SHARE else self._random.randrange(1, len(self._tips))
        commit.origins.add(
            actor=f"agent-{agent}",
            time_ms=self._runtime.now_ms(),
            token_id=self.token_ids[agent],
            request_id=self._random.randbytes(8).hex(),
        )
        new = self._random.randbytes(20)
        updates = commit.transactions.add(origin=number).updates
        updates.add(name=b"refs/heads/agent/%d" % agent, expected=self._tips[agent], new=new)
        self._tips[agent] = new


async def _measure(folder: Path, transactions: int, tokens: int, runtime: Runtime) -> None:
    blobs = FolderStore(folder / "blobs", runtime.threads)
    await blobs.open()
    async with open_log(folder, runtime) as log:
        await installation.pair(log, blobs, runtime)
        refcas = RefCasService(log, blobs, runtime)
        create = pb.Transaction(create=pb.Create(name=_NAME, object_format="sha1", head=b"refs/heads/main"))
        await refcas.create(_ID, pb.Commit(id=b"create", transactions=[create]), None)
        fleet = _Fleet(refcas, tokens, runtime)
        # The job needs neither git nor helper processes.
        repository = MaintainedRepository(_ID, JobResources(runtime, refcas, blobs, None, None, folder))

        indexed = transactions - _UNINDEXED_PUSHES
        indexing_seconds = 0.0
        for done in range(0, indexed, _PUSHES_PER_SEGMENT):
            await fleet.push(min(_PUSHES_PER_SEGMENT, indexed - done))
            await refcas.archive()
            await repository.refresh()
            started = time.process_time()
            await indexing.update(repository)
            indexing_seconds += time.process_time() - started
        await fleet.push(_UNINDEXED_PUSHES)

        runs = await repository.index.runs()
        log_bytes = sum([blob.size_bytes async for blob in blobs.list(f"repos/{_ID}/log")])
        print(f"{transactions} transactions by {tokens} tokens; the archive has {log_bytes / 1e6:.0f} MB")
        print(
            f"the index has {sum(run.size_bytes for run in runs) / 1e6:.0f} MB in {len(runs)} runs, "
            f"and took a compactor {1e6 * indexing_seconds / indexed:.0f} µs of CPU for each transaction"
        )
        for label, token_id in (
            ("a usual token", fleet.token_ids[1]),
            (f"a token with {_BUSY_SHARE:.0%} of the log", fleet.token_ids[0]),
        ):
            print(f"{label}: {await _compare(token_id, fleet.version, refcas, blobs, runtime)}")


async def _compare(token_id, version, refcas, blobs, runtime) -> str:
    """Time the API's pages against a single scan that needs no pages, and check that they agree."""
    started = time.perf_counter()
    changes = LogHistory(_ID, refcas, runtime.threads).by_token(token_id, version, floor=0)
    scanned = [event_of(change) async for change in changes]
    scan_seconds = time.perf_counter() - started

    async def get_repository(_caller, name):
        return api_pb2.Repository(name=name, id=_ID, version=version)

    times = []
    for _ in range(3):
        service = EventsService(get_repository, None, refcas, blobs, runtime)
        request = events_pb2.HistoryRequest(name=_NAME, token_id=token_id)
        events = []
        started = time.perf_counter()
        while True:
            page = await service.history(ADMIN, request)
            events += page.events
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        times.append(time.perf_counter() - started)
        if events != scanned:
            sys.exit("the index and the scan disagree")
    seconds = median(times)
    return (
        f"{len(scanned)} events in {1000 * seconds:.0f} ms, "
        f"by a scan {1000 * scan_seconds:.0f} ms: {scan_seconds / seconds:.0f} times"
    )
