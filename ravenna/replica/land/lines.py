"""Tell from the lines of a file what has become of an edit to it. Pure, and linear in the file's size."""

from collections import Counter
from collections.abc import Sequence, Set

Lines = Sequence[bytes]


class LineEdit:
    """An edit, known by its telltale lines: those that only one side has anywhere in the file.

    Lines that occur on both sides, such as closing brackets, say nothing about a later version.
    """

    def __init__(self, before: Lines, after: Lines) -> None:
        self._before = before
        self._after = after
        old = set(before)
        new = set(after)
        self.added = {line for line in new - old if line.strip()}
        self.removed = {line for line in old - new if line.strip()}

    @property
    def has_telltales(self) -> bool:
        return bool(self.added or self.removed)

    def shows_in(self, version: Lines) -> bool:
        """Whether all of its telltales are as it left them."""
        return self.has_telltales and self.added.issubset(version) and self.removed.isdisjoint(version)

    def is_whole_in(self, version: Lines) -> bool:
        """Whether every line that it adds or removes, telltale or not, is still added or removed."""
        counts = Counter(version)
        before = Counter(self._before)
        after = Counter(self._after)
        return (
            before != after
            and all(counts[line] >= after[line] for line in after - before)
            and all(counts[line] <= after[line] for line in before - after)
        )

    def is_gone_from(self, version: Lines) -> bool:
        """Whether all of its telltales are as they were before it."""
        return self.has_telltales and self.added.isdisjoint(version) and self.removed.issubset(version)

    def is_undone_in(self, version: Lines) -> bool:
        """Whether it is gone, and not because someone has rewritten the lines that it added."""
        return self.is_gone_from(version) and bool(self.removed or self._taken_out(version) == self.added)

    def is_partly_restored(self, version: Lines, restored: Lines) -> bool:
        """Whether `version` has undone some part of it that `restored` has."""
        if not self._taken_out(version).isdisjoint(restored):
            return True
        return not self.removed.intersection(version).issubset(restored)

    def overlaps(self, other: "LineEdit") -> bool:
        """Whether both add the same line, or one only removes lines that the other removes too."""
        return bool(self.added & other.added or (not self.added and self.removed & other.removed))

    def has_same_lines_as(self, other: "LineEdit") -> bool:
        """Whether both add and remove just the same lines."""
        changes_counts = Counter(self._before) != Counter(self._after)
        ours = Counter(self._after) + Counter(other._before)
        theirs = Counter(other._after) + Counter(self._before)
        return changes_counts and ours == theirs

    def _taken_out(self, version: Lines) -> set[bytes]:
        """The added lines that the version lacks, and that nothing new stands in place of."""
        shared = set(version).intersection(self._after)
        rewritten = {anchor for anchor, _ in _anchored(version, shared)}
        return {
            line
            for anchor, line in _anchored(self._after, shared)
            if line in self.added and anchor not in rewritten
        }


def _anchored(lines: Lines, shared: Set[bytes]) -> list[tuple[bytes | None, bytes]]:
    """Each line that is not shared, after the nearest shared line above it that is not blank."""
    anchor = None
    found = []
    for line in lines:
        if not line.strip():
            continue
        if line in shared:
            anchor = line
        else:
            found.append((anchor, line))
    return found
