"""The calls of the Contents service that list, read and search the files of one revision."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ravenna.access import Caller
from ravenna.git.trees import DIRECTORY, Path, parse_path
from ravenna.proto import contents_pb2 as api
from ravenna.proto.internal_pb2 import PageToken
from ravenna.proto.pages import Page, bad_token, decode_token, encode_token
from ravenna.replica.api.read import files, globs, last_commits, lines
from ravenna.replica.api.read.calls import ReadCalls
from ravenna.replica.graph.git_queries import check_pattern
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.snapshot import RootTree, Snapshot


class FileCalls(ReadCalls):
    """The part of the Contents service that reads one tree."""

    async def list_tree(self, caller: Caller, request: api.ListTreeRequest) -> api.TreePage:
        """Return a page of a directory's entries. If the path names a file, that is the only entry."""
        page = Page(request, self._limits)
        path = parse_path(request.path, may_be_root=True)
        async with self._enter_tree(caller, request, page.start) as (snapshot, root):
            entry = await snapshot.objects.find(root.tree, path)
            if not entry:
                raise files.no_such_path(path)
            if entry.mode == DIRECTORY:
                listed, after = await _list_directory(snapshot.objects, entry.oid, path, request, page)
            else:
                listed = [files.ListedEntry(entry, files.describe_entry(path, entry))]
                after = b""
            response = await _tree_page(listed, after, page, snapshot, root, request.with_sizes)
            if request.with_last_commits and root.commit and listed:
                git = self._git_queries(snapshot)
                seconds = self._limits.api.last_commits_seconds
                commits = await last_commits.find(response.entries, request.path, root.commit, git, seconds)
                response.last_commits.extend(await last_commits.describe(commits, snapshot.objects))
            return response

    async def read_files(self, caller: Caller, request: api.ReadFilesRequest) -> api.Files:
        """Return several files of one revision, with as much of their contents as one response holds."""
        self._check_path_count(request.paths)
        paths = [parse_path(text) for text in request.paths]
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            [resolved] = await snapshot.resolve(request.revision)
            root = await snapshot.root_of(resolved)
            described = await files.describe_files(snapshot.objects, root.tree, paths)
            await files.fill_contents(
                described, snapshot.objects.reader, self._limits.api.api_response_bytes_max, request.as_text
            )
            return api.Files(version=snapshot.version, commit=root.commit.hex(), files=described)

    async def read_file(
        self, caller: Caller, request: api.ReadFileRequest
    ) -> AsyncGenerator[api.FileChunk, None]:
        """Stream one file of any size. The first chunk also describes it, and comes even if it is empty."""
        path = parse_path(request.path)
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            [resolved] = await snapshot.resolve(request.revision)
            root = await snapshot.root_of(resolved)
            file = await files.describe_file(snapshot.objects, root.tree, path)
            content = self._files.open(bytes.fromhex(file.oid), snapshot.repository)
            async with aclosing(content.read(file.size, range(file.size))) as chunks:
                first = await anext(chunks, b"")
                yield api.FileChunk(version=snapshot.version, commit=root.commit.hex(), file=file, data=first)
                async for chunk in chunks:
                    yield api.FileChunk(data=chunk)

    async def read_lines(self, caller: Caller, request: api.ReadLinesRequest) -> api.LinePage:
        """Return a page of a range of a file's lines, and how many lines the file has."""
        token = decode_token(request.page_token)
        path = parse_path(request.path)
        wanted = lines.parse_range(request.start_line, request.end_line)
        response_bytes_max = self._limits.api.api_response_bytes_max
        bytes_max = min(request.page_bytes or response_bytes_max, response_bytes_max)
        async with self._enter_tree(caller, request, token) as (snapshot, root):
            file = await files.describe_file(snapshot.objects, root.tree, path)
            content = self._files.open(bytes.fromhex(file.oid), snapshot.repository)
            if not request.page_token:
                excerpt, total_lines = await lines.read_first_page(content, file.size, wanted, bytes_max)
            elif token.offset_bytes < file.size and 0 < token.line_number <= file.size:
                start = lines.Position(token.offset_bytes, token.line_number)
                excerpt = await lines.read_later_page(content, file.size, wanted, bytes_max, start)
                total_lines = token.total_lines
            else:
                raise bad_token()
            response = lines.describe_excerpt(excerpt, request.as_text)
            response.version = snapshot.version
            response.commit = root.commit.hex()
            response.file.CopyFrom(file)
            response.total_lines = total_lines
            if excerpt.has_more:
                next_token = PageToken(version=snapshot.version, oids=[root.oid], total_lines=total_lines)
                next_token.offset_bytes, next_token.line_number = excerpt.end
                response.next_page_token = encode_token(next_token)
            return response

    async def find_files(self, caller: Caller, request: api.FindFilesRequest) -> api.TreePage:
        """Return a page of the files whose paths match some globs, in Git's order."""
        page = Page(request, self._limits)
        pathspecs = globs.parse_globs(request.globs, request.ignore_case, self._limits.api)
        async with self._enter_tree(caller, request, page.start) as (snapshot, root):
            listed, after = await globs.find(
                snapshot.objects, root.tree, pathspecs, page, self._limits.api.glob_paths_max
            )
            return await _tree_page(listed, after, page, snapshot, root, request.with_sizes)

    async def grep(self, caller: Caller, request: api.GrepRequest) -> api.GrepPage:
        """Return a page of the lines that match a pattern, in the text files of a revision."""
        page = Page(request, self._limits)
        paths = self._parse_pathspecs(request.paths)
        check_pattern(request, self._limits)
        async with self._enter_tree(caller, request, page.start) as (snapshot, root):

            async def list_matches(skip: int) -> AsyncGenerator[bytes, None]:
                async with aclosing(
                    self._git_queries(snapshot).grep(request, root.tree, paths, skip)
                ) as found:
                    async for match in found:
                        yield match.SerializeToString()

            matches = []
            async with self._items_for_page(caller, request, snapshot, page, list_matches) as items:
                async for item in items:
                    match = api.Match.FromString(item)
                    if not page.admits(match):
                        break
                    matches.append(match)
            return api.GrepPage(
                version=snapshot.version,
                commit=root.commit.hex(),
                matches=matches,
                next_page_token=page.next_token(version=snapshot.version, oids=[root.oid]),
            )


async def _list_directory(
    objects: ObjectGraph, tree: bytes, directory: Path, request: api.ListTreeRequest, page: Page
) -> tuple[list[files.ListedEntry], bytes]:
    """Return the entries of a tree that fit the page, and the position after which the next page starts."""
    after = files.parse_position(page.start.after)
    listed = []
    position = b""
    async with aclosing(files.walk(objects, tree, request.recursive, after)) as entries:
        async for path, entry in entries:
            described = files.describe_entry((*directory, *path), entry)
            if not page.admits(described):
                break
            listed.append(files.ListedEntry(entry, described))
            position = files.position_of(path, entry)
    return listed, position


async def _tree_page(
    listed: list[files.ListedEntry],
    after: bytes,
    page: Page,
    snapshot: Snapshot,
    root: RootTree,
    with_sizes: bool,
) -> api.TreePage:
    """Build the response for a page of entries. `after` is the position at which the next page starts."""
    if with_sizes:
        await files.fill_sizes(listed, snapshot.objects.reader)
    return api.TreePage(
        version=snapshot.version,
        commit=root.commit.hex(),
        entries=[one.described for one in listed],
        next_page_token=page.next_token(version=snapshot.version, oids=[root.oid], after=after),
    )
