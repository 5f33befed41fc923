"""The node's Prometheus metrics. No label holds a user's text, so their number is fixed."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)
_SOURCES = ("process", "cache", "blob_store", "prepared", "git")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.request_seconds = Histogram(
            "ravenna_request_seconds",
            "Time to answer a request",
            ["route", "status"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.requests_in_flight = self._gauge("requests_in_flight", "HTTP requests being answered")
        self.repositories_open = self._gauge("repositories_open", "Repositories held in memory")
        pushes = self._counter("pushes", "Pushes, by whether every ref was accepted", "outcome")
        self.pushes_accepted = pushes.labels("accepted")
        self.pushes_refused = pushes.labels("refused")
        self.landings = self._counter("landings", "Landings, by what became of them", "outcome")
        self.git_merges = self._counter("git_merges", "Merges of landings that were left to C git")
        self.subscribers = self._gauge("subscribers", "Open streams of events")
        self.packs_uploaded = self._counter("packs_uploaded", "Packs written to the blob store")
        self.uploaded_bytes = self._counter(
            "uploaded_bytes", "Bytes of packs and LFS objects written to the blob store"
        )
        self.downloaded_bytes = self._counter(
            "downloaded_bytes", "Bytes of packs, LFS objects and answers read from the blob store"
        )
        self.range_reads = self._counter("range_reads", "Parts of packs read from the blob store")
        self.version_checks = self._counter("version_checks", "Times that a replica asked for a version")
        answers = self._counter("fetch_answers", "Packs sent to fetches, by where they came from", "source")
        self.fetch_answers = {source: answers.labels(source) for source in _SOURCES}
        self.response_cache_bytes = self._gauge("response_cache_bytes", "Cached answers on disk")
        self.blob_requests = self._counter("blob_requests", "Calls of the blob store")
        self.log_appends = self._counter("log_appends", "Records appended to the log")
        self.transactions = self._counter("transactions", "Transactions committed")
        self.background_failures = self._counter("background_failures", "Failures of periodic work", "job")
        self.packs = self._gauge("packs", "Listed packs of the open repositories")
        self.backlog_packs = self._gauge("compaction_backlog_packs", "Listed packs that may yet be merged")
        self.throttled_seconds = self._counter("throttled_seconds", "Time that pushes waited for compaction")
        self.worker_restarts = self._counter("worker_restarts", "Deaths of a compaction worker")
        self.merges = self._counter("merges", "Segments merged")
        self.collections = self._counter("collections", "Garbage collections finished")
        self.rewritten_bytes = self._counter("rewritten_bytes", "Bytes written by merges and collections")
        self.swept_blobs = self._counter("swept_blobs", "Blobs deleted by the sweep")
        self.damaged_packs = self._counter("damaged_packs", "Times that a worker met a damaged pack")
        # Workers count these in their own process, and report them to the node.
        self.of_workers = {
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

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"ravenna_{name}", text, registry=self.registry)
