"""The workloads, and a run of several on one repository."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from ravenna.bench import agents, load, packs, real_git, verify
from ravenna.bench.agents import CONTENDED, LANDED, Agent, Claims, Orders
from ravenna.bench.connection import FAULTS, Connection
from ravenna.errors import FailedPrecondition, InvalidArgument, Unavailable


class Share(NamedTuple):
    label: str
    kind: type[Agent]
    clients: int


WORKLOADS = {
    "push": [Share("push", agents.Pusher, 128)],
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
REFCAS = "refcas"

_SECONDS, _PUSH_SECONDS, _PUSHES = 3.0, 15.0, 50
_READ_THE_HISTORY = {"fetch", "shallow", "clone", "mix"}


@dataclass(frozen=True)
class Options:
    """What is None is the workload's own."""

    workloads: Sequence[str]
    clients: int | None
    seconds: float | None
    pushes: int | None  # of each client
    files_max: int
    rate: float | None
    processes: int
    real_git: bool
    tokens: Sequence[str] = field(repr=False)


def clients_of(name: str, url: str, options: Options, scratch: Path) -> list[load.Client]:
    shares, clients = WORKLOADS[name], list[load.Client]()
    scale = (options.clients or 0) / sum(share.clients for share in shares) or 1
    counts = [max(round(share.clients * scale), 1) for share in shares]
    if options.tokens and name == "push" and len(options.tokens) < counts[0]:
        raise InvalidArgument(f"there are {len(options.tokens)} tokens for {counts[0]} clients")
    pushes = (
        options.pushes if options.pushes is not None else 0 if options.seconds or options.rate else _PUSHES
    )
    pushes, folder = pushes * (name == "push"), f"refs/heads/{'agent' if name == 'push' else name}/"
    pause = sum(counts) / options.rate if options.rate else 0
    for (label, kind, _), of in zip(shares, counts, strict=True):
        for number in range(of):
            token = options.tokens[number] if options.tokens and name == "push" else ""
            orders = Orders(url, token, folder, number, of, options.files_max, pushes, str(scratch))
            agent = real_git.INSTEAD_OF[kind] if options.real_git else kind
            clients.append(load.Client(label, agent, orders, pushes, pause, pause * number / of))
    return clients


def run(url: str, options: Options, scratch: Path, report: Callable[[str], None]) -> dict[str, Any]:
    """Only what a URL can serve, and so not Ref-CAS alone."""
    report("filling the repository")
    lands = uvloop.run(_fill(url, options.workloads))
    rows, notes, claims = list[dict[str, Any]](), list[str](), Claims({packs.MAIN: {packs.base().commit}})
    for name in options.workloads:
        planned = clients_of(name, url, options, scratch)
        if len(clients := [c for c in planned if lands or not c.label.endswith("land")]) < len(planned):
            notes.append(f"{name}: only Ravenna takes landings, so they are left out")
        if not clients:
            continue
        seconds = options.seconds or (_PUSH_SECONDS if clients[0].operations_max else _SECONDS)
        report(f"preparing {name}")
        tallies, claimed = load.run(clients, seconds, options.processes, partial(report, f"running {name}"))
        claims.add(claimed)
        if (done := sum(len(tally.dues) for tally in tallies.values())) < sum(
            c.operations_max for c in clients
        ):
            notes.append(f"{name}: stopped after {done:,} pushes; --seconds allows more than {seconds:g} s")
        # Git's processes may use every core, and the generator's own only one each.
        cores_max = 0.7 * (os.cpu_count() or 1) / options.processes if options.real_git else 0.9
        for label in dict.fromkeys(client.label for client in clients):
            count = sum(client.label == label for client in clients)
            rows.append(tallies[label].figures(label, count, cores_max=cores_max))
    report("verifying")
    return {"workloads": rows, "notes": notes, "lost": verify.count_lost(url, claims, scratch / "check")}


async def _fill(url: str, names: Sequence[str]) -> bool:
    """Returns whether the server takes landings."""
    connection, commit = Connection(url), packs.base().commit
    try:
        if b" refs/" in (shown := await connection.advertisement()):
            raise FailedPrecondition("the repository is not empty; give a new one, since the load fills it")
        await connection.send(packs.base().request)
        if _READ_THE_HISTORY.intersection(names):
            await connection.push(agents.history()[1])
        for ref, users in (CONTENDED, {"contend"}), (LANDED, {"land", "mix"}):
            if users.intersection(names):
                await connection.push(packs.Pack().request(ref, packs.ZERO, commit))
    except FAULTS as fault:
        raise Unavailable(f"cannot push to {connection.bare_url}: {fault}") from None
    finally:
        connection.close()
    return b"agent=ravenna/" in shown
