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
    parts = GRAMMARS[format.oid_bytes].tree_oid.split(data)
    links = dict(zip(parts[:-1:2], parts[1::2], strict=True))
    if _MAYBE_SUBMODULE.search(data):
        return {head: oid for head, oid in links.items() if not _SUBMODULE.match(head)}
    return links
