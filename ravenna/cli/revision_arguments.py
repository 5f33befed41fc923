"""The arguments that the reading commands share: revisions, ranges, pathspecs and lines.

`log`, `diff` and `grep` take revisions and then paths, as git does. The functions here tell them apart.
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import click

from ravenna.cli.common import api_text, printable
from ravenna.client import Client, InvalidArgument, NotFound

_ONLY_A_PATHSPEC = re.compile(r"^:|[*?\[]")  # No revision looks like this.
_AFTER_DASHES = "ravenna.after_dashes"  # a key of the click context's `meta`
_LOOKUPS_MAX = 4  # of paths that may be revisions
_LINE_RANGE = re.compile(r"([0-9]{0,18})(:?)([0-9]{0,18})")


class RevisionRange(NamedTuple):
    """BASE..REV or BASE...REV, or one revision, whose base is then empty."""

    base: str
    revision: str  # To the API, an empty one is HEAD.
    has_three_dots: bool = False


class LineRange(NamedTuple):
    """Lines of a file, from 1 and with both ends. An `end` of zero is the file's last line."""

    start: int = 1
    end: int = 0


class PathspecCommand(click.Command):
    """A command in which, as in git, -- separates revisions from paths.

    Click drops the --, so this notes how many arguments came after it.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse as usual, after noting where the -- is."""
        if "--" in args:
            ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1
        return super().parse_args(ctx, args)


def revisions_and_paths_argument(revisions: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Declare the one argument that takes both the revisions and the paths."""
    return click.argument("words", metavar=f"{revisions} [[--] PATH...]", type=api_text, nargs=-1)


def revisions_and_paths(words: Sequence[str], count: int) -> tuple[list[str], list[str]]:
    """Split the words into exactly `count` revisions, and the paths.

    Revisions that were left out are empty. With no --, the first words are revisions, unless they can only be
    pathspecs.
    """
    halves = _split_at_dashes(words)
    if halves:
        revisions, paths = halves
        if len(revisions) > count:
            raise _extra_revision(revisions[count])
    else:
        revisions = list(takewhile(lambda word: not _ONLY_A_PATHSPEC.search(word), words[:count]))
        paths = list(words[len(revisions) :])
    return revisions + [""] * (count - len(revisions)), paths


def _split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Return the words before the -- that ends the revisions, and those after it, or else None."""
    after_dashes = click.get_current_context().meta.get(_AFTER_DASHES)
    if after_dashes is not None and after_dashes <= len(words):
        position = len(words) - after_dashes
        return list(words[:position]), list(words[position:])
    if "--" in words:  # The first one only ended the options, as before a pattern that starts with -.
        position = words.index("--")
        return list(words[:position]), list(words[position + 1 :])
    return None


def refuse_revision_as_path(client: Client, name: str, paths: Sequence[str], version: int | None) -> None:
    """After an empty result, raise if a word that was taken for a path is a revision.

    Git would take `main topic` or `main ^topic` for two revisions, so an empty result would mislead.
    """
    if _split_at_dashes(click.get_current_context().params["words"]):
        return
    for path in paths[:_LOOKUPS_MAX]:
        revision = path.removeprefix("^")
        if not revision or _ONLY_A_PATHSPEC.search(revision):
            continue
        try:
            client.resolve(name, revision, version=version or 0)
        except (NotFound, InvalidArgument):
            continue
        raise _extra_revision(path)


def _extra_revision(word: str) -> click.UsageError:
    return click.UsageError(f"'{printable(word)}' is one revision too many; if it is a path, put it after --")


def split_range(text: str) -> RevisionRange:
    """Split a revision at its two or three dots, if any. As in git, an end that is left out is HEAD."""
    has_three_dots = "..." in text
    base, dots, revision = text.rpartition("..." if has_three_dots else "..")
    if dots and not base:
        base = "HEAD"
    return RevisionRange(base, revision, has_three_dots)


def line_range(text: str | LineRange) -> LineRange:
    """Parse A:B, A:, :B or A, which is that one line."""
    if isinstance(text, LineRange):  # Click may convert a value twice.
        return text
    match = _LINE_RANGE.fullmatch(text)
    if not match or not text:
        raise ValueError(f"'{printable(text)}' is not a range of lines, such as 10:20, 10: or :20")
    start, colon, end = match.groups()
    if not colon:
        end = start
    if any(number and not int(number) for number in (start, end)):
        raise ValueError("lines are counted from 1")
    return LineRange(int(start or 1), int(end or 0))


def past_the_end(lines: LineRange, path: str, total_lines: int) -> str | None:
    """Word the failure for a range that starts after the file's last line, if it does."""
    if lines.start <= max(total_lines, 1):
        return None
    return f"there is no line {lines.start}: '{printable(path)}' has {total_lines}"


lines_option = click.option(
    "--lines", metavar="A:B", type=line_range, help="Only these lines, from 1. Either end may be left out."
)
