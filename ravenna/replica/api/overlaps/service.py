"""The Overlaps service of the public API."""

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition
from ravenna.proto import overlaps_pb2 as api
from ravenna.replica.graph.snapshot import SnapshotLoader
from ravenna.replica.land.lander import LandingResources


class OverlapsService:
    """Implements the Overlaps service of `overlaps.proto`."""

    def __init__(self, snapshots: SnapshotLoader, resources: LandingResources) -> None:
        self._snapshots = snapshots
        self._resources = resources

    async def list_overlaps(self, caller: Caller, request: api.ListOverlapsRequest) -> api.OverlapList:
        """Name the live branches and the queued changes that touch the same files as a branch."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            await snapshot.resolve_commits(request.branch, request.base)
            raise FailedPrecondition("this server cannot compare branches yet")
