"""The asyncio twin of `ravenna.client.recall`. Do not edit: run `make proto`."""

from collections.abc import Callable
from contextlib import aclosing

from ravenna.client.aio.transport import AsyncTransport
from ravenna.errors import Unavailable
from ravenna.proto import recall_pb2 as api


class AsyncRecallMethods:
    """The call of the Recall service, for the admin and for issuers. `Client` inherits it."""

    _transport: AsyncTransport

    async def recall_token(
        self,
        token_or_id: str,
        *,
        since: str = "",
        name: str = "",
        dry_run: bool = False,
        on_step: Callable[[api.RecallStep], None] | None = None,
    ) -> api.RecallReport:
        """Revoke a token and undo its work, or with `dry_run` only plan that. Look at the result's `left`.

        `since` keeps what it did before that time, and `name` what it did in other repositories. `on_step`
        is called with each step as that is taken. After any failure, call this again: it does nothing twice.
        """
        request = api.RecallRequest(token=token_or_id, since=since, name=name, dry_run=dry_run)
        whole = api.RecallReport()
        async with aclosing(
            self._transport.stream("Recall/RecallToken", request, api.RecallReport)
        ) as reports:
            async for report in reports:
                whole.MergeFrom(report)
                if on_step:
                    for step in report.steps:
                        on_step(step)
        if not whole.finished:
            raise Unavailable("the recall was cut short; run it again")
        return whole
