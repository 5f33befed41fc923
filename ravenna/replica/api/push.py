"""A push from git: read its body, run it through the write pipeline, land what is to land, and report.

The body holds the commands (an old and a new oid for each ref), any push options, and then a pack. The
methods of `PushHandler` are in the order in which a push passes them:

1. `receive` reads the commands, and as much of the pack as may be checked in memory.
2. `_receive_pack` applies quotas, and writes a large pack to a file.
3. `_write_and_land` hands the push to `write/pipeline.py`, which authorizes, checks and commits it.
   An ordinary push ends here, with its report.
4. `_land` and `_land_each` queue the commands for `refs/land/BRANCH`, which move no ref of that name.
5. `_follow_entries` waits for those that have joined a merge queue, and shows their progress.

Two habits of git shape the handling of errors. It reads the response only once it has sent everything, so the
rest of the body is drained before a refusal. And it shows its user the reasons in a report, but not the body
of an HTTP error, so an error becomes a report wherever that is possible.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from ravenna.access import Caller, rights
from ravenna.concurrency.budget import Budget
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable, show
from ravenna.git import pktline, receive, refnames
from ravenna.git.receive import PushRequest
from ravenna.proto import records_pb2 as pb
from ravenna.replica.interface import Body, Reply
from ravenna.replica.land.conflicts.explainer import ConflictExplainer
from ravenna.replica.land.lander import Landing
from ravenna.replica.land.merge_queue.progress import result_lines
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import CONFLICT, QUEUED
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import quotas
from ravenna.replica.write.authorize import Updates, authorize
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.many_refs import INLINE_REFS_MAX, authorize_in_thread
from ravenna.replica.write.parse import PushReader
from ravenna.replica.write.pipeline import NeedsSpool, Pipeline, WriteResult
from ravenna.replica.write.report import encode_statuses, report
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of
from ravenna.runtime import Runtime

_CONFLICT_REFUSAL = "conflict: rebase onto the branch, and push again"


class PushHandler:
    """Handles the pushes to all of a replica's repositories.

    Its methods pass two descriptions of a push along. `push` is what git sent, which decides the form of
    the report. `request` is what the pipeline is asked to write.
    """

    def __init__(
        self,
        registry: Registry,
        pipeline: Pipeline,
        queues: LandingQueues,
        merge_queues: MergeQueues,
        explainer: ConflictExplainer,
        buffered_bytes: Budget,
        runtime: Runtime,
    ) -> None:
        self._registry = registry
        self._pipeline = pipeline
        self._queues = queues
        self._merge_queues = merge_queues
        self._explainer = explainer
        self._buffered_bytes = buffered_bytes
        self._runtime = runtime
        self._limits = runtime.limits

    async def receive(self, caller: Caller, name: str, body: Body) -> Reply:
        """Carry out a push to the repository of this name, and return the response for git.

        For a small push that is the finished report. For a large one it is a stream that ends with it.
        """
        reader = PushReader(body, self._buffered_bytes, self._limits)
        try:
            try:
                push = await reader.read_commands()
            except (InvalidArgument, LimitExceeded, Unavailable) as error:
                # With no commands there can be no report. The side band can still carry the reason.
                await reader.drain()
                if not reader.capabilities.sideband:
                    raise
                return receive.encode_fatal_error(str(error))
            if not push.commands:  # Before a large push, git probes the server with an empty one.
                return b""

            try:
                pack_start = await reader.read_pack_start(push.commands)
                # Who pushed, when, and with which options. It goes into the log.
                provenance = Provenance(origin_of(caller, push.options, self._runtime.now_ms()))
                format = push.capabilities.format
                atomic = push.capabilities.atomic
                request = WriteRequest(caller, name, format, push.commands, atomic, pack_start, provenance)
                return await self._receive_pack(push, request, reader)
            except RavennaError as error:
                # The report gives this error as the reason for every ref.
                await reader.drain()
                failed = WriteResult(Updates(push.commands, atomic=False), error=error)
                return report(push, failed, (), caller, name, self._runtime.metrics)
        finally:
            reader.release()

    async def _receive_pack(self, push: PushRequest, request: WriteRequest, reader: PushReader) -> Reply:
        """Apply the quotas, and write the push: from memory if its pack is small, and else from a file.

        If the pack is large, the request has only its start, and the rest is still in the reader's body.
        """
        pack_start = request.pack if isinstance(request.pack, bytes) else b""  # Deletions bring no pack.
        is_large = len(pack_start) > self._limits.check.memory_pack_bytes_max

        # The usual push is small and under no quota. It skips this early look, which costs a version check.
        repository = self._registry.last_seen(request.name)
        room = quotas.NO_QUOTA
        if is_large or not repository or quotas.any_apply(request.caller, repository.state):
            # A push that is refused anyway counts against no quota, and its pack need not be read.
            repository = await self._pipeline.open_repository(request)
            if len(request.commands) > INLINE_REFS_MAX:
                updates = await authorize_in_thread(request, repository, self._runtime)
            else:
                updates = authorize(request, repository.state)
            if updates and not updates.allowed and not updates.landings:  # If None, the pipeline judges.
                await reader.drain()
                return await self._report(push, request, WriteResult(updates))
            quotas.count_push(request.caller, repository)
            room = quotas.pack_quota_for(request.caller, repository.state)
            room.check(len(pack_start))

        if not is_large:
            try:
                return await self._write_and_land(push, request)
            except NeedsSpool:  # It is too much work to check in memory, so it goes the way of a large one.
                pass

        spool = self._pipeline.new_spool()
        try:
            await spool.fill(pack_start, reader.body, room.check)
        except BaseException:
            spool.close()
            raise
        # Checking a file takes long, so that goes on in a task, and the response starts at once.
        work = self._runtime.tasks.spawn(self._write_and_land(push, replace(request, pack=spool.path)))
        work.add_done_callback(lambda _: spool.close())
        return self._keep_alive_until_done(work, push.capabilities.sideband)

    async def _write_and_land(self, push: PushRequest, request: WriteRequest) -> Reply:
        """Commit the push's ref updates, then land its landings, and return the report.

        Raises `NeedsSpool`, before anything is written, if the pack must be checked from a file.
        """
        result = await self._pipeline.run(request)
        updates = result.updates
        if result.error or not updates.landings:
            return await self._report(push, request, result)

        # If the push has also set a ref, that has stored its pack. Otherwise the pack has not been looked at.
        is_pack_stored = any(command.new for command in updates.allowed)
        objects_request = replace(request, commands=(), pack=None if is_pack_stored else request.pack)
        return await self._land(push, objects_request, updates)

    async def _land(self, push: PushRequest, objects_request: WriteRequest, updates: Updates) -> Reply:
        """Check the objects that the push's landings need, land them, and return the report.

        `objects_request` has no commands. The pipeline checks the pack of such a request, and keeps a small
        one in memory, so that a landing that conflicts stores nothing. The push's other refs are done by
        now, whatever becomes of its landings.
        """
        try:
            rights.check_landing_options(objects_request.caller, push.options)
            repository = await self._registry.get(
                objects_request.caller, objects_request.name, rights.Permission.WRITE
            )
            checked = await self._pipeline.write(objects_request, repository)
            checked.raise_refusal()
            # The objects stay in memory for as long as the landings wait.
            unstored = checked.unstored
            reservation = self._buffered_bytes.reserve(unstored.content_bytes if unstored else 0)
        except RavennaError as error:
            # The error is reported for the updates that are still open, which must be the landings alone.
            only_landings = replace(updates, allowed=())
            return await self._report(push, objects_request, WriteResult(only_landings, error=error))
        with reservation:
            return await self._land_each(push, objects_request, updates, repository, unstored)

    async def _land_each(
        self,
        push: PushRequest,
        request: WriteRequest,
        updates: Updates,
        repository: Repository,
        unstored: CheckedPack | None,
    ) -> Reply:
        """Queue the push's landings one after another, and return the report. Each may fail by itself."""
        refusals = dict(updates.refusals)
        messages: list[str] = []
        entry_ids: dict[bytes, int] = {}  # by the ref that was pushed to
        for command in updates.landings:
            branch = refnames.branch_of_landing_ref(command.name)
            landing = Landing(
                head=command.new, pushed=unstored, provenance=request.provenance, repository_name=request.name
            )
            try:
                result = await self._queues.land(repository, branch, landing)
            except RavennaError as error:
                refusals[command.name] = str(error)
                continue
            if result.outcome == QUEUED:
                entry_ids[command.name] = result.entry_id
                name = show(branch.removeprefix(refnames.BRANCHES))
                messages.append(f"Queued for {name} as entry {result.entry_id}")
                continue
            messages += result.push_messages(branch)
            if result.outcome == CONFLICT:
                refusals[command.name] = _CONFLICT_REFUSAL
        updates = replace(updates, refusals=refusals)
        if not entry_ids or receive.NOWAIT in push.options:
            return await self._report(push, request, WriteResult(updates), messages)
        # The pack is stored by now, and must not stay in memory for as long as the push waits.
        return self._follow_entries(
            push, replace(request, pack=None), updates, repository, entry_ids, messages
        )

    async def _follow_entries(
        self,
        push: PushRequest,
        request: WriteRequest,
        updates: Updates,
        repository: Repository,
        entry_ids: Mapping[bytes, int],
        messages: Sequence[str],
    ) -> AsyncGenerator[bytes, None]:
        """Yield the progress of a push's entries, and then its report. If git leaves, they stay queued."""
        loop = asyncio.get_running_loop()
        refusals = dict(updates.refusals)
        last_line = ""
        last_seconds = loop.time()
        has_sideband = push.capabilities.sideband
        if has_sideband:
            yield receive.encode_messages(push.capabilities, messages)
        final_lines = []
        for ref, entry_id in entry_ids.items():
            news = self._merge_queues.follow(repository, entry_id, self._limits.queue.entry_wait_seconds)
            try:
                async with aclosing(news):
                    async for update in news:
                        if isinstance(update, pb.QueueResult):
                            details = await self._explainer.explain_entry(
                                repository, update, request.caller.id
                            )
                            final_lines += result_lines(update, details)
                            if not update.commit:
                                refusals[ref] = update.ending.reason or _CONFLICT_REFUSAL
                        elif has_sideband and update.progress != last_line:
                            last_line = update.progress
                            yield receive.encode_messages(push.capabilities, [last_line])
                        elif (
                            has_sideband and loop.time() > last_seconds + self._limits.http.keepalive_seconds
                        ):
                            last_seconds = loop.time()
                            yield pktline.KEEPALIVE
            except RavennaError as error:
                refusals[ref] = str(error)
        yield await self._report(push, request, WriteResult(replace(updates, refusals=refusals)), final_lines)

    async def _report(
        self, push: PushRequest, request: WriteRequest, result: WriteResult, messages: Sequence[str] = ()
    ) -> bytes:
        """Encode the status of each ref. `messages` are lines that git shows after "remote:"."""
        encoded = None
        if len(push.commands) > INLINE_REFS_MAX:
            encoded = await self._runtime.threads.run(encode_statuses, push, result)
        return report(push, result, messages, request.caller, request.name, self._runtime.metrics, encoded)

    async def _keep_alive_until_done(
        self, work: asyncio.Task[Reply], sideband: bool
    ) -> AsyncGenerator[bytes, None]:
        """Yield keep-alive packets while a push is being written, and then its report.

        Only a client with a side band can take such packets. If the client leaves, the work stops.
        """
        try:
            while True:
                done, _ = await asyncio.wait([work], timeout=self._limits.http.keepalive_seconds)
                if done:
                    break
                if sideband:
                    yield pktline.KEEPALIVE
            reply = work.result()
            if isinstance(reply, bytes):
                yield reply
                return
            async with aclosing(reply):
                async for piece in reply:
                    yield piece
        finally:
            work.cancel()
