"""Steer a merge queue: cancel an entry, move one to the front, pause and resume."""

from contextlib import aclosing, suppress
from functools import partial

from ravenna.errors import FailedPrecondition, PermissionDenied
from ravenna.proto import checks_pb2 as api
from ravenna.services.frontend.console import links
from ravenna.services.frontend.console.actions.changes import commits_between, files_between
from ravenna.services.frontend.console.actions.flow import REFUSALS, Preview, check_may_call, required
from ravenna.services.frontend.console.filters import plural, short_ref
from ravenna.services.frontend.console.page import Page
from ravenna.services.frontend.console.receipts import Receipt


async def preview_cancel(page: Page, preview: Preview) -> None:
    """Show the entry that would be taken out of its queue."""
    entry = await _show_entry(page, preview, "Cancel entry {}", is_cancel=True)
    check_may_call(page, "Queue/CancelEntry")
    if not page.caller.admin and entry.token_id != page.caller.id:
        raise PermissionDenied(f"token {page.caller.name} may cancel only its own entries")
    preview.perform = partial(_cancel, entry.id)


async def preview_move_to_front(page: Page, preview: Preview) -> None:
    """Show the entry that would pass all others."""
    entry = await _show_entry(page, preview, "Move entry {} to the front", is_cancel=False)
    check_may_call(page, "Queue/MoveToFront")
    if entry.place == 1:
        raise FailedPrecondition(f"entry {entry.id} is at the front already")
    preview.perform = partial(_move_to_front, entry.id)


async def preview_pause(page: Page, preview: Preview) -> None:
    """Show the queue that would stop landing."""
    await _preview_set_paused(page, preview, paused=True)


async def preview_resume(page: Page, preview: Preview) -> None:
    """Show the queue that would land again."""
    await _preview_set_paused(page, preview, paused=False)


async def read_entry(page: Page, entry_id: int) -> api.QueueEntry:
    """Return an entry as it stands, whether or not it has left its queue."""
    updates = await page.stream("Queue/FollowEntry", api.EntryRequest(name=page.name, id=entry_id))
    async with aclosing(updates):
        entry: api.QueueEntry = await anext(updates)
        return entry


async def _show_entry(page: Page, preview: Preview, title: str, is_cancel: bool) -> api.QueueEntry:
    """Fill in a preview with the entry that the query names. Raises if it has left its queue."""
    preview.title = "Change the queue"
    required(page, "entry")
    preview.title = title.format(page.number("entry"))
    entry = await read_entry(page, page.number("entry"))
    if entry.outcome:
        raise FailedPrecondition(f"entry {entry.id} has left the queue already: {entry.progress}")
    queue = await _read_queue(page, entry.branch)
    preview.values.update(entry=entry, queue=queue, is_cancel=is_cancel)
    with suppress(*REFUSALS):  # An entry whose commits cannot be read can still be cancelled.
        preview.values.update(commits=await commits_between(page, queue.commit, entry.head))
        preview.values.update(files=await files_between(page, queue.commit, entry.head, from_merge_base=True))
    preview.facts = page.repository.id, entry.id, entry.head
    return entry


async def _preview_set_paused(page: Page, preview: Preview, paused: bool) -> None:
    branch = page.query.get("branch") or page.repository.default_branch
    preview.title = f"{'Pause' if paused else 'Resume'} the queue of {short_ref(branch)}"
    queue = await _read_queue(page, branch)
    preview.values.update(queue=queue, pauses=paused)
    check_may_call(page, "Queue/SetPaused")
    if queue.paused == paused:
        raise FailedPrecondition(f"the queue is {'paused' if paused else 'running'} already")
    preview.facts = page.repository.id, queue.branch, paused
    preview.perform = partial(
        _set_paused, api.SetPausedRequest(name=page.name, branch=queue.branch, paused=paused)
    )


async def _read_queue(page: Page, branch: str) -> api.BranchQueue:
    request = api.GetQueuesRequest(name=page.name, branch=branch, entries_max=0, results_max=0)
    queues: api.Queues = await page.call("Queue/GetQueues", request)
    return queues.queues[0]


async def _cancel(entry_id: int, page: Page, receipt: Receipt) -> None:
    entry = await page.call("Queue/CancelEntry", api.EntryRequest(name=page.name, id=entry_id))
    _record(
        page, receipt, entry.branch, f"Entry {entry_id} of {entry.actor} was cancelled, and will not land."
    )


async def _move_to_front(entry_id: int, page: Page, receipt: Receipt) -> None:
    entry = await page.call("Queue/MoveToFront", api.EntryRequest(name=page.name, id=entry_id))
    _record(page, receipt, entry.branch, f"Entry {entry_id} of {entry.actor} was moved to the front.")


async def _set_paused(request: api.SetPausedRequest, page: Page, receipt: Receipt) -> None:
    queue = await page.call("Queue/SetPaused", request)
    verb = "paused" if request.paused else "resumed"
    _record(
        page, receipt, queue.branch, f"The queue was {verb}, with {plural(queue.length, 'change')} in it."
    )


def _record(page: Page, receipt: Receipt, branch: str, message: str) -> None:
    receipt.messages.append(message)
    receipt.links.append(("See the queue", links.address(page.name, "queue", branch=short_ref(branch))))
