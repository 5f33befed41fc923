"""The named workloads, and a run of several of them, one after another, on one repository."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from ravenna.bench import agents, edits, load, packs, real_git, verify
from ravenna.bench.agents import CONTENDED, LANDED, PROJECT, Agent, AgentConfig, Claims, Source
from ravenna.bench.connection import FAULTS, Connection
from ravenna.bench.figures import BUSY_CORES, Tally
from ravenna.bench.project import Project, generate_project
from ravenna.bench.tokens import create_scoped_tokens
from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Unavailable


class AgentGroup(NamedTuple):
    """The clients of one type in a workload."""

    label: str  # of its row in the output
    agent_type: type[Agent]
    clients: int  # unless the user gives a number for the whole workload


PUSH = "push"
PUSH_WHOLE = "push-whole"
REFCAS = "refcas"

WORKLOADS = {
    PUSH: [AgentGroup(PUSH, agents.Editor, 128)],
    PUSH_WHOLE: [AgentGroup(PUSH_WHOLE, agents.Pusher, 128)],
    "contend": [AgentGroup("contend", agents.Contender, 16)],
    "land": [AgentGroup("land", agents.Lander, 128)],
    "poll": [AgentGroup("poll", agents.Poller, 16)],
    "fetch": [AgentGroup("fetch", agents.Fetcher, 16)],
    "shallow": [AgentGroup("shallow", agents.ShallowCloner, 16)],
    "clone": [AgentGroup("clone", agents.Cloner, 4)],
    "mix": [
        AgentGroup("mix: push", agents.RestartingPusher, 64),
        AgentGroup("mix: land", agents.Lander, 4),
        AgentGroup("mix: poll", agents.Poller, 16),
        AgentGroup("mix: fetch", agents.Fetcher, 8),
        AgentGroup("mix: CI", agents.CiCloner, 4),
    ],
}

DEFAULT_SECONDS = 3.0
_COUNTED_SECONDS = 15.0  # for a workload that ends after a number of pushes
_PUSHES = {PUSH: 100, PUSH_WHOLE: 50}  # of each client, unless the run is timed
_READ_THE_HISTORY = {"fetch", "shallow", "clone", "mix"}
_REAL_GIT_BUSY_SHARE = 0.7  # of all cores, from which the git processes are taken to be the bottleneck
_TOKEN_SPARE_SECONDS = 6 * 3600  # They are made before the pushes are prepared, which can take long.


@dataclass(frozen=True)
class Options:
    """What the user asked for. Where a field is None, each workload has its own default."""

    workloads: Sequence[str]  # keys of `WORKLOADS`, in the order in which they run
    clients: int | None
    seconds: float | None  # of each workload
    pushes: int | None  # of each client
    prepare: int | None  # how many pushes of each client are built before the clock starts
    files_max: int | None  # that one push changes
    rate: float | None  # operations a second, of all clients together; by default as many as they can
    processes: int
    real_git: bool
    verify_all: bool
    project: Project | None
    tokens: Sequence[str] = field(repr=False)


class _Filled(NamedTuple):
    """The repository, once it has what the workloads start from."""

    is_ravenna: bool  # The server takes landings, and can make tokens.
    source: Source | None
    claims: Claims


def run(url: str, options: Options, scratch: Path, report: Callable[[str], None]) -> dict[str, Any]:
    """Fill the empty repository at `url`, run each workload on it, and verify that nothing was lost.

    Returns the output of --json. `report` is told of each stage. The workload `refcas` has no URL, and is not
    run from here.
    """
    report("filling the repository")
    is_ravenna, source, claims = _fill(url, options, scratch)
    rows: list[dict[str, Any]] = []
    notes: list[str] = []
    for name in options.workloads:
        clients = _clients_of(name, url, source, options, scratch)
        if not is_ravenna and any(map(_lands, clients)):
            notes.append(f"{name}: only Ravenna takes landings, so they are left out")
            clients = [client for client in clients if not _lands(client)]
        if not clients:
            continue
        seconds = options.seconds or (_COUNTED_SECONDS if clients[0].operations_max else DEFAULT_SECONDS)

        report(f"preparing {name}")
        if name == PUSH and options.tokens:
            clients = _with_tokens(clients, options.tokens)
        elif name in _PUSHES and is_ravenna:
            refs = [client.config.ref for client in clients]
            try:
                tokens = create_scoped_tokens(url, refs, int(seconds) + _TOKEN_SPARE_SECONDS)
            except RavennaError as error:
                notes.append(f"{name}: all clients share the URL's login, which made no tokens: {error}")
            else:
                clients = _with_tokens(clients, tokens)

        measured = load.run(clients, seconds, options.processes, on_start=partial(report, f"running {name}"))
        claims.add(measured.claims)
        done = sum(tally.operations for tally in measured.tallies.values())
        if done < sum(client.operations_max for client in clients):
            notes.append(f"{name}: stopped after {done:,} pushes; --seconds allows more than {seconds:g} s")
        rows += _rows_of(clients, measured.tallies, options)

    report("verifying")
    pushes = sum(row["operations"] for row in rows if row["pack_bytes"])
    share = 1.0 if options.verify_all else min(verify.PUSHES_FETCHED_MAX / max(pushes, 1), 1.0)
    lost = verify.count_lost(url, claims, scratch / "check", share)
    return {"workloads": rows, "notes": notes, "lost": lost, "verified_share": share}


def _lands(client: load.ScheduledAgent) -> bool:
    return issubclass(client.agent_type, agents.Lander | real_git.Lander)


def _rows_of(
    clients: Sequence[load.ScheduledAgent], tallies: dict[str, Tally], options: Options
) -> list[dict[str, Any]]:
    """The figures of each group of a workload's clients."""
    cores_max = BUSY_CORES
    if options.real_git:  # Git's processes may use every core, and the generator's own only one each.
        cores_max = _REAL_GIT_BUSY_SHARE * (os.cpu_count() or 1) / options.processes
    counts = Counter(client.label for client in clients)
    return [tallies[label].figures(label, count, cores_max=cores_max) for label, count in counts.items()]


def _clients_of(
    name: str, url: str, source: Source | None, options: Options, scratch: Path
) -> list[load.ScheduledAgent]:
    """Set up a workload's clients. With --clients, its groups keep their proportions."""
    groups = WORKLOADS[name]
    scale = options.clients / sum(group.clients for group in groups) if options.clients else 1
    counts = [max(round(group.clients * scale), 1) for group in groups]
    pause_seconds = sum(counts) / options.rate if options.rate else 0
    pushes = _pushes_of_a_client(name, options)
    if options.prepare is None:
        prepared = pushes
    elif pushes:
        prepared = min(options.prepare, pushes)
    else:
        prepared = options.prepare

    clients = []
    for group, count in zip(groups, counts, strict=True):
        agent_type = real_git.REAL_GIT_AGENTS[group.agent_type] if options.real_git else group.agent_type
        for number in range(count):
            config = AgentConfig(
                url=url,
                token="",
                branch_prefix="refs/heads/agent/" if name == PUSH else f"refs/heads/{name}/",
                number=number,
                agents=count,
                files_max=options.files_max or (edits.FILES_MAX if name == PUSH else packs.FILES_MAX),
                prepared=prepared,
                scratch=str(scratch),
                source=source,
            )
            client = load.ScheduledAgent(
                label=group.label,
                agent_type=agent_type,
                config=config,
                operations_max=pushes,
                pause_seconds=pause_seconds,
                first_due_seconds=pause_seconds * number / count,
            )
            clients.append(client)
    return clients


def _pushes_of_a_client(name: str, options: Options) -> int:
    """After how many pushes a client stops. Zero means that it goes on until the time is up."""
    if name not in _PUSHES:
        return 0
    if options.pushes is not None:
        return options.pushes
    return 0 if options.seconds or options.rate else _PUSHES[name]


def _with_tokens(clients: list[load.ScheduledAgent], tokens: Sequence[str]) -> list[load.ScheduledAgent]:
    if len(tokens) < len(clients):
        raise InvalidArgument(f"there are {len(tokens)} tokens for {len(clients)} clients")
    return [
        client._replace(config=replace(client.config, token=token))
        for client, token in zip(clients, tokens, strict=False)
    ]


def _fill(url: str, options: Options, scratch: Path) -> _Filled:
    """Push what the workloads start from: the project for `push`, and the base commit for all others."""
    others = set(options.workloads) - {PUSH}
    advertisement = uvloop.run(_push_base(url, others))
    is_ravenna = b"agent=ravenna/" in advertisement
    claims = Claims({packs.MAIN: {packs.base().commit}} if others else {})
    if PUSH not in options.workloads:
        return _Filled(is_ravenna, None, claims)

    project = options.project or generate_project(scratch / "project")
    ref = PROJECT if others else packs.MAIN
    project.upload(url, ref)
    claims.tips[ref] = {project.commit}
    return _Filled(is_ravenna, Source(project, ref, edits.capabilities_for(advertisement)), claims)


async def _push_base(url: str, workloads: set[str]) -> bytes:
    """Push the made-up branches that these workloads need. Returns the empty repository's advertisement."""
    connection = Connection(url)
    try:
        advertisement = await connection.advertisement()
        if b" refs/" in advertisement:
            raise FailedPrecondition("the repository is not empty; give a new one, since the load fills it")
        if workloads:
            await connection.send(packs.base().request)
        if workloads & _READ_THE_HISTORY:
            await connection.push(agents.history().request)
        if "contend" in workloads:
            await connection.push(packs.Pack().request(CONTENDED, packs.ZERO, packs.base().commit))
        if workloads & {"land", "mix"}:
            await connection.push(packs.Pack().request(LANDED, packs.ZERO, packs.base().commit))
    except FAULTS as fault:
        raise Unavailable(f"cannot push to {connection.bare_url}: {fault}") from None
    finally:
        connection.close()
    return advertisement
