"""The main program of a worker process. It lives only as long as its stdin is open."""

import asyncio
import json
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import uvloop
from google.protobuf.json_format import MessageToDict

from ravenna.blob import open_store
from ravenna.compaction import requests
from ravenna.compaction.compactor import work_for_ever
from ravenna.compaction.target import JobResources, MaintainedRepository
from ravenna.errors import RavennaError
from ravenna.git.process import GitProcess
from ravenna.packs.helper import HelperProcesses
from ravenna.packs.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.fsck import Fsck
from ravenna.refcas.state import State
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.cluster.heartbeats import RemoteDirectory
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.membership import Membership
from ravenna.services.cluster.placement import REFCAS
from ravenna.services.cluster.refcas_router import RoutedRefCas
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.heap import share_one_heap
from ravenna.services.node.logs import structured_logs

_THREADS = 12
_NICENESS = 5
_REPORT_SECONDS = 0.25
_REPORTS_PER_SIGN = 4


class _Reporter:
    """Tells the node of the latest progress, and of what has been counted since the last time."""

    def __init__(self, runtime: Runtime) -> None:
        self._counters = runtime.metrics.of_workers
        self._sent = dict.fromkeys(self._counters, 0.0)
        self._progress: api.Progress | None = None
        self._stage = ""

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._progress = api.Progress(stage=stage, done=done, total=total)
        if stage != self._stage:
            self._stage = stage
            self.flush()

    def flush(self) -> None:
        totals = {
            name: next(iter(counter.collect())).samples[0].value for name, counter in self._counters.items()
        }
        if totals != self._sent:
            self.send(counts={name: total - self._sent[name] for name, total in totals.items()})
            self._sent = totals
        if self._progress:
            self.send(progress=MessageToDict(self._progress))
            self._progress = None

    async def keep_flushing(self) -> None:
        while True:
            self.send()  # A sign of life.
            for _ in range(_REPORTS_PER_SIGN):
                await asyncio.sleep(_REPORT_SECONDS)
                self.flush()

    def send(self, **message: object) -> None:
        print(json.dumps(message), flush=True)


async def _run(orders: CompactorConfig, threads: ThreadPool) -> None:
    # Packing a large repository is silent for long, and there is no client here to give up on.
    seconds = orders.limits.compactor.job_seconds_max
    limits = orders.limits.replace(subprocess_idle_seconds=seconds, slot_wait_seconds=seconds)
    runtime = Runtime(threads, limits)
    report = _Reporter(runtime)
    runtime.tasks.spawn(report.keep_flushing())
    try:
        async with open_store(orders.blob_url, runtime) as blobs, _membership(orders, runtime) as membership:
            git = await GitProcess.find(limits, own_groups=False)
            refcas = RoutedRefCas(membership, None, runtime)
            helpers = HelperProcesses(limits, own_groups=False)
            tools = JobResources(
                runtime, refcas, blobs, git, helpers, Path(orders.scratch), membership.node_times_ms
            )
            if not orders.job:
                await work_for_ever(tools)
            result = await _job(orders, tools, report)
            report.flush()
            report.send(progress=MessageToDict(api.Progress(stage="done", result=result)))
    except RavennaError as error:
        report.flush()
        report.send(error=[error.code, str(error)])
    finally:
        await runtime.tasks.cancel()


@asynccontextmanager
async def _membership(orders: CompactorConfig, runtime: Runtime) -> AsyncIterator[Membership]:
    """It learns of the other nodes from its own, and calls them itself."""

    def connect(member: pb.Member) -> Link:
        if member.address == orders.node:
            return Link(orders.node_here, orders.identity, None, runtime)
        return Link(
            member.address, orders.identity, orders.tls.for_channel() if orders.tls else None, runtime
        )

    own = connect(pb.Member(address=orders.node))
    membership = Membership(RemoteDirectory(own, runtime), pb.Member, [REFCAS], connect, runtime)
    try:
        await own.wait_until_up(runtime.limits.cluster.start_wait_seconds)
        await membership.refresh()
        runtime.tasks.spawn(membership.keep_fresh())
        yield membership
    finally:
        await asyncio.gather(membership.close(), own.close())


async def _job(orders: CompactorConfig, tools: JobResources, report: _Reporter) -> api.MaintenanceResult:
    if orders.job == "fsck":
        fsck = Fsck(orders.repository_id, tools.refcas, tools.blobs, tools.helpers, tools.runtime, report)
        state, problems = await fsck.run(tools.scratch)
        return _result(state, state, problems) if state else api.MaintenanceResult(problems=problems)
    target, problems = MaintainedRepository(orders.repository_id, tools), []
    await target.refresh()
    before = target.state.copy()
    if orders.job == "compact":
        problems = await requests.compact(target, report)
    else:
        problems = await requests.collect_now(target, orders.retain_seconds, orders.now, report)
    return _result(before, target.state, problems)


def _result(before: State, after: State, problems: list[str]) -> api.MaintenanceResult:
    return api.MaintenanceResult(
        packs_before=len(before.packs),
        bytes_before=sum(map(stored_bytes, before.packs.values())),
        packs=len(after.packs),
        bytes=sum(map(stored_bytes, after.packs.values())),
        objects=sum(pack.objects for pack in after.packs.values()),
        version=after.version,
        problems=problems,
    )


def _die_with_node() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.killpg(os.getpid(), signal.SIGKILL)  # The node made this process the leader of its group.


def main() -> None:
    share_one_heap()
    orders = CompactorConfig.decode(sys.stdin.buffer.readline())
    threading.Thread(target=_die_with_node, daemon=True).start()
    os.nice(_NICENESS)
    sys.setswitchinterval(0.001)
    with structured_logs([orders.identity.key_pem]), closing(ThreadPool(_THREADS, "work")) as threads:
        uvloop.run(_run(orders, threads))


if __name__ == "__main__":
    main()
