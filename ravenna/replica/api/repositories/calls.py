"""What the calls of the Repositories service share: committing a change, and describing the result."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ravenna.access import Caller, rights
from ravenna.errors import (
    AlreadyExists,
    FailedPrecondition,
    RavennaError,
    Unavailable,
)
from ravenna.git import refnames
from ravenna.packs.store.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.pending_refs import count_under
from ravenna.refcas.state import State
from ravenna.replica.api import settings
from ravenna.replica.state.registry import Registry
from ravenna.runtime import Runtime, time_text

log = logging.getLogger(__name__)


class RepositoryCalls:
    """The base of the classes that implement the calls."""

    def __init__(self, registry: Registry, refcas: RefCas, runtime: Runtime) -> None:
        self._registry = registry
        self._refcas = refcas
        self._runtime = runtime
        self._limits = runtime.limits

    async def _change(
        self,
        caller: Caller,
        name: str,
        make_transaction: Callable[[State], pb.Transaction],
        permission: rights.Permission = rights.Permission.MANAGE,
    ) -> State:
        """Commit a transaction that is made from the current state, and return the state after it.

        If another change gets in between, the name is looked up again and the transaction is made anew.
        """
        for _ in range(self._limits.refcas.fence_retries_max):
            repository = await self._registry.get(caller, name, permission)
            transaction = make_transaction(repository.state)
            commit = change_commit(repository.state, transaction, caller.name, self._runtime, caller.token)
            outcome = await self._commit(repository.id, commit)
            if outcome.refusal not in (pb.Outcome.FENCED, pb.Outcome.DELETED):
                raise_or_log(commit, outcome, name)
                await repository.refresh()
                return repository.state
        raise Unavailable(f"repository {name} keeps changing; try again")

    async def _commit(self, repository_id: str, commit: pb.Commit) -> pb.Outcome:
        """Send a Commit of one transaction to Ref-CAS, again if need be, until its outcome is known."""
        verdict = await until_definite(partial(self._refcas.commit, repository_id, commit), self._limits)
        [outcome] = verdict.outcomes
        return outcome

    async def _announce_lifetime(self, state: State) -> None:
        """Have a compactor look at a repository that has a lifetime, so that a short one ends on time."""
        if state.header.settings.expires_ms:
            with suppress(RavennaError):  # The archiver schedules the same job after any write, only later.
                await self._refcas.schedule(state.header.repository_id, 0, ())


def raise_refusal(outcome: pb.Outcome, name: str) -> None:
    """Raise the API's error for a transaction that Ref-CAS has refused, if it has."""
    if outcome.refusal == pb.Outcome.NAME_TAKEN:
        raise AlreadyExists(f"repository {name} already exists")
    if outcome.refusal == pb.Outcome.UNAVAILABLE:
        raise Unavailable(outcome.reason)
    if outcome.refusal:
        raise FailedPrecondition(f"{name}: {outcome.reason}")


def raise_or_log(commit: pb.Commit, outcome: pb.Outcome, name: str) -> None:
    """Raise if the change was refused, and otherwise log who made it."""
    transaction = commit.transactions[0]
    raise_refusal(outcome, transaction.rename.name or name)  # A rename is refused for its new name.
    change = transaction.WhichOneof("change")
    actor = commit.origins[0].actor
    log.info("repository changed", extra={"repository": name, "change": change, "actor": actor})


def describe_repository(state: State) -> api.Repository:
    """Describe a repository for the API."""
    header = state.header
    own_ref_count = count_under(state.refs.names, refnames.INTERNAL.removesuffix(b"/"))
    return api.Repository(
        name=header.name,
        id=header.repository_id,
        name_reused=bool(header.name_generation),
        object_format=header.object_format,
        default_branch=to_text(header.head.removeprefix(refnames.BRANCHES)),
        version=state.version,
        refs=len(state.refs.targets) - own_ref_count,
        packs=len(state.packs),
        bytes=sum(map(stored_bytes, state.packs.values())),
        gc_epoch=header.epoch,
        retain_seconds=state.retain_seconds,
        create_time=time_text(header.created_ms),
        expire_time=time_text(header.settings.expires_ms) if header.settings.expires_ms else "",
        public=header.settings.public,
        bytes_max=header.settings.bytes_max,
        pushes_per_second=header.settings.pushes_per_second,
        refs_max=state.refs_max,
        oldest_version=state.oldest_version,
        rules=[settings.describe_rule(rule, state.refs) for rule in header.settings.rules],
        accepted_objects=[oid.hex() for oid in header.settings.accepted_objects],
        bans=[
            api.Ban(oid=ban.oid.hex(), lfs=ban.lfs, actor=ban.actor, time=time_text(ban.time_ms))
            for ban in header.bans
        ],
        horizon_version=state.history_version,  # The API's horizon is that of the history, not of the tips.
        oldest_watch_version=max(state.history_version, header.restored_version),
    )
