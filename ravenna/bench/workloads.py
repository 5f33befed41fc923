"""The workloads, and a run of several on one repository."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from ravenna.bench import agents, edits, load, packs, real_git, verify
from ravenna.bench.agents import CONTENDED, LANDED, PROJECT, Agent, Claims, Orders, Source
from ravenna.bench.connection import FAULTS, Connection
from ravenna.bench.project import Project, generate_project
from ravenna.bench.tokens import create_scoped_tokens
from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError, Unavailable


class Share(NamedTuple):
    """The clients of one kind in a workload."""

    label: str
    kind: type[Agent]
    clients: int


PUSH = "push"
PUSH_WHOLE = "push-whole"
REFCAS = "refcas"

WORKLOADS = {
    PUSH: [Share(PUSH, agents.Editor, 128)],
    PUSH_WHOLE: [Share(PUSH_WHOLE, agents.Pusher, 128)],
    "contend": [Share("contend", agents.Contender, 16)],
    "land": [Share("land", agents.Lander, 128)],
    "poll": [Share("poll", agents.Poller, 16)],
    "fetch": [Share("fetch", agents.Fetcher, 16)],
    "shallow": [Share("shallow", agents.ShallowCloner, 16)],
    "clone": [Share("clone", agents.Cloner, 4)],
    "mix": [
        Share("mix: push", agents.Worker, 64),
        Share("mix: land", agents.Lander, 4),
        Share("mix: poll", agents.Poller, 16),
        Share("mix: fetch", agents.Fetcher, 8),
        Share("mix: CI", agents.Builder, 4),
    ],
}

_SECONDS = 3.0
_COUNTED_SECONDS = 15.0  # for a workload that ends after a number of pushes
_PUSHES = {PUSH: 100, PUSH_WHOLE: 50}  # of each client, unless the run is timed
_READ_THE_HISTORY = {"fetch", "shallow", "clone", "mix"}
_TOKEN_SPARE_SECONDS = 6 * 3600  # They are made before the pushes are prepared, which can take long.


@dataclass(frozen=True)
class Options:
    """What the user asked for. What is None is the workload's own."""

    workloads: Sequence[str]
    clients: int | None
    seconds: float | None
    pushes: int | None  # of each client
    prepare: int | None  # pushes of each client
    files_max: int | None
    rate: float | None
    processes: int
    real_git: bool
    verify_all: bool
    project: Project | None
    tokens: Sequence[str] = field(repr=False)


def run(url: str, options: Options, scratch: Path, report: Callable[[str], None]) -> dict[str, Any]:
    """Only what a URL can serve, and so not Ref-CAS alone."""
    report("filling the repository")
    advertisement, source, claims = _fill(url, options, scratch)
    is_ravenna = b"agent=ravenna/" in advertisement
    rows: list[dict[str, Any]] = []
    notes: list[str] = []
    for name in options.workloads:
        clients = _clients_of(name, url, source, options, scratch)
        if not is_ravenna and any(client.label.endswith("land") for client in clients):
            notes.append(f"{name}: only Ravenna takes landings, so they are left out")
            clients = [client for client in clients if not client.label.endswith("land")]
        if not clients:
            continue
        seconds = options.seconds or (_COUNTED_SECONDS if clients[0].operations_max else _SECONDS)

        report(f"preparing {name}")
        if name == PUSH and options.tokens:
            clients = _with_tokens(clients, options.tokens)
        elif name in _PUSHES and is_ravenna:
            refs = [client.orders.ref for client in clients]
            try:
                tokens = create_scoped_tokens(url, refs, int(seconds) + _TOKEN_SPARE_SECONDS)
            except RavennaError as error:
                notes.append(f"{name}: all clients share the URL's login, which made no tokens: {error}")
            else:
                clients = _with_tokens(clients, tokens)

        tallies, claimed = load.run(clients, seconds, options.processes, partial(report, f"running {name}"))
        claims.add(claimed)
        done = sum(tally.operations for tally in tallies.values())
        if done < sum(client.operations_max for client in clients):
            notes.append(f"{name}: stopped after {done:,} pushes; --seconds allows more than {seconds:g} s")
        # Git's processes may use every core, and the generator's own only one each.
        cores_max = 0.7 * (os.cpu_count() or 1) / options.processes if options.real_git else 0.9
        for label in dict.fromkeys(client.label for client in clients):
            count = sum(client.label == label for client in clients)
            rows.append(tallies[label].figures(label, count, cores_max=cores_max))

    report("verifying")
    pushes = sum(row["operations"] for row in rows if row["pack_bytes"])
    share = 1.0 if options.verify_all else min(verify.PUSHES_FETCHED_MAX / max(pushes, 1), 1.0)
    lost = verify.count_lost(url, claims, scratch / "check", share)
    return {"workloads": rows, "notes": notes, "lost": lost, "verified_share": share}


def _clients_of(
    name: str, url: str, source: Source | None, options: Options, scratch: Path
) -> list[load.Client]:
    shares = WORKLOADS[name]
    scale = options.clients / sum(share.clients for share in shares) if options.clients else 1
    counts = [max(round(share.clients * scale), 1) for share in shares]
    pause = sum(counts) / options.rate if options.rate else 0
    pushes = _pushes_of_a_client(name, options)
    prepared = pushes if options.prepare is None else min(options.prepare, pushes or options.prepare)

    clients = []
    for share, count in zip(shares, counts, strict=True):
        kind = real_git.INSTEAD_OF[share.kind] if options.real_git else share.kind
        for number in range(count):
            orders = Orders(
                url=url,
                token="",
                folder="refs/heads/agent/" if name == PUSH else f"refs/heads/{name}/",
                number=number,
                of=count,
                files_max=options.files_max or (edits.FILES_MAX if name == PUSH else packs.FILES_MAX),
                prepared=prepared,
                scratch=str(scratch),
                source=source,
            )
            clients.append(load.Client(share.label, kind, orders, pushes, pause, pause * number / count))
    return clients


def _pushes_of_a_client(name: str, options: Options) -> int:
    """Zero means as many as the time allows."""
    if name not in _PUSHES:
        return 0
    if options.pushes is not None:
        return options.pushes
    return 0 if options.seconds or options.rate else _PUSHES[name]


def _with_tokens(clients: list[load.Client], tokens: Sequence[str]) -> list[load.Client]:
    if len(tokens) < len(clients):
        raise InvalidArgument(f"there are {len(tokens)} tokens for {len(clients)} clients")
    return [
        client._replace(orders=replace(client.orders, token=token))
        for client, token in zip(clients, tokens, strict=False)
    ]


def _fill(url: str, options: Options, scratch: Path) -> tuple[bytes, Source | None, Claims]:
    """Push what the workloads start from. Also returns how the empty repository was advertised."""
    others = set(options.workloads) - {PUSH}
    advertisement = uvloop.run(_push_base(url, others))
    claims = Claims({packs.MAIN: {packs.base().commit}} if others else {})
    if PUSH not in options.workloads:
        return advertisement, None, claims

    project = options.project or generate_project(scratch / "project")
    ref = PROJECT if others else packs.MAIN
    project.upload(url, ref)
    claims.tips[ref] = {project.commit}
    return advertisement, Source(project, ref, edits.capabilities_for(advertisement)), claims


async def _push_base(url: str, workloads: set[str]) -> bytes:
    connection = Connection(url)
    try:
        advertisement = await connection.advertisement()
        if b" refs/" in advertisement:
            raise FailedPrecondition("the repository is not empty; give a new one, since the load fills it")
        if workloads:
            await connection.send(packs.base().request)
        if workloads & _READ_THE_HISTORY:
            await connection.push(agents.history()[1])
        for ref, users in (CONTENDED, {"contend"}), (LANDED, {"land", "mix"}):
            if workloads & users:
                await connection.push(packs.Pack().request(ref, packs.ZERO, packs.base().commit))
    except FAULTS as fault:
        raise Unavailable(f"cannot push to {connection.bare_url}: {fault}") from None
    finally:
        connection.close()
    return advertisement
