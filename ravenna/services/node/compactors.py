"""A node's worker processes: those that always run, and one for each call of the Maintenance service."""

import asyncio
import json
import logging
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from google.protobuf.json_format import ParseDict

from ravenna import errors
from ravenna.access import Caller
from ravenna.concurrency.child_process import child_process
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import DeadlineExceeded, NotFound, Unavailable
from ravenna.git.process import python_command
from ravenna.limits import MIB
from ravenna.proto import api_pb2 as api
from ravenna.refcas.catalog import check_name
from ravenna.refcas.interface import RefCas
from ravenna.replica.api.settings import check_seconds
from ravenna.runtime import Runtime, stay_cancelled
from ravenna.services.node.compactor_config import CompactorConfig

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0
_RESULT_BYTES_MAX = 16 * MIB


class CompactorPool:
    def __init__(
        self,
        orders: CompactorConfig,
        scratch: Path,
        refcas: RefCas,
        tidy_caches: Callable[[str], Awaitable[list[str]]],
        runtime: Runtime,
    ) -> None:
        """`tidy_caches` gets the id of each repository that a call has collected, and returns problems."""
        self._orders = orders
        self._scratch = scratch
        self._refcas = refcas
        self._tidy_caches = tidy_caches
        self._runtime = runtime
        self._limits = runtime.limits
        self._jobs = FairSemaphore(
            self._limits.compactor.maintenance_jobs_max, self._limits.cluster.rpc_seconds, "maintenance"
        )

    async def keep_one_running(self) -> None:
        while True:
            try:
                async with aclosing(self._run(self._orders)) as updates:
                    async for _ in updates:
                        pass
            except Exception as error:
                stay_cancelled()
                self._runtime.metrics.worker_restarts.inc()
                log.error("restarting a worker", extra={"cause": str(error)})
            await asyncio.sleep(_RESTART_SECONDS)

    def compact(self, caller: Caller, request: api.CompactRequest) -> AsyncGenerator[api.Progress, None]:
        return self._job(caller, request.name, replace(self._orders, job="compact"))

    def collect_garbage(
        self, caller: Caller, request: api.CollectGarbageRequest
    ) -> AsyncGenerator[api.Progress, None]:
        retain = check_seconds(request.retain_seconds) if request.HasField("retain_seconds") else None
        return self._job(
            caller, request.name, replace(self._orders, job="gc", retain_seconds=retain, now=request.now)
        )

    def check(self, caller: Caller, request: api.CheckRequest) -> AsyncGenerator[api.Progress, None]:
        return self._job(caller, request.name, replace(self._orders, job="fsck"))

    async def _job(
        self, caller: Caller, name: str, orders: CompactorConfig
    ) -> AsyncGenerator[api.Progress, None]:
        # By the catalog alone, so that fsck can be asked about a repository that does not load.
        if not (repository_id := await self._refcas.resolve(check_name(name))):
            raise NotFound(f"repository {name} does not exist")
        log.info("maintenance", extra={"repository": name, "job": orders.job, "actor": caller.name})
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._limits.compactor.job_seconds_max
        async with (
            self._jobs.hold(),
            aclosing(self._run(replace(orders, repository_id=repository_id))) as updates,
        ):
            async for progress in updates:
                if loop.time() > deadline:
                    raise DeadlineExceeded(
                        f"the job took over the limit of {self._limits.compactor.job_seconds_max:g} s"
                    )
                if progress.HasField("result") and orders.job == "gc":
                    untidy = await self._tidy_caches(repository_id)
                    if orders.retain_seconds == 0 and orders.now:
                        progress.result.problems.extend(untidy)
                for problem in progress.result.problems[:1]:
                    log.error("maintenance found problems", extra={"repository": name, "cause": problem})
                yield progress

    async def _run(self, orders: CompactorConfig) -> AsyncGenerator[api.Progress, None]:
        """Ends after a result. While the worker is silent, it repeats the last progress."""
        progress = api.Progress(stage="starting")
        scratch, silent_seconds = self._scratch / self._runtime.new_id(), 0.0
        try:
            async with child_process(
                *python_command("ravenna.services.node.compactor_process"),
                shared_stderr=True,
                line_bytes_max=_RESULT_BYTES_MAX,
            ) as process:
                process.write(replace(orders, scratch=str(scratch)).encode())
                while not progress.HasField("result"):
                    yield progress
                    try:
                        async with asyncio.timeout(self._limits.http.keepalive_seconds):
                            line = await process.stdout.readline()
                    except TimeoutError:
                        silent_seconds += self._limits.http.keepalive_seconds
                        if silent_seconds >= self._limits.compactor.worker_silence_seconds:
                            raise Unavailable("the worker stalled, and was ended; nothing is lost") from None
                        continue
                    silent_seconds = 0
                    if not line.endswith(b"\n"):
                        raise Unavailable(
                            f"the worker died with status {await process.wait()}; nothing is lost"
                        )
                    message = json.loads(line)
                    for counter, amount in message.get("counts", {}).items():
                        self._runtime.metrics.of_workers[counter].inc(amount)
                    if "error" in message:
                        raise errors.from_code(*message["error"])
                    if "progress" in message:
                        progress = ParseDict(message["progress"], api.Progress())
        finally:
            self._runtime.tasks.spawn(self._remove(scratch))
        yield progress

    async def _remove(self, scratch: Path) -> None:
        await self._runtime.threads.run(shutil.rmtree, scratch, True)
