"""The one path of every write, from a push, the API or a landing queue: check it, store it and commit it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ravenna.access import Caller, rights
from ravenna.errors import Aborted, FailedPrecondition, InvalidArgument, Throttled, Unavailable
from ravenna.git.hashes import ObjectFormat
from ravenna.proto import records_pb2 as pb
from ravenna.replica import ancestry, connectivity
from ravenna.replica.commands import Plan
from ravenna.replica.connectivity import Condemned, Target
from ravenna.replica.forward import copy_forward
from ravenna.replica.intake import Examined, nothing
from ravenna.replica.parts import Parts
from ravenna.replica.registry import Registry
from ravenna.replica.repository import Repository
from ravenna.replica.writer import CHECK_AGAIN, Mark, Write
from ravenna.runtime import REQUEST_ID


class NameMoved(Exception):
    """The write was examined against a repository that had lost its name before the write began."""


def origin_of(caller: Caller, options: Sequence[bytes], time_ms: int) -> pb.Origin:
    return pb.Origin(
        actor=caller.name,
        time_ms=time_ms,
        push_options=options,
        token_id=caller.id,
        ref_scoped=bool(caller.refs),
        request_id=REQUEST_ID.get(),
    )


def count_push(caller: Caller, repository: Repository) -> None:
    """Against the repository's quota."""
    if (rate := repository.state.header.settings.pushes_per_second) and (
        wait := repository.push_rate.take(caller.key, rate, asyncio.get_running_loop().time())
    ):
        raise Throttled(f"the repository is over its quota of {rate} pushes a second", wait)


class Submission:
    """Its plan says afterwards what became of each ref."""

    def __init__(
        self, caller: Caller, name: str, plan: Plan, format: ObjectFormat, registry: Registry, parts: Parts
    ) -> None:
        self.guessed = False  # whether the repository was taken with no check that it still has the name
        self.storing = False  # Once it may have uploaded, it must go on to list or delete the pack.
        self.ended = False  # Set it once no one waits for the result.
        self._caller = caller
        self._name = name
        self._plan = plan
        self._format = format
        self._registry = registry
        self._parts = parts
        self._limits = parts.runtime.limits
        self._settings_version = 0
        self._only = ""  # the id of the repository, if the write is meant for no other

    async def begin(self) -> Repository:
        """For a push: the repository that has the name, or a new one."""
        plan, caller = self._plan, self._caller
        plan.check_names()
        if (caller.refs or caller.shown_refs) and (denied := plan.denied_to(caller)):
            plan.check_rights(denied, (await self._registry.get(caller, self._name)).state)
        plan.set_landings_aside()
        # Only a refusal needs a fresh state: Ref-CAS decides the rest, and fences a name that has moved.
        repository = self._registry.last_seen(self._name)
        if (
            repository
            and repository.format is self._format
            and not (plan.landings or repository.state.header.settings.bytes_max)
            and not plan.refusals_in(repository.state)
        ):
            self._settings_version, self.guessed = repository.state.header.settings_version, True
        else:
            repository = await self.open()
        if plan.pending or plan.landings:
            count_push(caller, repository)
        return repository

    def begin_in(self, repository: Repository) -> None:
        """For a write that was worked out from this repository's state, and whose rights are checked."""
        header = repository.state.header
        if header.name != self._name or header.deleted_ms:
            raise rights.hidden(self._caller, self._name)
        self._only, self._settings_version = repository.id, header.settings_version
        self._plan.check_state(repository.state)

    async def open(self) -> Repository:
        """The repository as it is now, with the commands that it would refuse taken out of the plan."""
        format, self.guessed = self._format, False
        repository = await self._registry.find(self._name)
        if self._only and not (repository and repository.id == self._only):
            raise rights.hidden(self._caller, self._name)
        if not repository:
            if not rights.may_create(self._caller):
                raise rights.hidden(self._caller, self._name)
            repository = self._registry.provisional(self._name, format)
        if repository.format is not format:
            raise InvalidArgument(f"the repository uses {repository.format.name}, and the push {format.name}")
        self._settings_version = repository.state.header.settings_version  # A later rename fences the write.
        self._plan.check_state(repository.state)
        return repository

    async def reopen(self, repository: Repository) -> Repository:
        guessed, current = self.guessed, await self.open()
        if guessed and current.id != repository.id:
            raise NameMoved
        return current

    async def store(
        self, repository: Repository, examined: Examined, origin: pb.Origin, marks: Sequence[Mark] = ()
    ) -> None:
        plan = self._plan
        for _ in range(self._limits.fence_retries_max):
            # Taken first: if the epoch moves during the check, the Commit is fenced.
            known = repository.known
            tips = {command.new for command in plan.pending if command.new}
            examined = examined if tips else nothing()
            findings = examined.findings
            if (targets := await self._check_links(repository, examined, tips, origin)) is None:
                repository = await self.reopen(repository)
                continue
            if self.guessed and len(targets) < len(tips):
                repository = await self.reopen(repository)
            plan.check_targets(targets)
            if unproven := plan.needing_proof(repository.state, findings.fast_forwards):
                if self.guessed:
                    repository = await self.reopen(repository)
                    continue
                refusals = await ancestry.forced(repository, unproven, findings, self._parts.git)
                findings.fast_forwards.update(name for name, _, _ in unproven if name not in refusals)
                plan.refuse(refusals, FailedPrecondition)
            if not plan.pending:
                return
            transactions = plan.transactions(targets, findings.fast_forwards)
            write = Write(
                origin,
                transactions,
                examined.objects,
                examined.size_bytes,
                known.epoch,
                self._settings_version,
                marks,
            )
            with self._unbroken():
                outcomes = await repository.writer.write(write)
            if outcomes[0].refusal not in CHECK_AGAIN:
                plan.conclude(outcomes)
                if plan.pending and isinstance(examined.objects, list):
                    connectivity.learn(known, examined.objects)
                return
            repository = await self.reopen(repository)
        raise _keeps_changing()

    async def admit(self, repository: Repository, examined: Examined, origin: pb.Origin) -> None:
        """Check the objects of a landing. Those that are too many to keep in memory are stored, with no
        ref."""
        self._only = repository.id
        for _ in range(self._limits.fence_retries_max):
            epoch = repository.known.epoch
            if await self._check_links(repository, examined, set(), origin) is not None:
                if isinstance(examined.objects, list):
                    return
                write = Write(
                    origin, [[]], examined.objects, examined.size_bytes, epoch, self._settings_version
                )
                with self._unbroken():
                    [outcome] = await repository.writer.write(write)
                if not outcome.refusal:
                    return
                if outcome.refusal not in CHECK_AGAIN:
                    raise Unavailable(outcome.reason)
            repository = await self.open()
        raise _keeps_changing()

    async def _check_links(
        self, repository: Repository, examined: Examined, tips: set[bytes], origin: pb.Origin
    ) -> dict[bytes, Target] | None:
        """None if objects had to be copied forward. Then check again."""
        if self.ended:
            raise Aborted("the request ended before the push was stored")
        try:
            return await connectivity.check(
                repository, repository.known, examined.findings, tips, self._limits
            )
        except Condemned as condemned:
            with self._unbroken():
                await copy_forward(repository, condemned.oids, origin, self._parts)
            return None

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        self.storing = True
        try:
            yield
        finally:
            self.storing = False


def _keeps_changing() -> Unavailable:
    return Unavailable("the repository keeps changing under the push; try again")
