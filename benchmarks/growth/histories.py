"""Make large histories quickly, with git's plumbing."""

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
    _feed(repository, lines, "fast-import", "--quiet")


def make_wide_history(repository: Path, commits: Iterable[Mapping[str, str]]) -> None:
    """Like `make_history`, for a few commits with very large directories.

    `git fast-import` searches the whole directory for each file that it puts there. So here it only stores
    the files, and the trees are made from the index.
    """
    git("init", "-q", "-b", "main", repository)
    for number, files in enumerate(commits):
        lines = []
        for text in files.values():
            lines += ["blob", "mark :1", "data <<END", text, "END", "get-mark :1"]
        oids = _feed(repository, lines, "fast-import", "--quiet").split()
        entries = [f"100644 {oid}\t{path}" for oid, path in zip(oids, files, strict=True)]
        _feed(repository, entries, "update-index", "--index-info")
        git("-C", repository, "commit", "-qm", f"commit {number}")


def _feed(repository: Path, lines: Iterable[str], *arguments: str) -> str:
    """Run git with these lines as its input, and return its output."""
    command = ["git", "-C", repository, *arguments]
    text = "\n".join(lines) + "\n"
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, env=GIT_ENV, text=True, check=True
    ).stdout
