"""Refuse a file that settles a conflict, and seems to have been written before the source last moved.

A caller who merges a busy branch by its name has read some earlier commit of it. A whole file from then would
silently take back what has landed in that file since.
"""

from collections.abc import Sequence

from ravenna.errors import FailedPrecondition, show
from ravenna.git.trees import TreeEntry
from ravenna.replica.graph.objects import ObjectGraph
from ravenna.replica.land.result import ConflictingFile

_CONFLICT_START = b"<<<<<<<"
_CONFLICT_END = b">>>>>>>"
_LINES_WEIGHT = 8  # of comparing lines, for each byte


async def refuse_stale_files(
    objects: ObjectGraph,
    conflicts: Sequence[ConflictingFile],
    merged_tree: bytes,
    settled_tree: bytes,
    source: bytes,
) -> None:
    """Raise `FailedPrecondition` if a settled file undoes a change of the source that did not conflict.

    `merged_tree` is git's result, with conflict markers, and `source` is the commit that is being merged.
    """
    for file in conflicts:
        path = tuple(file.path.split(b"/"))
        entries = [file.ours, await objects.find(merged_tree, path), await objects.find(settled_tree, path)]
        files: list[TreeEntry] = [entry for entry in entries if entry and entry.is_regular_file]
        if len(files) < len(entries):
            continue
        contents = [await objects.read(entry.oid) for entry in files]
        ours, merged, settled = contents
        weight_bytes = _LINES_WEIGHT * sum(map(len, contents))
        line = await objects.compute(weight_bytes, _undone_line, ours, merged, settled)
        if line:
            raise FailedPrecondition(
                f"'{show(file.path)}' undoes a change to the line '{show(line)}', which did not conflict, so "
                "the source may have moved since you read it; settle the file again, or if you mean that, "
                f"merge the commit {source.hex()} by its id"
            )


def _undone_line(ours: bytes, merged: bytes, settled: bytes) -> bytes | None:
    """Return a line that git has cleanly added to our file or removed from it, and `settled` has not."""
    our_lines = set(ours.splitlines())
    merged_lines = merged.splitlines()
    settled_lines = set(settled.splitlines())
    added = _outside_conflicts(merged_lines) - our_lines
    removed = our_lines.difference(merged_lines)
    undone = (added - settled_lines) | (removed & settled_lines)
    return min((line for line in undone if line.strip()), default=None)


def _outside_conflicts(lines: Sequence[bytes]) -> set[bytes]:
    outside = set()
    is_in_conflict = False
    for line in lines:
        if line.startswith(_CONFLICT_START):
            is_in_conflict = True
        elif line.startswith(_CONFLICT_END):
            is_in_conflict = False
        elif not is_in_conflict:
            outside.add(line)
    return outside
