"""Send the short responses of many connections together.

A system call between two requests pushes the interpreter's code and data out of the processor's caches.
Making a run of responses first, and then sending them all, takes about a quarter less time for each.
"""

import asyncio

_RESPONSES_MAX = 32  # A longer run saves little more, and its first response waits for its last.


class Outbox:
    """Holds at most one response for each transport, until the event loop's next turn at the latest."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._responses: dict[asyncio.Transport, bytes] = {}

    def put(self, transport: asyncio.Transport, response: bytes) -> None:
        """Queue a whole response, to be written with the others."""
        if transport in self._responses:
            self.flush()
        if not self._responses:
            self._loop.call_soon(self.flush)
        self._responses[transport] = response
        if len(self._responses) >= _RESPONSES_MAX:
            self.flush()

    def flush_one(self, transport: asyncio.Transport) -> None:
        """Write one transport's queued response, if any.

        Call it before writing to the transport directly or closing it, so that the order is kept.
        """
        response = self._responses.pop(transport, None)
        if response and not transport.is_closing():
            transport.write(response)

    def flush(self) -> None:
        """Write all queued responses. Those of connections that have closed are dropped."""
        responses = self._responses
        self._responses = {}
        for transport, response in responses.items():
            if not transport.is_closing():
                transport.write(response)
