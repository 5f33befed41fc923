"""A node's compactor processes: those that always run, and one for each call of the Maintenance service.

Any compactor can resume the work of another from any step, so one that dies or stalls is simply replaced.
`compactor_process.py` is their main program.
"""

import asyncio
import logging
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from ravenna.access import Caller
from ravenna.compaction.purge_target import check_object_text
from ravenna.concurrency import messages
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.concurrency.supervisor import supervise
from ravenna.errors import DeadlineExceeded, NotFound, Unavailable
from ravenna.proto import api_pb2 as api
from ravenna.refcas.catalog import check_name
from ravenna.refcas.interface import RefCas
from ravenna.replica.api.settings import check_seconds
from ravenna.runtime import Runtime
from ravenna.services.node.compactor_config import CompactorConfig, CounterIncrements
from ravenna.units import MIB

log = logging.getLogger(__name__)

_MAIN_MODULE = "ravenna.services.node.compactor_process"
_RESTART_PAUSE_SECONDS = 1.0
_MESSAGE_BYTES_MAX = 16 * MIB


class CompactorPool:
    """Starts a node's compactor processes, and implements the Maintenance service with them.

    Each process gets a directory of its own under `scratch`. `tidy_caches` is called with the id of each
    repository that a call has collected. It has the replicas drop the garbage, and returns any problems.
    `make_room` is called before each collection, in case the disk is full.
    """

    def __init__(
        self,
        config: CompactorConfig,
        scratch: Path,
        refcas: RefCas,
        tidy_caches: Callable[[str], Awaitable[list[str]]],
        make_room: Callable[[], Awaitable[None]],
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._scratch = scratch
        self._refcas = refcas
        self._tidy_caches = tidy_caches
        self._make_room = make_room
        self._runtime = runtime
        self._limits = runtime.limits
        self._job_slots = FairSemaphore(
            self._limits.compactor.maintenance_jobs_max, self._limits.cluster.rpc_seconds, "maintenance"
        )

    async def keep_one_running(self) -> None:
        """Run a compactor that finds its own work, and replace it whenever it ends, until cancelled."""

        async def run_compactor() -> dict[str, object]:
            async with aclosing(self._run_process(self._config)) as updates:
                async for _ in updates:
                    pass
            raise AssertionError("a compactor with no job has no result")

        await supervise(
            run_compactor,
            event="restarting a compactor",
            restarts=self._runtime.metrics.worker_restarts,
            pause_seconds=_RESTART_PAUSE_SECONDS,
        )

    def compact(self, caller: Caller, request: api.CompactRequest) -> AsyncGenerator[api.Progress, None]:
        """Merge a repository's packs now. The last progress holds the result."""
        return self._run_job(caller, request.name, replace(self._config, job="compact"))

    def collect_garbage(
        self, caller: Caller, request: api.CollectGarbageRequest
    ) -> AsyncGenerator[api.Progress, None]:
        """Collect a repository's garbage now. The last progress holds the result."""
        retain_seconds = check_seconds(request.retain_seconds) if request.HasField("retain_seconds") else None
        config = replace(self._config, job="gc", retain_seconds=retain_seconds, now=request.now)
        return self._run_job(caller, request.name, config)

    def purge(self, caller: Caller, request: api.PurgeRequest) -> AsyncGenerator[api.Progress, None]:
        """Erase one object of a repository, or plan that. The last progress holds the result."""
        check_object_text(request.object)
        config = replace(
            self._config,
            job="purge",
            purged_object=request.object,
            dry_run=request.dry_run,
            actor=caller.name,
        )
        return self._run_job(caller, request.name, config)

    def check(self, caller: Caller, request: api.CheckRequest) -> AsyncGenerator[api.Progress, None]:
        """Run fsck on a repository. The last progress holds the result."""
        return self._run_job(caller, request.name, replace(self._config, job="fsck"))

    def backup(self, caller: Caller, request: api.BackupRequest) -> AsyncGenerator[api.Progress, None]:
        """Bring a backup of the installation up to date. The last progress holds the result."""
        config = replace(self._config, job="backup", destination=request.destination, recheck=request.recheck)
        return self._run_job(caller, "", config)

    async def _run_job(
        self, caller: Caller, name: str, config: CompactorConfig
    ) -> AsyncGenerator[api.Progress, None]:
        """Run one call's job on the named repository, in a process of its own, and yield its progress."""
        if config.job != "backup":  # That one is of all repositories.
            # By the catalog alone, so that fsck can be asked about a repository that does not load.
            repository_id = await self._refcas.resolve(check_name(name))
            if not repository_id:
                raise NotFound(f"repository {name} does not exist")
            config = replace(config, repository_id=repository_id)
        log.info("maintenance", extra={"repository": name, "job": config.job, "actor": caller.name})

        if config.job in ("gc", "purge"):
            await self._make_room()

        loop = asyncio.get_running_loop()
        seconds_max = self._limits.compactor.job_seconds_max
        deadline = loop.time() + seconds_max
        async with self._job_slots.hold(), aclosing(self._run_process(config)) as updates:
            async for progress in updates:
                if loop.time() > deadline:
                    raise DeadlineExceeded(f"the job took over the limit of {seconds_max:g} s")
                if progress.HasField("result") and config.job == "gc":
                    cache_problems = await self._tidy_caches(config.repository_id)
                    # Garbage in a cache is a problem only for a caller who asked to erase it all at once.
                    if config.retain_seconds == 0 and config.now:
                        progress.result.problems.extend(cache_problems)
                # A purge that a ref stands in the way of is the caller's business, and no fault.
                if progress.result.problems and not progress.result.purge.refs:
                    cause = progress.result.problems[0]
                    log.error("maintenance found problems", extra={"repository": name, "cause": cause})
                yield progress

    async def _run_process(self, config: CompactorConfig) -> AsyncGenerator[api.Progress, None]:
        """Run one compactor process, and yield its progress. The result comes once the process has ended.

        The latest progress is repeated after each message and during silence, which keeps a client's stream
        alive. Raises the compactor's own error, or `Unavailable` if it dies or stalls.
        """
        scratch = self._scratch / self._runtime.new_id()
        # The identity is copied to leave out the TLS contexts that it caches, which cannot be pickled.
        config = replace(config, scratch=str(scratch), identity=replace(config.identity))
        keepalive_seconds = self._limits.http.keepalive_seconds
        progress = api.Progress(stage="starting")
        silent_seconds = 0.0
        try:
            async with messages.python_child(
                _MAIN_MODULE, config, shared_stderr=True, message_bytes_max=_MESSAGE_BYTES_MAX
            ) as compactor:
                while not progress.HasField("result"):
                    yield progress
                    try:
                        message = await compactor.receive(keepalive_seconds)
                    except TimeoutError:
                        silent_seconds += keepalive_seconds
                        if silent_seconds >= self._limits.compactor.compactor_silence_seconds:
                            raise Unavailable(
                                "the compactor stalled, and was ended; nothing is lost"
                            ) from None
                        continue
                    except messages.ChildExited:
                        status = await compactor.process.wait()
                        raise Unavailable(
                            f"the compactor died with status {status}; nothing is lost"
                        ) from None
                    silent_seconds = 0
                    match message:
                        case messages.Report(CounterIncrements(by_name)):
                            for name, amount in by_name.items():
                                self._runtime.metrics.compactor_counters[name].inc(amount)
                        case messages.Report(latest_progress):
                            progress = latest_progress
                        case messages.Result(result):
                            progress = api.Progress(stage="done", result=result)
        finally:
            self._runtime.tasks.spawn(self._remove_scratch(scratch))
        yield progress

    async def _remove_scratch(self, scratch: Path) -> None:
        await self._runtime.threads.run(lambda: shutil.rmtree(scratch, ignore_errors=True))
