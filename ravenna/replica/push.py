"""One push, from its first byte to its report."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager

from ravenna.access import Caller, rights
from ravenna.errors import Aborted, InvalidArgument, LimitExceeded, RavennaError, Throttled, Unavailable, show
from ravenna.fairness import FLOW, Hold
from ravenna.git import pktline
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.receive import PushRequest
from ravenna.limits import KIB
from ravenna.packs.examine import no_pack
from ravenna.proto import records_pb2 as pb
from ravenna.replica import ancestry, connectivity, quotas
from ravenna.replica.commands import Plan
from ravenna.replica.connectivity import Condemned, MissingLink
from ravenna.replica.forward import copy_forward
from ravenna.replica.intake import Examined, Spool, examine_in_memory
from ravenna.replica.interface import Body, Reply
from ravenna.replica.parts import Parts
from ravenna.replica.registry import Registry
from ravenna.replica.repository import Repository
from ravenna.replica.writer import CHECK_AGAIN, Write

log = logging.getLogger(__name__)

# Git opens its request once it has 1 MiB to send. With that much of commands, it then falls silent
# for as long as packing takes.
_LONG_COMMANDS_BYTES = 512 * KIB
_UNCOUNTED_BYTES = 16 * KIB  # The bound on requests is enough for pushes this small.


class _NameMoved(Exception):
    """The push was examined against a repository that had lost its name before the push began."""


class Push:
    def __init__(self, caller: Caller, name: str, body: Body, registry: Registry, parts: Parts) -> None:
        self._caller = caller
        self._name = name
        self._body = body
        self._registry = registry
        self._parts = parts
        self._limits = parts.runtime.limits
        self._request = PushRequest(self._limits)
        self._plan: Plan
        self._buffered = Hold(parts.buffered_bytes, FLOW.get())
        self._read_bytes = 0
        self._pack_begun = False
        self._settings_version = 0
        self._storing = self._ended = False
        self._guessed = False  # whether the repository was taken with no check that it still has the name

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
            try:
                return await self._receive(start)
            except RavennaError as error:
                await self._body.drain(self._may_be_packing)
                return self._report(error)
        finally:
            self._buffered.release()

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
        plan = self._plan
        plan.check_names()
        if (self._caller.refs or self._caller.shown_refs) and (denied := plan.denied_to(self._caller)):
            plan.check_rights(denied, (await self._registry.get(self._caller, self._name)).state)
        # Only a refusal needs a fresh state: Ref-CAS decides the rest, and fences a name that has moved.
        repository = self._registry.last_seen(self._name)
        if (
            repository
            and repository.format is self._request.format
            and not repository.state.header.settings.bytes_max
            and not plan.refusals_in(repository.state)
        ):
            self._settings_version, self._guessed = repository.state.header.settings_version, True
        else:
            repository = await self._open()
        rate = repository.state.header.settings.pushes_per_second
        if (
            rate
            and plan.pending
            and (wait := repository.push_rate.take(self._caller.key, rate, asyncio.get_running_loop().time()))
        ):
            raise Throttled(f"the repository is over its quota of {rate} pushes a second", wait)
        if not any(command.new for command in plan.pending):
            await self._body.drain(self._may_be_packing)
            self._guessed = False  # Nothing is taken from the repository, so the fence is enough.
            return await self._store(repository, Examined(no_pack(), [], 0))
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
            except _NameMoved:
                report = await self._store_small(await self._open(), data)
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
        if not self._plan.pending:
            return self._report()
        try:
            examined = await examine_in_memory(data, repository, self._plan.pending, self._parts)
            return await self._store(repository, examined) if examined else None
        except InvalidArgument:
            if self._guessed:
                await self._reopen(repository)
            raise

    async def _reopen(self, repository: Repository) -> Repository:
        guessed, current = self._guessed, await self._open()
        if guessed and current.id != repository.id:
            raise _NameMoved
        return current

    async def _open(self) -> Repository:
        """The repository as it is now, with the commands that it would refuse taken out of the plan."""
        format, self._guessed = self._request.format, False
        if not (repository := await self._registry.find(self._name)):
            if not rights.may_create(self._caller):
                raise rights.hidden(self._caller, self._name)
            repository = self._registry.provisional(self._name, format)
        if repository.format is not format:
            raise InvalidArgument(f"the repository uses {repository.format.name}, and the push {format.name}")
        self._settings_version = repository.state.header.settings_version  # A later rename fences the push.
        self._plan.check_state(repository.state)
        return repository

    async def _store_spooled(self, spool: Spool) -> bytes:
        try:
            repository = await self._open()
            if not self._plan.pending:
                return self._report()
            examined = await spool.examine(repository, self._plan.pending)
            return await self._store(await self._open(), examined)
        except RavennaError as error:
            return self._report(error)

    async def _keep_alive(self, work: asyncio.Task[bytes]) -> AsyncGenerator[bytes, None]:
        try:
            while not (await asyncio.wait([work], timeout=self._limits.keepalive_seconds))[0]:
                if self._request.sideband:
                    yield pktline.KEEPALIVE
            yield work.result()
        finally:
            self._ended = True
            if not self._storing:
                work.cancel()

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        """Once it may have uploaded, it must go on to list or delete the pack, even if the request ends."""
        self._storing = True
        try:
            yield
        finally:
            self._storing = False

    async def _store(self, repository: Repository, examined: Examined) -> bytes:
        plan, findings = self._plan, examined.findings
        origin = pb.Origin(
            actor=self._caller.name,
            time_ms=self._parts.runtime.now_ms(),
            push_options=self._request.options,
            token_id=self._caller.id,
            ref_scoped=bool(self._caller.refs),
        )
        for _ in range(self._limits.fence_retries_max):
            if self._ended:
                raise Aborted("the request ended before the push was stored")
            # Taken first: if the epoch moves during the check, the Commit is fenced.
            known = repository.known
            tips = {command.new for command in plan.pending if command.new}
            if not tips:
                examined, findings = Examined(no_pack(), [], 0), no_pack()
            try:
                targets = await connectivity.check(repository, known, findings, tips, self._limits)
            except Condemned as condemned:
                with self._unbroken():
                    await copy_forward(repository, condemned.oids, origin, self._parts)
                repository = await self._reopen(repository)
                continue
            if self._guessed and len(targets) < len(tips):
                repository = await self._reopen(repository)
            plan.check_targets(targets)
            if unproven := plan.needing_proof(repository.state, findings.fast_forwards):
                if self._guessed:
                    repository = await self._reopen(repository)
                    continue
                refusals = await ancestry.forced(repository, unproven, findings, self._parts.git)
                findings.fast_forwards.update(name for name, _, _ in unproven if name not in refusals)
                plan.refuse(refusals)
            if not plan.pending:
                return self._report()
            transactions = plan.transactions(targets, findings.fast_forwards)
            write = Write(
                origin,
                transactions,
                examined.objects,
                examined.size_bytes,
                known.epoch,
                self._settings_version,
            )
            with self._unbroken():
                outcomes = await repository.writer.write(write)
            if outcomes[0].refusal not in CHECK_AGAIN:
                plan.conclude(outcomes)
                if plan.pending and isinstance(examined.objects, list):
                    connectivity.learn(known, examined.objects)
                return self._report()
            repository = await self._reopen(repository)
        raise Unavailable("the repository keeps changing under the push; try again")

    def _report(self, error: RavennaError | None = None) -> bytes:
        plan, metrics, unpack_error = self._plan, self._parts.runtime.metrics, None
        if isinstance(error, MissingLink):
            hint = "; shallow update not allowed, run git fetch --unshallow" if self._request.shallow else ""
            plan.refuse_rest(f"{error}{hint}")
        elif error:
            plan.refuse_rest(str(error))
            unpack_error = str(error) if isinstance(error, InvalidArgument | LimitExceeded) else None
        if not plan.refusals:
            metrics.pushes_accepted.inc()
            return self._request.report({})
        metrics.pushes_refused.inc()
        ref, reason = next(iter(plan.refusals.items()))
        details = {"repository": self._name, "actor": self._caller.name, "ref": show(ref), "cause": reason}
        log.log(
            logging.ERROR if error and error.http_status >= 500 else logging.INFO, "refused", extra=details
        )
        if not self._request.wants_report:  # Such a client takes any 200 for success.
            raise error or InvalidArgument(f"{show(ref)}: {reason}")
        return self._request.report(plan.refusals, unpack_error)
