"""Copy forward: save the condemned objects that a write needs from the collection under way."""

from ravenna.errors import Unavailable
from ravenna.packs import helper
from ravenna.packs.cache import PackCache
from ravenna.packs.helper import Helpers
from ravenna.packs.local import INDEX
from ravenna.packs.salvage import salvage
from ravenna.packs.stored import PARTS, following_manifest
from ravenna.proto import records_pb2 as pb
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.batch import Transaction, Write
from ravenna.replica.write.checked import of_copies
from ravenna.replica.write.commit import CHECK_AGAIN, Committer, NotCommitted
from ravenna.replica.write.request import Provenance
from ravenna.runtime import Runtime


async def copy_forward(
    repository: Repository,
    oids: set[bytes],
    mark: Provenance,
    committer: Committer,
    cache: PackCache,
    helpers: Helpers,
    runtime: Runtime,
) -> None:
    """List a pack of these objects and what they reach in condemned packs, as far as they are still
    there. The caller then checks its write afresh, so it need not know whether this was fenced."""

    async def copy() -> Write | None:
        header, packs_that_are = repository.state.header, repository.state.packs_that_are
        trusted, condemned = packs_that_are(pb.Pack.ACTIVE, pb.Pack.SEALED), packs_that_are(pb.Pack.CONDEMNED)
        if not condemned or header.epoch != epoch:
            return None
        async with (
            cache.pinned(repository.id, trusted, (INDEX,)) as safe,
            cache.pinned(repository.id, condemned, PARTS) as doomed,
        ):
            stem, format_name = str(folder / "forward"), header.object_format
            new = await helper.call(helpers, salvage, roots, safe, doomed, stem, format_name, runtime.limits)
        if not new:
            return None
        return Write([Transaction([], mark)], of_copies(new), header.epoch, header.settings_version)

    # Within one epoch, what is condemned stays listed for as long as any condemned pack does.
    epoch = repository.state.header.epoch
    roots = set(await repository.objects.find(oids))
    async with cache.scratch_folder() as folder:
        if write := await following_manifest(repository, runtime, copy):
            answer = await committer.commit_alone(write)
            assert not isinstance(answer, NotCommitted)
            [outcome] = answer
            if outcome.refusal and outcome.refusal not in CHECK_AGAIN:
                raise Unavailable(outcome.reason)
