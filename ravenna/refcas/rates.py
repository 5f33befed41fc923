"""How many pushes a repository took in each of its last seconds, and how many packs it had. No I/O."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

KEPT_SECONDS = 120


class Sample(NamedTuple):
    """One second, by the clock of the log."""

    second: int  # in Unix time
    pushes: int
    packs: int  # at its end


@dataclass
class Rates:
    """The samples of the latest seconds in which a repository's log grew, oldest first.

    One sample from before `KEPT_SECONDS` stays too, since it says how many packs there were at their start.
    """

    samples: deque[Sample] = field(default_factory=deque)

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> "Rates":
        """Make rates from samples that are in order."""
        return cls(deque(samples))

    def note(self, time_ms: int, pushes: int, packs: int) -> None:
        """Count one record of the log. If the clock has gone back, it counts in the newest second."""
        samples = self.samples
        second = time_ms // 1000
        if samples and second <= samples[-1].second:
            samples[-1] = Sample(samples[-1].second, samples[-1].pushes + pushes, packs)
            return
        samples.append(Sample(second, pushes, packs))
        while len(samples) > 1 and samples[1].second <= second - KEPT_SECONDS:
            samples.popleft()

    def series(self, created_ms: int, now_ms: int, packs_now: int) -> list[Sample]:
        """Return a sample for each of the last `KEPT_SECONDS`. The last is of the second that is running."""
        last_second = max(now_ms // 1000, self.samples[-1].second if self.samples else 0)
        first_second = last_second - KEPT_SECONDS + 1
        by_second = {sample.second: sample for sample in self.samples}
        packs = self.samples[0].packs if self.samples else packs_now
        if created_ms // 1000 >= first_second:
            packs = 0
        for sample in self.samples:
            if sample.second < first_second:
                packs = sample.packs
        series = []
        for second in range(first_second, last_second + 1):
            series.append(by_second.get(second) or Sample(second, 0, packs))
            packs = series[-1].packs
        return series
