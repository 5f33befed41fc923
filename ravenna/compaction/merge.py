"""Merge a segment: copy its entries, verify the copy, list it, and then unlist the inputs."""

import filecmp
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ravenna.compaction.leases import leased
from ravenna.compaction.plan import Segment
from ravenna.compaction.target import Target
from ravenna.errors import Aborted, RavennaError
from ravenna.git.process import run_git
from ravenna.packs import helper
from ravenna.packs.copying import copy_packs, holds_exactly
from ravenna.packs.local import INDEX, PACK, LocalPack
from ravenna.packs.stored import NewPack, weight
from ravenna.packs.workspace import Report, Workspace, quietly
from ravenna.proto import records_pb2 as pb

_SEARCHED_SHARE_MIN = 0.9


def is_small(segment: Segment, target: Target) -> bool:
    return sum(map(weight, segment.packs)) <= target.limits.merge_in_memory_bytes_max


async def merge(target: Target, segment: Segment, report: Report = quietly) -> None:
    """Raises `Aborted` if another worker or a collection gets there first, and `Damaged` for an input."""
    inputs, small = segment.packs, is_small(segment, target)
    async with leased(target, segment.leases), target.workspace() as space:
        await target.refresh()
        if any(target.state.packs.get(pack.name) != pack for pack in inputs):
            raise Aborted("the segment has been taken")
        if small:
            sources = [await target.store.read(target.id, pack) for pack in inputs]
        else:
            sources = await space.fetch(inputs, report)
        report("merging packs", 0, len(inputs))
        # Packs that are apart already stay so, and are only ever merged with their like.
        split = (
            inputs[0].content != pb.Pack.MIXED or sum(map(weight, inputs)) >= target.limits.split_bytes_min
        )
        outputs = await verified_copy(target, space, sources, split, small)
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


async def resume(target: Target, record: pb.Merge) -> None:
    """The first transaction left its record in the state, so any worker can make the second. Raises
    `Damaged`, and keeps the inputs, if an output has gone bad meanwhile."""
    for pack in filter(None, [target.state.packs.get(name) for name in record.outputs]):
        await target.store.check(target.id, pack)
    await _finish(target, record)


async def _finish(target: Target, record: pb.Merge) -> None:
    with suppress(Aborted):  # Another has, or a collection has sealed the packs.
        await target.change(pb.Transaction(unlist_merged=record))
        target.runtime.metrics.merges.inc()


async def verified_copy(
    target: Target, space: Workspace, sources: Sequence[LocalPack], split: bool, small: bool
) -> list[NewPack]:
    """New packs in which C git finds exactly the sources' objects."""
    format_name, stem = target.state.header.object_format, str(space.new_path())
    threads, helpers = target.runtime.threads, target.tools.helpers
    if small:
        outputs = await threads.run(copy_packs, sources, stem, format_name, split)
    else:
        outputs = await helper.call(helpers, copy_packs, sources, stem, format_name, split)
    indexes = [await verified_index(target, space, output) for output in outputs]
    if small:
        exact = await threads.run(holds_exactly, indexes, sources, format_name)
    else:
        exact = await helper.call(helpers, holds_exactly, indexes, sources, format_name)
    if not exact:
        raise RavennaError("a new pack does not hold exactly the objects of its inputs")
    return outputs


async def verified_index(target: Target, space: Workspace, new: NewPack) -> Path:
    """Have C git inflate and name every object, and require the index that we made."""
    pack, ours, theirs = new.parts[PACK], new.parts[INDEX], space.new_path().with_suffix(INDEX)
    assert isinstance(pack, Path) and isinstance(ours, Path)
    format_flag = f"--object-format={target.state.header.object_format}"
    arguments = [
        "-c",
        "core.fsync=none",
        "index-pack",
        "--threads=1",
        format_flag,
        "-o",
        str(theirs),
        str(pack),
    ]
    await run_git(target.tools.git, arguments, space.folder)
    if not await target.runtime.threads.run(filecmp.cmp, ours, theirs, False):
        raise RavennaError("a new pack does not match its index")
    return theirs
