"""Refuse a write that brings a pointer to an LFS object which the repository has erased.

Git LFS uploads nothing for commits that a clone's remote-tracking branches reach, even if the server has
since discarded them. Such a push would be acknowledged without its files. A pointer to an object that was
never here is accepted, since its LFS store may be elsewhere.

An erasure fences the writes that were checked before it, so the verdict holds when the write is committed.
"""

from collections.abc import Collection

from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import InvalidArgument
from ravenna.git.hashes import BLOB
from ravenna.git.lfs import ALLOW_MISSING_LFS, parse_pointer
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.replica.write.checked import CheckedPack
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime

_LOOKUPS_AT_ONCE = 16


def allows_missing_lfs(request: WriteRequest) -> bool:
    """Whether the write has the push option that accepts pointers to erased objects.

    In a batch of landings each must have it. If the batch is refused, they are tried one by one.
    """
    steps = request.landing_steps or request.queue_writes
    provenances = [step.provenance for step in steps] or [request.provenance]
    return all(ALLOW_MISSING_LFS in provenance.origin.push_options for provenance in provenances)


async def refuse_erased_lfs(
    pack: CheckedPack, repository_id: str, blobs: BlobStore, runtime: Runtime
) -> None:
    """Raise `InvalidArgument` if one of the pack's LFS pointers names an erased object."""
    lfs_oids = lfs_oids_in(pack)
    if not lfs_oids:
        return
    objects = LfsObjects(repository_id, blobs, runtime)
    erased: list[str] = []

    async def look_up(oid: str) -> None:
        if await objects.is_erased(oid):
            erased.append(oid)

    await for_each(sorted(lfs_oids), look_up, min(len(lfs_oids), _LOOKUPS_AT_ONCE))
    if erased:
        raise _refusal(erased)


def lfs_oids_in(pack: CheckedPack) -> Collection[str]:
    """The LFS objects that the pack's pointers name. For a pack in a file, the check stage has found them."""
    if pack.lfs_oids is not None:
        return pack.lfs_oids
    pointers = (
        parse_pointer(pushed.content) for pushed in pack.objects.values() if pushed.object_type == BLOB
    )
    return {pointer.oid for pointer in pointers if pointer}


def _refusal(erased: Collection[str]) -> InvalidArgument:
    others = f" (and {len(erased) - 1} more)" if len(erased) > 1 else ""
    return InvalidArgument(
        f"LFS object {min(erased)}{others} has been erased from this repository; "
        "upload it with `git lfs push --all origin BRANCH` and push again, "
        f"or go on without the file by giving the push option `-o {ALLOW_MISSING_LFS.decode()}`"
    )
