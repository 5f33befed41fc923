"""Make a fetch's pack in this process, from entries as they are stored.

No delta is computed. A stored delta goes out as it is if the client can use it, and otherwise its object is
rebuilt and sent whole.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence

from ravenna.git import pktline
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.packfile import PackStream, pack_of
from ravenna.git.pktline import Band
from ravenna.packs.read.reader import ObjectReader, PackedObject
from ravenna.runtime import Threads
from ravenna.units import MIB

_DELTA_DEPTH_MAX = 50  # Git's own default
_PIECE_BYTES = 1 * MIB


def arrange(
    bases: Mapping[bytes, bytes | None], is_elsewhere: Callable[[bytes], bool]
) -> tuple[list[bytes], list[bytes]]:
    """Return the order of a pack's objects, and those of its deltas that must be sent whole. No I/O.

    `bases` has each object's delta base, or None for a whole one. `is_elsewhere` is asked about a delta
    whose base is not in `bases`, and says whether the client will have that base all the same.

    A base comes before its deltas: otherwise Git refuses a thin pack if the client has that base already.
    Sent whole are the deltas whose base the client would lack, and enough others to leave no long chain and
    no loop. Entries that come from different packs can form either.
    """
    depths: dict[bytes, int] = {}  # of the objects that have their place, in the pack's order
    send_whole = []
    for start in bases:
        # Follow the bases down to an object that has its place, or that can be given one now.
        chain: dict[bytes, None] = {}  # an ordered set of the deltas on the way
        oid = start
        while oid not in depths:
            base = bases[oid]
            if base is None:
                depths[oid] = 0
            elif base not in bases and is_elsewhere(oid):
                depths[oid] = 1
            elif base not in bases or base in chain:  # The client lacks the base, or this closes a loop.
                depths[oid] = 0
                send_whole.append(oid)
            else:
                chain[oid] = None
                oid = base

        # Place the deltas on the way back up.
        depth = depths[oid]
        for oid in reversed(chain):
            depth += 1
            if depth > _DELTA_DEPTH_MAX:
                depth = 0
                send_whole.append(oid)
            depths[oid] = depth
    return list(depths), send_whole


async def gather_entries(
    objects: Mapping[bytes, int],
    may_be_base: Callable[[bytes, int], bool],
    reader: ObjectReader,
    bytes_max: int,
) -> list[bytes]:
    """Read the pack entries of these objects, which are given with their types, and put them in order.

    `may_be_base` says whether a delta may rest on an object, of a given type, that is not among them.
    Raises `TooLarge` once more than `bytes_max` has been read.
    """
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

    def client_has_base_of(oid: bytes) -> bool:
        return may_be_base(bases[oid] or b"", objects[oid])  # A delta has the type of its base.

    # Entries are taken with no await until one needs it. That one and the rest are read concurrently.
    unread: list[bytes] = []
    for oid in objects:
        entry = None if unread else reader.entry_nowait(oid)
        if entry:
            add(oid, entry)
        else:
            unread.append(oid)
    if unread:
        await reader.for_each(unread, add_as_stored)

    bases = {oid: entries[oid].base for oid in objects}
    order, send_whole = arrange(bases, client_has_base_of)
    if send_whole:
        await reader.for_each(send_whole, add_whole)
    return [entries[oid].data for oid in order]


def small_pack(entries: Sequence[bytes], format: ObjectFormat) -> bytes:
    """Return the end of a response: the pack of these entries in side-band lines, and a flush."""
    return pktline.sideband(Band.DATA, pack_of(entries, format)) + pktline.FLUSH


async def streamed_pack(
    object_count: int,
    streams: Iterable[AsyncIterator[bytes]],
    entries: Iterable[bytes],
    format: ObjectFormat,
    threads: Threads,
) -> AsyncGenerator[bytes, None]:
    """Like `small_pack`, but in pieces of whole lines, and with the entries in the streams first.

    The copying and the hashing are done in threads.
    """
    pack = PackStream(object_count, format)

    def take_lines() -> bytes:
        return pktline.sideband(Band.DATA, pack.take())

    def take_last_lines() -> bytes:
        for entry in entries:
            pack.add(entry)
        return take_lines()

    for stream in streams:
        async for piece in stream:
            pack.add(piece)
            if pack.pending_bytes >= _PIECE_BYTES:
                yield await threads.run(take_lines)
    last_lines = await threads.run(take_last_lines)
    yield last_lines + pktline.sideband(Band.DATA, pack.trailer()) + pktline.FLUSH
