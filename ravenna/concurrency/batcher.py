"""The one loop for group commit: all that arrives while a batch is in flight goes out as the next batch.

There is no timer. A lone request goes at once, and under load the batches grow until they keep up.
"""

from collections.abc import Awaitable, Callable

from ravenna.runtime import Tasks


class Batcher:
    """Runs batches, one after another, for as long as work waits. It has no task while it is idle.

    Its owner keeps and bounds the queue, since each has its own order and its own rule for what may share a
    batch. `run_batch` takes one batch from that queue and answers each of its waiters, also after a failure.
    """

    def __init__(
        self,
        has_work: Callable[[], object],
        run_batch: Callable[[], Awaitable[None]],
        tasks: Tasks,
        on_idle: Callable[[], None] | None = None,
    ) -> None:
        self.running = 0  # how many loops are running batches
        self._has_work = has_work
        self._run_batch = run_batch
        self._tasks = tasks
        self._on_idle = on_idle

    def wake(self, loops: int = 1) -> None:
        """Start running batches, unless that is under way. Call this after adding work.

        With more `loops`, that many batches may be in flight at once.
        """
        if self.running < loops:
            self.running += 1
            self._tasks.spawn_shared(self._loop())

    async def _loop(self) -> None:
        try:
            while self._has_work():
                await self._run_batch()
        finally:
            # Nothing is awaited between the last look at the queue and this, so no work can be left behind.
            self.running -= 1
            if self._on_idle and not self.running:
                self._on_idle()
