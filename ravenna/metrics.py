"""The node's Prometheus metrics. No label holds a user's text, so their number is fixed."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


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
        self.packs_uploaded = self._counter("packs_uploaded", "Packs written to the blob store")
        self.uploaded_bytes = self._counter("uploaded_bytes", "Bytes of packs written to the blob store")
        self.downloaded_bytes = self._counter("downloaded_bytes", "Bytes of packs read into the cache")
        self.log_appends = self._counter("log_appends", "Records appended to the log")
        self.transactions = self._counter("transactions", "Transactions committed")
        self.background_failures = self._counter("background_failures", "Failures of periodic work", "job")

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"ravenna_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"ravenna_{name}", text, registry=self.registry)
