"""Take in a push's pack and have it examined: on the event loop if it is tiny, in a thread if it is
small, and otherwise from a file, by a helper process."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cache
from typing import NamedTuple

from ravenna.errors import LimitExceeded, disk_errors
from ravenna.git.entries import Entry, TooLarge
from ravenna.git.receive import Command
from ravenna.git.unpack import Budget, object_count
from ravenna.limits import MIB, size_text
from ravenna.packs import large, local, stored
from ravenna.packs.examine import Examination, Findings, no_pack
from ravenna.packs.local import PACK, Source
from ravenna.packs.stored import NewPack
from ravenna.proto import records_pb2 as pb
from ravenna.replica.interface import Body
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository

_WRITE_BYTES = 1 * MIB


class Examined(NamedTuple):
    findings: Findings
    objects: list[Entry] | NewPack
    size_bytes: int
    content: Callable[[bytes, int], bytes] | None = None  # of an object in a list, if it is under a size


def nothing() -> Examined:
    return Examined(no_pack(), [], 0)


async def examine_in_memory(
    data: bytes, repository: Repository, commands: Sequence[Command], parts: Parts
) -> Examined | None:
    """None if the pack turns out to be too much work for the serving process."""
    limits, format, threads = parts.runtime.limits, repository.format, parts.runtime.threads
    budget = Budget(limits.memory_objects_max, limits.memory_inflated_bytes_max)
    if len(data) <= limits.inline_pack_bytes_max:
        try:
            inline = Budget(limits.inline_objects_max, limits.inline_inflated_bytes_max)
            examination = Examination(data, format, limits, inline)
        except TooLarge:
            examination = None
        if examination and examination.is_quick_to_finish:
            findings, unpacker = examination.finish(commands, None), examination.unpacker
            return Examined(findings, list(unpacker.entries()), len(data), unpacker.content)

    def finish(examination: Examination, places: dict[bytes, Source]) -> Examined:
        @cache
        def read_base(oid: bytes) -> tuple[int, bytes] | None:
            return local.read(places[oid], oid, format, budget.inflated_bytes) if oid in places else None

        findings, entries = examination.finish(commands, read_base), list(examination.unpacker.entries())
        size_bytes = sum(entry.end - entry.start for entry in entries)
        return Examined(findings, entries, size_bytes, examination.unpacker.content)

    try:
        examination = await threads.run(Examination, data, format, limits, budget)
        async with repository.objects.readable(examination.unpacker.missing_bases()) as places:
            with disk_errors("read its cache"):
                return await threads.run(finish, examination, places)
    except TooLarge:
        return None


@asynccontextmanager
async def examined_at_hand(
    data: bytes, repository: Repository, commands: Sequence[Command], parts: Parts
) -> AsyncIterator[Examined]:
    """A pack that the server has made itself."""
    small = len(data) <= parts.runtime.limits.memory_pack_bytes_max
    if examined := small and await examine_in_memory(data, repository, commands, parts):
        yield examined
        return
    with closing(Spool(parts)) as spool:
        await spool.append([data])
        yield await spool.examine(repository, commands)


class Spool:
    """A pack in a scratch folder. Whoever makes one must close it."""

    def __init__(self, parts: Parts) -> None:
        self._place = parts.spools.hold(1)
        self._parts = parts
        self._folder = parts.cache.scratch_path()
        self._stem = str(self._folder / "incoming")
        self._size_bytes = 0

    def close(self) -> None:
        self._place.release()
        self._parts.cache.remove_scratch(self._folder)

    async def fill(self, start: bytes, body: Body, check_size: Callable[[int], None]) -> None:
        limits = self._parts.runtime.limits
        object_count(start, limits)
        pieces, held = [start], len(start)
        while piece := await body.read():
            pieces.append(piece)
            held += len(piece)
            if self._size_bytes + held > limits.pack_bytes_max:
                raise LimitExceeded(f"the pack is over the size limit of {size_text(limits.pack_bytes_max)}")
            check_size(self._size_bytes + held)
            if held >= _WRITE_BYTES:
                await self.append(pieces)
                pieces, held = [], 0
        await self.append(pieces)

    async def examine(self, repository: Repository, commands: Sequence[Command]) -> Examined:
        async with AsyncExitStack() as pins:

            async def locate(oids: list[bytes]) -> dict[bytes, Source]:
                return await pins.enter_async_context(repository.objects.readable(oids))

            arguments = (self._stem, repository.format.name, commands, self._parts.runtime.limits)
            findings, serialised = await self._parts.helpers.run(large.examine_file, arguments, locate)
        description = pb.Pack.FromString(serialised)
        if not description.objects:
            return Examined(findings, [], 0)
        return Examined(findings, stored.on_disk(self._stem, description), description.pack_bytes)

    async def append(self, pieces: list[bytes]) -> None:
        def write() -> None:
            if not self._size_bytes:
                self._folder.mkdir(parents=True)
            with open(self._stem + PACK, "ab") as file:
                self._size_bytes += file.write(b"".join(pieces))

        with disk_errors("store the pack"):
            await self._parts.runtime.to_completion(write)
