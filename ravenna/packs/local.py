"""Read packs that are in the disk cache. All of this blocks: run it in a thread or a helper."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from ravenna.errors import DataLoss
from ravenna.git import packfile
from ravenna.git.entries import BadEntry, Buffer, TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex

PACK, INDEX, KINDS = ".pack", ".idx", ".kinds"

_ALIKE_MAX = 64


class LocalPack(NamedTuple):
    name: str
    stem: str  # a part's path, less its suffix
    in_memory: Mapping[str, bytes] | None = None  # if set, the parts, which may not be on disk

    def open(self, part: str) -> AbstractContextManager[Buffer]:
        return nullcontext(self.in_memory[part]) if self.in_memory else mapped(self.stem + part)


Source = LocalPack | tuple[int, bytes]  # of an object: a pack that holds it, or its kind and content


@contextmanager
def mapped(path: str) -> Iterator[Buffer]:
    with open(path, "rb", buffering=0) as file:
        if not file.seek(0, 2):  # An empty file cannot be mapped.
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def find(packs: Sequence[LocalPack], oids: set[bytes], format: ObjectFormat) -> dict[bytes, tuple[str, int]]:
    """For each object that is there, the name of a pack that holds it, and its kind."""
    found: dict[bytes, tuple[str, int]] = {}
    for pack in packs:
        with pack.open(INDEX) as data:
            positions = dict(PackIndex(data, format).positions(oids))
        if positions:
            with pack.open(KINDS) as kinds:
                found.update((oid, (pack.name, kinds[position])) for oid, position in positions.items())
            if not (oids := oids - positions.keys()):
                break
    return found


def starting_with(packs: Sequence[LocalPack], digits: str, format: ObjectFormat) -> list[bytes]:
    lowest, found = bytes.fromhex(digits.ljust(2 * format.oid_bytes, "0")), set[bytes]()
    for pack in packs:
        with pack.open(INDEX) as data:
            index = PackIndex(data, format)
            first = bisect_left(range(index.count), lowest, key=index.oid)
            near = map(index.oid, range(first, min(first + _ALIKE_MAX, index.count)))
            found.update(oid for oid in near if oid.hex().startswith(digits))
    return sorted(found)


def read(pack: Source, oid: bytes, format: ObjectFormat, bytes_max: int) -> tuple[int, bytes]:
    if not isinstance(pack, LocalPack):
        if len(pack[1]) > bytes_max:
            raise TooLarge
        return pack
    with pack.open(INDEX) as index, pack.open(PACK) as data:
        try:
            return packfile.read_object(data, PackIndex(index, format), oid, format, bytes_max)
        except BadEntry as problem:
            raise DataLoss(f"object {oid.hex()} in pack {pack.name} is corrupt: {problem}") from None
