"""Give each request an id, by which it is found in the logs of every node and in a repository's history."""

import re
from itertools import count

from ravenna.access import tokens
from ravenna.runtime import REQUEST_ID, Runtime

HEADER = b"x-request-id"

_PLAIN_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class RequestIds:
    """Makes ids from a random prefix for this process and a serial number."""

    def __init__(self, runtime: Runtime) -> None:
        self._prefix = runtime.new_id()[:8]
        self._serials = count(1)

    def begin(self, given: str) -> None:
        """Choose an id, and make it the current task's `REQUEST_ID`."""
        REQUEST_ID.set(self.choose(given))

    def choose(self, given: str) -> str:
        """Return the id that the client or a proxy has given, if it is plain, and otherwise a new one."""
        # Ids are logged and stored, so one that holds a token is not kept.
        if given and _PLAIN_ID.fullmatch(given) and not tokens.TOKEN_PATTERN.search(given):
            return given
        return f"{self._prefix}-{next(self._serials)}"
