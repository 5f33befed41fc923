"""The Contents service of the public API."""

import heapq
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from itertools import groupby, islice, takewhile

from ravenna.access import Caller
from ravenna.errors import LimitExceeded
from ravenna.git import refnames, refpatterns
from ravenna.git.hashes import COMMIT, KIND_NAMES, TREE
from ravenna.git.pathspecs import Pathspec, parse_pathspec, roots_of
from ravenna.git.process import Git
from ravenna.git.trees import FOLDER, SUBMODULE, Path, parse_path, sort_key
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page, bad_token
from ravenna.proto.spelling import to_text
from ravenna.refcas.state import Refs
from ravenna.replica.api.read import files, log
from ravenna.replica.api.read.git_queries import Queries, check_pattern
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.snapshot import ResolvedRevision, Snapshot, Snapshots
from ravenna.runtime import Runtime, time_text

_PagedRead = api.ListTreeRequest | api.LogRequest | api.DiffRequest | api.GrepRequest

_SCREENED_REFS = 1024  # at a time


class ContentsService:
    def __init__(self, snapshots: Snapshots, files: FileReader, git: Git, runtime: Runtime) -> None:
        self._snapshots = snapshots
        self._files = files
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits

    async def resolve(self, caller: Caller, request: api.ResolveRequest) -> api.Resolved:
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            [found] = await snapshot.resolve(request.revision)
            peeled = await snapshot.peeled(found)
            return api.Resolved(
                version=snapshot.version,
                oid=found.oid.hex(),
                kind=KIND_NAMES[found.kind].decode(),
                commit=peeled.oid.hex() if peeled.kind == COMMIT else "",
                ref=to_text(found.ref),
            )

    async def list_refs(self, caller: Caller, request: api.ListRefsRequest) -> api.RefPage:
        page = Page(request, self._limits)
        if page.start.oids:
            raise bad_token()
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        async with self._snapshots.enter(
            caller, request.name, page.start.version or request.version
        ) as snapshot:
            reply, refs, last = api.RefPage(version=snapshot.version), snapshot.state.refs, b""
            names = _names_after(refs, patterns, page.start.after)
            for name in await _first_shown(snapshot, names, page.size + 1):
                oid, peeled, time_ms = refs.targets[name]
                ref = api.Ref(name=to_text(name), oid=oid.hex(), peeled=peeled.hex(), time=time_text(time_ms))
                if not page.admits(ref):
                    break
                reply.refs.append(ref)
                last = name
            reply.next_page_token = page.next_token(version=snapshot.version, after=last)
            return reply

    async def list_tree(self, caller: Caller, request: api.ListTreeRequest) -> api.TreePage:
        page, folder = Page(request, self._limits), parse_path(request.path, may_be_root=True)
        async with self._enter(caller, request, page) as snapshot:
            commit, root = await snapshot.root_of(*await _pinned(snapshot, page, [request.revision]))
            if not (top := await snapshot.objects.find(root, folder)):
                raise files.no_such(folder)
            entries, items, last = [files.describe_entry(folder, top)], [top], Path()
            if top.mode == FOLDER:
                entries, items, after = [], [], (*page.start.after.split(b"\0"),) if page.start.after else ()
                async with aclosing(files.walk(snapshot.objects, top.oid, request.recursive, after)) as walk:
                    async for path, item in walk:
                        if not page.admits(entry := files.describe_entry((*folder, *path), item)):
                            break
                        entries.append(entry)
                        items.append(item)
                        last = (*path[:-1], sort_key(path[-1], item.mode))
            if request.with_sizes:
                oids = [item.oid for item in items if item.mode not in (FOLDER, SUBMODULE)]
                sizes = await files.sizes_of(snapshot.objects.reader, oids)
                for entry, item in zip(entries, items, strict=True):
                    entry.size = sizes.get(item.oid, 0)
            token = page.next_token(version=snapshot.version, oids=[commit or root], after=b"\0".join(last))
            return api.TreePage(
                version=snapshot.version, commit=commit.hex(), entries=entries, next_page_token=token
            )

    async def read_files(self, caller: Caller, request: api.ReadFilesRequest) -> api.Files:
        self._check_path_count(request.paths)
        paths = [parse_path(text) for text in request.paths]
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            commit, root = await snapshot.root_of(*await snapshot.resolve(request.revision))
            found = await files.describe_files(snapshot.objects, root, paths)
            await files.fill(
                found, snapshot.objects.reader, self._limits.api.answer_bytes_max, request.as_text
            )
            return api.Files(version=snapshot.version, commit=commit.hex(), files=found)

    async def read_file(
        self, caller: Caller, request: api.ReadFileRequest
    ) -> AsyncGenerator[api.FileChunk, None]:
        path = parse_path(request.path)
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            commit, root = await snapshot.root_of(*await snapshot.resolve(request.revision))
            [file] = await files.describe_files(snapshot.objects, root, [path])
            if file.missing:
                raise files.no_such(path)
            content = self._files.open(bytes.fromhex(file.oid), snapshot.repository)
            async with aclosing(content.read(file.size, range(file.size))) as chunks:
                yield api.FileChunk(
                    version=snapshot.version, commit=commit.hex(), file=file, data=await anext(chunks, b"")
                )
                async for chunk in chunks:
                    yield api.FileChunk(data=chunk)

    async def log(self, caller: Caller, request: api.LogRequest) -> api.LogPage:
        page, paths = Page(request, self._limits), self._pathspecs(request.paths)
        revisions = [request.revision, *filter(None, [request.exclude])]
        async with self._enter(caller, request, page) as snapshot:
            tips = [await snapshot.commit_of(found) for found in await _pinned(snapshot, page, revisions)]
            reply, queries = (
                api.LogPage(version=snapshot.version),
                Queries(snapshot.repository, self._git, self._runtime),
            )
            wanted = range(page.start.skip, page.start.skip + page.size + 1)
            for oid in await log.select(snapshot.objects, queries, tips, paths, request.first_parent, wanted):
                if not page.admits(
                    commit := await log.describe_commit(
                        snapshot.objects, oid, self._limits.api.message_bytes_max
                    )
                ):
                    break
                reply.commits.append(commit)
            reply.next_page_token = page.next_token(version=snapshot.version, oids=tips)
            return reply

    async def diff(self, caller: Caller, request: api.DiffRequest) -> api.DiffPage:
        page, paths = Page(request, self._limits), self._pathspecs(request.paths)
        async with self._enter(caller, request, page) as snapshot:
            pinned = await _pinned(snapshot, page, [request.revision, *filter(None, [request.base])])
            sides = [await snapshot.root_of(found) for found in pinned]
            oids = [commit or tree for commit, tree in sides]
            if not request.base:
                parents = (await snapshot.objects.commit(await snapshot.commit_of(pinned[0]))).parents
                sides.append(
                    await snapshot.root_of(ResolvedRevision(parents[0], COMMIT))
                    if parents
                    else (b"", snapshot.objects.empty_tree)
                )
            (commit, new), (base, old) = sides
            await files.check_diff_size(
                snapshot.objects, [old, new], roots_of(paths), self._limits.api.diff_paths_max
            )
            found = await Queries(snapshot.repository, self._git, self._runtime).diff(
                [old, new], paths, not request.names_only, page
            )
            token = page.next_token(version=snapshot.version, oids=oids)
            return api.DiffPage(
                version=snapshot.version,
                base=base.hex(),
                commit=commit.hex(),
                files=found,
                next_page_token=token,
            )

    async def merge_base(self, caller: Caller, request: api.MergeBaseRequest) -> api.MergeBases:
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            commits = await snapshot.commits(request.first, request.second)
            bases = await Queries(snapshot.repository, self._git, self._runtime).oids(
                ["merge-base", "--all", *map(bytes.hex, commits)]
            )
            return api.MergeBases(
                version=snapshot.version, commits=map(bytes.hex, bases[: self._limits.api.page_size_max])
            )

    async def grep(self, caller: Caller, request: api.GrepRequest) -> api.GrepPage:
        page, paths = Page(request, self._limits), self._pathspecs(request.paths)
        check_pattern(request, self._limits)
        async with self._enter(caller, request, page) as snapshot:
            commit, root = await snapshot.root_of(*await _pinned(snapshot, page, [request.revision]))
            matches = await Queries(snapshot.repository, self._git, self._runtime).grep(
                request, root, paths, page
            )
            token = page.next_token(version=snapshot.version, oids=[commit or root])
            return api.GrepPage(
                version=snapshot.version, commit=commit.hex(), matches=matches, next_page_token=token
            )

    def _enter(
        self, caller: Caller, request: _PagedRead, page: Page
    ) -> AbstractAsyncContextManager[Snapshot]:
        """A later page names objects, and needs no refs."""
        return self._snapshots.enter(caller, request.name, request.version if page.is_first else 0)

    def _pathspecs(self, texts: Sequence[str]) -> list[Pathspec]:
        self._check_path_count(texts)
        return [parse_pathspec(text) for text in texts]

    def _check_path_count(self, texts: Sequence[str]) -> None:
        if len(texts) > (limit := self._limits.api.request_paths_max):
            raise LimitExceeded(f"the request has over the limit of {limit} paths")


async def _pinned(snapshot: Snapshot, page: Page, revisions: Sequence[str]) -> list[ResolvedRevision]:
    """The revisions, as the first page found them. Anyone can write a page token, so its ids are checked."""
    if page.is_first:
        return await snapshot.resolve(*revisions)
    oids, snapshot.version = page.start.oids, page.start.version
    found = [
        ResolvedRevision(oid, await snapshot.readable_kind(oid))
        for oid in oids[:2]
        if len(oid) == snapshot.objects.format.oid_bytes
    ]
    if len(found) != len(revisions) or any(each.kind not in (COMMIT, TREE) for each in found):
        raise bad_token()
    return found


async def _first_shown(snapshot: Snapshot, names: Iterator[bytes], count: int) -> list[bytes]:
    """Of a past version, an outsider sees the refs that still exist, if their old tips are reached."""
    names = filter(snapshot.visibility.shows_ref, names)
    if not (snapshot.is_past and snapshot.visibility.is_outsider):
        return list(islice(names, count))
    shown: list[bytes] = []
    while len(shown) < count and (some := list(islice(names, _SCREENED_REFS))):
        readable = await snapshot.visibility.readable(set(map(snapshot.state.refs.oid, some)))
        shown += (name for name in some if snapshot.state.refs.oid(name) in readable)
    return shown


def _names_after(refs: Refs, patterns: Sequence[bytes], after: bytes) -> Iterator[bytes]:
    def matching(pattern: bytes) -> Iterator[bytes]:
        names = refs.names.irange(max(pattern.removesuffix(b"*"), after + b"\0"))
        return takewhile(lambda name: refnames.matches(pattern, name), names)

    return filter(
        refnames.selector(patterns), (name for name, _ in groupby(heapq.merge(*map(matching, patterns))))
    )
