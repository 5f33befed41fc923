"""The check stage: inflate, resolve and name a pack's objects, and find the links that leave it.

The rules are the same wherever that is done, so size cannot change the verdict. A tiny pack is checked on
the event loop, a small one in a thread, and any other from a file, by a helper process. In memory the
compiled checker tries first; whatever it does not accept goes to the Python one.
"""

import math
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from ravenna.git.entries import TooLarge
from ravenna.git.hashes import ObjectFormat
from ravenna.git.receive import Command
from ravenna.git.unpack import MissingBase, ReadBudget
from ravenna.limits import KIB
from ravenna.packs import large, stored
from ravenna.packs.bases import Bases
from ravenna.packs.check import FindBase, PackContents, check_in_python
from ravenna.packs.compiled import Accept
from ravenna.packs.helper import Helpers
from ravenna.packs.known import KnownObjects
from ravenna.packs.local import Sources
from ravenna.packs.ranks import Base
from ravenna.packs.reader import ObjectReader
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.checked import CheckedPack, from_contents
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime

_INLINE_DEFLATED_BYTES_MAX = 64 * KIB


class _BaseFinder:
    """The bases of one pack. A checker cannot wait, so it is told "not here", and is run again once the
    bases that it missed have been loaded."""

    def __init__(self, cache: Bases) -> None:
        self.missed: list[bytes] = []
        self._cache = cache
        self._loaded: dict[bytes, Base | None] = {}  # None for one that is not stored

    def on_loop(self, oid: bytes) -> Base | None:
        return self._cache[oid] or self.in_thread(oid)

    def in_thread(self, oid: bytes) -> Base | None:
        """The cache belongs to the event loop, so this sees only what `load_missed` has found."""
        if oid not in self._loaded:
            self.missed.append(oid)
        return self._loaded.get(oid)

    async def load_missed(self, reader: ObjectReader, bytes_max: int) -> None:
        """Raises `TooLarge`."""
        bytes_left = bytes_max

        async def load(oid: bytes) -> None:
            nonlocal bytes_left
            base = self._cache[oid] or await reader.base(oid)
            self._loaded[oid] = base
            if base:
                self._cache.add_read(oid, base)
                bytes_left -= len(base.content)
                if bytes_left < 0:
                    raise TooLarge

        missed, self.missed = self.missed, []
        await reader.for_each(dict.fromkeys(missed), load)


class Checker:
    """Checks the packs of all of a replica's writes."""

    def __init__(self, compiled: Accept | None, helpers: Helpers, runtime: Runtime) -> None:
        limits = runtime.limits
        self._compiled = compiled
        self._helpers = helpers
        self._runtime = runtime
        self._limits = limits
        self._loop_budget = ReadBudget(
            limits.check.inline_objects_max, limits.check.inline_inflated_bytes_max
        )
        self._thread_budget = ReadBudget(
            limits.check.memory_objects_max, limits.check.memory_inflated_bytes_max
        )

    def check_at_once(self, request: WriteRequest, known: KnownObjects) -> CheckedPack | None:
        """The usual case: a tiny, ordinary pack whose bases are all cached. None for any other."""
        pack = request.pack
        if not (isinstance(pack, bytes) and len(pack) <= self._limits.check.inline_pack_bytes_max):
            return None
        contents = self._accept(pack, request.format, self._loop_budget, known.bases.__getitem__)
        if not contents:
            return None
        checked = from_contents(
            contents, request.commands, known.scope, self._limits, _INLINE_DEFLATED_BYTES_MAX
        )
        if checked:
            self._runtime.metrics.checked_compiled.inc()
        return checked

    async def check_in_memory(
        self, request: WriteRequest, repository: Repository, known: KnownObjects
    ) -> CheckedPack | None:
        """None if the pack turns out to be too much work for the serving process."""
        pack = request.pack
        assert isinstance(pack, bytes)
        limits = self._limits
        finder = _BaseFinder(known.bases)
        contents = None
        if len(pack) <= limits.check.inline_pack_bytes_max:
            with suppress(TooLarge):
                contents = await self._check_on_loop(pack, request.format, finder, repository)
        if not contents and len(pack) <= limits.check.memory_pack_bytes_max:
            with suppress(TooLarge):
                contents = await self._check_in_thread(pack, request.format, finder, repository)
        if not contents:
            return None
        rank = partial(from_contents, contents, request.commands, known.scope, limits)
        return rank(_INLINE_DEFLATED_BYTES_MAX) or await self._runtime.threads.run(rank, math.inf)

    async def check_file(
        self, incoming: Path, commands: Sequence[Command], repository: Repository, finds_pointers: bool
    ) -> CheckedPack:
        """The pack to store is written beside the incoming one."""
        scope = repository.known.scope
        stem = str(incoming.with_name(self._runtime.new_id()))
        async with AsyncExitStack() as pins:

            async def locate(oids: list[bytes]) -> Sources:
                return await pins.enter_async_context(repository.objects.readable(oids))

            arguments = (str(incoming), stem, repository.format.name, commands, self._limits, finds_pointers)
            checked = await self._helpers.run(large.check_file, arguments, locate)
        self._runtime.metrics.checked_in_python.inc()
        description = pb.Pack.FromString(checked.description)
        file = stored.on_disk(stem, description) if description.objects else None
        relied_on = scope if checked.has_bases else None
        return CheckedPack(
            checked.findings,
            file=file,
            scope=relied_on,
            large_blobs=checked.large_blobs,
            lfs_oids=checked.lfs_oids,
        )

    async def _check_on_loop(
        self, pack: bytes, format: ObjectFormat, finder: _BaseFinder, repository: Repository
    ) -> PackContents:
        while not (contents := self._try(pack, format, self._loop_budget, finder, finder.on_loop)):
            await self._load(finder, repository)
        return contents

    async def _check_in_thread(
        self, pack: bytes, format: ObjectFormat, finder: _BaseFinder, repository: Repository
    ) -> PackContents:
        arguments = pack, format, self._thread_budget, finder, finder.in_thread
        while True:
            await self._load(finder, repository)
            if contents := await self._runtime.threads.run(self._try, *arguments):
                return contents

    async def _load(self, finder: _BaseFinder, repository: Repository) -> None:
        limits = self._limits
        reader = ObjectReader(
            repository.locator,
            ReadBudget(limits.check.memory_objects_max, limits.fetch.read_inflated_bytes_max),
        )
        await finder.load_missed(reader, limits.check.memory_inflated_bytes_max)

    def _accept(
        self, pack: bytes, format: ObjectFormat, budget: ReadBudget, find_base: FindBase
    ) -> PackContents | None:
        """What the compiled checker finds. None leaves the pack to the reference, which words refusals."""
        accepted = self._compiled and self._compiled(pack, format.oid_bytes, find_base, *budget)
        if not accepted:
            return None
        contents = PackContents(*accepted)
        return (
            contents
            if sum(map(len, contents.outside.values())) <= self._limits.push.outside_links_max
            else None
        )

    def _try(
        self, pack: bytes, format: ObjectFormat, budget: ReadBudget, finder: _BaseFinder, find_base: FindBase
    ) -> PackContents | None:
        """None if the finder has bases to load first. Raises `TooLarge` past the budget."""
        metrics = self._runtime.metrics
        if contents := self._accept(pack, format, budget, find_base):
            metrics.checked_compiled.inc()
            return contents
        if finder.missed:
            return None
        try:
            contents = check_in_python(pack, format, self._limits, budget, find_base)
        except MissingBase:
            if finder.missed:
                return None
            raise
        metrics.checked_in_python.inc()
        return contents
