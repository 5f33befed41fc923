"""The nodes of the cluster as this process sees them, with a link to each that it may need."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.errors import FailedPrecondition, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.rpc import NotSent
from ravenna.runtime import Runtime, Tasks, stay_cancelled
from ravenna.services.cluster.heartbeats import Directory
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.placement import REPLICA, nearest

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Peer:
    address: str
    member: pb.Member
    is_local: bool
    joined_seconds: float
    heard_seconds: float  # when its heartbeat last changed, by this process's own clock
    link: Link | None = None
    silent: bool = False
    reported: str = ""  # the problem that the log last gave
    in_flight: int = 0

    @property
    def load(self) -> float:
        return self.member.load

    @property
    def is_far(self) -> bool:
        return bool(self.member.max_staleness_ms)

    @property
    def reachable(self) -> bool:
        return self.is_local or (self.link is not None and not self.link.problem)

    @property
    def problem(self) -> str:
        if self.link and self.link.problem:
            return f"cannot be reached: {self.link.problem}"
        return "no heartbeat" if self.silent else self.member.problem


class Membership:
    """While the directory is down, it goes by what it last learned."""

    def __init__(
        self,
        directory: Directory,
        describe: Callable[[], pb.Member],
        needed_roles: Collection[str],
        connect: Callable[[pb.Member], Link],
        runtime: Runtime,
    ) -> None:
        """`describe` gives this process's heartbeat; with no address, it is not a member."""
        self.peers: dict[str, Peer] = {}
        self.problem = ""  # with the directory
        self._directory = directory
        self._describe = describe
        self._needed_roles = set(needed_roles)
        self._connect = connect
        self._runtime = runtime
        self._usable: dict[tuple[str, bool], list[Peer]] = {}
        self._changed = asyncio.Event()
        self._closing = Tasks()

    async def refresh(self) -> None:
        own = self._describe()
        try:
            members = await self._directory.beat(own)
        except RavennaError as error:
            self.problem = str(error)
            self._on_change()
            raise
        now, limits, self.problem = asyncio.get_running_loop().time(), self._runtime.limits, ""
        peers = {}
        for member in members:
            address = member.address
            peer = self.peers.pop(address, None) or Peer(address, member, address == own.address, now, now)
            if member.beat_ms != peer.member.beat_ms:
                peer.heard_seconds = now
            peer.member, peer.silent = (
                member,
                now - peer.heard_seconds > limits.cluster.member_silence_seconds,
            )
            if not (peer.link or peer.is_local or self._needed_roles.isdisjoint(member.roles)):
                peer.link = self._connect(member)
                peer.link.on_change = self._on_change
            if (
                peer.problem != peer.reported
                and now - peer.joined_seconds > limits.cluster.member_silence_seconds
            ):
                peer.reported = peer.problem
                log.warning("a node has changed", extra={"node": address, "state": peer.problem or "up"})
            peers[address] = peer
        for peer in self.peers.values():  # They have left, and may still be answering.
            if peer.link:
                self._closing.spawn(peer.link.close(limits.node.shutdown_seconds))
        self.peers = peers
        self._on_change()

    async def keep_fresh(self) -> None:
        """Ends only if the directory is no longer this installation's."""
        while True:
            await asyncio.sleep(self._runtime.limits.cluster.beat_seconds)
            before = self.problem
            try:
                await self.refresh()
            except FailedPrecondition:
                raise
            except RavennaError as error:
                stay_cancelled()
                if not before:
                    log.warning("heartbeats fail", extra={"cause": str(error)})
            else:
                if before:
                    log.info("heartbeats work again")

    async def leave(self) -> None:
        member = self._describe()
        member.leaving = True
        with suppress(RavennaError, TimeoutError):  # Its silence says so too.
            async with asyncio.timeout(self._runtime.limits.cluster.route_wait_seconds):
                await self._directory.beat(member)

    async def close(self) -> None:
        await asyncio.gather(*(peer.link.close() for peer in self.peers.values() if peer.link))
        await self._closing.cancel()

    def node_times_ms(self) -> list[int]:
        """The latest that it can be on each live node, by its last heartbeat. `--workers` are one node."""
        silence_ms = int(self._runtime.limits.cluster.member_silence_seconds * 1000)
        members = [peer.member for peer in self.peers.values() if not peer.silent]
        beats_ms = {member.family or member.address: member.beat_ms for member in members}
        return [beat_ms + silence_ms for beat_ms in beats_ms.values()]

    def usable(self, role: str, writes: bool = False) -> Sequence[Peer]:
        """The sound nodes that have a role; or if there is none, those that can at least be reached."""
        if (found := self._usable.get((role, writes))) is None:
            reachable = [
                peer
                for peer in self.peers.values()
                if role in peer.member.roles and peer.reachable and not (writes and peer.member.read_only)
            ]
            sound = [
                peer for peer in reachable if not (self.problem if peer.is_local else "") and not peer.problem
            ]
            found = sound or reachable
            if role == REPLICA:
                found = nearest(found, far=bool(self._runtime.limits.node.staleness_seconds_max))
            self._usable[role, writes] = found
        return found

    async def wait_for(self, role: str, writes: bool = False) -> Sequence[Peer]:
        """Like `usable`, but gives a node that is starting or reconnecting a moment."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.cluster.route_wait_seconds):
                while not self.usable(role, writes):
                    self._changed.clear()
                    await self._changed.wait()
        if found := self.usable(role, writes):
            return found
        raise NotSent(f"no {role} node{' that takes writes' * writes} can be reached; try again")

    def _on_change(self) -> None:
        self._usable.clear()
        self._changed.set()
