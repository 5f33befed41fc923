"""Make a pack in process, from entries as they are stored."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence

from ravenna.git import pktline
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packfile import pack_header
from ravenna.git.pktline import Band
from ravenna.limits import MIB
from ravenna.packs.reader import ObjectReader, PackedObject
from ravenna.runtime import Threads

_DELTA_DEPTH_MAX = 50
_PIECE_BYTES = 1 * MIB


def arrange(
    bases: Mapping[bytes, bytes | None], is_elsewhere: Callable[[bytes], bool]
) -> tuple[list[bytes], list[bytes]]:
    """Given each object's base, their order in the pack, and those that must be sent whole. Pure.

    A base comes before its deltas: otherwise git refuses a thin pack if the client has that base already.
    Whole are those whose base the client would lack, and enough others to leave no long chain and no loop.
    Entries of different packs can form either."""
    depths: dict[bytes, int] = {}
    unusable = []
    for start in bases:
        chain: dict[bytes, None] = {}
        oid = start
        while oid not in depths:
            if (base := bases[oid]) is None:
                depths[oid] = 0
            elif base not in bases and is_elsewhere(oid):
                depths[oid] = 1
            elif base not in bases or base in chain:
                depths[oid] = 0
                unusable.append(oid)
            else:
                chain[oid], oid = None, base
        depth = depths[oid]
        for oid in reversed(chain):
            depth = depths[oid] = (depth + 1) % (_DELTA_DEPTH_MAX + 1)
            if not depth:
                unusable.append(oid)
    return list(depths), unusable


async def gather_entries(
    objects: Mapping[bytes, int],
    may_be_base: Callable[[bytes, int], bool],
    reader: ObjectReader,
    bytes_max: int,
) -> list[bytes]:
    """Raises `TooLarge`."""
    entries: dict[bytes, PackedObject] = {}
    bytes_left = bytes_max

    def add(oid: bytes, entry: PackedObject) -> None:
        nonlocal bytes_left
        entries[oid] = entry
        bytes_left -= len(entry.data)
        if bytes_left < 0:
            raise TooLarge

    async def add_as_stored(oid: bytes) -> None:
        add(oid, await reader.entry(oid))

    async def add_whole(oid: bytes) -> None:
        add(oid, await reader.whole_entry(oid))

    awaited: list[bytes] = []
    for oid in objects:
        entry = None if awaited else reader.entry_at_hand(oid)
        if entry:
            add(oid, entry)
        else:
            awaited.append(oid)
    if awaited:
        await reader.for_each(awaited, add_as_stored)
    bases = {oid: entries[oid].base for oid in objects}
    order, unusable = arrange(bases, lambda oid: may_be_base(bases[oid] or b"", objects[oid]))
    if unusable:
        await reader.for_each(unusable, add_whole)
    return [entries[oid].data for oid in order]


def small_pack(entries: Sequence[bytes], format: ObjectFormat) -> bytes:
    """As the rest of an answer."""
    pack = b"".join((pack_header(len(entries)), *entries))
    return pktline.sideband(Band.DATA, pack + format.hasher(pack).digest()) + pktline.FLUSH


async def long_pack(
    count: int,
    streams: Iterable[AsyncIterator[bytes]],
    entries: Iterable[bytes],
    format: ObjectFormat,
    threads: Threads,
) -> AsyncGenerator[bytes, None]:
    """The same in pieces, with the entries of the streams first."""
    hasher, pending, size = format.hasher(b""), [pack_header(count)], 0

    def frame(pieces: Iterable[bytes]) -> bytes:
        hasher.update(data := b"".join(pieces))
        return pktline.sideband(Band.DATA, data)

    for stream in streams:
        async for piece in stream:
            pending.append(piece)
            if (size := size + len(piece)) >= _PIECE_BYTES:
                yield await threads.run(frame, pending)
                pending, size = [], 0
    last = await threads.run(frame, [*pending, *entries])
    yield last + pktline.sideband(Band.DATA, hasher.digest()) + pktline.FLUSH
