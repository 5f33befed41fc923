"""The node's Prometheus metrics. No label holds a user's text, so their number is fixed."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

_BUCKET_BOUNDS_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)
_FETCH_SOURCES = ("process", "cache", "blob_store", "prepared", "git")


class _Series:
    """The requests of one route that had one status."""

    def __init__(self) -> None:
        self.counts = [0] * (len(_BUCKET_BOUNDS_SECONDS) + 1)  # by bucket; the last has no upper bound
        self.total_seconds = 0.0
        self.created = time.time()


class RequestHistogram:
    """A Prometheus collector of how long requests took, by route and status.

    The library's own histogram takes two locks for each request. This one needs none, since only the event
    loop writes to it.
    """

    def __init__(self) -> None:
        self._series: dict[tuple[str, int], _Series] = {}

    def observe(self, route: str, status: int, seconds: float) -> None:
        """Count a request that has ended. Call this only on the event loop."""
        series = self._series.get((route, status))
        if not series:
            series = _Series()
            self._series[route, status] = series
        series.counts[bisect_left(_BUCKET_BOUNDS_SECONDS, seconds)] += 1
        series.total_seconds += seconds

    def collect(self) -> list[Metric]:
        """Export the histogram. The registry calls this from another thread, so it reads copies."""
        name = "ravenna_request_seconds"
        family = HistogramMetricFamily(name, "Time to answer a request", labels=["route", "status"])
        bounds = [*map(floatToGoString, _BUCKET_BOUNDS_SECONDS), "+Inf"]
        for (route, status), series in self._series.copy().items():
            # In Prometheus, each bucket includes those below it.
            buckets = list(zip(bounds, accumulate(series.counts.copy()), strict=True))
            family.add_metric([route, str(status)], buckets, series.total_seconds)
            family.add_sample(f"{name}_created", {"route": route, "status": str(status)}, series.created)
        return [family]


class Tally:
    """A counter for the hot paths, which only the event loop raises. The library's takes a lock each time."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0

    def inc(self) -> None:
        """Add one, as a Prometheus counter's `inc` does."""
        self.count += 1


class Tallies:
    """A Prometheus collector that exports tallies as one counter, keyed by the value of its label.

    With no label, there is one tally, under the empty value.
    """

    def __init__(self, name: str, text: str, label: str, tallies: dict[str, Tally]) -> None:
        self._name = f"ravenna_{name}"
        self._text = text
        self._labels = [label] if label else []
        self._tallies = tallies
        self._created = time.time()

    def collect(self) -> list[Metric]:
        """Export the counts as they are now."""
        family = CounterMetricFamily(self._name, self._text, labels=self._labels)
        for value, tally in self._tallies.items():
            family.add_metric([value], tally.count, self._created)
        return [family]


class Metrics:
    """All the metrics of one process, in a registry of their own. docs/operating.md explains them."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        # Requests and writes.
        self.request_seconds = RequestHistogram()
        self.registry.register(self.request_seconds)
        self.requests_in_flight = self._gauge("requests_in_flight", "HTTP requests being answered")
        self.repositories_open = self._gauge("repositories_open", "Repositories held in memory")
        self.pushes_accepted, self.pushes_refused = self._tallies(
            "pushes", "Pushes, by whether every ref was accepted", "outcome", ["accepted", "refused"]
        )
        self.checked_compiled, self.checked_in_python = self._tallies(
            "packs_checked",
            "Pushed packs, by the checker that passed them",
            "checker",
            ["compiled", "python"],
        )
        self.landings = self._counter("landings", "Landings, by what became of them", "outcome")
        self.candidates = self._counter("candidates", "Candidates that merge queues have published")
        self.git_merges = self._counter("git_merges", "Merges of landings that were left to C git")
        self.subscribers = self._gauge("subscribers", "Open streams of events")
        self.hook_deliveries = self._counter("hook_deliveries", "Requests of webhooks", "outcome")
        self.hook_skips = self._counter("hook_skips", "Times that a webhook has left moves out")

        # Reads, and the traffic with the stores.
        self.packs_uploaded = self._counter("packs_uploaded", "Packs written to the blob store")
        self.uploaded_bytes = self._counter(
            "uploaded_bytes", "Bytes of packs and LFS objects written to the blob store"
        )
        self.downloaded_bytes = self._counter(
            "downloaded_bytes", "Bytes of packs, LFS objects and answers read from the blob store"
        )
        self.range_reads = self._counter("range_reads", "Parts of packs read from the blob store")
        [self.version_checks] = self._tallies("version_checks", "Times that a replica asked for a version")
        answers = self._counter("fetch_answers", "Packs sent to fetches, by where they came from", "source")
        self.fetch_responses = {source: answers.labels(source) for source in _FETCH_SOURCES}
        self.response_cache_bytes = self._gauge("response_cache_bytes", "Cached answers on disk")
        self.disk_full = self._gauge("disk_full", "1 while the disk is too full for writes")
        self.blob_requests = self._counter("blob_requests", "Calls of the blob store")
        self.log_appends = self._counter("log_appends", "Records appended to the log")
        self.transactions = self._counter("transactions", "Transactions committed")

        # Background work.
        self.background_failures = self._counter("background_failures", "Failures of periodic work", "job")
        self.packs = self._gauge("packs", "Listed packs of the open repositories")
        self.backlog_packs = self._gauge("compaction_backlog_packs", "Listed packs that may yet be merged")
        self.throttled_seconds = self._counter("throttled_seconds", "Time that pushes waited for compaction")
        self.worker_restarts = self._counter("worker_restarts", "Deaths of a compactor or a worker")
        self.merges = self._counter("merges", "Segments merged")
        self.collections = self._counter("collections", "Garbage collections finished")
        self.rewritten_bytes = self._counter("rewritten_bytes", "Bytes written by merges and collections")
        self.swept_blobs = self._counter("swept_blobs", "Blobs deleted by the sweep")
        self.damaged_packs = self._counter("damaged_packs", "Times that a stored pack was found damaged")
        self.incomplete_repositories = self._gauge(
            "incomplete_repositories", "Repositories that the check at the start has found to lack blobs"
        )
        # Compactors count these in their own processes, and report them to the node by these names.
        self.compactor_counters = {
            "blob_requests": self.blob_requests,
            "merges": self.merges,
            "collections": self.collections,
            "rewritten_bytes": self.rewritten_bytes,
            "swept_blobs": self.swept_blobs,
            "damaged_packs": self.damaged_packs,
            "failures": self.background_failures.labels("compaction"),
        }

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"ravenna_{name}", text, labels, registry=self.registry)

    def _tallies(self, name: str, text: str, label: str = "", values: Sequence[str] = ("",)) -> list[Tally]:
        """Register one counter, and return a tally for each value of its label."""
        tallies = {value: Tally() for value in values}
        self.registry.register(Tallies(name, text, label, tallies))
        return list(tallies.values())

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"ravenna_{name}", text, registry=self.registry)
