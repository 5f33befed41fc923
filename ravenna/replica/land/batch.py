"""Land several at once: each on the result of the one before, and all in one pack and one Commit.

A batch starts from one state of the repository, and is worked out in memory. Each landing that moves the
branch adds a **step**. The steps are committed as a chain of transactions, so each landing has a version and
an event of its own, while all share one upload and one log record.

Ref-CAS applies a step only if the branch is where the step before left it. So if another writer has moved the
branch, the chain is refused, and the queue works the landings out again.

The invariant is that a result is given only if every step before it was committed. That also holds for a
conflict or for "nothing to land", which may be true only on top of an earlier landing of the batch.
"""

from typing import NamedTuple

from ravenna.access import ADMIN
from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Unavailable, show
from ravenna.git import refnames
from ravenna.git.commits import Person
from ravenna.git.entries import TooLarge
from ravenna.git.process import Git
from ravenna.git.receive import Command
from ravenna.packs.read.reader import ObjectMissing, ObjectReader
from ravenna.packs.store.disk_cache import PackCache
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import READ_BUDGET, ObjectGraph
from ravenna.replica.land.git_runner import GitRunner
from ravenna.replica.land.lfs_files import LfsFiles
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.pending_commit import PendingCommit
from ravenna.replica.land.rebase import Rebaser
from ravenna.replica.land.result import CONFLICT, REPEATED, Conflict, LandingResult, Refused
from ravenna.replica.state.repository import Repository
from ravenna.replica.write import idempotency
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.pipeline import Pipeline
from ravenna.replica.write.request import LandingStep, Provenance, WriteRequest
from ravenna.runtime import Runtime

# A batch is full at this share of what can be checked in memory, which leaves room for its last landing.
_FULL_SHARE = 0.75


class Landing(NamedTuple):
    """A request to put something on a branch."""

    head: bytes | PendingCommit  # the oid of the last commit to land, or a commit that is yet to be made
    pushed: CheckedPack | None  # objects that came with it, which are checked and not stored
    provenance: Provenance
    repository_name: str  # as the caller gave it, since the caller's rights were checked for that name


class _TentativeResult(NamedTuple):
    """The result of a landing, which holds only if the batch's first `step_count` steps are committed."""

    result: LandingResult | RavennaError
    step_count: int


class LandingBatch:
    """One try to land several changes, from the repository's state of the moment.

    Call `add` for each landing, and then `commit` once.
    """

    def __init__(
        self,
        repository: Repository,
        branch: bytes,
        mainline: Mainline,
        blobs: BlobStore,
        cache: PackCache,
        git: Git,
        runtime: Runtime,
    ) -> None:
        self._repository = repository
        self._branch = branch
        self._mainline = mainline
        self._blobs = blobs
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._objects = ObjectGraph(repository, runtime)

        # The state moves at every await, so the starting point is noted here.
        self._repository_name = repository.state.header.name
        self._start_version = repository.state.version
        self._start_tip = repository.state.refs.oid(branch)

        self._tip = self._start_tip  # where the steps so far take the branch
        self._steps: list[LandingStep] = []
        self._results: list[_TentativeResult] = []  # one for each landing
        self._pushed_bytes = 0

    @property
    def is_full(self) -> bool:
        """Whether to add no more. The pack is to stay small enough to check in memory and share an upload."""
        objects = self._objects
        limits = self._limits
        pack_bytes = objects.created_bytes + self._pushed_bytes
        object_count = len(objects.created) + len(objects.pushed)
        return (
            len(self._results) >= limits.landing.landing_batch_max
            or pack_bytes > _FULL_SHARE * limits.check.memory_pack_bytes_max
            or object_count > _FULL_SHARE * limits.check.memory_objects_max
        )

    def has_idempotency_key_of(self, landing: Landing) -> bool:
        """Tell whether a step has this landing's key.

        The landing must then wait for the next batch, which will find the key in the repository's state.
        """
        key = landing.provenance.key
        return bool(key) and any(step.provenance.key == key for step in self._steps)

    async def add(self, landing: Landing) -> None:
        """Work out a landing on top of those before it. If it fails, the error becomes its result."""
        objects = self._objects
        savepoint = objects.savepoint()
        result = await self._result_or_error(landing)

        new_tip = b""  # stays empty after an error, a conflict or a repeat
        if isinstance(result, LandingResult) and result.outcome != REPEATED:
            new_tip = result.commit
        moves_branch = new_tip not in (b"", self._tip)
        if not moves_branch:
            objects.roll_back(savepoint)
        # An idempotency key is recorded even if nothing moves.
        if moves_branch or (new_tip and landing.provenance.key):
            self._tip = new_tip
            self._steps.append(LandingStep(new_tip, landing.provenance))
            if landing.pushed and len(objects.pushed) > savepoint.pushed:
                self._pushed_bytes += landing.pushed.entry_bytes

        if isinstance(result, RavennaError) and not isinstance(result, Refused):
            self._mainline.reset()  # The error may have stopped it halfway through an update.
        self._results.append(_TentativeResult(result, step_count=len(self._steps)))

    async def commit(self, pipeline: Pipeline) -> list[LandingResult | RavennaError]:
        """Write the batch, and return the results of its landings in the order in which they were added.

        The list may be short. The landings beyond its end lost a race, and must be tried again.
        """
        step_versions: list[int] = []
        try:
            if self._steps:
                step_versions = await self._write_steps(pipeline)
        finally:
            if len(step_versions) < len(self._steps):
                self._mainline.reset()  # It may know commits that did not reach the branch.

        version_after_steps = [self._start_version, *step_versions]
        results: list[LandingResult | RavennaError] = []
        for result, step_count in self._results:
            if step_count > len(step_versions):
                break
            if isinstance(result, LandingResult) and not result.version:  # A repeat has its first version.
                result = result._replace(version=version_after_steps[step_count])
            results.append(result)
        return results

    async def _result_or_error(self, landing: Landing) -> LandingResult | RavennaError:
        try:
            return await self._work_out(landing)
        except Conflict as conflict:
            return LandingResult(CONFLICT, conflicts=conflict.paths)
        except TooLarge:
            return LimitExceeded("a commit or a tree is too large to land; rebase it yourself")
        except ObjectMissing:
            return Unavailable("a garbage collection has taken some of the commits' objects; try again")
        except RavennaError as error:
            return error

    async def _work_out(self, landing: Landing) -> LandingResult:
        """Find where a landing takes the branch, and create the objects for that in memory."""
        state = self._repository.state
        objects = self._objects
        if landing.repository_name != self._repository_name or state.header.deleted_ms:
            raise FailedPrecondition(f"repository {landing.repository_name} has been renamed or deleted")
        first_try = idempotency.find_first_try(state, landing.provenance)
        if first_try:
            return LandingResult.repeat_of(first_try)
        if not self._tip and not _may_create_branch(state, self._branch):
            short_name = self._branch.removeprefix(refnames.BRANCHES)
            raise FailedPrecondition(f"there is no branch {show(short_name)} to land on")

        # Each landing has a budget of its own for reading, and an allowance of its own for git.
        objects.reader = ObjectReader(self._repository.locator, READ_BUDGET)
        git = GitRunner(objects, self._repository, self._cache, self._git, self._runtime)
        if landing.pushed:
            objects.add_pushed(landing.pushed.objects, landing.pushed.entries)
        committer = Person.of_actor(landing.provenance.origin.actor, self._runtime.now_ms())
        push_options = landing.provenance.origin.push_options
        lfs_files = LfsFiles(objects, self._repository, push_options, self._blobs, self._runtime)
        rebaser = Rebaser(self._mainline, objects, git, lfs_files, self._limits)
        if isinstance(landing.head, PendingCommit):
            return await rebaser.land_pending_commit(self._tip, landing.head, committer)
        return await rebaser.land_commits(self._tip, landing.head, committer)

    async def _write_steps(self, pipeline: Pipeline) -> list[int]:
        """Run the steps through the write pipeline, and return the versions of those that were committed."""
        pack = await self._objects.thin_pack(self._new_pushed_oids())
        request = WriteRequest(
            caller=ADMIN,  # Each caller's right to land was checked before its landing was queued.
            name=self._repository_name,
            format=self._repository.format,
            commands=[Command(self._branch, self._start_tip, self._tip)],
            atomic=True,
            pack=pack,
            provenance=self._steps[0].provenance,
            landing_steps=self._steps,
        )
        result = await pipeline.write(request, self._repository)
        versions: list[int] = []
        for outcome in result.outcomes:
            if outcome.refusal == pb.Outcome.REPEATED:  # Another write had its key. The next try finds that.
                return versions
            if outcome.refusal:
                break
            versions.append(outcome.version)
        if not result.lost_race:  # A branch that has moved is no error: it leads to another try.
            result.raise_refusal()
        return versions

    def _new_pushed_oids(self) -> list[bytes]:
        """Return the pushed objects that are not known to be stored.

        Git resends commits of the branch that it is not sure the server has.
        """
        known = self._repository.known_objects
        pushed = self._objects.pushed
        return [oid for oid, item in pushed.items() if known.unknown(item.object_type, {oid})]


def _may_create_branch(state: State, branch: bytes) -> bool:
    """Tell whether a landing may create this branch: only as the first, or under a land-only rule.

    Otherwise a typing mistake would make a branch, and the work would seem to have landed.
    """
    if not any(state.refs.under(refnames.BRANCHES)):
        return True
    rules = state.header.settings.rules
    return any(rule.land_only and refnames.matches(rule.pattern, branch) for rule in rules)
