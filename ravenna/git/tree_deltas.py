"""Compare two versions of a large tree by their bytes, and make a delta from one to the other.

Versions of a directory differ in few places. So the work in Python is for each difference, and what lies
between two of them is skipped by built-in functions.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ravenna.git.entries import encode_varint
from ravenna.git.hashes import ObjectFormat
from ravenna.git.links import is_tree, last_boundary

_FIRST_STEP_BYTES = 64
_COPY_FLAGS = 0xFF  # An instruction to copy, with all four bytes of its offset and all three of its length.
_COPY_BYTES_MAX = 0xFFFFFF
_INSERT_BYTES_MAX = 127


class _SharedRun(NamedTuple):
    """Whole entries in a row that both trees have."""

    old_start: int
    new_start: int
    length: int


def without_shared_entries(old: bytes, new: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """Two trees, less the entries that both have. Some may be left of a tree that is out of order."""
    old_parts = []
    new_parts = []
    old_at = new_at = 0
    for old_start, new_start, length in _shared_runs(old, new, format):
        old_parts.append(old[old_at:old_start])
        new_parts.append(new[new_at:new_start])
        old_at = old_start + length
        new_at = new_start + length
    return b"".join([*old_parts, old[old_at:]]), b"".join([*new_parts, new[new_at:]])


def tree_delta(old: bytes, new: bytes, format: ObjectFormat) -> bytes:
    """The delta, as a pack has it before compression, that makes the new tree from the old."""
    parts = [encode_varint(len(old)), encode_varint(len(new))]
    new_at = 0
    for old_start, new_start, length in _shared_runs(old, new, format):
        parts += _insertions(new[new_at:new_start])
        parts += _copies(old_start, old_start + length)
        new_at = new_start + length
    parts += _insertions(new[new_at:])
    return b"".join(parts)


def sort_key_at(tree: bytes, start: int) -> bytes:
    """What Git orders by, of the entry that starts there."""
    head = tree[start : tree.index(0, start)]
    _, _, name = head.partition(b" ")
    return name + b"/" if is_tree(head) else name


def _shared_runs(old: bytes, new: bytes, format: ObjectFormat) -> Iterator[_SharedRun]:
    """Walk two trees side by side, as a merge of sorted lists does."""
    old_at = new_at = 0
    while old_at < len(old) and new_at < len(new):
        old_end = old.index(0, old_at) + 1 + format.oid_bytes
        new_end = new.index(0, new_at) + 1 + format.oid_bytes
        if old[old_at:old_end] == new[new_at:new_end]:
            same_bytes = _common_length(old, old_at, new, new_at)
            length = last_boundary(new, new_at, new_at + same_bytes, format) - new_at
            yield _SharedRun(old_at, new_at, length)
            old_at += length
            new_at += length
            continue
        old_key = sort_key_at(old, old_at)
        new_key = sort_key_at(new, new_at)
        if old_key <= new_key:
            old_at = old_end
        if new_key <= old_key:
            new_at = new_end


def _common_length(old: bytes, old_at: int, new: bytes, new_at: int) -> int:
    """How many bytes are the same from these places on. Steps double until one fails, and then halve."""
    length = 0
    step = _FIRST_STEP_BYTES
    has_failed = False
    while step:
        piece = new[new_at + length : new_at + length + step]
        if len(piece) == step and old.startswith(piece, old_at + length):
            length += step
        else:
            has_failed = True
        step = step // 2 if has_failed else step * 2
    return length


def _copies(start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _COPY_BYTES_MAX):
        length = min(end - offset, _COPY_BYTES_MAX)
        yield b"%c%s%s" % (_COPY_FLAGS, offset.to_bytes(4, "little"), length.to_bytes(3, "little"))


def _insertions(data: bytes) -> Iterator[bytes]:
    for offset in range(0, len(data), _INSERT_BYTES_MAX):
        piece = data[offset : offset + _INSERT_BYTES_MAX]
        yield b"%c%s" % (len(piece), piece)
