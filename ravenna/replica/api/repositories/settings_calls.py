"""The calls of the Repositories service that change a repository's settings."""

from collections.abc import Callable

from ravenna.access import Caller, rights
from ravenna.errors import (
    NotFound,
    show,
)
from ravenna.git import refnames
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import bans
from ravenna.refcas.state import State
from ravenna.replica.api import lifetime, settings
from ravenna.replica.api.repositories.calls import RepositoryCalls, describe_repository


class SettingsCalls(RepositoryCalls):
    """The part of the Repositories service that configures a repository."""

    async def set_default_branch(
        self, caller: Caller, request: api.SetDefaultBranchRequest
    ) -> api.Repository:
        """Point HEAD at a branch."""
        set_head = pb.SetHead(head=refnames.parse_branch(request.branch))
        state = await self._change(caller, request.name, lambda _: pb.Transaction(set_head=set_head))
        return describe_repository(state)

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
        return describe_repository(state)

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

        return describe_repository(await self._change(caller, request.name, lift))

    async def set_ref_rule(self, caller: Caller, request: api.SetRefRuleRequest) -> api.Repository:
        """Add, change or lift the rules for some patterns of refs: protection, expiry and land-only."""

        def edit(new: pb.Settings, state: State) -> None:
            settings.set_rules(new, request, state, self._limits)

        return await self._configure(caller, request.name, edit)

    async def _configure(
        self, caller: Caller, name: str, edit: Callable[[pb.Settings, State], None]
    ) -> api.Repository:
        """Change a repository's settings. `edit` is given a copy of them to change, and the current state."""

        def configure(state: State) -> pb.Transaction:
            transaction = pb.Transaction(configure=state.header.settings)
            edit(transaction.configure, state)
            return transaction

        return describe_repository(await self._change(caller, name, configure))
