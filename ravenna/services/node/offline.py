"""Open the stores for the commands that work on them with no server."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from ravenna import layout
from ravenna.blob import BlobStore, check_conditional_writes, folder_of, open_store
from ravenna.errors import FailedPrecondition
from ravenna.git.process import GitProcess
from ravenna.packs.helper import HelperProcesses
from ravenna.packs.store.workspace import ProgressCallback
from ravenna.recovery.backup.restoring import holds_backup, restore_backup
from ravenna.recovery.completeness import LiveCopy
from ravenna.recovery.export import Export, ExportResult
from ravenna.recovery.move import Move, MoveResult, Stores
from ravenna.recovery.restore import RestoreResult, refuse_duplicate, restorable_installation, restore
from ravenna.recovery.restore_lease import RestoreLease
from ravenna.refcas.catalog import check_name
from ravenna.refcas.etcd_client import EtcdAccess
from ravenna.refcas.sqlite import SqliteLog
from ravenna.runtime import Runtime, ThreadPool
from ravenna.services.node import backups, data_folder, live_copy
from ravenna.services.node.stores import SQLITE_FILE, open_log

_THREADS = 16
_RESTORE_LOCK_FILE = ".restore-lock"  # in a folder of blobs, where no key starts with a dot


async def run_move(
    data: Path, from_blob: str | None, etcd: EtcdAccess, blob: str, report: ProgressCallback
) -> MoveResult:
    """Move the stopped installation in `data` and `from_blob` to `etcd` and `blob`, for `ravenna move`."""
    if not (data / SQLITE_FILE).exists():
        raise FailedPrecondition(f"no server has kept its log in {data}; check --data")
    from_blob = layout.blob_url(from_blob, data)
    async with _command_runtime() as (stack, runtime):
        stack.enter_context(data_folder.locked(data))
        source_blobs = await stack.enter_async_context(open_store(from_blob, runtime))
        if blob == from_blob:  # Only the log moves.
            target_blobs = source_blobs
        else:
            target_blobs = await stack.enter_async_context(open_store(blob, runtime))
        await check_conditional_writes(target_blobs, runtime)
        source = Stores(await stack.enter_async_context(open_log(data, runtime)), source_blobs)
        # In etcd, nothing could show this damage later.
        if isinstance(source.log, SqliteLog) and await source.log.find_damage():
            raise FailedPrecondition(f"nothing has been moved, since {live_copy.DAMAGED_LOG}")
        target = Stores(await stack.enter_async_context(open_log(etcd, runtime)), target_blobs)
        (data / "cache").mkdir(exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=data / "cache"))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        return await Move(source, target, scratch, HelperProcesses(runtime.limits), runtime, report).run()


async def run_restore(
    data: Path,
    etcd: EtcdAccess | None,
    blob: str | None,
    report: ProgressCallback,
    skip_damaged: bool,
    roll_back: bool,
    began_ms: int,
) -> RestoreResult:
    """Make a log from a blob store or a backup, in `etcd` or else in `data`, for `ravenna restore`.

    `began_ms` is when the command began, by which one that has overlapped with another is refused.
    """
    async with _command_runtime() as (stack, runtime):
        if not etcd:
            stack.enter_context(data_folder.locked(data))
        blob_url = layout.blob_url(blob, data)
        blobs = await _hold_store(blob_url, stack, runtime, report)
        log = await stack.enter_async_context(open_log(etcd or data, runtime))
        if await holds_backup(blobs, runtime):
            folder = backups.folder_around(blob_url)
            # A run that writes to a folder holds its lock, and no lease.
            if folder and (etcd or folder != data.resolve()):
                stack.enter_context(data_folder.locked(folder, holder="a server or a backup"))
            return await restore_backup(log, blobs, runtime, report, skip_damaged)
        refuse_duplicate(await restorable_installation(blobs), began_ms, runtime.now_ms())
        copy = None if etcd else await runtime.threads.run(_as_live_copy, data, blob_url)
        done = await restore(log, blobs, runtime, report, skip_damaged, roll_back, copy)
        if copy and (skip_damaged or not done.problems):
            await runtime.threads.run(live_copy.clear_mark, data)
        return done


async def _hold_store(
    blob_url: str, stack: AsyncExitStack, runtime: Runtime, report: ProgressCallback
) -> BlobStore:
    """Open a blob store for a restore, and keep other restores out of it until the stack is closed."""
    blobs = await stack.enter_async_context(open_store(blob_url, runtime))
    await check_conditional_writes(blobs, runtime)
    await restorable_installation(blobs)  # So that a mistyped --blob is left as it was.
    folder = folder_of(blob_url)
    if folder:
        stack.enter_context(data_folder.locked(folder, "another restore", _RESTORE_LOCK_FILE))
        return blobs
    lease = RestoreLease(blobs, runtime)
    await stack.enter_async_context(lease.held(report))
    # The lease's own requests must not be guarded, so the store is opened once more.
    return await stack.enter_async_context(open_store(blob_url, runtime, guard=lease.confirm))


def _as_live_copy(data: Path, blob_url: str) -> LiveCopy | None:
    """Return what is needed to check a data folder, if it may be a running server's copy. This blocks."""
    blob_folder = folder_of(blob_url)
    if blob_folder and live_copy.may_be_copy(data):
        return LiveCopy(blob_folder, scratch=data / "cache" / "check")
    return None


async def run_export(
    blob_url: str, name: str, repository_id: str, target: Path, report: ProgressCallback
) -> ExportResult:
    """Write one repository from the blob store to `target` as a bare one, for `ravenna export`."""
    async with _command_runtime() as (stack, runtime):
        blobs = await stack.enter_async_context(open_store(blob_url, runtime, to_write=False))
        # Git is silent for long on a large repository, and there is no client here to give up on.
        limits = runtime.limits.replace(subprocess_idle_seconds=runtime.limits.compactor.job_seconds_max)
        git = await GitProcess.find(limits)
        return await Export(blobs, git, runtime, report).run(check_name(name), repository_id, target)


@asynccontextmanager
async def _command_runtime() -> AsyncIterator[tuple[AsyncExitStack, Runtime]]:
    """Provide a runtime, and a stack for whatever must be closed before its threads are."""
    async with AsyncExitStack() as stack:
        threads = stack.enter_context(closing(ThreadPool(_THREADS, "work")))
        yield stack, Runtime(threads)
