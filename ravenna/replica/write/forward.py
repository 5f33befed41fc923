"""Copy forward: save the objects that a write needs from the garbage collection that is under way.

A collection condemns packs, and later deletes them. A write may not link to an object that only condemned
packs hold, so such objects are first copied into a new pack.
"""

from ravenna.errors import Unavailable
from ravenna.packs import helper
from ravenna.packs.helper import Helpers
from ravenna.packs.read.local import INDEX
from ravenna.packs.repack.salvage import salvage
from ravenna.packs.store.checked import guarded
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import PARTS, retry_if_repacked
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.batch import Transaction, Write
from ravenna.replica.write.checked import pack_of_copies
from ravenna.replica.write.commit import CHECK_AGAIN, Committer, NotCommitted
from ravenna.replica.write.request import Provenance
from ravenna.runtime import Runtime


async def copy_forward(
    repository: Repository,
    oids: set[bytes],
    provenance: Provenance,
    *,
    settings_version: int,
    committer: Committer,
    cache: PackCache,
    helpers: Helpers,
    runtime: Runtime,
) -> None:
    """List a pack of these objects and of what they reach in condemned packs, as far as those still exist.

    The caller then checks its write afresh, so it need not know whether the copy was fenced.
    `settings_version` is the one that the write was checked against, so a ban since then fences the copy.
    """
    # Within one epoch, what is condemned stays listed for as long as any condemned pack does.
    epoch = repository.state.header.epoch
    roots = set(await repository.objects.find(oids))

    async def copy_objects() -> Write | None:
        """Make the write that lists the copies. None if there is nothing to copy, or it is too late to."""
        header = repository.state.header
        trusted = repository.state.packs_with_status(pb.Pack.ACTIVE, pb.Pack.SEALED)
        condemned = repository.state.packs_with_status(pb.Pack.CONDEMNED)
        if not condemned or header.epoch != epoch:
            return None
        # The copying stops at objects that trusted packs hold, so only the indexes of those are needed.
        async with (
            guarded(cache, repository.id, trusted, (INDEX,)) as local_trusted,
            guarded(cache, repository.id, condemned, PARTS) as local_condemned,
        ):
            stem = str(scratch / "forward")
            arguments = (roots, local_trusted, local_condemned, stem, header.object_format, runtime.limits)
            copies = await helper.call(helpers, salvage, *arguments)
        if not copies:
            return None
        # With the idempotency key, the write that is still to come would be taken for a repeat of this.
        moves_no_ref = Transaction([], Provenance(provenance.origin))
        return Write([moves_no_ref], pack_of_copies(copies), header.epoch, settings_version)

    async with cache.scratch.directory() as scratch:
        write = await retry_if_repacked(repository, runtime, copy_objects)
        if write:
            outcomes = await committer.commit_alone(write)
            assert not isinstance(outcomes, NotCommitted)
            [outcome] = outcomes
            if outcome.refusal and outcome.refusal not in CHECK_AGAIN:
                raise Unavailable(outcome.reason)
