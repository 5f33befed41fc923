"""Where nodes say that they are alive, and learn of each other. No promise rests on it."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from ravenna.proto import internal_pb2 as wire
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.logstore import LogStore, Swap
from ravenna.runtime import Runtime
from ravenna.services.cluster.link import Link

SERVICE = wire.DESCRIPTOR.services_by_name["Directory"]

_PREFIX = "nodes/"
_MEMBERS_MAX = 4096


class Directory(Protocol):
    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        """Record a heartbeat, unless the member has no address. Returns the last one of each node."""


def _is_replaced(member: pb.Member, beating: pb.Member) -> bool:
    """Whether it is a process of `--workers` in whose place `beating` has started."""
    same_place = member.family and (member.family, member.worker) == (beating.family, beating.worker)
    return bool(same_place and member.started_ms < beating.started_ms)


def _is_old(member: pb.Member, runtime: Runtime) -> bool:
    """If a wrong clock says so of a live node, that comes back with its next heartbeat."""
    return member.beat_ms < runtime.now_ms() - runtime.limits.cluster.member_forgotten_seconds * 1000


class MemoryDirectory:
    """In the process that holds the SQLite log, without which nothing works anyway."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._members: dict[str, pb.Member] = {}

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        self._members = {
            known.address: known
            for known in {**self._members, member.address: member}.values()
            if known.address and not known.leaving
            if not (_is_replaced(known, member) or _is_old(known, self._runtime))
        }
        return list(self._members.values())


class CatalogDirectory:
    def __init__(self, log: LogStore, runtime: Runtime) -> None:
        self._log = log
        self._runtime = runtime
        self._first_seen: dict[bytes, float] = {}  # for each heartbeat, by the loop's clock

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        rows, own_key = dict(await self._log.scan(_PREFIX, "", _MEMBERS_MAX)), _PREFIX + member.address
        if member.address:
            await self._log.swap(
                [Swap(own_key, rows.pop(own_key, None), None if member.leaving else wrap(member))]
            )
        members = {key: unwrap(pb.Member, value, f"the catalog's {key}") for key, value in rows.items()}
        now = asyncio.get_running_loop().time()
        self._first_seen = {value: self._first_seen.get(value, now) for value in rows.values()}
        # To a clock that runs fast, all others look long dead. It needs their heartbeats to be outvoted.
        silent_since = now - self._runtime.limits.cluster.member_silence_seconds
        forgotten = (
            key
            for key, other in members.items()
            if _is_replaced(other, member)
            or (_is_old(other, self._runtime) and self._first_seen[rows[key]] < silent_since)
        )
        if dead := next(forgotten, None):
            await self._log.swap([Swap(dead, rows[dead], None)])
        return [*members.values(), *([member] if member.address else [])]


class RemoteDirectory:
    def __init__(self, link: Link, runtime: Runtime) -> None:
        self._link = link
        self._seconds = runtime.limits.cluster.route_wait_seconds + runtime.limits.stores.etcd_seconds

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        path = f"/{SERVICE.full_name}/Beat"
        return (await self._link.call(path, member, wire.Members, seconds=self._seconds)).members
