"""What is known of a branch's history, kept from one landing to the next so that each costs little however
far the branch has moved since its author last fetched."""

import heapq

from ravenna.git.commits import LANDED_FROM
from ravenna.git.entries import TooLarge
from ravenna.replica.objects import Objects

_MOVED_COMMITS_MAX = 4096


class Mainline:
    """Like git, it takes a commit to be no ancestor of those that are older than it."""

    def __init__(self, commits_max: int) -> None:
        self.tip = b""
        self.reached: set[bytes] = set()  # the tip, and the ancestors that have been found
        self.rebased: set[bytes] = set()  # the commits that those say they were landed from
        self._frontier: list[tuple[int, bytes]] = []  # reached, but perhaps not their parents; newest first
        self._commits_max = commits_max

    def reset(self) -> None:
        self.tip, self.reached, self.rebased, self._frontier = b"", set(), set(), []

    async def move_to(self, tip: bytes, objects: Objects) -> None:
        """What it knows still holds if the new tip descends from the old one."""
        old = self.tip
        if tip == old and len(self.reached) < self._commits_max:
            return
        self.tip, new, pending, descends = b"", dict[bytes, None](), [tip], False
        if tip and old and len(self.reached) < self._commits_max:
            since = (await objects.commit(old)).time if await objects.kind(old) else None
            for oid in pending:
                descends |= oid == old
                if (
                    since is not None
                    and oid not in self.reached
                    and oid not in new
                    and len(new) < _MOVED_COMMITS_MAX
                ):
                    new[oid] = None
                    if (commit := await objects.commit(oid)).time >= since or not descends:
                        pending += commit.parents
        if not descends:
            self.reset()
        for oid in new if descends else filter(None, [tip]):
            await self._reach(oid, objects)
        self.tip = tip

    def knows(self, oid: bytes) -> bool:
        return oid in self.reached or oid in self.rebased

    async def has(self, oid: bytes, objects: Objects) -> bool:
        """Under its own id, or rebased. Raises `TooLarge` if that lies too far back."""
        if not self.knows(oid) and await objects.reader.kind(oid):
            time = (await objects.commit(oid)).time
            while not self.knows(oid) and self._frontier and -self._frontier[0][0] >= time:
                if len(self.reached) >= self._commits_max:
                    raise TooLarge
                for parent in (await objects.commit(heapq.heappop(self._frontier)[1])).parents:
                    await self._reach(parent, objects)
        return self.knows(oid)

    async def _reach(self, oid: bytes, objects: Objects) -> None:
        if oid not in self.reached:
            time, data = (await objects.commit(oid)).time, await objects.read(oid)
            self.reached.add(oid)
            if original := LANDED_FROM.search(data.partition(b"\n\n")[0]):
                self.rebased.add(bytes.fromhex(original[1].decode()))
            heapq.heappush(self._frontier, (-time, oid))
