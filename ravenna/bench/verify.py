"""Have stock git clone the repository, check every object, and look for all that was acknowledged."""

import subprocess
import time
from collections import Counter
from pathlib import Path

from ravenna.bench.agents import Claims
from ravenna.bench.connection import Connection
from ravenna.bench.real_git import env_for
from ravenna.errors import DataLoss, show

_RESTART_SECONDS = 30  # A server may have been killed on purpose.


def count_lost(url: str, claims: Claims, clone: Path) -> int:
    """Branches that are not at their last acknowledged push, and commits that are not on theirs once."""
    env, bare_url = env_for(connection := Connection(url)), connection.bare_url

    def git(*arguments: str) -> list[str]:
        done = subprocess.run(["git", *arguments], cwd=clone, env=env, capture_output=True)
        if done.returncode:
            raise DataLoss(
                f"git {arguments[0]} fails after the load: {show(b' '.join(done.stderr.split()), 400)}"
            )
        return done.stdout.decode().splitlines()

    clone.mkdir()
    deadline = time.monotonic() + _RESTART_SECONDS
    while not (clone / "HEAD").exists():
        try:
            git("clone", "-q", "--mirror", bare_url, ".")
        except DataLoss:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
    git("fsck", "--no-progress", "--no-dangling")
    served = {
        ref: oid for oid, ref in map(str.split, git("for-each-ref", "--format=%(objectname) %(refname)"))
    }
    lost = sum(served.get(ref, "") not in tips for ref, tips in claims.tips.items())
    for ref, subjects in claims.subjects.items():
        found = Counter(git("log", "--format=%s", ref) if ref in served else ())
        lost += sum(found[subject] != 1 for subject in subjects)
    return lost
