"""How a node is doing: what its heartbeat says, and whether it is ready."""

import asyncio
import logging
import time
from contextlib import suppress

from ravenna import __version__
from ravenna.blob import BlobStore
from ravenna.errors import FailedPrecondition, RavennaError, Unavailable
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message
from ravenna.refcas import installation
from ravenna.refcas.logstore import LogStore
from ravenna.runtime import Runtime
from ravenna.services.node.settings import Settings
from ravenna.services.node.start_check import StartCheck

log = logging.getLogger(__name__)


_INTERVAL_SECONDS_MIN = 0.001  # so that the load is never divided by zero


class Health:
    """What a node knows of its own condition: its load, and whether its blob store works."""

    def __init__(
        self, address: str, local_address: str, prefork_group: str, settings: Settings, runtime: Runtime
    ) -> None:
        self.problem = ""  # with the blob store; empty while that works
        self.start_check: StartCheck | None = None
        self._runtime = runtime
        self._member = pb.Member(
            address=address,
            prefork_group=prefork_group,
            nearby_address=local_address if prefork_group else "",  # Only the node's other workers use it.
            worker=settings.worker,
            roles=settings.roles,
            has_log_in_folder=not (settings.etcd or settings.join),
            read_only=settings.options.read_only,
            max_staleness_ms=runtime.limits.staleness_ms_max,
            started_ms=runtime.now_ms(),
            version=__version__,
        )
        # Both as of the last heartbeat.
        self._cpu_seconds = time.process_time()
        self._wall_seconds = time.monotonic()

    def describe(self) -> pb.Member:
        """Make the record for the next heartbeat. Its load is the share of a core used since the last."""
        member = self._member
        cpu_seconds = time.process_time()
        wall_seconds = time.monotonic()
        if member.beat_ms:  # The first would measure only the start of the process.
            interval_seconds = max(wall_seconds - self._wall_seconds, _INTERVAL_SECONDS_MIN)
            member.load = (cpu_seconds - self._cpu_seconds) / interval_seconds
        self._cpu_seconds = cpu_seconds
        self._wall_seconds = wall_seconds
        # Each heartbeat is later than the last, even if the clock has been set back.
        member.beat_ms = max(self._runtime.now_ms(), member.beat_ms + 1)
        member.problem = self.problem
        if self.start_check:
            member.is_torn = self.start_check.is_torn
            member.check_warning = self.start_check.summary
        return copy_message(member)

    async def watch_stores(self, blobs: BlobStore, log_store: LogStore | None, installation_id: str) -> None:
        """Keep `problem` up to date, by reading the installation's record from the blob store now and then.

        This ends only by raising: if the blob store has passed to another installation, or the log is an old
        copy.
        """
        limits = self._runtime.limits.cluster
        while True:
            await asyncio.sleep(2 * limits.heartbeat_seconds)
            in_blob_store = None
            problem = "the blob store has lost its installation id"
            try:
                async with asyncio.timeout(limits.member_silence_seconds):
                    in_blob_store, _ = await installation.read_from_store(blobs)
            except (RavennaError, TimeoutError) as error:
                problem = str(error) or "the blob store does not answer"
            if not in_blob_store:
                if not self.problem:
                    log.warning("the blob store fails", extra={"cause": problem})
                self.problem = problem
                continue

            if in_blob_store.id != installation_id:
                raise FailedPrecondition(f"the blob store now belongs to installation {in_blob_store.id}")
            self.problem = ""
            if log_store:
                with suppress(Unavailable):  # The heartbeat reports that.
                    in_log, _ = await installation.read_from_log(log_store)
                    installation.require_pair(in_log, in_blob_store)
