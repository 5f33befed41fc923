"""What a checked pack says about the refs that come with it, and what it needs of the repository. Pure."""

from collections.abc import Mapping, Sequence, Set

from msgspec import Struct

from ravenna.git.receive import Command

Parents = Mapping[bytes, Sequence[bytes]]  # of each commit in a pack

_STEPS_PER_COMMIT = 4


class Ancestry(Struct, frozen=True):
    """How the new tips of refs relate to their old ones, as far as the pack's own commits show.

    A ref is in neither field if it is created or deleted, or if it came after the steps had run out.
    """

    fast_forwards: Set[bytes]  # the refs that are shown to move forward
    frontiers: Mapping[bytes, Set[bytes]]  # for other refs: where their new history leaves the pack


class PackSummary(Struct, frozen=True):
    """All that later stages need to know of a pack. It is small, whatever the size of the pack."""

    outside: Mapping[int, set[bytes]]  # by object type, the links that must be present in the repository
    checked_files: Mapping[bytes, int]  # stored blobs that its trees name .gitmodules or the like, with flags
    # How far below the pack's own trees each of these is placed:
    depths_inside: Mapping[bytes, int]  # the pack's trees; empty for a large pack
    depths_outside: Mapping[bytes, int]  # stored trees
    tip_types: Mapping[bytes, int]  # the types of the new ref targets that are in the pack
    tag_targets: Mapping[bytes, tuple[bytes, int]]  # of the pack's tags, with their types
    ancestry: Ancestry
    flaws: Mapping[bytes, str] = {}  # the objects that the repository must have accepted, with complaints


def trace_ancestry(commands: Sequence[Command], parents: Parents, steps_max: int) -> Ancestry:
    """Find which ref updates the pack's own commits show to be fast-forwards.

    `steps_max` bounds the commits walked for all refs together, beyond a few for each in the pack.
    """
    fast_forwards: set[bytes] = set()
    frontiers: dict[bytes, set[bytes]] = {}
    steps_left = steps_max + _STEPS_PER_COMMIT * len(parents)
    for name, old, new in commands:
        if not (old and new):  # It creates or deletes the ref.
            continue
        if old in parents.get(new, ()):  # The usual push adds one commit.
            fast_forwards.add(name)
            continue
        history = _history(new, old, parents, steps_left)
        steps_left -= len(history)
        if old in history:
            fast_forwards.add(name)
        elif steps_left >= 0:  # The walk was not cut short.
            frontiers[name] = {oid for oid in history if oid not in parents}
    return Ancestry(fast_forwards, frontiers)


def _history(commit: bytes, until: bytes, parents: Parents, steps_max: int) -> set[bytes]:
    """A commit and its ancestors, as far as `parents` shows them.

    The walk stops early if it meets `until`, or once it has over `steps_max` commits.
    """
    seen = {commit}
    pending = [commit]
    while pending and until not in seen and len(seen) <= steps_max:
        for parent in parents.get(pending.pop(), ()):
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return seen
