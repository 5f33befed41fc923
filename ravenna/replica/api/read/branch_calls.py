"""The calls of the Contents service that survey many branches: who pushed each, and how far it has come.

A console asks for the first page again and again, so with no search that costs only its rows. A search has to
look at every branch to count its matches, and gives way to other requests meanwhile.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from ravenna.access import Caller, tokens
from ravenna.concurrency.lru import LruCache
from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git.entries import TooLarge
from ravenna.git.refnames import BRANCHES
from ravenna.proto import contents_pb2 as api
from ravenna.proto.pages import Page, bad_token
from ravenna.proto.spelling import to_text
from ravenna.refcas.pending_refs import count_under
from ravenna.refcas.refs import Ref, Refs
from ravenna.refcas.state import State
from ravenna.refcas.status_text import summarize_status
from ravenna.replica.api.read.calls import ReadCalls
from ravenna.replica.graph import divergence
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.snapshot import Snapshot
from ravenna.replica.state.per_repository import PerRepository
from ravenna.runtime import in_batches, time_text

_REFS_IN_A_TURN = 2000  # of the event loop
_CACHED_COUNTS_MAX = 1000  # for each open repository

# Ahead and behind, by the two commits.
_counts_of: PerRepository[LruCache[tuple[bytes, bytes], tuple[int, int]]] = PerRepository(
    lambda _: LruCache(_CACHED_COUNTS_MAX)
)


class BranchCalls(ReadCalls):
    """The part of the Contents service that gives an overview of branches."""

    async def list_branches(self, caller: Caller, request: api.ListBranchesRequest) -> api.BranchPage:
        """Return a page of the branches that match a search, and how many do."""
        page = Page(request, self._limits)
        if page.start.oids:  # That token is from another call.
            raise bad_token()
        if request.order not in ("", "recent", "name"):
            raise InvalidArgument(f"bad order '{show(request.order.encode())}': give recent or name")
        skip = page.start.skip + request.skip
        wanted = _selector(request)
        async with self._snapshots.enter(caller, request.name) as snapshot:
            refs = snapshot.state.refs
            total = count_under(refs.names, BRANCHES.removesuffix(b"/"))
            response = api.BranchPage(version=snapshot.version, total=total, matches=total)
            by_name = request.order == "name"
            if wanted:
                # The names are copied, since the refs move while the search waits for its next turn.
                names = list(_names_from(refs, 0, total) if by_name else reversed(refs.targets))
                found = await _search(refs, names, wanted)
                response.matches = len(found)
                following: Iterable[bytes] = found[skip : skip + page.size + 1]
            elif by_name:
                following = _names_from(refs, skip, total)
            else:
                following = islice(refs.newest_branches(), min(skip, total), total)
            for name in following:
                if name not in refs.targets:  # It was deleted during the search.
                    continue
                branch = _describe(name, refs.targets[name], snapshot.state)
                if not page.admits(branch):
                    break
                response.branches.append(branch)
            response.next_page_token = page.next_token(version=snapshot.version)
            return response

    async def compare_many(self, caller: Caller, request: api.CompareManyRequest) -> api.Comparisons:
        """Count how far each of some revisions is from a base, for as many as there is time for."""
        limits = self._limits.api
        if len(request.revisions) > limits.page_size_max:
            raise LimitExceeded(f"the request has over the limit of {limits.page_size_max} revisions")
        seconds = limits.compare_many_seconds
        if request.milliseconds:
            seconds = min(seconds, request.milliseconds / 1000)
        async with self._snapshots.enter(caller, request.name) as snapshot:
            base, *commits = await snapshot.resolve_commits(request.base, *request.revisions)
            response = api.Comparisons(version=snapshot.version, base=base.hex())
            cache = _counts_of(snapshot.repository)
            walker = CommitWalker(snapshot.objects.reader)  # It reads the base's commits once for all.
            counts = {commit: cache.get((commit, base)) for commit in commits}
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    for commit in [commit for commit, known in counts.items() if not known]:
                        counts[commit] = counted = await self._count(snapshot, walker, commit, base)
                        cache.put((commit, base), counted)
                        await asyncio.sleep(0)
            for commit in commits:
                if known := counts[commit]:
                    response.comparisons.add(commit=commit.hex(), ahead=known[0], behind=known[1])
            return response

    async def _count(
        self, snapshot: Snapshot, walker: CommitWalker, commit: bytes, base: bytes
    ) -> tuple[int, int]:
        """Count in process, unless the two are so far apart that C git is worth its start."""
        try:
            return await divergence.ahead_and_behind(
                walker, commit, base, self._limits.api.compare_in_process_commits_max
            )
        except TooLarge:
            return await self._git_queries(snapshot).ahead_and_behind(commit, base)


def _selector(request: api.ListBranchesRequest) -> Callable[[bytes, Ref], bool] | None:
    """Make the test of a branch, by its short name. None if the request selects every branch."""
    text = request.search.casefold()
    token_id = tokens.id_of(request.token_id) if request.token_id else ""

    def is_wanted(name: bytes, ref: Ref) -> bool:
        if token_id and ref.pusher.token_id != token_id:
            return False
        return (
            text in name.decode(errors="backslashreplace").casefold() or text in ref.pusher.actor.casefold()
        )

    return is_wanted if text or token_id else None


async def _search(refs: Refs, names: list[bytes], wanted: Callable[[bytes, Ref], bool]) -> list[bytes]:
    """Return those of the names that are of wanted branches."""
    found = []
    for batch in in_batches(names, _REFS_IN_A_TURN):
        for name in batch:
            ref = refs.targets.get(name)
            if ref and name.startswith(BRANCHES) and wanted(name.removeprefix(BRANCHES), ref):
                found.append(name)
        await asyncio.sleep(0)
    return found


def _names_from(refs: Refs, skip: int, total: int) -> Iterator[bytes]:
    """Iterate over the `total` branches in order of name, but for the first `skip`."""
    first = refs.names.bisect_left(BRANCHES)
    return refs.names.islice(first + min(skip, total), first + total)


def _describe(name: bytes, ref: Ref, state: State) -> api.Branch:
    return api.Branch(
        name=to_text(name),
        oid=ref.oid.hex(),
        time=time_text(ref.time_ms),
        actor=ref.pusher.actor,
        token_id=ref.pusher.token_id,
        statuses=map(summarize_status, state.statuses.of(ref.oid).values()),
    )
