"""The calls of the Contents service that walk or compare commits, such as log, diff and blame."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from ravenna.access import Caller
from ravenna.errors import FailedPrecondition, LimitExceeded, show
from ravenna.git import refnames
from ravenna.git.hashes import COMMIT
from ravenna.git.mailmap import Mailmap
from ravenna.git.pathspecs import roots_of
from ravenna.git.trees import join, parse_path
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page
from ravenna.proto.spelling import to_text
from ravenna.refcas.status_text import summarize_status
from ravenna.replica.api.read import actors, blame, files, lines, log, log_filters
from ravenna.replica.api.read.calls import ReadCalls, resolve_for_page
from ravenna.replica.api.read.landed import LandedSearch
from ravenna.replica.api.read.tracing import CommitTracer
from ravenna.replica.graph.attributes import TreeAttributes
from ravenna.replica.graph.snapshot import ResolvedRevision, RootTree, Snapshot
from ravenna.replica.land.git_runner import GitRunner
from ravenna.units import size_text

_DIFF_ATTRIBUTES = frozenset({b"diff"})


class CommitCalls(ReadCalls):
    """The part of the Contents service that reads history."""

    async def blame(self, caller: Caller, request: api.BlameRequest) -> api.BlamePage:
        """Return a page of a file's lines, each with the commit that last changed it."""
        limits = self._limits.api
        page = Page(request, self._limits)
        path = parse_path(request.path)
        wanted = lines.parse_range(request.start_line, request.end_line)
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await resolve_for_page(snapshot, page.start, [request.revision])
            commit = await snapshot.commit_of(resolved)
            file = await files.describe_file(snapshot.objects, await snapshot.objects.tree_of(commit), path)
            if file.size > limits.blame_bytes_max:
                limit = size_text(limits.blame_bytes_max)
                raise LimitExceeded(
                    f"'{show(join(path))}' is over the limit of {limit} for blame; use a clone"
                )
            content = self._files.open(bytes.fromhex(file.oid), snapshot.repository)
            total_lines = await lines.count_lines(content, file.size)
            existing = range(wanted.start, min(wanted.stop, total_lines + 1))
            list_lines = partial(
                blame.list_lines, self._git_queries(snapshot), commit, join(path), existing, page
            )
            people = await _mailmap_of(snapshot)
            async with self._items_for_page(caller, request, snapshot, page, list_lines) as blamed:
                response = await blame.fill_page(
                    blamed, snapshot.objects, people, page, limits.match_bytes_max
                )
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
            resolved = await resolve_for_page(snapshot, page.start, revisions)
            tip, *excluded = [await snapshot.commit_of(one) for one in resolved]

            async def list_commits(skip: int) -> AsyncGenerator[bytes, None]:
                selected = log.select_commits(
                    self._git_queries(snapshot),
                    tip=tip,
                    excluded=excluded,
                    paths=paths,
                    first_parent=request.first_parent,
                    filters=filters,
                    among=await self._commits_by(request.actor, snapshot) if request.actor else None,
                    skip=skip,
                )
                async with aclosing(selected):
                    async for oid in selected:
                        yield oid

            count = page.size + 1  # One more than the page holds shows whether another page follows.
            is_plain = not (excluded or paths or filters or request.actor)
            if is_plain and page.start.skip + count <= log.WALKED_IN_PROCESS_MAX:
                oids = await log.walk_by_date(
                    snapshot.objects, tip, request.first_parent, page.start.skip + count
                )
                del oids[: page.start.skip]
            else:
                oids = []
                async with self._items_for_page(caller, request, snapshot, page, list_commits) as items:
                    while len(oids) < count and (oid := await anext(items, b"")):
                        oids.append(oid)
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
            resolved = await resolve_for_page(snapshot, page.start, revisions)
            if request.from_merge_base and page.is_first:  # A later page's token has the merge base.
                resolved = await self._with_merge_base(snapshot, *resolved)
            roots = [await snapshot.root_of(one) for one in resolved]
            new = roots[0]
            old = roots[1] if has_base else await _root_of_first_parent(snapshot, resolved[0])
            limits = self._limits.api

            async def list_files(skip: int) -> AsyncGenerator[bytes, None]:
                objects = snapshot.objects
                directories = await files.changed_directories(
                    objects, old.tree, new.tree, roots_of(paths), limits.diff_paths_max
                )
                # As in a clone that has the revision checked out.
                rules = await TreeAttributes(objects, new.tree, _DIFF_ATTRIBUTES).flattened(directories)
                differences = self._git_queries(snapshot).diff(
                    old.tree,
                    new.tree,
                    paths,
                    skip,
                    attribute_rules=rules,
                    with_patches=not request.names_only,
                    with_stats=request.with_stats,
                    count_max=page.size + 1 if page.is_first else limits.diff_paths_max,
                )
                async with aclosing(differences):
                    async for difference in differences:
                        yield difference.SerializeToString()

            response = api.DiffPage()
            async with self._items_for_page(caller, request, snapshot, page, list_files) as items:
                async for item in items:
                    addition = api.DiffPage.FromString(item)
                    if not page.admits(addition.files[0]):
                        break
                    response.MergeFrom(addition)
            response.version = snapshot.version
            response.base = old.commit.hex()
            response.commit = new.commit.hex()
            response.next_page_token = page.next_token(
                version=snapshot.version, oids=[root.oid for root in roots]
            )
            return response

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


def _traced_branch(request: api.FindLandedRequest, snapshot: Snapshot) -> bytes:
    """Return the full name of the branch on which a commit is to be traced."""
    if request.branch in ("", "HEAD"):
        return snapshot.state.header.head
    return refnames.parse_branch(request.branch)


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
