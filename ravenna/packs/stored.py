"""A pack as one blob: the Git pack, then its index, then the kind of each object."""

import logging
import zlib
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobStore
from ravenna.errors import RavennaError
from ravenna.git.packfile import Written
from ravenna.packs.local import INDEX, KINDS, PACK
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import repository_folder
from ravenna.refcas.state import pack_name
from ravenna.runtime import Runtime

log = logging.getLogger(__name__)


class Extent(NamedTuple):
    start: int
    length: int
    crc32: int


class NewPack(NamedTuple):
    """A pack that is not stored yet. Its description has no name."""

    description: pb.Pack
    parts: dict[str, bytes | Path]  # by suffix, in the blob's order


def pack_key(repository_id: str, name: str) -> str:
    return f"{repository_folder(repository_id)}/packs/{name}.pack"


def extent(pack: pb.Pack, part: str) -> Extent:
    if part == PACK:
        return Extent(0, pack.pack_bytes, pack.pack_crc32)
    if part == INDEX:
        return Extent(pack.pack_bytes, pack.index_bytes, pack.index_crc32)
    return Extent(pack.pack_bytes + pack.index_bytes, pack.objects, pack.kinds_crc32)


def stored_bytes(pack: pb.Pack) -> int:
    return pack.pack_bytes + pack.index_bytes + pack.objects


def describe(written: Written) -> pb.Pack:
    return pb.Pack(
        objects=len(written.kinds),
        pack_bytes=written.pack_bytes,
        index_bytes=len(written.idx),
        pack_crc32=written.pack_crc32,
        index_crc32=zlib.crc32(written.idx),
        kinds_crc32=zlib.crc32(written.kinds),
    )


def in_memory(data: bytes, written: Written) -> NewPack:
    return NewPack(describe(written), {PACK: data, INDEX: written.idx, KINDS: written.kinds})


def write_sidecars(stem: str, written: Written) -> pb.Pack:
    """Put the index and the kinds beside a pack file. Blocks."""
    Path(stem + INDEX).write_bytes(written.idx)
    Path(stem + KINDS).write_bytes(written.kinds)
    return describe(written)


def on_disk(stem: str, description: pb.Pack) -> NewPack:
    return NewPack(description, {part: Path(stem + part) for part in (PACK, INDEX, KINDS)})


class PackStore:
    def __init__(self, blobs: BlobStore, runtime: Runtime) -> None:
        self._blobs = blobs
        self._runtime = runtime

    async def upload(self, repository_id: str, epoch: int, new: NewPack) -> pb.Pack:
        """Store a pack under a new name, which the caller may then list under one Commit id."""
        pack = pb.Pack(name=pack_name(epoch, self._runtime.new_id()), created_ms=self._runtime.now_ms())
        pack.MergeFrom(new.description)
        try:
            await self._blobs.upload(pack_key(repository_id, pack.name), list(new.parts.values()))
        except RavennaError:
            await self.abandon(repository_id, pack)
            raise
        self._runtime.metrics.packs_uploaded.inc()
        self._runtime.metrics.uploaded_bytes.inc(stored_bytes(pack))
        return pack

    async def abandon(self, repository_id: str, pack: pb.Pack) -> None:
        """For its uploader to call, once it is certain that the pack was not and will not be listed."""
        try:
            await self._blobs.delete(pack_key(repository_id, pack.name))
        except RavennaError as error:
            log.warning("an unlisted pack stays in the store", extra={"pack": pack.name, "cause": str(error)})

    async def download(self, repository_id: str, pack: pb.Pack, part: str, target: Path) -> None:
        start, length, _ = extent(pack, part)
        await self._blobs.download(pack_key(repository_id, pack.name), target, start, length)
        self._runtime.metrics.downloaded_bytes.inc(length)
