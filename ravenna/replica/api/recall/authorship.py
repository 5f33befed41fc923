"""Tell a token's own commits from others' that its refs reach. Pure.

A commit's author line can say anything. So a commit counts as the work of whoever first moved a ref to it, or
to a descendant of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ravenna.replica.api.recall.trail import Move

# The parents of each commit, in a part of the history. A walk ends where it leaves that part.
Graph = Mapping[bytes, Sequence[bytes]]


def reach(graph: Graph, tip: bytes, seen: set[bytes]) -> list[bytes]:
    """Return the commits that a tip reaches and that are not yet in `seen`, and add them to that."""
    found = []
    pending = [tip]
    while pending:
        oid = pending.pop()
        if oid in graph and oid not in seen:
            seen.add(oid)
            found.append(oid)
            pending += graph[oid]
    return found


def descendants(graph: Graph, commits: Iterable[bytes]) -> set[bytes]:
    """Return the commits of the graph that reach any of these. A commit reaches itself."""
    children = defaultdict(list, {oid: list[bytes]() for oid in graph})
    for oid, parents in graph.items():
        for parent in parents:
            children[parent].append(oid)
    found: set[bytes] = set()
    for oid in commits:
        if oid in graph:
            reach(children, oid, found)
    return found


def own_commits(graph: Graph, tips: Iterable[tuple[bytes, bool]]) -> set[bytes]:
    """Return the token's commits. `tips` are in the order of the log, each with whether the token set it."""
    seen: set[bytes] = set()
    own: set[bytes] = set()
    for tip, is_own in tips:
        found = reach(graph, tip, seen)
        if is_own:
            own.update(found)
    return own


def brought_by(graph: Graph, moves: Iterable[Move]) -> set[bytes]:
    """Return the commits that some moves of one branch, which are oldest first, have added to it."""
    tips = [each for move in moves for each in ((move.old, False), (move.new, True))]
    return own_commits(graph, tips)
