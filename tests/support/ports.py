"""Ports for servers that are told theirs, and that may stop and start again on it."""

import random
import socket
from contextlib import ExitStack, suppress

# With their twins, these lie below the ports that systems give to clients.
_FIRST = 12_000
_COUNT = 10_000
_claims = []


def free_port():
    """Return a port that no other test process is given while this one lives."""
    return free_range(1)


def free_range(count):
    """Return the first of `count` ports that no other test process is given while this one lives.

    They stay claimed even while unused. The claim is a socket on each one's twin, `_COUNT` higher, which the
    system releases however we end.
    """
    for first in random.SystemRandom().sample(range(_FIRST, _FIRST + _COUNT - count), 1000):
        with suppress(OSError), ExitStack() as claims:
            for port in range(first, first + count):
                claims.enter_context(socket.socket()).bind(("127.0.0.1", port + _COUNT))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            _claims.append(claims.pop_all())
            return first
    raise AssertionError("no port is free")
