"""Land several at once: each on the result of the one before, and all in one pack and one Commit."""

from typing import NamedTuple

from ravenna.access import ADMIN
from ravenna.errors import FailedPrecondition, LimitExceeded, RavennaError, Unavailable, show
from ravenna.git import refnames
from ravenna.git.commits import Person
from ravenna.git.entries import TooLarge
from ravenna.git.process import Git
from ravenna.git.receive import Command
from ravenna.packs.cache import PackCache
from ravenna.packs.reader import ObjectMissing, ObjectReader
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.replica.graph.objects import BUDGET, ObjectGraph
from ravenna.replica.land.git_runner import GitMerger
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


class Landing(NamedTuple):
    head: bytes | PendingCommit
    pushed: CheckedPack | None  # objects that are checked, and not stored
    mark: Provenance
    name: str  # that the repository was asked for by


class LandingBatch:
    """One try, from the repository's state of the moment."""

    def __init__(
        self,
        repository: Repository,
        branch: bytes,
        mainline: Mainline,
        cache: PackCache,
        git: Git,
        runtime: Runtime,
    ) -> None:
        self._repository = repository
        self._branch = branch
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._objects = ObjectGraph(repository, runtime)
        self._mainline = mainline
        self._version = repository.state.version
        self._tips = [repository.state.refs.oid(branch)]
        self._marks: list[Provenance] = []
        self._pushed_bytes = 0
        self._name = repository.state.header.name
        # Each holds only if that many steps are committed.
        self._results: list[tuple[LandingResult | RavennaError, int]] = []

    @property
    def is_full(self) -> bool:
        """Its pack is to stay small enough to be examined in memory, and to share an upload."""
        objects, limits = self._objects, self._limits
        return (
            len(self._results) >= limits.landing.landing_batch_max
            or 4 * (objects.made_bytes + self._pushed_bytes) > 3 * limits.check.memory_pack_bytes_max
            or 4 * (len(objects.made) + len(objects.pushed)) > 3 * limits.check.memory_objects_max
        )

    def holds_key_of(self, landing: Landing) -> bool:
        return bool(landing.mark.key) and any(mark.key == landing.mark.key for mark in self._marks)

    async def add(self, landing: Landing) -> None:
        objects, tip = self._objects, self._tips[-1]
        counts = len(objects.made), len(objects.pushed)
        result: LandingResult | RavennaError
        try:
            result = await self._place(landing)
        except Conflict as conflict:
            result = LandingResult(CONFLICT, conflicts=conflict.paths)
        except TooLarge:
            result = LimitExceeded("a commit or a tree is too large to land; rebase it yourself")
        except ObjectMissing:
            result = Unavailable("a garbage collection has taken some of the commits' objects; try again")
        except RavennaError as error:
            result = error
        reached = result.commit if isinstance(result, LandingResult) and result.outcome != REPEATED else b""
        if reached in (b"", tip):
            objects.keep_first(*counts)
        if reached and (reached != tip or landing.mark.key):  # A key is recorded even if nothing moves.
            self._tips.append(reached)
            self._marks.append(landing.mark)
            if landing.pushed and len(objects.pushed) > counts[1]:
                self._pushed_bytes += landing.pushed.entry_bytes
        if isinstance(result, RavennaError) and not isinstance(result, Refused):
            self._mainline.reset()  # It may have been stopped halfway.
        self._results.append((result, len(self._marks)))

    async def commit(self, pipeline: Pipeline) -> list[LandingResult | RavennaError]:
        """The results of the first few. The rest lost a race, and must be tried again."""
        versions = [self._version]
        try:
            if self._marks:
                versions += await self._submit(pipeline)
        finally:
            if len(versions) < len(self._tips):
                self._mainline.reset()
        return [
            result
            if isinstance(result, RavennaError) or result.version
            else result._replace(version=versions[steps])
            for result, steps in self._results
            if steps < len(versions)
        ]

    async def _place(self, landing: Landing) -> LandingResult:
        state, objects, branch = self._repository.state, self._objects, self._branch
        if landing.name != self._name or state.header.deleted_ms:
            raise FailedPrecondition(f"repository {landing.name} has been renamed or deleted")
        if seen := idempotency.earlier(state, landing.mark):
            return LandingResult(REPEATED, seen.oid, version=seen.version)
        if not (self._tips[-1] or may_create(state, branch)):
            raise FailedPrecondition(
                f"there is no branch {show(branch.removeprefix(refnames.BRANCHES))} to land on"
            )
        objects.reader = ObjectReader(self._repository.locator, BUDGET)
        if landing.pushed:
            objects.add_pushed(landing.pushed.objects, landing.pushed.entries)
        committer = Person.of_actor(landing.mark.origin.actor, self._runtime.now_ms())
        placing = Rebaser(
            self._mainline,
            objects,
            GitMerger(objects, self._repository, self._cache, self._git, self._runtime),
            self._limits,
        )
        if isinstance(landing.head, PendingCommit):
            return await placing.make(self._tips[-1], landing.head, committer)
        return await placing.place(self._tips[-1], landing.head, committer)

    async def _submit(self, pipeline: Pipeline) -> list[int]:
        """The versions of the steps that were committed."""
        repository = self._repository
        command = Command(self._branch, self._tips[0], self._tips[-1])
        steps = [*map(LandingStep, self._tips[1:], self._marks)]
        pack = await self._objects.thin_pack(self._new_objects())
        request = WriteRequest(
            ADMIN, self._name, repository.format, [command], True, pack, self._marks[0], steps
        )
        result = await pipeline.write(request, repository)
        versions: list[int] = []
        for outcome in result.outcomes:
            if outcome.refusal == pb.Outcome.REPEATED:
                return versions
            if outcome.refusal:
                break
            versions.append(outcome.version)
        if not result.is_outrun:
            result.raise_refusal()
        return versions

    def _new_objects(self) -> list[bytes]:
        """Git resends commits of the branch that it is not sure the server has."""
        known = self._repository.known
        return [oid for oid, pushed in self._objects.pushed.items() if known.unknown(pushed.kind, {oid})]


def may_create(state: State, branch: bytes) -> bool:
    """Otherwise a slip of the hand would make a branch, and the work would seem to have landed."""
    rules = state.header.settings.rules
    return not any(state.refs.under(refnames.BRANCHES)) or any(
        rule.land_only and refnames.matches(rule.pattern, branch) for rule in rules
    )
