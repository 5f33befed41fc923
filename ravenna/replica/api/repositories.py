"""The Repositories service of the public API: create, list, configure, rename, delete and fork.

Each change is one transaction in the repository's log, and needs none of its objects. So it goes straight to
Ref-CAS, and not through the write pipeline.

A name has a *generation*, which changes whenever a repository gives the name up. A transaction that takes a
name carries the generation that was read, so it is refused if the name has changed hands since.
"""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial

from ravenna.access import Caller, old_names, rights
from ravenna.concurrency.flow import FLOW, READS, Flow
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
from ravenna.packs.store.stored import stored_bytes
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.pages import page_size
from ravenna.proto.spelling import to_text
from ravenna.refcas import bans, catalog, names
from ravenna.refcas.catalog import check_name
from ravenna.refcas.follower import Follower
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.pending_refs import count_under
from ravenna.refcas.state import State
from ravenna.replica.api import lifetime, settings
from ravenna.replica.api.fork import Fork
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import origin_of
from ravenna.runtime import Runtime, time_text

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 1.0  # between the reports of a fork

# Sets up a fork, given its source, the status of its name, who asks for it, and its lifetime in seconds.
NewFork = Callable[[Repository, names.NameStatus, pb.Origin, int], Fork]


class RepositoriesService:
    """Implements the Repositories service of `api.proto`, with one method for each call."""

    def __init__(self, registry: Registry, new_fork: NewFork, refcas: RefCas, runtime: Runtime) -> None:
        self._registry = registry
        self._new_fork = new_fork
        self._refcas = refcas
        self._runtime = runtime
        self._limits = runtime.limits
        self._fork_slots = FairSemaphore(
            runtime.limits.api.forks_max, runtime.limits.node.slot_wait_seconds, "forks"
        )

    # Creating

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
        _raise_or_log(commit, verdict.outcomes[0], request.name)
        await repository.refresh()
        if request.HasField("retain_seconds"):
            await self._set_first_retention(caller, repository, request.name, retain_seconds)
        await self._announce_lifetime(repository.state)
        return _describe(repository.state)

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
            _raise_refusal(outcome, name)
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
        _raise_refusal(work.result(), name)
        log.info("repository changed", extra={"repository": name, "change": "fork", "actor": caller.name})
        created = Follower(fork.id, self._refcas, threads=self._runtime.threads)
        await created.refresh()
        await self._announce_lifetime(created.state)
        yield api.Progress(repository=_describe(created.state))

    # Reading

    async def get_repository(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Repository:
        """Describe a repository, and say whether the caller reads it only because it is public."""
        repository = await self._registry.get(caller, request.name)
        described = _describe(repository.state)
        described.outsider = not caller.covers_repository(repository.state.header)
        if described.outsider:  # With the id of a short secret, one could test guesses at it.
            described.ClearField("bans")
        return described

    async def get_rates(self, caller: Caller, request: api.GetRepositoryRequest) -> api.Rates:
        """Give a repository's pushes and packs in each of its last seconds."""
        state = (await self._registry.get(caller, request.name)).state
        samples = state.rates.series(state.header.created_ms, self._runtime.now_ms(), len(state.packs))
        return api.Rates(
            version=state.version,
            time=time_text(samples[-1].second * 1000),
            pushes=[sample.pushes for sample in samples],
            packs=[sample.packs for sample in samples],
        )

    async def list_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        """List a page of the caller's repositories, in order of name. The page token is the last name."""
        size = page_size(request, self._limits)
        wanted = request.contains.lower()
        # The catalog has no index for parts of names, so a search reads on until its page is full.
        batch_size = self._limits.api.page_size_max if wanted else size
        response = api.ListRepositoriesResponse()
        after = request.page_token
        for _ in range(max(self._limits.api.searched_names_max // batch_size, 1)):
            rows = await self._names_after(caller, request.prefix, after, batch_size)
            for name, id in rows:
                if wanted in name.lower():
                    if len(response.repositories) == size:
                        response.next_page_token = after
                        return response
                    response.repositories.add(name=name, id=id)
                after = name
            if len(rows) <= batch_size:
                return response
        response.next_page_token = after
        return response

    async def _names_after(self, caller: Caller, prefix: str, after: str, size: int) -> list[tuple[str, str]]:
        """Return the caller's next names, with their ids. There are more than `size` unless that is all."""
        rows: list[tuple[str, str]] = []
        exact_names = await names.read_many(self._refcas, caller.generations)
        for pattern in _disjoint_patterns(caller):
            status = exact_names.get(pattern)
            if status:
                # The token names one repository, and may be for an earlier holder of that name.
                is_asked_for = pattern.startswith(prefix) and pattern > after
                if is_asked_for and status.stored_holder and caller.covers_holder_of(status):
                    rows.append((pattern, status.holder.repository_id))
                continue
            token_prefix = pattern.removesuffix("*")
            overlaps = token_prefix.startswith(prefix) or prefix.startswith(token_prefix)
            if overlaps and len(rows) <= size:
                narrower_prefix = max(token_prefix, prefix, key=len)
                count = size + 1 - len(rows)
                rows += await self._refcas.list_names(narrower_prefix, after, count)
        # Past that count, the exact names were kept and the patterns were not, so there would be gaps.
        return rows[: size + 1]

    async def list_deleted_repositories(
        self, caller: Caller, request: api.ListRepositoriesRequest
    ) -> api.ListRepositoriesResponse:
        """List a page of the deleted repositories that have not been destroyed yet."""
        size = page_size(request, self._limits)
        rows = await catalog.list_deleted(self._refcas, request.prefix, request.page_token, size + 1)
        return api.ListRepositoriesResponse(
            repositories=[
                api.RepositorySummary(name=name, id=id, delete_time=time_text(time_ms))
                for name, time_ms, id in rows[:size]
                if request.contains.lower() in name.lower()
            ],
            next_page_token=rows[size - 1].key if len(rows) > size else "",
        )

    # Configuring

    async def set_default_branch(
        self, caller: Caller, request: api.SetDefaultBranchRequest
    ) -> api.Repository:
        """Point HEAD at a branch."""
        set_head = pb.SetHead(head=refnames.parse_branch(request.branch))
        state = await self._change(caller, request.name, lambda _: pb.Transaction(set_head=set_head))
        return _describe(state)

    async def set_retention(self, caller: Caller, request: api.SetRetentionRequest) -> api.Repository:
        """Set how long replaced and deleted tips are kept."""
        retain_seconds = settings.check_seconds(request.retain_seconds)

        def edit(new: pb.Settings, state: State) -> None:
            new.retain_seconds = retain_seconds

        return await self._configure(caller, request.name, edit)

    async def set_ttl(self, caller: Caller, request: api.SetTtlRequest) -> api.Repository:
        """Give a repository a lifetime that starts now, or with zero lift the one that it has."""
        ttl_seconds = settings.check_seconds(request.ttl_seconds, "lifetime")
        repository = await self._registry.get(caller, request.name, rights.Permission.EXTEND)
        # Not this node's clock: one that is slow would end the lifetime early.
        now_ms = await self._refcas.read_clock(repository.id)
        expires_ms = now_ms + ttl_seconds * 1000 if ttl_seconds else 0

        def configure(state: State) -> pb.Transaction:
            lifetime.check_change(caller, state.header, expires_ms)
            transaction = pb.Transaction(configure=state.header.settings)
            transaction.configure.expires_ms = expires_ms
            return transaction

        state = await self._change(caller, request.name, configure, rights.Permission.EXTEND)
        await self._announce_lifetime(state)
        return _describe(state)

    async def _announce_lifetime(self, state: State) -> None:
        """Have a compactor look at a repository that has a lifetime, so that a short one ends on time."""
        if state.header.settings.expires_ms:
            with suppress(RavennaError):  # The archiver schedules the same job after any write, only later.
                await self._refcas.schedule(state.header.repository_id, 0, ())

    async def set_visibility(self, caller: Caller, request: api.SetVisibilityRequest) -> api.Repository:
        """Make a repository public or private."""

        def edit(new: pb.Settings, state: State) -> None:
            new.public = request.public

        return await self._configure(caller, request.name, edit)

    async def set_quota(self, caller: Caller, request: api.SetQuotaRequest) -> api.Repository:
        """Set the quotas that the request names, and leave the others."""

        def edit(new: pb.Settings, state: State) -> None:
            settings.set_quota(new, request)

        return await self._configure(caller, request.name, edit)

    async def accept_objects(self, caller: Caller, request: api.AcceptObjectsRequest) -> api.Repository:
        """Let writes bring the named objects in spite of their flaws, or stop that."""

        def edit(new: pb.Settings, state: State) -> None:
            settings.accept_objects(new, request, state, self._limits)

        return await self._configure(caller, request.name, edit)

    async def lift_ban(self, caller: Caller, request: api.LiftBanRequest) -> api.Repository:
        """Let writes bring a purged object again."""

        def lift(state: State) -> pb.Transaction:
            for ban in state.header.bans:
                if ban.oid.hex() == request.oid.lower():
                    return bans.lift_ban(ban.oid, ban.lfs)
            raise NotFound(f"'{show(request.oid.encode())}' is not the full id of a banned object")

        return _describe(await self._change(caller, request.name, lift))

    async def set_ref_rule(self, caller: Caller, request: api.SetRefRuleRequest) -> api.Repository:
        """Add, change or lift the rules for some patterns of refs: protection, expiry and land-only."""

        def edit(new: pb.Settings, state: State) -> None:
            settings.set_rules(new, request, state, self._limits)

        return await self._configure(caller, request.name, edit)

    # Renaming and deleting

    async def rename_repository(self, caller: Caller, request: api.RenameRepositoryRequest) -> api.Repository:
        """Give a repository another name. Raises `AlreadyExists` if that is taken."""
        new_name = await names.read(self._refcas, check_name(request.new_name))

        def rename(state: State) -> pb.Transaction:
            if state.header.name == new_name.name:  # It keeps its name, so it gives none up.
                same = pb.Rename(name=new_name.name, name_generation=state.header.name_generation)
                return pb.Transaction(rename=same)
            taken = pb.Rename(name=new_name.name, name_generation=new_name.generation)
            return pb.Transaction(rename=taken, given_up=names.held_name(state.header))

        return _describe(await self._change(caller, request.name, rename))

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
        _raise_or_log(commit, await self._commit(repository.id, commit), new_name)

        with suppress(RavennaError):  # The catalog's list of deleted repositories is only a hint.
            await catalog.forget_deleted(self._refcas, catalog.DeletedEntry.of(header))
        await repository.refresh()
        return _describe(repository.state)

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

    # Committing a change

    async def _configure(
        self, caller: Caller, name: str, edit: Callable[[pb.Settings, State], None]
    ) -> api.Repository:
        """Change a repository's settings. `edit` is given a copy of them to change, and the current state."""

        def configure(state: State) -> pb.Transaction:
            transaction = pb.Transaction(configure=state.header.settings)
            edit(transaction.configure, state)
            return transaction

        return _describe(await self._change(caller, name, configure))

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
                _raise_or_log(commit, outcome, name)
                await repository.refresh()
                return repository.state
        raise Unavailable(f"repository {name} keeps changing; try again")

    async def _commit(self, repository_id: str, commit: pb.Commit) -> pb.Outcome:
        """Send a Commit of one transaction to Ref-CAS, again if need be, until its outcome is known."""
        verdict = await until_definite(partial(self._refcas.commit, repository_id, commit), self._limits)
        [outcome] = verdict.outcomes
        return outcome


def _disjoint_patterns(caller: Caller) -> list[str]:
    """Return the caller's patterns of repositories, sorted, less any name that its `OWNER/*` covers."""
    scope = caller.repositories
    if "*" in scope:
        return ["*"]
    patterns = []
    for pattern in scope:
        owner, _, _ = pattern.partition("/")
        if pattern.endswith("*") or f"{owner}/*" not in scope:
            patterns.append(pattern)
    return sorted(patterns)


def _raise_refusal(outcome: pb.Outcome, name: str) -> None:
    """Raise the API's error for a transaction that Ref-CAS has refused, if it has."""
    if outcome.refusal == pb.Outcome.NAME_TAKEN:
        raise AlreadyExists(f"repository {name} already exists")
    if outcome.refusal == pb.Outcome.UNAVAILABLE:
        raise Unavailable(outcome.reason)
    if outcome.refusal:
        raise FailedPrecondition(f"{name}: {outcome.reason}")


def _raise_or_log(commit: pb.Commit, outcome: pb.Outcome, name: str) -> None:
    """Raise if the change was refused, and otherwise log who made it."""
    transaction = commit.transactions[0]
    _raise_refusal(outcome, transaction.rename.name or name)  # A rename is refused for its new name.
    change = transaction.WhichOneof("change")
    actor = commit.origins[0].actor
    log.info("repository changed", extra={"repository": name, "change": change, "actor": actor})


def _describe(state: State) -> api.Repository:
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
