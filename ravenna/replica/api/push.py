"""A push from git: read its body, run it through the pipeline, land what is to land, and report."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from msgspec.structs import replace

from ravenna.access import Caller, rights
from ravenna.concurrency.budget import Budget
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable
from ravenna.git import pktline, receive, refnames
from ravenna.git.receive import PushRequest
from ravenna.replica.interface import Body, Reply
from ravenna.replica.land.batch import Landing
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import CONFLICT
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import quotas
from ravenna.replica.write.authorize import Updates, authorize
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.parse import PushReader
from ravenna.replica.write.pipeline import NeedsHelper, Pipeline, WriteResult
from ravenna.replica.write.report import report
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of
from ravenna.runtime import Runtime


class PushHandler:
    """Answers the pushes to all of a replica's repositories."""

    def __init__(
        self,
        registry: Registry,
        pipeline: Pipeline,
        queues: LandingQueues,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._registry = registry
        self._pipeline = pipeline
        self._queues = queues
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits

    async def receive(self, caller: Caller, name: str, body: Body) -> Reply:
        reader = PushReader(body, self._buffered_bytes, self._limits)
        try:
            try:
                push = await reader.read_commands()
            except (InvalidArgument, LimitExceeded, Unavailable) as error:
                await reader.drain()
                if not reader.capabilities.sideband:
                    raise
                return receive.fatal(str(error))
            if not push.commands:  # Git's probe before a large push
                return b""
            try:
                pack = await reader.read_pack_start(push.commands)
                mark = Provenance(origin_of(caller, push.options, self._runtime.now_ms()))
                format, atomic = push.capabilities.format, push.capabilities.atomic
                request = WriteRequest(caller, name, format, push.commands, atomic, pack, mark)
                return await self._receive_pack(push, request, reader)
            except RavennaError as error:
                await reader.drain()
                failed = WriteResult(Updates(push.commands, atomic=False), error=error)
                return report(push, failed, (), caller, name, self._runtime.metrics)
        finally:
            reader.release()

    async def _receive_pack(self, push: PushRequest, request: WriteRequest, reader: PushReader) -> Reply:
        """The request's pack is only the start of it, if that is large."""
        start = request.pack if isinstance(request.pack, bytes) else b""
        is_large = len(start) > self._limits.check.memory_pack_bytes_max
        repository = self._registry.last_seen(request.name)
        room = quotas.NO_QUOTA
        if is_large or not repository or quotas.any_apply(request.caller, repository.state):
            # A push that is refused anyway counts against no quota, and its pack need not be read.
            repository = await self._pipeline.open(request)
            updates = authorize(request, repository.state)
            if not (updates.allowed or updates.landings):
                await reader.drain()
                return self._report(push, request, WriteResult(updates))
            quotas.count_push(request.caller, repository)
            room = quotas.room_for(request.caller, repository.state)
            room.check(len(start))
        if not is_large:
            try:
                return await self._write_and_land(push, request)
            except NeedsHelper:
                pass
        spool = self._pipeline.new_spool()
        try:
            await spool.fill(start, reader.body, room.check)
        except BaseException:
            spool.close()
            raise
        work = self._runtime.tasks.spawn(self._write_and_land(push, replace(request, pack=spool.path)))
        work.add_done_callback(lambda _: spool.close())
        return self._keep_alive(work, push.capabilities.sideband)

    async def _keep_alive(self, work: asyncio.Task[bytes], sideband: bool) -> AsyncGenerator[bytes, None]:
        """The answer to a push that takes long. If the client leaves, the work stops."""
        try:
            while not (await asyncio.wait([work], timeout=self._limits.http.keepalive_seconds))[0]:
                if sideband:
                    yield pktline.KEEPALIVE
            yield work.result()
        finally:
            work.cancel()

    async def _write_and_land(self, push: PushRequest, request: WriteRequest) -> bytes:
        """Raises `NeedsHelper`, before anything is written."""
        result = await self._pipeline.run(request)
        updates = result.updates
        if result.error or not updates.landings:
            return self._report(push, request, result)
        is_stored = any(command.new for command in updates.allowed)
        objects = replace(request, commands=(), pack=None if is_stored else request.pack)
        return await self._land(push, objects, updates)

    async def _land(self, push: PushRequest, objects: WriteRequest, updates: Updates) -> bytes:
        """The push's other refs are done, whatever becomes of its landings."""
        try:
            repository = await self._registry.get(objects.caller, objects.name, rights.Permission.WRITE)
            admitted = await self._pipeline.write(objects, repository)
            admitted.raise_refusal()
            # The objects stay in memory for as long as the landings wait.
            hold = self._buffered_bytes.hold(admitted.unstored.content_bytes if admitted.unstored else 0)
        except RavennaError as error:
            return self._report(push, objects, WriteResult(replace(updates, allowed=()), error=error))
        with hold:
            return await self._land_each(push, objects, updates, repository, admitted.unstored)

    async def _land_each(
        self,
        push: PushRequest,
        objects: WriteRequest,
        updates: Updates,
        repository: Repository,
        unstored: CheckedPack | None,
    ) -> bytes:
        refusals = dict(updates.refusals)
        messages: list[str] = []
        for name, _, head in updates.landings:
            branch = refnames.landed_on(name)
            landing = Landing(head, unstored, objects.mark, objects.name)
            try:
                landed = await self._queues.land(repository, branch, landing)
            except RavennaError as error:
                refusals[name] = str(error)
                continue
            messages += landed.words(branch)
            if landed.outcome == CONFLICT:
                refusals[name] = "conflict: rebase onto the branch, and push again"
        return self._report(push, objects, WriteResult(replace(updates, refusals=refusals)), messages)

    def _report(
        self, push: PushRequest, request: WriteRequest, result: WriteResult, messages: Sequence[str] = ()
    ) -> bytes:
        return report(push, result, messages, request.caller, request.name, self._runtime.metrics)
