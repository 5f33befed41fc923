"""Read what commits, trees and tags say. They are stored ones, so `objects` has found them well-formed."""

import re
from binascii import unhexlify
from typing import NamedTuple

from ravenna.git.hashes import ObjectFormat
from ravenna.git.objects import GRAMMARS

_TIME = re.compile(rb"[^\n]*> +(\d{1,18})")
_FOLDER = re.compile(rb"0*4[0-7]{4} ")
_SUBMODULE = re.compile(rb"0*16[0-7]{4} ")
_MAYBE_SUBMODULE = re.compile(rb"16[0-7]{4} ")

is_folder = _FOLDER.match  # of an entry's mode and name

# By the size of an id: any number of whole entries of a tree, and a single one.
_ENTRIES = {size: re.compile(rb"(?:[^\0]++\0.{%d})*+" % size, re.DOTALL) for size in GRAMMARS}
_ENTRY = {size: re.compile(rb"([^\0]++)\0(.{%d})" % size, re.DOTALL) for size in GRAMMARS}


class Commit(NamedTuple):
    tree: bytes
    parents: tuple[bytes, ...]
    time: int  # the committer's; zero if it cannot be read


def parse_commit(data: bytes, format: ObjectFormat) -> Commit:
    match = GRAMMARS[format.oid_bytes].commit.match(data)
    assert match
    time = _TIME.match(data, match.end())
    return Commit(
        unhexlify(match[1]), (*map(unhexlify, match[2].split()[1::2]),), int(time[1]) if time else 0
    )


def tag_target(data: bytes, format: ObjectFormat) -> bytes:
    match = GRAMMARS[format.oid_bytes].tag.match(data)
    assert match
    return unhexlify(match[1])


def tree_links(data: bytes, format: ObjectFormat) -> dict[bytes, bytes]:
    """The ids of a tree's entries, by their mode and name. Submodules are left out."""
    links = dict(_ENTRY[format.oid_bytes].findall(data))
    if _MAYBE_SUBMODULE.search(data):
        return {head: oid for head, oid in links.items() if not _SUBMODULE.match(head)}
    return links


def differing_links(
    old: bytes, new: bytes, format: ObjectFormat
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """The `tree_links` of two trees, less some or all of those that they share."""
    old_part, new_part = without_shared_ends(old, new, format)
    return tree_links(old_part, format), tree_links(new_part, format)


def without_shared_ends(old: bytes, new: bytes, format: ObjectFormat) -> tuple[bytes, bytes]:
    """Two trees, less the entries that both start with and those that both end with.

    Versions of a folder mostly differ in one place, and comparing bytes costs far less than parsing them.
    """
    # The highest bit in which two numbers differ lies in the first byte that does.
    length = min(len(old), len(new))
    different = int.from_bytes(old[:length]) ^ int.from_bytes(new[:length])
    shared_start = length - (different.bit_length() + 7) // 8
    start = _last_boundary(new, 0, shared_start, format)

    # And the lowest lies in the last.
    if len(old) != len(new):
        different = int.from_bytes(old[len(old) - length :]) ^ int.from_bytes(new[len(new) - length :])
    shared_end = (different & -different).bit_length() - 1 >> 3 if different else length
    shared_end = min(shared_end, length - start)
    old_end = _next_boundary(old, start, len(old) - shared_end, format)
    new_end = _next_boundary(new, start, len(new) - shared_end, format)
    if len(old) - old_end != len(new) - new_end:  # The bytes are the same, but they divide differently.
        return old[start:], new[start:]
    return old[start:old_end], new[start:new_end]


def _last_boundary(tree: bytes, start: int, position: int, format: ObjectFormat) -> int:
    """The last place up to `position` at which an entry starts or ends. One does at `start`."""
    match = _ENTRIES[format.oid_bytes].match(tree, start, position)
    assert match
    return match.end()


def _next_boundary(tree: bytes, start: int, position: int, format: ObjectFormat) -> int:
    """Likewise, the first from `position` on."""
    boundary = _last_boundary(tree, start, position, format)
    return boundary if boundary == position else tree.index(0, boundary) + 1 + format.oid_bytes
