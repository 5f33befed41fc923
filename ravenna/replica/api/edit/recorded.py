"""Keep a landing's changes with its entry in a merge queue, so that they can be made again at its turn.

A merge of its commit would not do, since git takes changes to neighbouring lines for a conflict.
"""

from collections.abc import Sequence

from ravenna.packs.lfs.objects import LfsObjects
from ravenna.proto import changes_pb2 as api
from ravenna.replica.api.edit.staging import stage_edits
from ravenna.replica.api.edit.tree_edits import parse_edits, parsing_weight
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.pending_commit import EditedTree
from ravenna.units import MIB

_RECORDED_BYTES_MAX = 1 * MIB


def record(changes: Sequence[api.FileChange]) -> bytes:
    """Encode changes for `replay`. Returns nothing if they are too large, and must be merged instead."""
    if sum(change.ByteSize() for change in changes) > _RECORDED_BYTES_MAX:
        return b""
    return api.CommitRequest(changes=changes).SerializeToString(deterministic=True)


async def replay(recorded: bytes, lfs: LfsObjects, objects: ObjectGraph, root: bytes) -> EditedTree:
    """Make recorded changes to a tree."""
    changes = api.CommitRequest.FromString(recorded).changes
    edits = await objects.compute(parsing_weight(changes, len(recorded)), parse_edits, changes)
    # The token's quota was checked when the entry joined the queue.
    return await stage_edits(edits, lambda _size_bytes: None, objects, root, lfs=lfs)
