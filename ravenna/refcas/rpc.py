"""Ref-CAS across processes: the two ends of its internal service.

`RemoteRefCas` encodes each call of `RefCas`, and `RefCasMethods` decodes it at the other end. `interface.py`
has each method's contract.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from ravenna.errors import RavennaError, Unavailable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import HistoryGone
from ravenna.refcas.interface import (
    ArchiveProgress,
    CommitStatus,
    RefCas,
    ScheduledJob,
    StateUpdate,
    Verdict,
    Work,
)
from ravenna.refcas.logstore import Swap
from ravenna.refcas.state import State
from ravenna.refcas.transfers import StateTransfers
from ravenna.runtime import Runtime

M = TypeVar("M", bound=Message)

SERVICE = wire.DESCRIPTOR.services_by_name["RefCas"]


class NotSent(Unavailable):
    """The call never left this process, so it had no effect and may be sent elsewhere."""


class Channel(Protocol):
    """A way to call another process. `cluster.link.Link` is one."""

    async def call(self, path: str, request: Message, reply_type: type[M]) -> M:
        """Call the method at a path and return its reply. Every failure is a `RavennaError`."""


class RemoteRefCas:
    """The `RefCas` of one other process. It retries nothing."""

    def __init__(self, channel: Channel, runtime: Runtime) -> None:
        self._channel = channel
        self._threads = runtime.threads

    async def resolve(self, name: str) -> str | None:
        """Look a name up. On the wire, an empty id means that it is free."""
        reply = await self._call("Resolve", wire.ResolveRequest(name=name), wire.Name)
        return reply.repository_id or None

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        """Fetch one page of names and ids."""
        request = wire.ListNamesRequest(prefix=prefix, after=after, limit=limit)
        reply = await self._call("ListNames", request, wire.Names)
        return [(row.name, row.repository_id) for row in reply.names]

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        """Send a creation. It fails as `commit` does."""
        request = wire.CreateRequest(repository_id=repository_id, creation=creation, first=first)
        return await self._write("Create", request)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        """Send a Commit. It raises `NotSent`, and turns any other failure into an unknown verdict."""
        return await self._write("Commit", wire.CommitRequest(repository_id=repository_id, commit=commit))

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        """Fetch what has changed since a version. A snapshot arrives as a checkpoint."""
        request = wire.ReadRequest(repository_id=repository_id, version=version)
        reply = await self._call("Read", request, wire.StateReading)
        if reply.HasField("snapshot"):
            return StateUpdate(snapshot=await self._receive_state(reply))
        return StateUpdate(reply.records)

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        """Fetch the records after a version."""
        request = wire.ReadLogRequest(repository_id=repository_id, after=after, wait=wait)
        reply = await self._call("ReadLog", request, wire.StateReading)
        if reply.gone:
            raise HistoryGone(f"version {after + 1} is missing from the log of repository {repository_id}")
        return reply.records

    async def load(self, repository_id: str) -> State:
        """Fetch the state that the other process rebuilds from the stores."""
        reply = await self._call("Load", wire.ReadRequest(repository_id=repository_id), wire.StateReading)
        return await self._receive_state(reply)

    async def archive_log(self, repository_id: str, checkpoint: bool) -> ArchiveProgress:
        """Have the other process archive a log, and wait until it has."""
        request = wire.ArchiveLogRequest(repository_id=repository_id, checkpoint=checkpoint)
        reply = await self._call("ArchiveLog", request, wire.Archived)
        return ArchiveProgress(reply.version, reply.checkpoint_version)

    async def read_clock(self, repository_id: str) -> int:
        """Fetch the other process's time."""
        request = wire.ReadRequest(repository_id=repository_id)
        return (await self._call("ReadClock", request, wire.Time)).time_ms

    async def find_work(self) -> Work:
        """Fetch the due jobs, and the repositories that are busy on that process."""
        reply = await self._call("FindWork", wire.FindWorkRequest(), wire.Work)
        return Work(reply.busy, _decode_jobs(reply.due))

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[ScheduledJob]) -> None:
        """Have the other process add and clear scheduled jobs."""
        jobs = [wire.DueJob(**job._asdict()) for job in done]
        request = wire.ScheduleRequest(repository_id=repository_id, time_ms=time_ms, done=jobs)
        await self._call("Schedule", request, pb.Empty)

    async def read_versions(self, repository_ids: Sequence[str]) -> list[int]:
        """Fetch the versions of some logs."""
        request = wire.ReadVersionsRequest(repository_ids=repository_ids)
        return list((await self._call("ReadVersions", request, wire.Versions)).versions)

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        """Fetch the values of some keys of the catalog."""
        reply = await self._call("GetKeys", _encode_rows((key, None) for key in keys), wire.Rows)
        return [_optional(row, "value") for row in reply.rows]

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Fetch one page of the catalog."""
        request = wire.ListNamesRequest(prefix=prefix, after=after, limit=limit)
        reply = await self._call("ScanKeys", request, wire.Rows)
        return [(row.key, row.value) for row in reply.rows]

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        """Send swaps of the catalog. If the reply is lost, it raises `OutcomeUnknown`."""
        request = wire.Swaps(swaps=[wire.Swaps.Swap(**swap._asdict()) for swap in swaps])
        return (await self._call("SwapKeys", request, wire.Swapped)).done

    async def _receive_state(self, reply: wire.StateReading) -> State:
        """Decode the snapshot that a reply begins, having fetched any further pieces (`transfers.py`)."""
        checkpoint = reply.snapshot
        while reply.transfer_id:
            request = wire.ReadPieceRequest(transfer_id=reply.transfer_id)
            reply = await self._call("ReadPiece", request, wire.StateReading)
            checkpoint.MergeFrom(reply.snapshot)
        return await self._threads.run(State.from_checkpoint, checkpoint)

    async def _write(self, method: str, request: Message) -> Verdict:
        try:
            reply = await self._call(method, request, wire.Verdict)
        except NotSent:
            raise
        except RavennaError as error:  # The request may have arrived, whatever became of the reply.
            return Verdict(CommitStatus.UNKNOWN, reason=str(error))
        return Verdict(CommitStatus[wire.Verdict.Status.Name(reply.status)], reply.outcomes, reply.reason)

    async def _call(self, method: str, request: Message, reply_type: type[M]) -> M:
        return await self._channel.call(f"/{SERVICE.full_name}/{method}", request, reply_type)


class RefCasMethods:
    """Serves a `RefCas` to other processes, as `cluster.methods.methods_of` finds its methods.

    Each ignores its first argument, the caller: the link has shown that to be one of our own nodes.
    """

    def __init__(self, refcas: RefCas, runtime: Runtime) -> None:
        self._refcas = refcas
        self._transfers = StateTransfers(runtime)

    async def resolve(self, _: object, request: wire.ResolveRequest) -> wire.Name:
        """Reply with the id that a name leads to, which is empty if the name is free."""
        return wire.Name(repository_id=await self._refcas.resolve(request.name))

    async def list_names(self, _: object, request: wire.ListNamesRequest) -> wire.Names:
        """Reply with one page of names and ids."""
        rows = await self._refcas.list_names(request.prefix, request.after, request.limit)
        return wire.Names(names=[wire.Name(name=name, repository_id=holder_id) for name, holder_id in rows])

    async def create(self, _: object, request: wire.CreateRequest) -> wire.Verdict:
        """Try once to create a repository, and reply with the verdict."""
        first = request.first if request.HasField("first") else None
        return _encode_verdict(await self._refcas.create(request.repository_id, request.creation, first))

    async def commit(self, _: object, request: wire.CommitRequest) -> wire.Verdict:
        """Try a Commit once, and reply with the verdict."""
        return _encode_verdict(await self._refcas.commit(request.repository_id, request.commit))

    async def read(self, _: object, request: wire.ReadRequest) -> wire.StateReading:
        """Reply with the newer records, or with the first piece of a snapshot."""
        records, state = await self._refcas.read(request.repository_id, request.version)
        return await self._transfers.first_piece(state) if state else wire.StateReading(records=records)

    async def read_piece(self, _: object, request: wire.ReadPieceRequest) -> wire.StateReading:
        """Reply with the next piece of a snapshot."""
        return await self._transfers.next_piece(request.transfer_id)

    async def read_log(self, _: object, request: wire.ReadLogRequest) -> wire.StateReading:
        """Reply with the records after a version, or with `gone` if they have been swept."""
        try:
            records = await self._refcas.read_log(request.repository_id, request.after, request.wait)
        except HistoryGone:  # As an error it would reach the caller as a plain `DataLoss`.
            return wire.StateReading(gone=True)
        return wire.StateReading(records=records)

    async def load(self, _: object, request: wire.ReadRequest) -> wire.StateReading:
        """Reply with the first piece of the state that the stores have."""
        return await self._transfers.first_piece(await self._refcas.load(request.repository_id))

    async def archive_log(self, _: object, request: wire.ArchiveLogRequest) -> wire.Archived:
        """Archive a log, and reply with how far the archive reaches."""
        archived = await self._refcas.archive_log(request.repository_id, request.checkpoint)
        return wire.Archived(**archived._asdict())

    async def read_clock(self, _: object, request: wire.ReadRequest) -> wire.Time:
        """Reply with this process's time."""
        return wire.Time(time_ms=await self._refcas.read_clock(request.repository_id))

    async def find_work(self, _: object, request: wire.FindWorkRequest) -> wire.Work:
        """Reply with the busy repositories and the due jobs."""
        busy, due = await self._refcas.find_work()
        return wire.Work(busy=busy, due=[wire.DueJob(**job._asdict()) for job in due])

    async def schedule(self, _: object, request: wire.ScheduleRequest) -> pb.Empty:
        """Add a scheduled job if the request has a time, and clear those that are done."""
        time_ms = request.time_ms if request.HasField("time_ms") else None
        await self._refcas.schedule(request.repository_id, time_ms, _decode_jobs(request.done))
        return pb.Empty()

    async def read_versions(self, _: object, request: wire.ReadVersionsRequest) -> wire.Versions:
        """Reply with the versions, in the order of the request."""
        return wire.Versions(versions=await self._refcas.read_versions(list(request.repository_ids)))

    async def get_keys(self, _: object, request: wire.Rows) -> wire.Rows:
        """Reply with the values in the order of the request's keys, which are not sent back."""
        values = await self._refcas.get_keys([row.key for row in request.rows])
        return _encode_rows(("", value) for value in values)

    async def scan_keys(self, _: object, request: wire.ListNamesRequest) -> wire.Rows:
        """Reply with one page of the catalog."""
        return _encode_rows(await self._refcas.scan_keys(request.prefix, request.after, request.limit))

    async def swap_keys(self, _: object, request: wire.Swaps) -> wire.Swapped:
        """Make all of the swaps or none, and reply with which it was."""
        swaps = [
            Swap(swap.key, _optional(swap, "expected"), _optional(swap, "new")) for swap in request.swaps
        ]
        return wire.Swapped(done=await self._refcas.swap_keys(swaps))


def _encode_rows(rows: Iterable[tuple[str, bytes | None]]) -> wire.Rows:
    return wire.Rows(rows=[wire.Rows.Row(key=key, value=value) for key, value in rows])


def _optional(message: Message, field: str) -> bytes | None:
    """Return a field of bytes, or None if it is unset. To the catalog, absent and empty differ."""
    return getattr(message, field) if message.HasField(field) else None


def _encode_verdict(verdict: Verdict) -> wire.Verdict:
    return wire.Verdict(status=verdict.status.name, outcomes=verdict.outcomes, reason=verdict.reason)


def _decode_jobs(jobs: Sequence[wire.DueJob]) -> list[ScheduledJob]:
    return [ScheduledJob(job.repository_id, job.time_ms, job.ticket) for job in jobs]
