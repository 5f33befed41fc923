"""The Repositories service of the public API."""

import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from ravenna.access import Caller
from ravenna.errors import AlreadyExists, FailedPrecondition, InvalidArgument, Unavailable, show
from ravenna.git import refnames
from ravenna.git.hashes import object_format
from ravenna.packs.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import change_commit, until_definite
from ravenna.refcas.state import State
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Registry

log = logging.getLogger(__name__)

_RETAIN_SECONDS_MAX = 36525 * 86400


class Repositories:
    def __init__(self, registry: Registry, parts: Parts) -> None:
        self._registry = registry
        self._refcas = parts.refcas
        self._runtime = parts.runtime

    async def create_repository(self, caller: Caller, request: api.CreateRepositoryRequest) -> api.Repository:
        create = pb.Create(
            name=check_name(request.name),
            object_format=object_format(request.object_format or "sha1").name,
            head=_branch_ref(request.default_branch) if request.default_branch else b"",
        )
        repository = Follower(self._runtime.new_id(), self._refcas)
        commit = change_commit(repository.state, pb.Transaction(create=create), caller.name, self._runtime)
        attempt = partial(self._refcas.create, repository.id, commit, None)
        _conclude(commit, (await until_definite(attempt, self._runtime.limits)).outcomes[0], request.name)
        await repository.refresh()
        return _describe(repository.state)

    async def get_repository(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Repository:
        return _describe((await self._registry.get(request.name)).state)

    async def list_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        size_max = self._runtime.limits.page_size_max
        size = min(request.page_size or size_max, size_max)
        rows = await self._refcas.list_names(request.prefix, request.page_token, size + 1)
        return api.ListRepositoriesResponse(
            repositories=[api.RepositorySummary(name=name, id=id) for name, id in rows[:size]],
            next_page_token=rows[size - 1][0] if len(rows) > size else "",
        )

    async def rename_repository(self, caller: Caller, request: api.RenameRepositoryRequest) -> api.Repository:
        rename = pb.Rename(name=check_name(request.new_name))
        return _describe(await self._change(caller, request.name, lambda _: pb.Transaction(rename=rename)))

    async def set_default_branch(
        self, caller: Caller, request: api.SetDefaultBranchRequest
    ) -> api.Repository:
        set_head = pb.SetHead(head=_branch_ref(request.branch))
        return _describe(
            await self._change(caller, request.name, lambda _: pb.Transaction(set_head=set_head))
        )

    async def set_retention(self, caller: Caller, request: api.SetRetentionRequest) -> api.Repository:
        def configure(state: State) -> pb.Transaction:
            transaction = pb.Transaction(configure=state.header.settings)
            transaction.configure.retain_seconds = check_retention(request.retain_seconds)
            return transaction

        return _describe(await self._change(caller, request.name, configure))

    async def delete_repository(
        self, caller: Caller, request: api.DeleteRepositoryRequest
    ) -> api.DeleteRepositoryResponse:
        await self._change(caller, request.name, lambda _: pb.Transaction(delete=pb.Delete()))
        return api.DeleteRepositoryResponse()

    async def _change(self, caller: Caller, name: str, make: Callable[[State], pb.Transaction]) -> State:
        for _ in range(self._runtime.limits.fence_retries_max):
            repository = await self._registry.get(name)
            commit = change_commit(repository.state, make(repository.state), caller.name, self._runtime)
            attempt = partial(self._refcas.commit, repository.id, commit)
            [outcome] = (await until_definite(attempt, self._runtime.limits)).outcomes
            if outcome.refusal not in (pb.Outcome.FENCED, pb.Outcome.DELETED):
                _conclude(commit, outcome, name)
                await repository.refresh()
                return repository.state
        raise Unavailable(f"repository {name} keeps changing; try again")


def check_retention(seconds: int) -> int:
    if seconds > _RETAIN_SECONDS_MAX:
        raise InvalidArgument("the retention is over the limit of 100 years")
    return seconds


def _conclude(commit: pb.Commit, outcome: pb.Outcome, name: str) -> None:
    transaction = commit.transactions[0]
    if outcome.refusal == pb.Outcome.NAME_TAKEN:
        raise AlreadyExists(f"repository {transaction.rename.name or name} already exists")
    if outcome.refusal == pb.Outcome.UNAVAILABLE:
        raise Unavailable(outcome.reason)
    if outcome.refusal:
        raise FailedPrecondition(f"{name}: {outcome.reason}")
    change, actor = transaction.WhichOneof("change"), commit.origins[0].actor
    log.info("repository changed", extra={"repository": name, "change": change, "actor": actor})


def _branch_ref(branch: str) -> bytes:
    name = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda match: bytes([int(match[1], 16)]), branch.encode())
    ref = refnames.BRANCHES + name.removeprefix(refnames.BRANCHES)
    if problem := refnames.name_problem(ref):
        raise InvalidArgument(f"branch '{show(name)}': {problem}")
    return ref


def _describe(state: State) -> api.Repository:
    header = state.header
    return api.Repository(
        name=header.name,
        id=header.repository_id,
        object_format=header.object_format,
        default_branch=header.head.removeprefix(refnames.BRANCHES).decode(errors="backslashreplace"),
        version=state.version,
        refs=len(state.refs.targets),
        packs=len(state.packs),
        bytes=sum(map(stored_bytes, state.packs.values())),
        gc_epoch=header.epoch,
        retain_seconds=state.retain_seconds,
        create_time=f"{datetime.fromtimestamp(header.created_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
    )
