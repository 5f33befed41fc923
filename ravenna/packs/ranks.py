"""Ranks, which let a stored pack hold deltas whose bases are in other packs.

An object may have several copies, and two objects can be deltas on each other (an edit and its revert).
So that a base is present is not enough: following bases could run in a circle. Each stored entry
therefore has a rank.

- An entry of rank 0 needs no other pack. It is whole, or a delta on an entry of rank 0 beside it.
- An entry of a higher rank is a delta that names its base by id. Some listed pack, perhaps its own, holds
  that base with a lower rank. A reader follows only falling ranks, so it always ends.

A pack stores a byte for each object, its "kinds byte", which holds both the object's type and the rank.
"""

from typing import NamedTuple

RANK_MAX = 63
# In place of a rank, for a base that only condemned packs hold. No stored delta may rest on it.
UNTRUSTED = RANK_MAX + 1

_KINDS = 4  # Git numbers its types of object from 1 to 4.


class Base(NamedTuple):
    """A stored object on which a new delta may rest."""

    kind: int
    content: bytes
    rank: int  # of some copy in a pack that is not condemned, or else UNTRUSTED


def kinds_byte(kind: int, rank: int) -> int:
    """With rank 0 this is the plain type, which is all that storage formats 1 and 2 have."""
    return (_KINDS * rank + kind) % 256


# Indexed by a kinds byte. They also serve as tables for `bytes.translate`.
KIND_OF = bytes((byte - 1) % _KINDS + 1 for byte in range(256))
RANK_OF = bytes((byte - 1) % 256 // _KINDS for byte in range(256))


def is_thin(kinds: bytes) -> bool:
    """Whether a pack with these kinds bytes has an entry that may need another pack."""
    return kinds.translate(RANK_OF).count(0) < len(kinds)


def rank_of_delta(base_rank: int, base_is_in_pack: bool) -> int | None:
    """The rank with which a new delta is stored, or None if its result must be stored whole."""
    if base_rank == UNTRUSTED:  # The base may be gone once the collection under way has ended.
        return None
    if base_rank == RANK_MAX:  # This bounds what a read costs.
        return None
    if base_is_in_pack and base_rank == 0:
        return 0
    return base_rank + 1
