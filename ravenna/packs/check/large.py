"""Check and index a pack that is on disk, in memory that does not grow with the size of its files.

It runs in a helper process. A pack that needs no other and holds no object twice is kept as it came. A
small thin pack stays thin. A large one is not merged soon, so its bases are added to it now.
"""

import mmap
import os
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ravenna.errors import LimitExceeded
from ravenna.git import entries, packfile, packindex
from ravenna.git.entries import CHUNK_BYTES, REF_DELTA, Buffer, Entry, TooLarge
from ravenna.git.hashes import BLOB, FORMATS, SHA256, ObjectFormat
from ravenna.git.lfs import parse_pointer
from ravenna.git.packfile import WrittenPack
from ravenna.git.packindex import PackIndex
from ravenna.git.receive import Command
from ravenna.git.unpack import Keep, Unpacker
from ravenna.limits import Limits
from ravenna.packs.check.checker import PackChecker
from ravenna.packs.check.summary import PackSummary, trace_ancestry
from ravenna.packs.ranks import UNTRUSTED, RankedObject, kinds_byte, rank_of_delta
from ravenna.packs.read import local
from ravenna.packs.read.local import INDEX, PACK, ObjectSources
from ravenna.packs.store import stored
from ravenna.proto import records_pb2 as pb
from ravenna.units import MIB, size_text

DIGESTS = ".digests"  # Beside a checked pack: each object's `content_digest`, in the order of the index.

_RESIDENT_BYTES_MAX = 32 * MIB  # of the mapped pack


class CheckedFile(NamedTuple):
    """The result of `check_file`."""

    summary: PackSummary
    description: bytes  # a serialised `pb.Pack`
    bases: list[bytes]  # the stored objects on which the check relied
    large_blobs: list[bytes]  # whose block checksums are worth making now
    lfs_oids: set[str] | None  # that its pointers name, if those were looked for


def check_file(
    alive: Callable[[], None],
    incoming: str,
    stem: str,
    format_name: str,
    commands: Sequence[Command],
    limits: Limits,
    finds_pointers: bool,
) -> Generator[list[bytes], ObjectSources, CheckedFile]:
    """Check the pack at `incoming`, and write the pack to store, with its other parts, at `stem`.

    This is a job for `helper.Helpers.run`. If the pack is thin, it yields the oids of the missing bases, and
    is sent where they are. `incoming` stays as it is. It refuses a pack by raising, as `PackChecker` does.
    """
    format = FORMATS[format_name]
    lfs_oids_by_blob: dict[bytes, str] = {}

    def note_pointer(oid: bytes, _: int, content: bytes) -> None:
        pointer = parse_pointer(content)
        if pointer:
            lfs_oids_by_blob[oid] = pointer.oid

    with local.mapped(incoming) as data:
        worked = _page_dropper(data, alive)
        visit_blob = note_pointer if finds_pointers else None
        checker = PackChecker(data, format, limits, Keep.DIGEST, worked=worked, visit_blob=visit_blob)
        unpacker = checker.unpacker
        missing = unpacker.missing_bases()
        if missing:
            sources = yield missing
        else:
            sources = ObjectSources(contents={}, ranks={}, packs=())

        # Rewriting the pack reads its bases again, so they stay open until that is done.
        with sources.reading(format, limits.push.delta_object_bytes_max) as read:
            outside = checker.finish(_refusing_large_bases(read, limits))
            if unpacker.pristine:
                os.link(incoming, stem + PACK)
                written = _index(data, unpacker, format, worked)
            else:
                pushed = pb.Pack(pack_bytes=len(data), objects=len(unpacker.objects))
                stays_thin = stored.weight(pushed) < limits.merge.split_bytes_min
                written = _rewrite(stem + PACK, checker, stays_thin, format, worked)

    description = stored.write_sidecars(stem, written)
    has_deltas = any(item.base for item in unpacker.objects.values())
    description.delta_searched = has_deltas and not description.thin
    _write_digests(stem, PackIndex(written.index_data, format), unpacker)
    lfs_oids = {lfs_oid for oid, lfs_oid in lfs_oids_by_blob.items() if checker.holds(oid)}
    return CheckedFile(
        summary=_summarize(checker, outside, commands, limits),
        description=description.SerializeToString(),
        bases=list(checker.base_ranks),
        large_blobs=_large_whole_blobs(unpacker, limits.checksums.checksums_on_push_bytes_min),
        lfs_oids=lfs_oids if finds_pointers else None,
    )


def read_digests(stem: str, oids: Collection[bytes], format: ObjectFormat) -> dict[bytes, bytes]:
    """The `content_digest` of these objects of a checked pack. Blocks."""
    size = SHA256.oid_bytes
    with local.mapped(stem + INDEX) as index, local.mapped(stem + DIGESTS) as digests:
        positions = PackIndex(index, format).positions(set(oids))
        return {oid: digests[position * size : (position + 1) * size] for oid, position in positions}


def _summarize(
    checker: PackChecker, outside: dict[int, set[bytes]], commands: Sequence[Command], limits: Limits
) -> PackSummary:
    objects = checker.unpacker.objects
    return PackSummary(
        outside=outside,
        checked_files=checker.checked_files_outside(),
        depths_inside={},  # It would grow with the pack.
        depths_outside=checker.depths_outside(),
        tip_types={new: objects[new].object_type for _, _, new in commands if checker.holds(new)},
        tag_targets=checker.links.tag_targets,
        ancestry=trace_ancestry(commands, checker.links.parents, limits.push.ancestry_steps_max),
        flaws=checker.links.flaws,
    )


def _large_whole_blobs(unpacker: Unpacker, bytes_min: int) -> list[bytes]:
    return [
        oid
        for oid, item in unpacker.objects.items()
        if item.object_type == BLOB and item.result_size >= bytes_min and not item.base
    ]


def _write_digests(stem: str, index: PackIndex, unpacker: Unpacker) -> None:
    with Path(stem + DIGESTS).open("wb") as file:
        file.writelines(unpacker.objects[index.oid(position)].kept for position in range(index.count))


def _refusing_large_bases(
    read: Callable[[bytes], RankedObject | None], limits: Limits
) -> Callable[[bytes], RankedObject | None]:
    """Wrap a reader of bases, so that one which is too large is a refusal of the push."""

    def find_base(oid: bytes) -> RankedObject | None:
        try:
            return read(oid)
        except TooLarge:
            limit = size_text(limits.push.delta_object_bytes_max)
            raise LimitExceeded(f"delta base {oid.hex()} is over the size limit of {limit}") from None

    return find_base


def _index(
    data: Buffer, unpacker: Unpacker, format: ObjectFormat, worked: Callable[[int], None]
) -> WrittenPack:
    """Index a pack that is stored as it came."""
    crc = 0
    for at in range(0, len(data), CHUNK_BYTES):
        crc = zlib.crc32(data[at : at + CHUNK_BYTES], crc)
        worked(CHUNK_BYTES)
    trailer = data[-format.oid_bytes :]
    index, kinds = packindex.encode(unpacker.rows(), trailer, format)
    return WrittenPack(len(data), crc, index, kinds)


def _rewrite(
    path: str, checker: PackChecker, stays_thin: bool, format: ObjectFormat, worked: Callable[[int], None]
) -> WrittenPack:
    """Write a pack that has each object once, and unless it `stays_thin`, its trusted bases too."""
    # An untrusted base is never stored again, since what it links to may be about to go.
    left_out = {oid for oid, rank in checker.base_ranks.items() if stays_thin or rank == UNTRUSTED}
    count = len(checker.unpacker.objects) - len(left_out)
    with open(path, "wb") as file:
        to_store = _entries_to_store(checker, left_out)
        return packfile.write_pack(to_store, count, format, lambda chunk: worked(file.write(chunk)))


def _entries_to_store(checker: PackChecker, left_out: set[bytes]) -> Iterator[Entry]:
    """The pack's objects and its outside bases, but for those left out, each with its kinds byte."""
    unpacker = checker.unpacker
    ranks = {oid: checker.base_ranks[oid] for oid in left_out}  # All that are not in here have rank 0.
    for entry in unpacker.entries(without=left_out):
        oid = entry.oid
        base = entry.base
        if base is None:
            yield entry
            continue
        rank = rank_of_delta(ranks.get(base, 0), base_is_in_pack=base not in left_out)
        if rank is None:
            content = unpacker.content(oid, unpacker.objects[oid].result_size)
            yield entries.whole_entry(oid, entry.object_type, content)
        elif rank == 0:
            yield entry
        else:
            # A delta with a rank must name its base by oid. So it is encoded here, and passed on as if it
            # were whole, which keeps `write_pack` from giving it an offset.
            ranks[oid] = rank
            stream = entry.source[entry.start : entry.end]
            encoded = entries.encode_header(REF_DELTA, entry.delta_bytes) + base + stream
            yield Entry(
                oid,
                kinds_byte(entry.object_type, rank),
                base=None,
                delta_bytes=0,
                source=encoded,
                start=0,
                end=len(encoded),
            )


def _page_dropper(data: Buffer, alive: Callable[[], None]) -> Callable[[int], None]:
    """Make the `worked` callback, which now and then drops the pack's mapped pages and calls `alive`.

    Mapped pages count as the process's memory until it lets them go.
    """
    bytes_since_drop = 0

    def worked(size: int) -> None:
        nonlocal bytes_since_drop
        bytes_since_drop += size
        if bytes_since_drop >= _RESIDENT_BYTES_MAX:
            bytes_since_drop = 0
            if isinstance(data, mmap.mmap):
                data.madvise(mmap.MADV_DONTNEED)
            alive()

    return worked
