"""Keep the runner's token from the commands that it runs, as far as one process of the same user can."""

import ctypes
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from ravenna.urls import TOKEN_PREFIXES

# These lead to tokens, to logins, or to another repository than the checkout.
_DROPPED_PREFIXES = ("RAVENNA_", "GIT_", "XDG_", "SSH_")
_DROPPED_NAMES = ("NETRC", "DBUS_SESSION_BUS_ADDRESS", "CREDENTIALS_DIRECTORY", "OLDPWD")
_ANY_TOKEN = "(?:{})[A-Za-z0-9_-]{{16,}}".format("|".join(TOKEN_PREFIXES))
_ADMIN_TOKEN_SETTING = "(?<=RAVENNA_ADMIN_TOKEN=)[^\0]+"  # Its operator may have chosen any text.

_PR_SET_DUMPABLE = 4
# In /proc/PID/stat, counted from the field after the program's name: where the arguments start and end in
# memory, and then the environment.
_MEMORY_FIELDS = slice(45, 49)


def secrets_pattern(token: str) -> str:
    """Return a regular expression for the runner's token, and for whatever else looks like a token."""
    return f"{re.escape(token)}|{_ANY_TOKEN}"


def command_environment(environment: Mapping[str, str], token: str) -> dict[str, str]:
    """Return the part of the runner's environment that a command may have."""
    secrets = re.compile(secrets_pattern(token))
    kept = {
        name: value
        for name, value in environment.items()
        if not (name.startswith(_DROPPED_PREFIXES) or name in _DROPPED_NAMES or secrets.search(value))
    }
    return kept | {"GIT_CONFIG_NOSYSTEM": "1"}  # The system's configuration may name a credential helper.


def hide_from_other_processes(token: str) -> None:
    """On Linux, blank the tokens in this process's `environ` and `cmdline`, and bar all but root from its
    memory. To unset a variable would not do, since /proc shows the environment as it was at the start.
    """
    if sys.platform != "linux":
        return
    secrets = re.compile(f"{secrets_pattern(token)}|{_ADMIN_TOKEN_SETTING}".encode())
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    addresses = [int(field) for field in fields[_MEMORY_FIELDS]]
    for start, end in zip(addresses[::2], addresses[1::2], strict=True):
        for match in secrets.finditer(ctypes.string_at(start, end - start) if start else b""):
            ctypes.memset(start + match.start(), ord("x"), len(match[0]))
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
