"""The page that says which commit last changed each line of a file."""

from dataclasses import dataclass
from itertools import groupby

from ravenna.errors import InvalidArgument
from ravenna.markup import plain_lines
from ravenna.proto import contents_pb2 as api
from ravenna.services.frontend.console.code import content
from ravenna.services.frontend.console.code.location import locate
from ravenna.services.frontend.console.page import Page, Response


@dataclass(frozen=True)
class Hunk:
    """Lines in a row that one commit last changed."""

    commit: api.Commit
    first: api.BlameLine
    lines: list[str]  # each as HTML


async def show(page: Page) -> Response:
    """Show one page of a file's blame, from ?start= on."""
    location = await locate(page, page.params["rest"])
    is_file = location.entry.kind == "file" and location.entry.size
    found = await content.read(page, location.oid, location.entry) if is_file else None
    if not found or found.text is None or found.encoding == "UTF-16":
        # It has no lines to blame, and its own page says why.
        return page.redirect(page.repo_url(location.view, location.revision, location.path))

    start_line = max(page.number("start"), 1)
    request = api.BlameRequest(
        name=page.name, revision=location.oid, path=location.path, start_line=start_line
    )
    blame: api.BlamePage = await page.call("Contents/Blame", request)
    if found.is_whole:
        lines = (await page.renderer.highlight(found.text, location.path))[start_line - 1 :]
    else:
        text = "".join(f"{line.line}{'…' if line.truncated else ''}\n" for line in blame.lines)
        lines = await page.threads.run(plain_lines, text)
    return await page.render(
        "code/blame.html",
        location=location,
        hunks=hunks_of(blame, lines),
        start_line=start_line,
        line_count=len(blame.lines),
        total_lines=blame.total_lines,
    )


async def show_earlier(page: Page) -> Response:
    """Go to the blame from just before a commit, or to the commit itself if that added the file."""
    commit = page.query.get("commit", "")
    path = page.query.get("path", "")
    if not commit or not path:
        raise InvalidArgument("give a commit and a path")
    # A rename is found only if both of its paths are compared, so all are.
    request = api.DiffRequest(name=page.name, revision=commit, names_only=True)
    diff: api.DiffPage = await page.call("Contents/Diff", request)
    change = next((file for file in diff.files if file.path == path), api.FileDiff())
    if not diff.base or change.status == "added":
        return page.redirect(page.repo_url("commit", diff.commit))
    url = page.repo_url("blame", diff.base, change.old_path or path)
    return page.redirect(f"{url}#L{page.number('line', 1)}")


def hunks_of(blame: api.BlamePage, lines: list[str]) -> list[Hunk]:
    """Group a page of a blame by commit. `lines` has the HTML of its lines, and perhaps of later ones."""
    commits = {commit.oid: commit for commit in blame.commits}
    hunks = []
    for oid, group in groupby(zip(blame.lines, lines, strict=False), key=lambda pair: pair[0].commit):
        blamed, html = zip(*group, strict=True)
        hunks.append(Hunk(commits[oid], blamed[0], list(html)))
    return hunks
