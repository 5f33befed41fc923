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
from ravenna.git.hashes import COMMIT
from ravenna.git.lfs import Pointer
from ravenna.mirror.forge.local import UPSTREAM, LocalRepository
from ravenna.mirror.job import batches
from ravenna.units import GIB

_BATCH_OBJECTS_MAX = 200
_BATCH_BYTES_MAX = 2 * GIB
_TRANSFERS_AT_ONCE = 4


class Copied(NamedTuple):
    """The result of copying LFS objects from the upstream."""

    objects: int  # how many were copied
    missing: list[Pointer]  # those that the upstream does not have


def copy_from_upstream(
    local: LocalRepository, pointers: Mapping[Pointer, bytes], allow_missing: bool
) -> Copied:
    """Copy to the server those of the objects that it lacks. Each pointer comes with the oid of its blob.

    Unless `allow_missing`, an object that the upstream lacks too raises `FailedPrecondition`.
    """
    job = local.job
    lacking = list(job.destination.lacking_lfs(list(pointers)))
    missing: list[Pointer] = []
    done = 0
    for batch in _batches(lacking):
        job.report("copying LFS objects", done, len(lacking))
        absent = _copy_batch(local, {pointer: pointers[pointer] for pointer in batch})
        if absent and not allow_missing:
            raise FailedPrecondition(
                f"{job.upstream.shown} lacks the LFS object {absent[0].oid}; see --allow-missing-lfs"
            )
        done += len(batch)
        missing += absent
    return Copied(done - len(missing), missing)


def _copy_batch(local: LocalRepository, batch: Mapping[Pointer, bytes]) -> list[Pointer]:
    """Fetch one batch and upload it. Returns the objects that the upstream says it does not have."""

    def upload(pointer: Pointer) -> None:
        with (local.path / pointer.path).open("rb") as source:
            local.job.destination.upload_lfs(pointer, source)

    commit = _commit_of(local, batch.values())
    # The empty filters override any in the settings, which would leave objects out.
    arguments = ["lfs", "fetch", "--include=", "--exclude=", UPSTREAM, commit]
    with _transfer_pool(local) as pool, local.git_remote("copying LFS objects", arguments) as result:
        absent = [pointer for pointer in batch if not (local.path / pointer.path).exists()]
        list(pool.map(upload, (pointer for pointer in batch if pointer not in absent)))
        # Only git-lfs's message tells an object that is missing from one whose transfer failed.
        for oid, _ in absent:
            if not re.search(f"{oid}.*(404|410|missing)|missing.*{oid}", result.stderr):
                raise local.upstream_error(result, "fetch LFS objects from")
    return absent


def copy_to_upstream(local: LocalRepository, pointers: Sequence[Pointer]) -> None:
    """Copy the objects, which the server must have, to the upstream."""
    job = local.job

    def download(pointer: Pointer) -> None:
        path = local.path / pointer.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as sink:
            job.destination.download_lfs(pointer, sink)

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


def _commit_of(local: LocalRepository, blobs: Iterable[bytes]) -> str:
    """Make a commit of just these blobs, since git-lfs fetches a commit's objects and takes no list."""
    rows = (f"100644 blob {oid.hex()}\t{oid.hex()}\n".encode() for oid in blobs)
    with local.git("mktree", stdin=rows) as output:
        tree = output.read().strip()
    person = b"R <r@ravenna.invalid> 1 +0000"
    text = b"tree %s\nauthor %s\ncommitter %s\n\n" % (tree, person, person)
    local.run_git("hash-object", "-t", "commit", "-w", "--stdin", stdin=[text])
    return local.format.oid(COMMIT, text).hex()


@contextmanager
def _transfer_pool(local: LocalRepository) -> Iterator[ThreadPoolExecutor]:
    """Give threads for one batch's transfers with the server, and delete the batch's files afterwards."""
    try:
        local.run_git("lfs", "version")
    except FailedPrecondition:
        raise FailedPrecondition("the history has LFS objects, so install Git LFS") from None
    pool = ThreadPoolExecutor(_TRANSFERS_AT_ONCE)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(local.path / "lfs", ignore_errors=True)  # with git-lfs's logs, which quote the URL
