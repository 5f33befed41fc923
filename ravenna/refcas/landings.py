"""Counts of each branch's landings over time, and its latest landings, as part of a repository's state. Pure.

The log has every landing, but a week of it may hold millions. Counting them as the records are applied takes
a few steps for each landing, and lets a chart be drawn with no read of the log.

These are only for people to look at. Nothing is decided from them, so it does no harm that a state from a
checkpoint of an earlier release starts without them.
"""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
LATEST_MAX = 20  # landings that are kept for each branch

_MINUTES_KEPT = 60
_HOURS_KEPT = 7 * 24
# Any branch can be landed on. Once so many have been, the quieter half is forgotten.
_BRANCHES_MAX = 128
_CANCELLED = "cancelled"  # the outcome of an entry that was taken out of its queue


class Landing(NamedTuple):
    """One change that has reached a branch. `pb.PastLanding` explains the fields."""

    version: int
    time_ms: int
    old: bytes
    new: bytes
    actor: str
    token_id: str


class Histogram:
    """Counts of events in the newest few intervals of one length, which are numbered from the Unix epoch."""

    def __init__(self, interval_ms: int, intervals_kept: int) -> None:
        self._interval_ms = interval_ms
        self._intervals_kept = intervals_kept
        self.counts: dict[int, int] = {}  # by the interval's number; an empty interval is left out

    def add(self, time_ms: int) -> None:
        """Count one event."""
        number = time_ms // self._interval_ms
        if number in self.counts:
            self.counts[number] += 1
            return
        oldest = number - self._intervals_kept
        self.counts = {kept: count for kept, count in self.counts.items() if oldest < kept}
        self.counts[number] = 1
        if len(self.counts) > self._intervals_kept:  # A clock has gone back.
            del self.counts[max(self.counts)]

    def between(self, start_ms: int, end_ms: int) -> int:
        """Count the events from one boundary of intervals up to another."""
        numbers = range(start_ms // self._interval_ms, end_ms // self._interval_ms)
        return sum(self.counts.get(number, 0) for number in numbers)


class Tally:
    """Counts of one kind of event: by the minute for an hour, and by the hour for a week."""

    def __init__(self) -> None:
        self._minutes = Histogram(MINUTE_MS, _MINUTES_KEPT)
        self._hours = Histogram(HOUR_MS, _HOURS_KEPT)

    def add(self, time_ms: int) -> None:
        """Count one event."""
        self._minutes.add(time_ms)
        self._hours.add(time_ms)

    def within(self, start_ms: int, length_ms: int) -> int:
        """Count the events of a span, which is either whole hours or some minutes of the last hour."""
        histogram = self._minutes if length_ms < HOUR_MS else self._hours
        return histogram.between(start_ms, start_ms + length_ms)

    def in_week_before(self, time_ms: int) -> int:
        """Count the events of the last week."""
        oldest = time_ms // HOUR_MS - _HOURS_KEPT
        return sum(count for hour, count in self._hours.counts.items() if hour > oldest)

    def encode(self) -> pb.Tally:
        """Return the counts for a checkpoint."""
        minutes = self._minutes.counts
        hours = self._hours.counts
        return pb.Tally(
            minutes=minutes.keys(),
            minute_counts=minutes.values(),
            hours=hours.keys(),
            hour_counts=hours.values(),
        )

    @classmethod
    def decode(cls, stored: pb.Tally) -> "Tally":
        """Read what `encode` has returned."""
        tally = cls()
        tally._minutes.counts = dict(zip(stored.minutes, stored.minute_counts, strict=True))
        tally._hours.counts = dict(zip(stored.hours, stored.hour_counts, strict=True))
        return tally

    def copy(self) -> "Tally":
        """Return a copy that later events do not affect."""
        tally = Tally()
        tally._minutes.counts = self._minutes.counts.copy()
        tally._hours.counts = self._hours.counts.copy()
        return tally


class BranchLandings(NamedTuple):
    """What is kept of one branch's landings. `pb.BranchLandings` explains the fields."""

    since_ms: int
    landed: Tally
    refused: Tally
    latest: deque[Landing]

    def add(self, landing: Landing) -> None:
        """Count a landing, and keep it as the latest."""
        self.landed.add(landing.time_ms)
        self.latest.append(landing)


class Landings:
    """The landings of a repository's default branch, and of its busiest others."""

    def __init__(self, since_ms: int = 0) -> None:
        self._by_branch: dict[bytes, BranchLandings] = {}
        self._since_ms = since_ms  # A branch that is not kept may have had landings before this.

    def of(self, branch: bytes) -> BranchLandings:
        """Return what is kept of a branch, which may be nothing."""
        kept = self._by_branch.get(branch)
        return kept or BranchLandings(self._since_ms, Tally(), Tally(), deque(maxlen=LATEST_MAX))

    def busiest(self, time_ms: int) -> list[bytes]:
        """Return the branches that are kept, those with the most landings in the last week first."""
        kept = self._by_branch
        return sorted(kept, key=lambda branch: -kept[branch].landed.in_week_before(time_ms))

    def add(self, branch: bytes, landing: Landing, default_branch: bytes) -> None:
        """Count a landing that needed no merge queue."""
        self._keep(branch, landing.time_ms, default_branch).add(landing)

    def add_results(self, change: pb.QueueChange, version: int, time_ms: int, default_branch: bytes) -> None:
        """Count the entries that leave a merge queue, but none that is cancelled or adds nothing."""
        tip = change.expected_tip
        for result in change.results:
            if result.ending.outcome == _CANCELLED:
                continue
            kept = self._keep(change.branch, time_ms, default_branch)
            if not result.commit:
                kept.refused.add(time_ms)
            elif result.commit != tip:
                origin = result.entry.origin
                kept.add(Landing(version, time_ms, tip, result.commit, origin.actor, origin.token_id))
                tip = result.commit

    def drop_through(self, version: int, existing: Container[bytes]) -> None:
        """Forget the latest landings up to a version, and the deleted branches that then have none."""
        for branch, kept in list(self._by_branch.items()):
            while kept.latest and kept.latest[0].version <= version:
                kept.latest.popleft()
            if not kept.latest and branch not in existing:
                del self._by_branch[branch]

    def encode(self) -> pb.Landings:
        """Return all of this for a checkpoint."""
        stored = pb.Landings(since_ms=self._since_ms)
        for branch, kept in self._by_branch.items():
            stored.branches.add(
                branch=branch,
                since_ms=kept.since_ms,
                landed=kept.landed.encode(),
                refused=kept.refused.encode(),
                latest=[pb.PastLanding(**landing._asdict()) for landing in kept.latest],
            )
        return stored

    @classmethod
    def from_checkpoint(cls, checkpoint: pb.Checkpoint) -> "Landings":
        """Read the landings of a checkpoint. If it is from an earlier release, counting starts with it."""
        if not checkpoint.HasField("landings"):
            return cls(since_ms=checkpoint.updated_ms)
        landings = cls(checkpoint.landings.since_ms)
        for stored in checkpoint.landings.branches:
            latest = (
                Landing(one.version, one.time_ms, one.old, one.new, one.actor, one.token_id)
                for one in stored.latest
            )
            landings._by_branch[stored.branch] = BranchLandings(
                stored.since_ms,
                Tally.decode(stored.landed),
                Tally.decode(stored.refused),
                deque(latest, LATEST_MAX),
            )
        return landings

    def copy(self) -> "Landings":
        """Return a copy that later landings do not affect."""
        copy = Landings(self._since_ms)
        for branch, (since_ms, landed, refused, latest) in self._by_branch.items():
            copy._by_branch[branch] = BranchLandings(since_ms, landed.copy(), refused.copy(), latest.copy())
        return copy

    def _keep(self, branch: bytes, time_ms: int, default_branch: bytes) -> BranchLandings:
        """Return what is kept of a branch, making room for it if it is new."""
        kept = self._by_branch.get(branch)
        if kept:
            return kept
        kept = self.of(branch)
        if len(self._by_branch) >= _BRANCHES_MAX:
            for quiet in self.busiest(time_ms)[_BRANCHES_MAX // 2 :]:
                if quiet != default_branch:
                    del self._by_branch[quiet]
            self._since_ms = time_ms
        self._by_branch[branch] = kept
        return kept
