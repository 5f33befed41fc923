"""The page of a file, a symlink or a submodule."""

import asyncio
import posixpath
import re
from dataclasses import dataclass, field

from markupsafe import Markup

from ravenna.errors import InvalidArgument
from ravenna.git import config
from ravenna.markup import plain_lines
from ravenna.proto import contents_pb2 as api
from ravenna.proto.spelling import from_text, to_text
from ravenna.services.frontend.console.code import content, previews
from ravenna.services.frontend.console.code.content import Content
from ravenna.services.frontend.console.code.location import Location, last_commit, link_target
from ravenna.services.frontend.console.page import Page, Response
from ravenna.units import KIB

_GITMODULES_BYTES_MAX = 256 * KIB
_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass
class Body:
    """What a page shows of a file. `kind` says which of the other fields are set."""

    # "lines", "markdown", "table", "image", "symlink", "submodule", "lfs", "binary", "empty" or "too large"
    kind: str
    content: Content | None = None
    has_two_views: bool = False  # a preview, and the source
    notice: str = ""

    lines: list[str] = field(default_factory=list)  # each as HTML
    start_line: int = 1
    total_lines: int = 0
    html: Markup | None = None
    rows: list[list[str]] | None = None
    target: str = ""  # of a symlink or a submodule, as it is written
    target_url: str = ""


async def show(page: Page, location: Location) -> Response:
    """Show a file in the best way that there is. With ?plain=1, that is its source."""
    commit, body = await asyncio.gather(last_commit(page, location), _body(page, location))
    return await page.render("code/file.html", location=location, commit=commit, body=body)


async def _body(page: Page, location: Location) -> Body:
    if location.entry.kind == "submodule":
        return await _submodule(page, location)
    if not location.entry.size:
        return Body("empty")
    found = await content.read(page, location.oid, location.entry)
    if not found:
        return Body("too large")
    if location.entry.kind == "symlink":
        return _symlink(page, location, found)

    preview = content.preview_of(location.path)
    has_source = found.text is not None
    has_two_views = has_source and bool(preview or found.pointer)
    wants_source = has_source and bool(page.query.get("plain") or page.query.get("start"))
    body = None if wants_source else await _preview(page, location, found, preview)
    if not body and not has_source:
        return Body("binary")
    if not body:
        body = await _source(page, location, found)
        if preview and not wants_source:
            body.notice = "This file is too large or too irregular for a preview, so its source is shown."
    body.content = found
    body.has_two_views = has_two_views
    return body


async def _preview(page: Page, location: Location, found: Content, preview: str) -> Body | None:
    """Return the file in another form than its source, if it has one."""
    limits = page.limits.browsing
    if found.pointer:
        is_shown = preview == "image" and found.pointer.size_bytes <= limits.browsed_file_bytes_max
        return Body("image" if is_shown else "lfs")
    if preview == "image":
        return Body("image")
    if preview == "markdown":
        html = await previews.markdown(page, location.revision, location.path, found)
        return None if html is None else Body("markdown", html=html)
    if preview == "table":
        rows = await page.threads.run(previews.table, location.path, found, limits.shown_cells_max)
        return Body("table", rows=rows) if rows else None
    return None


async def _source(page: Page, location: Location, found: Content) -> Body:
    """Return one page of a text file's lines, from ?start= on."""
    start_line = max(page.number("start"), 1)
    end_line = start_line + page.limits.browsing.shown_lines_max - 1
    if found.is_whole:
        lines = await page.renderer.highlight(found.text or "", location.path)
        return Body(
            "lines", lines=lines[start_line - 1 : end_line], start_line=start_line, total_lines=len(lines)
        )

    # A part of a file gets no colours, since it may begin inside a string or a comment.
    part = await content.read_lines(page, location.oid, location.path, start_line, end_line)
    lines = await page.threads.run(plain_lines, part.content.decode(errors="surrogateescape"))
    notice = f"Line {part.end_line:,} is too long to show whole. The raw file has all of it."
    return Body(
        "lines",
        lines=lines,
        start_line=start_line,
        total_lines=part.total_lines,
        notice=notice if part.ends_mid_line else "",
    )


def _symlink(page: Page, location: Location, found: Content) -> Body:
    target = to_text((found.text or "").encode(errors="surrogateescape"))
    path = link_target(location.path, target)
    url = "" if path is None else page.repo_url("blob", location.revision, path)
    return Body("symlink", target=target, target_url=url)


async def _submodule(page: Page, location: Location) -> Body:
    request = api.ReadFilesRequest(name=page.name, revision=location.oid, paths=[".gitmodules"])
    try:
        [file] = (await page.call("Contents/ReadFiles", request)).files
    except InvalidArgument:  # It is a directory.
        return Body("submodule")
    target = await page.threads.run(submodule_url, file.content[:_GITMODULES_BYTES_MAX], location.path)

    # A relative URL, or one of this server, is that of another repository here.
    name = posixpath.normpath(f"{page.name}/{target}") if target.startswith("../") else target
    name = name.removeprefix(f"{page.base_url}/").removesuffix(".git")
    if name != target.removesuffix(".git") and _REPOSITORY_NAME.fullmatch(name):
        url = page.url(name, "tree", location.entry.oid)
    else:
        url = target if target.startswith(("https://", "http://")) else ""
    return Body("submodule", target=target, target_url=url)


def submodule_url(gitmodules: bytes, path: str) -> str:
    """Return the URL that a .gitmodules file gives for the submodule at a path, or nothing."""
    values = {(section, key): value for section, key, value, _ in config.settings(gitmodules)}
    for (section, key), value in values.items():
        if key == b"path" and value == from_text(path):
            return to_text(values.get((section, b"url"), b""))
    return ""
