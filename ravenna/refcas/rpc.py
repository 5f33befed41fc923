"""Ref-CAS across processes: the two ends of its internal service."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from ravenna.errors import RavennaError, Unavailable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.archive import HistoryGone
from ravenna.refcas.interface import Archived, Due, RefCas, StateUpdate, Status, Verdict, Work
from ravenna.refcas.logstore import Swap
from ravenna.refcas.state import State
from ravenna.runtime import Runtime

M = TypeVar("M", bound=Message)

SERVICE = wire.DESCRIPTOR.services_by_name["RefCas"]


class NotSent(Unavailable):
    """The call never left this process."""


class Channel(Protocol):
    async def call(self, path: str, request: Message, kind: type[M]) -> M:
        """Raises `RavennaError`."""


class RemoteRefCas:
    def __init__(self, channel: Channel, runtime: Runtime) -> None:
        self._channel = channel
        self._threads = runtime.threads

    async def resolve(self, name: str) -> str | None:
        return (await self._call("Resolve", wire.ResolveRequest(name=name), wire.Name)).repository_id or None

    async def list_names(self, prefix: str, after: str, limit: int) -> list[tuple[str, str]]:
        request = wire.ListNamesRequest(prefix=prefix, after=after, limit=limit)
        return [
            (row.name, row.repository_id)
            for row in (await self._call("ListNames", request, wire.Names)).names
        ]

    async def create(self, repository_id: str, creation: pb.Commit, first: pb.Commit | None) -> Verdict:
        request = wire.CreateRequest(repository_id=repository_id, creation=creation, first=first)
        return await self._write("Create", request)

    async def commit(self, repository_id: str, commit: pb.Commit) -> Verdict:
        return await self._write("Commit", wire.CommitRequest(repository_id=repository_id, commit=commit))

    async def read(self, repository_id: str, version: int) -> StateUpdate:
        reply = await self._call(
            "Read", wire.ReadRequest(repository_id=repository_id, version=version), wire.Reading
        )
        if reply.HasField("snapshot"):
            return StateUpdate(snapshot=await self._threads.run(State.from_checkpoint, reply.snapshot))
        return StateUpdate(reply.records)

    async def read_log(self, repository_id: str, after: int, wait: bool = False) -> Sequence[pb.LogRecord]:
        request = wire.ReadLogRequest(repository_id=repository_id, after=after, wait=wait)
        if (reply := await self._call("ReadLog", request, wire.Reading)).gone:
            raise HistoryGone(f"version {after + 1} is missing from the log of repository {repository_id}")
        return reply.records

    async def load(self, repository_id: str) -> State:
        reply = await self._call("Load", wire.ReadRequest(repository_id=repository_id), pb.Checkpoint)
        return await self._threads.run(State.from_checkpoint, reply)

    async def archive_log(self, repository_id: str, checkpoint: bool) -> Archived:
        request = wire.ArchiveLogRequest(repository_id=repository_id, checkpoint=checkpoint)
        reply = await self._call("ArchiveLog", request, wire.Archived)
        return Archived(reply.version, reply.checkpoint_version)

    async def read_clock(self, repository_id: str) -> int:
        request = wire.ReadRequest(repository_id=repository_id)
        return (await self._call("ReadClock", request, wire.Time)).time_ms

    async def find_work(self) -> Work:
        reply = await self._call("FindWork", wire.FindWorkRequest(), wire.Work)
        return Work(reply.busy, _dues(reply.due))

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[Due]) -> None:
        visits = [wire.Due(**visit._asdict()) for visit in done]
        request = wire.ScheduleRequest(repository_id=repository_id, time_ms=time_ms, done=visits)
        await self._call("Schedule", request, pb.Empty)

    async def get_keys(self, keys: Sequence[str]) -> list[bytes | None]:
        reply = await self._call("GetKeys", _rows((key, None) for key in keys), wire.Rows)
        return [_optional(row, "value") for row in reply.rows]

    async def scan_keys(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        request = wire.ListNamesRequest(prefix=prefix, after=after, limit=limit)
        return [(row.key, row.value) for row in (await self._call("ScanKeys", request, wire.Rows)).rows]

    async def swap_keys(self, swaps: Sequence[Swap]) -> bool:
        request = wire.Swaps(swaps=[wire.Swaps.Swap(**swap._asdict()) for swap in swaps])
        return (await self._call("SwapKeys", request, wire.Swapped)).done

    async def _write(self, method: str, request: Message) -> Verdict:
        try:
            reply = await self._call(method, request, wire.Verdict)
        except NotSent:
            raise
        except RavennaError as error:  # The request may have arrived, whatever became of the answer.
            return Verdict(Status.UNKNOWN, reason=str(error))
        return Verdict(Status[wire.Verdict.Status.Name(reply.status)], reply.outcomes, reply.reason)

    async def _call(self, method: str, request: Message, kind: type[M]) -> M:
        return await self._channel.call(f"/{SERVICE.full_name}/{method}", request, kind)


class RefCasMethods:
    """Serves a Ref-CAS. The server has authenticated the caller."""

    def __init__(self, refcas: RefCas, runtime: Runtime) -> None:
        self._refcas = refcas
        self._threads = runtime.threads

    async def resolve(self, _: object, request: wire.ResolveRequest) -> wire.Name:
        return wire.Name(repository_id=await self._refcas.resolve(request.name))

    async def list_names(self, _: object, request: wire.ListNamesRequest) -> wire.Names:
        rows = await self._refcas.list_names(request.prefix, request.after, request.limit)
        return wire.Names(names=[wire.Name(name=name, repository_id=id) for name, id in rows])

    async def create(self, _: object, request: wire.CreateRequest) -> wire.Verdict:
        first = request.first if request.HasField("first") else None
        return _verdict(await self._refcas.create(request.repository_id, request.creation, first))

    async def commit(self, _: object, request: wire.CommitRequest) -> wire.Verdict:
        return _verdict(await self._refcas.commit(request.repository_id, request.commit))

    async def read(self, _: object, request: wire.ReadRequest) -> wire.Reading:
        records, state = await self._refcas.read(request.repository_id, request.version)
        return wire.Reading(
            records=records, snapshot=await self._threads.run(state.to_checkpoint) if state else None
        )

    async def read_log(self, _: object, request: wire.ReadLogRequest) -> wire.Reading:
        try:
            return wire.Reading(
                records=await self._refcas.read_log(request.repository_id, request.after, request.wait)
            )
        except HistoryGone:
            return wire.Reading(gone=True)

    async def load(self, _: object, request: wire.ReadRequest) -> pb.Checkpoint:
        state = await self._refcas.load(request.repository_id)
        return await self._threads.run(state.to_checkpoint)

    async def archive_log(self, _: object, request: wire.ArchiveLogRequest) -> wire.Archived:
        archived = await self._refcas.archive_log(request.repository_id, request.checkpoint)
        return wire.Archived(**archived._asdict())

    async def read_clock(self, _: object, request: wire.ReadRequest) -> wire.Time:
        return wire.Time(time_ms=await self._refcas.read_clock(request.repository_id))

    async def find_work(self, _: object, request: wire.FindWorkRequest) -> wire.Work:
        busy, due = await self._refcas.find_work()
        return wire.Work(busy=busy, due=[wire.Due(**visit._asdict()) for visit in due])

    async def schedule(self, _: object, request: wire.ScheduleRequest) -> pb.Empty:
        time_ms = request.time_ms if request.HasField("time_ms") else None
        await self._refcas.schedule(request.repository_id, time_ms, _dues(request.done))
        return pb.Empty()

    async def get_keys(self, _: object, request: wire.Rows) -> wire.Rows:
        return _rows(("", value) for value in await self._refcas.get_keys([row.key for row in request.rows]))

    async def scan_keys(self, _: object, request: wire.ListNamesRequest) -> wire.Rows:
        return _rows(await self._refcas.scan_keys(request.prefix, request.after, request.limit))

    async def swap_keys(self, _: object, request: wire.Swaps) -> wire.Swapped:
        swaps = [
            Swap(swap.key, _optional(swap, "expected"), _optional(swap, "new")) for swap in request.swaps
        ]
        return wire.Swapped(done=await self._refcas.swap_keys(swaps))


def _rows(rows: Iterable[tuple[str, bytes | None]]) -> wire.Rows:
    return wire.Rows(rows=[wire.Rows.Row(key=key, value=value) for key, value in rows])


def _optional(message: Message, field: str) -> bytes | None:
    return getattr(message, field) if message.HasField(field) else None


def _verdict(verdict: Verdict) -> wire.Verdict:
    return wire.Verdict(status=verdict.status.name, outcomes=verdict.outcomes, reason=verdict.reason)


def _dues(visits: Sequence[wire.Due]) -> list[Due]:
    return [Due(visit.repository_id, visit.time_ms, visit.ticket) for visit in visits]
