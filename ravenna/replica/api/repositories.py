"""The Repositories service of the public API."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial

from ravenna.access import Caller, old_names, rights
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    RavennaError,
    Unavailable,
    show,
)
from ravenna.git import refnames
from ravenna.git.hashes import object_format
from ravenna.packs.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.pages import page_size
from ravenna.proto.spelling import to_text
from ravenna.refcas import catalog, names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.pending_refs import count_under
from ravenna.refcas.state import State
from ravenna.replica.api import settings
from ravenna.replica.api.fork import Fork
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import origin_of
from ravenna.runtime import Runtime, time_text

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 1.0


NewFork = Callable[[Repository, names.NameStatus, pb.Origin], Fork]


class RepositoriesService:
    def __init__(self, registry: Registry, new_fork: NewFork, refcas: RefCas, runtime: Runtime) -> None:
        self._registry = registry
        self._refcas = refcas
        self._runtime = runtime
        self._new_fork = new_fork
        self._forks = FairSemaphore(
            runtime.limits.api.forks_max, runtime.limits.node.slot_wait_seconds, "forks"
        )

    async def create_repository(self, caller: Caller, request: api.CreateRepositoryRequest) -> api.Repository:
        create = pb.Create(
            name=check_name(request.name),
            object_format=object_format(request.object_format or "sha1").name,
            head=refnames.parse_branch(request.default_branch) if request.default_branch else b"",
            own_objects_only=True,
        )
        seconds = settings.check_seconds(request.retain_seconds)
        status = await names.read(self._refcas, create.name)
        if request.only_if_never_used and status.generation and not status.stored_holder:
            raise await old_names.absence(self._refcas, caller, status)
        rights.check_takes_name(caller, status)
        create.name_generation = status.generation
        repository = Follower(self._runtime.new_id(), self._refcas)
        commit = change_commit(repository.state, pb.Transaction(create=create), caller.name, self._runtime)
        attempt = partial(self._refcas.create, repository.id, commit, None)
        _conclude(commit, (await until_definite(attempt, self._runtime.limits)).outcomes[0], request.name)
        await repository.refresh()
        if request.HasField("retain_seconds"):
            retain = pb.Transaction(configure=pb.Settings(retain_seconds=seconds))
            commit = change_commit(repository.state, retain, caller.name, self._runtime)
            commit.settings_version = 1  # It is fenced by whatever anyone else has set since.
            attempt = partial(self._refcas.commit, repository.id, commit)
            [outcome] = (await until_definite(attempt, self._runtime.limits)).outcomes
            if outcome.refusal != pb.Outcome.FENCED:
                _raise_refusal(outcome, request.name)
            await repository.refresh()
        return _describe(repository.state)

    async def get_repository(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Repository:
        repository = await self._registry.get(caller, request.name)
        described = _describe(repository.state)
        described.outsider = not caller.opens(repository.state.header)
        return described

    async def list_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        size = page_size(request, self._runtime.limits)
        rows: list[tuple[str, str]] = []
        exact = await names.read_many(self._refcas, caller.generations)
        for pattern in _outermost(caller):
            start = pattern.removesuffix("*")
            if status := exact.get(pattern):
                is_asked_for = pattern.startswith(request.prefix) and pattern > request.page_token
                if is_asked_for and status.stored_holder and caller.opens_holder_of(status):
                    rows.append((pattern, status.holder.repository_id))
            elif len(rows) <= size and (start.startswith(request.prefix) or request.prefix.startswith(start)):
                prefix = max(start, request.prefix, key=len)
                count = size + 1 - len(rows)
                rows += await self._refcas.list_names(prefix, request.page_token, count)
        return api.ListRepositoriesResponse(
            repositories=[api.RepositorySummary(name=name, id=id) for name, id in rows[:size]],
            next_page_token=rows[size - 1][0] if len(rows) > size else "",
        )

    async def rename_repository(self, caller: Caller, request: api.RenameRepositoryRequest) -> api.Repository:
        status = await names.read(self._refcas, check_name(request.new_name))

        def rename(state: State) -> pb.Transaction:
            if state.header.name == status.name:
                same = pb.Rename(name=status.name, name_generation=state.header.name_generation)
                return pb.Transaction(rename=same)
            taken = pb.Rename(name=status.name, name_generation=status.generation)
            return pb.Transaction(rename=taken, given_up=names.held_name(state.header))

        return _describe(await self._change(caller, request.name, rename))

    async def set_default_branch(
        self, caller: Caller, request: api.SetDefaultBranchRequest
    ) -> api.Repository:
        set_head = pb.SetHead(head=refnames.parse_branch(request.branch))
        return _describe(
            await self._change(caller, request.name, lambda _: pb.Transaction(set_head=set_head))
        )

    async def set_retention(self, caller: Caller, request: api.SetRetentionRequest) -> api.Repository:
        seconds = settings.check_seconds(request.retain_seconds)
        return await self._configure(
            caller, request.name, lambda new: setattr(new, "retain_seconds", seconds)
        )

    async def set_visibility(self, caller: Caller, request: api.SetVisibilityRequest) -> api.Repository:
        return await self._configure(caller, request.name, lambda new: setattr(new, "public", request.public))

    async def set_quota(self, caller: Caller, request: api.SetQuotaRequest) -> api.Repository:
        return await self._configure(caller, request.name, lambda new: settings.set_quota(new, request))

    async def set_ref_rule(self, caller: Caller, request: api.SetRefRuleRequest) -> api.Repository:
        def configure(state: State) -> pb.Transaction:
            transaction = pb.Transaction(configure=state.header.settings)
            settings.set_rules(transaction.configure, request, state, self._runtime.limits)
            return transaction

        return _describe(await self._change(caller, request.name, configure))

    async def delete_repository(
        self, caller: Caller, request: api.DeleteRepositoryRequest
    ) -> api.DeleteRepositoryResponse:
        def delete(state: State) -> pb.Transaction:
            return pb.Transaction(delete=pb.Delete(), given_up=names.held_name(state.header))

        await self._change(caller, request.name, delete)
        return api.DeleteRepositoryResponse()

    async def list_deleted_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        size = page_size(request, self._runtime.limits)
        rows = await catalog.list_deleted(self._refcas, request.prefix, request.page_token, size + 1)
        return api.ListRepositoriesResponse(
            repositories=[
                api.RepositorySummary(name=name, id=id, delete_time=time_text(time_ms))
                for name, time_ms, id in rows[:size]
            ],
            next_page_token=rows[size - 1].key if len(rows) > size else "",
        )

    async def undelete_repository(
        self, caller: Caller, request: api.UndeleteRepositoryRequest
    ) -> api.Repository:
        name, new_name = check_name(request.name), check_name(request.new_name or request.name)
        if request.id and not re.fullmatch("[0-9a-f]{32}", request.id):
            raise InvalidArgument(f"bad repository id '{show(request.id.encode())}': it has 32 hex digits")
        repository = Follower(request.id or await catalog.last_deleted(self._refcas, name), self._refcas)
        if repository.id:
            await repository.refresh()
        if (header := repository.state.header).name != name or not header.deleted_ms:
            raise NotFound(f"there is no deleted repository {name} to put back")
        statuses = await names.read_many(self._refcas, {name, new_name})
        taken = pb.Rename(name=new_name, name_generation=statuses[new_name].generation)
        transaction = pb.Transaction(undelete=taken)
        # A deletion in an earlier storage format noted no former name. All repositories then had the
        # empty generation, and the tokens that still have it are those of the name's last holder.
        if statuses[name].former.repository_id == repository.id:
            transaction.given_up.CopyFrom(names.held_name(header))
        commit = change_commit(repository.state, transaction, caller.name, self._runtime)
        attempt = partial(self._refcas.commit, repository.id, commit)
        _conclude(commit, (await until_definite(attempt, self._runtime.limits)).outcomes[0], new_name)
        with suppress(RavennaError):  # It is only a hint.
            await catalog.forget_deleted(self._refcas, catalog.Deleted.of(header))
        await repository.refresh()
        return _describe(repository.state)

    async def fork_repository(
        self, caller: Caller, request: api.ForkRepositoryRequest
    ) -> AsyncGenerator[api.Progress, None]:
        name, runtime = check_name(request.new_name), self._runtime
        rights.check_repository(caller, rights.Permission.CREATE, name)
        source = await self._registry.get(caller, request.name)
        status = await names.read(self._refcas, name)
        rights.check_takes_name(caller, status)
        if status.stored_holder:
            raise AlreadyExists(f"repository {name} already exists")
        fork = self._new_fork(source, status, origin_of(caller, [], runtime.now_ms()))

        async def run() -> pb.Outcome:
            FLOW.set(Flow((request.name, False), caller.key))
            async with self._forks.hold():
                return await fork.run()

        work = runtime.tasks.spawn(run())
        try:
            while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
                yield api.Progress(stage="copying packs", done=fork.done, total=fork.total)
        finally:
            work.cancel()
        _raise_refusal(work.result(), name)
        log.info("repository changed", extra={"repository": name, "change": "fork", "actor": caller.name})
        await (created := Follower(fork.id, self._refcas)).refresh()
        yield api.Progress(repository=_describe(created.state))

    async def _configure(
        self, caller: Caller, name: str, edit: Callable[[pb.Settings], None]
    ) -> api.Repository:
        def configure(state: State) -> pb.Transaction:
            transaction = pb.Transaction(configure=state.header.settings)
            edit(transaction.configure)
            return transaction

        return _describe(await self._change(caller, name, configure))

    async def _change(self, caller: Caller, name: str, make: Callable[[State], pb.Transaction]) -> State:
        for _ in range(self._runtime.limits.refcas.fence_retries_max):
            repository = await self._registry.get(caller, name)
            commit = change_commit(repository.state, make(repository.state), caller.name, self._runtime)
            attempt = partial(self._refcas.commit, repository.id, commit)
            [outcome] = (await until_definite(attempt, self._runtime.limits)).outcomes
            if outcome.refusal not in (pb.Outcome.FENCED, pb.Outcome.DELETED):
                _conclude(commit, outcome, name)
                await repository.refresh()
                return repository.state
        raise Unavailable(f"repository {name} keeps changing; try again")


def _outermost(caller: Caller) -> list[str]:
    """Its patterns in the order of the names that they match, with none inside another."""
    scope = caller.repositories
    if "*" in scope:
        return ["*"]
    return sorted(p for p in scope if p.endswith("*") or f"{p.partition('/')[0]}/*" not in scope)


def _raise_refusal(outcome: pb.Outcome, name: str) -> None:
    if outcome.refusal == pb.Outcome.NAME_TAKEN:
        raise AlreadyExists(f"repository {name} already exists")
    if outcome.refusal == pb.Outcome.UNAVAILABLE:
        raise Unavailable(outcome.reason)
    if outcome.refusal:
        raise FailedPrecondition(f"{name}: {outcome.reason}")


def _conclude(commit: pb.Commit, outcome: pb.Outcome, name: str) -> None:
    transaction = commit.transactions[0]
    _raise_refusal(outcome, transaction.rename.name or name)
    change, actor = transaction.WhichOneof("change"), commit.origins[0].actor
    log.info("repository changed", extra={"repository": name, "change": change, "actor": actor})


def _describe(state: State) -> api.Repository:
    header = state.header
    return api.Repository(
        name=header.name,
        id=header.repository_id,
        name_reused=bool(header.name_generation),
        object_format=header.object_format,
        default_branch=to_text(header.head.removeprefix(refnames.BRANCHES)),
        version=state.version,
        refs=len(state.refs.targets) - count_under(state.refs.names, refnames.OWN[:-1]),
        packs=len(state.packs),
        bytes=sum(map(stored_bytes, state.packs.values())),
        gc_epoch=header.epoch,
        retain_seconds=state.retain_seconds,
        create_time=time_text(header.created_ms),
        public=header.settings.public,
        bytes_max=header.settings.bytes_max,
        pushes_per_second=header.settings.pushes_per_second,
        refs_max=state.refs_max,
        oldest_version=state.oldest_version,
        rules=[settings.describe_rule(rule, state.refs) for rule in header.settings.rules],
        horizon_version=state.history_version,
        oldest_watch_version=max(state.history_version, header.restored_version),
    )
