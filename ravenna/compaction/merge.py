"""Merge a segment of packs: copy their entries, verify the copy, list it, and then unlist the inputs.

Each batch of pushes adds a pack, and every lookup pays for their number. A merge keeps pace because it copies
entries as they are, with no search for deltas, and drops no object. `plan.py` chooses the segments.

There are two transactions:

1. List the outputs. Ref-CAS does so only while all inputs are active. Otherwise a slow merge could bring back
   objects whose links a collection has dropped. This leaves a record of the merge in the state.
2. Unlist the inputs, which it does only while they and the outputs are active. Any compactor can send this,
   from the record.

Most merges keep every entry's rank, and so need nothing but their inputs. One that *completes* its output
also adds the bases that its inputs lack. That is safe whatever a collection does meanwhile: outputs are
listed only while the inputs are active, and a collection keeps each base of an active entry, with all that
it links to. It does not keep the deeper links of a base's own chain, so those are never copied.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

from ravenna.compaction import plan
from ravenna.compaction.leases import leased
from ravenna.compaction.plan import Segment
from ravenna.compaction.repository import MaintainedRepository
from ravenna.errors import Aborted, DataLoss
from ravenna.packs.read.bulk import StoredObjects
from ravenna.packs.read.local import LocalPack
from ravenna.packs.read.locator import Locator
from ravenna.packs.read.ranges import RangeReader
from ravenna.packs.repack.completing import outside_bases, write_bases
from ravenna.packs.repack.verifying import verified_copy
from ravenna.packs.store.disk_cache import PackCache
from ravenna.packs.store.stored import NewPack
from ravenna.packs.store.workspace import ProgressCallback, Workspace, ignore_progress
from ravenna.proto import records_pb2 as pb

log = logging.getLogger(__name__)

# An output counts as searched for deltas if this share of the inputs' bytes was.
_SEARCHED_SHARE_MIN = 0.9


class _UnreadableBase(DataLoss):
    """A delta's base cannot be read.

    It is not a `DamagedPack`: the caller would then retry without that pack, which is not an input.
    """


async def merge(
    repository: MaintainedRepository,
    segment: Segment,
    report: ProgressCallback = ignore_progress,
    must_complete: bool = False,
) -> None:
    """Replace the segment's packs by one pack, or by two if blobs are kept apart.

    If a base that would complete the output is damaged, the output is left thin so that merges go on. With
    `must_complete`, that raises `DataLoss` instead.

    Raises `Aborted` if another compactor or a collection gets there first, and `DamagedPack` for an input.
    """
    inputs = segment.packs
    async with leased(repository, segment.leases), repository.workspace() as workspace:
        await _require_active(repository, inputs)
        if repository.fit_in_memory(inputs):
            sources = [await repository.store.read(repository.id, pack) for pack in inputs]
        else:
            sources = await workspace.fetch(inputs, report)
        report("merging packs", 0, len(inputs))

        keep_ranks = not segment.complete
        if segment.complete and any(pack.thin for pack in inputs):
            try:
                sources = await _fetch_bases(repository, workspace, inputs, sources) + sources
            except _UnreadableBase as error:
                if must_complete:
                    raise
                repository.runtime.metrics.damaged_packs.inc()
                details = {"repository_id": repository.id, "cause": str(error)}
                log.error("a merge was left thin", extra=details)
                keep_ranks = True
        outputs = await _write_outputs(repository, workspace, inputs, sources, keep_ranks)

        # The outputs get their names only as they are uploaded, so the first transaction has none.
        record = pb.Merge(inputs=[pack.name for pack in inputs])
        listed_outputs = await repository.change(pb.Transaction(list_merged=record), outputs)
        record.outputs.extend(pack.name for pack in listed_outputs)
        report("merging packs", len(inputs), len(inputs))
        await _unlist_inputs(repository, record)


async def complete_thin_packs(
    repository: MaintainedRepository, report: ProgressCallback = ignore_progress
) -> None:
    """Replace the thin packs by complete ones. It stops short if pushes keep bringing more."""
    await repository.refresh()
    packs_left = sum(1 for pack in repository.state.packs.values() if pack.thin)
    while packs_left > 0:
        segment = plan.thin_segment(repository.state, repository.limits)
        if not segment:
            return
        await merge(repository, segment, report, must_complete=True)
        packs_left -= len(segment.packs)


async def resume(repository: MaintainedRepository, record: pb.Merge) -> None:
    """Finish a merge whose outputs are listed, from the record that it left in the state.

    Raises `DamagedPack`, and keeps the inputs, if an output has gone bad meanwhile.
    """
    packs = repository.state.packs
    outputs = [packs[name] for name in record.outputs if name in packs]
    for pack in outputs:
        await repository.store.check(repository.id, pack)
    await _unlist_inputs(repository, record)


async def _require_active(repository: MaintainedRepository, inputs: Sequence[pb.Pack]) -> None:
    """Raise `Aborted` unless each input is still listed just as it was chosen, and so is active."""
    await repository.refresh()
    if any(repository.state.packs.get(pack.name) != pack for pack in inputs):
        raise Aborted("the segment has been taken")


async def _fetch_bases(
    repository: MaintainedRepository,
    workspace: Workspace,
    inputs: Sequence[pb.Pack],
    sources: list[LocalPack],
) -> list[LocalPack]:
    """Return a pack of the bases that the inputs lack, if they lack any. Raises `_UnreadableBase`."""
    format_name = repository.format_name
    oids = await repository.run_blocking(inputs, outside_bases, sources, format_name)
    if not oids:
        return []
    # The cache is this job's own, so all that it holds has just come from the blob store.
    cache = PackCache(workspace.new_path(), repository.store, repository.runtime)
    ranges = RangeReader(cache, repository.store, repository.runtime)
    objects = StoredObjects(Locator(repository, ranges))
    try:
        async with objects.readable(oids) as bases:
            stem = str(workspace.new_path())
            return [await repository.run_blocking(inputs, write_bases, oids, bases, stem, format_name)]
    except DataLoss as error:
        await _require_active(repository, inputs)  # If they are not, their bases were free to go.
        raise _UnreadableBase(f"a delta base cannot be read: {error}") from None


async def _write_outputs(
    repository: MaintainedRepository,
    workspace: Workspace,
    inputs: Sequence[pb.Pack],
    sources: list[LocalPack],
    keep_ranks: bool,
) -> list[NewPack]:
    """Copy the entries of `sources` into new packs, and verify that those hold exactly the same objects."""
    # A large merge puts blobs in one output, and commits, trees and tags in another. Packs that are apart
    # already stay so, and are only ever merged with their like.
    is_split_already = inputs[0].content != pb.Pack.MIXED
    split = is_split_already or plan.total_weight(inputs) >= repository.limits.merge.split_bytes_min
    stem = str(workspace.new_path())
    outputs = await repository.run_blocking(
        inputs, verified_copy, sources, stem, repository.format_name, split, keep_ranks
    )
    total_bytes = sum(pack.pack_bytes for pack in inputs)
    searched_bytes = sum(pack.pack_bytes for pack in inputs if pack.delta_searched)
    for output in outputs:
        output.description.delta_searched = searched_bytes >= _SEARCHED_SHARE_MIN * total_bytes
    return outputs


async def _unlist_inputs(repository: MaintainedRepository, record: pb.Merge) -> None:
    with suppress(Aborted):  # Another compactor has done it, or a collection has sealed the packs.
        await repository.change(pb.Transaction(unlist_merged=record))
        repository.runtime.metrics.merges.inc()
