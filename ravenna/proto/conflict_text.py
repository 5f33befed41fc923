"""The short form of a conflict, as `git push` and the commands print it. Pure."""

from collections.abc import Sequence

from ravenna.errors import show
from ravenna.proto.conflicts_pb2 import FileConflict

_HUNKS_MAX = 2  # of one file
_LINES_MAX = 3  # of one side of a hunk


def detail_lines(detail: FileConflict) -> list[str]:
    """Return the indented lines that go below a conflicting path. No control character gets through."""
    summary = detail.kind
    collision = detail.collided_with
    if collision.commit:
        actor = collision.actor or collision.author.name
        summary += f", with {collision.commit[:12]} by {_shown(actor)}: {_shown(collision.subject)}"
    lines = [f"  {summary}"]
    for hunk in detail.hunks[:_HUNKS_MAX]:
        lines.append(f"  at line {hunk.ours_line} of the branch:")
        for side, text in ("base", hunk.base), ("ours", hunk.ours), ("theirs", hunk.theirs):
            lines += [f"    {side:<6} | {line}" for line in _first_lines(text)]
    if len(detail.hunks) > _HUNKS_MAX:
        lines.append("  and more hunks")
    return lines


def _first_lines(text: str) -> Sequence[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    shown = [_shown(line.expandtabs(4)) for line in lines[:_LINES_MAX]]
    return [*shown, "..."] if len(lines) > _LINES_MAX else shown


def _shown(text: str) -> str:
    return show(text.encode())
