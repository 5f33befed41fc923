"""The page of one agent: its token, its branches, what it has queued and landed, and all that it has done."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ravenna.errors import NotFound
from ravenna.proto.api_pb2 import ListTokensRequest, Token, WhoAmIRequest
from ravenna.proto.checks_pb2 import GetQueuesRequest, QueueEntry
from ravenna.proto.contents_pb2 import BranchPage, ListBranchesRequest
from ravenna.proto.events_pb2 import HistoryPage, HistoryRequest
from ravenna.services.frontend.console.fleet import feed
from ravenna.services.frontend.console.fleet.cursor import Cursor
from ravenna.services.frontend.console.page import Page, Response

_LISTED_MAX = 5  # of branches, and of landings


class Work(NamedTuple):
    """Where an agent's work stands."""

    branches: BranchPage
    queued: Sequence[QueueEntry]  # those that wait, and then those that lately left without landing
    landed: HistoryPage


async def show(page: Page) -> Response:
    """Show one token's work in a repository. The token may have been revoked since."""
    token_id = page.params["id"]
    # The API would take a token itself too, but that must never be put in links.
    if not re.fullmatch("[0-9a-f]{16}", token_id):
        raise NotFound("an agent's address ends with its token's id, which has 16 hex digits")
    cursor = Cursor.of(page)
    version = page.repository.version
    if page.is_poll and cursor.feed_version == cursor.list_version == version:
        return page.unchanged()
    every = feed.poll_seconds(page, cursor)
    rows = await feed.read(page, HistoryRequest(token_id=token_id), cursor)

    token = None
    work = None
    name = rows.events[0].actor if rows.events else ""
    began_ms = page.runtime.now_ms()
    if not page.is_poll or cursor.is_due(version, began_ms):
        token = await _find_token(page, token_id)
        name = token.name if token else name
        work = await _read_work(page, token_id, name)
        cursor.note_made(version, began_ms, page.runtime.now_ms())
        actors = [branch.actor for branch in work.branches.branches] + [entry.actor for entry in work.queued]
        name = name or (actors[0] if actors else "")
    return await page.render(
        "fleet/agent.html",
        live=cursor.encode() if feed.is_newest(page) else None,
        every=every,
        token_id=token_id,
        name=name,
        token=token,
        work=work,
        feed=rows,
    )


async def _find_token(page: Page, token_id: str) -> Token | None:
    """Return the token if it is valid, and is the caller's own or one that the caller manages."""
    if token_id == page.caller.id:
        own: Token = await page.call("Tokens/WhoAmI", WhoAmIRequest())
        return own
    if not page.may("Tokens/ListTokens"):
        return None
    listed = await page.call("Tokens/ListTokens", ListTokensRequest(id=token_id))
    return listed.tokens[0] if listed.tokens else None


async def _read_work(page: Page, token_id: str, name: str) -> Work:
    branches = ListBranchesRequest(name=page.name, token_id=token_id, page_size=_LISTED_MAX)
    default_ref = f"refs/heads/{page.repository.default_branch}"
    landed = HistoryRequest(name=page.name, token_id=token_id, refs=[default_ref], page_size=_LISTED_MAX)
    return Work(
        branches=await page.call("Contents/ListBranches", branches),
        queued=[] if page.repository.outsider else await _read_queued(page, token_id, name),
        landed=await page.call("Events/History", landed),
    )


async def _read_queued(page: Page, token_id: str, name: str) -> list[QueueEntry]:
    # The name only narrows the search, since tokens can share one.
    request = GetQueuesRequest(name=page.name, actor=name, failures_only=True)
    queues = (await page.call("Queue/GetQueues", request)).queues
    waiting = [entry for queue in queues for entry in queue.entries if entry.token_id == token_id]
    failed = [entry for queue in queues for entry in queue.results if entry.token_id == token_id]
    return [*waiting, *failed[:_LISTED_MAX]]
