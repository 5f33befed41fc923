"""Tell from the lines of a file what has become of an edit to it. Pure, and linear in the file's size."""

from collections import Counter
from collections.abc import Sequence, Set

Lines = Sequence[bytes]

_WHITESPACE = b" \t\r"


class LineEdit:
    """An edit, known by its *distinctive lines*: those that only one side has anywhere in the file.

    Blank lines, and lines that occur on both sides, such as closing brackets, say nothing about a later
    version. No diff is computed, so it does not matter where in the file a line is.
    """

    def __init__(self, before: Lines, after: Lines) -> None:
        self._before = before
        self._after = after
        old_lines = set(before)
        new_lines = set(after)
        self.added = {line for line in new_lines - old_lines if line.strip()}
        self.removed = {line for line in old_lines - new_lines if line.strip()}

    @property
    def has_distinctive_lines(self) -> bool:
        """Whether there is any line to look for. An edit that only moves or repeats lines has none."""
        return bool(self.added or self.removed)

    def shows_in(self, version: Lines) -> bool:
        """Tell whether all of its distinctive lines are as the edit left them."""
        return (
            self.has_distinctive_lines and self.added.issubset(version) and self.removed.isdisjoint(version)
        )

    def is_gone_from(self, version: Lines) -> bool:
        """Tell whether all of its distinctive lines are as they were before the edit."""
        return (
            self.has_distinctive_lines and self.added.isdisjoint(version) and self.removed.issubset(version)
        )

    def is_whole_in(self, version: Lines) -> bool:
        """Tell whether every line that it adds or removes, distinctive or not, is still added or removed."""
        in_version = Counter(version)
        before = Counter(self._before)
        after = Counter(self._after)
        if before == after:  # It only reorders lines, which counting cannot see.
            return False
        keeps_additions = all(in_version[line] >= after[line] for line in after - before)
        return keeps_additions and all(in_version[line] <= after[line] for line in before - after)

    def is_undone_in(self, version: Lines) -> bool:
        """Tell whether it is gone, and not because someone has rewritten the lines that it added."""
        if not self.is_gone_from(version):
            return False
        if self.removed:  # The lines that it removed are back.
            return True
        return self._added_lines_deleted_in(version) == self.added

    def is_partly_restored(self, version: Lines, restored: Lines) -> bool:
        """Tell whether `version` has reverted some part of the edit that `restored` has."""
        restores_an_addition = not self._added_lines_deleted_in(version).isdisjoint(restored)
        if restores_an_addition:
            return True
        lines_put_back = self.removed.intersection(version)
        return not lines_put_back.issubset(restored)

    def overlaps(self, other: "LineEdit") -> bool:
        """Tell whether both edits add a line in common or, if this one adds none, remove one in common."""
        if self.added:
            return not self.added.isdisjoint(other.added)
        return not self.removed.isdisjoint(other.removed)

    def has_same_lines_as(self, other: "LineEdit") -> bool:
        """Tell whether both add and remove just the same lines, the same number of times."""
        before = Counter(self._before)
        after = Counter(self._after)
        if before == after:  # It only reorders lines, which counting cannot see.
            return False
        # This compares "after minus before" of the two, rearranged since a Counter drops negative counts.
        return after + Counter(other._before) == Counter(other._after) + before

    def _added_lines_deleted_in(self, version: Lines) -> set[bytes]:
        """Return the added lines that the version lacks, and that nothing new stands in place of.

        A line's place is its *anchor*: the nearest line above it that both texts have.
        """
        shared = set(version).intersection(self._after)
        anchors_of_new_lines = {anchor for anchor, _ in _unshared_lines(version, shared)}
        return {
            line
            for anchor, line in _unshared_lines(self._after, shared)
            if line in self.added and anchor not in anchors_of_new_lines
        }


def _unshared_lines(lines: Lines, shared: Set[bytes]) -> list[tuple[bytes | None, bytes]]:
    """Return (anchor, line) for each line that is not shared. Blank lines count as neither."""
    anchor = None  # the start of the file
    unshared = []
    for line in lines:
        if not line.strip():
            continue
        if line in shared:
            anchor = line
        else:
            unshared.append((anchor, line))
    return unshared


def fingerprint(before: Lines, after: Lines) -> int:
    """A hash of how often an edit adds or removes each line. Like a patch id, it ignores whitespace.

    But not in an edit of nothing else: to indent a line is not the same change as to outdent it.
    """
    old_counts = Counter(before)
    new_counts = Counter(after)
    changed_lines = {line for line, _ in old_counts.items() ^ new_counts.items()}
    exact = {line: new_counts[line] - old_counts[line] for line in changed_lines}
    balance: Counter[bytes] = Counter()
    for line, count in exact.items():
        balance[line.translate(None, _WHITESPACE)] += count
    without_whitespace = frozenset((line, count) for line, count in balance.items() if line and count)
    return hash(without_whitespace or frozenset(exact.items()))
