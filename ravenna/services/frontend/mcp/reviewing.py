"""The tools that show changes: past ones, a branch's own, and those of others that are under way."""

from functools import partial
from itertools import groupby
from typing import Annotated

from msgspec import Meta

from ravenna.proto import contents_pb2 as contents
from ravenna.proto import overlaps_pb2
from ravenna.services.frontend.mcp.answers import (
    first_that_fit,
    how_to_go_on,
    read_page,
    shortened,
    size_of,
    start_of,
    without_empty,
)
from ravenna.services.frontend.mcp.protocol import Json
from ravenna.services.frontend.mcp.tools import (
    Api,
    Arguments,
    EndLine,
    FilePath,
    PageToken,
    Pathspecs,
    Repository,
    Revision,
    StartLine,
    Tool,
)

_MESSAGE_BYTES_MAX = 2000
_LINE_BYTES_MAX = 200
_BLAMED_LINES_PER_PAGE = 200
_PATCHES_PER_PAGE = 50
_STATS_PER_PAGE = 200
_OVERLAPS_PER_PAGE = 30
_PATH_LIST_BYTES_MAX = 2000

_Base = Annotated[
    str, Meta(description="The branch on which the work is to land. Empty: the default branch.")
]


class Log(Arguments):
    """The arguments of `log`."""

    repository: Repository
    revision: Revision = ""
    exclude: Annotated[str, Meta(description="Leave out this revision's history, such as main's.")] = ""
    paths: Pathspecs = ()
    text: Annotated[str, Meta(description="Only commits whose message has this text.")] = ""
    author: Annotated[str, Meta(description="Only commits whose author's name or email has this text.")] = ""
    actor: Annotated[str, Meta(description="Only commits pushed or landed by the token of this name.")] = ""
    since: Annotated[str, Meta(description="Only commits from this date or RFC 3339 time on.")] = ""
    until: Annotated[str, Meta(description="Only commits up to this date or RFC 3339 time.")] = ""
    limit: Annotated[int, Meta(ge=1, le=100, description="The most commits in one answer.")] = 20
    page_token: PageToken = ""


async def log(api: Api, arguments: Log) -> Json:
    """List commits, newest first, with their messages and the state of their checks.

    To see what one commit changed, call diff with it as `revision` and COMMIT^ as `base`.
    """
    request = contents.LogRequest(
        name=arguments.repository,
        revision=arguments.revision,
        exclude=arguments.exclude,
        paths=arguments.paths,
        text=arguments.text,
        author=arguments.author,
        actor=arguments.actor,
        since=arguments.since,
        until=arguments.until,
        page_size=arguments.limit,
        page_token=arguments.page_token,
    )
    # With a limit of 1, a message may fill the answer.
    message_bytes_max = api.limits.mcp.mcp_answer_bytes_max if arguments.limit == 1 else _MESSAGE_BYTES_MAX
    describe = partial(_describe_commit, message_bytes_max)
    _, answer = await read_page(api, "Contents/Log", request, "commits", describe)
    return answer


def _describe_commit(message_bytes_max: int, commit: contents.Commit) -> Json:
    message = start_of(commit.message, message_bytes_max)
    is_cut = message != commit.message
    return without_empty(
        commit=commit.oid,
        parents=first_that_fit(commit.parents, _PATH_LIST_BYTES_MAX),
        author=shortened(f"{commit.author.name} <{commit.author.email}>", _LINE_BYTES_MAX),
        time=commit.committer.time,
        message=message,
        note=is_cut and "The message is cut. Call log with this revision and a limit of 1 for more of it.",
        checks={status.check: status.state for status in commit.statuses},
    )


class Blame(Arguments):
    """The arguments of `blame`."""

    repository: Repository
    path: FilePath
    revision: Revision = ""
    start_line: StartLine = 1
    end_line: EndLine = 0
    page_token: PageToken = ""


async def blame(api: Api, arguments: Blame) -> Json:
    """Show which commit last changed each line of a file, as `git blame` does.

    Lines in a row from one commit come as one range. Give a range of lines, to keep the answer short.
    """
    request = contents.BlameRequest(
        name=arguments.repository,
        revision=arguments.revision,
        path=arguments.path,
        start_line=arguments.start_line,
        end_line=arguments.end_line,
        page_size=_BLAMED_LINES_PER_PAGE,
        page_token=arguments.page_token,
    )
    while True:
        page = await api.call("Contents/Blame", request)
        ranges = _blamed_ranges(page)
        if len(page.lines) <= 1 or size_of(ranges) <= api.limits.mcp.mcp_answer_bytes_max:
            break
        request.page_size = len(page.lines) // 2
    return {"commit": page.commit, "total_lines": page.total_lines, "ranges": ranges, **how_to_go_on(page)}


def _blamed_ranges(page: contents.BlamePage) -> list[Json]:
    commits = {commit.oid: commit for commit in page.commits}
    ranges = []
    for oid, group in groupby(page.lines, key=lambda line: line.commit):
        lines = list(group)
        commit = commits[oid]
        ranges.append(
            {
                "start_line": lines[0].line_number,
                "end_line": lines[-1].line_number,
                "commit": oid,
                "author": shortened(commit.author.name, _LINE_BYTES_MAX),
                "time": commit.author.time,
                "subject": shortened(commit.subject, _LINE_BYTES_MAX),
                "lines": [shortened(line.line, _LINE_BYTES_MAX) for line in lines],
            }
        )
    return ranges


class Diff(Arguments):
    """The arguments of `diff`."""

    repository: Repository
    revision: Annotated[str, Meta(description="The branch or the commit to review.")]
    base: _Base = ""
    paths: Pathspecs = ()
    stat_only: Annotated[bool, Meta(description="Give only each file's counts of lines, and no patch.")] = (
        False
    )
    patch_offset: Annotated[
        int, Meta(ge=0, description="Skip so many characters of each patch, to go on with one that was cut.")
    ] = 0
    page_token: PageToken = ""


async def diff(api: Api, arguments: Diff) -> Json:
    """Review a branch: what it has changed since it left `base`, as `git diff BASE...REVISION` shows it.

    It also says how many commits the branch is `ahead` of the base and `behind` it, and if its last commit
    has landed there already, as what. Being behind is no obstacle to landing.
    """
    name = arguments.repository
    request = contents.DiffRequest(
        name=name,
        base=arguments.base,
        revision=arguments.revision,
        from_merge_base=True,
        paths=arguments.paths,
        names_only=arguments.stat_only,
        with_stats=True,
        page_size=_STATS_PER_PAGE if arguments.stat_only else _PATCHES_PER_PAGE,
        page_token=arguments.page_token,
    )
    describe = partial(_describe_file, arguments.patch_offset, api.limits.mcp.mcp_answer_bytes_max)
    page, answer = await read_page(api, "Contents/Diff", request, "files", describe)
    summary: Json = {"commit": page.commit, "merge_base": page.base}
    if not arguments.page_token:
        compare = contents.CompareRequest(name=name, base=arguments.base, revision=page.commit)
        comparison = await api.call("Contents/Compare", compare)
        find = contents.FindLandedRequest(name=name, revision=page.commit, branch=comparison.base)
        landed = await api.call("Contents/FindLanded", find)
        summary |= {"ahead": comparison.ahead, "behind": comparison.behind}
        summary |= without_empty(landed_as=landed.commit)
    return summary | answer


def _describe_file(offset: int, bytes_max: int, file: contents.FileDiff) -> Json:
    described: Json = {"path": file.path, "status": file.status}
    described |= without_empty(
        old_path=file.old_path, additions=file.additions, deletions=file.deletions, binary=file.binary
    )
    rest = (file.patch or file.patch_bytes.decode(errors="backslashreplace"))[offset:]
    shown = start_of(rest, bytes_max)
    if shown:
        described["escaped_patch" if file.patch_bytes else "patch"] = shown
    if shown != rest:
        described["next_patch_offset"] = offset + len(shown)
        # Without its old path, a renamed file would come as an added one, with another patch.
        described["next_paths"] = [f":(literal){path}" for path in (file.old_path, file.path) if path]
        described["next"] = (
            "The patch is cut. Call again with that patch_offset and paths, and no page_token."
        )
    elif file.truncated:
        described["next"] = "The rest of the patch is too long to show. Use read_file on both revisions."
    return described


class Overlaps(Arguments):
    """The arguments of `overlaps`."""

    repository: Repository
    branch: Annotated[str, Meta(description="Your branch.")]
    base: _Base = ""
    conflicts_only: Annotated[bool, Meta(description="Leave out those that would merge cleanly.")] = False
    page_token: PageToken = ""


async def overlaps(api: Api, arguments: Overlaps) -> Json:
    """Learn of a conflict before it happens: list the other work that touches the same files as your branch.

    That is other branches, and changes that wait in the merge queue. Each has a `verdict`: "conflict" if
    whichever of you lands second will have to settle one, or "clean". `base_conflicts` are the paths at which
    your branch conflicts with the base already; settle those with merge.
    """
    request = overlaps_pb2.ListOverlapsRequest(
        name=arguments.repository,
        branch=arguments.branch,
        base=arguments.base,
        conflicts_only=arguments.conflicts_only,
        page_size=_OVERLAPS_PER_PAGE,
        page_token=arguments.page_token,
    )
    page, answer = await read_page(api, "Overlaps/ListOverlaps", request, "overlaps", _describe_overlap)
    return {
        "commit": page.commit,
        "changed_files": page.changed_files,
        "base_conflicts": first_that_fit(page.base_conflicts, _PATH_LIST_BYTES_MAX),
        **without_empty(
            not_compared=page.skipped_count,
            note=page.unread_count and "Some branches have not been read yet. Call again to include them.",
        ),
        **answer,
    }


def _describe_overlap(overlap: overlaps_pb2.Overlap) -> Json:
    return without_empty(
        branch=overlap.ref.removeprefix("refs/heads/"),
        place_in_queue=overlap.place,
        commit=overlap.commit,
        actor=shortened(overlap.actor, _LINE_BYTES_MAX),
        verdict=overlap.verdict,
        reason=overlap.reason,
        conflicts=first_that_fit(overlap.conflicts, _PATH_LIST_BYTES_MAX),
        path_count=overlap.path_count,
        paths=first_that_fit(overlap.paths, _PATH_LIST_BYTES_MAX),
    )


TOOLS = [Tool(log), Tool(blame), Tool(diff), Tool(overlaps)]
