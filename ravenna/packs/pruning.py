"""Choose and make the packs that hold just some of a repository's objects, as a fork needs. It blocks.

A pack with nothing else in it is taken as it is. Any other has its wanted entries copied, and a delta whose
base is left behind is stored whole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ravenna.errors import DataLoss
from ravenna.git import indexcolumns
from ravenna.git.hashes import FORMATS
from ravenna.git.indexcolumns import Numbers, Oids
from ravenna.packs.copying import copy_packs
from ravenna.packs.local import INDEX, LocalPack
from ravenna.packs.stored import NewPack


class Pruned(NamedTuple):
    """Packs that together hold the wanted objects, their delta bases, and nothing else."""

    unchanged: list[str]  # by name
    rewritten: list[tuple[str, NewPack]]  # each with the name of its source, if it has just one


def prune(
    complete: Sequence[LocalPack], thin: Sequence[LocalPack], wanted: Oids, stem: str, format_name: str
) -> Pruned:
    """`wanted` is sorted, and the packs together must be closed."""
    pruned = Pruned([], [])
    is_placed = np.zeros(len(wanted), np.bool_)

    def place(rows: Numbers) -> set[bytes]:
        """Returns the objects that no earlier pack has given."""
        new = rows[~is_placed[rows]]
        is_placed[new] = True
        return {wanted[row : row + 1].tobytes() for row in new.tolist()}

    holdings = {pack.name: _holding(pack, wanted, format_name) for pack in (*complete, *thin)}
    # A thin pack's bases may be anywhere, so it stays as it is only if every pack does.
    is_all_wanted = all(holding.is_all_wanted for holding in holdings.values())
    for pack in [*complete, *thin] if is_all_wanted else complete:
        if holdings[pack.name].is_all_wanted:
            pruned.unchanged.append(pack.name)
            is_placed[holdings[pack.name].rows] = True

    for number, pack in enumerate(complete):
        if oids := place(holdings[pack.name].rows):
            [new] = copy_packs([pack], f"{stem}-{number}", format_name, split=False, only=oids)
            pruned.rewritten.append((pack.name, new))
    if oids := set().union(*(place(holdings[pack.name].rows) for pack in thin)):
        [new] = copy_packs([*complete, *thin], f"{stem}-thin", format_name, split=False, only=oids)
        pruned.rewritten.append(("", new))

    if not is_placed.all():
        raise DataLoss(
            f"object {wanted[~is_placed][:1].tobytes().hex()} is in no listed pack; run ravenna fsck"
        )
    return pruned


class _Holding(NamedTuple):
    """What one pack has of the wanted objects."""

    rows: Numbers  # their places among all that are wanted
    is_all_wanted: bool  # whether it has nothing else


def _holding(pack: LocalPack, wanted: Oids, format_name: str) -> _Holding:
    with pack.open(INDEX) as index:
        oids = indexcolumns.decode(index, FORMATS[format_name]).oids
    rows = wanted.searchsorted(oids)
    is_wanted = wanted.take(rows, mode="clip") == oids
    return _Holding(rows[is_wanted], bool(is_wanted.all()))
