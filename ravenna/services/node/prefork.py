"""`--workers`: several processes that serve one HTTP port, so that a node can use more than one core.

Each worker is a member of the cluster with the frontend and replica roles, and has a cache of its own. The
first has the other roles too, and keeps the rest running. In heartbeats, the workers of one node share a
`prefork_group`, which is the first one's address.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families

from ravenna.concurrency.messages import python_child
from ravenna.concurrency.supervisor import supervise
from ravenna.errors import RavennaError
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.runtime import Runtime, Tasks
from ravenna.services.cluster.address import Address
from ravenna.services.cluster.membership import Membership, Peer
from ravenna.services.cluster.placement import FRONTEND, REPLICA
from ravenna.services.node.settings import Settings

_MAIN_MODULE = "ravenna.services.node.prefork_process"
_GET_METRICS = "/ravenna.internal.v1.Frontend/GetOwnMetrics"
_METRICS_SECONDS = 2  # how long another worker has to send its metrics
_WATCH_SECONDS = 1.0  # between two looks at whether a worker is still running


class FirstWorker(NamedTuple):
    """What the further workers need to know of the first, once it is running."""

    settings: Settings
    admin_token: str
    http_address: Address  # with the port that it got, if it asked for any that was free
    cluster_address: str  # its name in the cluster
    local_address: Address  # where it is reached from this machine, without the operator's certificate

    def settings_of(self, worker: int) -> Settings:
        """Derive the settings of the further worker with this number."""
        settings = self.settings
        options = settings.options
        # A SQLite log belongs to one process. If that is the first worker, the others join it.
        holds_log = not (settings.etcd or settings.join)
        grpc_host = (options.grpc_listen or self.http_address).host
        changes = {
            "data": options.data / "cache" / "workers" / str(worker),
            "blob": settings.blob_url,
            "admin_token": self.admin_token,
            "roles": (FRONTEND, REPLICA),
            "join": self.local_address if holds_log else settings.join,
            "listen": self.http_address,
            # Only the HTTP port is shared. For gRPC, each takes any port that is free.
            "grpc_listen": Address(grpc_host, 0),
            "advertise": Address(Address.parse(self.cluster_address).host, 0),
        }
        return replace(
            settings,
            options=options.model_copy(update=changes),
            worker=worker,
            first_worker_address=self.cluster_address,
            joins_first_worker=holds_log,
        )


@asynccontextmanager
async def others_running(first: FirstWorker, runtime: Runtime) -> AsyncIterator[None]:
    """Keep the further workers running for the length of the block.

    They need the first worker, so they have stopped by the time that the block ends.
    """
    # A worker that stops may spend `shutdown_seconds` on its requests, and as much again on archiving.
    grace_seconds = 2 * runtime.limits.node.shutdown_seconds

    async def run_worker(worker: int) -> dict[str, object]:
        async with python_child(
            _MAIN_MODULE, first.settings_of(worker), shared_stderr=True, grace_seconds=grace_seconds
        ) as child:
            while child.process.poll() is None:
                await asyncio.sleep(_WATCH_SECONDS)
            return {"worker": worker, "status": child.process.poll()}

    supervisors = Tasks()
    for worker in range(1, first.settings.options.workers):
        supervisors.spawn(
            supervise(
                partial(run_worker, worker),
                event="restarting a serving process",
                restarts=runtime.metrics.worker_restarts,
            )
        )
    try:
        yield
    finally:
        await supervisors.cancel()


class PreforkMetrics:
    """The source of `/metrics`. Whichever worker gets the request responds for all of them.

    Each worker's samples get the label `worker`. With no `prefork_group`, the node is one process, and adds
    no label.
    """

    def __init__(self, prefork_group: str, membership: Membership, runtime: Runtime) -> None:
        self._prefork_group = prefork_group
        self._membership = membership
        self._runtime = runtime

    async def get_own_metrics(self, *_: object) -> wire.Piece:
        """Render this process's metrics as Prometheus text. The other workers call this over their links."""
        text = await self._runtime.threads.run(generate_latest, self._runtime.metrics.registry)
        return wire.Piece(data=text)

    async def __call__(self) -> bytes:
        """Render the metrics of all the workers that respond, as Prometheus text."""
        if not self._prefork_group:
            return (await self.get_own_metrics()).data
        texts_by_worker: dict[int, bytes] = {}

        async def ask(peer: Peer) -> None:
            with suppress(RavennaError):  # Its series end, as those of any target that is down.
                if peer.link:
                    reply = await peer.link.call(
                        _GET_METRICS, pb.Empty(), wire.Piece, seconds=_METRICS_SECONDS
                    )
                    texts_by_worker[peer.member.worker] = reply.data
                elif peer.is_local:
                    texts_by_worker[peer.member.worker] = (await self.get_own_metrics()).data

        peers = (
            peer
            for peer in self._membership.peers.values()
            if peer.member.prefork_group == self._prefork_group
        )
        await asyncio.gather(*map(ask, peers))
        return await self._runtime.threads.run(generate_latest, _MergedMetrics(texts_by_worker))


class _MergedMetrics:
    """A Prometheus collector that merges the workers' metrics, and labels each with its worker's number."""

    def __init__(self, texts_by_worker: dict[int, bytes]) -> None:
        self._texts_by_worker = texts_by_worker

    def collect(self) -> list[Metric]:
        merged: dict[str, Metric] = {}
        for worker, text in sorted(self._texts_by_worker.items()):
            for metric in text_string_to_metric_families(text.decode()):
                if metric.name not in merged:
                    merged[metric.name] = Metric(metric.name, metric.documentation, metric.type)
                for sample in metric.samples:
                    labels = {**sample.labels, "worker": str(worker)}
                    merged[metric.name].samples.append(sample._replace(labels=labels))
        return list(merged.values())
