"""A pack that has passed the check stage, with its entries as they will be stored. Pure."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ravenna.git.entries import encode_whole
from ravenna.git.receive import Command
from ravenna.packs.check import PackContents
from ravenna.packs.findings import Findings, trace_ancestry
from ravenna.packs.ranks import RANK_MAX, Base, rank_of_delta
from ravenna.packs.stored import NewPack


class CheckedPack(NamedTuple):
    """The objects of one write. They are either in memory, to share a pack with others, or in a file."""

    findings: Findings
    objects: Mapping[bytes, Base] = {}  # each with its content and its rank
    entries: Mapping[bytes, bytes] = {}  # of the same objects, and valid at any place in any pack
    file: NewPack | None = None
    bases: Collection[bytes] = ()  # the stored objects on which those in memory are deltas
    content_bytes: int = 0  # of those in memory
    compared: frozenset[bytes] = frozenset()  # the ids that are known not to be stored with other bytes
    # If all this relies on what is stored: the repository and the epoch in which it holds.
    scope: int | None = None
    only_copies: bool = False  # whether its objects have been read from the repository's own packs


def of_copies(file: NewPack) -> CheckedPack:
    """For objects that are copied forward, with all that they need."""
    return CheckedPack(no_pack((), 0).findings, file=file, only_copies=True)


def no_pack(commands: Sequence[Command], ancestry_steps_max: int) -> CheckedPack:
    """For commands that name only objects which are stored already."""
    return CheckedPack(Findings({}, set(), {}, {}, trace_ancestry(commands, {}, ancestry_steps_max)))


def from_contents(
    contents: PackContents, commands: Sequence[Command], scope: int, ancestry_steps_max: int
) -> CheckedPack:
    """Give each entry its rank. A delta stays as it came, unless its base does not allow that."""
    bases = contents.bases
    objects: dict[bytes, Base] = {}
    entries: dict[bytes, bytes] = {}
    content_bytes = 0
    for oid, (kind, base, entry, content) in contents.objects.items():
        if base is None:
            rank: int | None = 0
        elif base in bases:
            rank = rank_of_delta(bases[base].rank, False)
        else:
            rank = rank_of_delta(objects[base].rank, True)
        if rank is None:
            rank = 0
            entry = encode_whole(kind, content)
        objects[oid] = Base(kind, content, rank)
        entries[oid] = entry
        content_bytes += len(content)
    findings = Findings(
        contents.outside,
        contents.gitmodules,
        {new: objects[new].kind for _, _, new in commands if new in objects},
        contents.tag_targets,
        trace_ancestry(commands, contents.parents, ancestry_steps_max),
    )
    return CheckedPack(
        findings, objects, entries, None, [*bases], content_bytes, frozenset(), scope if bases else None
    )


def may_be_slow(contents: PackContents, bytes_max: int) -> bool:
    """Whether `from_contents` may have to compress more than this, to store deltas whole."""
    rank_max = RANK_MAX - len(contents.objects)  # No chain within the pack is longer than that.
    for base in contents.bases.values():
        if base.rank > rank_max:
            return sum([len(content) for _, _, _, content in contents.objects.values()]) > bytes_max
    return False
