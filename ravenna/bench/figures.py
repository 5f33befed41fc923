"""What a run measured, and the figures that come of it. Pure."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

BUSY_CORES = 0.9  # A process that uses this much of a core is taken to be the bottleneck.
_TICKS_PER_MS = 10  # Latencies are reported to the nearest tick.


@dataclass
class Tally:
    """What one group of clients did. Times are in seconds, from the start of the run."""

    # For each second, the latencies of the operations that ended in it, from when each was due.
    latencies: list["array[float]"] = field(default_factory=list)
    # For each operation that was due and never sent, how overdue it was at the end.
    unsent: "array[float]" = field(default_factory=lambda: array("f"))
    errors: list[str] = field(default_factory=list)
    retries: int = 0  # tries that lost a race
    pack_bytes: int = 0  # of the acknowledged pushes
    built_late: int = 0  # pushes that were built while the clock ran
    seconds: float = 0.0  # until the last client stopped
    cores: float = 0.0  # used by the busiest process of the load generator

    @property
    def operations(self) -> int:
        """How many operations succeeded."""
        return sum(map(len, self.latencies))

    def record(self, due: float, ended: float) -> None:
        """Count an operation that succeeded. Its latency runs from when it was due."""
        self._ended_in(int(ended)).append(ended - due)

    def add(self, other: "Tally") -> None:
        """Take in what the same group did in another process, over the same time."""
        for second, latencies in enumerate(other.latencies):
            self._ended_in(second).extend(latencies)
        self.unsent += other.unsent
        self.errors += other.errors
        self.retries += other.retries
        self.pack_bytes += other.pack_bytes
        self.built_late += other.built_late
        self.seconds = max(self.seconds, other.seconds)
        self.cores = max(self.cores, other.cores)

    def figures(
        self, name: str, clients: int, weight: int = 1, cores_max: float = BUSY_CORES
    ) -> dict[str, Any]:
        """Sum the tally up as one row of the output of `ravenna bench --json`.

        Each operation counts `weight` times. The load generator is called the limit once it uses
        `cores_max`.
        """
        overall = _histogram(self.unsent)  # Leaving these out would flatter a server that fell behind.
        for latencies in self.latencies:
            overall.update(_histogram(latencies))
        whole_seconds = [self._ended_in(second) for second in range(int(self.seconds))]
        whole_minutes = [whole_seconds[end - 60 : end] for end in range(60, len(whole_seconds) + 1, 60)]
        return {
            "workload": name,
            "clients": clients,
            "operations": weight * self.operations,
            "seconds": round(self.seconds, 2),
            "per_second": round(weight * self.operations / (self.seconds or 1), 1),
            "p50_ms": _percentile_ms(overall, 50),
            "p99_ms": _percentile_ms(overall, 99),
            "max_ms": _percentile_ms(overall, 100),
            "pack_bytes": self.pack_bytes,
            "built_late": self.built_late,
            "unsent": len(self.unsent),
            "retries": self.retries,
            "errors": len(self.errors),
            "first_error": self.errors[0] if self.errors else None,
            "generator_cores": round(self.cores, 2),
            "generator_is_the_limit": self.cores >= cores_max,
            "per_second_each_minute": [
                round(weight * sum(map(len, minute)) / 60, 1) for minute in whole_minutes
            ],
            "each_second": [
                {"operations": weight * len(latencies), "p99_ms": _percentile_ms(_histogram(latencies), 99)}
                for latencies in whole_seconds
            ],
        }

    def _ended_in(self, second: int) -> "array[float]":
        """The latencies of the operations that ended in this second, as an array to add to."""
        while len(self.latencies) <= second:
            self.latencies.append(array("f"))
        return self.latencies[second]


def _histogram(latencies: Iterable[float]) -> Counter[int]:
    """How many took each number of ticks. Sorting the latencies of a long run would take far more memory."""
    return Counter(round(seconds * 1000 * _TICKS_PER_MS) for seconds in latencies)


def _percentile_ms(histogram: Counter[int], percent: int) -> float | None:
    total = histogram.total()
    rank = min(total * percent // 100, total - 1)
    for ticks, count in sorted(histogram.items()):
        rank -= count
        if rank < 0:
            return ticks / _TICKS_PER_MS
    return None
