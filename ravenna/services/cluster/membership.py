"""The nodes of the cluster as this process sees them, with a link to each that it may need."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.errors import FailedPrecondition, RavennaError
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.rpc import NotSent
from ravenna.runtime import Runtime, Tasks, raise_if_cancelled
from ravenna.services.cluster.heartbeats import Directory
from ravenna.services.cluster.link import Link
from ravenna.services.cluster.placement import REPLICA, nearest

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Peer:
    """One node of the cluster, which may be this one."""

    address: str
    member: pb.Member  # its last heartbeat
    is_local: bool
    # These two are by this process's own clock, so a node whose clock is wrong is not taken for dead.
    joined_seconds: float  # when it was first seen
    heard_seconds: float  # when its heartbeat last changed
    link: Link | None = None  # None for this node, and for one with no role that this node calls
    silent: bool = False  # whether its heartbeat has stopped
    logged_problem: str = ""
    in_flight: int = 0  # this node's requests there

    @property
    def load(self) -> float:
        """The share of a core that it has lately used."""
        return self.member.load

    @property
    def is_far(self) -> bool:
        """Whether it is far from the log, and so may serve reads from older state."""
        return bool(self.member.max_staleness_ms)

    @property
    def reachable(self) -> bool:
        """Whether a call can be sent to it now."""
        return self.is_local or (self.link is not None and not self.link.problem)

    @property
    def problem(self) -> str:
        """Why it is not healthy, for the operator, or "" if it is."""
        if self.link and self.link.problem:
            return f"cannot be reached: {self.link.problem}"
        return "no heartbeat" if self.silent else self.member.problem


class Membership:
    """Sends this process's heartbeats, and keeps a `Peer` for each node that the directory lists.

    While the directory is down, it goes by what it last learned.
    """

    def __init__(
        self,
        directory: Directory,
        describe: Callable[[], pb.Member],
        needed_roles: Collection[str],
        connect: Callable[[pb.Member], Link],
        runtime: Runtime,
    ) -> None:
        """`describe` gives this process's heartbeat; with no address, it is not a member.

        `connect` is used to open a link to each other node that has one of the `needed_roles`.
        """
        self.peers: dict[str, Peer] = {}  # by address
        self.problem = ""  # with the directory
        self._directory = directory
        self._describe = describe
        self._needed_roles = set(needed_roles)
        self._connect = connect
        self._runtime = runtime
        self._usable: dict[
            tuple[str, bool], list[Peer]
        ] = {}  # the results of `usable`, until anything changes
        self._changed = asyncio.Event()
        self._closing = Tasks()  # of the links to nodes that have left

    async def refresh(self) -> None:
        """Send one heartbeat, and bring the peers and their links into line with the directory's reply."""
        own = self._describe()
        try:
            members = await self._directory.beat(own)
        except RavennaError as error:
            self.problem = str(error)
            self._on_change()
            raise
        self.problem = ""

        now = asyncio.get_running_loop().time()
        peers = {}
        for member in members:
            address = member.address
            peer = self.peers.pop(address, None)
            if peer is None:
                peer = Peer(
                    address, member, is_local=address == own.address, joined_seconds=now, heard_seconds=now
                )
            self._update(peer, member, now)
            peers[address] = peer
        for peer in self.peers.values():  # These have left, and may still be replying to calls.
            if peer.link:
                self._closing.spawn(peer.link.close(self._runtime.limits.node.shutdown_seconds))
        self.peers = peers
        self._on_change()

    def _update(self, peer: Peer, member: pb.Member, now: float) -> None:
        """Note a peer's last heartbeat, link to it if it is needed, and log any change of its health."""
        silence_seconds = self._runtime.limits.cluster.member_silence_seconds
        if member.beat_ms != peer.member.beat_ms:
            peer.heard_seconds = now
        peer.member = member
        peer.silent = now - peer.heard_seconds > silence_seconds

        is_needed = not self._needed_roles.isdisjoint(member.roles)
        if is_needed and not peer.link and not peer.is_local:
            peer.link = self._connect(member)
            peer.link.on_change = self._on_change

        is_new = now - peer.joined_seconds <= silence_seconds  # Its link may still be connecting.
        if peer.problem != peer.logged_problem and not is_new:
            peer.logged_problem = peer.problem
            log.warning("a node has changed", extra={"node": peer.address, "state": peer.problem or "up"})

    async def send_heartbeats(self) -> None:
        """Refresh at every beat. It ends, by raising, only if the directory is not this installation's."""
        while True:
            await asyncio.sleep(self._runtime.limits.cluster.heartbeat_seconds)
            was_failing = bool(self.problem)
            try:
                await self.refresh()
            except FailedPrecondition:
                raise
            except RavennaError as error:
                raise_if_cancelled()
                if not was_failing:
                    log.warning("heartbeats fail", extra={"cause": str(error)})
            else:
                if was_failing:
                    log.info("heartbeats work again")

    async def leave(self) -> None:
        """Tell the directory that this node is stopping, if that can be done quickly."""
        member = self._describe()
        member.leaving = True
        with suppress(RavennaError, TimeoutError):  # Its silence says so too.
            async with asyncio.timeout(self._runtime.limits.cluster.route_wait_seconds):
                await self._directory.beat(member)

    async def close(self) -> None:
        """Close all links at once."""
        await asyncio.gather(*(peer.link.close() for peer in self.peers.values() if peer.link))
        await self._closing.cancel()

    def node_times_ms(self) -> list[int]:
        """Return the latest that the clock of each live node can show, going by its last heartbeat.

        The processes of `--workers` count as one node.
        """
        silence_ms = int(self._runtime.limits.cluster.member_silence_seconds * 1000)
        members = [peer.member for peer in self.peers.values() if not peer.silent]
        beats_ms = {member.prefork_group or member.address: member.beat_ms for member in members}
        return [beat_ms + silence_ms for beat_ms in beats_ms.values()]

    def usable(self, role: str, writes: bool = False) -> Sequence[Peer]:
        """Return the healthy nodes that have a role, or if there is none, those that can at least be reached.

        `writes` leaves out read-only nodes. Every request asks this, so the result is cached.
        """
        found = self._usable.get((role, writes))
        if found is None:
            found = self._find_usable(role, writes)
            self._usable[role, writes] = found
        return found

    def _find_usable(self, role: str, writes: bool) -> list[Peer]:
        reachable = []
        healthy = []
        for peer in self.peers.values():
            if role not in peer.member.roles or not peer.reachable:
                continue
            if writes and peer.member.read_only:
                continue
            reachable.append(peer)
            # This node's own entry is out of date if it cannot reach the directory.
            is_cut_off = peer.is_local and self.problem
            if not is_cut_off and not peer.problem:
                healthy.append(peer)
        found = healthy or reachable
        if role == REPLICA:
            return nearest(found, far=bool(self._runtime.limits.node.staleness_seconds_max))
        return found

    async def wait_for(self, role: str, writes: bool = False) -> Sequence[Peer]:
        """Like `usable`, but wait a moment for a node to start or reconnect, and then raise `NotSent`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._runtime.limits.cluster.route_wait_seconds):
                while not self.usable(role, writes):
                    self._changed.clear()
                    await self._changed.wait()
        found = self.usable(role, writes)
        if found:
            return found
        qualifier = " that takes writes" if writes else ""
        raise NotSent(f"no {role} node{qualifier} can be reached; try again")

    def _on_change(self) -> None:
        self._usable.clear()
        self._changed.set()
