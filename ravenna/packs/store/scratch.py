"""The scratch folder of a replica's disk cache, and the deleting of files in the background."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from ravenna.errors import disk_errors
from ravenna.runtime import Runtime


class Scratch:
    """A folder for downloads under way, views and the like.

    It lies beside the cached files, so that a file can be moved or linked from one to the other.
    """

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.folder = folder
        self._runtime = runtime
        self._removals: set[asyncio.Task[None]] = set()

    def new_path(self) -> Path:
        """A path that nothing has yet. Its user makes its parent, and removes it afterwards."""
        return self.folder / self._runtime.new_id()

    @asynccontextmanager
    async def directory(self) -> AsyncIterator[Path]:
        """Provide an empty directory, which is removed when the block ends."""
        directory = self.new_path()
        try:
            with disk_errors("write to its cache"):
                await self._runtime.run_to_completion(lambda: directory.mkdir(parents=True))
            yield directory
        finally:
            self.remove(directory)

    def remove(self, directory: Path) -> None:
        """Remove a scratch directory, and all in it, in the background."""
        self.remove_in_background(partial(shutil.rmtree, directory, ignore_errors=True))

    def remove_in_background(self, removal: Callable[[], None]) -> None:
        """Run a job that deletes files of the cache, in a thread."""

        async def remove() -> None:
            await self._runtime.threads.run(removal)

        self.track_removal(self._runtime.tasks.spawn(remove()))

    def track_removal(self, task: asyncio.Task[None]) -> None:
        """Have `finish_removals` wait for a task too."""
        self._removals.add(task)
        task.add_done_callback(self._removals.remove)

    async def finish_removals(self) -> None:
        """Wait until the files that have been dropped so far are off the disk."""
        if self._removals:
            await asyncio.wait(self._removals)
