"""A pack as one blob: the Git pack, then its index, then each object's kinds byte."""

import logging
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, TypeVar

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, RavennaError, Unavailable, disk_errors
from ravenna.git.packfile import WrittenPack
from ravenna.limits import MIB, Limits
from ravenna.packs.local import INDEX, KINDS, PACK, LocalPack
from ravenna.packs.ranks import is_thin
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import repository_folder
from ravenna.refcas.follower import Follower
from ravenna.refcas.state import State, pack_name
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)

T = TypeVar("T")

PARTS = (PACK, INDEX, KINDS)
PACKS, ACCELERATORS, RESPONSES = "packs", "accelerators", "responses"

_OBJECT_WEIGHT_BYTES = 256
_CHECK_BYTES = 8 * MIB
_FIRST_SEARCH_PACKS = 4
_SEARCH_PACKS_MAX = 256


class DamagedPack(DataLoss):
    """A blob is missing or corrupt. That is no loss if it has been unlisted meanwhile."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class Piece(NamedTuple):
    """A range of a blob that becomes one file."""

    key: str
    name: str  # as the manifest has it
    suffix: str
    start: int
    length: int
    crc32: int

    def matches(self, chunks: Iterable[bytes]) -> bool:
        return checksum(chunks) == (self.length, self.crc32)

    def corrupt(self) -> DamagedPack:
        return DamagedPack(
            f"{self.key} is corrupt in the blob store: its {self.suffix} part fails its checksum", self.name
        )


class NewPack(NamedTuple):
    """A pack that is not stored yet. Its description has no name."""

    description: pb.Pack
    parts: dict[str, bytes | Path]  # by suffix, in the blob's order


def pack_key(repository_id: str, name: str) -> str:
    return f"{repository_folder(repository_id)}/{PACKS}/{name}{PACK}"


def responses_folder(repository_id: str) -> str:
    return f"{repository_folder(repository_id)}/{RESPONSES}"


def accelerators_key(repository_id: str, name: str) -> str:
    return f"{repository_folder(repository_id)}/{ACCELERATORS}/{name}"


def piece(repository_id: str, pack: pb.Pack, part: str) -> Piece:
    key = pack_key(repository_id, pack.name)
    if part == PACK:
        return Piece(key, pack.name, part, 0, pack.pack_bytes, pack.pack_crc32)
    if part == INDEX:
        return Piece(key, pack.name, part, pack.pack_bytes, pack.index_bytes, pack.index_crc32)
    return Piece(key, pack.name, part, pack.pack_bytes + pack.index_bytes, pack.objects, pack.kinds_crc32)


def accelerator_pieces(repository_id: str, accelerators: pb.Accelerators) -> dict[str, Piece]:
    """By their paths inside a repository's objects/."""
    key, start, pieces = accelerators_key(repository_id, accelerators.name), 0, {}
    for number, file in enumerate(accelerators.files):
        pieces[file.path] = Piece(key, accelerators.name, f".{number}", start, file.bytes, file.crc32)
        start += file.bytes
    return pieces


def weight(pack: pb.Pack) -> int:
    """What merging it costs, in bytes. Each object counts for a least amount, since each takes memory."""
    return max(pack.pack_bytes, pack.objects * _OBJECT_WEIGHT_BYTES)


def may_be_merged(pack: pb.Pack, limits: Limits) -> bool:
    return pack.status == pb.Pack.ACTIVE and weight(pack) < limits.merge.pack_size_limit_bytes


def tier(pack: pb.Pack, limits: Limits) -> int:
    return next(
        n for n in count() if weight(pack) < limits.merge.tier_bytes_min * limits.merge.tier_growth**n
    )


def checksum(chunks: Iterable[bytes]) -> tuple[int, int]:
    """Their size and their CRC-32."""
    size = crc = 0
    for chunk in chunks:
        size, crc = size + len(chunk), zlib.crc32(chunk, crc)
    return size, crc


def file_chunks(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(MIB):
            yield chunk


def stored_bytes(pack: pb.Pack) -> int:
    return pack.pack_bytes + pack.index_bytes + pack.objects


def describe(written: WrittenPack) -> pb.Pack:
    return pb.Pack(
        objects=len(written.kinds),
        pack_bytes=written.pack_bytes,
        index_bytes=len(written.idx),
        pack_crc32=written.pack_crc32,
        index_crc32=zlib.crc32(written.idx),
        kinds_crc32=zlib.crc32(written.kinds),
        thin=is_thin(written.kinds),
    )


def in_memory(data: bytes, written: WrittenPack) -> NewPack:
    return NewPack(describe(written), {PACK: data, INDEX: written.idx, KINDS: written.kinds})


def write_sidecars(stem: str, written: WrittenPack) -> pb.Pack:
    """Put the index and the kinds beside a pack file. Blocks."""
    Path(stem + INDEX).write_bytes(written.idx)
    Path(stem + KINDS).write_bytes(written.kinds)
    return describe(written)


def on_disk(stem: str, description: pb.Pack) -> NewPack:
    return NewPack(description, {part: Path(stem + part) for part in PARTS})


def as_local(new: NewPack, name: str) -> LocalPack:
    """For a new pack that is on disk."""
    return LocalPack(name, str(new.parts[PACK]).removesuffix(PACK))


def search_batches(packs: Sequence[pb.Pack]) -> Iterator[list[pb.Pack]]:
    """Packs, given oldest first, in ever larger batches. What is sought is mostly either very new or in one
    of the largest, so a search can stop before it has downloaded every index."""
    largest = sorted(packs, key=lambda pack: -pack.objects)
    alternating = chain.from_iterable(zip(reversed(packs), largest, strict=True))
    ordered, at, step = list({pack.name: pack for pack in alternating}.values()), 0, _FIRST_SEARCH_PACKS
    while at < len(ordered):
        yield ordered[at : at + step]
        at, step = at + step, min(4 * step, _SEARCH_PACKS_MAX)


async def following_manifest(follower: Follower, runtime: Runtime, job: Callable[[], Awaitable[T]]) -> T:
    """Run a job that reads the listed packs, and again if one of them is replaced under it."""
    for _ in range(runtime.limits.refcas.fence_retries_max):
        try:
            return await job()
        except DamagedPack as damage:
            await follower.refresh()
            if damage.name in follower.state.packs:
                raise
    raise Unavailable("the repository's packs keep changing; try again")


class PackStore:
    def __init__(self, blobs: BlobStore, runtime: Runtime) -> None:
        self.blobs = blobs
        self._runtime = runtime

    async def upload(self, repository_id: str, epoch: int, new: NewPack) -> pb.Pack:
        """Store a pack under a new name, which the caller may then list under one Commit id."""
        pack = pb.Pack(name=pack_name(epoch, self._runtime.new_id()), created_ms=self._runtime.now_ms())
        pack.MergeFrom(new.description)
        pack.tier = tier(pack, self._runtime.limits)
        try:
            await self.blobs.upload(pack_key(repository_id, pack.name), list(new.parts.values()))
        except RavennaError:
            self._runtime.tasks.spawn(self.abandon(repository_id, pack))  # The store may be slow to fail.
            raise
        self._runtime.metrics.packs_uploaded.inc()
        self._runtime.metrics.uploaded_bytes.inc(stored_bytes(pack))
        return pack

    async def abandon(self, repository_id: str, pack: pb.Pack) -> None:
        """For its uploader to call, once it is certain that the pack was not and will not be listed."""
        try:
            await self.blobs.delete(pack_key(repository_id, pack.name))
        except RavennaError as error:
            log.warning("an unlisted pack stays in the store", extra={"pack": pack.name, "cause": str(error)})

    async def download(self, wanted: Piece, target: Path) -> None:
        """Raises `DamagedPack` unless the file is then as the manifest says."""
        with _missing_is_damage(wanted):
            await self.blobs.download(wanted.key, target, wanted.start, wanted.length)
        self._runtime.metrics.downloaded_bytes.inc(wanted.length)
        with disk_errors("read its cache"):
            if not await self._runtime.threads.run(wanted.matches, file_chunks(target)):
                raise wanted.corrupt()

    async def read_range(self, wanted: Piece, start: int, length: int) -> bytes:
        """A part of a piece, which cannot be checked here. Raises `DamagedPack`."""
        with _missing_is_damage(wanted):
            data = await self.blobs.get(wanted.key, wanted.start + start, length)
        self._runtime.metrics.downloaded_bytes.inc(len(data))
        self._runtime.metrics.range_reads.inc()
        if len(data) < length:
            raise wanted.corrupt()
        return data

    async def check(self, repository_id: str, pack: pb.Pack) -> None:
        """Read a pack back from the store. Raises `DamagedPack`."""
        if stored_bytes(pack) <= _CHECK_BYTES:
            await self.read(repository_id, pack)
            return
        for wanted in (piece(repository_id, pack, part) for part in PARTS):
            crc, end = 0, wanted.start + wanted.length
            for at in range(wanted.start, end, _CHECK_BYTES):
                with _missing_is_damage(wanted):
                    data = await self.blobs.get(wanted.key, at, min(_CHECK_BYTES, end - at))
                crc = await self._runtime.threads.run(zlib.crc32, data, crc)
            if crc != wanted.crc32:
                raise wanted.corrupt()

    async def read(self, repository_id: str, pack: pb.Pack, with_objects: bool = True) -> LocalPack:
        """A small pack, in memory. Raises `DamagedPack`."""
        pieces, parts = [piece(repository_id, pack, part) for part in PARTS[not with_objects :]], {}
        start = pieces[0].start
        with _missing_is_damage(pieces[0]):
            data = await self.blobs.get(pieces[0].key, start, stored_bytes(pack) - start)
        self._runtime.metrics.downloaded_bytes.inc(len(data))
        for wanted in pieces:
            parts[wanted.suffix] = data[wanted.start - start :][: wanted.length]
            if not wanted.matches([parts[wanted.suffix]]):
                raise wanted.corrupt()
        return LocalPack(pack.name, "", parts)


@contextmanager
def _missing_is_damage(wanted: Piece) -> Iterator[None]:
    try:
        yield
    except BlobMissing as error:
        raise DamagedPack(str(error), wanted.name) from None


def backlog(state: State, limits: Limits) -> int:
    """How many of the listed packs await merging."""
    return sum(may_be_merged(pack, limits) for pack in state.packs.values())
