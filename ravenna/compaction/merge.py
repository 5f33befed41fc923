"""Merge a segment: copy its entries, verify the copy, list it, and then unlist the inputs.

Most merges keep every entry's rank, and so need nothing but their inputs. One that completes its output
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
from ravenna.compaction.target import MaintainedRepository
from ravenna.errors import Aborted, DataLoss
from ravenna.packs.cache import PackCache
from ravenna.packs.completing import outside_bases, write_bases
from ravenna.packs.local import LocalPack
from ravenna.packs.locator import Locator
from ravenna.packs.objects import StoredObjects
from ravenna.packs.ranges import RangeReader
from ravenna.packs.stored import weight
from ravenna.packs.verifying import verified_copy
from ravenna.packs.workspace import ProgressCallback, Workspace, quietly
from ravenna.proto import records_pb2 as pb

log = logging.getLogger(__name__)

_SEARCHED_SHARE_MIN = 0.9


class _BaseDamaged(DataLoss):
    """A base is unreadable. It is not `Damaged`, which would have the caller try again without that pack."""


async def merge(
    target: MaintainedRepository, segment: Segment, report: ProgressCallback = quietly, insists: bool = False
) -> None:
    """Raises `Aborted` if another worker or a collection gets there first, and `Damaged` for an input.

    If a base is damaged, the output is left thin so that merges go on, unless the caller `insists`.
    """
    inputs = segment.packs
    async with leased(target, segment.leases), target.workspace() as space:
        await _require_active(target, inputs)
        if target.fit_in_memory(inputs):
            sources = [await target.store.read(target.id, pack) for pack in inputs]
        else:
            sources = await space.fetch(inputs, report)
        report("merging packs", 0, len(inputs))
        keep_ranks = not segment.complete
        if segment.complete and any(pack.thin for pack in inputs):
            try:
                sources = await _fetch_bases(target, space, inputs, sources) + sources
            except _BaseDamaged as damage:
                if insists:
                    raise
                target.runtime.metrics.damaged_packs.inc()
                log.error("a merge was left thin", extra={"repository_id": target.id, "cause": str(damage)})
                keep_ranks = True
        # Packs that are apart already stay so, and are only ever merged with their like.
        split = (
            inputs[0].content != pb.Pack.MIXED
            or sum(map(weight, inputs)) >= target.limits.merge.split_bytes_min
        )
        stem = str(space.new_path())
        format_name = target.state.header.object_format
        outputs = await target.work_on(inputs, verified_copy, sources, stem, format_name, split, keep_ranks)
        searched_bytes = sum(pack.pack_bytes for pack in inputs if pack.delta_searched)
        for output in outputs:
            output.description.delta_searched = searched_bytes >= _SEARCHED_SHARE_MIN * sum(
                p.pack_bytes for p in inputs
            )
        record = pb.Merge(inputs=[pack.name for pack in inputs])
        record.outputs.extend(
            pack.name for pack in await target.change(pb.Transaction(list_merged=record), outputs)
        )
        report("merging packs", len(inputs), len(inputs))
        await _finish(target, record)


async def complete_thin_packs(target: MaintainedRepository, report: ProgressCallback = quietly) -> None:
    """Replace the thin packs by complete ones. It stops short if pushes keep bringing more."""
    await target.refresh()
    left = sum(pack.thin for pack in target.state.packs.values())
    while left > 0 and (segment := plan.thin_segment(target.state, target.limits)):
        await merge(target, segment, report, insists=True)
        left -= len(segment.packs)


async def resume(target: MaintainedRepository, record: pb.Merge) -> None:
    """The first transaction left its record in the state, so any worker can make the second. Raises
    `Damaged`, and keeps the inputs, if an output has gone bad meanwhile."""
    for pack in filter(None, [target.state.packs.get(name) for name in record.outputs]):
        await target.store.check(target.id, pack)
    await _finish(target, record)


async def _finish(target: MaintainedRepository, record: pb.Merge) -> None:
    with suppress(Aborted):  # Another has, or a collection has sealed the packs.
        await target.change(pb.Transaction(unlist_merged=record))
        target.runtime.metrics.merges.inc()


async def _require_active(target: MaintainedRepository, inputs: Sequence[pb.Pack]) -> None:
    await target.refresh()
    if any(target.state.packs.get(pack.name) != pack for pack in inputs):
        raise Aborted("the segment has been taken")


async def _fetch_bases(
    target: MaintainedRepository, space: Workspace, inputs: Sequence[pb.Pack], sources: list[LocalPack]
) -> list[LocalPack]:
    """A pack of the bases that the inputs lack, if they lack any."""
    format_name = target.state.header.object_format
    oids = await target.work_on(inputs, outside_bases, sources, format_name)
    if not oids:
        return []
    # The cache is this job's own, so all that it holds has just come from the blob store.
    cache = PackCache(space.new_path(), target.store, target.runtime)
    objects = StoredObjects(Locator(target, RangeReader(cache, target.store, target.runtime)))
    try:
        async with objects.readable(oids) as bases:
            return [
                await target.work_on(inputs, write_bases, oids, bases, str(space.new_path()), format_name)
            ]
    except DataLoss as error:
        await _require_active(target, inputs)  # If they are not, their bases were free to go.
        raise _BaseDamaged(f"a delta base cannot be read: {error}") from None
