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
from ravenna.packs.read.local import INDEX, LocalPack
from ravenna.packs.repack.copying import copy_packs
from ravenna.packs.store.stored import NewPack


class Pruned(NamedTuple):
    """Packs that together hold the wanted objects, their delta bases, and nothing else."""

    unchanged: list[str]  # the names of the packs that are taken as they are
    rewritten: list[tuple[str, NewPack]]  # each with the name of its source, if it has just one


def prune(
    complete: Sequence[LocalPack], thin: Sequence[LocalPack], wanted: Oids, stem: str, format_name: str
) -> Pruned:
    """Choose and write packs that hold just the `wanted` objects. New files start with `stem`.

    `wanted` must be sorted, and the packs together must hold the base of each of their deltas. Raises
    `DataLoss` if they lack a wanted object.
    """
    pruned = Pruned(unchanged=[], rewritten=[])
    is_placed = np.zeros(len(wanted), np.bool_)

    def place(rows: Numbers) -> set[bytes]:
        """Mark these rows of `wanted` as placed, and return the oids of those that were not yet."""
        new = rows[~is_placed[rows]]
        is_placed[new] = True
        return {wanted[row : row + 1].tobytes() for row in new.tolist()}

    overlaps = {pack.name: _overlap(pack, wanted, format_name) for pack in (*complete, *thin)}
    # A thin pack's bases may be anywhere, so it stays as it is only if every pack does.
    is_all_wanted = all(overlap.is_all_wanted for overlap in overlaps.values())
    may_stay = [*complete, *thin] if is_all_wanted else complete
    for pack in may_stay:
        if overlaps[pack.name].is_all_wanted:
            pruned.unchanged.append(pack.name)
            is_placed[overlaps[pack.name].rows] = True

    for number, pack in enumerate(complete):
        oids = place(overlaps[pack.name].rows)
        if oids:
            [new] = copy_packs([pack], f"{stem}-{number}", format_name, split=False, only=oids)
            pruned.rewritten.append((pack.name, new))

    # What only thin packs hold goes into one pack. Its deltas may lead through any of the others.
    oids = set()
    for pack in thin:
        oids |= place(overlaps[pack.name].rows)
    if oids:
        [new] = copy_packs([*complete, *thin], f"{stem}-thin", format_name, split=False, only=oids)
        pruned.rewritten.append(("", new))

    if not is_placed.all():
        missing = wanted[~is_placed][:1].tobytes()
        raise DataLoss(f"object {missing.hex()} is in no listed pack; run ravenna fsck")
    return pruned


class _Overlap(NamedTuple):
    """What one pack has of the wanted objects."""

    rows: Numbers  # their places among all that are wanted
    is_all_wanted: bool  # whether it has nothing else


def _overlap(pack: LocalPack, wanted: Oids, format_name: str) -> _Overlap:
    with pack.open(INDEX) as index:
        oids = indexcolumns.decode(index, FORMATS[format_name]).oids
    rows = wanted.searchsorted(oids)  # where each would be, which may be past the end
    is_wanted = wanted.take(rows, mode="clip") == oids
    return _Overlap(rows[is_wanted], bool(is_wanted.all()))
