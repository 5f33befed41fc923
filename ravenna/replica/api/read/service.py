"""The Contents service of the public API: refs, trees, files, history and searches, with no clone.

Each call takes a snapshot, of the current version or of the one that the request names, and resolves its
revisions there.

A long result comes in pages, which must fit together although refs move between the calls. So a page token
carries the version of the first page, and the oids to which that resolved its revisions. The server keeps
nothing between pages.
"""

import heapq
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from itertools import groupby, islice, takewhile

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, LimitExceeded, show
from ravenna.git import refnames, refpatterns
from ravenna.git.hashes import COMMIT, TREE, TYPE_NAMES
from ravenna.git.mailmap import Mailmap
from ravenna.git.pathspecs import Pathspec, parse_pathspec, roots_of
from ravenna.git.process import Git
from ravenna.git.trees import DIRECTORY, Path, join, parse_path
from ravenna.packs.store.disk_cache import PackCache
from ravenna.proto import contents_pb2 as api
from ravenna.proto.internal_pb2 import PageToken
from ravenna.proto.pages import Page, bad_token, decode_token, encode_token
from ravenna.proto.spelling import to_text
from ravenna.refcas.state import Refs
from ravenna.refcas.status_text import summarize_status
from ravenna.replica.api.read import actors, blame, files, globs, lines, log, log_filters
from ravenna.replica.api.read.landed import LandedSearch
from ravenna.replica.api.read.tracing import CommitTracer
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.git_queries import GitQueries, check_pattern
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.graph.snapshot import ResolvedRevision, RootTree, Snapshot, SnapshotLoader
from ravenna.replica.land.git_runner import GitRunner
from ravenna.runtime import Runtime, time_text
from ravenna.units import size_text

_PagedRead = (
    api.ListTreeRequest
    | api.ReadLinesRequest
    | api.FindFilesRequest
    | api.BlameRequest
    | api.LogRequest
    | api.DiffRequest
    | api.GrepRequest
)

_SCREENED_REFS_MAX = 1024  # at a time
_PINNED_OIDS_MAX = 2  # No call takes more revisions.
_DIFF_ATTRIBUTES = frozenset({b"diff"})


class ContentsService:
    """Implements the Contents service of `contents.proto`, with one method for each call."""

    def __init__(
        self, snapshots: SnapshotLoader, files: FileReader, cache: PackCache, git: Git, runtime: Runtime
    ) -> None:
        self._snapshots = snapshots
        self._files = files
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits

    async def resolve(self, caller: Caller, request: api.ResolveRequest) -> api.Resolved:
        """Return the object that a revision names, and the commit that it leads to, if any."""
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            [resolved] = await snapshot.resolve(request.revision)
            peeled = await snapshot.peeled(resolved)
            return api.Resolved(
                version=snapshot.version,
                oid=resolved.oid.hex(),
                kind=TYPE_NAMES[resolved.object_type].decode(),
                commit=peeled.oid.hex() if peeled.object_type == COMMIT else "",
                ref=to_text(resolved.ref),
            )

    async def list_refs(self, caller: Caller, request: api.ListRefsRequest) -> api.RefPage:
        """Return a page of the refs that match some patterns, in order of name."""
        page = Page(request, self._limits)
        if page.start.oids:  # That token is from another call.
            raise bad_token()
        patterns = refpatterns.parse_filter(request.refs, self._limits.access.token_patterns_max)
        version = page.start.version or request.version  # Every page reads the refs of the first.
        async with self._snapshots.enter(caller, request.name, version) as snapshot:
            response = api.RefPage(version=snapshot.version)
            refs = snapshot.state.refs
            names = _matching_names(refs, patterns, after=page.start.after)
            last_name = b""
            for name in await _first_visible(snapshot, names, count=page.size + 1):
                oid, peeled, time_ms = refs.targets[name]
                ref = api.Ref(name=to_text(name), oid=oid.hex(), peeled=peeled.hex(), time=time_text(time_ms))
                if not page.admits(ref):
                    break
                response.refs.append(ref)
                last_name = name
            response.next_page_token = page.next_token(version=snapshot.version, after=last_name)
            return response

    async def list_tree(self, caller: Caller, request: api.ListTreeRequest) -> api.TreePage:
        """Return a page of a directory's entries. If the path names a file, that is the only entry."""
        page = Page(request, self._limits)
        path = parse_path(request.path, may_be_root=True)
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await _resolve_for_page(snapshot, page.start, [request.revision])
            root = await snapshot.root_of(resolved)
            entry = await snapshot.objects.find(root.tree, path)
            if not entry:
                raise files.no_such_path(path)
            if entry.mode == DIRECTORY:
                listed, after = await _list_directory(snapshot.objects, entry.oid, path, request, page)
            else:
                listed = [files.ListedEntry(entry, files.describe_entry(path, entry))]
                after = b""
            if request.with_sizes:
                await files.fill_sizes(listed, snapshot.objects.reader)
            return api.TreePage(
                version=snapshot.version,
                commit=root.commit.hex(),
                entries=[one.described for one in listed],
                next_page_token=page.next_token(version=snapshot.version, oids=[root.oid], after=after),
            )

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
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await _resolve_for_page(snapshot, token, [request.revision])
            root = await snapshot.root_of(resolved)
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
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await _resolve_for_page(snapshot, page.start, [request.revision])
            root = await snapshot.root_of(resolved)
            listed, after = await globs.find(
                snapshot.objects, root.tree, pathspecs, page, self._limits.api.glob_paths_max
            )
            if request.with_sizes:
                await files.fill_sizes(listed, snapshot.objects.reader)
            return api.TreePage(
                version=snapshot.version,
                commit=root.commit.hex(),
                entries=[one.described for one in listed],
                next_page_token=page.next_token(version=snapshot.version, oids=[root.oid], after=after),
            )

    async def blame(self, caller: Caller, request: api.BlameRequest) -> api.BlamePage:
        """Return a page of a file's lines, each with the commit that last changed it."""
        limits = self._limits.api
        page = Page(request, self._limits)
        path = parse_path(request.path)
        wanted = lines.parse_range(request.start_line, request.end_line)
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await _resolve_for_page(snapshot, page.start, [request.revision])
            commit = await snapshot.commit_of(resolved)
            file = await files.describe_file(snapshot.objects, await snapshot.objects.tree_of(commit), path)
            if file.size > limits.blame_bytes_max:
                limit = size_text(limits.blame_bytes_max)
                raise LimitExceeded(
                    f"'{show(join(path))}' is over the limit of {limit} for blame; use a clone"
                )
            content = self._files.open(bytes.fromhex(file.oid), snapshot.repository)
            total_lines = await lines.count_lines(content, file.size)
            blamed = await self._git_queries(snapshot).blame(
                commit, join(path), blame.lines_for_page(wanted, total_lines, page)
            )
            people = await _mailmap_of(snapshot)
            response = await blame.fill_page(blamed, snapshot.objects, people, page, limits.match_bytes_max)
            response.version = snapshot.version
            response.commit = commit.hex()
            response.total_lines = total_lines
            response.next_page_token = page.next_token(version=snapshot.version, oids=[commit])
            return response

    async def log(self, caller: Caller, request: api.LogRequest) -> api.LogPage:
        """Return a page of a revision's history, in the order of `git log`."""
        page = Page(request, self._limits)
        paths = self._parse_pathspecs(request.paths)
        filters = log_filters.git_options(request, self._limits.api.pattern_bytes_max)
        revisions = [request.revision]
        if request.exclude:
            revisions.append(request.exclude)
        async with self._enter_paged(caller, request) as snapshot:
            resolved = await _resolve_for_page(snapshot, page.start, revisions)
            tip, *excluded = [await snapshot.commit_of(one) for one in resolved]
            oids = await log.select_commits(
                snapshot.objects,
                self._git_queries(snapshot),
                tip=tip,
                excluded=excluded,
                paths=paths,
                first_parent=request.first_parent,
                filters=filters,
                among=await self._commits_by(request.actor, snapshot) if request.actor else None,
                # One more than the page holds shows whether another page follows.
                wanted=range(page.start.skip, page.start.skip + page.size + 1),
            )
            people = await _mailmap_of(snapshot)
            response = api.LogPage(version=snapshot.version)
            for oid in oids:
                commit = await log.describe_commit(
                    snapshot.objects, oid, people, self._limits.api.message_bytes_max
                )
                commit.statuses.extend(map(summarize_status, snapshot.state.statuses.of(oid).values()))
                if not page.admits(commit):
                    break
                response.commits.append(commit)
            response.next_page_token = page.next_token(version=snapshot.version, oids=[tip, *excluded])
            return response

    async def diff(self, caller: Caller, request: api.DiffRequest) -> api.DiffPage:
        """Return a page of the files in which a revision differs from a base, a merge base or its parent."""
        page = Page(request, self._limits)
        paths = self._parse_pathspecs(request.paths)
        revisions = [request.revision]
        has_base = bool(request.base) or request.from_merge_base
        if has_base:
            revisions.append(request.base)
        async with self._enter_paged(caller, request) as snapshot:
            resolved = await _resolve_for_page(snapshot, page.start, revisions)
            if request.from_merge_base and page.is_first:  # A later page's token has the merge base.
                resolved = await self._with_merge_base(snapshot, *resolved)
            roots = [await snapshot.root_of(one) for one in resolved]
            new = roots[0]
            old = roots[1] if has_base else await _root_of_first_parent(snapshot, resolved[0])
            directories = await files.changed_directories(
                snapshot.objects, old.tree, new.tree, roots_of(paths), self._limits.api.diff_paths_max
            )
            # As in a clone that has the revision checked out.
            rules = await TreeAttributes(snapshot.objects, new.tree, _DIFF_ATTRIBUTES).flattened(directories)
            changed = await self._git_queries(snapshot).diff(
                old.tree,
                new.tree,
                paths,
                page,
                attribute_rules=rules,
                with_patches=not request.names_only,
                with_stats=request.with_stats,
            )
            return api.DiffPage(
                version=snapshot.version,
                base=old.commit.hex(),
                commit=new.commit.hex(),
                files=changed,
                next_page_token=page.next_token(version=snapshot.version, oids=[root.oid for root in roots]),
            )

    async def merge_base(self, caller: Caller, request: api.MergeBaseRequest) -> api.MergeBases:
        """Return the best common ancestors of two commits, of which there are none if they share no root."""
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            first, second = await snapshot.resolve_commits(request.first, request.second)
            bases = await self._git_queries(snapshot).merge_bases(first, second)
            return api.MergeBases(
                version=snapshot.version, commits=map(bytes.hex, bases[: self._limits.api.page_size_max])
            )

    async def compare(self, caller: Caller, request: api.CompareRequest) -> api.Comparison:
        """Return how many commits a revision is ahead of a base and behind it, and where the two part."""
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            base, commit = await snapshot.resolve_commits(request.base, request.revision)
            queries = self._git_queries(snapshot)
            ahead, behind = await queries.ahead_and_behind(commit, base)
            merge_bases = await queries.merge_bases(base, commit)
            return api.Comparison(
                version=snapshot.version,
                base=base.hex(),
                commit=commit.hex(),
                ahead=ahead,
                behind=behind,
                merge_bases=map(bytes.hex, merge_bases[: self._limits.api.page_size_max]),
            )

    async def find_landed(self, caller: Caller, request: api.FindLandedRequest) -> api.LandedAs:
        """Return whether a commit has landed on a branch, and as which of the branch's commits."""
        async with self._snapshots.enter(caller, request.name, request.version) as snapshot:
            branch = _traced_branch(request, snapshot) if request.trace else b""
            original, tip = await snapshot.resolve_commits(
                request.revision, to_text(branch) or request.branch
            )
            merger = GitRunner(snapshot.objects, snapshot.repository, self._cache, self._git, self._runtime)
            search = LandedSearch(
                snapshot, self._git_queries(snapshot), merger, self._limits.api.landed_candidates_max
            )
            response = await search.find(original, tip)
            response.version = snapshot.version
            if branch:
                await self._trace(response, branch, snapshot)
            return response

    async def grep(self, caller: Caller, request: api.GrepRequest) -> api.GrepPage:
        """Return a page of the lines that match a pattern, in the text files of a revision."""
        page = Page(request, self._limits)
        paths = self._parse_pathspecs(request.paths)
        check_pattern(request, self._limits)
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await _resolve_for_page(snapshot, page.start, [request.revision])
            root = await snapshot.root_of(resolved)
            matches = await self._git_queries(snapshot).grep(request, root.tree, paths, page)
            return api.GrepPage(
                version=snapshot.version,
                commit=root.commit.hex(),
                matches=matches,
                next_page_token=page.next_token(version=snapshot.version, oids=[root.oid]),
            )

    async def _commits_by(self, actor: str, snapshot: Snapshot) -> set[bytes]:
        """Return the commits that an actor has pushed or landed."""
        history = self._snapshots.log_history(snapshot.repository)
        async with self._snapshots.history_reads.hold():
            moves = await actors.moves_by(actor, snapshot, history, self._limits.events.history_versions_max)
        return await actors.commits_brought(moves, snapshot)

    async def _trace(self, found: api.LandedAs, branch: bytes, snapshot: Snapshot) -> None:
        """Add the event that brought a commit to a branch."""
        history = self._snapshots.log_history(snapshot.repository)
        versions_max = self._limits.events.history_versions_max
        tracer = CommitTracer(branch, snapshot, self._git_queries(snapshot), history, versions_max)
        async with self._snapshots.history_reads.hold():
            await tracer.add_event(found)

    async def _with_merge_base(
        self, snapshot: Snapshot, revision: ResolvedRevision, base: ResolvedRevision
    ) -> list[ResolvedRevision]:
        """Return the two ends of `BASE...REVISION`: the revision, and where it left the base."""
        commit = await snapshot.commit_of(revision)
        bases = await self._git_queries(snapshot).merge_bases(await snapshot.commit_of(base), commit)
        if not bases:
            raise FailedPrecondition("the revisions have no history in common, and so no merge base")
        return [revision, ResolvedRevision(bases[0], COMMIT)]

    def _enter_paged(self, caller: Caller, request: _PagedRead) -> AbstractAsyncContextManager[Snapshot]:
        """Take the snapshot for a page. A later page names objects and needs no refs, so the newest does."""
        return self._snapshots.enter(caller, request.name, 0 if request.page_token else request.version)

    def _git_queries(self, snapshot: Snapshot) -> GitQueries:
        return GitQueries(snapshot.repository, self._git, self._limits)

    def _parse_pathspecs(self, texts: Sequence[str]) -> list[Pathspec]:
        self._check_path_count(texts)
        return [parse_pathspec(text) for text in texts]

    def _check_path_count(self, texts: Sequence[str]) -> None:
        limit = self._limits.api.request_paths_max
        if len(texts) > limit:
            raise LimitExceeded(f"the request has over the limit of {limit} paths")


def _traced_branch(request: api.FindLandedRequest, snapshot: Snapshot) -> bytes:
    """Return the full name of the branch on which a commit is to be traced."""
    if request.branch in ("", "HEAD"):
        return snapshot.state.header.head
    return refnames.parse_branch(request.branch)


async def _resolve_for_page(
    snapshot: Snapshot, token: PageToken, revisions: Sequence[str]
) -> list[ResolvedRevision]:
    """Resolve revisions as the first page did, and make the snapshot report the first page's version."""
    if not token.version:  # This is the first page.
        return await snapshot.resolve(*revisions)
    snapshot.version = token.version
    # Anyone can write a page token, so its oids are checked like any that a caller gives.
    resolved = [
        ResolvedRevision(oid, await snapshot.type_if_readable(oid))
        for oid in token.oids[:_PINNED_OIDS_MAX]
        if len(oid) == snapshot.objects.format.oid_bytes
    ]
    if len(resolved) != len(revisions) or any(one.object_type not in (COMMIT, TREE) for one in resolved):
        raise bad_token()
    return resolved


async def _mailmap_of(snapshot: Snapshot) -> Mailmap:
    # The newest state, since the default branch of an older one may be hidden from the caller.
    state = snapshot.repository.state
    return await log.read_mailmap(snapshot.objects, state.refs.oid(state.header.head))


async def _root_of_first_parent(snapshot: Snapshot, resolved: ResolvedRevision) -> RootTree:
    """Return the tree of a commit's first parent, or the empty tree if it has no parent."""
    parents = await snapshot.objects.parents_of(await snapshot.commit_of(resolved))
    if not parents:
        return RootTree(commit=b"", tree=snapshot.objects.empty_tree)
    return await snapshot.root_of(ResolvedRevision(parents[0], COMMIT))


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


def _matching_names(refs: Refs, patterns: Sequence[bytes], after: bytes) -> Iterator[bytes]:
    """Iterate in order over the ref names after this one that the patterns select, without a full scan."""

    def names_matching(pattern: bytes) -> Iterator[bytes]:
        # A pattern is a name or a prefix, so its matches are next to each other.
        first = max(pattern.removesuffix(b"*"), after + b"\0")
        return takewhile(lambda name: refnames.matches(pattern, name), refs.names.irange(first))

    merged = heapq.merge(*map(names_matching, patterns))
    without_repeats = (name for name, _ in groupby(merged))
    return filter(refnames.selector(patterns), without_repeats)


async def _first_visible(snapshot: Snapshot, names: Iterator[bytes], count: int) -> list[bytes]:
    """Return the first `count` refs that the caller may see, or perhaps some more.

    Of a historical version, an outsider sees the refs that still exist, if their old tips are still reached.
    That is the only case that awaits, and the refs of such a version do not change meanwhile.
    """
    names = filter(snapshot.visibility.shows_ref, names)
    if not (snapshot.is_historical and snapshot.visibility.is_outsider):
        return list(islice(names, count))
    refs = snapshot.state.refs
    visible: list[bytes] = []
    while len(visible) < count:
        batch = list(islice(names, _SCREENED_REFS_MAX))
        if not batch:
            break
        readable = await snapshot.visibility.readable({refs.oid(name) for name in batch})
        visible += [name for name in batch if refs.oid(name) in readable]
    return visible
