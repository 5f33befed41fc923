"""Copy forward: save the condemned objects that a write needs from the collection under way."""

from ravenna.errors import Unavailable
from ravenna.packs import helper
from ravenna.packs.local import INDEX
from ravenna.packs.salvage import salvage
from ravenna.packs.stored import PARTS, following_manifest
from ravenna.proto import records_pb2 as pb
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository
from ravenna.replica.writer import CHECK_AGAIN, Write


async def copy_forward(repository: Repository, oids: set[bytes], origin: pb.Origin, parts: Parts) -> None:
    """List a pack of these objects and what they reach in condemned packs, as far as they are still
    there. The caller then checks its write afresh, so it need not know whether this was fenced."""
    runtime = parts.runtime

    async def copy() -> Write | None:
        header, packs_that_are = repository.state.header, repository.state.packs_that_are
        trusted, condemned = packs_that_are(pb.Pack.ACTIVE, pb.Pack.SEALED), packs_that_are(pb.Pack.CONDEMNED)
        if not condemned or header.epoch != epoch:
            return None
        async with (
            parts.cache.pinned(repository.id, trusted, (INDEX,)) as safe,
            parts.cache.pinned(repository.id, condemned, PARTS) as doomed,
        ):
            stem, format_name = str(folder / "forward"), header.object_format
            new = await helper.call(
                parts.helpers, salvage, roots, safe, doomed, stem, format_name, runtime.limits
            )
        return Write(origin, [[]], new, 0, header.epoch, header.settings_version) if new else None

    # Within one epoch, what is condemned stays listed for as long as any condemned pack does.
    epoch = repository.state.header.epoch
    roots = set(await repository.objects.find(oids))
    async with parts.cache.scratch_folder() as folder:
        if write := await following_manifest(repository, runtime, copy):
            [outcome] = await repository.writer.write(write)
            if outcome.refusal and outcome.refusal not in CHECK_AGAIN:
                raise Unavailable(outcome.reason)
