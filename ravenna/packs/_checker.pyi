"""The extension that is built from `csrc/`. Use it through `ravenna.packs.compiled`."""

from collections.abc import Callable

from ravenna.packs.check.compiled import Accepted, FindBase
from ravenna.packs.read.ranges import ListedPack

INTERFACE_VERSION: int

def accept(
    pack: bytes, oid_bytes: int, find_base: FindBase, objects_max: int, inflated_bytes_max: int, /
) -> Accepted | None: ...
def locate(
    packs: list[ListedPack], oid: bytes, rank_below: int, /
) -> tuple[ListedPack, int, int, int] | None: ...
def rebuild(
    packs: list[ListedPack],
    oid: bytes,
    contents: dict[bytes, bytes],
    waypoint_at: Callable[[int], bytes | None],
    source_of: Callable[[str], int | bytes | None],
    bytes_max: int,
    /,
) -> tuple[int, bytes, tuple[bytes | None, bytes] | None, list[tuple[int, bytes]], int] | None: ...
def differing_links(
    old: bytes, new: bytes, oid_bytes: int, /
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]: ...
def link_zlib(path: str | None, /) -> bool: ...
def link_hashes(path: str | None, /) -> bool: ...
