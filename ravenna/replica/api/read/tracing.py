"""Find the move by which a commit came to a branch, and so the token that brought it.

The branch's tip has the commit. So going back through the branch's moves, there is one whose new tip has it
and whose old tip does not, unless it came before the history starts. To ask whether a tip has it takes a run
of git, so the moves are bisected. If force pushes have brought it more than once, any of those may be found.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from ravenna.git.hashes import COMMIT
from ravenna.proto import events_pb2 as api
from ravenna.proto.contents_pb2 import LandedAs
from ravenna.refcas.event_text import event_of
from ravenna.refcas.history import LogHistory, Query, RefChange
from ravenna.replica.graph.git_queries import GitQueries
from ravenna.replica.graph.snapshot import Snapshot

_BATCH_MOVES_MAX = 65_536


class CommitTracer:
    """Traces commits on one branch. `versions_max` is as in `LogHistory.selected`."""

    def __init__(
        self, branch: bytes, snapshot: Snapshot, queries: GitQueries, history: LogHistory, versions_max: int
    ) -> None:
        self._branch = branch
        self._snapshot = snapshot
        self._queries = queries
        self._history = history
        self._versions_max = versions_max

    async def add_event(self, found: LandedAs) -> None:
        """Complete what `LandedSearch` has found with the event, unless that is past retention or hidden."""
        if found.landed:
            move = await self._find_move(bytes.fromhex(found.commit))
        else:
            move = await self._find_entry(bytes.fromhex(found.original), bytes.fromhex(found.tip))
            if move:
                found.MergeFrom(LandedAs(landed=True, how="rebased", commit=move.new.hex()))
        event = await self._visible_event(move) if move else None
        if event:
            found.event.CopyFrom(event)

    async def _visible_event(self, move: RefChange) -> api.Event | None:
        event = event_of(move)
        visibility = self._snapshot.visibility
        if visibility.is_outsider:  # As in the repository's history, deleted work is left out.
            readable = await visibility.readable({oid for oid in (move.old, move.new) if oid})
            if move.new not in readable:
                return None
            if move.old not in readable:
                event.old = ""
            for landed in event.landed:
                landed.head = ""
        return event

    def _moves(self) -> AsyncGenerator[RefChange, None]:
        floor = self._snapshot.repository.state.history_version
        query = Query(branch=self._branch)
        return self._history.selected(query, self._snapshot.version, floor, self._versions_max)

    async def _find_entry(self, head: bytes, tip: bytes) -> RefChange | None:
        """Return the move by which a merge queue landed this head, if the branch still has its result.

        The copy of a commit of the API does not name its original, so only the log links the two.
        """
        if self._snapshot.visibility.is_outsider:  # The heads of entries are hidden from one.
            return None
        async with aclosing(self._moves()) as changes:
            async for move in changes:
                if move.landed and move.landed[0].entry.head == head:
                    return move if await self._reaches(tip, move.new) else None
        return None

    async def _find_move(self, commit: bytes) -> RefChange | None:
        """Return the move that brought a commit which the branch has."""
        moves: list[RefChange] = []  # newest first, and the first one's new tip has the commit
        batch_moves = 1
        async with aclosing(self._moves()) as changes:
            async for move in changes:
                moves.append(move)
                if len(moves) < batch_moves:
                    continue
                found = await self._bisect(moves, commit)
                if found:
                    return found
                moves = []
                batch_moves = min(8 * batch_moves, _BATCH_MOVES_MAX)
        return await self._bisect(moves, commit)

    async def _bisect(self, moves: Sequence[RefChange], commit: bytes) -> RefChange | None:
        """Return the move that brought the commit, or None if the branch had it before the oldest."""
        if not moves or await self._reaches(moves[-1].old, commit):
            return None
        newest = 0
        oldest = len(moves) - 1
        while newest < oldest:
            middle = (newest + oldest) // 2
            if await self._reaches(moves[middle].old, commit):
                newest = middle + 1
            else:
                oldest = middle
        return moves[oldest]

    async def _reaches(self, tip: bytes, commit: bytes) -> bool:
        for oid in tip, commit:  # What a force push replaced may have been erased since.
            if not oid or await self._snapshot.objects.object_type(oid) != COMMIT:
                return False
        return commit in await self._queries.merge_bases(commit, tip)
