"""The page of a directory: its entries, its last commit and its README."""

import asyncio
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from markupsafe import Markup

from ravenna.errors import InvalidArgument, NotFound
from ravenna.markup import plain_lines
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.code import content, previews
from ravenna.services.frontend.console.code.location import Location, last_commit, link_target, locate_in
from ravenna.services.frontend.console.page import Page, Response

_README = re.compile(r"readme(\.(md|markdown|rst|txt|adoc|org))?", re.IGNORECASE)


@dataclass(frozen=True)
class Readme:
    """A directory's README, as HTML."""

    path: str
    html: Markup
    is_plain: bool = False
    is_whole: bool = True


async def show(page: Page, location: Location) -> Response:
    """Show one page of a directory."""
    request = api.ListTreeRequest(
        name=page.name,
        revision=location.oid,
        path=location.path,
        with_sizes=True,
        with_last_commits=True,
        page_size=page.limits.browsing.shown_entries_max,
        page_token=page.query.get("page", ""),
    )
    listed: api.TreePage = await page.call("Contents/ListTree", request)
    commit, readme = await asyncio.gather(last_commit(page, location), _readme(page, location, listed))
    rows = zip_longest(listed.entries, listed.last_commits)
    return await page.render(
        "code/tree.html",
        location=location,
        rows=sorted(rows, key=lambda row: row[0].kind not in ("folder", "submodule")),
        next_token=listed.next_page_token,
        commit=commit,
        readme=readme,
    )


def choose_readme(entries: Sequence[api.TreeEntry]) -> api.TreeEntry | None:
    """Return the entry that is a README. Of several, one in Markdown is preferred."""
    files = (entry for entry in entries if entry.kind in ("file", "symlink"))
    readmes = (entry for entry in files if _README.fullmatch(posixpath.basename(entry.path)))
    return min(readmes, key=lambda entry: content.preview_of(entry.path) != "markdown", default=None)


async def _readme(page: Page, location: Location, listed: api.TreePage) -> Readme | None:
    """Render the directory's README, on its first page alone."""
    if page.query.get("page"):
        return None
    entry = choose_readme(listed.entries)
    if not entry and listed.next_page_token:
        entry = await _file_at(page, location, posixpath.join(location.path, "README.md"))
    if entry and entry.kind == "symlink":
        link = await content.read(page, location.oid, entry)
        target = link_target(entry.path, link.text) if link and link.text and not link.encoding else None
        entry = await _file_at(page, location, target) if target else None
    found = await content.read(page, location.oid, entry) if entry else None
    if not entry or not found or not found.text or found.pointer:
        return None

    if content.preview_of(entry.path) == "markdown":
        html = await previews.markdown(page, location.revision, entry.path, found)
        if html is not None:
            return Readme(entry.path, html)
    lines = await page.threads.run(plain_lines, found.text)
    return Readme(entry.path, Markup("\n".join(lines)), is_plain=True, is_whole=found.is_whole)


async def _file_at(page: Page, location: Location, path: str) -> api.TreeEntry | None:
    with suppress(NotFound, InvalidArgument):
        found = await locate_in(page, location.revision, location.resolved, path)
        return found.entry if found.entry.kind == "file" else None
    return None
