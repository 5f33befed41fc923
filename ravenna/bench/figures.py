"""What a run measured, and the figures that come of it. Pure."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

_BUSY_CORES = 0.9


@dataclass
class Tally:
    """Of one kind of client. Times are from the start of the run."""

    dues: "array[float]" = field(default_factory=lambda: array("f"))
    latencies: "array[float]" = field(default_factory=lambda: array("f"))  # from when each was due
    unsent: "array[float]" = field(default_factory=lambda: array("f"))  # how overdue each was at the end
    errors: list[str] = field(default_factory=list)
    retries: int = 0
    seconds: float = 0.0
    cores: float = 0.0  # of its busiest process

    def note(self, due: float, ended: float) -> None:
        self.dues.append(due)
        self.latencies.append(ended - due)

    def add(self, other: "Tally") -> None:
        self.dues += other.dues
        self.latencies += other.latencies
        self.unsent += other.unsent
        self.errors += other.errors
        self.retries += other.retries
        self.seconds, self.cores = max(self.seconds, other.seconds), max(self.cores, other.cores)

    def figures(
        self, name: str, clients: int, weight: int = 1, cores_max: float = _BUSY_CORES
    ) -> dict[str, Any]:
        """Each operation counts `weight` times. The generator is the limit once it uses `cores_max`."""
        ranked, by_second = sorted(self.latencies + self.unsent), defaultdict(list)
        for due, latency in zip(self.dues, self.latencies, strict=True):
            by_second[int(due + latency)].append(latency)
        return {
            "workload": name,
            "clients": clients,
            "operations": weight * len(self.dues),
            "seconds": round(self.seconds, 2),
            "per_second": round(weight * len(self.dues) / (self.seconds or 1), 1),
            "p50_ms": _percentile_ms(ranked, 50),
            "p99_ms": _percentile_ms(ranked, 99),
            "max_ms": _percentile_ms(ranked, 100),
            "unsent": len(self.unsent),
            "retries": self.retries,
            "errors": len(self.errors),
            "first_error": self.errors[0] if self.errors else None,
            "generator_cores": round(self.cores, 2),
            "generator_is_the_limit": self.cores >= cores_max,
            "each_second": [
                {"operations": weight * len(by_second[n]), "p99_ms": _percentile_ms(sorted(by_second[n]), 99)}
                for n in range(int(self.seconds))
            ],
        }


def _percentile_ms(ranked: list[float], percent: int) -> float | None:
    return round(ranked[min(len(ranked) * percent // 100, len(ranked) - 1)] * 1000, 1) if ranked else None
