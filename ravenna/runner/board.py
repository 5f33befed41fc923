"""What a runner knows of the candidates: which one to test next, and which need no more testing. Pure."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from ravenna.client import BranchQueue, Status

PENDING = "pending"
# How the description of a pending status begins if its runner has given the candidate back.
RELEASED = "Waiting for a runner"

_RENEW_SECONDS_MAX = 10.0
_RENEWALS_MISSED_MAX = 3  # After so many, a claim is taken over.
_RENEWALS_IN_A_TIMEOUT = 6  # So a claim is taken over well before the queue would give up on the check.


class Task(NamedTuple):
    """A candidate for which the check has no result yet."""

    ref: str
    commit: str
    base: str  # where its branch is
    changes: int
    status_version: int  # of its present status, or zero if it has none
    holder: str  # the description of the pending status of whoever is testing it, if anyone is
    check_timeout_seconds: float

    @property
    def renew_seconds(self) -> float:
        """How often a claim on it is renewed."""
        return min(_RENEW_SECONDS_MAX, self.check_timeout_seconds / _RENEWALS_IN_A_TIMEOUT)


def requires(queue: BranchQueue, check: str) -> bool:
    """Whether a queue waits for this check."""
    return check.lower() in map(str.lower, queue.required_checks)


def open_tasks(queues: Iterable[BranchQueue], check: str) -> list[Task]:
    """List the candidates that wait for a check, the shortest first."""
    tasks = []
    for queue in queues:
        for candidate in queue.candidates if requires(queue, check) else ():
            status = next((one for one in candidate.statuses if one.check.lower() == check.lower()), Status())
            # An older status is of an earlier try, and only its success still counts.
            is_current = status.version > candidate.version
            has_result = status.state == "success" or (is_current and status.state != PENDING)
            if has_result or candidate.state != "testing":
                continue
            is_claimed = is_current and not status.description.startswith(RELEASED)
            task = Task(
                ref=candidate.ref,
                commit=candidate.commit,
                base=queue.commit,
                changes=candidate.changes,
                status_version=status.version,
                holder=(status.description or PENDING) if is_claimed else "",
                check_timeout_seconds=queue.check_timeout_seconds,
            )
            tasks.append(task)
    return sorted(tasks, key=lambda task: task.changes)


class Board:
    """The open tasks as last seen, and since when each has had its status.

    Times are of the runner's monotonic clock, so no two machines need to agree on the time.
    """

    def __init__(self, own_holder: str) -> None:
        self.tasks: dict[str, Task] = {}  # by ref
        self._own_holder = own_holder
        self._first_seen: dict[tuple[str, int], float] = {}  # by ref and version of the status
        self._not_before: dict[str, float] = {}  # by ref
        self._outdated_through: dict[str, int] = {}  # by ref, a version of its status

    def update(self, tasks: Iterable[Task], now: float) -> None:
        """Take in the tasks that are open now."""
        self.tasks = {task.ref: task for task in tasks}
        keys = {_key(task) for task in self.tasks.values()}
        self._first_seen = {key: self._first_seen.get(key, now) for key in keys}
        self._outdated_through = {ref: n for ref, n in self._outdated_through.items() if ref in self.tasks}
        self._not_before = {ref: time for ref, time in self._not_before.items() if ref in self.tasks}

    def restart_clocks(self, now: float) -> None:
        """Give all claims their full time again, as when no one could reach the server to renew them."""
        self._first_seen = dict.fromkeys(self._first_seen, now)

    def mark_outdated(self, task: Task, status_version: int) -> None:
        """Note that a task's status is newer than this version, though the board may not show that yet."""
        self._outdated_through[task.ref] = status_version

    def postpone(self, task: Task, until: float) -> None:
        """Leave a task to other runners for a while."""
        self._not_before[task.ref] = until

    def free_tasks(self, running_commits: Container[str], now: float) -> list[Task]:
        """List the candidates that no live runner is testing, the shortest first."""
        free = []
        for task in self.tasks.values():
            is_postponed = now < self._not_before.get(task.ref, now)
            is_outdated = task.status_version <= self._outdated_through.get(task.ref, -1)
            if task.commit in running_commits or is_postponed or is_outdated:
                continue
            is_stale = now - self._first_seen[_key(task)] > _RENEWALS_MISSED_MAX * task.renew_seconds
            if task.holder in ("", self._own_holder) or is_stale:
                free.append(task)
        return free


def choices_after(races_lost: int) -> int:
    """Among how many of the shortest free candidates a job picks, after so many lost races in a row.

    Idle runners all want the shortest. If all the losers went on to the next, only one would start at a time.
    """
    return 1 if races_lost < 2 else 2 * races_lost + 2


def _key(task: Task) -> tuple[str, int]:
    return task.ref, task.status_version
