"""What every action goes through: a preview, a form that confirms just that, and one run.

A form carries a digest of the facts that its preview showed. When it is sent, the preview is worked out
again, and if the facts differ, the person gets the new preview and nothing is done. The action itself names
commits by id, so that a push in the moment after that check is not acted on either.

The action runs in a task of its own, which outlives the request, and keeps a receipt up to date. The browser
is sent on to that receipt's page, so no request lasts long and a reload sends nothing.
"""

import asyncio
import copy
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ravenna.access import rights
from ravenna.errors import (
    Aborted,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    RavennaError,
    Unavailable,
    error_for_user,
)
from ravenna.services.frontend.console.filters import sentence
from ravenna.services.frontend.console.page import Page, Response
from ravenna.services.frontend.console.receipts import Receipt

# A call that fails with one of these has changed nothing.
REFUSALS = (Aborted, FailedPrecondition, InvalidArgument, LimitExceeded, NotFound, PermissionDenied)

_PROGRESS_SECONDS = 1.0
_RECEIPT_TRIES = 5

# Does an action, and writes what happens into the receipt. That is stored from time to time, and at the end.
Perform = Callable[[Page, Receipt], Awaitable[None]]


@dataclass
class Preview:
    """What an action would do. It is filled in step by step, so a refusal shows what was known by then."""

    token_id: str  # of the viewer. A form is not for whoever has signed in since, in another tab.
    title: str = ""
    values: dict[str, Any] = field(default_factory=dict)  # for the template
    facts: tuple[object, ...] = ()  # what the person agrees to, which must still hold when they confirm
    perform: Perform | None = None  # None if there is nothing to confirm
    refusal: RavennaError | None = None

    @property
    def digest(self) -> str:
        """Stands for the facts in a form."""
        return hashlib.sha256(repr((self.token_id, self.facts)).encode()).hexdigest()[:32]


@dataclass
class Action:
    """The two handlers of one action. `work_out` fills in a preview, or raises a refusal."""

    template: str
    work_out: Callable[[Page, Preview], Awaitable[None]]

    async def show(self, page: Page) -> Response:
        """Show the preview."""
        rights.check_route(page.caller, rights.Permission.TOKEN)
        return await self._render(page, await self._preview(page), is_stale=False)

    async def confirm(self, page: Page) -> Response:
        """Start what a form confirms, unless it has been started or its preview no longer holds."""
        rights.check_route(page.caller, rights.Permission.TOKEN)
        key = page.form.get("key", "")
        outcome = page.redirect(page.url(page.name or "-", "actions", key))
        if await page.receipts.read(page.caller, key):
            return outcome

        preview = await self._preview(page)
        if preview.perform and preview.digest == page.form.get("seen"):
            # If the browser leaves, as after a double click, a form that is claimed must still be run.
            starting = page.runtime.tasks.spawn(_start(page, key, preview.title, preview.perform))
            running = await asyncio.shield(starting)
            if running:
                await asyncio.wait([running], timeout=page.limits.actions.outcome_wait_seconds)
                return outcome
        # The same form may have been sent twice at once, and the other has made this preview differ.
        if await page.receipts.read(page.caller, key):
            return outcome
        page.form.clear()
        return await self._render(page, await self._preview(page), is_stale=True)

    async def _preview(self, page: Page) -> Preview:
        preview = Preview(page.caller.id)
        try:
            await self.work_out(page, preview)
        except REFUSALS as error:
            preview.refusal = error
            preview.perform = None
        return preview

    async def _render(self, page: Page, preview: Preview, is_stale: bool) -> Response:
        status = 409 if is_stale else 200
        if preview.refusal:
            status = preview.refusal.http_status
        key = page.receipts.new_key()
        return await page.render(
            self.template, status, preview=preview, key=key, is_stale=is_stale, **preview.values
        )


def required(page: Page, key: str) -> str:
    """Return a field of the query that the action cannot do without."""
    if not page.query.get(key):
        raise InvalidArgument(f"the address must give the {key} to act on")
    return page.query[key]


def check_may_call(page: Page, method: str) -> None:
    """Raise what a call on the page's repository would raise for lack of rights."""
    permission = rights.permission_for(f"/ravenna.v1.{method}")
    rights.check_repository(page.caller, permission, page.name, page.repository.public)


async def _start(page: Page, key: str, title: str, perform: Perform) -> asyncio.Task[None] | None:
    """Claim a form and start its action. Returns None if the form could not be claimed."""
    receipt = Receipt(title, page.name, page.address)
    if not await page.receipts.claim(page.caller, key, receipt):
        return None
    return page.runtime.tasks.spawn(_run(page, key, receipt, perform))


async def _run(page: Page, key: str, receipt: Receipt, perform: Perform) -> None:
    """Run an action to its end. Its receipt is stored all along, which also shows that it is alive."""
    store = partial(page.receipts.update, page.caller, key, receipt)
    work = page.runtime.tasks.spawn(_perform(page, receipt, perform))
    loop = asyncio.get_running_loop()
    heartbeat_seconds = page.limits.actions.action_silence_seconds / 3
    stored = copy.deepcopy(receipt)
    stored_seconds = loop.time()
    while not work.done():
        await asyncio.wait([work], timeout=_PROGRESS_SECONDS)
        is_due = receipt != stored or loop.time() > stored_seconds + heartbeat_seconds
        if is_due and not work.done():
            with suppress(RavennaError):  # The action goes on, and the next round tries again.
                current = copy.deepcopy(receipt)
                await store()
                stored = current
                stored_seconds = loop.time()
    for _ in range(_RECEIPT_TRIES):
        with suppress(RavennaError):
            await store()
            return
        await asyncio.sleep(_PROGRESS_SECONDS)


async def _perform(page: Page, receipt: Receipt, perform: Perform) -> None:
    try:
        with page.detached() as own_page:
            await perform(own_page, receipt)
        if receipt.state == "running":
            receipt.state = "done"
    except Exception as fault:
        error = error_for_user(fault, "an action failed", route="console")
        # An action that has said anything has done something.
        is_untouched = isinstance(error, (*REFUSALS, Unavailable)) and not receipt.messages
        receipt.state = "refused" if is_untouched else "unknown"
        receipt.messages.append(sentence(error))
