"""Say what a sequence of reverts would do to a branch, and store nothing."""

import asyncio
from collections.abc import Sequence
from functools import partial

from ravenna.errors import RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.replica.land.lander import Lander, LandingResources
from ravenna.replica.land.mainline import Mainline
from ravenna.replica.land.result import REVERTED, LandingResult
from ravenna.replica.land.reverting.targets import PendingRevert
from ravenna.replica.state.repository import Repository


async def preview_reverts(
    repository: Repository,
    tip: bytes,
    reverts: Sequence[PendingRevert],
    origin: pb.Origin,
    resources: LandingResources,
) -> list[LandingResult | RavennaError]:
    """Work out each revert on the result of those before it, as if each landed by itself.

    Returns one result for each: `REVERTED`, `UNCHANGED` if it is reverted already, `CONFLICT` with its paths,
    or the error that it would meet. One that fails is skipped. The results' commits are not stored.
    """
    lander = Lander(repository, Mainline(resources.runtime.limits), resources)
    results = []
    for pending in reverts:
        savepoint = lander.objects.savepoint()
        result = await lander.result_of(partial(lander.land, tip, pending, origin))
        if isinstance(result, LandingResult) and result.outcome == REVERTED:
            tip = result.commit
        else:
            lander.objects.roll_back(savepoint)
        results.append(result)
        await asyncio.sleep(0)  # A revert may need no I/O, and must not hold up the loop.
    return results
