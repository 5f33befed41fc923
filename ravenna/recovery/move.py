"""`ravenna move`: copy a stopped installation to another log store and blob store, and verify the copy.

No log is copied record by record. Each is first archived whole, the blobs are copied, and the new logs then
start where their archives end. Every step can be repeated, so a move that has failed is just run again.
"""

import filecmp
from pathlib import Path
from typing import NamedTuple

from ravenna.blob import BlobInfo, BlobMissing, BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import DataLoss, FailedPrecondition, disk_errors
from ravenna.packs.helper import Helpers
from ravenna.packs.store.workspace import ProgressCallback, ignore_progress
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import wrap
from ravenna.recovery import adoption
from ravenna.recovery.adoption import NewLog
from ravenna.recovery.fsck import Fsck
from ravenna.refcas import installation
from ravenna.refcas.logstore import LogStore, scan_all
from ravenna.refcas.service import RefCasService
from ravenna.runtime import Runtime

_AT_ONCE = 8
_ALL_NAMES = 2**31  # as the size of a page


class Stores(NamedTuple):
    """The two stores of an installation."""

    log: LogStore
    blobs: BlobStore


class MoveResult(NamedTuple):
    """What a move has done."""

    installation_id: str  # the new one
    repositories: int
    blobs: int  # zero if an earlier run had already taken over a shared blob store
    size_bytes: int  # of those blobs
    problems: list[str]  # that fsck found, in a copy that is true to its source


class Move:
    """One run of a move.

    The source stays usable, unless the two share their blob store, which then passes to the target.
    """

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

    async def run(self) -> MoveResult:
        """Do the move, or finish one that an earlier run has begun. Only then can nodes use the target."""
        source = self._source
        target = self._target
        old, _ = await installation.read_from_log(source.log)
        if not old:
            raise FailedPrecondition("the data folder holds no installation; check --data")
        begun, _ = await installation.read_from_log(target.log)
        owner, tag = await installation.read_from_store(source.blobs)
        if not begun and owner and owner.unfinished == "move" and owner.origin_id == old.id:
            # An earlier run took the source's store for a log that has since been given up. Give it back.
            await source.blobs.replace(installation.KEY, wrap(old), tag)

        blobs: list[BlobInfo] = []
        if begun and owner and owner.id == begun.id:  # An earlier run got as far as the last check.
            new_log = await adoption.begin(target.log, "move", old, self._runtime)
        else:
            new_log = await self._begin(old, begun)
            blobs = await self._copy_all(new_log)
            # A shared store is taken only now, since the source needed it until here to archive its logs.
            await adoption.take_store(target.blobs, new_log.installation)

        repositories, problems = await self._verify()
        await new_log.finish()
        await installation.begin_archive_round(target.log, target.blobs)
        return MoveResult(
            installation_id=new_log.installation.id,
            repositories=repositories,
            blobs=len(blobs),
            size_bytes=sum(blob.size_bytes for blob in blobs),
            problems=problems,
        )

    async def _begin(self, old: pb.Installation, begun: pb.Installation | None) -> NewLog:
        """Check that the target is fit, and start the new installation there, or resume the one `begun`."""
        source = self._source
        target = self._target
        await installation.pair(source.log, source.blobs, self._runtime)
        owner, _ = await installation.read_from_store(target.blobs)
        first_blob = await anext(target.blobs.list(adoption.REPOSITORIES), None)
        if owner is None and first_blob:
            raise FailedPrecondition("the target blob store holds repositories; a move needs an empty one")
        if owner and not (begun and owner.id == begun.id):
            problem = installation.mismatch(old, owner)
            if problem:
                raise FailedPrecondition(
                    f"the target blob store is neither empty nor this installation's: {problem}"
                )
        new_log = await adoption.begin(target.log, "move", old, self._runtime)
        if owner is None:  # An empty store is marked before any blob, so that a second run knows it.
            await adoption.take_store(target.blobs, new_log.installation)
        return new_log

    async def _copy_all(self, new_log: NewLog) -> list[BlobInfo]:
        """Archive the source's logs, and copy its blobs, log heads and catalog. Returns the blobs."""
        source = self._source
        self._report("archiving the log")
        await RefCasService(source.log, source.blobs, self._runtime).archive()
        blobs = [blob async for blob in source.blobs.list(adoption.REPOSITORIES)]
        done = 0

        async def copy(blob: BlobInfo) -> None:
            nonlocal done
            self._report("copying blobs", done, len(blobs))
            if source.blobs is not self._target.blobs:
                await self._copy_blob(blob)
            done += 1

        await for_each(blobs, copy, _AT_ONCE)
        self._report("copying the log")
        repository_ids = await adoption.repository_ids(source.blobs)
        await for_each(
            repository_ids, lambda repository_id: self._copy_head(repository_id, new_log), _AT_ONCE
        )
        await self._copy_catalog(new_log)
        return blobs

    async def _copy_blob(self, blob: BlobInfo) -> None:
        """Copy a blob, unless an earlier run has. It is done once the target gives back the same bytes."""
        target = self._target.blobs
        in_thread = self._runtime.threads.run
        from_source = self._scratch / self._runtime.new_id()
        from_target = self._scratch / self._runtime.new_id()

        async def is_in_target() -> bool:
            try:
                # One more byte is asked for, so that a longer blob differs.
                await target.download(blob.key, from_target, 0, blob.size_bytes + 1)
            except BlobMissing:
                return False
            return await in_thread(lambda: filecmp.cmp(from_source, from_target, shallow=False))

        with disk_errors("use its scratch space"):
            await self._source.blobs.download(blob.key, from_source, 0, blob.size_bytes)
            if not await is_in_target():
                if await in_thread(from_target.exists):  # The target has other bytes under this key.
                    await target.delete_for_reuse(blob.key)
                await target.upload(blob.key, [from_source])
                if not await is_in_target():
                    raise DataLoss(f"{blob.key} did not read back from the target as it was written")
            for path in from_source, from_target:
                await in_thread(path.unlink)

    async def _copy_head(self, repository_id: str, new_log: NewLog) -> None:
        head = await self._source.log.head(repository_id)
        if head.version:
            assert head.trimmed == head.version  # All of it has just been archived.
            await new_log.set_head(repository_id, head.version, head.mark)

    async def _copy_catalog(self, new_log: NewLog) -> None:
        """Make the target's catalog equal to the source's, which may have changed since an earlier run."""
        wanted = await _read_catalog(self._source.log)
        present = await _read_catalog(new_log.store)
        differing = [key for key in wanted | present if wanted.get(key) != present.get(key)]
        await for_each(differing, lambda key: new_log.set_key(key, wanted.get(key)), _AT_ONCE)

    async def _verify(self) -> tuple[int, list[str]]:
        """Raise unless every name leads to the source's version of its repository, and run fsck on each.

        Returns the number of repositories, and the problems that fsck has found.
        """
        source = self._source
        target = self._target
        refcas = RefCasService(target.log, target.blobs, self._runtime)
        names = await RefCasService(source.log, source.blobs, self._runtime).list_names("", "", _ALL_NAMES)
        problems: list[str] = []
        for done, (name, repository_id) in enumerate(names):
            self._report("checking repositories", done, len(names))
            fsck = Fsck(
                repository_id, refcas, target.blobs, self._helpers, self._runtime, report=ignore_progress
            )
            state, its_problems = await fsck.run(self._scratch)
            source_head = await source.log.head(repository_id)
            resolved_id = await refcas.resolve(name)
            if resolved_id != repository_id or (state and state.version != source_head.version):
                raise DataLoss(f"{name} differs in the target from the source")
            problems += [f"{name}: {problem}" for problem in its_problems]
        return len(names), problems


async def _read_catalog(log: LogStore) -> dict[str, bytes]:
    """All of a catalog, but for the keys that say which installation it belongs to."""
    return {key: value async for key, value in scan_all(log, "") if not key.startswith(installation.KEY)}
