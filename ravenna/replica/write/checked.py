"""A pack that has passed the check stage, with its entries as they will be stored. Pure."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from ravenna.git.entries import encode_whole
from ravenna.git.receive import Command
from ravenna.limits import Limits
from ravenna.packs.check import PackContents
from ravenna.packs.findings import Findings, trace_ancestry
from ravenna.packs.ranks import Base, rank_of_delta
from ravenna.packs.stored import NewPack

_LEVEL = 3  # Of zlib. It takes half the time of the default, for a few percent more bytes.
_new_tuple = (
    tuple.__new__
)  # It makes a named tuple with no call of Python code, which counts for each object.


class CheckedPack(Struct, frozen=True):
    """The objects of one write. They are either in memory, to share a pack with others, or in a file."""

    findings: Findings
    objects: Mapping[bytes, Base] = {}  # each with its content and its rank
    entries: Mapping[bytes, bytes] = {}  # of the same objects, and valid at any place in any pack
    file: NewPack | None = None
    bases: Collection[bytes] = ()  # the stored objects on which those in memory are deltas
    content_bytes: int = 0  # of those in memory
    entry_bytes: int = 0
    # If the check, or a comparison, relied on what is stored: the repository and the epoch in which it holds.
    scope: int | None = None
    compared: frozenset[bytes] = frozenset()  # the ids that are known not to be stored with other bytes
    large_blobs: Sequence[bytes] = ()  # of the file: those that get block checksums once it is stored
    lfs_oids: Collection[str] | None = None  # of the file: what its pointers name, if they were looked for


def of_copies(file: NewPack) -> CheckedPack:
    """For objects that are copied forward, with all that they need."""
    return CheckedPack(no_pack((), 0).findings, file=file)


def no_pack(commands: Sequence[Command], ancestry_steps_max: int) -> CheckedPack:
    """For commands that name only objects which are stored already."""
    return CheckedPack(Findings({}, {}, {}, {}, {}, {}, trace_ancestry(commands, {}, ancestry_steps_max)))


def from_contents(
    contents: PackContents, commands: Sequence[Command], scope: int, limits: Limits, deflated_bytes_max: float
) -> CheckedPack | None:
    """Give each entry its rank. A delta stays as it came, unless its base does not allow that.

    None if more than `deflated_bytes_max` would have to be compressed, to store such deltas whole.
    """
    pushed, bases, outside, parents, checked_files, depths_inside, depths_outside, tag_targets = contents
    objects: dict[bytes, Base] = {}
    entries: dict[bytes, bytes] = {}
    content_bytes = 0
    entry_bytes = 0
    for oid, (kind, base, entry, content) in pushed.items():
        if base is None:
            rank: int | None = 0
        elif base in bases:
            rank = rank_of_delta(bases[base].rank, False)
        else:
            rank = rank_of_delta(objects[base].rank, True)
        if rank is None:
            deflated_bytes_max -= len(content)
            if deflated_bytes_max < 0:
                return None
            rank = 0
            entry = encode_whole(kind, content, _LEVEL)
        objects[oid] = _new_tuple(Base, (kind, content, rank))
        entries[oid] = entry
        content_bytes += len(content)
        entry_bytes += len(entry)
    tip_kinds = {}
    for _, _, new in commands:
        if new in objects:
            tip_kinds[new] = objects[new].kind
    ancestry = trace_ancestry(commands, parents, limits.push.ancestry_steps_max)
    findings = Findings(
        outside, checked_files, depths_inside, depths_outside, tip_kinds, tag_targets, ancestry
    )
    relied_on = scope if bases else None
    return CheckedPack(findings, objects, entries, None, [*bases], content_bytes, entry_bytes, relied_on)
