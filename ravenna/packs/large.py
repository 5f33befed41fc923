"""Examine and index a pack that is on disk, in memory that does not grow with the size of its files."""

import mmap
import os
import zlib
from collections.abc import Callable, Generator, Sequence

from ravenna.errors import LimitExceeded
from ravenna.git import packfile, packindex
from ravenna.git.entries import CHUNK_BYTES, Buffer, TooLarge
from ravenna.git.hashes import FORMATS, ObjectFormat
from ravenna.git.packfile import Written
from ravenna.git.receive import Command
from ravenna.git.unpack import Unpacker
from ravenna.limits import MIB, Limits, size_text
from ravenna.packs import local, stored
from ravenna.packs.examine import Examination, Findings
from ravenna.packs.local import PACK, Source

_RESIDENT_BYTES_MAX = 32 * MIB

# It asks where the missing bases are, and gives the findings and the pack's serialised description.
Job = Generator[list[bytes], dict[bytes, Source], tuple[Findings, bytes]]


def examine_file(
    alive: Callable[[], None], stem: str, format_name: str, commands: Sequence[Command], limits: Limits
) -> Job:
    """Leaves a whole pack in place of the one at `stem`, with its index and kinds beside it."""
    format = FORMATS[format_name]
    with local.mapped(stem + PACK) as data:
        worked = _page_dropper(data, alive)
        examination = Examination(data, format, limits, worked=worked)
        missing = examination.unpacker.missing_bases()
        places = (yield missing) if missing else {}

        def read_base(oid: bytes) -> tuple[int, bytes] | None:
            try:
                return local.read(places[oid], oid, format, limits.delta_object_bytes_max)
            except KeyError:
                return None
            except TooLarge:
                limit = size_text(limits.delta_object_bytes_max)
                raise LimitExceeded(f"delta base {oid.hex()} is over the size limit of {limit}") from None

        findings = examination.finish(commands, read_base if missing else None)
        if examination.unpacker.pristine:
            written = _index(data, examination.unpacker, format, worked)
        else:
            written = _rewrite(stem + PACK, examination.unpacker, format, worked)
    description = stored.write_sidecars(stem, written)
    description.delta_searched = any(item.base for item in examination.unpacker.objects.values())
    return findings, description.SerializeToString()


def _index(data: Buffer, unpacker: Unpacker, format: ObjectFormat, worked: Callable[[int], None]) -> Written:
    crc = 0
    for at in range(0, len(data), CHUNK_BYTES):
        crc = zlib.crc32(data[at : at + CHUNK_BYTES], crc)
        worked(CHUNK_BYTES)
    return Written(len(data), crc, *packindex.encode(unpacker.rows(), data[-format.oid_bytes :], format))


def _rewrite(path: str, unpacker: Unpacker, format: ObjectFormat, worked: Callable[[int], None]) -> Written:
    with open(path + ".new", "wb") as file:
        count = len(unpacker.objects)
        written = packfile.write_pack(unpacker.entries(), count, format, lambda c: worked(file.write(c)))
    os.replace(path + ".new", path)
    return written


def _page_dropper(data: Buffer, alive: Callable[[], None]) -> Callable[[int], None]:
    """Mapped pages count as the process's memory until it lets them go."""
    since = 0

    def worked(size: int) -> None:
        nonlocal since
        if (since := since + size) >= _RESIDENT_BYTES_MAX:
            since = 0
            if isinstance(data, mmap.mmap):
                data.madvise(mmap.MADV_DONTNEED)
            alive()

    return worked
