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
from ravenna.packs.check.checker import FindBase, PackContents, check_in_python
from ravenna.packs.check.compiled import Accept
from ravenna.packs.check.known import KnownObjects
from ravenna.packs.helper import Helpers
from ravenna.packs.read.local import ObjectSources
from ravenna.packs.store import stored
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.base_finder import BaseFinder
from ravenna.replica.write.checked import CheckedPack, from_contents
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime
from ravenna.units import KIB

# The most that is compressed on the event loop, of deltas that must be stored whole.
_INLINE_DEFLATED_BYTES_MAX = 64 * KIB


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

    def check_without_waiting(
        self, request: WriteRequest, known: KnownObjects, finder: BaseFinder
    ) -> CheckedPack | None:
        """Check the usual pack: tiny, ordinary, and with bases that need no wait. None for any other."""
        pack = request.pack
        if not (isinstance(pack, bytes) and len(pack) <= self._limits.check.inline_pack_bytes_max):
            return None
        contents = self._run_compiled(pack, request.format, self._loop_budget, finder.find_on_loop)
        if not contents:
            return None
        checked = from_contents(
            contents, request.commands, known.scope, self._limits, _INLINE_DEFLATED_BYTES_MAX
        )
        if checked:
            self._runtime.metrics.checked_compiled.inc()
        return checked

    async def check_in_memory(
        self, request: WriteRequest, known: KnownObjects, finder: BaseFinder
    ) -> CheckedPack | None:
        """Check a pack on the event loop or in a thread, and read its bases as they are needed.

        Raises if the pack is bad. Returns None if it turns out to be too much work for the serving process.
        """
        pack = request.pack
        assert isinstance(pack, bytes)
        limits = self._limits
        contents = None
        if len(pack) <= limits.check.inline_pack_bytes_max:
            with suppress(TooLarge):
                contents = await self._check_on_loop(pack, request.format, finder)
        if not contents and len(pack) <= limits.check.memory_pack_bytes_max:
            with suppress(TooLarge):
                contents = await self._check_in_thread(pack, request.format, finder)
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

    async def _check_on_loop(self, pack: bytes, format: ObjectFormat, finder: BaseFinder) -> PackContents:
        while True:
            if finder.missed:
                await finder.load_missed()
            contents = self._check_once(pack, format, self._loop_budget, finder, finder.find_on_loop)
            if contents:
                return contents

    async def _check_in_thread(self, pack: bytes, format: ObjectFormat, finder: BaseFinder) -> PackContents:
        while True:
            await finder.load_missed()  # A try on the event loop may have missed some.
            contents = await self._runtime.threads.run(
                self._check_once, pack, format, self._thread_budget, finder, finder.find_loaded
            )
            if contents:
                return contents

    def _check_once(
        self, pack: bytes, format: ObjectFormat, budget: ReadBudget, finder: BaseFinder, find_base: FindBase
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
