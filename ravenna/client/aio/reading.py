"""The asyncio twin of `ravenna.client.reading`. Do not edit: run `make proto`."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from copy import copy
from datetime import date
from typing import Generic, Literal

from ravenna.client.aio.transport import AsyncTransport
from ravenna.client.reading import Name, P, T, _PagedRequest, all_to_api_text, check_utf8, time_to_api_text
from ravenna.client.token_ids import token_id_of
from ravenna.errors import NotFound, show
from ravenna.proto import contents_pb2 as api
from ravenna.proto import events_pb2
from ravenna.proto.spelling import to_api_text


class AsyncListing(Generic[T]):
    """The items of a paged response, all from one `version` of the repository.

    Iterating asks for further pages as they are needed.
    """

    def __init__(self, version: int, items: Callable[[], AsyncIterator[T]]) -> None:
        self.version = version
        self._items = items

    def __aiter__(self) -> AsyncIterator[T]:
        return self._items()


class AsyncReadMethods:
    """The part of `Client` that reads a repository.

    An empty revision is the default branch. `version` reads the repository as it was then, and zero is now.
    `paths` are Git pathspecs, except in `read_files`.
    """

    _transport: AsyncTransport

    async def resolve(self, name: str, revision: Name = "", *, version: int = 0) -> api.Resolved:
        """Find the object that a revision, such as `main~2`, names."""
        request = api.ResolveRequest(name=name, revision=to_api_text(revision), version=version)
        return await self._transport.call("Contents/Resolve", request, api.Resolved)

    async def list_refs(
        self, name: str, refs: Name | Iterable[Name] = (), *, version: int = 0
    ) -> AsyncListing[api.Ref]:
        """List the refs that match any of the patterns in `refs`, or all refs."""
        request = api.ListRefsRequest(name=name, refs=all_to_api_text(refs), version=version)
        return await self._list("Contents/ListRefs", request, api.RefPage, lambda page: page.refs)

    async def list_branches(
        self, name: str, search: str = "", *, token_id: str = "", order: str = "recent"
    ) -> AsyncListing[api.Branch]:
        """List branches with who last pushed each: the most recently pushed first, or with `order="name"`.

        `search` is any part of a branch's name or of its actor's, in any case.
        """
        check_utf8(search, "the search")
        request = api.ListBranchesRequest(name=name, search=search, token_id=token_id, order=order)
        return await self._list("Contents/ListBranches", request, api.BranchPage, lambda page: page.branches)

    async def list_tree(
        self,
        name: str,
        revision: Name = "",
        path: Name = "",
        *,
        recursive: bool = False,
        with_sizes: bool = False,
        version: int = 0,
    ) -> AsyncListing[api.TreeEntry]:
        """List a directory, or with `recursive` all the files below it. Paths are from the root."""
        request = api.ListTreeRequest(
            name=name,
            revision=to_api_text(revision),
            path=to_api_text(path),
            recursive=recursive,
            with_sizes=with_sizes,
            version=version,
        )
        return await self._list("Contents/ListTree", request, api.TreePage, lambda page: page.entries)

    async def find_files(
        self,
        name: str,
        globs: Name | Iterable[Name],
        revision: Name = "",
        *,
        ignore_case: bool = False,
        with_sizes: bool = False,
        version: int = 0,
    ) -> AsyncListing[api.TreeEntry]:
        """List the files that match any of the globs, such as `*.py`, `src/**/test_*` or `!vendor`."""
        request = api.FindFilesRequest(
            name=name,
            revision=to_api_text(revision),
            globs=all_to_api_text(globs),
            ignore_case=ignore_case,
            with_sizes=with_sizes,
            version=version,
        )
        return await self._list("Contents/FindFiles", request, api.TreePage, lambda page: page.entries)

    async def read_files(
        self, name: str, revision: Name, paths: Name | Iterable[Name], *, version: int = 0
    ) -> api.Files:
        """Read several files from one revision. Each has its `content`, however large, or is `missing`."""
        request = api.ReadFilesRequest(
            name=name, revision=to_api_text(revision), paths=all_to_api_text(paths), version=version
        )
        reply = await self._transport.call("Contents/ReadFiles", request, api.Files)
        # Files that had no room in the response are streamed. The revision is pinned, since it may move.
        if reply.commit:
            revision = reply.commit
            version = 0
        else:
            version = reply.version
        for file in reply.files:
            if file.omitted:
                file.content = b"".join(
                    [item async for item in self.stream_file(name, revision, file.path, version=version)]
                )
                file.omitted = False
        return reply

    async def read_file(self, name: str, revision: Name, path: Name, *, version: int = 0) -> bytes:
        """Return one file's content. Raises `NotFound` if the revision has no such path."""
        [file] = (await self.read_files(name, revision, [path], version=version)).files
        if file.missing:
            raise NotFound(f"there is no path '{show(file.path.encode())}' in that revision")
        return file.content

    async def stream_file(
        self, name: str, revision: Name, path: Name, *, version: int = 0
    ) -> AsyncGenerator[bytes, None]:
        """Yield one file's content in pieces, for a file that may be too large to hold in memory."""
        request = api.ReadFileRequest(
            name=name, revision=to_api_text(revision), path=to_api_text(path), version=version
        )
        async with aclosing(self._transport.stream("Contents/ReadFile", request, api.FileChunk)) as chunks:
            async for chunk in chunks:
                yield chunk.data

    async def read_lines(
        self, name: str, revision: Name, path: Name, start: int = 1, end: int = 0, *, version: int = 0
    ) -> api.LinePage:
        """Read the lines from `start` through `end`, counted from 1. An `end` of zero is the last line.

        The result has all of them in `content`, however large, and the file's `total_lines`.
        """
        result = api.LinePage()
        contents = []
        async for page in self.stream_lines(name, revision, path, start, end, version=version):
            contents.append(page.content)
            page.start_line = result.start_line or page.start_line
            result = page
        result.content = b"".join(contents)
        return result

    async def stream_lines(
        self, name: str, revision: Name, path: Name, start: int = 1, end: int = 0, *, version: int = 0
    ) -> AsyncGenerator[api.LinePage, None]:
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
            page = await self._transport.call("Contents/ReadLines", request, api.LinePage)
            request.page_token = page.next_page_token
            yield page
            if not request.page_token:
                return

    async def blame(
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
        result = await self._transport.call("Contents/Blame", request, api.BlamePage)
        known = {commit.oid for commit in result.commits}
        while result.next_page_token:
            request.page_token = result.next_page_token
            page = await self._transport.call("Contents/Blame", request, api.BlamePage)
            result.lines.extend(page.lines)
            result.commits.extend(commit for commit in page.commits if commit.oid not in known)
            known.update(commit.oid for commit in page.commits)
            result.next_page_token = page.next_page_token
        return result

    async def log(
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
    ) -> AsyncListing[api.Commit]:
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
        return await self._list("Contents/Log", request, api.LogPage, lambda page: page.commits)

    async def diff(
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
    ) -> AsyncListing[api.FileDiff]:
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
        return await self._list("Contents/Diff", request, api.DiffPage, lambda page: page.files)

    async def merge_base(self, name: str, first: Name, second: Name, *, version: int = 0) -> api.MergeBases:
        """Find the best common ancestors of two commits. Unrelated histories have none."""
        request = api.MergeBaseRequest(
            name=name, first=to_api_text(first), second=to_api_text(second), version=version
        )
        return await self._transport.call("Contents/MergeBase", request, api.MergeBases)

    async def compare(self, name: str, base: Name, revision: Name, *, version: int = 0) -> api.Comparison:
        """Count the commits by which `revision` is `ahead` of `base`, and `behind` it."""
        request = api.CompareRequest(
            name=name, base=to_api_text(base), revision=to_api_text(revision), version=version
        )
        return await self._transport.call("Contents/Compare", request, api.Comparison)

    async def compare_many(self, name: str, base: Name, revisions: Iterable[Name]) -> api.Comparisons:
        """Count `ahead` and `behind` for many revisions. Any that there was no time for is left out."""
        request = api.CompareManyRequest(
            name=name, base=to_api_text(base), revisions=all_to_api_text(revisions)
        )
        return await self._transport.call("Contents/CompareMany", request, api.Comparisons)

    async def find_landed(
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
        return await self._transport.call("Contents/FindLanded", request, api.LandedAs)

    async def grep(
        self,
        name: str,
        pattern: str,
        revision: Name = "",
        *,
        paths: Name | Iterable[Name] = (),
        fixed: bool = False,
        ignore_case: bool = False,
        version: int = 0,
    ) -> AsyncListing[api.Match]:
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
        return await self._list("Contents/Grep", request, api.GrepPage, lambda page: page.matches)

    async def history(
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
    ) -> AsyncListing[events_pb2.Event]:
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
        return await self._list("Events/History", request, events_pb2.HistoryPage, lambda page: page.events)

    async def _list(
        self, method: str, request: _PagedRequest, page_type: type[P], items_of: Callable[[P], Iterable[T]]
    ) -> AsyncListing[T]:
        """Get the first page now, so that errors and the version come at once, and the rest on demand."""
        first_page = await self._transport.call(method, request, page_type)

        async def items() -> AsyncIterator[T]:
            page = first_page
            next_request = copy(request)  # A listing may be iterated more than once.
            for item in items_of(page):
                yield item
            while page.next_page_token:
                next_request.page_token = page.next_page_token
                next_request.page_size = 0  # as large as the server allows
                page = await self._transport.call(method, next_request, page_type)
                for item in items_of(page):
                    yield item

        return AsyncListing(first_page.version, items)
