"""Ref-CAS across processes: the two ends of its internal service."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from ravenna.errors import RavennaError, Unavailable
from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import Archived, Due, Reading, RefCas, Status, Verdict, Work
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

    async def read(self, repository_id: str, version: int) -> Reading:
        reply = await self._call(
            "Read", wire.ReadRequest(repository_id=repository_id, version=version), wire.Reading
        )
        if reply.HasField("snapshot"):
            return Reading(snapshot=await self._threads.run(State.from_checkpoint, reply.snapshot))
        return Reading(reply.records)

    async def load(self, repository_id: str) -> State:
        reply = await self._call("Load", wire.ReadRequest(repository_id=repository_id), pb.Checkpoint)
        return await self._threads.run(State.from_checkpoint, reply)

    async def archive_log(self, repository_id: str, checkpoint: bool) -> Archived:
        request = wire.ArchiveLogRequest(repository_id=repository_id, checkpoint=checkpoint)
        reply = await self._call("ArchiveLog", request, wire.Archived)
        return Archived(reply.version, reply.checkpoint_version)

    async def find_work(self) -> Work:
        reply = await self._call("FindWork", wire.FindWorkRequest(), wire.Work)
        return Work(reply.busy, _dues(reply.due))

    async def schedule(self, repository_id: str, time_ms: int | None, done: Sequence[Due]) -> None:
        visits = [wire.Due(**visit._asdict()) for visit in done]
        request = wire.ScheduleRequest(repository_id=repository_id, time_ms=time_ms, done=visits)
        await self._call("Schedule", request, pb.Empty)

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

    async def load(self, _: object, request: wire.ReadRequest) -> pb.Checkpoint:
        state = await self._refcas.load(request.repository_id)
        return await self._threads.run(state.to_checkpoint)

    async def archive_log(self, _: object, request: wire.ArchiveLogRequest) -> wire.Archived:
        archived = await self._refcas.archive_log(request.repository_id, request.checkpoint)
        return wire.Archived(**archived._asdict())

    async def find_work(self, _: object, request: wire.FindWorkRequest) -> wire.Work:
        busy, due = await self._refcas.find_work()
        return wire.Work(busy=busy, due=[wire.Due(**visit._asdict()) for visit in due])

    async def schedule(self, _: object, request: wire.ScheduleRequest) -> pb.Empty:
        time_ms = request.time_ms if request.HasField("time_ms") else None
        await self._refcas.schedule(request.repository_id, time_ms, _dues(request.done))
        return pb.Empty()


def _verdict(verdict: Verdict) -> wire.Verdict:
    return wire.Verdict(status=verdict.status.name, outcomes=verdict.outcomes, reason=verdict.reason)


def _dues(visits: Sequence[wire.Due]) -> list[Due]:
    return [Due(visit.repository_id, visit.time_ms, visit.ticket) for visit in visits]
