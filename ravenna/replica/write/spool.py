"""Write a pushed pack that is too large to check in memory to a file."""

from collections.abc import Callable, Sequence

from ravenna.concurrency.budget import Budget
from ravenna.errors import LimitExceeded, disk_errors
from ravenna.git.unpack import object_count
from ravenna.packs.store.disk_cache import PackCache
from ravenna.replica.interface import Body
from ravenna.runtime import Runtime
from ravenna.units import MIB, size_text

_WRITE_BYTES = 1 * MIB  # This much is gathered for each write, since a write takes a thread.


class PackSpool:
    """An incoming pack, in a scratch directory of its own. Whoever makes one must close it.

    Making one raises if `spools`, the budget of large pushes in flight, is exhausted.
    """

    def __init__(self, spools: Budget, cache: PackCache, runtime: Runtime) -> None:
        self._reservation = spools.reserve(1)
        self._cache = cache
        self._runtime = runtime
        self._written_bytes = 0
        self.path = cache.scratch.new_path() / "incoming.pack"

    def close(self) -> None:
        """Remove the directory, with whatever the check stage has written there."""
        self._reservation.release()
        self._cache.scratch.remove(self.path.parent)

    async def fill(self, start: bytes, body: Body, check_size: Callable[[int], None]) -> None:
        """Write what has been read of a push's pack, and then the rest of its body.

        `check_size` is given the size so far after each piece, and raises to refuse the pack.
        """
        limits = self._runtime.limits
        pack_bytes_max = limits.push.pack_bytes_max
        object_count(start, limits)  # It refuses a bad header or too many objects, before the rest is read.
        pieces = [start]
        pending_bytes = len(start)
        while piece := await body.read():
            pieces.append(piece)
            pending_bytes += len(piece)
            size_bytes = self._written_bytes + pending_bytes
            if size_bytes > pack_bytes_max:
                raise LimitExceeded(f"the pack is over the size limit of {size_text(pack_bytes_max)}")
            check_size(size_bytes)
            if pending_bytes >= _WRITE_BYTES:
                await self.append(pieces)
                pieces = []
                pending_bytes = 0
        await self.append(pieces)

    async def append(self, pieces: Sequence[bytes]) -> None:
        """Add bytes to the end of the file. The first call creates it."""

        def write() -> None:
            if not self._written_bytes:
                self.path.parent.mkdir(parents=True)
            with self.path.open("ab") as file:
                self._written_bytes += file.write(b"".join(pieces))

        with disk_errors("store the pack"):
            await self._runtime.run_to_completion(write)
