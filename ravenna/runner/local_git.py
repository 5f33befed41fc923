"""Run git on the runner's disk. It is given no token and none of the user's settings, and uses no network."""

import os
import subprocess
from pathlib import Path
from typing import IO

from ravenna.errors import RavennaError, show

_TIMEOUT_SECONDS = 3600
_SHA256_HEX_DIGITS = 64
_ERROR_BYTES_MAX = 600
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
}


class RunnerFault(RavennaError):
    """The runner could not test a candidate. That says nothing of the candidate's changes."""


def git(git_dir: Path, *arguments: str, stdin: IO[bytes] | None = None, objects: Path | None = None) -> bytes:
    """Run git in the directory above `git_dir`, and return its output. Raises `RunnerFault`."""
    env = {**_ENVIRONMENT, "PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(git_dir)}
    if objects:
        env["GIT_OBJECT_DIRECTORY"] = str(objects)
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=git_dir.parent,
            env=env,
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunnerFault(f"cannot run git: {error}") from None
    if done.returncode:
        cause = show(b" ".join(done.stderr.split())[-_ERROR_BYTES_MAX:], _ERROR_BYTES_MAX)
        raise RunnerFault(f"git {arguments[0]} failed: {cause or done.returncode}")
    return done.stdout


def object_format(commit: str) -> str:
    """Name the hash function of the repository that a commit is from."""
    return "sha256" if len(commit) == _SHA256_HEX_DIGITS else "sha1"


def create_git_dir(git_dir: Path, head: str, more_config: str = "") -> None:
    """Make a Git directory with a detached HEAD, and no hooks or refs. It saves a process of `git init`."""
    for directory in "refs", "objects/info":
        (git_dir / directory).mkdir(parents=True)
    (git_dir / "HEAD").write_text(f"{head}\n")
    config = "[core]\n\trepositoryformatversion = 0\n"
    if object_format(head) != "sha1":
        config = (
            f"[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = {object_format(head)}\n"
        )
    (git_dir / "config").write_text(config + more_config)
