"""Find the commits that an actor has pushed or landed.

A commit's own author and committer are whatever its writer typed. The repository's log is what knows which
token moved which branch. A commit is an actor's if a move of theirs brought it to a branch, at a time when
the default branch did not have it. So to start a branch from main, or to merge main in, claims none of main.

A commit can have two actors: one who pushed it to a branch, and one who landed it under the same oid.
"""

from collections import deque
from contextlib import aclosing
from typing import NamedTuple

from ravenna.git import refnames
from ravenna.refcas.history import LogHistory, Query, RefChange
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.snapshot import Snapshot


class Move(NamedTuple):
    """One move of a branch by an actor."""

    ref: bytes
    old: bytes  # empty if it created the branch
    new: bytes
    default_tip: bytes  # just before the move, and empty if there was none


async def moves_by(actor: str, snapshot: Snapshot, history: LogHistory, versions_max: int) -> list[Move]:
    """Return an actor's moves up to the snapshot's version. `versions_max` is as in `LogHistory.selected`."""
    state = snapshot.repository.state
    newest_version = state.version
    floor = state.header.horizon_version
    default_branch = state.header.head
    default_tip = state.refs.oid(default_branch)

    moves: list[Move] = []
    elsewhere: deque[RefChange] = deque()  # the moves of other branches, newest first
    own_changes = history.selected(Query(_is_branch, actor=actor), snapshot.version, floor, versions_max)
    async with aclosing(own_changes):
        async for change in own_changes:
            if change.new and change.ref == default_branch:
                moves.append(Move(change.ref, change.old, change.new, change.old))
            elif change.new:
                elsewhere.append(change)
    if not elsewhere:
        return moves

    # The default branch's tip is known only now, so its moves are undone from the newest version back.
    oldest_version = elsewhere[-1].version
    default_moves = history.selected(
        Query(branch=default_branch), newest_version, oldest_version - 1, versions_max
    )
    async with aclosing(default_moves):
        async for default_move in default_moves:
            while elsewhere[0].version > default_move.version:
                change = elsewhere.popleft()
                moves.append(Move(change.ref, change.old, change.new, default_tip))
            default_tip = default_move.old
    return moves + [Move(change.ref, change.old, change.new, default_tip) for change in elsewhere]


async def commits_brought(moves: list[Move], snapshot: Snapshot) -> set[bytes]:
    """Return the commits that these moves have brought. Raises `TooLarge`."""
    if snapshot.visibility.is_outsider:
        moves = await _redacted(moves, snapshot)
    objects = snapshot.objects
    commits = set()
    for move in moves:
        if await objects.parents_of(move.new) == (move.default_tip,):  # The usual landing needs no walk.
            commits.add(move.new)
            continue
        # A walker for each move, since the reader's meter neither counts nor pauses for cached commits.
        walker = CommitWalker(objects.reader)
        earlier = {oid for oid in (move.old, move.default_tip) if oid}
        commits.update(await walker.commits_to_send(earlier, [move.new], shallow=(), excluded=()))
    return commits


def _is_branch(ref: bytes) -> bool:
    return ref.startswith(refnames.BRANCHES)


async def _redacted(moves: list[Move], snapshot: Snapshot) -> list[Move]:
    """Keep only what the repository's history shows to an outsider, to whom deleted work is hidden."""
    moves = [move for move in moves if snapshot.visibility.shows_ref(move.ref)]
    oids = {oid for move in moves for oid in (move.old, move.new, move.default_tip) if oid}
    readable = await snapshot.visibility.readable(oids)

    def unless_hidden(oid: bytes) -> bytes:
        return oid if oid in readable else b""

    return [
        Move(move.ref, unless_hidden(move.old), move.new, unless_hidden(move.default_tip))
        for move in moves
        if move.new in readable
    ]
