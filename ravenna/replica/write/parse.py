"""The parse stage: read a push's commands and the start of its pack from the request's body."""

import asyncio
from collections.abc import Sequence

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.errors import InvalidArgument
from ravenna.git.entries import PACK_HEADER_BYTES
from ravenna.git.receive import Capabilities, Command, PushParser, PushRequest, parse_usual_push
from ravenna.limits import Limits
from ravenna.replica.interface import Body
from ravenna.units import KIB

# Git opens its request once it has 1 MiB to send. With that much of commands, it then falls silent
# for as long as packing takes.
_LONG_COMMANDS_BYTES = 512 * KIB
# Pushes this small are not counted against the memory budget. The bound on requests is enough for them.
_UNCOUNTED_BYTES = 16 * KIB


class PushReader:
    """Reads one push into memory, and counts it against the replica's memory budget until `release`.

    Call `read_commands`, and then `read_pack_start`. The rest of a large pack stays in `body`.
    """

    __slots__ = (
        "_buffered_bytes",
        "_limits",
        "_pack_pieces",
        "_parser",
        "_read_bytes",
        "_reservation",
        "body",
    )

    def __init__(self, body: Body, buffered_bytes: Budget, limits: Limits) -> None:
        self.body = body
        self._buffered_bytes = buffered_bytes
        self._limits = limits
        self._parser: PushParser | None = None  # The usual push needs none.
        self._reservation: Reservation | None = None
        self._read_bytes = 0
        self._pack_pieces: list[bytes] = []

    @property
    def capabilities(self) -> Capabilities:
        """What the client was seen to support before `read_commands` failed, for wording the error."""
        return self._parser.capabilities if self._parser else Capabilities()

    async def read_commands(self) -> PushRequest:
        """Read all that comes before the pack: the ref updates, the capabilities and the push options."""
        while piece := await self.body.read(self._read_bytes >= _LONG_COMMANDS_BYTES):
            self._count(piece)
            # The usual push has all of that in its first piece, for which there is a faster parser.
            parsed = None if self._parser else parse_usual_push(piece)
            if not parsed:
                if not self._parser:
                    self._parser = PushParser(self._limits)
                parsed = self._parser.feed(piece)
            if parsed:
                request, pack_start = parsed
                self._pack_pieces.append(pack_start)
                return request
            await asyncio.sleep(0)  # A gzipped body can give megabytes of commands with no wait.
        raise InvalidArgument("protocol error: the push ends inside its commands")

    async def read_pack_start(self, commands: Sequence[Command]) -> bytes | None:
        """Read all of the pack if it may be checked in memory, and otherwise a little more than could be.

        Returns None if the push only deletes refs, and so brings no pack.
        """
        for command in commands:
            if command.new:
                break
        else:
            await self.drain()
            return None

        size_bytes = len(self._pack_pieces[0])
        while size_bytes <= self._limits.check.memory_pack_bytes_max:
            piece = await self.body.read(self._may_be_packing(size_bytes))
            if not piece:
                break
            self._count(piece)
            self._pack_pieces.append(piece)
            size_bytes += len(piece)
        pack = b"".join(self._pack_pieces)
        self._pack_pieces = [pack]  # This frees the pieces, and keeps their size for `drain`.
        return pack

    async def drain(self) -> None:
        """Discard the rest of the body. Git shows a response only once it has sent everything."""
        pack_bytes = sum(map(len, self._pack_pieces))
        await self.body.drain(self._may_be_packing(pack_bytes))

    def release(self) -> None:
        """Give back to the memory budget what the push has taken."""
        if self._reservation:
            self._reservation.release()

    def _may_be_packing(self, pack_bytes: int) -> bool:
        """Whether Git may be silent because it is still making the pack, and so deserves a long timeout."""
        return self._read_bytes >= _LONG_COMMANDS_BYTES and pack_bytes <= PACK_HEADER_BYTES

    def _count(self, piece: bytes) -> None:
        """Count a piece against the memory budget, which raises if that is exhausted."""
        self._read_bytes += len(piece)
        if self._read_bytes > _UNCOUNTED_BYTES:
            if not self._reservation:
                self._reservation = self._buffered_bytes.reserve()
            self._reservation.take(self._read_bytes - self._reservation.amount)
