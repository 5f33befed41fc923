"""The main program of a compactor process, which `compactors.py` starts.

A compactor opens the blob store itself, and reaches Ref-CAS over links, as any node does. Its runs of git and
its helpers stay in its process group, so that one signal ends them all: the node sends that to a compactor
that has stalled, and the compactor sends it to itself once the node has gone.
"""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

import uvloop
from prometheus_client import Counter

from ravenna.blob import folder_of, open_store
from ravenna.compaction import commands
from ravenna.compaction.compactor import run_compactor
from ravenna.compaction.purge_command import purge_now
from ravenna.compaction.repository import JobResources, MaintainedRepository
from ravenna.concurrency import messages
from ravenna.errors import RavennaError, from_code
from ravenna.git.process import GitProcess
from ravenna.packs.helper import HelperProcesses
from ravenna.packs.store.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.recovery.fsck import Fsck
from ravenna.refcas.state import State
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.cluster.caches import scrub_all
from ravenna.services.cluster.heartbeats import RemoteDirectory
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.membership import Membership
from ravenna.services.cluster.placement import REFCAS, REPLICA
from ravenna.services.cluster.refcas_router import RoutedRefCas
from ravenna.services.node import live_copy
from ravenna.services.node.backups import write_backup
from ravenna.services.node.compactor_config import CompactorConfig, CounterIncrements
from ravenna.services.node.folder_check import ask_for_findings
from ravenna.services.node.heap import share_one_heap
from ravenna.services.node.logs import structured_logs

_THREADS = 12
_NICENESS = 5  # The node's requests come first.
_REPORT_SECONDS = 0.25
_REPORTS_PER_HEARTBEAT = 4


class _Reporter:
    """The progress callback of a job, which passes progress and counters on to the node now and then."""

    def __init__(self, runtime: Runtime) -> None:
        self._counters = runtime.metrics.compactor_counters
        self._reported_totals = dict.fromkeys(self._counters, 0.0)
        self._unreported_progress: api.Progress | None = None
        self._stage = ""

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._unreported_progress = api.Progress(stage=stage, done=done, total=total)
        if stage != self._stage:  # Each stage is reported, however short it is.
            self._stage = stage
            self.flush()

    def flush(self) -> None:
        """Send the latest progress, and what has been counted since the last time."""
        totals = {name: _value_of(counter) for name, counter in self._counters.items()}
        if totals != self._reported_totals:
            increments = {name: total - self._reported_totals[name] for name, total in totals.items()}
            messages.send_to_parent(messages.Report(CounterIncrements(increments)))
            self._reported_totals = totals
        if self._unreported_progress:
            messages.send_to_parent(messages.Report(self._unreported_progress))
            self._unreported_progress = None

    async def keep_flushing(self) -> None:
        """Flush and send heartbeats until cancelled. If the event loop stalls, so do the heartbeats."""
        while True:
            messages.send_to_parent(messages.Heartbeat())
            for _ in range(_REPORTS_PER_HEARTBEAT):
                await asyncio.sleep(_REPORT_SECONDS)
                self.flush()


def _value_of(counter: Counter) -> float:
    metric = next(iter(counter.collect()))
    return metric.samples[0].value


async def _run(config: CompactorConfig, threads: ThreadPool, wait_for_logs: Callable[[], None]) -> None:
    """Do the job and send its result or failure. With no job, find work for ever."""
    # Packing a large repository is silent for long, and there is no client here to give up on.
    job_seconds_max = config.limits.compactor.job_seconds_max
    limits = config.limits.replace(subprocess_idle_seconds=job_seconds_max, slot_wait_seconds=job_seconds_max)
    runtime = Runtime(threads, limits)
    report = _Reporter(runtime)
    runtime.tasks.spawn(report.keep_flushing())

    async def send_last(message: messages.Result | messages.Failure) -> None:
        # The node ends this process on that message, so the counters and the log's lines go first.
        report.flush()
        await threads.run(wait_for_logs)
        messages.send_to_parent(message)

    try:
        async with open_store(config.blob_url, runtime) as blobs, _membership(config, runtime) as membership:
            git = await GitProcess.find(limits, own_groups=False)
            refcas = RoutedRefCas(membership, None, runtime)
            helpers = HelperProcesses(limits, own_groups=False)
            resources = JobResources(
                runtime,
                refcas,
                blobs,
                git,
                helpers,
                Path(config.scratch),
                membership.node_times_ms,
                partial(_scrub_caches, config, runtime),
                folder_of(config.blob_url),
            )
            if not config.job:
                await run_compactor(resources)
            await send_last(messages.Result(await _run_job(config, resources, membership, report)))
    except RavennaError as error:
        # Only the code and the text, since a subclass with other arguments does not survive pickling.
        await send_last(messages.Failure(from_code(error.code, str(error))))
    finally:
        await runtime.tasks.cancel()


@asynccontextmanager
async def _membership(
    config: CompactorConfig, runtime: Runtime, role: str = REFCAS
) -> AsyncIterator[Membership]:
    """Keep a view of the cluster, with links to the nodes that have a role.

    The compactor learns of other nodes from its own, and calls them itself.
    """

    def connect(member: pb.Member) -> Link:
        if member.address == config.node_address:
            return Link(config.node_local_address, config.identity, None, runtime)
        credentials = config.tls.for_channel() if config.tls else None
        return Link(member.address, config.identity, credentials, runtime)

    own_node = connect(pb.Member(address=config.node_address))
    # A compactor is no member itself, so its heartbeat is an empty record.
    membership = Membership(RemoteDirectory(own_node, runtime), pb.Member, [role], connect, runtime)
    heartbeats = None
    try:
        await own_node.wait_until_up(runtime.limits.cluster.start_wait_seconds)
        await membership.refresh()
        heartbeats = runtime.tasks.spawn(membership.send_heartbeats())
        yield membership
    finally:
        if heartbeats:
            heartbeats.cancel()
        await asyncio.gather(membership.close(), own_node.close())


async def _scrub_caches(
    config: CompactorConfig, runtime: Runtime, repository_id: str, version: int
) -> list[str]:
    """Scrub every replica's caches. Purges are rare, so the links to them are opened only for this."""
    async with _membership(config, runtime, REPLICA) as membership:
        return await scrub_all(membership, runtime.limits, repository_id, version)


async def _run_job(
    config: CompactorConfig, resources: JobResources, membership: Membership, report: _Reporter
) -> api.MaintenanceResult:
    if config.job == "backup":
        return await write_backup(config, resources, membership, report)
    if config.job == "fsck":
        fsck = Fsck(
            config.repository_id,
            resources.refcas,
            resources.blobs,
            resources.helpers,
            resources.runtime,
            report,
        )
        state, problems = await fsck.run(resources.scratch)
        findings = await ask_for_findings(membership)
        if findings.has_damaged_log:
            problems.append(live_copy.DAMAGED_LOG)
        if not state:  # The repository does not load.
            return api.MaintenanceResult(problems=problems)
        return _result(state, state, problems)

    repository = MaintainedRepository(config.repository_id, resources)
    await repository.refresh()
    before = repository.state.copy()
    if config.job == "purge":
        purge, problems = await purge_now(
            repository, config.purged_object, config.dry_run, config.actor, report
        )
        result = _result(before, repository.state, problems)
        result.purge.CopyFrom(purge)
        return result
    if config.job == "compact":
        problems = await commands.compact(repository, report)
    else:
        problems = await commands.collect_now(repository, config.retain_seconds, config.now, report)
    return _result(before, repository.state, problems)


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


def _kill_own_group() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)  # The node made this process the leader of its group.


def main() -> None:
    """Run a compactor, as the node's first message says."""
    share_one_heap()
    config: CompactorConfig = messages.receive_from_parent()
    messages.on_parent_exit(_kill_own_group)
    os.nice(_NICENESS)
    sys.setswitchinterval(0.001)  # Threads take turns at the interpreter more often than the usual 5 ms.
    with (
        structured_logs([config.identity.key_pem]) as wait_for_logs,
        closing(ThreadPool(_THREADS, "work")) as threads,
    ):
        uvloop.run(_run(config, threads, wait_for_logs))


if __name__ == "__main__":
    main()
