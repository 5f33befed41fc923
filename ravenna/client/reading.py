"""The client's calls that read a repository with no clone."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from typing import Generic, TypeVar

from ravenna.client.transport import Transport
from ravenna.errors import InvalidArgument, NotFound, show
from ravenna.proto import contents_pb2 as api
from ravenna.proto import events_pb2
from ravenna.proto.spelling import spelled

T = TypeVar("T")
P = TypeVar("P", api.RefPage, api.TreePage, api.LogPage, api.DiffPage, api.GrepPage, events_pb2.HistoryPage)

Name = str | bytes  # of a path or a ref. A text is as the API spells it, and so as it returns it.
_PagedRequest = (
    api.ListRefsRequest
    | api.ListTreeRequest
    | api.LogRequest
    | api.DiffRequest
    | api.GrepRequest
    | events_pb2.HistoryRequest
)


def all_spelled(names: Name | Iterable[Name]) -> list[str]:
    return [*map(spelled, [names] if isinstance(names, str | bytes) else names)]


class Listing(Generic[T]):
    """Items from one version. Iterating asks for further pages as they are needed."""

    def __init__(self, version: int, items: Callable[[], Iterator[T]]) -> None:
        self.version = version
        self._items = items

    def __iter__(self) -> Iterator[T]:
        return self._items()


class Reading:
    """An empty revision is the default branch, and a `version` of zero is now."""

    _transport: Transport

    def resolve(self, name: str, revision: Name = "", *, version: int = 0) -> api.Resolved:
        request = api.ResolveRequest(name=name, revision=spelled(revision), version=version)
        return self._transport.call("Contents/Resolve", request, api.Resolved)

    def list_refs(self, name: str, refs: Name | Iterable[Name] = (), *, version: int = 0) -> Listing[api.Ref]:
        request = api.ListRefsRequest(name=name, refs=all_spelled(refs), version=version)
        return self._list("Contents/ListRefs", request, api.RefPage, lambda page: page.refs)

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
        request = api.ListTreeRequest(
            name=name,
            revision=spelled(revision),
            path=spelled(path),
            recursive=recursive,
            with_sizes=with_sizes,
            version=version,
        )
        return self._list("Contents/ListTree", request, api.TreePage, lambda page: page.entries)

    def read_files(
        self, name: str, revision: Name, paths: Name | Iterable[Name], *, version: int = 0
    ) -> api.Files:
        """Each file has its `content`, however large, or else is `missing`."""
        request = api.ReadFilesRequest(
            name=name, revision=spelled(revision), paths=all_spelled(paths), version=version
        )
        reply = self._transport.call("Contents/ReadFiles", request, api.Files)
        pinned = (reply.commit, 0) if reply.commit else (revision, reply.version)
        for file in reply.files:
            if file.omitted:
                file.content = b"".join(self.stream_file(name, pinned[0], file.path, version=pinned[1]))
                file.omitted = False
        return reply

    def read_file(self, name: str, revision: Name, path: Name, *, version: int = 0) -> bytes:
        [file] = self.read_files(name, revision, [path], version=version).files
        if file.missing:
            raise NotFound(f"there is no path '{show(file.path.encode())}' in that revision")
        return file.content

    def stream_file(
        self, name: str, revision: Name, path: Name, *, version: int = 0
    ) -> Generator[bytes, None, None]:
        request = api.ReadFileRequest(
            name=name, revision=spelled(revision), path=spelled(path), version=version
        )
        with closing(self._transport.stream("Contents/ReadFile", request, api.FileChunk)) as chunks:
            for chunk in chunks:
                yield chunk.data

    def log(
        self,
        name: str,
        revision: Name = "",
        *,
        exclude: Name = "",
        paths: Name | Iterable[Name] = (),
        first_parent: bool = False,
        version: int = 0,
        page_size: int = 100,
    ) -> Listing[api.Commit]:
        request = api.LogRequest(
            name=name,
            revision=spelled(revision),
            exclude=spelled(exclude),
            paths=all_spelled(paths),
            first_parent=first_parent,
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
        version: int = 0,
    ) -> Listing[api.FileDiff]:
        """With an empty `base`, what the revision changed."""
        request = api.DiffRequest(
            name=name,
            base=spelled(base),
            revision=spelled(revision),
            paths=all_spelled(paths),
            names_only=names_only,
            version=version,
        )
        return self._list("Contents/Diff", request, api.DiffPage, lambda page: page.files)

    def merge_base(self, name: str, first: Name, second: Name, *, version: int = 0) -> api.MergeBases:
        request = api.MergeBaseRequest(
            name=name, first=spelled(first), second=spelled(second), version=version
        )
        return self._transport.call("Contents/MergeBase", request, api.MergeBases)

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
        if spelled(pattern) != pattern:
            raise InvalidArgument("the pattern is not UTF-8")
        request = api.GrepRequest(
            name=name,
            pattern=pattern,
            revision=spelled(revision),
            paths=all_spelled(paths),
            fixed=fixed,
            ignore_case=ignore_case,
            version=version,
        )
        return self._list("Contents/Grep", request, api.GrepPage, lambda page: page.matches)

    def history(
        self, name: str, refs: Name | Iterable[Name] = (), *, page_size: int = 100
    ) -> Listing[events_pb2.Event]:
        """Changes of refs, newest first."""
        request = events_pb2.HistoryRequest(name=name, refs=all_spelled(refs), page_size=page_size)
        return self._list("Events/History", request, events_pb2.HistoryPage, lambda page: page.events)

    def _list(
        self, method: str, request: _PagedRequest, kind: type[P], items_of: Callable[[P], Iterable[T]]
    ) -> Listing[T]:
        first = self._transport.call(method, request, kind)

        def items() -> Iterator[T]:
            page, later = first, copy(request)
            yield from items_of(page)
            while page.next_page_token:
                later.page_token, later.page_size = page.next_page_token, 0
                yield from items_of(page := self._transport.call(method, later, kind))

        return Listing(first.version, items)
