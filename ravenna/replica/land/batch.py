"""Land several at once: each on the result of the one before, and all in one pack and one Commit.

A batch starts from one state of the repository, and is worked out in memory. Each landing that moves the
branch adds a **step**. The steps are committed as a chain of transactions, so each landing has a version and
an event of its own, while all share one upload and one log record.

Ref-CAS applies a step only if the branch is where the step before left it. So if another writer has moved the
branch, the chain is refused, and the queue works the landings out again.

The invariant is that a result is given only if every step before it was committed. That also holds for a
conflict or for "nothing to land", which may be true only on top of an earlier landing of the batch.
"""

from functools import partial
from typing import NamedTuple

from ravenna.access import ADMIN
from ravenna.errors import RavennaError
from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.gates import gate_of
from ravenna.replica.land.lander import Lander, Landing, LandingResources, earlier_result
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.result import REPEATED, LandingResult
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.request import LandingStep, WriteRequest


class _TentativeResult(NamedTuple):
    """The result of a landing, which holds only if the batch's first `step_count` steps are committed."""

    result: LandingResult | RavennaError
    step_count: int


class LandingBatch:
    """One try to land several changes, from the repository's state of the moment.

    Call `add` for each landing, and then `commit` once.
    """

    def __init__(
        self, repository: Repository, branch: bytes, mainline: Mainline, resources: LandingResources
    ) -> None:
        self._repository = repository
        self._branch = branch
        self._mainline = mainline
        self._pipeline = resources.pipeline
        self._limits = resources.runtime.limits
        self._lander = Lander(repository, mainline, resources, branch)

        # The state moves at every await, so the starting point is noted here.
        self._repository_name = repository.state.header.name
        self._start_version = repository.state.version
        self._start_tip = repository.state.refs.oid(branch)

        self._tip = self._start_tip  # where the steps so far take the branch
        self._steps: list[LandingStep] = []
        self._results: list[_TentativeResult] = []  # one for each landing

    @property
    def is_full(self) -> bool:
        """Whether to add no more."""
        return len(self._results) >= self._limits.landing.landing_batch_max or self._lander.is_full

    def has_idempotency_key_of(self, landing: Landing) -> bool:
        """Tell whether a step has this landing's key.

        The landing must then wait for the next batch, which will find the key in the repository's state.
        """
        key = landing.provenance.key
        return bool(key) and any(step.provenance.key == key for step in self._steps)

    async def add(self, landing: Landing) -> None:
        """Work out a landing on top of those before it. If it fails, the error becomes its result."""
        objects = self._lander.objects
        savepoint = objects.savepoint()
        result = await self._lander.result_of(partial(self._work_out, landing))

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
                self._lander.pushed_bytes += landing.pushed.entry_bytes
        self._results.append(_TentativeResult(result, step_count=len(self._steps)))

    async def commit(self) -> list[LandingResult | RavennaError]:
        """Write the batch, and return the results of its landings in the order in which they were added.

        The list may be short. The landings beyond its end lost a race, and must be tried again.
        """
        step_versions: list[int] = []
        try:
            if self._steps:
                step_versions = await self._write_steps()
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

    async def _work_out(self, landing: Landing) -> LandingResult:
        """Find where a landing takes the branch, and create the objects for that in memory."""
        repeat = earlier_result(landing, self._repository.state, self._branch, self._tip)
        if repeat:
            return repeat
        if landing.pushed:
            self._lander.objects.add_pushed(landing.pushed.objects, landing.pushed.entries)
        return await self._lander.land(
            self._tip, landing.head, landing.provenance.origin, landing.squash_message
        )

    async def _write_steps(self) -> list[int]:
        """Run the steps through the write pipeline, and return the versions of those that were committed."""
        pack = await self._lander.pack()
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
        result = await self._pipeline.write(request, self._repository)
        versions: list[int] = []
        for outcome in result.outcomes:
            if outcome.refusal == pb.Outcome.REPEATED:  # Another write had its key. The next try finds that.
                return versions
            if outcome.refusal:
                break
            versions.append(outcome.version)
        # A branch that has moved, or has come to require checks, is no error: it leads to another try.
        is_gated_now = gate_of(self._repository.state.header.settings.rules, self._branch).checks
        if result.error or not (result.lost_race or is_gated_now):
            result.raise_refusal()
        return versions
