"""What one simulated client does, again and again. It speaks the protocol itself."""

import random
import re
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, islice, pairwise
from typing import NamedTuple

from ravenna.bench import edits, packs
from ravenna.bench.connection import Connection, Failed, Refused
from ravenna.bench.packs import ZERO, Pack, base
from ravenna.bench.project import Project, check_out
from ravenna.bench.spool import Spool

HISTORY, CONTENDED, LANDED = (f"refs/heads/{name}" for name in ("history", "contended", "landed"))
PROJECT = "refs/heads/project"  # where the edited history is, if other workloads need main
HISTORY_COMMITS = 4000

_RESTART_EVERY = 50


@dataclass
class Claims:
    """What the server has acknowledged."""

    tips: dict[str, set[str]] = field(
        default_factory=dict
    )  # where a ref may be, after a push of unknown fate
    subjects: dict[str, list[str]] = field(default_factory=dict)  # of commits that a ref must have once

    def add(self, other: "Claims") -> None:
        self.tips |= other.tips
        for ref, subjects in other.subjects.items():
            self.subjects.setdefault(ref, []).extend(subjects)


class Source(NamedTuple):
    """The history that the workload `push` edits, and how to push edits of it to this server."""

    project: Project
    ref: str
    capabilities: str


@dataclass(frozen=True)
class Orders:
    """All that one client needs to know. It may be sent to another process."""

    url: str = field(repr=False)
    token: str = field(repr=False)
    folder: str  # of branches, such as refs/heads/agent/
    number: int
    of: int  # agents of its kind
    files_max: int
    prepared: int  # pushes that are built before the clock starts
    scratch: str
    source: Source | None

    @property
    def ref(self) -> str:
        return f"{self.folder}{self.number:05d}"


@cache
def history() -> tuple[list[str], bytes]:
    """A branch for small fetches to step along: its commits from the base, and the request that makes it."""
    whole, commits = Pack(), [base().commit]
    for commit, pack in islice(packs.changes(HISTORY, 1), HISTORY_COMMITS):
        commits.append(commit)
        whole.entries += pack.entries
    return commits, whole.request(HISTORY, ZERO, commits[-1])


def steps_of(orders: Orders) -> Iterator[tuple[str, str]]:
    """Parents and children. No two agents ask for the same, until all have been asked for."""
    return cycle(list(pairwise(history()[0]))[orders.number % HISTORY_COMMITS :: orders.of])


class Agent:
    """A simulated client. Each subclass is one kind of operation."""

    def __init__(self, orders: Orders, spool: Spool) -> None:
        self.orders = orders
        self.spool = spool
        self.pack_bytes = 0  # of its acknowledged pushes to its own branch
        self.built_late = 0  # pushes that it had to build while the clock ran
        self.claims = Claims()
        self.connection = Connection(orders.url, orders.token)
        self.randomness = random.Random(orders.ref)
        self.serial = 0

    async def prepare(self) -> None:
        """Before the clock starts."""

    async def step(self) -> bool:
        """One operation. False if it lost a race, and is to be tried again."""
        raise NotImplementedError

    def subject(self) -> str:
        self.serial += 1
        return f"{self.orders.ref} {self.serial}"


class Pusher(Agent):
    """It pushes whole objects to its own branch, on a connection that stays open."""

    def requests(self) -> Iterator[bytes]:
        return packs.pushes(self.orders.ref, self.orders.files_max)

    def push(self, request: bytes) -> Awaitable[None]:
        return self.connection.push(request)

    async def prepare(self) -> None:
        self._unbuilt = self.requests()
        self._prepared = self.spool.store(islice(self._unbuilt, self.orders.prepared))
        self._possible_tips = self.claims.tips[self.orders.ref] = {""}

    async def step(self) -> bool:
        request = next(self._prepared, None)
        if request is None:
            request = next(self._unbuilt)
            self.built_late += 1
        tip = packs.new_tip(request)
        self._possible_tips.add(tip)  # A push may land although its reply is lost.
        await self.push(request)
        self._possible_tips.clear()
        self._possible_tips.add(tip)
        self.pack_bytes += packs.pack_bytes(request)
        return True


class Editor(Pusher):
    """It changes a few lines of a project's files, and pushes them to its own branch as git does."""

    def requests(self) -> Iterator[bytes]:
        source = self.orders.source
        assert source
        checkout = check_out(source.project)
        return edits.pushes(checkout, self.orders.ref, self.orders.files_max, source.capabilities)

    def push(self, request: bytes) -> Awaitable[None]:
        return self.connection.push_like_git(request)


class Worker(Pusher):
    """Now and then it gives up its branch, and starts again."""

    def requests(self) -> Iterator[bytes]:
        return packs.pushes(self.orders.ref, self.orders.files_max, _RESTART_EVERY)


class Contender(Agent):
    """It builds on the branch's tip with no fetch, so only the server's side of the race is measured."""

    async def step(self) -> bool:
        shown = re.search(
            rb"([0-9a-f]{40}) %s[\0\n]" % CONTENDED.encode(), await self.connection.advertisement()
        )
        if not shown:
            raise Failed(f"{CONTENDED} is not advertised")
        pack, tip, subject = Pack(), shown[1].decode(), self.subject()
        commit = pack.commit(
            pack.tree({**base().root, b"file": pack.file(self.randomness)}), tip, self.serial, subject
        )
        try:
            await self.connection.send(pack.request(CONTENDED, tip, commit))
        except Refused as refusal:
            if not re.search("fetch first|failed to (update|lock)|cannot lock|incorrect old", str(refusal)):
                raise
            return False
        self.claims.subjects.setdefault(CONTENDED, []).append(subject)
        return True


class Lander(Agent):
    """It changes a file of its own, and never fetches."""

    async def prepare(self) -> None:
        self._tip = base().commit

    async def step(self) -> bool:
        pack, subject = Pack(), self.subject()
        own = {self.orders.ref.replace("/", "-").encode(): pack.file(self.randomness)}
        self._tip = pack.commit(pack.tree(base().root | own), self._tip, self.serial, subject)
        await self.connection.push(pack.request(LANDED.replace("/heads/", "/land/"), ZERO, self._tip))
        self.claims.subjects.setdefault(LANDED, []).append(subject)
        return True


class Poller(Agent):
    async def step(self) -> bool:
        if await self.connection.poll(packs.MAIN) != base().commit:
            raise Failed("a poll did not show main")
        return True


class Fetcher(Agent):
    async def prepare(self) -> None:
        history()
        self._steps = steps_of(self.orders)

    async def step(self) -> bool:
        parent, commit = next(self._steps)
        await self.connection.poll(HISTORY)
        await self.connection.fetch(commit, f"have {parent}", "thin-pack", objects_min=4)
        return True


class Cloner(Agent):
    async def step(self) -> bool:
        tip = await self.connection.poll(HISTORY)
        await self.connection.fetch(tip, objects_min=base().objects + 4 * HISTORY_COMMITS)
        return True


class ShallowCloner(Agent):
    async def step(self) -> bool:
        await self.connection.fetch(
            await self.connection.poll(HISTORY), "deepen 1", objects_min=base().objects
        )
        return True


class Builder(Agent):
    """CI: it checks out the newest commit of some agent's branch."""

    async def step(self) -> bool:
        tip = await self.connection.poll(
            f"{self.orders.folder}{self.randomness.randrange(self.orders.of):05d}"
        )
        await self.connection.fetch(tip or base().commit, "deepen 1", objects_min=base().objects)
        return True
