"""The tools that find things: repositories, branches, files and lines."""

import re
from typing import Annotated

from msgspec import Meta

from ravenna.git.trees import join, parse_path
from ravenna.proto import api_pb2
from ravenna.proto import contents_pb2 as contents
from ravenna.proto.spelling import to_text
from ravenna.services.frontend.mcp.answers import read_page, shortened, without_empty
from ravenna.services.frontend.mcp.protocol import Json
from ravenna.services.frontend.mcp.tools import (
    Api,
    Arguments,
    PageToken,
    Pathspecs,
    Repository,
    Revision,
    Tool,
)

_HEADS = "refs/heads/"
_NAMES_PER_PAGE = 200
_MATCHES_PER_PAGE = 100
_MATCH_BYTES_MAX = 400
_RULES_MAX = 20
_GLOB_SIGN = re.compile(rb"[*?[{!#\\]")

_Prefix = Annotated[str, Meta(description="Only the names that start with this.")]


class ListRepositories(Arguments):
    """The arguments of `list_repositories`."""

    prefix: _Prefix = ""
    page_token: PageToken = ""


async def list_repositories(api: Api, arguments: ListRepositories) -> Json:
    """List the repositories that your token covers. Every other tool takes one of these names."""
    request = api_pb2.ListRepositoriesRequest(
        prefix=arguments.prefix, page_size=_NAMES_PER_PAGE, page_token=arguments.page_token
    )
    method = "Repositories/ListRepositories"
    _, answer = await read_page(api, method, request, "repositories", lambda repository: repository.name)
    return answer


class ListBranches(Arguments):
    """The arguments of `list_branches`."""

    repository: Repository
    prefix: _Prefix = ""
    page_token: PageToken = ""


async def list_branches(api: Api, arguments: ListBranches) -> Json:
    """List a repository's branches. Call it before your first edit.

    It also gives the default branch, the rules that protect branches, and `you_may_update`: the refs that
    your token may write. There refs/land/main is the right to land on main.
    """
    name = arguments.repository
    repository = await api.call("Repositories/GetRepository", api_pb2.GetRepositoryRequest(name=name))
    request = contents.ListRefsRequest(
        name=name,
        refs=[f"{_HEADS}{arguments.prefix}*"],
        page_size=_NAMES_PER_PAGE,
        page_token=arguments.page_token,
    )
    _, answer = await read_page(api, "Contents/ListRefs", request, "refs", _describe_branch)
    writable = []
    if api.caller.write and not repository.outsider:
        writable = [to_text(pattern) for pattern in api.caller.refs[:_RULES_MAX]] or ["refs/*"]
    return {
        "default_branch": repository.default_branch,
        "you_may_update": writable,
        "rules": [_describe_rule(rule) for rule in repository.rules[:_RULES_MAX]],
        "branches": answer.pop("refs"),
        **answer,
    }


def _describe_branch(ref: contents.Ref) -> Json:
    return {"name": ref.name.removeprefix(_HEADS), "commit": ref.oid, "moved": ref.time}


def _describe_rule(rule: api_pb2.RefRule) -> Json:
    return without_empty(
        pattern=rule.pattern,
        protected=rule.protected,
        land_only=rule.land_only,
        required_checks=list(rule.required_checks),
        expire_seconds=rule.expire_seconds,
    )


class ListFiles(Arguments):
    """The arguments of `list_files`."""

    repository: Repository
    revision: Revision = ""
    directory: Annotated[str, Meta(description="The directory to list. Empty: the root.")] = ""
    glob: Annotated[
        str, Meta(description="As in .gitignore: *.py at any depth, src/**/test_*.py, or * for all files.")
    ] = ""
    page_token: PageToken = ""


async def list_files(api: Api, arguments: ListFiles) -> Json:
    """List one directory, or with `glob` find files by name at any depth below it.

    Paths are from the root, and those of directories end with a slash. To find files by content, use search.
    """
    request: contents.FindFilesRequest | contents.ListTreeRequest
    if arguments.glob:
        method = "Contents/FindFiles"
        request = contents.FindFilesRequest(globs=_globs_below(arguments.directory, arguments.glob))
    else:
        method = "Contents/ListTree"
        request = contents.ListTreeRequest(path=arguments.directory.strip("/"))
    request.name = arguments.repository
    request.revision = arguments.revision
    request.page_size = _NAMES_PER_PAGE
    request.page_token = arguments.page_token
    page, answer = await read_page(api, method, request, "entries", _describe_entry)
    if arguments.glob and not page.entries:  # A mistyped directory must not pass for one with no match.
        listing = contents.ListTreeRequest(
            name=request.name, revision=page.commit or request.revision, path=arguments.directory, page_size=1
        )
        await api.call("Contents/ListTree", listing)
    return {"commit": page.commit, **answer}


def _globs_below(directory: str, glob: str) -> list[str]:
    """Return the globs that match from the root what this one matches from a directory."""
    path = parse_path(directory, may_be_root=True)
    if not path:
        return [glob]
    literal = to_text(_GLOB_SIGN.sub(rb"\\\g<0>", join(path)))
    pattern = glob.removeprefix("!")
    is_anchored = "/" in pattern.rstrip("/")
    below = f"{literal}/{pattern.lstrip('/')}" if is_anchored else f"{literal}/**/{pattern}"
    return [f"{literal}/**", f"!{below}"] if glob.startswith("!") else [below]


def _describe_entry(entry: contents.TreeEntry) -> str:
    return f"{entry.path}/" if entry.kind in ("folder", "submodule") else entry.path


class Search(Arguments):
    """The arguments of `search`."""

    repository: Repository
    pattern: Annotated[str, Meta(description="A Perl-compatible regular expression, tried on each line.")]
    revision: Revision = ""
    paths: Pathspecs = ()
    fixed: Annotated[bool, Meta(description="Take the pattern as plain text.")] = False
    ignore_case: Annotated[bool, Meta(description="Match letters in any case.")] = False
    page_token: PageToken = ""


async def search(api: Api, arguments: Search) -> Json:
    """Find the lines of text files that match a pattern, as `git grep` does.

    Long lines are cut. To see what is around a match, call read_file with a range of lines.
    """
    request = contents.GrepRequest(
        name=arguments.repository,
        revision=arguments.revision,
        pattern=arguments.pattern,
        fixed=arguments.fixed,
        ignore_case=arguments.ignore_case,
        paths=arguments.paths,
        page_size=_MATCHES_PER_PAGE,
        page_token=arguments.page_token,
    )
    page, answer = await read_page(api, "Contents/Grep", request, "matches", _describe_match)
    return {"commit": page.commit, **answer}


def _describe_match(match: contents.Match) -> Json:
    return {"path": match.path, "line": match.line_number, "text": shortened(match.line, _MATCH_BYTES_MAX)}


TOOLS = [Tool(list_repositories), Tool(list_branches), Tool(list_files), Tool(search)]
