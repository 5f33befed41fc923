"""The asyncio twin of `ravenna.client.overlaps`. Do not edit: run `make proto`."""

from ravenna.client.aio.transport import AsyncTransport
from ravenna.client.overlaps import _PAGE_SIZE_MAX
from ravenna.client.reading import Name
from ravenna.proto import overlaps_pb2 as api
from ravenna.proto.spelling import to_api_text


class AsyncOverlapMethods:
    """The call of the Overlaps service. `Client` inherits it."""

    _transport: AsyncTransport

    async def overlaps(
        self,
        name: str,
        branch: Name,
        *,
        base: Name = "",
        conflicts_only: bool = False,
        count: int | None = 200,
        page_token: str = "",
    ) -> api.OverlapList:
        """Find the live branches and the queued changes that touch the same files as a branch.

        Each has a `verdict` on whether the branch would conflict with it, once it has landed on `base`. That
        is the default branch unless it is given. `conflicts_only` leaves out those that merge cleanly.

        It returns up to `count` of them, or all for None. If there may be more, the result has a
        `next_page_token`, to pass as `page_token`.
        """
        request = api.ListOverlapsRequest(
            name=name,
            branch=to_api_text(branch),
            base=to_api_text(base),
            conflicts_only=conflicts_only,
            page_size=min(count or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX),
            page_token=page_token,
        )
        found = await self._page_of_overlaps(request)
        while found.next_page_token and (count is None or len(found.overlaps) < count):
            request.page_token = found.next_page_token
            if count:
                request.page_size = min(count - len(found.overlaps), _PAGE_SIZE_MAX)
            page = await self._page_of_overlaps(request)
            found.overlaps.extend(page.overlaps)
            found.skipped.extend(page.skipped)
            found.skipped_count += page.skipped_count
            found.unread_count = max(found.unread_count, page.unread_count)
            found.next_page_token = page.next_page_token
        return found

    async def _page_of_overlaps(self, request: api.ListOverlapsRequest) -> api.OverlapList:
        """Ask for a page, and again for as long as the server gets further with branches new to it."""
        page = await self._transport.call("Overlaps/ListOverlaps", request, api.OverlapList)
        while page.unread_count:
            unread_before = page.unread_count
            page = await self._transport.call("Overlaps/ListOverlaps", request, api.OverlapList)
            if page.unread_count >= unread_before:
                break
        return page
