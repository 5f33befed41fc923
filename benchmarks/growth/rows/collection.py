"""A collection after so many fast-forward pushes, all within retention.

The pushes are written straight to the log, since real ones would take too long. The commits that they pass
through do not exist, so a collection that retained any of them would fail.
"""

import os
import sys
import time
from contextlib import closing
from pathlib import Path

import uvloop

from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna
from ravenna.blob.folder import FolderStore
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import change_commit
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.node.stores import open_log

SIZE = 100_000

_NAME = "bench/long-log"
_PUSHES_PER_COMMIT = 100
_PUSHES_PER_SEGMENT = 10_000
_SLOWDOWN_MAX = 3  # against the same collection with no log to speak of
_WAIT_SECONDS = 600


def run(trial: Trial) -> None:
    """Time `ravenna gc`, once a compactor has followed the log as it does on a running server."""
    with Ravenna(trial.folder) as ours:
        with ours.client() as client:
            client.create_repository(_NAME)
            tip = client.commit(_NAME, "main", "first", put={"file": "content"}).commit
        short_log_seconds = ours.timed("gc", _NAME)
        ours.stop()
        with closing(ThreadPool(2, "bench")) as threads:
            uvloop.run(_write_log(ours.data, bytes.fromhex(tip), trial.size, Runtime(threads)))
        ours.start()
        deadline = time.monotonic() + _WAIT_SECONDS
        while not any(ours.data.glob("blobs/repos/*/log-summary/*")):
            if time.monotonic() > deadline:
                sys.exit("no compactor has summarized the log")
            time.sleep(0.1)

        with trial.measure(ours, "gc"):
            ours.command("gc", _NAME)
    if trial.costs["gc"].amount > _SLOWDOWN_MAX * short_log_seconds:
        sys.exit(f"gc took {trial.costs['gc']}, and only {short_log_seconds:.1f} s with a short log")


async def _write_log(data: Path, real_tip: bytes, pushes: int, runtime: Runtime) -> None:
    """Fast-forward a branch so many times, and end at a commit that is stored."""
    async with open_log(data, runtime) as log:
        refcas = RefCasService(log, FolderStore(data / "blobs", runtime.threads), runtime)
        repository_id = await refcas.resolve(_NAME)
        state = await refcas.load(repository_id)
        tip = b""
        for first in range(1, pushes + 1, _PUSHES_PER_COMMIT):
            commit = change_commit(state, pb.Transaction(), "agent", runtime)
            del commit.transactions[:]
            for number in range(first, min(first + _PUSHES_PER_COMMIT, pushes + 1)):
                new = real_tip if number == pushes else os.urandom(len(real_tip))
                update = pb.RefUpdate(name=b"refs/heads/agent", expected=tip, new=new, fast_forward=True)
                commit.transactions.add(updates=[update])
                tip = new
            verdict = await refcas.commit(repository_id, commit)
            if any(outcome.refusal for outcome in verdict.outcomes):
                sys.exit(f"a push was refused: {verdict}")
            state.version = verdict.outcomes[-1].version  # The next Commit is built on it.
            if number % _PUSHES_PER_SEGMENT == 0 or number == pushes:
                await refcas.archive()
