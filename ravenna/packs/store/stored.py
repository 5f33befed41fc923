"""Packs in the blob store: their keys and descriptions, and uploading and downloading them.

A pack is one blob, so that storing it is one atomic write. Its *description*, the `pb.Pack` in the manifest,
gives each part's size and CRC-32, so that each can be read by range and checked:

    part     size           content
    PACK     pack_bytes     a Git pack with no object twice
    INDEX    index_bytes    its Git index
    KINDS    objects        a kinds byte for each object, in the index's order (see `ranks.py`)
"""

import logging
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss, RavennaError, Unavailable, disk_errors
from ravenna.git.packfile import WrittenPack
from ravenna.limits import Limits
from ravenna.packs.ranks import is_thin
from ravenna.packs.read.local import INDEX, KINDS, PACK, LocalPack
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import repository_prefix
from ravenna.refcas.follower import Follower
from ravenna.refcas.state import State, pack_name
from ravenna.runtime import Runtime
from ravenna.units import MIB

log = logging.getLogger(__name__)

T = TypeVar("T")

PARTS = (PACK, INDEX, KINDS)  # in the blob's order

# What follows repos/ID/ in a key.
PACKS = "packs"
ACCELERATORS = "accelerators"  # Git's multi-pack index, bitmaps and commit-graph
RESPONSES = "responses"

_OBJECT_WEIGHT_BYTES = 256
_CHECK_BYTES = 8 * MIB  # what `PackStore.check` reads at once

# The sizes of the batches of `search_batches`.
_FIRST_SEARCH_PACKS = 4
_SEARCH_GROWTH = 4
_SEARCH_PACKS_MAX = 256


class DamagedPack(DataLoss):
    """The blob of the pack `name` is missing or corrupt. That is no loss if it was unlisted meanwhile."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name
        self._is_reported = False

    def report(self, repository_id: str, runtime: Runtime) -> None:
        """Count and log this for the operator, once however often it is called.

        A blob that is only missing may have been replaced, so first make sure that it is still listed.
        """
        if not self._is_reported:
            self._is_reported = True
            runtime.metrics.damaged_packs.inc()
            log.error("a stored pack is damaged", extra={"repository_id": repository_id, "cause": str(self)})


class BlobPart(NamedTuple):
    """A range of a blob that becomes one file."""

    key: str
    name: str  # as the manifest has it
    suffix: str
    start: int
    length: int
    crc32: int

    def matches(self, chunks: Iterable[bytes]) -> bool:
        """Whether these chunks together have the part's length and checksum."""
        return checksum(chunks) == (self.length, self.crc32)

    def corrupt(self) -> DamagedPack:
        """The error to raise if the blob store's copy does not match."""
        return DamagedPack(
            f"{self.key} is corrupt in the blob store: its {self.suffix} part fails its checksum", self.name
        )


class NewPack(NamedTuple):
    """A pack that is not stored yet. Its description has no name."""

    description: pb.Pack
    parts: dict[str, bytes | Path]  # by suffix, in the blob's order


def pack_key(repository_id: str, name: str) -> str:
    """The key of a pack's blob."""
    return f"{repository_prefix(repository_id)}/{PACKS}/{name}{PACK}"


def responses_prefix(repository_id: str) -> str:
    """The prefix of the keys of a repository's cached responses."""
    return f"{repository_prefix(repository_id)}/{RESPONSES}"


def accelerators_key(repository_id: str, name: str) -> str:
    """The key of the blob that holds a set of accelerators, one file after another."""
    return f"{repository_prefix(repository_id)}/{ACCELERATORS}/{name}"


def blob_part(repository_id: str, pack: pb.Pack, part: str) -> BlobPart:
    """Where in a pack's blob one of its `PARTS` lies."""
    key = pack_key(repository_id, pack.name)
    if part == PACK:
        return BlobPart(key, pack.name, part, 0, pack.pack_bytes, pack.pack_crc32)
    if part == INDEX:
        return BlobPart(key, pack.name, part, pack.pack_bytes, pack.index_bytes, pack.index_crc32)
    return BlobPart(key, pack.name, part, pack.pack_bytes + pack.index_bytes, pack.objects, pack.kinds_crc32)


def accelerator_parts(repository_id: str, accelerators: pb.Accelerators) -> dict[str, BlobPart]:
    """Where each accelerator lies in their blob, by its path inside a repository's objects/."""
    key = accelerators_key(repository_id, accelerators.name)
    blob_parts = {}
    start = 0
    for number, file in enumerate(accelerators.files):
        blob_parts[file.path] = BlobPart(
            key, accelerators.name, suffix=f".{number}", start=start, length=file.bytes, crc32=file.crc32
        )
        start += file.bytes
    return blob_parts


def weight(pack: pb.Pack) -> int:
    """What merging a pack costs, in bytes. Each object takes memory, and so has a minimum cost."""
    return max(pack.pack_bytes, pack.objects * _OBJECT_WEIGHT_BYTES)


def may_be_merged(pack: pb.Pack, limits: Limits) -> bool:
    """Whether a pack is active, and is not yet so large that merges leave it alone."""
    return pack.status == pb.Pack.ACTIVE and weight(pack) < limits.merge.pack_size_limit_bytes


def tier(pack: pb.Pack, limits: Limits) -> int:
    """A pack's size class, from 0. Each tier's bound is `tier_growth` times the one before."""
    weight_bytes = weight(pack)
    number = 0
    while weight_bytes >= limits.merge.tier_bytes_min * limits.merge.tier_growth**number:
        number += 1
    return number


def checksum(chunks: Iterable[bytes]) -> tuple[int, int]:
    """The size and the CRC-32 of these chunks together."""
    size = crc = 0
    for chunk in chunks:
        size += len(chunk)
        crc = zlib.crc32(chunk, crc)
    return size, crc


def file_chunks(path: str | Path) -> Iterator[bytes]:
    """Read a file a chunk at a time. It is opened, and blocks, only once it is iterated."""
    with open(path, "rb") as file:
        while chunk := file.read(MIB):
            yield chunk


def stored_bytes(pack: pb.Pack) -> int:
    """The size of a pack's blob, with all three parts."""
    return pack.pack_bytes + pack.index_bytes + pack.objects


def describe(written: WrittenPack) -> pb.Pack:
    """The description of a pack that has just been written. `PackStore.upload` adds its name and tier."""
    return pb.Pack(
        objects=len(written.kinds),
        pack_bytes=written.pack_bytes,
        index_bytes=len(written.index_data),
        pack_crc32=written.pack_crc32,
        index_crc32=zlib.crc32(written.index_data),
        kinds_crc32=zlib.crc32(written.kinds),
        thin=is_thin(written.kinds),
    )


def in_memory(data: bytes, written: WrittenPack) -> NewPack:
    """A new pack whose parts are all in memory."""
    return NewPack(describe(written), {PACK: data, INDEX: written.index_data, KINDS: written.kinds})


def write_sidecars(stem: str, written: WrittenPack) -> pb.Pack:
    """Write the index and the kinds bytes beside a pack file, and return its description. Blocks."""
    Path(stem + INDEX).write_bytes(written.index_data)
    Path(stem + KINDS).write_bytes(written.kinds)
    return describe(written)


def on_disk(stem: str, description: pb.Pack) -> NewPack:
    """A new pack whose parts are the files at `stem`."""
    return NewPack(description, {part: Path(stem + part) for part in PARTS})


def as_local(new: NewPack, name: str) -> LocalPack:
    """Make a new pack readable under this name. It must be on disk."""
    return LocalPack(name, str(new.parts[PACK]).removesuffix(PACK))


def search_batches(packs: Sequence[pb.Pack]) -> Iterator[list[pb.Pack]]:
    """Order packs, given oldest first, for a search, and yield them in ever larger batches.

    What is sought is mostly either very new or in one of the largest packs, so the order alternates between
    those. A search can then stop before it has downloaded every index.
    """
    largest_first = sorted(packs, key=lambda pack: -pack.objects)
    alternating = chain.from_iterable(zip(reversed(packs), largest_first, strict=True))
    ordered = list({pack.name: pack for pack in alternating}.values())  # each where it first comes
    at = 0
    batch_size = _FIRST_SEARCH_PACKS
    while at < len(ordered):
        yield ordered[at : at + batch_size]
        at += batch_size
        batch_size = min(_SEARCH_GROWTH * batch_size, _SEARCH_PACKS_MAX)


async def retry_if_repacked(follower: Follower, runtime: Runtime, job: Callable[[], Awaitable[T]]) -> T:
    """Run a job that reads the listed packs, and again if one of them is replaced under it.

    Raises `DamagedPack` only for a pack that is still listed after a fresh read of the log, and `Unavailable`
    after too many tries.
    """
    for _ in range(runtime.limits.refcas.fence_retries_max):
        try:
            return await job()
        except DamagedPack as damage:
            await follower.refresh()
            if damage.name in follower.state.packs:
                damage.report(follower.id, runtime)
                raise
    raise Unavailable("the repository's packs keep changing; try again")


class PackStore:
    """Uploads packs to the blob store, and reads them back. It neither caches nor lists them."""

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
        """Delete an uploaded pack. A failure is only logged.

        Only its uploader may call this, once it is certain that the pack was not and will not be listed.
        """
        try:
            await self.blobs.delete(pack_key(repository_id, pack.name))
        except RavennaError as error:
            log.warning("an unlisted pack stays in the store", extra={"pack": pack.name, "cause": str(error)})

    async def download(self, wanted: BlobPart, target: Path) -> None:
        """Download a part to a file. Raises `DamagedPack` unless the file is then as the manifest says."""
        with _missing_is_damage(wanted):
            await self.blobs.download(wanted.key, target, wanted.start, wanted.length)
        self._runtime.metrics.downloaded_bytes.inc(wanted.length)
        with disk_errors("read its cache"):
            if not await self._runtime.threads.run(wanted.matches, file_chunks(target)):
                raise self.corrupt(wanted)

    async def read_range(self, wanted: BlobPart, start: int, length: int) -> bytes:
        """Read a range of a part, which cannot be checked here. Raises `DamagedPack` if it is short."""
        with _missing_is_damage(wanted):
            data = await self.blobs.get(wanted.key, wanted.start + start, length)
        self._runtime.metrics.downloaded_bytes.inc(len(data))
        self._runtime.metrics.range_reads.inc()
        if len(data) < length:
            raise self.corrupt(wanted)
        return data

    async def check(self, repository_id: str, pack: pb.Pack) -> None:
        """Read a pack back from the store, only to raise `DamagedPack` unless it is as described."""
        if stored_bytes(pack) <= _CHECK_BYTES:
            await self.read(repository_id, pack)
            return
        for part in PARTS:
            wanted = blob_part(repository_id, pack, part)
            end = wanted.start + wanted.length
            crc = 0
            for at in range(wanted.start, end, _CHECK_BYTES):
                with _missing_is_damage(wanted):
                    data = await self.blobs.get(wanted.key, at, min(_CHECK_BYTES, end - at))
                crc = await self._runtime.threads.run(zlib.crc32, data, crc)
            if crc != wanted.crc32:
                raise wanted.corrupt()

    async def read(self, repository_id: str, pack: pb.Pack, with_objects: bool = True) -> LocalPack:
        """Read a small pack into memory, with one request, and check it. Raises `DamagedPack`.

        Without `with_objects`, only its index and its kinds bytes are read.
        """
        suffixes = PARTS if with_objects else (INDEX, KINDS)
        blob_parts = [blob_part(repository_id, pack, part) for part in suffixes]
        first = blob_parts[0]
        with _missing_is_damage(first):
            data = await self.blobs.get(first.key, first.start, stored_bytes(pack) - first.start)
        self._runtime.metrics.downloaded_bytes.inc(len(data))
        parts = {}
        for wanted in blob_parts:
            at = wanted.start - first.start
            content = data[at : at + wanted.length]
            if not wanted.matches([content]):
                raise self.corrupt(wanted)
            parts[wanted.suffix] = content
        return LocalPack(pack.name, stem="", in_memory=parts)

    def corrupt(self, wanted: BlobPart) -> DamagedPack:
        """The error for a corrupt part. No race explains that, so a pack's is reported, whoever reads it."""
        damage = wanted.corrupt()
        if wanted.suffix in PARTS:  # Accelerators and responses can be made again.
            _, repository_id, *_ = wanted.key.split("/")
            damage.report(repository_id, self._runtime)
        return damage


@contextmanager
def _missing_is_damage(wanted: BlobPart) -> Iterator[None]:
    try:
        yield
    except BlobMissing as error:
        raise DamagedPack(str(error), wanted.name) from None


def merge_backlog(state: State, limits: Limits) -> int:
    """How many of the listed packs await merging."""
    return sum(may_be_merged(pack, limits) for pack in state.packs.values())
