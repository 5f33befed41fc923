"""Make large histories quickly, with `git fast-import`."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.servers import GIT_ENV, git

_FIRST_TIME = 1_600_000_000


def make_history(repository: Path, commits: Iterable[Mapping[str, str]]) -> None:
    """Make a repository whose branch main has these commits, each given as the files that it writes."""
    git("init", "-q", "-b", "main", repository)
    lines = []
    for number, files in enumerate(commits):
        lines += [
            "commit refs/heads/main",
            f"committer Bench <b@example.invalid> {_FIRST_TIME + number} +0000",
        ]
        lines += ["data <<END", f"commit {number}", "END"]
        for path, text in files.items():
            lines += [f"M 100644 inline {path}", "data <<END", text, "END"]
    command = ["git", "-C", repository, "fast-import", "--quiet"]
    subprocess.run(command, input="\n".join(lines) + "\n", env=GIT_ENV, text=True, check=True)
