"""The asyncio twin of `ravenna.client.checks`. Do not edit: run `make proto`."""

from collections.abc import AsyncIterator

from ravenna.client.aio.transport import AsyncTransport
from ravenna.client.reading import Name
from ravenna.proto import checks_pb2 as api
from ravenna.proto.spelling import to_api_text


class AsyncCheckMethods:
    """The calls of the Checks and Queue services. `Client` inherits them."""

    _transport: AsyncTransport

    async def set_status(
        self,
        name: str,
        revision: Name,
        check: str,
        state: str,
        *,
        description: str = "",
        link: str = "",
        output: str = "",
        expected_version: int | None = None,
    ) -> api.Status:
        """Say that a check of a commit is "pending", or has ended in "success", "failure" or "error".

        The end of `output` is shown to whoever's change it refuses. With `expected_version`, it raises
        `Aborted` unless the present status has that version, or for zero unless there is none.
        """
        request = api.SetStatusRequest(
            name=name,
            revision=to_api_text(revision),
            check=check,
            state=state,
            description=description,
            link=link,
            output=output,
            expected_version=expected_version,
        )
        return await self._transport.call("Checks/SetStatus", request, api.Status)

    async def statuses(self, name: str, revision: Name = "") -> api.Statuses:
        """Return the latest status of each check that has reported on a commit."""
        request = api.ListStatusesRequest(name=name, revision=to_api_text(revision))
        return await self._transport.call("Checks/ListStatuses", request, api.Statuses)

    async def queues(
        self,
        name: str,
        branch: Name = "",
        *,
        entries_max: int | None = None,
        results_max: int | None = None,
        change_tag: str = "",
    ) -> api.Queues:
        """Return the merge queue of one branch, or else all of a repository's.

        Given the `change_tag` of an earlier result, it waits a while for candidates or statuses to change.
        """
        request = api.GetQueuesRequest(
            name=name,
            branch=to_api_text(branch),
            entries_max=entries_max,
            results_max=results_max,
            change_tag=change_tag,
        )
        return await self._transport.call("Queue/GetQueues", request, api.Queues)

    async def landings(self, name: str, branch: Name = "", *, period: str = "day") -> api.Landings:
        """Count a branch's landings over the last "hour", "day" or "week", and list the latest."""
        request = api.GetLandingsRequest(name=name, branch=to_api_text(branch), period=period)
        return await self._transport.call("Queue/GetLandings", request, api.Landings)

    def follow_entry(self, name: str, entry_id: int) -> AsyncIterator[api.QueueEntry]:
        """Yield an entry of a merge queue as it changes. The last one has its `outcome`."""
        return self._transport.stream(
            "Queue/FollowEntry", api.EntryRequest(name=name, id=entry_id), api.QueueEntry
        )

    async def cancel_entry(self, name: str, entry_id: int) -> api.QueueEntry:
        """Take a change out of its merge queue. A token may cancel only its own."""
        return await self._transport.call(
            "Queue/CancelEntry", api.EntryRequest(name=name, id=entry_id), api.QueueEntry
        )

    async def move_to_front(self, name: str, entry_id: int) -> api.QueueEntry:
        """Make a change the first of its merge queue."""
        return await self._transport.call(
            "Queue/MoveToFront", api.EntryRequest(name=name, id=entry_id), api.QueueEntry
        )

    async def set_paused(self, name: str, branch: Name = "", *, paused: bool) -> api.BranchQueue:
        """Pause a merge queue, so that changes join it and none leaves it, or resume it."""
        request = api.SetPausedRequest(name=name, branch=to_api_text(branch), paused=paused)
        return await self._transport.call("Queue/SetPaused", request, api.BranchQueue)
