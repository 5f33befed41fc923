"""What the calls of the Contents service share: their snapshots, and how their pages continue.

Each call takes a snapshot, of the current version or of the one that the request names, and resolves its
revisions there.

A long result comes in pages, which must fit together although refs move between the calls. So a page token
carries the version of the first page, and the oids to which that resolved its revisions. What a replica
keeps between pages is only a cache (`read_ahead.py`).
"""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from hashlib import sha256

from ravenna.access import Caller
from ravenna.errors import LimitExceeded
from ravenna.git.hashes import COMMIT, TREE
from ravenna.git.pathspecs import Pathspec, parse_pathspec
from ravenna.git.process import Git
from ravenna.packs.store.disk_cache import PackCache
from ravenna.proto import contents_pb2 as api
from ravenna.proto.envelope import copy_message
from ravenna.proto.internal_pb2 import PageToken
from ravenna.proto.pages import Page, bad_token
from ravenna.replica.api.read.read_ahead import ListItems, ReadAhead
from ravenna.replica.graph.file_content import FileReader
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.snapshot import ResolvedRevision, RootTree, Snapshot, SnapshotLoader
from ravenna.runtime import Runtime

_PagedRead = (
    api.ListTreeRequest
    | api.ReadLinesRequest
    | api.FindFilesRequest
    | api.BlameRequest
    | api.LogRequest
    | api.DiffRequest
    | api.GrepRequest
)
_PINNED_OIDS_MAX = 2  # No call takes more revisions.


class ReadCalls:
    """The base of the classes that implement the calls."""

    def __init__(
        self, snapshots: SnapshotLoader, files: FileReader, cache: PackCache, git: Git, runtime: Runtime
    ) -> None:
        self._snapshots = snapshots
        self._files = files
        self._cache = cache
        self._git = git
        self._runtime = runtime
        self._limits = runtime.limits
        self._read_ahead = ReadAhead(runtime)

    def clear_memory(self) -> None:
        """Forget all that has been read ahead of a page."""
        self._read_ahead.clear()

    def _items_for_page(
        self, caller: Caller, request: _PagedRead, snapshot: Snapshot, page: Page, list_items: ListItems
    ) -> AbstractAsyncContextManager[AsyncGenerator[bytes, None]]:
        """Provide a result's items from a page's start on. The page token's oids must have been checked."""
        question = copy_message(request)
        question.ClearField("page_token")
        question.ClearField("page_size")
        digest = sha256(b"".join([*page.start.oids, question.SerializeToString()])).digest()
        repository = snapshot.repository
        key = (
            repository.id,
            repository.cache_epoch,
            snapshot.version,
            caller.id,
            type(request).__name__,
            digest,
        )
        return aclosing(self._read_ahead.items(key, page, list_items))

    def _enter_paged(self, caller: Caller, request: _PagedRead) -> AbstractAsyncContextManager[Snapshot]:
        """Take the snapshot for a page. A later page names objects and needs no refs, so the newest does."""
        return self._snapshots.enter(caller, request.name, 0 if request.page_token else request.version)

    @asynccontextmanager
    async def _enter_tree(
        self, caller: Caller, request: _PagedRead, token: PageToken
    ) -> AsyncIterator[tuple[Snapshot, RootTree]]:
        """Take the snapshot for a page, and find the root tree that the first page's revision named."""
        async with self._enter_paged(caller, request) as snapshot:
            [resolved] = await resolve_for_page(snapshot, token, [request.revision])
            yield snapshot, await snapshot.root_of(resolved)

    def _git_queries(self, snapshot: Snapshot) -> GitQueries:
        return GitQueries(snapshot.repository, self._git, self._limits)

    def _parse_pathspecs(self, texts: Sequence[str]) -> list[Pathspec]:
        self._check_path_count(texts)
        return [parse_pathspec(text) for text in texts]

    def _check_path_count(self, texts: Sequence[str]) -> None:
        limit = self._limits.api.request_paths_max
        if len(texts) > limit:
            raise LimitExceeded(f"the request has over the limit of {limit} paths")


async def resolve_for_page(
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
