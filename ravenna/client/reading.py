"""The client's calls that read a repository with no clone."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from datetime import date
from typing import Generic, Literal, TypeVar

from ravenna.client.token_ids import token_id_of
from ravenna.client.transport import Transport
from ravenna.errors import InvalidArgument, NotFound, show
from ravenna.proto import contents_pb2 as api
from ravenna.proto import events_pb2
from ravenna.proto.spelling import to_api_text

T = TypeVar("T")
P = TypeVar(
    "P",
    api.RefPage,
    api.BranchPage,
    api.TreePage,
    api.LogPage,
    api.DiffPage,
    api.GrepPage,
    events_pb2.HistoryPage,
)

# A path, a ref or a revision. Bytes are as Git has them. A text is as the API spells it, and so returns it.
Name = str | bytes
_PagedRequest = (
    api.ListRefsRequest
    | api.ListBranchesRequest
    | api.ListTreeRequest
    | api.FindFilesRequest
    | api.LogRequest
    | api.DiffRequest
    | api.GrepRequest
    | events_pb2.HistoryRequest
)


def all_to_api_text(names: Name | Iterable[Name]) -> list[str]:
    """Spell one name, or several, as a list for the API."""
    if isinstance(names, str | bytes):
        return [to_api_text(names)]
    return [to_api_text(name) for name in names]


def time_to_api_text(time: date | str) -> str:
    """Spell a date or a `datetime` for the API. A text is taken to be spelled already."""
    return to_api_text(time) if isinstance(time, str) else time.isoformat()


def check_utf8(text: str, what: str) -> None:
    """Raise `InvalidArgument` for a text with stray bytes, such as a command line can give."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"the {what} is not UTF-8") from None


class Listing(Generic[T]):
    """The items of a paged response, all from one `version` of the repository.

    Iterating asks for further pages as they are needed.
    """

    def __init__(self, version: int, items: Callable[[], Iterator[T]]) -> None:
        self.version = version
        self._items = items

    def __iter__(self) -> Iterator[T]:
        return self._items()


class ReadMethods:
    """The part of `Client` that reads a repository.

    An empty revision is the default branch. `version` reads the repository as it was then, and zero is now.
    `paths` are Git pathspecs, except in `read_files`.
    """

    _transport: Transport

    def resolve(self, name: str, revision: Name = "", *, version: int = 0) -> api.Resolved:
        """Find the object that a revision, such as `main~2`, names."""
        request = api.ResolveRequest(name=name, revision=to_api_text(revision), version=version)
        return self._transport.call("Contents/Resolve", request, api.Resolved)

    def list_refs(self, name: str, refs: Name | Iterable[Name] = (), *, version: int = 0) -> Listing[api.Ref]:
        """List the refs that match any of the patterns in `refs`, or all refs."""
        request = api.ListRefsRequest(name=name, refs=all_to_api_text(refs), version=version)
        return self._list("Contents/ListRefs", request, api.RefPage, lambda page: page.refs)

    def list_branches(
        self, name: str, search: str = "", *, token_id: str = "", order: str = "recent"
    ) -> Listing[api.Branch]:
        """List branches with who last pushed each: the most recently pushed first, or with `order="name"`.

        `search` is any part of a branch's name or of its actor's, in any case.
        """
        check_utf8(search, "the search")
        request = api.ListBranchesRequest(name=name, search=search, token_id=token_id, order=order)
        return self._list("Contents/ListBranches", request, api.BranchPage, lambda page: page.branches)

    def list_tree(
        self,
        name: str,
        revision: Name = "",
        path: Name = "",
        *,
        recursive: bool = False,
        with_sizes: bool = False,
        version: int = 0,
    ) -> Listing[api.TreeEntry]:
        """List a directory, or with `recursive` all the files below it. Paths are from the root."""
        request = api.ListTreeRequest(
            name=name,
            revision=to_api_text(revision),
            path=to_api_text(path),
            recursive=recursive,
            with_sizes=with_sizes,
            version=version,
        )
        return self._list("Contents/ListTree", request, api.TreePage, lambda page: page.entries)

    def find_files(
        self,
        name: str,
        globs: Name | Iterable[Name],
        revision: Name = "",
        *,
        ignore_case: bool = False,
        with_sizes: bool = False,
        version: int = 0,
    ) -> Listing[api.TreeEntry]:
        """List the files that match any of the globs, such as `*.py`, `src/**/test_*` or `!vendor`."""
        request = api.FindFilesRequest(
            name=name,
            revision=to_api_text(revision),
            globs=all_to_api_text(globs),
            ignore_case=ignore_case,
            with_sizes=with_sizes,
            version=version,
        )
        return self._list("Contents/FindFiles", request, api.TreePage, lambda page: page.entries)

    def read_files(
        self, name: str, revision: Name, paths: Name | Iterable[Name], *, version: int = 0
    ) -> api.Files:
        """Read several files from one revision. Each has its `content`, however large, or is `missing`."""
        request = api.ReadFilesRequest(
            name=name, revision=to_api_text(revision), paths=all_to_api_text(paths), version=version
        )
        reply = self._transport.call("Contents/ReadFiles", request, api.Files)
        # Files that had no room in the response are streamed. The revision is pinned, since it may move.
        if reply.commit:
            revision = reply.commit
            version = 0
        else:
            version = reply.version
        for file in reply.files:
            if file.omitted:
                file.content = b"".join(self.stream_file(name, revision, file.path, version=version))
                file.omitted = False
        return reply

    def read_file(self, name: str, revision: Name, path: Name, *, version: int = 0) -> bytes:
        """Return one file's content. Raises `NotFound` if the revision has no such path."""
        [file] = self.read_files(name, revision, [path], version=version).files
        if file.missing:
            raise NotFound(f"there is no path '{show(file.path.encode())}' in that revision")
        return file.content

    def stream_file(
        self, name: str, revision: Name, path: Name, *, version: int = 0
    ) -> Generator[bytes, None, None]:
        """Yield one file's content in pieces, for a file that may be too large to hold in memory."""
        request = api.ReadFileRequest(
            name=name, revision=to_api_text(revision), path=to_api_text(path), version=version
        )
        with closing(self._transport.stream("Contents/ReadFile", request, api.FileChunk)) as chunks:
            for chunk in chunks:
                yield chunk.data

    def read_lines(
        self, name: str, revision: Name, path: Name, start: int = 1, end: int = 0, *, version: int = 0
    ) -> api.LinePage:
        """Read the lines from `start` through `end`, counted from 1. An `end` of zero is the last line.

        The result has all of them in `content`, however large, and the file's `total_lines`.
        """
        result = api.LinePage()
        contents = []
        for page in self.stream_lines(name, revision, path, start, end, version=version):
            contents.append(page.content)
            page.start_line = result.start_line or page.start_line
            result = page
        result.content = b"".join(contents)
        return result

    def stream_lines(
        self, name: str, revision: Name, path: Name, start: int = 1, end: int = 0, *, version: int = 0
    ) -> Generator[api.LinePage, None, None]:
        """Like `read_lines`, a page at a time, for a range that may be too large to hold in memory."""
        request = api.ReadLinesRequest(
            name=name,
            revision=to_api_text(revision),
            path=to_api_text(path),
            start_line=start,
            end_line=end,
            version=version,
        )
        while True:
            page = self._transport.call("Contents/ReadLines", request, api.LinePage)
            request.page_token = page.next_page_token
            yield page
            if not request.page_token:
                return

    def blame(
        self, name: str, revision: Name, path: Name, start: int = 1, end: int = 0, *, version: int = 0
    ) -> api.BlamePage:
        """Find the commit that last changed each line of a file, or of a range as in `read_lines`.

        The result has all of the `lines`, and once each the `commits` that they name.
        """
        request = api.BlameRequest(
            name=name,
            revision=to_api_text(revision),
            path=to_api_text(path),
            start_line=start,
            end_line=end,
            version=version,
        )
        result = self._transport.call("Contents/Blame", request, api.BlamePage)
        known = {commit.oid for commit in result.commits}
        while result.next_page_token:
            request.page_token = result.next_page_token
            page = self._transport.call("Contents/Blame", request, api.BlamePage)
            result.lines.extend(page.lines)
            result.commits.extend(commit for commit in page.commits if commit.oid not in known)
            known.update(commit.oid for commit in page.commits)
            result.next_page_token = page.next_page_token
        return result

    def log(
        self,
        name: str,
        revision: Name = "",
        *,
        exclude: Name = "",
        paths: Name | Iterable[Name] = (),
        first_parent: bool = False,
        author: str = "",
        actor: str = "",
        text: str = "",
        since: date | str = "",
        until: date | str = "",
        version: int = 0,
        page_size: int = 100,
    ) -> Listing[api.Commit]:
        """List the commits that `revision` reaches and `exclude` does not, newest first.

        `author` and `text` are looked for in any case, in the author and in the message. `actor` is the name
        of a token that pushed or landed the commit. `since` and `until` bound the committer's time, and are
        in UTC unless they name a zone. A commit must pass every filter that is given.

        `page_size` is for the first page only. Later ones are as large as the server allows.
        """
        for field, value in ("author", author), ("actor", actor), ("text", text):
            check_utf8(value, field)
        request = api.LogRequest(
            name=name,
            revision=to_api_text(revision),
            exclude=to_api_text(exclude),
            paths=all_to_api_text(paths),
            first_parent=first_parent,
            author=author,
            actor=actor,
            text=text,
            since=time_to_api_text(since),
            until=time_to_api_text(until),
            version=version,
            page_size=page_size,
        )
        return self._list("Contents/Log", request, api.LogPage, lambda page: page.commits)

    def diff(
        self,
        name: str,
        base: Name,
        revision: Name,
        *,
        paths: Name | Iterable[Name] = (),
        names_only: bool = False,
        from_merge_base: bool = False,
        with_stats: bool = False,
        version: int = 0,
    ) -> Listing[api.FileDiff]:
        """List the files that differ from `base` to `revision`, with their patches unless `names_only`.

        With an empty `base`, it lists what that commit changed. `from_merge_base` makes it `BASE...REVISION`:
        what the revision has changed since it left the base. `with_stats` counts each file's changed lines.
        """
        request = api.DiffRequest(
            name=name,
            base=to_api_text(base),
            revision=to_api_text(revision),
            paths=all_to_api_text(paths),
            names_only=names_only,
            from_merge_base=from_merge_base,
            with_stats=with_stats,
            version=version,
        )
        return self._list("Contents/Diff", request, api.DiffPage, lambda page: page.files)

    def merge_base(self, name: str, first: Name, second: Name, *, version: int = 0) -> api.MergeBases:
        """Find the best common ancestors of two commits. Unrelated histories have none."""
        request = api.MergeBaseRequest(
            name=name, first=to_api_text(first), second=to_api_text(second), version=version
        )
        return self._transport.call("Contents/MergeBase", request, api.MergeBases)

    def compare(self, name: str, base: Name, revision: Name, *, version: int = 0) -> api.Comparison:
        """Count the commits by which `revision` is `ahead` of `base`, and `behind` it."""
        request = api.CompareRequest(
            name=name, base=to_api_text(base), revision=to_api_text(revision), version=version
        )
        return self._transport.call("Contents/Compare", request, api.Comparison)

    def compare_many(self, name: str, base: Name, revisions: Iterable[Name]) -> api.Comparisons:
        """Count `ahead` and `behind` for many revisions. Any that there was no time for is left out."""
        request = api.CompareManyRequest(
            name=name, base=to_api_text(base), revisions=all_to_api_text(revisions)
        )
        return self._transport.call("Contents/CompareMany", request, api.Comparisons)

    def find_landed(
        self, name: str, revision: Name, branch: Name = "", *, version: int = 0, trace: bool = False
    ) -> api.LandedAs:
        """Tell whether a commit has `landed` on a branch, `how`, and as which `commit`.

        With `trace`, the result's `event` says which token brought it there, and when.
        """
        request = api.FindLandedRequest(
            name=name,
            revision=to_api_text(revision),
            branch=to_api_text(branch),
            version=version,
            trace=trace,
        )
        return self._transport.call("Contents/FindLanded", request, api.LandedAs)

    def grep(
        self,
        name: str,
        pattern: str,
        revision: Name = "",
        *,
        paths: Name | Iterable[Name] = (),
        fixed: bool = False,
        ignore_case: bool = False,
        version: int = 0,
    ) -> Listing[api.Match]:
        """List the lines of text files that match a Perl-compatible pattern, or with `fixed` a plain text."""
        check_utf8(pattern, "pattern")
        request = api.GrepRequest(
            name=name,
            pattern=pattern,
            revision=to_api_text(revision),
            paths=all_to_api_text(paths),
            fixed=fixed,
            ignore_case=ignore_case,
            version=version,
        )
        return self._list("Contents/Grep", request, api.GrepPage, lambda page: page.matches)

    def history(
        self,
        name: str,
        refs: Name | Iterable[Name] = (),
        *,
        page_size: int = 100,
        statuses: bool = False,
        token: str | None = None,
        actor: str = "",
        since: date | str = "",
        until: date | str = "",
        actions: Literal["", "include", "exclude", "only"] = "",
    ) -> Listing[events_pb2.Event]:
        """List the past changes of the refs that match these patterns, or of all refs, newest first.

        `token` is a token's text or its id, and only the id is sent. `actor` is a token's name. `since` and
        `until` may also be ages, such as "2h". With any of these four and no `refs`, there are also events
        with an `action`, such as a change of settings, unless `actions` says otherwise.

        `statuses` is as for `watch`.
        """
        check_utf8(actor, "actor")
        request = events_pb2.HistoryRequest(
            name=name,
            refs=all_to_api_text(refs),
            page_size=page_size,
            statuses=statuses,
            token_id="" if token is None else token_id_of(token),
            actor=actor,
            since=time_to_api_text(since),
            until=time_to_api_text(until),
            actions=actions,
        )
        return self._list("Events/History", request, events_pb2.HistoryPage, lambda page: page.events)

    def _list(
        self, method: str, request: _PagedRequest, page_type: type[P], items_of: Callable[[P], Iterable[T]]
    ) -> Listing[T]:
        """Get the first page now, so that errors and the version come at once, and the rest on demand."""
        first_page = self._transport.call(method, request, page_type)

        def items() -> Iterator[T]:
            page = first_page
            next_request = copy(request)  # A listing may be iterated more than once.
            yield from items_of(page)
            while page.next_page_token:
                next_request.page_token = page.next_page_token
                next_request.page_size = 0  # as large as the server allows
                page = self._transport.call(method, next_request, page_type)
                yield from items_of(page)

        return Listing(first_page.version, items)
