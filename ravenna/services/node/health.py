"""How a node is doing: what its heartbeat says, and whether it is ready."""

import asyncio
import logging
import time
from contextlib import suppress

from ravenna import __version__
from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import detached
from ravenna.refcas import installation
from ravenna.refcas.logstore import LogStore
from ravenna.runtime import Runtime
from ravenna.services.node.settings import Settings

log = logging.getLogger(__name__)


class Health:
    def __init__(self, address: str, nearby: str, family: str, settings: Settings, runtime: Runtime) -> None:
        self.problem = ""  # with the blob store
        self._runtime = runtime
        self._member = pb.Member(
            address=address,
            family=family,
            nearby_address=nearby if family else "",
            worker=settings.worker,
            roles=settings.roles,
            read_only=settings.read_only,
            max_staleness_ms=runtime.limits.staleness_ms_max,
            started_ms=runtime.now_ms(),
            version=__version__,
        )
        self._measured = time.process_time(), time.monotonic()

    def describe(self) -> pb.Member:
        member, (cpu, wall) = self._member, self._measured
        self._measured = time.process_time(), time.monotonic()
        if member.beat_ms:
            member.load = (self._measured[0] - cpu) / max(self._measured[1] - wall, 0.001)
        member.beat_ms, member.problem = max(self._runtime.now_ms(), member.beat_ms + 1), self.problem
        return detached(member)

    async def watch_stores(self, blobs: BlobStore, log_store: LogStore | None, installation_id: str) -> None:
        """Ends only if the blob store has passed to another installation, or the log is an old copy."""
        limits = self._runtime.limits
        while True:
            await asyncio.sleep(2 * limits.cluster.beat_seconds)
            found, problem = None, "the blob store has lost its installation id"
            try:
                async with asyncio.timeout(limits.cluster.member_silence_seconds):
                    found, _ = await installation.read_from_store(blobs)
            except (RavennaError, TimeoutError) as error:
                problem = str(error) or "the blob store does not answer"
            if found and found.id != installation_id:
                raise FailedPrecondition(f"the blob store now belongs to installation {found.id}")
            if not found and not self.problem:
                log.warning("the blob store fails", extra={"cause": problem})
            self.problem = "" if found else problem
            if found and log_store:
                with suppress(Unavailable):  # The heartbeat reports that.
                    installation.require_pair((await installation.read_from_log(log_store))[0], found)
