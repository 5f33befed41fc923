"""The paths that a change touches, and those that two changes share. Pure."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_SETS_MEMORY_BYTES = 512
_PATH_MEMORY_BYTES = 96  # beside its text


class Footprint(NamedTuple):
    """The paths at which a change can collide with another."""

    # The files that it adds, changes or deletes, and the directories that it removes or renames.
    paths: frozenset[bytes]
    directories: frozenset[bytes]  # all that lead to those

    @classmethod
    def of(cls, paths: Iterable[bytes]) -> "Footprint":
        """Make the footprint of a change to these paths."""
        unique = frozenset(paths)
        return cls(unique, frozenset(_directories_above(unique)))

    @property
    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        return _SETS_MEMORY_BYTES + sum(_PATH_MEMORY_BYTES + len(path) for part in self for path in part)

    def meets(self, other: "Footprint") -> bool:
        """Tell whether `shared_paths` would give any, at less cost."""
        return not (
            self.paths.isdisjoint(other.paths)
            and self.paths.isdisjoint(other.directories)
            and self.directories.isdisjoint(other.paths)
        )

    def shared_paths(self, other: "Footprint") -> list[bytes]:
        """Return, sorted, the paths that both touch, or that one touches and the other has files below.

        A directory is left out if a path in it is named.
        """
        shared = self.paths & other.paths | self.paths & other.directories | self.directories & other.paths
        return sorted(shared.difference(_directories_above(shared)))


NOTHING = Footprint(frozenset(), frozenset())


def _directories_above(paths: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each directory that leads to any of the paths, once."""
    seen = {b""}
    for path in paths:
        directory, _, _ = path.rpartition(b"/")
        while directory not in seen:
            seen.add(directory)
            yield directory
            directory, _, _ = directory.rpartition(b"/")
