"""Find the longest stall of a server's event loop from outside: `prober.py PORT`.

The event loop answers /healthz with no other work, so a slow answer means that it was held. This prints a
line once it has connected, and the slowest answer in milliseconds once its input ends. It is a process of
its own, so that a busy client is not taken for a busy server.
"""

import select
import sys
import time
from http.client import HTTPConnection

_PAUSE_SECONDS = 0.005
_TIMEOUT_SECONDS = 120


def _probe(connection: HTTPConnection) -> float:
    """Ask once, and return how many seconds the answer took."""
    started = time.perf_counter()
    connection.request("GET", "/healthz")
    connection.getresponse().read()
    return time.perf_counter() - started


def _main(port: int) -> None:
    connection = HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS)
    _probe(connection)
    print("connected", flush=True)
    longest_seconds = _probe(connection)
    while not select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
        longest_seconds = max(longest_seconds, _probe(connection))
    print(longest_seconds * 1000)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
