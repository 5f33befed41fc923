"""The simulated clients, each of which repeats one operation. They speak Git's protocol themselves."""

import random
import re
from abc import ABC, abstractmethod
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
from ravenna.errors import FETCH_FIRST

HISTORY = "refs/heads/history"  # a long branch that never moves, for fetches and clones
CONTENDED = "refs/heads/contended"  # the branch that every `Contender` pushes to
LANDED = "refs/heads/landed"  # the branch that every `Lander` lands on
LANDING = "refs/land/landed"  # where a push goes, to land on that
PROJECT = "refs/heads/project"  # where the edited history is, if other workloads need main
HISTORY_COMMITS = 4000

_OBJECTS_PER_COMMIT = 4  # in the history: the commit, two trees and a file
_RESTART_EVERY_PUSHES = 50
# The server may be any Git server, so only the words of a refusal can tell that the ref had moved.
_LOST_RACE = re.compile(f"{FETCH_FIRST}|failed to (update|lock)|cannot lock|incorrect old")


@dataclass
class Claims:
    """The writes that the server has acknowledged, which `verify` looks for after the run."""

    # For each ref, the oids at which it may be, with "" for no ref. A push of unknown outcome leaves two.
    tips: dict[str, set[str]] = field(default_factory=dict)
    # For each shared branch, the subjects of the commits that it must have exactly once.
    subjects: dict[str, list[str]] = field(default_factory=dict)

    def add(self, other: "Claims") -> None:
        """Take in the claims of another agent, or of another process."""
        self.tips |= other.tips
        for ref, subjects in other.subjects.items():
            self.subjects.setdefault(ref, []).extend(subjects)


class Source(NamedTuple):
    """The history that the workload `push` edits, and how to push edits of it to this server."""

    project: Project
    ref: str
    capabilities: str


@dataclass(frozen=True)
class AgentConfig:
    """All that one agent needs to know. It may be pickled and sent to another process."""

    url: str = field(repr=False)
    token: str = field(repr=False)  # If empty, the URL's login is used.
    branch_prefix: str  # such as refs/heads/agent/
    number: int  # among the agents of its type, from zero
    agents: int  # how many there are of its type
    files_max: int  # that one push changes
    prepared: int  # how many pushes are built before the clock starts
    scratch: str  # a directory for temporary files
    source: Source | None  # None unless the run has the workload `push`

    @property
    def ref(self) -> str:
        """The agent's own branch. The name also seeds its random choices."""
        return f"{self.branch_prefix}{self.number:05d}"


class History(NamedTuple):
    """The branch `HISTORY`, on which each commit changes one file."""

    commits: list[str]  # oldest first, starting with the base
    request: bytes  # the push that creates it


@cache
def history() -> History:
    """Make up the branch that small fetches step along, and that clones download."""
    whole = Pack()
    commits = [base().commit]
    for commit, pack in islice(packs.changes(HISTORY, files_max=1), HISTORY_COMMITS):
        commits.append(commit)
        whole.entries += pack.entries
    return History(commits, whole.request(HISTORY, ZERO, commits[-1]))


def _steps_of(config: AgentConfig) -> Iterator[tuple[str, str]]:
    """An agent's endless series of (parent, child). No two agents share one, until all are used."""
    steps = list(pairwise(history().commits))
    return cycle(steps[config.number % HISTORY_COMMITS :: config.agents])


class Agent(ABC):
    """A simulated client. Each subclass has one operation, which `load` calls and times."""

    def __init__(self, config: AgentConfig, spool: Spool) -> None:
        self.config = config
        self.spool = spool
        self.pack_bytes = 0  # of its acknowledged pushes to its own branch
        self.built_late = 0  # pushes that it had to build while the clock ran
        self.claims = Claims()
        self.connection = Connection(config.url, config.token)
        self.randomness = random.Random(config.ref)
        self.serial = 0  # how many commits it has made

    async def prepare(self) -> None:  # noqa: B027 (Most agents have nothing to prepare.)
        """Do whatever should not be measured. It is called once, before the clock starts."""

    @abstractmethod
    async def step(self) -> bool:
        """Do one operation. Returns False if it lost a race, and is to be tried again.

        It raises one of `connection.FAULTS` if the operation fails, and the agent then stops.
        """

    def subject(self) -> str:
        """Count one more commit, and return a subject line for it that no other commit on its branch has."""
        self.serial += 1
        return f"{self.config.ref} {self.serial}"


class Pusher(Agent):
    """An agent that pushes whole objects to its own branch, on a connection that stays open."""

    def requests(self) -> Iterator[bytes]:
        """The bodies of its pushes, in order and without end."""
        return packs.pushes(self.config.ref, self.config.files_max)

    def push(self, request: bytes) -> Awaitable[None]:
        """Send one of those bodies."""
        return self.connection.push(request)

    async def prepare(self) -> None:
        """Build the first pushes, and put them in the spool."""
        self._unbuilt = self.requests()
        self._prepared = self.spool.store(islice(self._unbuilt, self.config.prepared))
        self._possible_tips = {""}  # The claims share this set, so it is only ever changed in place.
        self.claims.tips[self.config.ref] = self._possible_tips

    async def step(self) -> bool:
        """Send the next push. If the prepared ones have run out, it has to be built first."""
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
    """An agent that changes a few lines of a project's files, and pushes them as git does."""

    def requests(self) -> Iterator[bytes]:
        """Thin packs, as `git push` would build them."""
        source = self.config.source
        assert source
        checkout = check_out(source.project)
        return edits.pushes(checkout, self.config.ref, self.config.files_max, source.capabilities)

    def push(self, request: bytes) -> Awaitable[None]:
        """Send it on a new connection, with the requests that `git push` would make."""
        return self.connection.push_like_git(request)


class RestartingPusher(Pusher):
    """A pusher that now and then abandons its work and starts again, which leaves garbage."""

    def requests(self) -> Iterator[bytes]:
        """Pushes that go back to the base commit at regular intervals."""
        return packs.pushes(self.config.ref, self.config.files_max, _RESTART_EVERY_PUSHES)


class Contender(Agent):
    """An agent that races the others of its type to push to one branch."""

    async def step(self) -> bool:
        """Build on the advertised tip with no fetch, so that only the server's side is measured."""
        advertisement = await self.connection.advertisement()
        advertised = re.search(rb"([0-9a-f]{40}) %s[\0\n]" % CONTENDED.encode(), advertisement)
        if not advertised:
            raise Failed(f"{CONTENDED} is not advertised")
        tip = advertised[1].decode()
        subject = self.subject()
        pack = Pack()
        tree = pack.tree({**base().root, b"file": pack.file(self.randomness)})
        commit = pack.commit(tree, tip, self.serial, subject)
        try:
            await self.connection.send(pack.request(CONTENDED, tip, commit))
        except Refused as refusal:
            if not _LOST_RACE.search(str(refusal)):
                raise
            return False
        self.claims.subjects.setdefault(CONTENDED, []).append(subject)
        return True


class Lander(Agent):
    """An agent that lands changes to a file of its own on a shared branch, and never fetches."""

    async def prepare(self) -> None:
        """Start from the base commit."""
        self._tip = base().commit

    async def step(self) -> bool:
        """Commit on top of its own last commit, and leave the rebase to the server."""
        subject = self.subject()
        pack = Pack()
        own_file = {self.config.ref.replace("/", "-").encode(): pack.file(self.randomness)}
        self._tip = pack.commit(pack.tree(base().root | own_file), self._tip, self.serial, subject)
        await self.connection.push(pack.request(LANDING, ZERO, self._tip))
        self.claims.subjects.setdefault(LANDED, []).append(subject)
        return True


class Poller(Agent):
    """An agent that checks for news, and never finds any."""

    async def step(self) -> bool:
        """Ask where main is."""
        if await self.connection.poll(packs.MAIN) != base().commit:
            raise Failed("a poll did not show main")
        return True


class Fetcher(Agent):
    """An agent that fetches one commit at a time, as a clone that is nearly up to date does."""

    async def prepare(self) -> None:
        """Make up the history, and take this agent's share of its commits."""
        self._steps = _steps_of(self.config)

    async def step(self) -> bool:
        """Fetch a commit, claiming to have its parent."""
        parent, commit = next(self._steps)
        await self.connection.poll(HISTORY)
        await self.connection.fetch(commit, f"have {parent}", "thin-pack", objects_min=_OBJECTS_PER_COMMIT)
        return True


class Cloner(Agent):
    """An agent that clones the whole history."""

    async def step(self) -> bool:
        """Download every commit of the history branch."""
        tip = await self.connection.poll(HISTORY)
        await self.connection.fetch(tip, objects_min=base().objects + _OBJECTS_PER_COMMIT * HISTORY_COMMITS)
        return True


class ShallowCloner(Agent):
    """An agent that clones with a depth of 1."""

    async def step(self) -> bool:
        """Download the last commit of the history branch, with its files."""
        tip = await self.connection.poll(HISTORY)
        await self.connection.fetch(tip, "deepen 1", objects_min=base().objects)
        return True


class CiCloner(Agent):
    """An agent that acts as CI does: it checks out what other agents have just pushed."""

    async def step(self) -> bool:
        """Download the newest commit of a random agent's branch, with its files."""
        number = self.randomness.randrange(self.config.agents)
        tip = await self.connection.poll(f"{self.config.branch_prefix}{number:05d}")
        # That agent may not have pushed yet.
        await self.connection.fetch(tip or base().commit, "deepen 1", objects_min=base().objects)
        return True
