"""Read packs that are in the disk cache. All of this blocks: run it in a thread or a helper."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from ravenna.errors import DataLoss
from ravenna.git import packfile
from ravenna.git.entries import BadEntry, Buffer, TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packindex import PackIndex

PACK, INDEX, KINDS = ".pack", ".idx", ".kinds"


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
