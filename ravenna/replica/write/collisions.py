"""Compare pushed objects with the stored ones that have their ids, and refuse any that differs."""

from collections.abc import Collection

from ravenna.errors import LimitExceeded, disk_errors
from ravenna.git.entries import TooLarge
from ravenna.git.hashes import ObjectFormat, content_digest
from ravenna.git.unpack import collision
from ravenna.packs import helper, large
from ravenna.packs.helper import Helpers
from ravenna.packs.local import PACK
from ravenna.packs.objects import StoredObjects
from ravenna.replica.write.checked import CheckedPack
from ravenna.runtime import Runtime


async def compare_with_stored(
    oids: Collection[bytes],
    checked: CheckedPack,
    stored: StoredObjects,
    format: ObjectFormat,
    helpers: Helpers,
    runtime: Runtime,
) -> None:
    """Raises `InvalidArgument` if one of these objects of the pack is stored with other bytes."""
    bytes_max = runtime.limits.delta_object_bytes_max
    present = await stored.find(set(oids))  # The filter's false alarms end here, with no read of a pack.
    if not present:
        return
    async with stored.readable(present) as sources:
        try:
            with disk_errors("read its cache"):
                if sources.packs:
                    stored_digests = await helper.call(helpers, sources.digests, format.name, bytes_max)
                else:
                    stored_digests = await runtime.threads.run(sources.digests, format.name, bytes_max)
        except TooLarge:
            raise LimitExceeded("the push repeats a stored object that is too large to compare") from None
    with disk_errors("read its cache"):
        pushed_digests = await runtime.threads.run(_digests, checked, stored_digests.keys(), format)
    for oid, digest in stored_digests.items():
        if pushed_digests[oid] != digest:
            raise collision(oid)


def _digests(checked: CheckedPack, oids: Collection[bytes], format: ObjectFormat) -> dict[bytes, bytes]:
    if checked.file:
        return large.read_digests(str(checked.file.parts[PACK]).removesuffix(PACK), oids, format)
    return {oid: content_digest(checked.objects[oid].kind, checked.objects[oid].content) for oid in oids}
