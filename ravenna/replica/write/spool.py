"""A pack that is too large to check in memory, on its way to a file."""

from collections.abc import Callable, Sequence

from ravenna.concurrency.budget import Budget
from ravenna.errors import LimitExceeded, disk_errors
from ravenna.git.unpack import object_count
from ravenna.limits import MIB, size_text
from ravenna.packs.cache import PackCache
from ravenna.replica.interface import Body
from ravenna.runtime import Runtime

_WRITE_BYTES = 1 * MIB


class PackSpool:
    """An incoming pack in a scratch folder of its own. Whoever makes one must close it."""

    def __init__(self, spools: Budget, cache: PackCache, runtime: Runtime) -> None:
        self._place = spools.hold(1)
        self._cache = cache
        self._runtime = runtime
        self._size_bytes = 0
        self.path = cache.scratch_path() / "incoming.pack"

    def close(self) -> None:
        """Remove the folder, with whatever the check has written there."""
        self._place.release()
        self._cache.remove_scratch(self.path.parent)

    async def fill(self, start: bytes, body: Body, check_size: Callable[[int], None]) -> None:
        """Write what has been read of a push's pack, and then the rest of its body."""
        limits = self._runtime.limits
        object_count(start, limits)
        pieces = [start]
        held_bytes = len(start)
        while piece := await body.read():
            pieces.append(piece)
            held_bytes += len(piece)
            if self._size_bytes + held_bytes > limits.push.pack_bytes_max:
                raise LimitExceeded(
                    f"the pack is over the size limit of {size_text(limits.push.pack_bytes_max)}"
                )
            check_size(self._size_bytes + held_bytes)
            if held_bytes >= _WRITE_BYTES:
                await self.append(pieces)
                pieces = []
                held_bytes = 0
        await self.append(pieces)

    async def append(self, pieces: Sequence[bytes]) -> None:
        def write() -> None:
            if not self._size_bytes:
                self.path.parent.mkdir(parents=True)
            with self.path.open("ab") as file:
                self._size_bytes += file.write(b"".join(pieces))

        with disk_errors("store the pack"):
            await self._runtime.to_completion(write)
