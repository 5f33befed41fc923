"""The check stage: inflate, resolve and hash a pack's objects, and find the links that leave it.

This does the job of `git index-pack --strict`. The rules are in `packs/check/checker.py`, and this module
chooses where they run. They are the same everywhere, so size cannot change the verdict. A tiny pack is
checked on the event loop, a small one in a thread, and any other from a file, by a helper process. In memory
the compiled checker tries first; whatever it does not accept goes to the Python one.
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
from ravenna.packs.check import large
from ravenna.packs.check.bases import CachedBases
from ravenna.packs.check.checker import FindBase, PackContents, check_in_python
from ravenna.packs.check.compiled import Accept
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.helper import Helpers
from ravenna.packs.ranks import RankedObject
from ravenna.packs.read.local import ObjectSources
from ravenna.packs.read.reader import ObjectReader
from ravenna.packs.store import stored
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.checked import CheckedPack, from_contents
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime
from ravenna.units import KIB

# The most that is compressed on the event loop, of deltas that must be stored whole.
_INLINE_DEFLATED_BYTES_MAX = 64 * KIB


class _BaseFinder:
    """Supplies a checker with the stored objects on which one thin pack's deltas rest.

    A checker cannot await. So it is told that a base is not here, and is run again once the bases that it
    missed have been loaded.
    """

    def __init__(self, cache: CachedBases) -> None:
        self.missed: list[bytes] = []
        self._cache = cache
        self._loaded: dict[bytes, RankedObject | None] = {}  # None for one that is not stored

    def find_cached_or_loaded(self, oid: bytes) -> RankedObject | None:
        """Find a base for a checker on the event loop."""
        cached = self._cache[oid]
        if cached:
            return cached
        return self.find_loaded(oid)

    def find_loaded(self, oid: bytes) -> RankedObject | None:
        """Find a base for a checker in a thread, which may not touch the event loop's cache."""
        if oid not in self._loaded:
            self.missed.append(oid)
        return self._loaded.get(oid)

    async def load_missed(self, reader: ObjectReader, bytes_max: int) -> None:
        """Load the bases that a checker has missed. Raises `TooLarge` if they come to over `bytes_max`."""
        bytes_left = bytes_max

        async def load(oid: bytes) -> None:
            nonlocal bytes_left
            base = self._cache[oid]
            if not base:
                base = await reader.base(oid)
            self._loaded[oid] = base
            if base:
                self._cache.add_read(oid, base)
                bytes_left -= len(base.content)
                if bytes_left < 0:
                    raise TooLarge

        distinct_oids = dict.fromkeys(self.missed)
        self.missed = []
        await reader.for_each(distinct_oids, load)


class Checker:
    """Checks the packs of all of a replica's writes. Its methods go from the cheapest to the most general."""

    def __init__(self, compiled: Accept | None, helpers: Helpers, runtime: Runtime) -> None:
        self._compiled = compiled  # None if the extension is not installed
        self._helpers = helpers
        self._runtime = runtime
        self._limits = runtime.limits
        limits = runtime.limits.check
        self._loop_budget = ReadBudget(limits.inline_objects_max, limits.inline_inflated_bytes_max)
        self._thread_budget = ReadBudget(limits.memory_objects_max, limits.memory_inflated_bytes_max)

    def check_without_waiting(self, request: WriteRequest, known: KnownObjects) -> CheckedPack | None:
        """Check the usual pack: tiny, ordinary, and with all its bases cached. None for any other."""
        pack = request.pack
        if not (isinstance(pack, bytes) and len(pack) <= self._limits.check.inline_pack_bytes_max):
            return None
        contents = self._run_compiled(pack, request.format, self._loop_budget, known.bases.__getitem__)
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
        """Check a pack on the event loop or in a thread, and read its bases as they are needed.

        Raises if the pack is bad. Returns None if it turns out to be too much work for the serving process.
        """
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

        build = partial(from_contents, contents, request.commands, known.scope, limits)
        checked = build(_INLINE_DEFLATED_BYTES_MAX)
        if not checked:  # It has too much to compress on the event loop.
            checked = await self._runtime.threads.run(build, math.inf)
        return checked

    async def check_file(
        self, incoming: Path, commands: Sequence[Command], repository: Repository, finds_lfs_pointers: bool
    ) -> CheckedPack:
        """Check a pack in a file, in a helper process. The pack to store is written beside that file."""
        # This comes before any await, so that it is no newer than the bases read.
        scope = repository.known_objects.scope
        stem = str(incoming.with_name(self._runtime.new_id()))
        async with AsyncExitStack() as pins:

            async def locate_bases(oids: list[bytes]) -> ObjectSources:
                """Make stored objects readable by the helper, until it has ended."""
                return await pins.enter_async_context(repository.objects.readable(oids))

            format_name = repository.format.name
            arguments = (str(incoming), stem, format_name, commands, self._limits, finds_lfs_pointers)
            result = await self._helpers.run(large.check_file, arguments, locate_bases)
        self._runtime.metrics.checked_in_python.inc()
        description = pb.Pack.FromString(result.description)
        return CheckedPack(
            result.summary,
            file=stored.on_disk(stem, description) if description.objects else None,
            bases=result.bases,
            scope=scope if result.bases else None,
            large_blobs=result.large_blobs,
            lfs_oids=result.lfs_oids,
        )

    async def _check_on_loop(
        self, pack: bytes, format: ObjectFormat, finder: _BaseFinder, repository: Repository
    ) -> PackContents:
        while True:
            contents = self._check_once(pack, format, self._loop_budget, finder, finder.find_cached_or_loaded)
            if contents:
                return contents
            await self._load_bases(finder, repository)

    async def _check_in_thread(
        self, pack: bytes, format: ObjectFormat, finder: _BaseFinder, repository: Repository
    ) -> PackContents:
        while True:
            await self._load_bases(finder, repository)  # A try on the event loop may have missed some.
            contents = await self._runtime.threads.run(
                self._check_once, pack, format, self._thread_budget, finder, finder.find_loaded
            )
            if contents:
                return contents

    async def _load_bases(self, finder: _BaseFinder, repository: Repository) -> None:
        limits = self._limits
        budget = ReadBudget(limits.check.memory_objects_max, limits.fetch.read_inflated_bytes_max)
        reader = ObjectReader(repository.locator, budget)
        await finder.load_missed(reader, limits.check.memory_inflated_bytes_max)

    def _check_once(
        self, pack: bytes, format: ObjectFormat, budget: ReadBudget, finder: _BaseFinder, find_base: FindBase
    ) -> PackContents | None:
        """Run the compiled checker, and then if need be the Python one.

        Returns None if the finder has bases to load first. Raises `TooLarge` past the budget.
        """
        metrics = self._runtime.metrics
        contents = self._run_compiled(pack, format, budget, find_base)
        if contents:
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

    def _run_compiled(
        self, pack: bytes, format: ObjectFormat, budget: ReadBudget, find_base: FindBase
    ) -> PackContents | None:
        """What the compiled checker finds. None leaves the pack to the Python one, which words refusals."""
        if not self._compiled:
            return None
        accepted = self._compiled(pack, format.oid_bytes, find_base, *budget)
        if not accepted:
            return None
        contents = PackContents(*accepted)
        outside_links = sum(map(len, contents.outside.values()))
        if outside_links > self._limits.push.outside_links_max:
            return None
        return contents
