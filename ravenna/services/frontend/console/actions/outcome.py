"""The page that says what came of an action, and follows it while it runs or waits in a merge queue."""

from ravenna.access import rights
from ravenna.errors import NotFound
from ravenna.proto.recall_pb2 import RecallStep
from ravenna.services.frontend.console.actions.queue import read_entry
from ravenna.services.frontend.console.diffs import load_conflicts
from ravenna.services.frontend.console.page import Page, Response


async def show(page: Page) -> Response:
    """Show one of the caller's receipts."""
    rights.check_route(page.caller, rights.Permission.TOKEN)
    receipt = await page.receipts.read(page.caller, page.params["key"])
    if not receipt or receipt.repository != page.name:
        raise NotFound("this token has no such action on record; the history shows what was done earlier")

    silent_ms = page.runtime.now_ms() - receipt.updated_ms
    if receipt.state == "running" and silent_ms > 1000 * page.limits.actions.action_silence_seconds:
        receipt.state = "unknown"
        receipt.messages.append("The server that was working on this has stopped, or cannot report.")

    entry = None
    if receipt.entry_id:
        try:
            entry = await read_entry(page, receipt.entry_id)
        except NotFound:
            receipt.messages.append("It has left the queue, which no longer has its result.")
    is_waiting = receipt.state == "running" or (entry is not None and not entry.outcome)
    return await page.render(
        "actions/outcome.html",
        live=receipt.updated_ms if is_waiting else None,
        every=1 if receipt.state == "running" else 3,
        receipt=receipt,
        entry=entry,
        conflicts=await load_conflicts(page, entry.conflict_details if entry else []),
        is_waiting=is_waiting,
        steps=[RecallStep.FromString(step) for step in receipt.steps],
    )
