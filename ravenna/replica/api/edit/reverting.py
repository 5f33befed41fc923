"""The Revert call: take commits or whole landings back out of a branch, through its landing queue."""

import asyncio

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, show
from ravenna.git import refnames
from ravenna.git.receive import KEEP_IDS, SQUASH
from ravenna.proto import changes_pb2 as api
from ravenna.replica.api.edit import validation
from ravenna.replica.api.edit.calls import describe
from ravenna.replica.api.edit.landing import LandCall
from ravenna.replica.api.edit.revert_targets import TargetFinder
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.land.lander import Landing
from ravenna.replica.land.result import LandingResult
from ravenna.replica.land.reverting.targets import PendingRevert, RevertTarget
from ravenna.replica.write import idempotency


class RevertCall(LandCall):
    """The part of the Changes service that reverts."""

    async def revert(self, caller: Caller, request: api.RevertRequest) -> api.CommitResult:
        """Land new commits that undo some of a branch's commits or landings."""
        self._check_revert(request)
        message = validation.message_of(request, self._limits) if request.message else b""
        targets: list[RevertTarget] = []
        async with self._snapshots.enter(caller, request.name, writes=True) as snapshot:
            branch = validation.branch_of(snapshot.state, request.branch)
            validation.check_may_write(caller, refnames.landing_ref(branch))
            # The key is bound to the revisions as written, since for a retry `main` is the revert itself.
            asked = sorted(request.commits), sorted(request.versions), request.landing, request.mainline
            writer = self._writer(caller, request, key_scope=branch, digest=repr((asked, message)).encode())
            first_try = idempotency.find_first_try(snapshot.state, writer.provenance)
            if first_try:
                result = LandingResult.repeat_of(first_try)
            else:
                tip = snapshot.state.refs.oid(branch)
                try:
                    async with asyncio.timeout(self._limits.api.undo_seconds):
                        targets = await self._find_targets(request, snapshot, branch, tip)
                except TimeoutError:
                    raise LimitExceeded(
                        "the commits lie too far back to be found in time; give fewer, or name a landing by "
                        "its version"
                    ) from None
                pending = PendingRevert(targets, message, checked_tip=tip)
                landing = Landing(pending, None, writer.provenance, request.name)
                result = await self._land_or_try(caller, snapshot, branch, landing, request.dry_run)

        described = describe(result) if request.dry_run else await self._final_result(caller, request, result)
        described.dry_run = request.dry_run
        for target in targets:
            described.targets.add(before=target.before.hex(), after=target.after.hex())
        return described

    def _check_revert(self, request: api.RevertRequest) -> None:
        count = len(request.commits) + len(request.versions)
        if not count or not all(request.commits):
            raise InvalidArgument("give the commits to revert, or the versions of their landings")
        limit = self._limits.landing.reverted_commits_max
        if count > limit:
            raise LimitExceeded(f"over the limit of {limit} commits or landings; revert them in steps")
        if request.mainline and (request.landing or not request.commits):
            raise InvalidArgument("a landing takes no mainline, since it goes back to where the branch was")
        if {SQUASH.decode(), KEEP_IDS.decode()} & set(request.push_options):
            raise InvalidArgument("a revert makes its own commits, and takes neither `squash` nor `keep-ids`")
        if any(".." in revision for revision in request.commits):
            raise InvalidArgument("a range cannot be reverted; give each commit, or use --landing")

    async def _find_targets(
        self, request: api.RevertRequest, snapshot: Snapshot, branch: bytes, tip: bytes
    ) -> list[RevertTarget]:
        """Return what the request stands for on a branch that is at `tip`, newest first."""
        if not tip:
            raise NotFound(f"there is no branch {show(branch.removeprefix(refnames.BRANCHES))} to revert on")
        repository = snapshot.repository
        queries = GitQueries(repository, self._resources.git, self._limits)
        git = self._resources.git_runner(snapshot.objects, repository)
        finder = TargetFinder(snapshot, branch, tip, queries, git)
        named = dict.fromkeys(await snapshot.resolve_commits(*request.commits))
        commits = [await finder.on_branch(commit, may_be_squashed=request.landing) for commit in named]

        targets = []
        if not request.landing:
            targets = [await finder.of_commit(commit, request.mainline) for commit in commits]
        if request.landing or request.versions:
            async with self._snapshots.history_reads.hold():
                history = self._snapshots.log_history(repository)
                targets += await finder.landings(
                    commits if request.landing else (), request.versions, history
                )
        return await finder.newest_first(targets)
