"""The directory, where nodes say that they are alive and learn of each other. No promise rests on it."""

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
    """The last heartbeat of each node."""

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        """Record a heartbeat, unless the member has no address. Returns the last one of each node."""


def _is_replaced(member: pb.Member, beating: pb.Member) -> bool:
    """Whether `member` is a process of `--workers` in whose place `beating` has started."""
    if not member.prefork_group or member.prefork_group != beating.prefork_group:
        return False
    return member.worker == beating.worker and member.started_ms < beating.started_ms


def _is_old(member: pb.Member, runtime: Runtime) -> bool:
    """Whether a heartbeat is so old that its node may be forgotten.

    If a wrong clock says so of a live node, that comes back with its next heartbeat.
    """
    return member.beat_ms < runtime.now_ms() - runtime.limits.cluster.member_forgotten_seconds * 1000


class MemoryDirectory:
    """The directory of an installation on SQLite.

    It is in the memory of the process that holds the log, without which nothing works anyway.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._members: dict[str, pb.Member] = {}

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        """Record a heartbeat, and forget the nodes that have left, been replaced or long been silent."""
        kept = {}
        for known in {**self._members, member.address: member}.values():
            if not known.address or known.leaving:
                continue
            if _is_replaced(known, member) or _is_old(known, self._runtime):
                continue
            kept[known.address] = known
        self._members = kept
        return list(kept.values())


class CatalogDirectory:
    """The directory of a cluster on etcd: one key of the catalog for each node."""

    def __init__(self, log: LogStore, runtime: Runtime) -> None:
        self._log = log
        self._runtime = runtime
        self._first_seen: dict[bytes, float] = {}  # for each stored heartbeat, by the loop's clock

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        """Store a heartbeat, or delete it if the node is leaving, and remove at most one dead node's."""
        rows = dict(await self._log.scan(_PREFIX, "", _MEMBERS_MAX))
        if member.address:
            own_key = _PREFIX + member.address
            old_value = rows.pop(own_key, None)
            new_value = None if member.leaving else wrap(member)
            await self._log.swap([Swap(own_key, old_value, new_value)])
        others = {key: unwrap(pb.Member, value, f"the catalog's {key}") for key, value in rows.items()}

        now = asyncio.get_running_loop().time()
        self._first_seen = {value: self._first_seen.get(value, now) for value in rows.values()}
        # To a clock that runs fast, all others look long dead, and it needs their heartbeats to be outvoted.
        # So a heartbeat must also have stayed the same for a while by this process's own timer.
        silent_since = now - self._runtime.limits.cluster.member_silence_seconds
        for key, other in others.items():
            is_silent = self._first_seen[rows[key]] < silent_since
            if _is_replaced(other, member) or (_is_old(other, self._runtime) and is_silent):
                await self._log.swap([Swap(key, rows[key], None)])
                break

        members = list(others.values())
        if member.address:
            members.append(member)
        return members


class RemoteDirectory:
    """The directory of another node, for a process that has no log store of its own."""

    def __init__(self, link: Link, runtime: Runtime) -> None:
        self._link = link
        self._seconds = runtime.limits.cluster.route_wait_seconds + runtime.limits.stores.etcd_seconds

    async def beat(self, member: pb.Member) -> Sequence[pb.Member]:
        """Send a heartbeat over the link. `status.DirectoryMethods` receives it."""
        path = f"/{SERVICE.full_name}/Beat"
        reply = await self._link.call(path, member, wire.Members, seconds=self._seconds)
        return reply.members
