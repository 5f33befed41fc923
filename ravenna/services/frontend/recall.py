"""The Recall service of the public API: revoke a token, and have replicas undo its work in each repository.

A revocation deletes the token's record, which says where it could write and who issued it. So a recall first
keeps a copy, for a later run. A token that was revoked in another way, or has expired, leaves no record. Then
all of the caller's repositories are searched, and their logs show whose it was.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from datetime import time
from functools import partial

from ravenna.access import Caller, rights, tokens
from ravenna.access.token_service import TokenService
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.reporting import reports_of
from ravenna.errors import NotFound, RavennaError
from ravenna.proto import api_pb2
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import recall_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message, wrap
from ravenna.refcas import names
from ravenna.refcas.catalog import DeletedEntry, check_name, list_deleted
from ravenna.refcas.follower import Follower
from ravenna.refcas.history import LogHistory
from ravenna.refcas.interface import RefCas
from ravenna.refcas.logstore import Swap
from ravenna.replica.api.recall.actions import standing_actions
from ravenna.replica.api.recall.suspect import Suspect
from ravenna.runtime import Runtime
from ravenna.services.frontend.events.filters import parse_time_ms

log = logging.getLogger(__name__)

_REPOSITORIES_AT_ONCE = 8
_NAMES_PER_PAGE = 500
_REPORT_SECONDS = 1.0

# Calls a replica's RecallIn.
RecallIn = Callable[[Caller, wire.RecallInRequest], AsyncGenerator[api.RecallReport, None]]


class RecallService:
    """Implements the Recall service of `recall.proto`."""

    def __init__(
        self, token_service: TokenService, recall_in: RecallIn, refcas: RefCas, runtime: Runtime
    ) -> None:
        self._token_service = token_service
        self._recall_in = recall_in
        self._refcas = refcas
        self._runtime = runtime
        self._limits = runtime.limits

    async def recall_token(
        self, caller: Caller, request: api.RecallRequest
    ) -> AsyncGenerator[api.RecallReport, None]:
        """Recall a token, or plan that, and stream the steps."""
        token_id = tokens.id_of(request.token)
        since_ms = parse_time_ms(request.since, time.min, self._runtime.now_ms()) if request.since else 0
        token = await self._read_record(caller, token_id)
        named = [await self._named_repository(caller, request.name)] if request.name else None
        job = wire.RecallInRequest(token_id=token_id, token=token, since_ms=since_ms, dry_run=request.dry_run)
        summary = api.RecallReport(token_id=token_id, token_name=job.token.name, dry_run=request.dry_run)

        left = 0
        work = partial(self._recall, caller, job, named)
        async with aclosing(reports_of(work, _REPORT_SECONDS)) as batches:
            async for reports in batches:
                for report in reports:
                    summary.token_name = summary.token_name or report.token_name
                    left += sum(step.state == "left" for step in report.steps)
                    if report.steps:
                        report.MergeFrom(summary)
                        yield report
                yield summary
        if not summary.token_name:
            raise _unknown_token(token_id)
        if not request.dry_run:
            log.info("token recalled", extra={"id": token_id, "actor": caller.name, "left": left})
        last = api.RecallReport(finished=True, left=left)
        last.MergeFrom(summary)
        yield last

    async def _recall(
        self,
        caller: Caller,
        job: wire.RecallInRequest,
        named: list[tuple[str, str]] | None,
        report: Callable[[api.RecallReport], None],
    ) -> None:
        token = job.token if job.HasField("token") else None
        if not job.dry_run:
            await self._revoke(caller, token)
        if token and not (token.write or token.checks or token.delete):
            return

        async def recall_in(repository: tuple[str, str]) -> None:
            name, repository_id = repository
            request = wire.RecallInRequest(name=name, repository_id=repository_id)
            request.MergeFrom(job)
            try:
                async with aclosing(self._recall_in(caller, request)) as replies:
                    async for reply in replies:
                        if reply.token_name or reply.steps:
                            report(reply)
            except RavennaError as error:  # The other repositories need not wait for this one.
                if caller.covers(name):
                    report(_failure(name, str(error)))
                else:
                    report(_failure("", "a repository could not be examined"))

        if named:
            await for_each(named, recall_in, 1)
            return
        async with aclosing(self._repositories(Caller(token) if token else caller)) as pages:
            async for page in pages:
                await for_each(page, recall_in, _REPOSITORIES_AT_ONCE)
        if caller.admin and (not token or token.delete):  # Only an issuer deletes, and that is the admin's.
            await self._report_deleted(job, report)

    async def _report_deleted(
        self, job: wire.RecallInRequest, report: Callable[[api.RecallReport], None]
    ) -> None:
        """List the repositories that the token has deleted, and that can still be put back."""
        suspect = Suspect(job.token_id, job.since_ms)

        async def examine(deleted: DeletedEntry) -> None:
            name, deleted_ms, repository_id = deleted
            if deleted_ms < job.since_ms or (job.HasField("token") and not Caller(job.token).covers(name)):
                return
            repository = Follower(repository_id, self._refcas, threads=self._runtime.threads)
            history = LogHistory(repository_id, self._refcas, self._runtime.threads)
            try:
                await repository.refresh()
                header = repository.state.header
                if header.destroyed or not header.deleted_ms:  # The catalog's list is only a hint.
                    return
                for step, change in await standing_actions(suspect, repository.state, history):
                    assert change.origin
                    step.repository = name
                    report(api.RecallReport(token_name=suspect.name_in(change.origin), steps=[step]))
            except RavennaError as error:
                report(_failure(name, str(error)))

        after = ""
        while page := await list_deleted(self._refcas, "", after, _NAMES_PER_PAGE):
            await for_each(page, examine, _REPOSITORIES_AT_ONCE)
            after = page[-1].key

    async def _read_record(self, caller: Caller, token_id: str) -> pb.Token | None:
        """Return the token's record, if there still is one. Raises if the token is not the caller's."""
        keys = [tokens.TOKENS + token_id, tokens.RECALLED + token_id]
        for key, value in zip(keys, await self._refcas.get_keys(keys), strict=True):
            if value:
                token = tokens.parse(key, value)
                if not (caller.admin or token.issuer_id == caller.id):
                    raise _unknown_token(token_id)
                token.ClearField("hash")
                return token
        return None

    async def _revoke(self, caller: Caller, token: pb.Token | None) -> None:
        if token:
            kept = copy_message(token)
            kept.expires_ms = self._runtime.now_ms() + int(1000 * self._limits.access.recalled_record_seconds)
            # The swap fails only if an earlier run has kept the copy.
            await self._refcas.swap_keys([Swap(tokens.RECALLED + token.id, None, wrap(kept))])
            await self._token_service.revoke_tokens(caller, api_pb2.RevokeTokensRequest(tokens=[token.id]))
        # Each repository shuts the token out by itself. But until every node has learned of the revocation,
        # the token could create a repository that is not on the list.
        if not token or rights.may_create(Caller(token)):
            await asyncio.sleep(self._limits.access.token_trust_seconds)

    async def _named_repository(self, caller: Caller, name: str) -> tuple[str, str]:
        status = await names.read(self._refcas, check_name(name))
        if not (status.stored_holder and caller.covers_holder_of(status)):
            raise rights.hidden_repository_error(caller, name)
        return name, status.holder.repository_id

    async def _repositories(self, scope: Caller) -> AsyncGenerator[list[tuple[str, str]], None]:
        """Yield pages of the names and ids of repositories, with all that have ever been in a scope."""
        prefixes = [pattern.removesuffix("*") for pattern in scope.repositories if pattern.endswith("*")]
        exact = list((await names.read_many(self._refcas, scope.generations)).values())
        if "" in prefixes or await self._may_have_lost_one(scope, prefixes, exact):
            prefixes = [""]
        else:
            yield [(status.name, status.holder.repository_id) for status in exact if status.stored_holder]
        for prefix in sorted(prefixes):
            after = ""
            while page := await self._refcas.list_names(prefix, after, _NAMES_PER_PAGE):
                yield page
                after, _ = page[-1]

    async def _may_have_lost_one(
        self, scope: Caller, prefixes: list[str], exact: list[names.NameStatus]
    ) -> bool:
        """Whether a repository may have been renamed out of a scope.

        The catalog knows only the last repository to have given a name up, so it cannot say where all went.
        """
        if not all(scope.covers_holder_of(status) for status in exact):
            return True
        for prefix in prefixes:
            if await self._refcas.scan_keys(names.FORMER + prefix, "", 1):
                return True
        return False


def _failure(name: str, reason: str) -> api.RecallReport:
    step = api.RecallStep(repository=name, action="examine", state="left", cause="failed", reason=reason)
    return api.RecallReport(steps=[step])


def _unknown_token(token_id: str) -> NotFound:
    return NotFound(f"there is no token of yours with the id {token_id}, and no change by one was found")
