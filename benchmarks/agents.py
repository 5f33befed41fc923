"""The recipes about agents that land on one branch, and that work with no clone."""

import itertools
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from benchmarks.servers import GIT_ENV, Ravenna, git, stock_git

Change = Callable[[int, str, float], bool]  # of an agent, with a message, by a deadline; whether it landed


def _succeeds(clone: Path, *arguments: str) -> bool:
    return not subprocess.run(["git", "-C", clone, *arguments], env=GIT_ENV, capture_output=True).returncode


def _rate(url: str, folder: Path, agents: int, seconds: int, change: Change) -> float:
    """Of the changes that land in time. Afterwards each one that was acknowledged must be on main once."""
    deadline, landed = time.monotonic() + seconds, {}

    def work(agent: int) -> None:
        for n in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            if change(agent, message := f"agent {agent} change {n}", deadline):
                landed[agent, message] = time.monotonic()

    with ThreadPoolExecutor(agents) as pool:
        list(pool.map(work, range(agents)))
    git("clone", "-q", url, check := folder / "check")
    subjects = [line for line in git("-C", check, "log", "--format=%s").splitlines() if line != "base"]
    last = dict(landed.keys())
    if sorted(subjects) != sorted(message for _, message in landed) or any(
        (check / f"agents/{agent}").read_text() != message for agent, message in last.items()
    ):
        sys.exit("main does not have each change once")
    shutil.rmtree(check)
    return sum(at <= deadline for at in landed.values()) / seconds


def _with_git(url: str, folder: Path, agents: int, target: str, fetches: bool) -> Change:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    shutil.rmtree(clones := folder / "clones", ignore_errors=True)
    for agent in range(agents):
        git("clone", "-q", *identity, "-c", "maintenance.auto=false", url, clones / str(agent))

    def change(agent: int, message: str, deadline: float) -> bool:
        clone = clones / str(agent)
        (clone / f"agents/{agent}").write_text(message)
        git("-C", clone, "commit", "-qam", message)
        while time.monotonic() < deadline:
            if fetches and not (
                _succeeds(clone, "fetch", "-q") and _succeeds(clone, "rebase", "-q", "origin/main")
            ):
                continue
            if _succeeds(clone, "push", "-q", "origin", f"HEAD:{target}"):
                return True
            if target != "main":
                sys.exit("a landing failed")
        return False

    return change


@click.command()
@click.option("--agents", default=128)
@click.option("--seconds", default=60)
@click.pass_obj
def land(folder: Path, agents: int, seconds: int) -> None:
    """Agents that each change a file of their own, and put the change on main."""
    git("init", "-q", "-b", "main", base := folder / "base")
    (base / "agents").mkdir()
    for agent in range(agents):
        (base / f"agents/{agent}").write_text("")
    git("-C", base, "add", ".")
    git("-C", base, "commit", "-qm", "base")

    def measure(url: str, make: Callable[[], Change]) -> float:
        git("-C", base, "push", "-q", url, "main")
        return _rate(url, folder, agents, seconds, make())

    with Ravenna(folder) as ours, stock_git(folder) as stock, ExitStack() as stack:
        url = stock.url("land")
        theirs = measure(url, lambda: _with_git(url, folder, agents, "main", fetches=True))
        print(f"stock, with fetch, rebase and push: {theirs:.2f} a second")

        def with_api() -> Change:
            clients = [stack.enter_context(ours.client()) for _ in range(agents)]
            tips = [clients[0].resolve("bench/api").commit] * agents

            def change(agent: int, message: str, _: float) -> bool:
                files = {f"agents/{agent}": message}
                tips[agent] = (
                    clients[agent]
                    .commit("bench/api", "main", message, put=files, expected=tips[agent], land=True)
                    .commit
                )
                return True

            return change

        for name, make in {
            "git": lambda: _with_git(ours.url("git"), folder, agents, "refs/land/main", fetches=False),
            "git-rebasing": lambda: _with_git(
                ours.url("git-rebasing"), folder, agents, "refs/land/main", fetches=True
            ),
            "api": with_api,
        }.items():
            appends, merges = ours.metric("log_appends_total"), ours.metric("git_merges_total")
            rate = measure(ours.url(name), make)
            print(
                f"{name}: {rate:.1f} a second: {rate / theirs:.1f} times; "
                f"{rate * seconds / (ours.metric('log_appends_total') - appends):.1f} to a log record, "
                f"{ours.metric('git_merges_total') - merges:.0f} merged by git"
            )


@click.command()
@click.argument("repository", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=30)
@click.pass_obj
def edit(folder: Path, repository: Path, rounds: int) -> None:
    """Read three files of a real REPOSITORY and commit a change to one: by the client, and by a clone."""
    rows = git("-C", repository, "ls-tree", "-rz", "HEAD").split("\0")
    paths, times = [row.partition("\t")[2] for row in rows if row.startswith("100644")], []
    with Ravenna(folder) as ours, stock_git(folder) as stock, ours.client() as client:
        for url in (theirs := stock.url("edit")), ours.url("edit"):
            git("-C", repository, "push", "-q", url, "HEAD:refs/heads/main")
        git("-C", stock.path("edit"), "repack", "-adbq")
        ours.command("compact", "bench/edit")
        client.read_file("bench/edit", "main", paths[0])
        for n in range(rounds):
            three, clone = random.Random(n).sample(paths, 3), folder / f"clone{n}"
            started = time.perf_counter()
            git("clone", "-q", "--depth=1", theirs, clone)
            contents = [(clone / path).read_bytes() for path in three]
            (clone / three[0]).write_bytes(contents[0] + b"more\n")
            git("-C", clone, "commit", "-qam", "edit")
            git("-C", clone, "push", "-q")
            cloned = time.perf_counter()
            read = client.read_files("bench/edit", "main", three)
            client.commit(
                "bench/edit",
                "main",
                "edit",
                put={three[0]: read.files[0].content + b"more\n"},
                expected=read.commit,
            )
            times.append((cloned - started, time.perf_counter() - cloned))
        if (
            client.resolve("bench/edit", "main^{tree}").oid
            != git("-C", clone, "rev-parse", "HEAD^{tree}").strip()
        ):
            sys.exit("the two ways gave different trees")
    by_clone, by_client = (median(column) * 1000 for column in zip(*times, strict=True))
    print(
        f"{len(paths)} files: {by_client:.1f} ms, stock {by_clone:.0f} ms: 1/{by_clone / by_client:.0f} of it"
    )
