"""The internal RepositoryRecall service: shut a token out of one repository, and undo its work there.

The order matters. Ref-CAS is first told to refuse the token's writes, and then its queued changes are
cancelled. Only after both does the log have all that the token will ever have done, so only then is the plan
made. A ref is put back by compare-and-swap, and if someone has moved it meanwhile, the plan is made again.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from ravenna.access import Caller, rights
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.flow import FLOW, WRITES, Flow
from ravenna.concurrency.reporting import reports_of
from ravenna.errors import FailedPrecondition, PermissionDenied, RavennaError, Unavailable
from ravenna.git import refnames
from ravenna.git.receive import Command
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import recall_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.proto.spelling import to_text
from ravenna.refcas.archive import HistoryGone
from ravenna.refcas.history import RefChange
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.refcas.state import State
from ravenna.replica.api.recall import plan
from ravenna.replica.api.recall.actions import standing_actions
from ravenna.replica.api.recall.plan import Step
from ravenna.replica.api.recall.reverts import BranchReverts
from ravenna.replica.api.recall.survey import Findings, Survey, changes_by
from ravenna.replica.api.recall.suspect import Suspect
from ravenna.replica.api.recall.wording import describe, describe_failure, describe_revert
from ravenna.replica.graph.snapshot import SnapshotLoader
from ravenna.replica.land.lander import LandingResources
from ravenna.replica.land.merge_queue import steps as queue_steps
from ravenna.replica.land.merge_queue.service import MergeQueues
from ravenna.replica.land.merge_queue.writing import commit_writes
from ravenna.replica.land.queue import LandingQueues
from ravenna.replica.land.result import UNCHANGED, LandingResult
from ravenna.replica.state.registry import Registry
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import Provenance, WriteRequest, origin_of
from ravenna.runtime import time_text

SERVICE = wire.DESCRIPTOR.services_by_name["RepositoryRecall"]

_REPORT_SECONDS = 1.0
_WRITES_AT_ONCE = 32
_PLANS_MAX = 4


class RecallResources(NamedTuple):
    """The parts of a replica that a recall uses."""

    registry: Registry
    snapshots: SnapshotLoader
    queues: LandingQueues
    merge_queues: MergeQueues
    refcas: RefCas
    landing: LandingResources


class RepositoryRecallService:
    """Implements the RepositoryRecall service of `internal.proto`. Only a frontend calls it."""

    def __init__(self, resources: RecallResources) -> None:
        self._resources = resources

    async def recall_in(
        self, caller: Caller, request: wire.RecallInRequest
    ) -> AsyncGenerator[api.RecallReport, None]:
        """Do or plan one repository's part of a recall, and stream the steps."""
        repository = await self._resources.registry.find_by_id(request.repository_id, request.name)
        if not repository:  # It has been deleted.
            return
        recall = _Recall(caller, request, repository, self._resources)
        async with aclosing(reports_of(recall.run, _REPORT_SECONDS)) as batches:
            async for steps in batches:
                yield api.RecallReport(token_name=recall.token_name, steps=steps)


class _Recall:
    """One run of a recall in one repository."""

    def __init__(
        self, caller: Caller, request: wire.RecallInRequest, repository: Repository, parts: RecallResources
    ) -> None:
        self.token_name = ""  # as the log has it
        self._caller = caller
        self._token = request.token if request.HasField("token") else None
        # Without the record, the frontend could not check that the token is the caller's.
        self._suspect = Suspect(request.token_id, request.since_ms, "" if self._token else caller.id)
        self._is_dry_run = request.dry_run
        self._repository = repository
        self._parts = parts
        self._history = parts.snapshots.log_history(repository)
        self._runtime = parts.landing.runtime
        self._limits = parts.landing.runtime.limits

    async def run(self, report: Callable[[api.RecallStep], None]) -> None:
        """Take every step, or only plan it, and report each."""
        self._send = report
        header = self._repository.state.header
        FLOW.set(Flow((header.name, WRITES), self._caller.quota_key))
        may_write = self._token and Caller(self._token).covers_repository(header)
        if not (may_write or await self._has_been_here()):
            return
        if not self._caller.covers_repository(header):
            reason = "the token has written to a repository that has since been renamed; ask the admin"
            report(api.RecallStep(action="examine", state="left", cause=plan.REFUSED, reason=reason))
            return
        if not self._is_dry_run:
            await self._shut_out()
        await self._cancel_entries()
        state, changes = await self._read_changes()
        await self._report_lost_history(state)
        for action in await self._read_actions(state):
            self._report(action)
        await for_each(changes, self._withdraw_status, _WRITES_AT_ONCE)

        for plans_left in reversed(range(_PLANS_MAX)):
            findings = await self._survey(state, changes)
            steps = await self._runtime.threads.run(plan.plan, findings.refs, state)
            if await self._put_back_all(steps, may_plan_again=bool(plans_left)):
                break
            await self._repository.refresh()
            state = self._repository.state.copy()
        for step in steps:
            if step.cause:
                self._report(describe(step))
        for ref, tip in sorted(findings.carriers.items()):
            reason = "someone else has brought commits of the token's to it"
            self._report(describe(Step(plan.REVIEW, ref, b"", tip, plan.BUILT_ON, reason)))
        await self._report_landed_by_others(findings, state)
        await self._revert_all(steps, state)

    def _report(self, step: api.RecallStep) -> None:
        step.repository = self._repository.state.header.name
        if step.cause:
            step.state = "left"
        else:
            step.state = "planned" if self._is_dry_run else "done"
        self._send(step)

    def _origin(self) -> pb.Origin:
        token_id = self._suspect.token_id
        origin = origin_of(self._caller, [f"recall={token_id}".encode()], self._runtime.now_ms())
        origin.recall_of = token_id  # Unlike a push option, this cannot be forged.
        origin.refs_max = 0  # A ref that comes back is not the caller's, so it takes none of its quota.
        return origin

    # Reading

    async def _has_been_here(self) -> bool:
        state, changes = await self._read_changes()
        return bool(changes or self._entries() or await self._read_actions(state))

    async def _read_actions(self, state: State) -> list[api.RecallStep]:
        async with self._parts.snapshots.history_reads.hold():
            found = await standing_actions(self._suspect, state, self._history)
        for _, change in found:
            self._note_name(change.origin)
        return [step for step, _ in found]

    async def _read_changes(self) -> tuple[State, list[RefChange]]:
        """Return a copy of the current state, and the token's changes up to that."""
        await self._repository.refresh()
        state = self._repository.state.copy()
        async with self._parts.snapshots.history_reads.hold():
            changes = await changes_by(self._suspect, state, self._history, self._limits)
        if changes:
            self._note_name(changes[0].origin)
        return state, changes

    def _note_name(self, origin: pb.Origin | None) -> None:
        assert origin
        self.token_name = self._suspect.name_in(origin)

    async def _survey(self, state: State, changes: Sequence[RefChange]) -> Findings:
        return await Survey(
            self._suspect,
            changes,
            state,
            repository=self._repository,
            refcas=self._parts.refcas,
            git=self._parts.landing.git,
            runtime=self._runtime,
        ).run()

    def _entries(self) -> list[tuple[bytes, pb.QueueEntry]]:
        """Return the token's queued changes, each with its branch."""
        return [
            (branch, entry)
            for branch, queue in self._repository.state.queues.by_branch.items()
            for entry in queue.entries.values()
            if self._suspect.made(entry.origin)
        ]

    async def _report_lost_history(self, state: State) -> None:
        """Say so if the token may be older than the log, since then no one can tell what else it did."""
        if not state.history_version:
            return
        records: Sequence[pb.LogRecord] = ()
        with suppress(HistoryGone):  # A sweep may just have taken them.
            records = await self._parts.refcas.read_log(self._repository.id, state.history_version)
        start_ms = min([state.header.horizon_ms, *(record.time_ms for record in records[:1])])
        created_ms = self._token.created_ms if self._token else 0  # Without its record, it may be of any age.
        if max(created_ms, self._suspect.since_ms) < start_ms:
            start = time_text(start_ms)
            reason = f"whatever the token did before {start} is past retention; to accept that, use --since"
            self._report(api.RecallStep(action="examine", cause=plan.ERASED, reason=reason))

    # Stopping the token

    async def _shut_out(self) -> None:
        """Have Ref-CAS refuse the token's writes, including those that are in flight."""
        token_id = self._suspect.token_id

        def configure(state: State) -> pb.Transaction | None:
            if token_id in state.header.settings.recalled_tokens:
                return None
            settings = copy_message(state.header.settings)
            settings.recalled_tokens.append(token_id)
            del settings.recalled_tokens[: -self._limits.access.recalled_tokens_kept]
            return pb.Transaction(configure=settings)

        await self._commit(configure)

    async def _cancel_entries(self) -> None:
        """Drop the token's queued changes. The queue may do so first, since the token is revoked."""
        repository = self._repository
        await repository.refresh()
        found = self._entries()
        lost_races = 0
        while not self._is_dry_run and (entries := self._entries()):
            branch, _ = entries[0]
            ids = [entry.id for its_branch, entry in entries if its_branch == branch]
            snapshot = queue_steps.QueueSnapshot.of(repository.state, branch, self._runtime.now_ms())
            some_ids = ids[: self._limits.landing.landing_batch_max]
            write = queue_steps.cancel(snapshot, some_ids, "its token has been recalled", self._origin())
            [version] = await commit_writes([write], repository, self._parts.landing.pipeline)
            lost_races += not version
            if lost_races > self._limits.landing.landing_tries_max:
                raise Unavailable("the queue keeps changing; run the recall again")
            await repository.refresh()
            self._parts.merge_queues.wake(repository)
        for branch, entry in found:
            self._note_name(entry.origin)
            result = repository.state.queues.results.get(entry.id)
            if not (result and result.commit):  # One that has just landed is reverted like any other.
                ref = to_text(branch)
                self._report(
                    api.RecallStep(action="cancel", ref=ref, after=entry.head.hex(), entry_id=entry.id)
                )

    async def _withdraw_status(self, change: RefChange) -> None:
        """If a change set a status that still counts, make it pending, so nothing lands on its word."""
        status = change.status
        if not status:
            return

        def withdraw(state: State) -> pb.Transaction | None:
            current = state.statuses.get(status.commit, status.check)
            if not current or current.version != status.version:
                return None
            description = "withdrawn, since its token has been recalled"
            return pb.Transaction(
                status=pb.Status(commit=status.commit, check=status.check, description=description),
                expected_status=pb.StatusVersion(
                    commit=status.commit, check=status.check, version=status.version
                ),
            )

        if withdraw(self._repository.state) and (self._is_dry_run or await self._commit(withdraw)):
            self._report(api.RecallStep(action="withdraw", after=status.commit.hex(), check=status.check))

    async def _commit(self, make_transaction: Callable[[State], pb.Transaction | None]) -> bool:
        """Commit what a function makes of the current state. Returns False if that is nothing."""
        repository = self._repository
        refcas = self._parts.refcas
        for _ in range(self._limits.refcas.fence_retries_max):
            await repository.refresh()
            transaction = make_transaction(repository.state)
            if not transaction:
                return False
            commit = change_commit(repository.state, transaction, self._caller.name, self._runtime)
            commit.origins[0].CopyFrom(self._origin())
            verdict = await until_definite(partial(refcas.commit, repository.id, commit), self._limits)
            repository.mark_stale()
            [outcome] = verdict.outcomes
            if not outcome.refusal:
                return True
            if outcome.refusal not in (pb.Outcome.FENCED, pb.Outcome.MOVED, pb.Outcome.UNAVAILABLE):
                raise FailedPrecondition(outcome.reason)
        raise Unavailable("the repository keeps changing; run the recall again")

    # Undoing its moves

    async def _put_back_all(self, steps: Sequence[Step], may_plan_again: bool) -> bool:
        """Put the plan's refs back. Returns False if one has moved, and the plan is to be made again."""
        is_current = True

        async def put_back(step: Step) -> None:
            nonlocal is_current
            try:
                if self._is_dry_run or await self._swap(step):
                    self._report(describe(step))
                elif may_plan_again:
                    is_current = False
                else:
                    raise Unavailable("the ref keeps moving; run the recall again")
            except RavennaError as error:
                self._report(describe_failure(step, error))

        to_take = [step for step in steps if step.action == plan.PUT_BACK and not step.cause]
        for _, group in groupby(to_take, key=lambda step: bool(step.before)):  # Deletions must end first.
            await for_each(list(group), put_back, _WRITES_AT_ONCE)
        return is_current

    async def _swap(self, step: Step) -> bool:
        """Put one ref back, as the caller. Returns False if it is no longer where the token left it."""
        repository = self._repository
        request = WriteRequest(
            caller=self._caller,
            name=repository.state.header.name,
            format=repository.format,
            commands=[Command(step.ref, step.after, step.before)],
            atomic=True,
            pack=None,
            provenance=Provenance(self._origin()),
        )
        result = await self._parts.landing.pipeline.write(request, repository)
        if result.lost_race:
            return False
        result.raise_refusal()
        return True

    def _reverts_on(self, branch: bytes, state: State) -> BranchReverts:
        return BranchReverts(
            self._repository,
            branch,
            state.refs.oid(branch),
            self._origin(),
            queues=self._parts.queues,
            merge_queues=self._parts.merge_queues,
            resources=self._parts.landing,
        )

    async def _revert_all(self, steps: Sequence[Step], state: State) -> None:
        for branch, group in groupby(steps, key=lambda step: step.ref):
            of_branch = [step for step in group if not step.cause]
            to_revert = [step for step in of_branch if step.action == plan.REVERT]
            if not to_revert:
                continue
            if of_branch[0].action == plan.PUT_BACK:  # The reverts go on top of that.
                state.refs.put(branch, of_branch[0].before, b"", 0)
            reverts = self._reverts_on(branch, state)
            refusal = self._landing_refusal(branch, state)
            if self._is_dry_run or refusal:
                for step, outcome in await reverts.preview(to_revert):
                    if not _is_reverted_already(outcome):
                        self._report_revert(step, PermissionDenied(refusal) if refusal else outcome)
            else:
                async with aclosing(reverts.land(to_revert)) as outcomes:
                    async for step, outcome in outcomes:
                        self._report_revert(step, outcome)

    def _landing_refusal(self, branch: bytes, state: State) -> str | None:
        """Return why the caller may not add commits to a branch, either by landing or by pushing."""
        rules = state.header.settings.rules
        is_land_only = any(rule.land_only and refnames.matches(rule.pattern, branch) for rule in rules)
        if not (is_land_only or rights.ref_refusal(self._caller, branch)):
            return None
        return rights.ref_refusal(self._caller, refnames.landing_ref(branch))

    def _report_revert(self, step: Step, outcome: LandingResult | RavennaError) -> None:
        if not _is_reverted_already(outcome):
            self._report(describe_revert(step, outcome, self._is_dry_run))

    async def _report_landed_by_others(self, findings: Findings, state: State) -> None:
        """List the token's commits that someone else has vouched for, unless they have been reverted."""
        branch = state.header.head
        reason = "someone else has landed this commit of the token's; revert it if it is bad"
        steps = [
            Step(plan.REVERT, branch, move.old, move.new, plan.LANDED_BY_OTHER, reason)
            for move in findings.landed_by_others
        ]
        for step, outcome in await self._reverts_on(branch, state).preview(steps):
            if not _is_reverted_already(outcome):
                self._report(describe(step))


def _is_reverted_already(outcome: LandingResult | RavennaError) -> bool:
    return isinstance(outcome, LandingResult) and outcome.outcome == UNCHANGED
