"""Stepping in: the pages that change something, each after a preview.

- `flow`: what they all share, from the preview to acting once. `outcome` shows what came of it.
- `landing`, `undoing`, `queue`, `tokens`: one function for each action, which works out its preview.
- `changes`: the commits and files that a preview lists.
"""

from ravenna.services.frontend.console.actions import landing, queue, tokens, undoing
from ravenna.services.frontend.console.actions.flow import Action
from ravenna.services.frontend.console.actions.outcome import show as show_outcome
from ravenna.services.frontend.console.actions.tokens import show_list as show_tokens

LAND = Action("actions/land.html", landing.preview_land)
REVERT = Action("actions/revert.html", landing.preview_revert)
UNDO = Action("actions/undo.html", undoing.preview_undo)
CANCEL = Action("actions/entry.html", queue.preview_cancel)
MOVE_TO_FRONT = Action("actions/entry.html", queue.preview_move_to_front)
PAUSE = Action("actions/pause.html", queue.preview_pause)
RESUME = Action("actions/pause.html", queue.preview_resume)
REVOKE = Action("actions/revoke.html", tokens.preview_revoke)
RECALL = Action("actions/recall.html", tokens.preview_recall)

__all__ = [
    "CANCEL",
    "LAND",
    "MOVE_TO_FRONT",
    "PAUSE",
    "RECALL",
    "RESUME",
    "REVERT",
    "REVOKE",
    "UNDO",
    "show_outcome",
    "show_tokens",
]
