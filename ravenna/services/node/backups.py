"""Where a node meets backups: it opens a destination to write one, and starts on a folder that holds one."""

import logging
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ravenna import layout
from ravenna.blob import BlobStore, check_conditional_writes, folder_of, open_store
from ravenna.compaction.repository import JobResources
from ravenna.errors import FailedPrecondition, InvalidArgument, disk_errors
from ravenna.packs.store.workspace import ProgressCallback, ignore_progress
from ravenna.proto import api_pb2 as api
from ravenna.recovery.backup.destination import Destination, refusal
from ravenna.recovery.backup.restoring import holds_backup, restore_backup
from ravenna.recovery.backup.run import BackupRun
from ravenna.refcas import installation
from ravenna.refcas.logstore import LogStore
from ravenna.runtime import Runtime, time_text
from ravenna.services.cluster.membership import Membership
from ravenna.services.node import data_folder, live_copy
from ravenna.services.node.compactor_config import CompactorConfig
from ravenna.services.node.folder_check import ask_for_findings

log = logging.getLogger(__name__)

_BUCKET_SCHEMES = ("s3://", "az://")
# What an empty disk has, or a first run that was ended before it wrote anything.
_IN_EMPTY_FOLDER = {"lost+found", "lock", "blobs"}
_COPIED_FOLDER = "the server's data folder was copied while a server ran, and has not been found whole"


async def write_backup(
    config: CompactorConfig, resources: JobResources, membership: Membership, report: ProgressCallback
) -> api.MaintenanceResult:
    """Bring the backup at `config.destination` up to date. This is a compactor's job."""
    runtime = resources.runtime
    is_copy = False

    async def check_source() -> None:
        nonlocal is_copy
        findings = await ask_for_findings(membership)
        # The destination may have the only sound copy of the tokens and webhooks.
        if findings.has_damaged_log:
            raise FailedPrecondition(f"the backup is left as it was, since {live_copy.DAMAGED_LOG}")
        is_copy = findings.is_copy

    await check_source()
    folder = _folder_of(config.destination)
    async with AsyncExitStack() as stack:
        if folder:
            await _check_folder(folder, config, runtime)
            stack.enter_context(data_folder.locked(folder, holder="a server or another backup"))
            blobs = await stack.enter_async_context(open_store(layout.blob_url(None, folder), runtime))
        else:
            blobs = await _open_bucket(config, stack, runtime)
        lease_seconds = 0 if folder else runtime.limits.compactor.backup_lease_seconds
        with disk_errors("use its scratch space"):
            resources.scratch.mkdir(parents=True, exist_ok=True)
        run = BackupRun(
            resources.refcas,
            resources.blobs,
            Destination(blobs, lease_seconds, runtime),
            resources.scratch,
            runtime,
            report,
            config.recheck,
        )
        result, problems = await run.run(config.identity.installation_id, check_source)
        if folder and config.keeps_admin_token:
            data_folder.copy_admin_token(Path(config.data), folder)
    if is_copy:
        problems.append(_COPIED_FOLDER)
    result.destination = str(folder or config.destination)
    result.node = config.node_address
    return api.MaintenanceResult(backup=result, problems=problems[: runtime.limits.compactor.problems_max])


async def restore_if_backup(log_store: LogStore, blobs: BlobStore, runtime: Runtime) -> None:
    """If a data folder holds a backup, make an installation of it. Raises unless the backup is whole."""
    in_log, _ = await installation.read_from_log(log_store)
    has_log = in_log and not in_log.unfinished
    if has_log or not await holds_backup(blobs, runtime):
        return
    done = await restore_backup(log_store, blobs, runtime, ignore_progress)
    if done.problems:
        raise FailedPrecondition(
            f"this backup is not whole: {done.problems[0]}; copy it again, or to go on without such "
            "repositories, run `ravenna restore --yes --skip-damaged`"
        )
    log.info("started from a backup", extra={"taken": time_text(done.complete_ms)})
    for note in done.notes:
        log.warning("the backup lacks writes", extra={"cause": note})


def folder_around(blob_url: str) -> Path | None:
    """The folder to which a backup was written, given its blob store, or None if it is not in one."""
    blob_folder = folder_of(blob_url)
    if blob_folder and (blob_folder.parent / "lock").is_file():
        return blob_folder.parent.resolve()
    return None


def _folder_of(location: str) -> Path | None:
    """The folder that a path or a file:// URL names, or None for a bucket."""
    if location.lower().startswith(_BUCKET_SCHEMES):
        return None
    path = unquote(urlsplit(location).path) if location.startswith("file:///") else location
    if not path.startswith("/") or "\0" in path:
        # It is not repeated, since someone may have put a key in it.
        raise InvalidArgument(
            "a backup's destination is an absolute path on the server's machine, s3://BUCKET/PREFIX or "
            "az://CONTAINER/PREFIX"
        )
    return Path(path).resolve()


async def _check_folder(folder: Path, config: CompactorConfig, runtime: Runtime) -> None:
    """Raise unless a folder is empty or holds a backup of this installation. Nothing is written to it."""
    for own in Path(config.data).resolve(), _folder_of(config.blob_url):
        if own and folder.is_relative_to(own):
            raise FailedPrecondition(
                f"{folder} is within the server's own data; choose a folder outside {own}"
            )
    async with open_store(layout.blob_url(None, folder), runtime, to_write=False) as blobs:
        owner, _ = await installation.read_from_store(blobs)
    if owner:
        problem = refusal(owner, config.identity.installation_id)
        if problem:
            raise FailedPrecondition(problem)
        return
    with disk_errors(f"read {folder}"):
        others = [path for path in folder.glob("*") if path.name not in _IN_EMPTY_FOLDER]
        others += [path for path in folder.glob("blobs/*") if path.name != ".incoming"]
    if others:
        raise FailedPrecondition(f"{folder} is neither empty nor a backup; choose an empty folder")


async def _open_bucket(config: CompactorConfig, stack: AsyncExitStack, runtime: Runtime) -> BlobStore:
    if f"{config.destination.rstrip('/')}/".startswith(f"{config.blob_url.rstrip('/')}/"):
        raise FailedPrecondition("the destination is within the server's own blob store; choose another")
    try:
        blobs = await stack.enter_async_context(open_store(config.destination, runtime))
    except InvalidArgument as error:
        raise InvalidArgument(str(error).replace("--blob", "a backup's destination")) from None
    owner, _ = await installation.read_from_store(blobs)
    if not owner:
        async for blob in blobs.list(""):
            if not blob.key.startswith("probes/"):  # A run that was ended may have left one.
                raise FailedPrecondition(
                    "the destination is neither empty nor a backup; choose an empty prefix"
                )
    await check_conditional_writes(blobs, runtime)
    return blobs
