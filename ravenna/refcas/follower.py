"""A copy of one repository's state, kept current through `RefCas.read`."""

import asyncio
import math
from collections.abc import Callable

from ravenna.concurrency.shared_check import SharedCheck
from ravenna.proto import records_pb2 as pb
from ravenna.refcas import large_records
from ravenna.refcas.interface import RefCas
from ravenna.refcas.state import State
from ravenna.runtime import Threads


class Follower:
    """Keeps a copy of a repository's state, for a replica or a compactor.

    After `await follower.refresh()`, `state` holds every write that was acknowledged before that call. It
    changes only between awaits, but may do so at any await, since other tasks refresh it too.
    """

    def __init__(
        self,
        repository_id: str,
        refcas: RefCas,
        changed: Callable[[list[bytes] | None], None] | None = None,
        threads: Threads | None = None,
    ) -> None:
        """`changed` is told which refs moved, or None if any may have.

        Give `threads` in a process that serves requests, so that a large record is applied in one.
        """
        self.id = repository_id
        self.state = State.empty(repository_id)
        self.refresh = SharedCheck(self._read)
        self._refcas = refcas
        self._changed = changed
        self._apply_threads = threads
        # By the loop's clock: when the last successful read began, and when `mark_stale` was last called.
        self._current_at = -math.inf
        self._outdated_at = -math.inf

    def age_seconds(self) -> float:
        """Return how stale the state may be: it holds every write that was acknowledged this long ago."""
        if self._current_at <= self._outdated_at:
            return math.inf
        return asyncio.get_running_loop().time() - self._current_at

    def mark_stale(self) -> None:
        """Make the state count as infinitely old, until a refresh that begins after now.

        Call it for a write through this node, so that even a read that tolerates staleness sees that write.
        """
        self._outdated_at = asyncio.get_running_loop().time()

    def _before_applying(self, record: pb.LogRecord) -> None:
        """A hook for a subclass that keeps more than the state. The state is from before the record."""

    async def _read(self) -> None:
        began = asyncio.get_running_loop().time()
        records, snapshot = await self._refcas.read(self.id, self.state.version)
        if snapshot:
            self.state = snapshot
            if self._changed:
                self._changed(None)
        for record in records:
            names = None
            if self._apply_threads and large_records.is_large(record):
                state = await large_records.applied_to_copy(self.state, record, self._apply_threads)
                self._before_applying(record)
                self.state = state
            else:
                self._before_applying(record)
                names = self.state.apply(record)
            if self._changed:
                self._changed(names)
        self._current_at = began
