"""The parse stage: read a push's commands and the start of its pack from the request's body."""

from collections.abc import Sequence

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.errors import InvalidArgument
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.receive import Capabilities, Command, PushParser, PushRequest, parse_usual_push
from ravenna.limits import KIB, Limits
from ravenna.replica.interface import Body

# Git opens its request once it has 1 MiB to send. With that much of commands, it then falls silent
# for as long as packing takes.
_LONG_COMMANDS_BYTES = 512 * KIB
_UNCOUNTED_BYTES = 16 * KIB  # The bound on requests is enough for pushes this small.


class PushReader:
    """Reads one push into memory, counting that against the replica's allowance until `release`."""

    __slots__ = ("_allowance", "_held", "_limits", "_pack", "_parser", "_read_bytes", "body")

    def __init__(self, body: Body, buffered_bytes: Budget, limits: Limits) -> None:
        self.body = body
        self._allowance = buffered_bytes
        self._limits = limits
        self._parser: PushParser | None = None
        self._held: Reservation | None = None
        self._read_bytes = 0
        self._pack: list[bytes] = []

    @property
    def capabilities(self) -> Capabilities:
        return self._parser.capabilities if self._parser else Capabilities()

    async def read_commands(self) -> PushRequest:
        while piece := await self.body.read(self._read_bytes >= _LONG_COMMANDS_BYTES):
            self._count(piece)
            parsed = None if self._parser else parse_usual_push(piece)
            if not parsed:
                self._parser = self._parser or PushParser(self._limits)
                parsed = self._parser.feed(piece)
            if parsed:
                request, pack_start = parsed
                self._pack.append(pack_start)
                return request
        raise InvalidArgument("protocol error: the push ends inside its commands")

    async def read_pack_start(self, commands: Sequence[Command]) -> bytes | None:
        """All of the pack if it may be checked in memory, and otherwise a little more than could be.

        None if the push only deletes refs, and so brings no pack.
        """
        for command in commands:
            if command.new:
                break
        else:
            await self.drain()
            return None
        size_bytes = len(self._pack[0])
        while size_bytes <= self._limits.check.memory_pack_bytes_max:
            piece = await self.body.read(self._may_be_packing(size_bytes))
            if not piece:
                break
            self._count(piece)
            self._pack.append(piece)
            size_bytes += len(piece)
        self._pack = [b"".join(self._pack)]
        return self._pack[0]

    async def drain(self) -> None:
        """Discard the rest of the body. Git shows an answer only once it has sent everything."""
        await self.body.drain(self._may_be_packing(sum(map(len, self._pack))))

    def release(self) -> None:
        if self._held:
            self._held.release()

    def _may_be_packing(self, pack_bytes: int) -> bool:
        return self._read_bytes >= _LONG_COMMANDS_BYTES and pack_bytes <= PACK_HEADER_BYTES

    def _count(self, piece: bytes) -> None:
        self._read_bytes += len(piece)
        if self._read_bytes > _UNCOUNTED_BYTES:
            self._held = self._held or self._allowance.hold()
            self._held.take(self._read_bytes - self._held.amount)
