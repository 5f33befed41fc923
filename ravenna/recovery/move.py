"""`ravenna move`: copy a stopped installation to another log and blob store, and verify the copy."""

import filecmp
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobInfo, BlobMissing, BlobStore
from ravenna.concurrency.fan_out import each
from ravenna.errors import DataLoss, FailedPrecondition, disk_errors
from ravenna.packs.helper import Helpers
from ravenna.packs.workspace import ProgressCallback, quietly
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.recovery.fsck import Fsck
from ravenna.refcas import installation
from ravenna.refcas.logstore import LogStore, scan_all
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime

_AT_ONCE = 8


class Stores(NamedTuple):
    log: LogStore
    blobs: BlobStore


class Moved(NamedTuple):
    installation_id: str
    repositories: int
    blobs: int
    size_bytes: int
    problems: list[str]  # that fsck found, in a copy that is true to its source


class Move:
    """The source is left as it was, unless the two share their blob store: that passes to the target."""

    def __init__(
        self,
        source: Stores,
        target: Stores,
        scratch: Path,
        helpers: Helpers,
        runtime: Runtime,
        report: ProgressCallback,
    ) -> None:
        self._source = source
        self._target = target
        self._scratch = scratch
        self._helpers = helpers
        self._runtime = runtime
        self._report = report

    async def run(self) -> Moved:
        source, target = self._source, self._target
        old, _ = await installation.read_from_log(source.log)
        if not old:
            raise FailedPrecondition("the data folder holds no installation; check --data")
        begun, _ = await installation.read_from_log(target.log)
        shared, tag = await installation.read_from_store(source.blobs)
        if not begun and shared and shared.unfinished == "move" and shared.origin_id == old.id:
            # An earlier run took the store for a log that has since been given up.
            await source.blobs.replace(installation.KEY, wrap(old), tag)
        if begun and shared and shared.id == begun.id:  # An earlier run got as far as the last check.
            new, blobs = await adoption.begin(target.log, "move", old, self._runtime), list[BlobInfo]()
        else:
            new, blobs = await self._copy(old, begun)
        repositories, problems = await self._check()
        await adoption.finish(target.log, target.blobs)
        return Moved(new.id, repositories, len(blobs), sum(blob.size_bytes for blob in blobs), problems)

    async def _copy(
        self, old: pb.Installation, begun: pb.Installation | None
    ) -> tuple[pb.Installation, list[BlobInfo]]:
        source, target = self._source, self._target
        await installation.pair(source.log, source.blobs, self._runtime)
        there, _ = await installation.read_from_store(target.blobs)
        first = await anext(target.blobs.list(adoption.REPOSITORIES), None)
        if there is None and first:
            raise FailedPrecondition("the target blob store holds repositories; a move needs an empty one")
        if there and not (begun and there.id == begun.id) and (problem := installation.mismatch(old, there)):
            raise FailedPrecondition(
                f"the target blob store is neither empty nor this installation's: {problem}"
            )
        new = await adoption.begin(target.log, "move", old, self._runtime)
        if there is None:
            await adoption.take_store(target.blobs, new)
        self._report("archiving the log")
        await RefCasService(source.log, source.blobs, self._runtime).archive()
        blobs, done = [blob async for blob in source.blobs.list(adoption.REPOSITORIES)], 0

        async def copy(blob: BlobInfo) -> None:
            nonlocal done
            self._report("copying blobs", done, len(blobs))
            if source.blobs is not target.blobs:
                await self._copy_blob(blob)
            done += 1

        await each(blobs, copy, _AT_ONCE)
        self._report("copying the log")
        await each(await adoption.repository_ids(source.blobs), self._copy_head, _AT_ONCE)
        await self._copy_catalog()
        await adoption.take_store(target.blobs, new)
        return new, blobs

    async def _copy_blob(self, blob: BlobInfo) -> None:
        """Done only once the target gives back the same bytes."""
        target, run = self._target.blobs, self._runtime.threads.run
        ours, theirs = (self._scratch / self._runtime.new_id() for _ in range(2))

        async def is_there() -> bool:
            try:
                await target.download(blob.key, theirs, 0, blob.size_bytes + 1)
            except BlobMissing:
                return False
            return await run(filecmp.cmp, ours, theirs, False)

        with disk_errors("use its scratch space"):
            await self._source.blobs.download(blob.key, ours, 0, blob.size_bytes)
            if not await is_there():
                if await run(theirs.exists):
                    await target.delete(blob.key)
                await target.upload(blob.key, [ours])
                if not await is_there():
                    raise DataLoss(f"{blob.key} did not read back from the target as it was written")
            for path in ours, theirs:
                await run(path.unlink)

    async def _copy_head(self, repository_id: str) -> None:
        head = await self._source.log.head(repository_id)
        if head.version:
            assert head.trimmed == head.version
            await adoption.set_head(self._target.log, repository_id, head.version, head.mark)

    async def _copy_catalog(self) -> None:
        source, target = self._source.log, self._target.log
        ours = {
            key: value async for key, value in scan_all(source, "") if not key.startswith(installation.KEY)
        }
        theirs = {
            key: value async for key, value in scan_all(target, "") if not key.startswith(installation.KEY)
        }
        differing = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        await each(differing, lambda key: adoption.put(target, key, ours.get(key)), _AT_ONCE)

    async def _check(self) -> tuple[int, list[str]]:
        """Every name must lead to the source's version of its repository, and that must pass fsck."""
        refcas, problems = RefCasService(*self._target, self._runtime), list[str]()
        names = await RefCasService(*self._source, self._runtime).list_names("", "", 2**31)
        for done, (name, repository_id) in enumerate(names):
            self._report("checking repositories", done, len(names))
            fsck = Fsck(repository_id, refcas, self._target.blobs, self._helpers, self._runtime, quietly)
            state, found = await fsck.run(self._scratch)
            version = (await self._source.log.head(repository_id)).version
            if await refcas.resolve(name) != repository_id or (state and state.version != version):
                raise DataLoss(f"{name} differs in the target from the source")
            problems += [f"{name}: {problem}" for problem in found]
        return len(names), problems
