"""The statuses of a repository's commits, as part of its state. Pure.

Every node replays the same records, so the bounds here are part of the storage format, and no setting.
"""

from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Mapping

from ravenna.proto import records_pb2 as pb
from ravenna.units import MIB

CHECKS_OF_A_COMMIT_MAX = 100

_BYTES_MAX = 8 * MIB  # Past this, the commits that were least recently reported on lose their statuses.
_NONE: Mapping[str, pb.Status] = {}


def check_key(check: str) -> str:
    """The form in which the names of checks are compared. As on GitHub, case does not matter."""
    return check.lower()


class Statuses:
    """The latest status of each check, for each commit that has any."""

    def __init__(self, statuses: Iterable[pb.Status] = ()) -> None:
        # The inner dicts are replaced and never changed, so copies share them.
        self._by_commit: OrderedDict[bytes, Mapping[str, pb.Status]] = OrderedDict()
        self._size_bytes = 0
        for status in statuses:
            self.put(status)

    def __bool__(self) -> bool:
        return bool(self._by_commit)

    def __iter__(self) -> Iterator[pb.Status]:
        """All of them, in an order in which `put` would rebuild this."""
        return (status for by_check in self._by_commit.values() for status in by_check.values())

    def of(self, commit: bytes) -> Mapping[str, pb.Status]:
        """Return a commit's statuses, by `check_key`."""
        return self._by_commit.get(commit, _NONE)

    def get(self, commit: bytes, check: str) -> pb.Status | None:
        """Return a commit's status for one check, if it has one."""
        return self.of(commit).get(check_key(check))

    def put(self, status: pb.Status) -> None:
        """Set a status, which must not be changed afterwards."""
        by_check = {**self._pop(status.commit), check_key(status.check): status}
        self._by_commit[status.commit] = by_check
        self._size_bytes += _size_bytes(by_check)
        while self._size_bytes > _BYTES_MAX:
            self._pop(next(iter(self._by_commit)))

    def drop_through(self, version: int, kept_commits: Container[bytes]) -> None:
        """Forget the commits that have had no status since a version, except for some."""
        for commit, by_check in list(self._by_commit.items()):
            if commit not in kept_commits and all(status.version <= version for status in by_check.values()):
                self._pop(commit)

    def copy(self) -> "Statuses":
        """Return a copy that later changes to these do not affect."""
        copy = Statuses()
        copy._by_commit = self._by_commit.copy()
        copy._size_bytes = self._size_bytes
        return copy

    def _pop(self, commit: bytes) -> Mapping[str, pb.Status]:
        by_check = self._by_commit.pop(commit, _NONE)
        self._size_bytes -= _size_bytes(by_check)
        return by_check


class PendingStatuses:
    """A repository's statuses as they would be after some more. It leaves the state as it is."""

    def __init__(self, statuses: Statuses) -> None:
        self._stored = statuses
        self._changed: dict[bytes, Mapping[str, pb.Status]] = {}

    def get(self, commit: bytes, check: str) -> pb.Status | None:
        """Return a commit's status for one check, if it has one."""
        return self._of(commit).get(check_key(check))

    def holds(self, condition: pb.StatusVersion) -> bool:
        """Whether a status is still the one that the sender has seen."""
        status = self.get(condition.commit, condition.check)
        return (status.version if status else 0) == condition.version

    def try_put(self, status: pb.Status, version: int) -> bool:
        """Set a status, unless that would give its commit too many checks."""
        by_check = {
            **self._of(status.commit),
            check_key(status.check): pb.Status(state=status.state, version=version),
        }
        if len(by_check) > CHECKS_OF_A_COMMIT_MAX:
            return False
        self._changed[status.commit] = by_check
        return True

    def _of(self, commit: bytes) -> Mapping[str, pb.Status]:
        return self._changed.get(commit) or self._stored.of(commit)


def _size_bytes(by_check: Mapping[str, pb.Status]) -> int:
    return sum(status.ByteSize() for status in by_check.values())
