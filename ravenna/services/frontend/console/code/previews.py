"""Render the files that have a better form than their source: Markdown, and tables of values."""

import csv
import io
import posixpath
from itertools import islice

from markupsafe import Markup

from ravenna.markup import LinkBase
from ravenna.proto.spelling import from_text
from ravenna.services.frontend.console.code.content import Content
from ravenna.services.frontend.console.page import Page


async def markdown(page: Page, revision: str, path: str, content: Content) -> Markup | None:
    """Render a Markdown file, whose links stay at its revision. Returns None if that cannot be done."""
    if not content.text or not content.is_whole:
        return None
    directory = from_text(posixpath.dirname(path)).decode(errors="surrogateescape")
    base = LinkBase(page.repo_url("blob", revision), page.repo_url("raw", revision), directory)
    text = content.text.encode(errors="surrogateescape").decode(errors="replace")
    html = await page.renderer.markdown(text, base)
    return None if html is None else Markup(html)


def table(path: str, content: Content, cells_max: int) -> list[list[str]] | None:
    """Return the rows of a CSV or TSV file, or None if it is malformed, ragged or too large for a table."""
    if not content.text or not content.is_whole:
        return None
    delimiter = "\t" if path.lower().endswith(".tsv") else ","
    reader = csv.reader(io.StringIO(content.text, newline=""), delimiter=delimiter, strict=True)
    try:
        rows = list(islice(filter(None, reader), cells_max + 1))
    except csv.Error:
        return None
    widths = {len(row) for row in rows}
    return rows if len(widths) == 1 and len(rows) * widths.pop() <= cells_max else None
