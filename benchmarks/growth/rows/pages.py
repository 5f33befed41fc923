"""All pages of results that have so many files, lines or commits."""

import sys

from benchmarks.growth.histories import make_history, make_wide_history
from benchmarks.growth.trial import Trial
from benchmarks.servers import Ravenna, git

SIZE = 5000

_FILES = "bench/files"
_COMMITS = "bench/commits"


def run(trial: Trial) -> None:
    """Read each result to its end, and count its items."""
    numbers = range(trial.size)
    old = {f"folder/{n:07}.txt": f"old {n}" for n in numbers}
    new = {f"folder/{n:07}.txt": f"new {n}" for n in numbers}
    old["long"] = "\n".join(f"line {n}" for n in numbers)
    make_wide_history(trial.folder / "files", [old, new])
    make_history(trial.folder / "commits", ({"file": str(n)} for n in numbers))

    with Ravenna(trial.folder) as ours, ours.client() as client:
        for name in "files", "commits":
            git("-C", trial.folder / name, "push", "-q", ours.url(name), "main")
        jobs = {
            "diff": lambda: client.diff(_FILES, "main~1", "main", with_stats=True),
            "grep": lambda: client.grep(_FILES, "^new"),
            "blame": lambda: client.blame(_FILES, "main", "long").lines,
            "ls": lambda: client.list_tree(_FILES, "main", "folder"),
            "find": lambda: client.find_files(_FILES, "*.txt"),
            "log": lambda: client.log(_COMMITS),
            "log of a path": lambda: client.log(_COMMITS, paths="file"),
        }
        for job, results in jobs.items():
            with trial.measure(ours, job):
                count = sum(1 for _ in results())
            if count != trial.size:
                sys.exit(f"{job} gave {count} items, and not {trial.size}")
