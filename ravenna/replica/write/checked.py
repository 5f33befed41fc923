"""A pack that has passed the check stage, with its entries as they will be stored. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from ravenna.git.entries import encode_whole
from ravenna.git.receive import Command
from ravenna.limits import Limits
from ravenna.packs.check.checker import PackContents
from ravenna.packs.check.summary import PackSummary, trace_ancestry
from ravenna.packs.ranks import RankedObject, rank_of_delta
from ravenna.packs.store.stored import NewPack

_ZLIB_LEVEL = 3  # It takes half the time of the default, for a few percent more bytes.
# This makes a named tuple with no call of Python code, a saving that counts for each object.
_new_tuple = tuple.__new__


class CheckedPack(Struct, frozen=True):
    """The objects of one write. They are either in memory, to share a pack with others, or in a file."""

    summary: PackSummary  # what the connect stage needs to know
    objects: Mapping[bytes, RankedObject] = {}  # those in memory, by oid, each with its content and its rank
    entries: Mapping[bytes, bytes] = {}  # their encoded entries, which are valid at any offset of any pack
    file: NewPack | None = None
    bases: Collection[bytes] = ()  # the stored objects on which some of its own came as deltas
    content_bytes: int = 0  # of `objects`
    entry_bytes: int = 0  # of `entries`
    # If the check, or a comparison, relied on what is stored: the `KnownObjects.scope` that names the
    # repository and the epoch. In any other scope the pack must be checked again.
    scope: int | None = None
    compared: frozenset[bytes] = frozenset()  # the oids that are known not to be stored with other bytes
    large_blobs: Sequence[bytes] = ()  # of the file: those that get block checksums once it is stored
    lfs_oids: Collection[str] | None = None  # of the file: what its pointers name, if they were looked for


def pack_of_copies(file: NewPack) -> CheckedPack:
    """Wrap a pack of stored objects that are copied forward with all that they need, and so need no check."""
    empty_summary = no_pack(commands=(), ancestry_steps_max=0).summary
    return CheckedPack(empty_summary, file=file)


def no_pack(commands: Sequence[Command], ancestry_steps_max: int) -> CheckedPack:
    """Make an empty pack, for commands that name only objects which are stored already."""
    summary = PackSummary(
        outside={},
        checked_files={},
        depths_inside={},
        depths_outside={},
        tip_types={},
        tag_targets={},
        ancestry=trace_ancestry(commands, {}, ancestry_steps_max),
    )
    return CheckedPack(summary)


def from_contents(
    contents: PackContents, commands: Sequence[Command], scope: int, limits: Limits, deflated_bytes_max: float
) -> CheckedPack | None:
    """Turn what a checker has found into the entries to store, each with its rank (`packs/ranks.py`).

    A delta stays as it came, unless its base does not allow that, and then the object is stored whole.
    Returns None if that would take compressing more than `deflated_bytes_max`.
    """
    pushed, bases, outside, parents, checked_files, depths_inside, depths_outside, tag_targets, flaws = (
        contents
    )
    objects: dict[bytes, RankedObject] = {}
    entries: dict[bytes, bytes] = {}
    content_bytes = 0
    entry_bytes = 0
    deflated_bytes_left = deflated_bytes_max
    for oid, (object_type, base, entry, content) in pushed.items():  # Each comes after its base.
        if base is None:
            rank: int | None = 0
        elif base in bases:
            rank = rank_of_delta(bases[base].rank, base_is_in_pack=False)
        else:
            rank = rank_of_delta(objects[base].rank, base_is_in_pack=True)
        if rank is None:
            deflated_bytes_left -= len(content)
            if deflated_bytes_left < 0:
                return None
            rank = 0
            entry = encode_whole(object_type, content, _ZLIB_LEVEL)
        objects[oid] = _new_tuple(RankedObject, (object_type, content, rank))
        entries[oid] = entry
        content_bytes += len(content)
        entry_bytes += len(entry)

    tip_types = {}
    for _, _, new in commands:
        if new in objects:
            tip_types[new] = objects[new].object_type
    ancestry = trace_ancestry(commands, parents, limits.push.ancestry_steps_max)
    summary = PackSummary(
        outside, checked_files, depths_inside, depths_outside, tip_types, tag_targets, ancestry, flaws
    )
    return CheckedPack(
        summary,
        objects,
        entries,
        bases=[*bases],
        content_bytes=content_bytes,
        entry_bytes=entry_bytes,
        scope=scope if bases else None,
    )
