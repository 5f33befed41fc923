"""Recipes for a branch that requires a check, with real runners."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click

from benchmarks.servers import GIT_ENV, Ravenna, git

# By the percentage of bad changes, the fewest that must land for each duration of the check, with 8 runners.
_TARGETS = {0: 100, 2: 12, 10: 4}
_THIRTY_SECONDS_MAX = 20
_THIRTY_CHECK = "sleep 1; ! test -e broken && ! { test -e left && test -e right; }"


@click.command()
@click.option("--check-seconds", default=5.0)
@click.option("--seconds", default=100.0, help="For each share of bad changes.")
def queue(check_seconds: float, seconds: float) -> None:
    """Eight runners test a full merge queue, with 0, 2 and 10% of bad changes."""
    missed = []
    for bad_percent, target in _TARGETS.items():
        command = [sys.executable, "-m", "ravenna", "bench", "-w", "queue", "--json", "--runners", "8"]
        command += [f"--bad={bad_percent}", f"--check-seconds={check_seconds}", f"--seconds={seconds}"]
        figures = json.loads(subprocess.check_output(command))
        print(
            f"{bad_percent}% bad: {figures['landed_per_check']} landed for each duration of the check; "
            f"{figures['landed']} landed, {figures['refused']} refused, "
            f"at least {figures['queue_length_min']} in the queue",
            flush=True,
        )
        if figures["landed_per_check"] < target:
            missed.append(f"under {target} with {bad_percent}% bad")
    sys.exit("; ".join(missed) or 0)


@click.command()
@click.pass_obj
def thirty(folder: Path) -> None:
    """Thirty real pushes land at once, of which one is broken and two break only together."""
    paths = [f"good-{number}" for number in range(27)]
    for place, path in (5, "left"), (14, "broken"), (22, "right"):
        paths.insert(place, path)

    with Ravenna(folder) as ours, ours.client() as client:
        url = ours.url("thirty")
        client.create_repository("bench/thirty")
        client.commit("bench/thirty", "main", "Start", put={"README": "Start\n"})
        client.set_ref_rule("bench/thirty", "main", required_checks="test")
        git("clone", "-q", url, folder / "clone")
        for path in paths:
            work = shutil.copytree(folder / "clone", folder / path)
            (work / path).write_text(path)
            git("-C", work, "add", path)
            git("-C", work, "commit", "-qm", path)

        command = [sys.executable, "-m", "ravenna", "check", "run", "bench/thirty", "test", "--jobs", "4"]
        env = {**GIT_ENV, "RAVENNA_URL": url.removesuffix("/bench/thirty.git")}
        with subprocess.Popen(
            [*command, "--", "sh", "-c", _THIRTY_CHECK], env=env, stdout=subprocess.PIPE
        ) as runner:
            try:
                runner.stdout.readline()  # It is ready.
                started = time.perf_counter()
                push = ["git", "push", "origin", "HEAD:refs/land/main"]
                pushes = [
                    subprocess.Popen(push, cwd=folder / path, env=GIT_ENV, stderr=subprocess.DEVNULL)
                    for path in paths
                ]
                refused = {path for path, process in zip(paths, pushes, strict=True) if process.wait(120)}
                seconds = time.perf_counter() - started
            finally:
                runner.terminate()
        landed = {entry.path for entry in client.list_tree("bench/thirty", "main")} - {"README"}

    print(f"{len(landed)} landed in {seconds:.1f} s; refused: {', '.join(sorted(refused))}")
    if refused not in ({"broken", "left"}, {"broken", "right"}) or landed != set(paths) - refused:
        sys.exit("the wrong changes landed")
    if seconds > _THIRTY_SECONDS_MAX:
        sys.exit(f"it took over {_THIRTY_SECONDS_MAX} s")
