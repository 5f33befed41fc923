"""Find the commits that an actor has pushed or landed.

A commit's own author and committer are whatever its writer typed. The repository's log is what knows which
token moved which branch. A commit is an actor's if a move of theirs brought it to a branch, at a time when
the default branch did not have it. So to start a branch from main, or to merge main in, claims none of main.

A commit can have two actors: one who pushed it to a branch, and one who landed it under the same oid.
"""

from collections.abc import Iterator
from contextlib import aclosing
from typing import NamedTuple

from ravenna.git import refnames
from ravenna.proto.records_pb2 import Origin
from ravenna.refcas.history import LogHistory, RefChange
from ravenna.replica.graph.commit_walks import CommitWalker
from ravenna.replica.graph.snapshot import Snapshot


class Move(NamedTuple):
    """One move of a branch by an actor."""

    ref: bytes
    old: bytes  # empty if it created the branch
    new: bytes
    default_tip: bytes  # just before the move, and empty if there was none


async def moves_by(actor: str, snapshot: Snapshot, history: LogHistory, versions_max: int) -> list[Move]:
    """Return an actor's moves up to the snapshot's version, among the repository's last `versions_max`."""
    # The default branch's tip is known only now, so the log is read back from the newest version.
    state = snapshot.repository.state
    default_branch = state.header.head
    default_tip = state.refs.oid(default_branch)
    floor = max(state.header.horizon_version, state.version - versions_max)
    moves: list[Move] = []
    async with aclosing(history.backwards(state.version, floor, _is_branch)) as windows:
        async for _, changes in windows:
            for change in changes:
                if change.ref == default_branch:
                    default_tip = change.old
                if change.new and change.version <= snapshot.version:
                    moves += _moves_in(change, actor, default_branch, default_tip)
    return moves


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


def _moves_in(change: RefChange, actor: str, default_branch: bytes, default_tip: bytes) -> Iterator[Move]:
    """Yield the actor's part of a change. A merge queue lands the work of several actors in one."""
    steps: list[tuple[Origin | None, bytes]] = [
        (result.entry.origin, result.commit) for result in change.landed
    ]
    old = change.old
    for origin, new in steps or [(change.origin, change.new)]:
        if origin and origin.actor == actor:
            yield Move(change.ref, old, new, old if change.ref == default_branch else default_tip)
        old = new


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
