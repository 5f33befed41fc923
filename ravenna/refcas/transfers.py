"""Hand a large state to another process in pieces.

Protobuf holds the interpreter's lock while it encodes or decodes a message, so a checkpoint of hundreds of
megabytes would stop the event loop at both ends. It would also hold up all other calls on its link. So a
reply carries one piece, and the caller asks for each further one.
"""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from ravenna.errors import Unavailable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State
from ravenna.runtime import Runtime


class _Transfer(NamedTuple):
    """The parts of a checkpoint that are yet to be sent, and the timer that drops them."""

    parts: Iterator[pb.Checkpoint]
    expiry: asyncio.TimerHandle


class StateTransfers:
    """The states that this process has begun to send."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._limits = runtime.limits.refcas
        self._waiting: dict[str, _Transfer] = {}  # by id

    async def first_piece(self, state: State) -> wire.StateReading:
        """Begin to send a state, which nothing may change from now on. Most fit in one piece."""
        return await self._reply(state.checkpoint_parts())

    async def next_piece(self, transfer_id: str) -> wire.StateReading:
        """Go on with a transfer. Each reply has a new id, so that no piece can be skipped or repeated."""
        transfer = self._waiting.pop(transfer_id, None)
        if not transfer:
            raise Unavailable("the transfer of a repository's state was cut short; try again")
        transfer.expiry.cancel()
        return await self._reply(transfer.parts)

    async def _reply(self, parts: Iterator[pb.Checkpoint]) -> wire.StateReading:
        reply = wire.StateReading()
        may_have_more = await self._runtime.threads.run(
            _fill, reply.snapshot, parts, self._limits.transfer_piece_bytes
        )
        if may_have_more:
            if len(self._waiting) >= self._limits.transfers_max:
                raise Unavailable("the node is sending too many repositories' states; try again")
            transfer_id = self._runtime.new_id()
            loop = asyncio.get_running_loop()
            expiry = loop.call_later(self._limits.transfer_idle_seconds, self._waiting.pop, transfer_id)
            self._waiting[transfer_id] = _Transfer(parts, expiry)
            reply.transfer_id = transfer_id
        return reply


def _fill(piece: pb.Checkpoint, parts: Iterator[pb.Checkpoint], size_bytes: int) -> bool:
    """Merge parts into a piece until it has this size. Returns False if they run out first."""
    for part in parts:
        piece.MergeFrom(part)
        size_bytes -= part.ByteSize()
        if size_bytes <= 0:
            return True
    return False
