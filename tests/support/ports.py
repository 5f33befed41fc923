"""Ports for servers that are told theirs, and that may stop and start again on it."""

import random
import socket

_FIRST, _COUNT = 12_000, 10_000  # With their twins, below the ports that systems give to clients.
_claims = []


def free_port():
    """A port that no other test process is given for as long as this one lives, even while it is unused.

    The claim is a socket on its twin, `_COUNT` higher, which the system releases however we end.
    """
    for port in random.SystemRandom().sample(range(_FIRST, _FIRST + _COUNT), _COUNT):
        claim = socket.socket()
        try:
            claim.bind(("127.0.0.1", port + _COUNT))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise AssertionError("no port is free")
