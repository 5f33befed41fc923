"""Read the links of stored commits, trees and tags.

Nothing is validated here: `validation.py` found each of them well-formed before it was stored.

A tree is a run of entries with nothing between them. The part of an entry before the NUL is its *head*:

    MODE SP NAME NUL OID        the mode in octal digits, the oid in raw bytes
"""

import re
from binascii import unhexlify
from collections.abc import Iterator
from typing import NamedTuple

from ravenna.git.hashes import ObjectFormat
from ravenna.git.validation import GRAMMARS

_TIME = re.compile(rb"[^\n]*> +(\d{1,18})")  # the rest of a committer line
# Old histories pad modes with zeros, and have odd permission bits.
_DIRECTORY = re.compile(rb"0*4[0-7]{4} ")
_SUBMODULE = re.compile(rb"0*16[0-7]{4} ")
_MAYBE_SUBMODULE = re.compile(rb"16[0-7]{4} ")

is_tree = _DIRECTORY.match  # Given an entry's head, it says whether the entry is a tree.

# By the size of an oid: any number of whole entries of a tree, and a single one.
_ENTRIES = {size: re.compile(rb"(?:[^\0]++\0.{%d})*+" % size, re.DOTALL) for size in GRAMMARS}
_ENTRY = {size: re.compile(rb"([^\0]++)\0(.{%d})" % size, re.DOTALL) for size in GRAMMARS}


class Commit(NamedTuple):
    """What a walk of history needs of a commit."""

    tree: bytes
    parents: tuple[bytes, ...]
    time: int  # the committer's, in seconds since 1970; zero if it cannot be read


def parse_commit(data: bytes, format: ObjectFormat) -> Commit:
    """Read a stored commit's tree, parents and time."""
    match = GRAMMARS[format.oid_bytes].commit.match(data)
    assert match
    parents_hex = match[2].split()[1::2]  # Each line is the word "parent" and an oid.
    time = _TIME.match(data, match.end())
    seconds = int(time[1]) if time else 0
    return Commit(unhexlify(match[1]), (*map(unhexlify, parents_hex),), seconds)


def tag_target(data: bytes, format: ObjectFormat) -> bytes:
    """The oid of the object that a stored tag points to."""
    match = GRAMMARS[format.oid_bytes].tag.match(data)
    assert match
    return unhexlify(match[1])


def tree_links(data: bytes, format: ObjectFormat) -> dict[bytes, bytes]:
    """The oids of a tree's entries, by their heads (mode and name). Submodules are left out.

    An accepted tree may have one head twice. The later entry's key is then all of it, with its NUL and oid.
    """
    entries = _ENTRY[format.oid_bytes].findall(data)
    links = dict(entries)
    if len(links) < len(entries):
        links = {}
        for head, oid in entries:
            links[head + b"\0" + oid if head in links else head] = oid
    # One search of the whole tree spares nearly every tree a test of each entry.
    if _MAYBE_SUBMODULE.search(data):
        return {head: oid for head, oid in links.items() if not _SUBMODULE.match(head)}
    return links


def tree_slices(tree: bytes, slice_bytes: int, format: ObjectFormat) -> Iterator[bytes]:
    """Cut a tree between its entries, into pieces of about this size.

    One call of `tree_links` holds up every other thread, however long it takes.
    """
    start = 0
    while len(tree) - start > slice_bytes:
        end = _next_boundary(tree, start, start + slice_bytes, format)
        yield tree[start:end]
        start = end
    yield tree[start:]


def differing_links(
    old: bytes, new: bytes, format: ObjectFormat
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """The `tree_links` of two trees, less some or all of those that they share."""
    old_part, new_part = without_shared_ends(old, new, format)
    return tree_links(old_part, format), tree_links(new_part, format)


def without_shared_ends(old: bytes, new: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """Two trees, less the entries that both start with and those that both end with.

    Versions of a directory mostly differ in one place, and comparing bytes costs far less than parsing them.
    The bytes are compared as two large numbers, whose XOR has a bit set wherever they differ.
    """
    length = min(len(old), len(new))

    # The highest bit that is set lies in the first byte that differs.
    different = int.from_bytes(old[:length]) ^ int.from_bytes(new[:length])
    prefix_bytes = length - (different.bit_length() + 7) // 8
    start = last_boundary(new, 0, prefix_bytes, format)

    # With the trees aligned at their ends, the lowest bit that is set lies in the last byte that differs.
    if len(old) != len(new):
        different = int.from_bytes(old[len(old) - length :]) ^ int.from_bytes(new[len(new) - length :])
    if different:
        lowest_bit = different & -different
        suffix_bytes = (lowest_bit.bit_length() - 1) // 8
    else:
        suffix_bytes = length
    suffix_bytes = min(suffix_bytes, length - start)  # It must not overlap the shared entries at the start.

    old_end = _next_boundary(old, start, len(old) - suffix_bytes, format)
    new_end = _next_boundary(new, start, len(new) - suffix_bytes, format)
    if len(old) - old_end != len(new) - new_end:  # The bytes are the same, but they divide differently.
        return old[start:], new[start:]
    return old[start:old_end], new[start:new_end]


def last_boundary(tree: bytes, start: int, position: int, format: ObjectFormat) -> int:
    """The last place up to `position` at which an entry starts or ends. One does at `start`."""
    match = _ENTRIES[format.oid_bytes].match(tree, start, position)
    assert match
    return match.end()


def _next_boundary(tree: bytes, start: int, position: int, format: ObjectFormat) -> int:
    """The first place from `position` on at which an entry starts or ends. One does at `start`."""
    boundary = last_boundary(tree, start, position, format)
    if boundary == position:
        return boundary
    head_end = tree.index(0, boundary)
    return head_end + 1 + format.oid_bytes
