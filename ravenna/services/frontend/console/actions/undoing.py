"""Undo: put a ref back, after showing whose work that takes out."""

import asyncio
from contextlib import suppress
from functools import partial

from ravenna.errors import InvalidArgument, NotFound
from ravenna.proto import changes_pb2 as api
from ravenna.proto import events_pb2
from ravenna.services.frontend.console import links
from ravenna.services.frontend.console.actions.changes import commits_between, files_between
from ravenna.services.frontend.console.actions.flow import Preview, required
from ravenna.services.frontend.console.filters import short_ref
from ravenna.services.frontend.console.page import Page
from ravenna.services.frontend.console.receipts import Receipt

_EVENTS_SHOWN = 50


async def preview_undo(page: Page, preview: Preview) -> None:
    """Work out where an undo would put a ref: before its last change, or where it was at a `version`."""
    preview.title = "Undo"
    ref = required(page, "ref")
    to_version = page.number("version")
    preview.title = f"Undo the last change to {short_ref(ref)}"
    if to_version:
        preview.title = f"Put {short_ref(ref)} back to version {to_version}"
    preview.values.update(ref=ref)
    trial = await page.call(
        "Changes/Undo", api.UndoRequest(name=page.name, ref=ref, to_version=to_version, dry_run=True)
    )
    [move] = trial.moves
    preview.values.update(move=move)
    if move.old == move.new:
        return

    events, are_all = await _undone_events(page, move.ref, trial.version, to_version)
    preview.values.update(events=events, are_all_events=are_all)
    with suppress(InvalidArgument, NotFound):  # A tag need not lead to a commit.
        preview.values.update(restored=await commits_between(page, move.old, move.new))
        if move.old:
            preview.values.update(dropped=await commits_between(page, move.new, move.old))
            preview.values.update(files=await files_between(page, move.old, move.new))

    preview.facts = move.ref, move.old, move.new
    request = api.UndoRequest(name=page.name, ref=move.ref, to_version=to_version, expected=move.old)
    preview.perform = partial(_undo, request)


async def _undone_events(
    page: Page, ref: str, version: int, to_version: int
) -> tuple[list[events_pb2.Event], bool]:
    """Return the latest of the changes that an undo at `version` takes back, and whether they are all."""
    events: list[events_pb2.Event] = []
    request = events_pb2.HistoryRequest(
        name=page.name, refs=[ref], page_size=_EVENTS_SHOWN if to_version else 1
    )
    with suppress(TimeoutError):
        async with asyncio.timeout(page.limits.actions.undo_search_seconds):
            while len(events) < _EVENTS_SHOWN:
                history = await page.call("Events/History", request)
                for event in history.events:
                    if event.version <= to_version:
                        return events, True
                    if event.version <= version:
                        events.append(event)
                if not history.next_page_token or (events and not to_version):
                    return events, True
                request.page_token = history.next_page_token
    return events, False


async def _undo(request: api.UndoRequest, page: Page, receipt: Receipt) -> None:
    [move] = (await page.call("Changes/Undo", request)).moves
    before = f"It was at {move.old[:10]}." if move.old else "It had been deleted."
    receipt.messages.append(f"The ref {short_ref(move.ref)} is back at {move.new[:10]}. {before}")
    receipt.links.append(("See the commit", links.address(page.name, "commit", move.new)))
    if move.old:
        receipt.links.append(("Undo this undo", links.address(page.name, "undo", ref=move.ref)))
