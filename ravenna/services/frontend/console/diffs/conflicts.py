"""Prepare both sides of conflicts to be shown."""

from collections.abc import Iterable
from typing import NamedTuple

from ravenna.proto.conflicts_pb2 import FileConflict
from ravenna.services.frontend.console.page import Page


class HunkView(NamedTuple):
    """One stretch that both sides have changed, with the HTML of each version's lines."""

    hunk: FileConflict.Hunk
    ours: list[str]
    theirs: list[str]
    base: list[str]


class ConflictView(NamedTuple):
    """One path that cannot be merged."""

    conflict: FileConflict
    hunks: list[HunkView]


async def load_conflicts(page: Page, conflicts: Iterable[FileConflict]) -> list[ConflictView]:
    """Highlight a result's `conflict_details`, which the API has bounded, for the macro `conflicts`."""
    conflicts = list(conflicts)
    texts = [
        (text, conflict.path)
        for conflict in conflicts
        for hunk in conflict.hunks
        for text in (hunk.ours, hunk.theirs, hunk.base)
    ]
    html = iter(await page.renderer.highlight_all(texts))
    views = []
    for conflict in conflicts:
        hunks = [HunkView(hunk, next(html), next(html), next(html)) for hunk in conflict.hunks]
        views.append(ConflictView(conflict, hunks))
    return views
