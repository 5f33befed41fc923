"""Move LFS objects between the two sides, a batch at a time. Stock git-lfs talks to the upstream, so its
credentials, its SSH logins and its settings work as they do for a clone."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ravenna.errors import FailedPrecondition
from ravenna.git.hashes import COMMIT
from ravenna.git.lfs import Pointer
from ravenna.limits import GIB
from ravenna.mirror.forge.local import UPSTREAM, Local
from ravenna.mirror.job import batches

_BATCH_OBJECTS_MAX = 200
_BATCH_BYTES_MAX = 2 * GIB
_AT_ONCE = 4


def bring(local: Local, pointers: Mapping[Pointer, bytes], allow_missing: bool) -> tuple[int, list[Pointer]]:
    """Returns how many were brought, and those that the upstream does not have."""
    job, done, missing = local.job, 0, list[Pointer]()
    lacking = list(job.destination.lacking_lfs(list(pointers)))

    def upload(pointer: Pointer) -> None:
        with (local.folder / pointer.path).open("rb") as source:
            job.destination.upload_lfs(pointer, source)

    for batch in _batches(lacking):
        job.report("copying LFS objects", done, len(lacking))
        commit = _commit_of(local, [pointers[pointer] for pointer in batch])
        arguments = ["lfs", "fetch", "--include=", "--exclude=", UPSTREAM, commit]
        with _passing_through(local) as pool, local.talk("copying LFS objects", arguments) as ran:
            absent = [pointer for pointer in batch if not (local.folder / pointer.path).exists()]
            list(pool.map(upload, (pointer for pointer in batch if pointer not in absent)))
            if not all(re.search(f"{oid}.*(404|410|missing)|missing.*{oid}", ran.said) for oid, _ in absent):
                raise local.failure(ran, "fetch LFS objects from")
        if absent and not allow_missing:
            raise FailedPrecondition(
                f"{job.upstream.shown} lacks the LFS object {absent[0].oid}; see --allow-missing-lfs"
            )
        done, missing = done + len(batch), missing + absent
    return done - len(missing), missing


def send(local: Local, pointers: Sequence[Pointer]) -> None:
    job, done = local.job, 0

    def download(pointer: Pointer) -> None:
        (local.folder / pointer.path).parent.mkdir(parents=True, exist_ok=True)
        with (local.folder / pointer.path).open("wb") as sink:
            job.destination.download_lfs(pointer, sink)

    for batch in _batches(pointers):
        job.report("sending LFS objects", done, len(pointers))
        arguments = ["lfs", "push", "--object-id", UPSTREAM, *(pointer.oid for pointer in batch)]
        with _passing_through(local) as pool:
            list(pool.map(download, batch))
            with local.talk("sending LFS objects", arguments) as ran:
                if ran.status:
                    raise local.failure(ran, "send LFS objects to")
        done += len(batch)


def _batches(pointers: Iterable[Pointer]) -> Iterator[list[Pointer]]:
    return batches(pointers, lambda pointer: pointer.size_bytes, _BATCH_OBJECTS_MAX, _BATCH_BYTES_MAX)


def _commit_of(local: Local, blobs: Iterable[bytes]) -> str:
    """Git LFS fetches the objects of a commit, and takes no list of them."""
    rows = (f"100644 blob {oid.hex()}\t{oid.hex()}\n".encode() for oid in blobs)
    with local.git("mktree", feed=rows) as tree:
        text = b"tree %sauthor R <r@ravenna.invalid> 1 +0000\n" % tree.read()
    text += b"committer R <r@ravenna.invalid> 1 +0000\n\n"
    with local.git("hash-object", "-t", "commit", "-w", "--stdin", feed=[text]):
        return local.format.oid(COMMIT, text).hex()


@contextmanager
def _passing_through(local: Local) -> Iterator[ThreadPoolExecutor]:
    try:
        with local.git("lfs", "version"):
            pass
    except FailedPrecondition:
        raise FailedPrecondition("the history has LFS objects, so install Git LFS") from None
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(local.folder / "lfs", ignore_errors=True)  # Its logs, too, which quote the URL.
