"""The list of tokens, and the two actions on one: revoke and recall."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import time
from functools import partial

from ravenna.access.tokens import TOKEN_PATTERN, id_of
from ravenna.errors import FailedPrecondition, NotFound, PermissionDenied
from ravenna.proto import api_pb2 as api
from ravenna.proto.recall_pb2 import RecallRequest, RecallStep
from ravenna.runtime import time_text
from ravenna.services.frontend.console import links
from ravenna.services.frontend.console.actions.flow import Preview
from ravenna.services.frontend.console.filters import plural
from ravenna.services.frontend.console.page import Page, Response
from ravenna.services.frontend.console.receipts import Receipt
from ravenna.services.frontend.events.filters import parse_time_ms

_TOKENS_SHOWN = 50
_SCANS_MAX = 20  # pages of the API that one page of a search looks through
_STEPS_SHOWN = 200  # of those that are left, and of the others
_CONFLICTS_SHOWN = 20  # of one step


@dataclass
class Steps:
    """The steps of a recall so far: how many are in each state, and the first of them."""

    counts: Counter[str] = field(default_factory=Counter)
    left: list[RecallStep] = field(default_factory=list)
    others: list[RecallStep] = field(default_factory=list)

    def add(self, steps: Iterable[RecallStep]) -> None:
        """Count more steps, and keep those that there is room for."""
        for step in steps:
            self.counts[step.state] += 1
            kept = self.left if step.state == "left" else self.others
            if len(kept) < _STEPS_SHOWN:
                del step.conflicts[_CONFLICTS_SHOWN:]
                kept.append(step)

    @property
    def first(self) -> list[RecallStep]:
        """The steps that were kept. Those that are left come first, since they need a person."""
        return self.left + self.others


async def show_list(page: Page) -> Response:
    """Show one page of the valid tokens that the caller manages, or of those that match a search."""
    search = page.query.get("q", "").strip()
    if TOKEN_PATTERN.fullmatch(search):  # The secret must not be repeated in the page and its links.
        return page.redirect(page.url("-", "tokens", q=id_of(search)))

    is_filtered = bool(search) or not page.caller.admin
    request = api.ListTokensRequest(
        search=search, page_token=page.query.get("page", ""), page_size=0 if is_filtered else _TOKENS_SHOWN
    )
    tokens: list[api.Token] = []
    for _ in range(_SCANS_MAX):
        listed = await page.call("Tokens/ListTokens", request)
        tokens += listed.tokens
        request.page_token = listed.next_page_token
        if len(tokens) >= _TOKENS_SHOWN or not request.page_token:
            break
    next_token = tokens[_TOKENS_SHOWN - 1].id if len(tokens) > _TOKENS_SHOWN else request.page_token
    is_id = len(search) == 16 and set(search) <= set("0123456789abcdef")
    return await page.render(
        "actions/tokens.html",
        tokens=tokens[:_TOKENS_SHOWN],
        next_token=next_token,
        search=search,
        is_id=is_id,
    )


async def preview_revoke(page: Page, preview: Preview) -> None:
    """Show the token that would stop working."""
    token_id, token = await _show_token(page, preview, "Revoke")
    if not token:
        raise NotFound("there is no valid token of yours with that id: it may have expired or been revoked")
    preview.facts = (token_id,)
    preview.perform = partial(_revoke, token_id)


async def preview_recall(page: Page, preview: Preview) -> None:
    """Show a recall's plan.

    The plan is not among the facts that must still hold. A token that keeps pushing changes it all the time,
    and is the very one to stop. The page says so.
    """
    token_id, _ = await _show_token(page, preview, "Recall")
    name = page.query.get("repository", "").strip()
    # An age such as 2h is confirmed as the moment that it stood for in the preview.
    since = page.form.get("since") or page.query.get("since", "").strip()
    if since:
        since = time_text(max(parse_time_ms(since, time.min, page.runtime.now_ms()), 1))
    preview.values.update(since=since, only_in=name)
    request = RecallRequest(token=token_id, since=since, name=name)
    preview.facts = token_id, since, name
    if page.form or await _show_plan(page, preview, request):
        preview.perform = partial(_recall, request)


async def _show_token(page: Page, preview: Preview, verb: str) -> tuple[str, api.Token | None]:
    """Fill in a preview with the token that the address names. Returns its id, and itself if it is valid."""
    preview.title = f"{verb} a token"
    token_id = id_of(page.params["id"])
    if token_id == page.caller.id:
        raise PermissionDenied(
            f"this is the token that you are signed in with, and no token can {verb.lower()} itself. "
            "Ask the admin or its issuer to. To stop using it in this browser, sign out"
        )
    listed = await page.call("Tokens/ListTokens", api.ListTokensRequest(id=token_id))
    token = listed.tokens[0] if listed.tokens else None
    preview.title = f"{verb} {token.name if token else token_id}"
    preview.values.update(token_id=token_id, token=token)
    return token_id, token


async def _show_plan(page: Page, preview: Preview, request: RecallRequest) -> bool:
    """Add a recall's plan to its preview. Tells whether all of it was worked out in time."""
    trial = RecallRequest(dry_run=True)
    trial.MergeFrom(request)
    steps = Steps()
    is_whole = False
    with suppress(TimeoutError):
        async with asyncio.timeout(page.limits.actions.recall_plan_seconds):
            async with aclosing(await page.stream("Recall/RecallToken", trial)) as reports:
                async for report in reports:
                    steps.add(report.steps)
                    preview.title = f"Recall {report.token_name or report.token_id}"
            is_whole = True
    preview.values.update(steps=steps, is_whole=is_whole)
    return is_whole


async def _revoke(token_id: str, page: Page, receipt: Receipt) -> None:
    changed = await page.call("Tokens/RevokeTokens", api.RevokeTokensRequest(tokens=[token_id]))
    if not changed.tokens:
        raise FailedPrecondition("the token had expired or been revoked meanwhile")
    receipt.messages.append(f"The token {changed.tokens[0].name} was revoked. Its work stays as it is.")
    receipt.links.append(("See the tokens", links.address("-", "tokens")))
    receipt.links.append(("Recall its work", links.address("-", "tokens", token_id, "recall")))


async def _recall(request: RecallRequest, page: Page, receipt: Receipt) -> None:
    steps = Steps()
    async with aclosing(await page.stream("Recall/RecallToken", request)) as reports:
        receipt.messages = ["The token is being revoked, and its work taken back."]
        async for report in reports:
            steps.add(report.steps)
            receipt.title = f"Recall {report.token_name or report.token_id}"
            receipt.step_counts = dict(steps.counts)
            if report.steps:
                receipt.steps = [step.SerializeToString() for step in steps.first]
    left = steps.counts["left"]
    receipt.messages = [f"The token is revoked. The recall took {plural(steps.counts['done'], 'step')}."]
    if left:
        receipt.state = "incomplete"
        receipt.messages.append(f"{plural(left, 'step is', 'steps are')} left for a person to settle.")
    receipt.links.append(("See the tokens", links.address("-", "tokens")))
