"""Ports for servers that are told theirs, and that may stop and start again on it."""

import random
import socket
from contextlib import ExitStack, suppress

_FIRST, _COUNT = 12_000, 10_000  # With their twins, below the ports that systems give to clients.
_claims = []


def free_port():
    return free_range(1)


def free_range(count):
    """The first of some ports that no other test process is given while this one lives, even if unused.

    The claim is a socket on each one's twin, `_COUNT` higher, which the system releases however we end.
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
