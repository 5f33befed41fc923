"""The record of every call that the clients make, and of every error that they are given."""

import http.client
import re
import time
from collections import Counter
from contextlib import contextmanager

from ravenna.client import RavennaError
from tests.chaos.errors import COLLECTED, CUT_SHORT, DISCONNECTED, NODE_MISSED, OTHER, ClientError

_CODES_BY_STATUS = {503: "unavailable", 504: "deadline_exceeded"}
# Git gives only text. The first pattern that is found counts.
_CODES_BY_GIT_OUTPUT = {
    r"not our ref": COLLECTED,
    r"error: 503|HTTP 503|try again|stopped answering": "unavailable",
    r"error: 504|HTTP 504": "deadline_exceeded",
    r"error: \d{3}|HTTP \d{3}|remote error|corrupt": OTHER,
    r"Failed to connect|Empty reply|Connection reset|Connection refused|Send failure": DISCONNECTED,
    r"early EOF|transfer closed|unexpected disconnect": CUT_SHORT,
}


class Failed(Exception):
    """An error that did not come through the Python client."""

    def __init__(self, code, text):
        super().__init__(text)
        self.code = code


def check_response(response):
    """Raise `Failed` unless an HTTP response is a success."""
    if response.status != 200:
        code = _CODES_BY_STATUS.get(response.status, OTHER)
        if response.body.startswith(b"outcome unknown"):  # It shares its status with bugs.
            code = "unknown"
        raise Failed(code, f"{response.status} {response.body[:300]}")


def check_git(done):
    """Raise `Failed` unless a run of git has succeeded."""
    if done.returncode:
        text = done.stderr.decode(errors="replace")
        codes = (code for pattern, code in _CODES_BY_GIT_OUTPUT.items() if re.search(pattern, text))
        raise Failed(next(codes, OTHER), text[-500:])


def check_maintenance(result):
    """Raise `Failed` if a collection or a purge reports problems."""
    if result.problems:
        only_caches = all("cache of node" in problem for problem in result.problems)
        raise Failed(NODE_MISSED if only_caches else OTHER, "; ".join(result.problems))


class Ledger:
    """What the clients of one run were told. Their threads share it, and so only append to it."""

    def __init__(self):
        self.errors = []
        self.broken_promises = []
        self._succeeded = []

    @property
    def successes(self):
        """How many calls have succeeded, by operation."""
        return Counter(self._succeeded[:])

    @contextmanager
    def call(self, operation, frontend):
        """Count the block as one call. An error ends the block, and is recorded and not raised."""
        start = time.monotonic()
        try:
            yield
        except (RavennaError, Failed, OSError, http.client.HTTPException) as error:
            code = getattr(error, "code", DISCONNECTED)
            self.errors.append(
                ClientError(operation, code, frontend.name, start, time.monotonic(), str(error))
            )
        else:
            self._succeeded.append(operation)

    def require(self, condition, promise):
        """Record that a promise is broken, unless the condition holds."""
        if not condition:
            self.broken_promises.append(promise)
