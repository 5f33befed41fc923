"""What is known of a branch's history, kept from one landing to the next so that each costs little however
far the branch has moved since its author last fetched."""

import heapq

from ravenna.git.commits import Text
from ravenna.git.entries import TooLarge
from ravenna.replica.objects import Objects

_TWINS_MAX = 4
_MOVED_COMMITS_MAX = 4096


class Mainline:
    """Like git, it takes a commit to be no ancestor of those that are older than it."""

    def __init__(self, commits_max: int) -> None:
        self.tip = b""
        self.reached: set[bytes] = set()  # the tip, and the ancestors that have been found
        self.rebased: dict[bytes, None] = {}  # commits that have landed under another id
        self._twins: dict[int, tuple[bytes, ...]] = {}  # by fingerprint
        self._frontier: list[
            tuple[int, bytes]
        ] = []  # reached, and with parents that may not be; newest first
        self._commits_max = commits_max

    def reset(self) -> None:
        self.tip, self.reached, self.rebased, self._twins, self._frontier = b"", set(), {}, {}, []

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

    async def has(self, oid: bytes, objects: Objects) -> bool:
        """Raises `TooLarge` if that lies too far back."""
        if oid in self.reached or not (oid in objects.made or await objects.reader.kind(oid)):
            return oid in self.reached
        time = (await objects.commit(oid)).time
        while oid not in self.reached and self._frontier and -self._frontier[0][0] >= time:
            if len(self.reached) >= self._commits_max:
                raise TooLarge
            for parent in (await objects.commit(heapq.heappop(self._frontier)[1])).parents:
                await self._reach(parent, objects)
        return oid in self.reached

    def twins_of(self, text: Text) -> tuple[bytes, ...]:
        """Commits that have been reached, and have the same author, date and message."""
        return self._twins.get(text.fingerprint, ())

    def note_rebased(self, oid: bytes) -> None:
        self.rebased[oid] = None
        if len(self.rebased) > self._commits_max:
            del self.rebased[next(iter(self.rebased))]

    async def _reach(self, oid: bytes, objects: Objects) -> None:
        if oid not in self.reached:
            time, key = (await objects.commit(oid)).time, (await objects.text(oid)).fingerprint
            self.reached.add(oid)
            self._twins[key] = (*self._twins.get(key, ()), oid)[-_TWINS_MAX:]
            heapq.heappush(self._frontier, (-time, oid))
