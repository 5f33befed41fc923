"""One push, from its first byte to its report."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError, Unavailable, show
from ravenna.fairness import FLOW, Hold
from ravenna.git import pktline, refnames
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.receive import Command, PushRequest
from ravenna.limits import KIB
from ravenna.replica import quotas
from ravenna.replica.commands import Plan
from ravenna.replica.connectivity import MissingLink
from ravenna.replica.intake import Examined, Spool, examine_in_memory, nothing
from ravenna.replica.interface import Body, Reply
from ravenna.replica.landing.batch import Landing
from ravenna.replica.landing.queue import Queues
from ravenna.replica.landing.result import CONFLICT
from ravenna.replica.parts import Parts
from ravenna.replica.registry import Registry
from ravenna.replica.repository import Repository
from ravenna.replica.submission import NameMoved, Submission, origin_of
from ravenna.replica.writer import Mark
from ravenna.runtime import REQUEST_ID

log = logging.getLogger(__name__)

# Git opens its request once it has 1 MiB to send. With that much of commands, it then falls silent
# for as long as packing takes.
_LONG_COMMANDS_BYTES = 512 * KIB
_UNCOUNTED_BYTES = 16 * KIB  # The bound on requests is enough for pushes this small.


class Push:
    def __init__(
        self, caller: Caller, name: str, body: Body, registry: Registry, queues: Queues, parts: Parts
    ) -> None:
        self._caller = caller
        self._name = name
        self._body = body
        self._registry = registry
        self._queues = queues
        self._parts = parts
        self._limits = parts.runtime.limits
        self._request = PushRequest(self._limits)
        self._plan: Plan
        self._submission: Submission
        self._words: list[str] = []  # for git to print
        self._buffered = Hold(parts.buffered_bytes, FLOW.get())
        self._read_bytes = 0
        self._pack_begun = False

    async def run(self) -> Reply:
        try:
            try:
                start = await self._read_commands()
            except (InvalidArgument, LimitExceeded, Unavailable) as error:
                await self._body.drain(self._may_be_packing)
                if not self._request.sideband:
                    raise
                return self._request.fatal(str(error))
            if not self._request.commands:  # Git's probe before a large push
                return b""
            self._plan = Plan(self._request.commands, self._request.atomic)
            self._submission = Submission(
                self._caller, self._name, self._plan, self._request.format, self._registry, self._parts
            )
            try:
                return await self._receive(start)
            except RavennaError as error:
                await self._body.drain(self._may_be_packing)
                return self._report(error)
        finally:
            self._buffered.release()

    @property
    def _commands(self) -> list[Command]:
        """Those that are still going ahead."""
        return self._plan.pending + self._plan.landings

    @property
    def _may_be_packing(self) -> bool:
        return self._read_bytes >= _LONG_COMMANDS_BYTES and not self._pack_begun

    async def _read(self) -> bytes:
        piece = await self._body.read(self._may_be_packing)
        self._read_bytes += len(piece)
        if self._read_bytes > _UNCOUNTED_BYTES:
            self._buffered.take(self._read_bytes - self._buffered.amount)
        return piece

    async def _read_commands(self) -> bytes:
        """Returns what has arrived of the pack."""
        while piece := await self._read():
            if (rest := self._request.feed(piece)) is not None:
                return rest
        raise InvalidArgument("protocol error: the push ends inside its commands")

    async def _receive(self, start: bytes) -> Reply:
        submission = self._submission
        repository = await submission.begin()
        if not any(command.new for command in self._commands):
            await self._body.drain(self._may_be_packing)
            submission.guessed = False  # Nothing is taken from the repository, so the fence is enough.
            return await self._store(repository, nothing())
        pieces, size = [start], len(start)
        while size <= self._limits.memory_pack_bytes_max:
            self._pack_begun = size > PACK_HEADER_BYTES
            if not (piece := await self._read()):
                break
            pieces.append(piece)
            size += len(piece)
        self._pack_begun = True
        data, room = b"".join(pieces), quotas.room_for(self._caller, repository.state)
        room.check(size)
        if size <= self._limits.memory_pack_bytes_max:
            try:
                report = await self._store_small(repository, data)
            except NameMoved:
                report = await self._store_small(await submission.open(), data)
            if report is not None:
                return report
        spool = Spool(self._parts)
        try:
            await spool.fill(data, self._body, room.check)
        except BaseException:
            spool.close()
            raise
        work = self._parts.runtime.tasks.spawn(self._store_spooled(spool))
        work.add_done_callback(lambda _: spool.close())
        return self._keep_alive(work)

    async def _store_small(self, repository: Repository, data: bytes) -> bytes | None:
        """None if the pack is too much work to examine here."""
        if not (commands := self._commands):
            return self._report()
        try:
            examined = await examine_in_memory(data, repository, commands, self._parts)
            return await self._store(repository, examined) if examined else None
        except InvalidArgument:
            if self._submission.guessed:
                await self._submission.reopen(repository)
            raise

    async def _store_spooled(self, spool: Spool) -> bytes:
        try:
            repository = await self._submission.open()
            if not self._commands:
                return self._report()
            examined = await spool.examine(repository, self._commands)
            return await self._store(await self._submission.open(), examined)
        except RavennaError as error:
            return self._report(error)

    async def _keep_alive(self, work: asyncio.Task[bytes]) -> AsyncGenerator[bytes, None]:
        try:
            while not (await asyncio.wait([work], timeout=self._limits.keepalive_seconds))[0]:
                if self._request.sideband:
                    yield pktline.KEEPALIVE
            yield work.result()
        finally:
            self._submission.ended = True
            if not self._submission.storing:
                work.cancel()

    async def _store(self, repository: Repository, examined: Examined) -> bytes:
        plan, origin = (
            self._plan,
            origin_of(self._caller, self._request.options, self._parts.runtime.now_ms()),
        )
        await self._submission.store(repository, examined, origin)
        if plan.landings:
            stored = any(command.new for command in plan.pending)
            plan.pending = []  # They are done, whatever becomes of the rest.
            await self._land(repository, nothing() if stored else examined, Mark(origin), stored)
        return self._report()

    async def _land(self, repository: Repository, examined: Examined, mark: Mark, stored: bool) -> None:
        plan = self._plan
        if stored or not repository.state.version:
            repository = await self._registry.get(self._caller, self._name)
        await self._submission.admit(repository, examined, mark.origin)
        while plan.landings:
            name, _, head = plan.landings.pop(0)
            branch = refnames.landed_on(name)
            try:
                result = await self._queues.land(
                    repository, branch, Landing(head, examined, mark, self._name)
                )
            except RavennaError as error:
                plan.refusals[name] = str(error)
                continue
            self._words += result.words(branch)
            if result.outcome == CONFLICT:
                plan.refusals[name] = "conflict: rebase onto the branch, and push again"

    def _report(self, error: RavennaError | None = None) -> bytes:
        plan, metrics, unpack_error = self._plan, self._parts.runtime.metrics, None
        plan.pending += plan.landings
        if isinstance(error, MissingLink):
            hint = "; shallow update not allowed, run git fetch --unshallow" if self._request.shallow else ""
            plan.refuse_rest(f"{error}{hint}")
        elif error:
            plan.refuse_rest(str(error))
            unpack_error = str(error) if isinstance(error, InvalidArgument | LimitExceeded) else None
        if not plan.refusals:
            metrics.pushes_accepted.inc()
            return self._request.say(self._words) + self._request.report({})
        metrics.pushes_refused.inc()
        ref, reason = next(iter(plan.refusals.items()))
        details = {"repository": self._name, "actor": self._caller.name, "ref": show(ref), "cause": reason}
        log.log(
            logging.ERROR if error and error.http_status >= 500 else logging.INFO, "refused", extra=details
        )
        if not self._request.wants_report:  # Such a client takes any 200 for success.
            raise error or InvalidArgument(f"{show(ref)}: {reason}")
        words = [*self._words, *(f"request {each}" for each in [REQUEST_ID.get()] if each)]
        return self._request.say(words) + self._request.report(plan.refusals, unpack_error)
