"""Find files by name, or lines by their text, at one revision."""

import re
from itertools import groupby

from ravenna.errors import InvalidArgument
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.code.location import locate_in, resolve
from ravenna.services.frontend.console.page import Page, Response


async def show(page: Page) -> Response:
    """Search for ?q= in the names of files, or with ?in=text or ?in=regex in their lines."""
    revision = page.query.get("revision") or page.repository.default_branch
    location = await locate_in(page, revision, await resolve(page, revision), "")
    query = page.query.get("q", "")
    mode = page.query.get("in", "")
    page_size = page.limits.browsing.shown_matches_max
    page_token = page.query.get("page", "")
    files: list[api.TreeEntry] = []
    matches: list[tuple[str, list[api.Match]]] = []
    next_token = ""
    problem = ""
    try:
        if query and mode in ("text", "regex"):
            grep = api.GrepRequest(
                name=page.name,
                revision=location.oid,
                pattern=query,
                fixed=mode == "text",
                ignore_case=mode == "text",
                page_size=page_size,
                page_token=page_token,
            )
            lines: api.GrepPage = await page.call("Contents/Grep", grep)
            matches = [(path, list(group)) for path, group in groupby(lines.matches, lambda one: one.path)]
            next_token = lines.next_page_token
        elif query.strip():
            find = api.FindFilesRequest(
                name=page.name,
                revision=location.oid,
                globs=[glob_of(query)],
                ignore_case=True,
                with_sizes=True,
                page_size=page_size,
                page_token=page_token,
            )
            found: api.TreePage = await page.call("Contents/FindFiles", find)
            files = list(found.entries)
            next_token = found.next_page_token
    except InvalidArgument as error:  # The form stays, so that the pattern can be mended.
        problem = str(error)
    return await page.render(
        "code/search.html",
        400 if problem else 200,
        location=location,
        files=files,
        matches=matches,
        next_token=next_token,
        problem=problem,
        around=lambda line: split_at(line, query if mode == "text" else ""),
    )


def glob_of(query: str) -> str:
    """Return the glob for what was typed: a glob already if it has a star, and otherwise a part of a path."""
    query = query.strip()
    if "*" in query:
        return query
    escaped = re.sub(r"([?\[\]{}\\])", r"\\\1", query)
    return f"**/*{escaped}*"


def split_at(line: str, text: str) -> tuple[str, str, str]:
    """Split a line into what is before the first match of a text in any case, the match, and the rest."""
    found = re.search(re.escape(text), line, re.IGNORECASE) if text else None
    return (line[: found.start()], found[0], line[found.end() :]) if found else (line, "", "")
