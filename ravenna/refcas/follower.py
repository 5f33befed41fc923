"""A copy of one repository's state, kept current through Read."""

import asyncio
import math
from collections.abc import Callable

from ravenna.concurrency.shared_check import SharedCheck
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State


class Follower:
    """`state` changes only between awaits. After `refresh` it holds every write acknowledged before."""

    def __init__(
        self, repository_id: str, refcas: RefCas, changed: Callable[[list[bytes] | None], None] | None = None
    ) -> None:
        """`changed` is told which refs moved, or None if any may have."""
        self.id = repository_id
        self.state = State.empty(repository_id)
        self.refresh = SharedCheck(self._read)
        self._refcas = refcas
        self._changed = changed
        self._current_at = self._outdated_at = -math.inf  # by the loop's clock

    def age_seconds(self) -> float:
        """The state holds every write that was acknowledged this long ago."""
        known = self._current_at > self._outdated_at
        return asyncio.get_running_loop().time() - self._current_at if known else math.inf

    def outdate(self) -> None:
        """For a write through this node, which its next read is to see."""
        self._outdated_at = asyncio.get_running_loop().time()

    def _before_applying(self, record: pb.LogRecord) -> None:
        """For a subclass that keeps more than the state."""

    async def _read(self) -> None:
        began = asyncio.get_running_loop().time()
        records, snapshot = await self._refcas.read(self.id, self.state.version)
        if snapshot:
            self.state = snapshot
            if self._changed:
                self._changed(None)
        for record in records:
            self._before_applying(record)
            names = self.state.apply(record)
            if self._changed:
                self._changed(names)
        self._current_at = began
