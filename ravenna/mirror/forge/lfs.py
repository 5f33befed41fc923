"""Move LFS objects between the upstream and the server, a batch at a time, through the local repository.

Stock git-lfs talks to the upstream, so its credentials, its SSH logins and its settings work as they do for
a clone. Each batch is deleted from the local disk once it has been passed on.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from ravenna.errors import FailedPrecondition
from ravenna.git.lfs import Pointer
from ravenna.mirror.forge.local import UPSTREAM, LocalRepository
from ravenna.mirror.job import ProgramResult, batches
from ravenna.units import GIB

_BATCH_OBJECTS_MAX = 200
_BATCH_BYTES_MAX = 2 * GIB
_TRANSFERS_AT_ONCE = 4
_NOT_INSTALLED = "the history has LFS objects, so install Git LFS"
_URL = re.compile(r"https?://\S+")

# Only git-lfs's words tell an upstream that has no LFS service from one whose service has failed. These are
# its words for the statuses 404, 405 and 501, those of forges, and those of a shell that is reached by SSH.
_NO_SERVICE = re.compile(
    r"^batch response: .*(not found|not implemented|HTTP 405|not allowed|LFS.* (disabled|not enabled))"
    r"|^batch request: .*(git-lfs-authenticate.*not found|(unrecognized|unknown|invalid) command)",
    re.IGNORECASE | re.MULTILINE,
)


class Failure(NamedTuple):
    """Why an LFS object could not be copied from the upstream."""

    reason: str  # for the user
    is_missing: bool  # The upstream does not have it. Otherwise that is not known.


class Copied(NamedTuple):
    """The result of copying LFS objects from the upstream."""

    objects: int  # how many were copied
    failures: dict[bytes, Failure]  # by the oid of the pointer's blob


def copy_from_upstream(
    local: LocalRepository, pointers: Mapping[bytes, Pointer], settings: Iterable[bytes | None] = (None,)
) -> Copied:
    """Copy to the server those of the objects that it lacks. The pointers come by the oids of their blobs.

    `settings` has the contents of the .lfsconfig files to try in turn, and the next is taken from it only if
    some object is still lacking. None stands for the one that the local repository obeys already.
    """
    job = local.job
    # A banned object is not even fetched. The server refuses its pointer, and so the refs that need it.
    banned = job.destination.banned_lfs_oids
    blobs = {pointer: blob for blob, pointer in pointers.items() if pointer.oid not in banned}
    wanted = list(job.destination.lacking_lfs(list(blobs)))
    if not wanted:
        return Copied(0, {})

    lacking = wanted
    failures: dict[Pointer, Failure] = {}
    for content in settings:
        if content is not None:
            local.use_lfs_settings(content)
        earlier = failures
        failures = {}
        done = 0
        for batch in _batches(lacking):
            job.report("copying LFS objects", done, len(lacking))
            failures |= _copy_batch(local, {pointer: blobs[pointer] for pointer in batch})
            done += len(batch)
        # An object is missing only if every store has said so.
        failures |= {p: failure for p, failure in earlier.items() if p in failures and not failure.is_missing}
        lacking = list(failures)
        if not lacking:
            break
    by_blob = {blob: failures[pointer] for blob, pointer in pointers.items() if pointer in failures}
    return Copied(len(wanted) - len(failures), by_blob)


def _copy_batch(local: LocalRepository, batch: Mapping[Pointer, bytes]) -> dict[Pointer, Failure]:
    """Fetch one batch, whose pointers come with the oids of their blobs, and upload what has arrived."""

    def upload(pointer: Pointer) -> None:
        with (local.path / pointer.path).open("rb") as source:
            local.job.destination.upload_lfs(pointer, source)

    if not _is_installed(local):
        return dict.fromkeys(batch, Failure(_NOT_INSTALLED, is_missing=False))
    # Git LFS fetches a commit's objects, and takes no list.
    commit = local.add_commit({blob.hex(): blob for blob in batch.values()})
    # The empty filters override any in the settings, which would leave objects out.
    arguments = ["lfs", "fetch", "--include=", "--exclude=", UPSTREAM, commit.hex()]
    with _transfer_pool(local) as pool, local.git_remote("copying LFS objects", arguments) as result:
        absent = [pointer for pointer in batch if not (local.path / pointer.path).exists()]
        list(pool.map(upload, (pointer for pointer in batch if pointer not in absent)))
        return {pointer: _failure(local, pointer.oid, result) for pointer in absent}


def _failure(local: LocalRepository, oid: str, result: ProgramResult) -> Failure:
    """Read from git-lfs's messages why it has not fetched an object."""
    upstream = local.job.upstream
    # A URL can hold any word or number, so of each only the oid is kept.
    words = _URL.sub(lambda url: oid if oid in url[0] else "", result.stderr)
    if re.search(rf"{oid}.*\b(404|410|missing)\b|missing.*{oid}", words):
        return Failure(f"{upstream.shown} lacks the LFS object {oid}", is_missing=True)
    # Git's own protocol has no LFS, so git-lfs tries HTTPS on the same host.
    has_no_https = upstream.scheme == "git" and "connection refused" in result.stderr
    if has_no_https or _NO_SERVICE.search(result.stderr):
        return Failure(
            f"{upstream.shown} has no LFS service, and so lacks the LFS object {oid}", is_missing=True
        )
    return Failure(str(local.upstream_error(result, "fetch LFS objects from")), is_missing=False)


def copy_to_upstream(local: LocalRepository, pointers: Sequence[Pointer]) -> None:
    """Copy the objects, which the server must have, to the upstream."""
    job = local.job

    def download(pointer: Pointer) -> None:
        path = local.path / pointer.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as sink:
            job.destination.download_lfs(pointer, sink)

    if pointers and not _is_installed(local):
        raise FailedPrecondition(_NOT_INSTALLED)
    done = 0
    for batch in _batches(pointers):
        job.report("sending LFS objects", done, len(pointers))
        arguments = ["lfs", "push", "--object-id", UPSTREAM, *(pointer.oid for pointer in batch)]
        with _transfer_pool(local) as pool:
            list(pool.map(download, batch))
            with local.git_remote("sending LFS objects", arguments) as result:
                if result.status:
                    raise local.upstream_error(result, "send LFS objects to")
        done += len(batch)


def _batches(pointers: Iterable[Pointer]) -> Iterator[list[Pointer]]:
    return batches(pointers, lambda pointer: pointer.size_bytes, _BATCH_OBJECTS_MAX, _BATCH_BYTES_MAX)


def _is_installed(local: LocalRepository) -> bool:
    try:
        local.run_git("lfs", "version")
    except FailedPrecondition:
        return False
    return True


@contextmanager
def _transfer_pool(local: LocalRepository) -> Iterator[ThreadPoolExecutor]:
    """Give threads for one batch's transfers with the server, and delete the batch's files afterwards."""
    pool = ThreadPoolExecutor(_TRANSFERS_AT_ONCE)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(local.path / "lfs", ignore_errors=True)  # with git-lfs's logs, which quote the URL
