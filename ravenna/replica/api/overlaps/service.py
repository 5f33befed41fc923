"""The Overlaps service of the public API."""

import asyncio
from base64 import urlsafe_b64encode
from itertools import islice, takewhile
from typing import NamedTuple

from ravenna.access import Caller
from ravenna.concurrency.lru import LruCache
from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, NotFound, show
from ravenna.git.entries import TooLarge
from ravenna.git.receive import SQUASH
from ravenna.git.refnames import BRANCHES
from ravenna.packs.read.reader import ObjectMissing
from ravenna.proto import overlaps_pb2 as api
from ravenna.proto.internal_pb2 import PageToken
from ravenna.proto.pages import Page
from ravenna.proto.spelling import to_text
from ravenna.replica.api.edit.validation import branch_of
from ravenna.replica.api.overlaps.pending import Change, PendingWork, Unrelated
from ravenna.replica.api.overlaps.search import BaseIndex, Candidates, Other, Search, SummaryCache
from ravenna.replica.api.overlaps.trial import PATHS_MAX, OutcomeCache, Trial
from ravenna.replica.graph.snapshot import Snapshot, SnapshotLoader
from ravenna.replica.land.lander import LandingResources

_PAGE_SIZE_BY_DEFAULT = 50
_SKIPPED_NAMES_MAX = 20
_ACTOR_BYTES_MAX = 200
_REFS_IN_A_TURN = 1000  # of the event loop


class _Match(NamedTuple):
    """A branch or a queued change whose pending work shares paths with ours."""

    other: Other
    pending: PendingWork
    shared: list[bytes]


class _Found(NamedTuple):
    """What a search has found for one page."""

    search: Search
    tip: bytes
    ours: PendingWork
    candidates: Candidates
    matches: list[_Match]
    resume_after: bytes  # the position of the last candidate that was looked at; empty if none is left


class OverlapsService:
    """Implements the Overlaps service of `overlaps.proto`."""

    def __init__(self, snapshots: SnapshotLoader, resources: LandingResources) -> None:
        self._snapshots = snapshots
        self._resources = resources
        self._limits = resources.runtime.limits
        limits = self._limits.overlaps
        # By the repository's id and the base's name.
        self._indexes: LruCache[tuple[str, bytes], BaseIndex] = LruCache(limits.base_indexes_max)
        self._summaries: SummaryCache = LruCache.of_bytes(limits.footprints_bytes_max)
        self._outcomes: OutcomeCache = LruCache.of_bytes(limits.verdicts_bytes_max)

    def clear_memory(self) -> None:
        """Drop all that is remembered of changes and of their trial merges."""
        self._indexes.clear()
        self._summaries.clear()
        self._outcomes.clear()

    async def list_overlaps(self, caller: Caller, request: api.ListOverlapsRequest) -> api.OverlapList:
        """Name the live branches and the queued changes that touch the same files as a branch."""
        async with self._snapshots.enter(caller, request.name) as snapshot:
            if not request.branch:
                raise InvalidArgument("name the branch whose overlaps to find")
            page = Page(request, self._limits)
            base = branch_of(snapshot.state, request.base)
            _tip_of(snapshot, base)  # A mistyped base must not push out the index of a real one.
            [revision] = await snapshot.resolve(request.branch)
            head = await snapshot.commit_of(revision)
            index = self._index_of(snapshot, base)
            size = min(request.page_size or _PAGE_SIZE_BY_DEFAULT, self._limits.overlaps.overlaps_in_page_max)
            async with index.hold():
                # The refs are read only now, so that no call takes the index back to an older tip.
                snapshot = await self._snapshots.at(snapshot.repository, visibility=snapshot.visibility)
                try:
                    found = await self._find(
                        snapshot,
                        index,
                        base,
                        head,
                        revision.ref,
                        page.start.after,
                        size,
                        request.recent_branches,
                    )
                except (Unrelated, LimitExceeded) as error:
                    names = f"{show(request.branch.encode())} with {show(base.removeprefix(BRANCHES))}"
                    kind = FailedPrecondition if isinstance(error, Unrelated) else LimitExceeded
                    raise kind(f"cannot compare {names}: {error}") from None
            return await self._answer(snapshot, base, found, page, request.conflicts_only)

    def _index_of(self, snapshot: Snapshot, base: bytes) -> BaseIndex:
        key = snapshot.repository.id, base
        index = self._indexes.get(key) or BaseIndex(self._limits)
        self._indexes.put(key, index)
        return index

    async def _find(
        self,
        snapshot: Snapshot,
        index: BaseIndex,
        base: bytes,
        head: bytes,
        own_ref: bytes,
        after: bytes,
        size: int,
        recent_count: int,
    ) -> _Found:
        """Find up to `size` matches past a position, or as many as there is time for."""
        tip = _tip_of(snapshot, base)
        others = await _others(snapshot, base, head, own_ref, recent_count)
        others = [other for other in others if other.position > after]
        await index.move_to(tip, snapshot.objects)
        search = Search(
            repository=snapshot.repository,
            tip=tip,
            index=index,
            summaries=self._summaries,
            objects=snapshot.objects,
            resources=self._resources,
        )
        ours = await search.pending(Change(head))
        candidates = await search.scan(ours, others) if ours.file_count else Candidates()

        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + self._limits.overlaps.page_seconds
        matches = []
        resume_after = b""
        for other in candidates.others:
            theirs = await search.pending_if_readable(other.change)
            if theirs is None:
                candidates.skipped.append(other)
            elif theirs.footprint.meets(ours.footprint):
                matches.append(_Match(other, theirs, theirs.footprint.shared_paths(ours.footprint)))
            is_full = len(matches) == size or loop.time() > deadline_seconds
            if is_full and other is not candidates.others[-1]:
                resume_after = other.position
                break
        return _Found(search, tip, ours, candidates, matches, resume_after)

    async def _answer(
        self, snapshot: Snapshot, base: bytes, found: _Found, page: Page, conflicts_only: bool
    ) -> api.OverlapList:
        """Give each match its verdict, until the page is full or its time is up."""
        answer = api.OverlapList(
            version=snapshot.version,
            commit=found.ours.work.head.hex(),
            base=to_text(base),
            base_commit=found.tip.hex(),
        )
        if not found.ours.file_count:
            return answer
        alone = await (await self._new_trial(snapshot, found)).alone(found.ours)
        if alone.has_landed:
            return answer
        answer.changed_files = found.ours.file_count
        answer.base_conflicts.extend(map(to_text, alone.conflicts))
        answer.unread_count = found.candidates.unread_count

        loop = asyncio.get_running_loop()
        deadline_seconds = loop.time() + self._limits.overlaps.page_seconds
        resume_after = found.resume_after
        last_position = b""
        for match in found.matches:
            if last_position and loop.time() > deadline_seconds:
                resume_after = last_position
                break
            overlap = await self._describe(snapshot, found, match)
            if overlap and not (conflicts_only and overlap.verdict == "clean"):
                if not page.admits(overlap):
                    resume_after = last_position
                    break
                answer.overlaps.append(overlap)
            last_position = match.other.position

        # Those past the end of this page are left to the next, so that each is counted once.
        skipped = [
            one for one in found.candidates.skipped if not resume_after or one.position <= resume_after
        ]
        answer.skipped_count = len(skipped)
        for other in skipped[:_SKIPPED_NAMES_MAX]:
            answer.skipped.append(to_text(other.ref) or f"entry {other.entry_id}")
        if resume_after:
            token = PageToken(version=snapshot.version, after=resume_after)
            answer.next_page_token = urlsafe_b64encode(token.SerializeToString()).decode()
        return answer

    async def _describe(self, snapshot: Snapshot, found: _Found, match: _Match) -> api.Overlap | None:
        """Describe a match with its verdict. None if its trial shows that it has landed after all."""
        other = match.other
        overlap = api.Overlap(
            ref=to_text(other.ref),
            commit=other.change.head.hex(),
            entry_id=other.entry_id,
            place=other.place,
            actor=other.actor,
            paths=map(to_text, match.shared[:PATHS_MAX]),
            path_count=len(match.shared),
            verdict="unknown",
        )
        trial = await self._new_trial(snapshot, found)
        try:
            if not other.entry_id:
                name, _, _ = (await snapshot.objects.hints_of(other.change.head)).author.partition(b" <")
                overlap.actor = name[:_ACTOR_BYTES_MAX].decode(errors="replace")
            outcome = await trial.in_turn(match.pending, found.ours, match.shared)
        except (LimitExceeded, TooLarge):
            overlap.reason = "merging the two takes more time or memory than a landing may"
            return overlap
        except ObjectMissing:
            overlap.reason = "a garbage collection has just taken some of its objects"
            return overlap
        if outcome.has_landed:
            return None
        overlap.verdict = "conflict" if outcome.conflicts else "clean"
        overlap.conflicts.extend(map(to_text, outcome.conflicts))
        overlap.conflicts_with_base = outcome.conflicts_with_base
        return overlap

    async def _new_trial(self, snapshot: Snapshot, found: _Found) -> Trial:
        git = await found.search.new_job()
        return Trial(snapshot.repository.id, found.tip, snapshot.objects, git, self._outcomes)


def _tip_of(snapshot: Snapshot, base: bytes) -> bytes:
    tip = snapshot.state.refs.oid(base)
    if not tip:
        raise NotFound(f"there is no branch {show(base.removeprefix(BRANCHES))} to compare with")
    return tip


async def _others(
    snapshot: Snapshot, base: bytes, head: bytes, own_ref: bytes, recent_count: int
) -> list[Other]:
    """List the changes in the base's queue, oldest first, and then the branches, without our own.

    A branch that waits in the queue is listed once, as its entry. The branches are read over several turns
    of the event loop, so some may be newer than the snapshot's version. With a `recent_count`, they are only
    the most recently pushed.
    """
    state = snapshot.state
    queued: dict[bytes, Other] = {}
    if not snapshot.visibility.is_outsider:  # A queue shows work that is not published.
        for place, entry in enumerate(state.queues.of(base).entries.values(), start=1):
            if entry.head != head:
                change = Change(entry.head, entry.only_own_changes, SQUASH in entry.origin.push_options)
                position = b"entry %020d" % entry.id  # This sorts before any ref.
                queued[entry.head] = Other(position, change, b"", entry.id, place, entry.origin.actor)

    branches = []
    last_name = BRANCHES
    while True:
        state = snapshot.repository.state
        left_out = {base, own_ref, state.header.head, *state.queues.candidate_refs()}
        following = state.refs.names.irange(last_name, inclusive=(False, True))
        if recent_count:
            following = iter(sorted(islice(state.refs.newest_branches(), min(recent_count, _REFS_IN_A_TURN))))
        names = list(islice(takewhile(lambda name: name.startswith(BRANCHES), following), _REFS_IN_A_TURN))
        for name in names:
            if name in left_out:
                continue
            oid = state.refs.oid(name)
            if oid in queued and not queued[oid].ref:
                queued[oid] = queued[oid]._replace(ref=name)
            else:
                branches.append(Other(name, Change(oid), name))
        if recent_count or len(names) < _REFS_IN_A_TURN:
            return [*sorted(queued.values()), *branches]
        last_name = names[-1]
        await asyncio.sleep(0)
