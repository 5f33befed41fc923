"""A repository's refs in memory, and the sample of its default branch's past tips. No I/O."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from sortedcontainers import SortedList

from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb

_PART_REFS = 4096
_RECENT_TIPS = 8

# A sample of the default branch's earlier tips, oldest first. Each is a serial number, which says how many
# times the branch had moved before, and an oid. `add_past_tip` chooses which are kept.
PastTips = tuple[tuple[int, bytes], ...]


class Pusher(NamedTuple):
    """Who moved a ref."""

    actor: str
    token_id: str  # empty for the admin and for the server itself


# All the refs that one token has moved share one `Pusher`, so each costs only a pointer more.
shared_pusher = lru_cache(maxsize=32_768)(Pusher)
_NO_PUSHER = Pusher("", "")


class Ref(NamedTuple):
    """Where one ref points."""

    oid: bytes
    peeled: bytes  # for an annotated tag, the first object on its chain that is no tag; otherwise empty
    time_ms: int = 0  # when it last moved
    pusher: Pusher = _NO_PUSHER  # who moved it then


class Refs:
    """All refs of a repository, with indexes over them. Change them only through the methods."""

    def __init__(self, targets: dict[bytes, Ref] | None = None) -> None:
        self.targets = targets or {}  # in the order of their last moves, oldest first
        self.names = SortedList(self.targets)
        # The names of the refs that point to annotated tags.
        self.annotated = {name for name, ref in self.targets.items() if ref.peeled}
        self.creators: dict[bytes, str] = {}  # by name, the id of the token against whose quota it counts
        self.created_counts: Counter[str] = Counter()  # by token id

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "Refs":
        """Read a checkpoint's refs. With many this is slow, so call it in a thread."""
        stored = checkpoint.refs  # in the order of their names
        names = [ref.name for ref in stored]
        # One sort of a million refs would stop all threads for a second. Their distinct times are quicker.
        indexes_by_time: defaultdict[int, list[int]] = defaultdict(list)
        for index, ref in enumerate(stored):
            indexes_by_time[ref.time_ms].append(index)

        # Freeing these holds the event loop too. That is quicker if they are made in the order in which they
        # are kept, and share their names, times and token ids.
        refs = cls()
        refs.names.update(names)
        for time_ms in sorted(indexes_by_time):
            for index in indexes_by_time[time_ms]:
                ref = stored[index]
                name = names[index]
                refs.targets[name] = Ref(ref.oid, ref.peeled, time_ms, shared_pusher(ref.actor, ref.token_id))
                if ref.peeled:
                    refs.annotated.add(name)
                if ref.creator:
                    refs.note_creator(name, sys.intern(ref.creator))
        return refs

    def checkpoint_parts(self) -> Iterator[pb.Checkpoint]:
        """Yield small messages that, merged in order, give the refs of a checkpoint."""
        for start in range(0, len(self.names), _PART_REFS):
            part = pb.Checkpoint()
            for name in self.names.islice(start, start + _PART_REFS):
                oid, peeled, time_ms, (actor, token_id) = self.targets[name]
                part.refs.add(
                    name=name,
                    oid=oid,
                    peeled=peeled,
                    time_ms=time_ms,
                    creator=self.creators.get(name),
                    actor=actor,
                    token_id=token_id,
                )
            yield part

    def note_creator(self, name: bytes, token_id: str) -> None:
        """Count a new ref against a token's quota, until the ref is deleted."""
        self.creators[name] = token_id
        self.created_counts[token_id] += 1

    def oid(self, name: bytes) -> bytes:
        """Return where a ref points, or b"" if it does not exist."""
        ref = self.targets.get(name)
        return ref.oid if ref else b""

    def under(self, prefix: bytes) -> Iterator[bytes]:
        """Iterate in order over the names that start with a prefix. Do not await meanwhile."""
        return takewhile(lambda name: name.startswith(prefix), self.names.irange(prefix))

    def newest_branches(self) -> Iterator[bytes]:
        """Iterate over the names of the branches, the most recently moved first. Do not await meanwhile."""
        return (name for name in reversed(self.targets) if name.startswith(BRANCHES))

    def put(self, name: bytes, oid: bytes, peeled: bytes, time_ms: int, pusher: Pusher = _NO_PUSHER) -> None:
        """Create or move a ref, or delete it if `oid` is empty."""
        if peeled:
            self.annotated.add(name)
        else:
            self.annotated.discard(name)
        if oid:
            if not self.targets.pop(name, None):  # It goes back in at the end, as the newest.
                self.names.add(name)
            # This is `Ref(...)` with no call of Python code. It runs twice for every push: in the sequencer's
            # state, and in the replica's.
            self.targets[name] = tuple.__new__(Ref, (oid, peeled, time_ms, pusher))
        elif name in self.targets:
            del self.targets[name]
            self.names.remove(name)
            token_id = self.creators.pop(name, None)
            if token_id:
                self.created_counts[token_id] -= 1
                if not self.created_counts[token_id]:
                    del self.created_counts[token_id]

    def copy(self) -> "Refs":
        """Return a copy that later changes to these refs do not affect."""
        copy = Refs()
        copy.targets = self.targets.copy()
        copy.names = self.names.copy()
        copy.annotated = set(self.annotated)
        copy.creators = dict(self.creators)
        copy.created_counts = self.created_counts.copy()
        return copy


def add_past_tip(tips: PastTips, oid: bytes) -> PastTips:
    """Add a past tip, and thin out the older ones so that their number grows only logarithmically.

    It keeps the first, the newest few, and two for each doubling of age.
    """
    new_serial = tips[-1][0] + 1 if tips else 0
    kept = []
    for serial, old_oid in tips:
        # The rounder a serial number is in binary, the longer its tip stays.
        lowest_set_bit = serial & -serial
        lifetime = max(4 * lowest_set_bit, _RECENT_TIPS)
        if serial == 0 or new_serial - serial < lifetime:
            kept.append((serial, old_oid))
    return (*kept, (new_serial, oid))
