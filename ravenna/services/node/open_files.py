"""Share the process's file descriptors between its clients and its own work.

A connection that is accepted with the last descriptor leaves none for the pack that it brings. So under a low
`ulimit -n`, everything that holds descriptors gets a smaller bound, and what is past a bound waits.
"""

import resource
from contextlib import suppress

from ravenna.limits import Limits

_OPEN_FILES_IF_UNLIMITED = 65536

# Each of these limits is at most the open-file limit divided by this. An HTTP connection may also hold the
# file that it is sent, and a git process takes up to four descriptors. A twelfth is then still left, for the
# log store, the helpers and brief opens.
_DIVISORS = {
    "connections_max": 3,
    "grpc_connections_max": 8,
    "open_packs_max": 32,
    "range_reads_max": 32,
    "git_processes_max": 64,
}


def raise_limit() -> None:
    """Raise the process's open-file limit as far as it may."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = _OPEN_FILES_IF_UNLIMITED if hard_limit < 0 else hard_limit
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def current_limit() -> int:
    """Return how many files the process may have open."""
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _OPEN_FILES_IF_UNLIMITED if soft_limit < 0 else soft_limit


def fit_limits(limits: Limits, open_files: int) -> Limits:
    """Lower the limits that would let a process need more than this many descriptors."""
    values = limits.by_name()
    fitted = {name: min(values[name], max(1, open_files // divisor)) for name, divisor in _DIVISORS.items()}
    return limits.replace(**fitted)
