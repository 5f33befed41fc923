"""Give each request an id, by which it is found in the logs of every node and in a repository's history."""

import re
from itertools import count

from ravenna.access import tokens
from ravenna.runtime import REQUEST_ID, Runtime

HEADER = b"x-request-id"

_GIVEN = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class RequestIds:
    def __init__(self, runtime: Runtime) -> None:
        self._prefix = runtime.new_id()[:8]
        self._serials = count(1)

    def begin(self, given: str) -> None:
        REQUEST_ID.set(self.choose(given))

    def choose(self, given: str) -> str:
        """An id that the client or a proxy gives is kept, if it is plain."""
        fits = given and _GIVEN.fullmatch(given) and not tokens.TEXT.search(given)
        return given if fits else f"{self._prefix}-{next(self._serials)}"
