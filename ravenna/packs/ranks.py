"""Ranks, which let a stored pack hold deltas whose bases are in other packs.

Git pushes each changed file and tree as a delta on its previous version, and Ravenna stores that delta as it
came. But an object may have several copies, and two objects can be deltas on each other (an edit and its
revert). So that a base is present is not enough: following bases could run in a circle. Each stored entry
therefore has a rank.

- An entry of rank 0 needs no other pack. It is whole, or a delta on an entry of rank 0 beside it.
- An entry of a higher rank is a delta that names its base by oid. Some listed pack, perhaps its own, holds
  that base with a lower rank. A reader follows only falling ranks, so it always ends.

Three rules keep that true while packs come and go:

- A write stores a delta only on a base in a pack that is not condemned (`rank_of_delta`). A collection under
  way could otherwise take the base.
- Where a batch or a merge meets an object twice, it keeps the copy of least rank (`packs/repack/table.py`).
  Any other copy may be too high for the deltas that rest on it.
- A collection rescues the bases that the remaining packs need (`packs/repack/salvage.py`), even if no ref
  reaches them.

A pack stores a byte for each object, its *kinds byte*: `(4 * rank + type) mod 256`, with a type from 1 to 4.
`csrc/stored.c` decodes it too.
"""

from typing import NamedTuple

RANK_MAX = 63
# In place of a rank, for a base that only condemned packs hold. No stored delta may rest on it.
UNTRUSTED = RANK_MAX + 1

_OBJECT_TYPES = 4  # Git numbers its types of object from 1 to 4.


class RankedObject(NamedTuple):
    """An object with its rank, such as the base of a delta. `csrc/pack.c` reads its fields by position."""

    object_type: int
    content: bytes
    rank: int  # of some copy in a pack that is not condemned, or else UNTRUSTED


def kinds_byte(object_type: int, rank: int) -> int:
    """The byte that holds an entry's object type and rank.

    With rank 0 this is the plain type, which is all that storage formats 1 and 2 have.
    """
    return (_OBJECT_TYPES * rank + object_type) % 256


# The object type and the rank in each kinds byte. They also serve as tables for `bytes.translate`.
TYPE_OF = bytes((byte - 1) % _OBJECT_TYPES + 1 for byte in range(256))
RANK_OF = bytes((byte - 1) % 256 // _OBJECT_TYPES for byte in range(256))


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
