"""The calls of the Repositories service that rename, delete and undelete."""

import re
from contextlib import suppress

from ravenna.access import Caller, rights
from ravenna.errors import (
    InvalidArgument,
    NotFound,
    RavennaError,
    show,
)
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import catalog, names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import change_commit
from ravenna.refcas.state import State
from ravenna.replica.api.repositories.calls import RepositoryCalls, describe_repository, raise_or_log


class NameCalls(RepositoryCalls):
    """The part of the Repositories service that gives up and takes names."""

    async def rename_repository(self, caller: Caller, request: api.RenameRepositoryRequest) -> api.Repository:
        """Give a repository another name. Raises `AlreadyExists` if that is taken."""
        new_name = await names.read(self._refcas, check_name(request.new_name))

        def rename(state: State) -> pb.Transaction:
            if state.header.name == new_name.name:  # It keeps its name, so it gives none up.
                same = pb.Rename(name=new_name.name, name_generation=state.header.name_generation)
                return pb.Transaction(rename=same)
            taken = pb.Rename(name=new_name.name, name_generation=new_name.generation)
            return pb.Transaction(rename=taken, given_up=names.held_name(state.header))

        return describe_repository(await self._change(caller, request.name, rename))

    async def delete_repository(
        self, caller: Caller, request: api.DeleteRepositoryRequest
    ) -> api.DeleteRepositoryResponse:
        """Delete a repository. Its data stays until its retention ends, so that it can be put back."""

        def delete(state: State) -> pb.Transaction:
            return pb.Transaction(delete=pb.Delete(), given_up=names.held_name(state.header))

        await self._change(caller, request.name, delete, rights.Permission.DELETE)
        return api.DeleteRepositoryResponse()

    async def undelete_repository(
        self, caller: Caller, request: api.UndeleteRepositoryRequest
    ) -> api.Repository:
        """Put a deleted repository back, under its old name or a new one, and with no lifetime."""
        name = check_name(request.name)
        new_name = check_name(request.new_name or request.name)
        repository = await self._find_deleted(name, request.id)
        header = repository.state.header

        statuses = await names.read_many(self._refcas, {name, new_name})
        taken = pb.Rename(name=new_name, name_generation=statuses[new_name].generation)
        transaction = pb.Transaction(undelete=taken)
        # A deletion in an earlier storage format noted no former name. All repositories then had the
        # empty generation, and the tokens that still have it are those of the name's last holder.
        if statuses[name].former.repository_id == repository.id:
            transaction.given_up.CopyFrom(names.held_name(header))
        commit = change_commit(repository.state, transaction, caller.name, self._runtime, caller.token)
        raise_or_log(commit, await self._commit(repository.id, commit), new_name)

        with suppress(RavennaError):  # The catalog's list of deleted repositories is only a hint.
            await catalog.forget_deleted(self._refcas, catalog.DeletedEntry.of(header))
        await repository.refresh()
        return describe_repository(repository.state)

    async def _find_deleted(self, name: str, repository_id: str) -> Follower:
        """Return the deleted repository of this name that has this id, or with no id the last one."""
        if not repository_id:
            repository_id = await catalog.last_deleted(self._refcas, name)
        elif not re.fullmatch("[0-9a-f]{32}", repository_id):
            raise InvalidArgument(f"bad repository id '{show(repository_id.encode())}': it has 32 hex digits")
        repository = Follower(repository_id, self._refcas, threads=self._runtime.threads)
        if repository_id:
            await repository.refresh()
        header = repository.state.header
        if header.name != name or not header.deleted_ms:
            raise NotFound(f"there is no deleted repository {name} to put back")
        return repository
