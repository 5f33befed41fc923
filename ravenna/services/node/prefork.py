"""`--workers`: more processes that serve one HTTP port. Each is a node with the frontend and replica roles,
and a cache of its own. The first has the other roles too, and keeps the rest running."""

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
_METRICS_SECONDS = 2
_WATCH_SECONDS = 1.0


class FirstWorker(NamedTuple):
    settings: Settings
    token: str
    address: str  # its name in the cluster
    nearby_address: Address

    def settings_of(self, worker: int) -> Settings:
        own = self.settings
        return replace(
            own,
            data=own.data / "cache" / "workers" / str(worker),
            blob=own.blob_url,
            admin_token=self.token,
            roles=(FRONTEND, REPLICA),
            join=None if own.etcd else own.join or self.nearby_address,
            joins_first=not (own.etcd or own.join),
            grpc_listen=Address((own.grpc_listen or own.listen).host, 0),
            advertise=Address(Address.parse(self.address).host, 0),
            family=self.address,
            worker=worker,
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
    for worker in range(1, first.settings.workers):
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
    """Whichever process is asked answers for all, with each one's samples under the label `worker`."""

    def __init__(self, family: str, membership: Membership, runtime: Runtime) -> None:
        self._family = family
        self._membership = membership
        self._runtime = runtime

    async def get_own_metrics(self, *_: object) -> wire.Piece:
        return wire.Piece(
            data=await self._runtime.threads.run(generate_latest, self._runtime.metrics.registry)
        )

    async def __call__(self) -> bytes:
        if not self._family:
            return (await self.get_own_metrics()).data
        texts: dict[int, bytes] = {}

        async def ask(peer: Peer) -> None:
            with suppress(RavennaError):  # Its series end, as those of any target that is down.
                if peer.link:
                    reply = await peer.link.call(
                        _GET_METRICS, pb.Empty(), wire.Piece, seconds=_METRICS_SECONDS
                    )
                    texts[peer.member.worker] = reply.data
                elif peer.is_local:
                    texts[peer.member.worker] = (await self.get_own_metrics()).data

        peers = (peer for peer in self._membership.peers.values() if peer.member.family == self._family)
        await asyncio.gather(*map(ask, peers))
        return await self._runtime.threads.run(generate_latest, _Joined(texts))


class _Joined:
    def __init__(self, texts: dict[int, bytes]) -> None:
        self._texts = texts

    def collect(self) -> list[Metric]:
        joined: dict[str, Metric] = {}
        for worker, text in sorted(self._texts.items()):
            for metric in text_string_to_metric_families(text.decode()):
                samples = [
                    each._replace(labels={**each.labels, "worker": str(worker)}) for each in metric.samples
                ]
                joined.setdefault(
                    metric.name, Metric(metric.name, metric.documentation, metric.type)
                ).samples += samples
        return list(joined.values())
