"""The recipe for `ravenna overlaps` in a repository with many live branches."""

import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import click

from benchmarks.servers import GIT_ENV, Ravenna, git
from ravenna.client import Client

_NAME = "bench/overlaps"
_FILES = 1000
_LINES = 40
_MAIN_COMMITS = 200
_OWN_FILES = range(5)  # those that the branch in question changes
_OWN_LINE = 10
_MOVED_BRANCHES = 10  # before each repeated call
_RATIO_MAX = 10


@click.command()
@click.option("--few", default=500, help="The smaller number of branches.")
@click.option("--many", default=5000, help="The larger number of branches.")
@click.option("--rounds", default=9, help="How many repeated calls.")
@click.pass_obj
def overlaps(folder: Path, few: int, many: int, rounds: int) -> None:
    """List all overlaps of one branch among 500 and 5,000: at first, and while main and others move.

    Each branch changes two files of a thousand, so that about one in a hundred overlaps.
    """
    small = _measure(folder / "few", few, rounds)
    large = _measure(folder / "many", many, rounds)
    missed = []
    for kind in small:
        ratio = large[kind] / small[kind]
        print(f"{kind}: {small[kind]:.0f} ms at {few}, {large[kind]:.0f} ms at {many}: {ratio:.1f} times")
        if ratio > _RATIO_MAX:
            missed.append(kind)
    sys.exit(f"over {_RATIO_MAX} times: {'; '.join(missed)}" if missed else 0)


def _measure(folder: Path, branch_count: int, rounds: int) -> dict[str, float]:
    """Time the calls on a new server, in milliseconds. It exits if an answer is wrong."""
    source = folder / "source"
    git("init", "-q", "--bare", source)
    stream, expected = _history(branch_count)
    subprocess.run(["git", "-C", source, "fast-import", "--quiet"], input=stream, env=GIT_ENV, check=True)

    with Ravenna(folder) as ours, ours.client() as client:
        client.create_repository(_NAME)
        git("-C", source, "push", "-q", ours.url("overlaps"), "refs/heads/*:refs/heads/*")
        first = _timed_call(client, expected)
        same = [_timed_call(client, expected) for _ in range(rounds)]
        moved = []
        for number in range(rounds):
            client.commit(_NAME, "main", "Move", put={_path(_FILES - 1): f"{number}\n"})
            for branch in random.Random(number).sample(range(branch_count), _MOVED_BRANCHES):
                client.commit(_NAME, f"agent/{branch}", "Move", put={f"notes/{branch}": f"{number}\n"})
            moved.append(_timed_call(client, expected))
    conflicts = sum(verdict == "conflict" for verdict in expected.values())
    print(f"{branch_count} branches: {len(expected)} overlap, and {conflicts} of those conflict", flush=True)
    return {"first call": first, "nothing has moved": median(same), "main and others move": median(moved)}


def _timed_call(client: Client, expected: dict[str, str]) -> float:
    started = time.perf_counter()
    found = client.overlaps(_NAME, "mine", count=None)
    milliseconds = 1000 * (time.perf_counter() - started)
    if {overlap.ref: overlap.verdict for overlap in found.overlaps} != expected:
        sys.exit("the answer is wrong")
    return milliseconds


def _history(branch_count: int) -> tuple[bytes, dict[str, str]]:
    """Make a stream for `git fast-import`, and the verdict that each overlapping ref must get."""
    chance = random.Random(0)
    commits = [_commit("main", 1, 0, {_path(file): _content(file) for file in range(_FILES)})]
    for mark in range(2, _MAIN_COMMITS + 1):
        commits.append(_commit("main", mark, mark - 1, {"log": f"{mark}\n"}))
    mine = {_path(file): _content(file, _OWN_LINE, "mine") for file in _OWN_FILES}
    commits.append(_commit("mine", _MAIN_COMMITS + 1, _MAIN_COMMITS, mine))

    expected = {}
    for number in range(branch_count):
        # The share that overlaps is fixed, so that the two sizes differ by their size alone.
        is_overlapping = number % 100 == 0
        files = chance.sample(range(len(_OWN_FILES), _FILES - 1), 2)
        line = _OWN_LINE if number % 500 < 200 else _LINES - 1
        if is_overlapping:
            files[0] = chance.choice(_OWN_FILES)
            expected[f"refs/heads/agent/{number}"] = "conflict" if line == _OWN_LINE else "clean"
        edits = {_path(file): _content(file, line, f"agent {number}") for file in files}
        start = chance.randint(1, _MAIN_COMMITS)
        commits.append(_commit(f"agent/{number}", _MAIN_COMMITS + 2 + number, start, edits))
    return "".join(commits).encode(), expected


def _commit(branch: str, mark: int, parent_mark: int, files: dict[str, str]) -> str:
    lines = [f"commit refs/heads/{branch}", f"mark :{mark}"]
    lines += [f"committer Bench <bench@example.invalid> {1_700_000_000 + mark} +0000", "data 6", "Change"]
    if parent_mark:
        lines.append(f"from :{parent_mark}")
    for path, content in files.items():
        lines += [f"M 100644 inline {path}", f"data {len(content)}", content]
    return "\n".join(lines) + "\n"


def _path(file: int) -> str:
    return f"src/package{file % 25}/module{file}.py"


def _content(file: int, changed_line: int = -1, text: str = "") -> str:
    return "".join(f"{text if line == changed_line else f'{file}: {line}'}\n" for line in range(_LINES))
