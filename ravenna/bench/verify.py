"""Have stock git fetch what the load wrote, and look for all that was acknowledged.

Git hashes each object that it fetches, and follows every link. So a branch that arrives at the
acknowledged id has every earlier push in it, byte for byte.
"""

import random
import shutil
import time
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from ravenna.bench.agents import Claims
from ravenna.bench.connection import Connection
from ravenna.bench.stock_git import GitFailed, run_git
from ravenna.errors import DataLoss

# Git takes longer to fetch millions of pushes than the server took to store them.
PUSHES_FETCHED_MAX = 200_000

_RESTART_SECONDS = 30  # A server may have been killed on purpose.


def count_lost(url: str, claims: Claims, directory: Path, share: float = 1.0) -> int:
    """Count the branches that are not at their last acknowledged push, and the commits not on theirs once.

    With a `share` below 1, git fetches the last commit of every branch with all its files, and the
    whole history of only that share of the branches, chosen at random. It works in `directory`, and raises
    `DataLoss` if the repository cannot be fetched at all.
    """
    connection = Connection(url)
    clone = directory / "clone"
    try:
        _clone_when_up(connection, clone, ["--depth=1", "--no-single-branch"] if share < 1 else [])
        rows = run_git(clone, "for-each-ref", "--format=%(refname) %(objectname)").decode().splitlines()
        served = dict(row.split() for row in rows)
        with_history = clone
        if share < 1:
            with_history = directory / "sample"
            _fetch(connection, with_history, _sample(claims, served, share))

        lost = sum(served.get(ref, "") not in tips for ref, tips in claims.tips.items())
        for ref, subjects in claims.subjects.items():
            log = run_git(with_history, "log", "--format=%s", ref) if ref in served else b""
            found = Counter(log.decode().splitlines())
            lost += sum(found[subject] != 1 for subject in subjects)
    except GitFailed as failure:
        raise DataLoss(f"the repository cannot be read back after the load: {failure}") from None
    return lost


def _sample(claims: Claims, served: Container[str], share: float) -> list[str]:
    """The branches to fetch whole: a share of the agents' own, and every shared one."""
    own = [ref for ref in claims.tips if ref in served]
    shared = [ref for ref in claims.subjects if ref in served]
    count = min(max(round(len(own) * share), 1), len(own))
    return random.sample(own, count) + shared


def _clone_when_up(connection: Connection, clone: Path, flags: Sequence[str]) -> None:
    """Make a mirror clone, trying again for as long as a server may take to restart."""
    deadline = time.monotonic() + _RESTART_SECONDS
    while True:
        clone.mkdir(parents=True)
        try:
            run_git(
                clone, "clone", "-q", "--mirror", *flags, connection.bare_url, ".", login=connection.login
            )
        except GitFailed:
            if time.monotonic() > deadline:
                raise
            shutil.rmtree(clone)
            time.sleep(1)
        else:
            return


def _fetch(connection: Connection, repository: Path, refs: Sequence[str]) -> None:
    """Fetch the refs, with all of their history, into a new bare repository."""
    repository.mkdir()
    run_git(repository, "init", "-q", "--bare")
    refspecs = "".join(f"{ref}:{ref}\n" for ref in refs).encode()
    run_git(repository, "fetch", "-q", "--stdin", connection.bare_url, stdin=refspecs, login=connection.login)
