"""The calls of the Repositories service that create and fork."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from functools import partial

from ravenna.access import Caller, old_names, rights
from ravenna.concurrency.flow import FLOW, READS, Flow
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import (
    AlreadyExists,
)
from ravenna.git import refnames
from ravenna.git.hashes import object_format
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.replica.api import lifetime, settings
from ravenna.replica.api.fork import Fork
from ravenna.replica.api.repositories.calls import (
    RepositoryCalls,
    describe_repository,
    raise_or_log,
    raise_refusal,
)
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import origin_of
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 1.0  # between the reports of a fork

# Sets up a fork, given its source, the status of its name, who asks for it, and its lifetime in seconds.
NewFork = Callable[[Repository, names.NameStatus, pb.Origin, int], Fork]


class CreateCalls(RepositoryCalls):
    """The part of the Repositories service that makes new repositories."""

    def __init__(self, registry: Registry, new_fork: NewFork, refcas: RefCas, runtime: Runtime) -> None:
        super().__init__(registry, refcas, runtime)
        self._new_fork = new_fork
        self._fork_slots = FairSemaphore(
            runtime.limits.api.forks_max, runtime.limits.node.slot_wait_seconds, "forks"
        )

    async def create_repository(self, caller: Caller, request: api.CreateRepositoryRequest) -> api.Repository:
        """Create an empty repository. Raises `AlreadyExists` if the name is taken."""
        create = pb.Create(
            name=check_name(request.name),
            object_format=object_format(request.object_format or "sha1").name,
            format_provisional=request.format_provisional,
            head=refnames.parse_branch(request.default_branch) if request.default_branch else b"",
            own_objects_only=True,
            ttl_seconds=settings.check_seconds(request.ttl_seconds, "lifetime"),
        )
        lifetime.check_first_retention(caller, request)
        retain_seconds = settings.check_seconds(request.retain_seconds)
        status = await names.read(self._refcas, create.name)
        was_given_up = status.generation and not status.stored_holder
        if request.only_if_never_used and was_given_up:
            raise await old_names.missing_repository_error(self._refcas, caller, status)
        rights.check_takes_name(caller, status)
        create.name_generation = status.generation

        repository = Follower(self._runtime.new_id(), self._refcas)
        commit = change_commit(
            repository.state, pb.Transaction(create=create), caller.name, self._runtime, caller.token
        )
        verdict = await until_definite(
            partial(self._refcas.create, repository.id, commit, None), self._limits
        )
        raise_or_log(commit, verdict.outcomes[0], request.name)
        await repository.refresh()
        if request.HasField("retain_seconds"):
            await self._set_first_retention(caller, repository, request.name, retain_seconds)
        await self._announce_lifetime(repository.state)
        return describe_repository(repository.state)

    async def _set_first_retention(
        self, caller: Caller, repository: Follower, name: str, retain_seconds: int
    ) -> None:
        """Set the retention of a repository that was just created, unless someone has configured it since."""
        transaction = pb.Transaction(configure=repository.state.header.settings)
        transaction.configure.retain_seconds = retain_seconds
        commit = change_commit(repository.state, transaction, caller.name, self._runtime, caller.token)
        commit.settings_version = 1  # That of the creation, so it is fenced by whatever anyone else has set.
        outcome = await self._commit(repository.id, commit)
        if outcome.refusal != pb.Outcome.FENCED:
            raise_refusal(outcome, name)
        await repository.refresh()

    async def fork_repository(
        self, caller: Caller, request: api.ForkRepositoryRequest
    ) -> AsyncGenerator[api.Progress, None]:
        """Fork a repository, yielding progress and at last the fork. If the client leaves, the work stops."""
        name = check_name(request.new_name)
        ttl_seconds = settings.check_seconds(request.ttl_seconds, "lifetime")
        rights.check_repository(caller, rights.Permission.CREATE, name)
        rights.check_may_fork(caller)
        source = await self._registry.get(caller, request.name)
        status = await names.read(self._refcas, name)
        rights.check_takes_name(caller, status)
        if status.stored_holder:  # Ref-CAS would say so too, but only after all the copying.
            raise AlreadyExists(f"repository {name} already exists")
        fork = self._new_fork(source, status, origin_of(caller, [], self._runtime.now_ms()), ttl_seconds)

        async def run() -> pb.Outcome:
            FLOW.set(Flow((request.name, READS), caller.quota_key))  # It counts as a read of the source.
            async with self._fork_slots.hold():
                return await fork.run()

        work = self._runtime.tasks.spawn(run())
        try:
            while True:
                done, _ = await asyncio.wait([work], timeout=_PROGRESS_SECONDS)
                if done:
                    break
                yield api.Progress(stage="copying packs", done=fork.done, total=fork.total)
        finally:
            work.cancel()
        raise_refusal(work.result(), name)
        log.info("repository changed", extra={"repository": name, "change": "fork", "actor": caller.name})
        created = Follower(fork.id, self._refcas, threads=self._runtime.threads)
        await created.refresh()
        await self._announce_lifetime(created.state)
        yield api.Progress(repository=describe_repository(created.state))
