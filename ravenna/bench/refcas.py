"""The workload `refcas`, which measures Ref-CAS alone: ref transactions with no objects and no HTTP."""

import asyncio
import os
import time
from contextlib import closing
from pathlib import Path

from ravenna.bench.figures import Tally
from ravenna.blob import open_store
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.node.stores import open_log

REFS = [b"refs/heads/agent/%05d" % n for n in range(5000)]
SENDERS = 16  # Each has refs of its own, and one Commit in flight.
PER_COMMIT = 64  # transactions, each of which moves one ref


async def on_sqlite(directory: Path, seconds: float) -> tuple[Tally, int]:
    """Run `drive` against a new Ref-CAS in this process, with its stores in `directory`."""
    with closing(ThreadPool(4, "bench")) as threads:
        runtime = Runtime(threads)
        async with open_store(directory.as_uri(), runtime) as blobs, open_log(directory, runtime) as log:
            return await drive(RefCasService(log, blobs, runtime), runtime, seconds)


async def drive(refcas: RefCas, runtime: Runtime, seconds: float) -> tuple[Tally, int]:
    """Create a repository, and move its refs to random oids as fast as Ref-CAS allows.

    Returns a tally that counts Commits, and how many refs are not stored as they were acknowledged.
    """
    repository_id = runtime.new_id()
    tips: dict[bytes, bytes] = {}  # as acknowledged
    version = 1  # the newest that any sender has seen
    tally = Tally()
    create = pb.Transaction(create=pb.Create(name="bench/refs", object_format="sha1"))
    await refcas.create(repository_id, pb.Commit(id=os.urandom(16), transactions=[create]), None)

    async def send(refs: list[bytes]) -> None:
        nonlocal version
        while (due := time.perf_counter() - start) < seconds:
            commit = pb.Commit(id=os.urandom(16), since_version=version, settings_version=1)
            commit.origins.add(actor="bench", time_ms=runtime.now_ms())
            moved = {ref: os.urandom(20) for ref in refs[:PER_COMMIT]}
            for ref, new in moved.items():
                commit.transactions.add().updates.add(name=ref, expected=tips.get(ref), new=new)
            refs = refs[PER_COMMIT:] + refs[:PER_COMMIT]  # The next Commit moves the next refs.
            verdict = await refcas.commit(repository_id, commit)
            if not verdict.outcomes or any(outcome.refusal for outcome in verdict.outcomes):
                tally.errors.append(verdict.reason or "a transaction was refused")
                return
            tips.update(moved)
            version = max(version, verdict.outcomes[-1].version)
            tally.record(due, time.perf_counter() - start)

    start = time.perf_counter()
    await asyncio.gather(*(send(REFS[n::SENDERS]) for n in range(SENDERS)))
    tally.seconds = time.perf_counter() - start
    stored = await refcas.load(repository_id)
    lost = sum(stored.refs.oid(ref) != oid for ref, oid in tips.items())
    return tally, lost
