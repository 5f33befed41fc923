"""The runs of one repository's history index, in the blob store."""

import re
from collections.abc import Sequence

from ravenna.blob import BlobMissing, BlobStore
from ravenna.errors import DataLoss
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import repository_prefix
from ravenna.refcas.history_index import runs
from ravenna.refcas.history_index.runs import EncodedRun, Run
from ravenna.runtime import Threads

HISTORY_INDEX = "history-index"  # its directory, under the repository's own

# The key has all that planning needs, and the size of the directory, so that one read fetches that.
_KEY = re.compile(r".*/(\d{20})-(\d{20})-([0-9a-f]{8})-([1-9]\d*)")


class IndexStore:
    """Lists, reads and writes runs. A read raises `BlobMissing` if its run has gone, or else `DataLoss`."""

    def __init__(self, repository_id: str, blobs: BlobStore, threads: Threads) -> None:
        self._prefix = f"{repository_prefix(repository_id)}/{HISTORY_INDEX}"
        self._blobs = blobs
        self._threads = threads

    def key(self, run: Run) -> str:
        """Return the key of a run's blob."""
        name = f"{run.after:020d}-{run.through:020d}-{run.branch_crc32:08x}-{run.directory_bytes}"
        return f"{self._prefix}/{name}"

    async def runs(self) -> list[Run]:
        """List all runs."""
        found = []
        async for blob in self._blobs.list(self._prefix):
            match = _KEY.fullmatch(blob.key)
            if match:
                after, through, branch, directory_bytes = match.groups()
                run = Run(int(after), int(through), int(branch, 16), int(directory_bytes), blob.size_bytes)
                found.append(run)
        return found

    async def directory(self, run: Run) -> pb.IndexDirectory:
        """Read a run's directory."""
        key = self.key(run)
        return runs.decode_directory(run, await self._blobs.get(key, 0, run.directory_bytes), key)

    async def groups(
        self, run: Run, directory: pb.IndexDirectory, numbers: Sequence[int]
    ) -> list[pb.IndexGroup]:
        """Read some of a run's groups in one request. Those of one actor are neighbours."""
        if not numbers:
            return []
        key = self.key(run)
        start = directory.offsets[numbers[0]]
        end = directory.offsets[numbers[-1] + 1]
        if run.directory_bytes + end > run.size_bytes:
            raise DataLoss(f"{key} is cut short")
        data = await self._blobs.get(key, run.directory_bytes + start, end - start)
        return await self._threads.run(runs.decode_groups, directory, numbers, data, key)

    async def whole(self, run: Run) -> tuple[pb.IndexDirectory, list[bytes]]:
        """Read and check all of a run."""
        key = self.key(run)
        return await self._threads.run(runs.decode_whole, run, await self._blobs.get(key), key)

    async def damaged(self) -> list[Run]:
        """Read all runs, and return those that are damaged."""
        found = []
        for run in await self.runs():
            try:
                await self.whole(run)
            except BlobMissing:
                pass  # It has just been merged or swept.
            except DataLoss:
                found.append(run)
        return found

    async def add(self, encoded: EncodedRun) -> None:
        """Store a run, unless another compactor has."""
        await self._blobs.create(self.key(encoded.run), encoded.data)

    async def delete(self, run: Run) -> None:
        """Delete a run, which is always safe."""
        await self._blobs.delete(self.key(run))
