"""One run of a row at one size, and the costs that it finds."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.servers import Ravenna

_PROBER = Path(__file__).with_name("prober.py")


@dataclass
class Cost:
    """What a job took. If it was timed, the longest stall of the server's event loop meanwhile is known."""

    amount: float
    unit: str
    stall_ms: float | None = None

    def __str__(self) -> str:
        return f"{self.amount:,.3f} s" if self.unit == "s" else f"{self.amount:,.0f} {self.unit}"


@dataclass
class Trial:
    """What a row is given: an empty folder and a size. It must find the same costs at every size."""

    folder: Path
    size: int
    costs: dict[str, Cost] = field(default_factory=dict)  # by the name of the job

    @contextmanager
    def measure(self, ours: Ravenna, job: str) -> Iterator[None]:
        """Time the block, while another process watches how long the server takes to answer."""
        command = [sys.executable, "-P", _PROBER, str(urlsplit(ours.url("")).port)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as prober:
            prober.stdout.readline()  # It has connected.
            started = time.perf_counter()
            yield
            seconds = time.perf_counter() - started
            stall_ms, _ = prober.communicate()
        if prober.returncode:
            sys.exit(f"the server stopped answering during {job}")
        self.costs[job] = Cost(seconds, "s", float(stall_ms))

    def count(self, job: str, amount: float, unit: str) -> None:
        """Note a cost that is not a time, such as the bytes that were stored. It must be above zero."""
        self.costs[job] = Cost(amount, unit)
