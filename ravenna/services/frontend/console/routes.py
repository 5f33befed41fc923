"""The table of the console's addresses."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote_to_bytes

from ravenna.proto.spelling import to_text
from ravenna.services.frontend.console import actions, home, queue, sign_in
from ravenna.services.frontend.console.code import blame, browse, search, switch
from ravenna.services.frontend.console.diffs import commit, compare, log
from ravenna.services.frontend.console.fleet import activity, agent, branches
from ravenna.services.frontend.console.page import Page, Response

Handler = Callable[[Page], Awaitable[Response]]

_PLACEHOLDERS = {"name": "[^/]+/[^/]+", "rest": ".*"}


@dataclass
class Route:
    """An address, and its handlers.

    In the pattern, {name} is a repository, which is opened before the handler runs. {rest} is the rest of the
    path, and may be absent. Any other placeholder is one segment.
    """

    pattern: str
    get: Handler | None = None
    post: Handler | None = None
    tab: str = ""  # which of the layout's tabs is the current one

    @cached_property
    def expression(self) -> re.Pattern[str]:
        """The pattern as a regular expression."""
        pattern = self.pattern.rstrip("/").replace("/{rest}", "(?:/|$){rest}")
        groups = re.sub(r"{(\w+)}", lambda m: f"(?P<{m[1]}>{_PLACEHOLDERS.get(m[1], '[^/]+')})", pattern)
        return re.compile(groups, re.DOTALL)


# The first that matches counts.
ROUTES = [
    Route("/", home.show),
    Route("/-/sign-in", sign_in.show, sign_in.sign_in, tab=sign_in.TAB),
    Route("/-/sign-out", sign_in.show, sign_in.sign_out, tab=sign_in.TAB),
    # Tokens
    Route("/-/tokens", actions.show_tokens, tab="tokens"),
    Route("/-/tokens/{id}/revoke", actions.REVOKE.show, actions.REVOKE.confirm, tab="tokens"),
    Route("/-/tokens/{id}/recall", actions.RECALL.show, actions.RECALL.confirm, tab="tokens"),
    Route("/-/actions/{key}", actions.show_outcome, tab="tokens"),
    # Code
    Route("/{name}", browse.show_front_page, tab="code"),
    Route("/{name}/tree/{rest}", browse.show_path, tab="code"),
    Route("/{name}/blob/{rest}", browse.show_path, tab="code"),
    Route("/{name}/blame/{rest}", blame.show, tab="code"),
    Route("/{name}/blame-before", blame.show_earlier, tab="code"),
    Route("/{name}/refs", switch.show_refs, tab="code"),
    Route("/{name}/switch", switch.go, tab="code"),
    Route("/{name}/search", search.show, tab="code"),
    # History
    Route("/{name}/commits/{rest}", log.show, tab="code"),
    Route("/{name}/commit/{rest}", commit.show, tab="code"),
    Route("/{name}/compare/{rest}", compare.show, tab="code"),
    # The fleet
    Route("/{name}/branches", branches.show, tab="branches"),
    Route("/{name}/overlaps", branches.show_overlaps, tab="branches"),
    Route("/{name}/activity", activity.show, tab="activity"),
    Route("/{name}/agents/{id}", agent.show, tab="activity"),
    # The queue
    Route("/{name}/queue", queue.show, tab="queue"),
    # Stepping in
    Route("/{name}/land", actions.LAND.show, actions.LAND.confirm),
    Route("/{name}/revert", actions.REVERT.show, actions.REVERT.confirm),
    Route("/{name}/undo", actions.UNDO.show, actions.UNDO.confirm),
    Route("/{name}/queue/cancel", actions.CANCEL.show, actions.CANCEL.confirm, tab="queue"),
    Route("/{name}/queue/front", actions.MOVE_TO_FRONT.show, actions.MOVE_TO_FRONT.confirm, tab="queue"),
    Route("/{name}/queue/pause", actions.PAUSE.show, actions.PAUSE.confirm, tab="queue"),
    Route("/{name}/queue/resume", actions.RESUME.show, actions.RESUME.confirm, tab="queue"),
    Route("/{name}/actions/{key}", actions.show_outcome),
]


def find(path: bytes) -> tuple[Route, dict[str, str]] | None:
    """Return a path's route and the values of its placeholders, in the API's spelling."""
    text = to_text(unquote_to_bytes(path)).rstrip("/")
    for route in ROUTES:
        match = route.expression.fullmatch(text)
        # No owner is called "-".
        if match and not match.groupdict().get("name", "").startswith("-/"):
            return route, match.groupdict()
    return None
