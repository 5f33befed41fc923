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
from ravenna.client import Client

# Makes one change, given an agent's number, a commit message and a deadline. Returns whether it landed.
Change = Callable[[int, str, float], bool]


def _succeeds(clone: Path, *arguments: str) -> bool:
    return not subprocess.run(["git", "-C", clone, *arguments], env=GIT_ENV, capture_output=True).returncode


def _rate(url: str, folder: Path, agents: int, seconds: int, change: Change) -> float:
    """Have every agent make changes for so long, and return how many landed in a second."""
    deadline = time.monotonic() + seconds
    landed_at = {}  # by agent and message

    def work(agent: int) -> None:
        for n in itertools.count():
            if time.monotonic() >= deadline:
                return
            message = f"agent {agent} change {n}"
            if change(agent, message, deadline):
                landed_at[agent, message] = time.monotonic()

    with ThreadPoolExecutor(agents) as pool:
        list(pool.map(work, range(agents)))
    _check_main(url, folder / "check", list(landed_at))
    return sum(at <= deadline for at in landed_at.values()) / seconds


def _check_main(url: str, clone: Path, landed: list[tuple[int, str]]) -> None:
    """Exit unless main has each acknowledged change once, and each agent's file has its last one."""
    git("clone", "-q", url, clone)
    subjects = [line for line in git("-C", clone, "log", "--format=%s").splitlines() if line != "base"]
    has_each_commit = sorted(subjects) == sorted(message for _, message in landed)
    last_messages = dict(landed)
    has_each_file = all(
        (clone / f"agents/{agent}").read_text() == text for agent, text in last_messages.items()
    )
    if not (has_each_commit and has_each_file):
        sys.exit("main does not have each change once")
    shutil.rmtree(clone)


def _with_api(ours: Ravenna, agents: int, stack: ExitStack) -> Change:
    """Agents that have no clone, and land each change with one call. Their clients close with the stack."""
    clients = [stack.enter_context(ours.client()) for _ in range(agents)]
    tips = [clients[0].resolve("bench/api").commit] * agents

    def change(agent: int, message: str, _deadline: float) -> bool:
        files = {f"agents/{agent}": message}
        result = clients[agent].commit(
            "bench/api", "main", message, put=files, expected=tips[agent], land=True
        )
        tips[agent] = result.commit
        return True

    return change


def _with_git(url: str, folder: Path, agents: int, target: str, fetches: bool) -> Change:
    """Agents that each have a clone, and push to `target`. With `fetches` they rebase before each try."""
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    clones = folder / "clones"
    shutil.rmtree(clones, ignore_errors=True)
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
    base = folder / "base"
    git("init", "-q", "-b", "main", base)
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

        ways_to_land = {
            "git": lambda: _with_git(ours.url("git"), folder, agents, "refs/land/main", fetches=False),
            "git-rebasing": lambda: _with_git(
                ours.url("git-rebasing"), folder, agents, "refs/land/main", fetches=True
            ),
            "api": lambda: _with_api(ours, agents, stack),
        }
        for name, make in ways_to_land.items():
            appends = ours.metric("log_appends_total")
            merges = ours.metric("git_merges_total")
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
    paths = [row.partition("\t")[2] for row in rows if row.startswith("100644")]
    clone_seconds = []
    client_seconds = []
    with Ravenna(folder) as ours, stock_git(folder) as stock, ours.client() as client:
        stock_url = stock.url("edit")
        for url in stock_url, ours.url("edit"):
            git("-C", repository, "push", "-q", url, "HEAD:refs/heads/main")
        git("-C", stock.path("edit"), "repack", "-adbq")
        ours.command("compact", "bench/edit")
        client.read_file("bench/edit", "main", paths[0])  # It warms the cache.
        for n in range(rounds):
            three = random.Random(n).sample(paths, 3)
            clone = folder / f"clone{n}"
            started = time.perf_counter()
            _edit_by_clone(stock_url, clone, three)
            between = time.perf_counter()
            _edit_by_client(client, three)
            client_seconds.append(time.perf_counter() - between)
            clone_seconds.append(between - started)
        their_tree = git("-C", clone, "rev-parse", "HEAD^{tree}").strip()
        if client.resolve("bench/edit", "main^{tree}").oid != their_tree:
            sys.exit("the two ways gave different trees")
    by_clone = median(clone_seconds) * 1000
    by_client = median(client_seconds) * 1000
    print(
        f"{len(paths)} files: {by_client:.1f} ms, stock {by_clone:.0f} ms: 1/{by_clone / by_client:.0f} of it"
    )


def _edit_by_clone(url: str, clone: Path, paths: list[str]) -> None:
    git("clone", "-q", "--depth=1", url, clone)
    contents = [(clone / path).read_bytes() for path in paths]
    (clone / paths[0]).write_bytes(contents[0] + b"more\n")
    git("-C", clone, "commit", "-qam", "edit")
    git("-C", clone, "push", "-q")


def _edit_by_client(client: Client, paths: list[str]) -> None:
    read = client.read_files("bench/edit", "main", paths)
    changed = {paths[0]: read.files[0].content + b"more\n"}
    client.commit("bench/edit", "main", "edit", put=changed, expected=read.commit)
