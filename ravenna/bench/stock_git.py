"""Run the git program with none of the user's settings, and with the login in no command line."""

import os
import subprocess
from pathlib import Path

from ravenna.errors import show


class GitFailed(Exception):
    """Git ended with an error. The message is what it said."""


def git_env(login: str) -> dict[str, str]:
    """The environment for running git. `login` is the whole line of an Authorization header, or empty."""
    settings = {
        "user.name": "Bench",
        "user.email": "bench@ravenna.invalid",
        "gc.auto": "0",
        "maintenance.auto": "false",
        "http.extraHeader": login,
    }
    # Only the settings for TLS are kept, since a server may need them.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_SSL")
    }
    for number, (key, value) in enumerate(settings.items()):
        env[f"GIT_CONFIG_KEY_{number}"] = key
        env[f"GIT_CONFIG_VALUE_{number}"] = value
    return env | {
        "GIT_CONFIG_COUNT": str(len(settings)),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }


def run_git(directory: Path, *arguments: str, stdin: bytes = b"", login: str = "") -> bytes:
    """Run git in a directory, and return its output. Raises `GitFailed`."""
    command = ["git", "-C", str(directory), *arguments]
    done = subprocess.run(command, input=stdin, env=git_env(login), capture_output=True)
    if done.returncode:
        raise GitFailed(f"git {arguments[0]}: {show(b' '.join(done.stderr.split()), 400)}")
    return done.stdout
