"""Read the objects of a large push, which are in a file that is checked and not yet stored."""

from typing import NamedTuple

from ravenna.git import entries
from ravenna.git.entries import TooLarge
from ravenna.packs.read.local import PACK, LocalPack, PackSet
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class _Chain(NamedTuple):
    """What the file has of one object. Its deltas may lead out of the file, to a stored base."""

    deltas: list[bytes]  # the last to apply comes first
    content: bytes  # of the base, if that is in the file
    stored_base: bytes  # or else its oid


class GraphWithFile(ObjectGraph):
    """A repository's objects, with those of a pack on disk on top. `pack_set` holds just that pack."""

    def __init__(self, repository: Repository, runtime: Runtime, pack: LocalPack, pack_set: PackSet) -> None:
        super().__init__(repository, runtime)
        self._pack = pack
        self._pack_set = pack_set
        self._bytes_max = runtime.limits.fetch.read_object_bytes_max

    async def object_type(self, oid: bytes) -> int:
        """Return an object's type, or zero if there is no such object."""
        copy = await self._runtime.run_to_completion(self._pack_set.find, oid)
        return copy.object_type if copy else await super().object_type(oid)

    async def size(self, oid: bytes) -> int:
        """Return the size of an object's content. Raises `TooLarge` if it cannot be read in process."""
        return len(await self.read(oid))

    async def read(self, oid: bytes) -> bytes:
        """Return an object's content. It counts against the reader's budget, as a stored one does."""
        meter = self.reader.meter
        # To completion, since the file is unmapped as soon as the check has ended.
        chain = await self._runtime.run_to_completion(self._read_chain, oid)
        if chain.stored_base:
            content = await super().read(chain.stored_base)
        else:
            content = chain.content
            meter.count_object()
            meter.spend(len(content))
        for delta in reversed(chain.deltas):
            _, result_bytes, _ = entries.delta_sizes(delta)
            meter.spend(result_bytes)
            content = bytes(await meter.run(result_bytes + len(delta), entries.apply_delta, content, delta))
        return content

    def _read_chain(self, oid: bytes) -> _Chain:
        """Follow an object's deltas until one rests on something that needs no stored base. It blocks."""
        deltas = []
        bytes_left = self._bytes_max
        copy = self._pack_set.find(oid)
        while copy and copy.rank:
            with self._pack.open(PACK) as data:
                _, size_bytes, _, start = entries.read_header(data, copy.offset, self.format.oid_bytes)
                bytes_left -= size_bytes
                if bytes_left < 0:
                    raise TooLarge
                delta, _ = entries.inflate(data, start, size_bytes)
            deltas.append(delta)
            oid, copy = self._pack_set.base_of(copy)
        if not copy:
            return _Chain(deltas, b"", stored_base=oid)
        _, content = self._pack_set.read(oid, self._bytes_max)
        return _Chain(deltas, content, stored_base=b"")
