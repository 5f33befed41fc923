"""An HTTP relay in front of a test's own server, which records requests and can spoil them."""

import asyncio
import re
from contextlib import asynccontextmanager, closing, suppress


def reply(status, body="", headers=""):
    """Return the bytes of a made-up HTTP response."""
    head = f"HTTP/1.1 {status} Made up\r\nContent-Length: {len(body)}\r\nConnection: close\r\n{headers}"
    return f"{head}\r\n{body}".encode()


def error_reply(status, code):
    """Return a made-up error that both the S3 and the Azure client understand."""
    body = f"<Error><Code>{code}</Code><Message>Made up</Message></Error>"
    return reply(status, body, f"Content-Type: application/xml\r\nx-ms-error-code: {code}\r\n")


class Relay:
    """A relay that notes each request's first line in `requests`, and lets `hook` respond to it.

    A hook is given that line and an async function that asks the server. It returns the response, or b"" to
    hang up.
    """

    def __init__(self, server_port):
        self.requests = []
        self.hook = None
        self._server_port = server_port
        self._tasks = set()

    @asynccontextmanager
    async def running(self):
        """Listen on `port` for the length of the block."""
        with closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as listener:
            self.port = listener.sockets[0].getsockname()[1]
            yield self
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def once(self, hook, matching=""):
        """Use a hook for only the next request whose first line matches a pattern."""

        async def first(line, ask):
            if not re.search(matching, line):
                return await ask()
            self.hook = None
            return await hook(line, ask)

        self.hook = first

    async def _serve(self, reader, writer):
        async def ask():
            answer, server = await asyncio.open_connection("127.0.0.1", self._server_port)
            with closing(server):
                # With one request to a connection, the response ends where the connection does.
                server.write(head[:-2] + b"Connection: close\r\n\r\n" + body)
                return await answer.read()

        self._tasks.add(asyncio.current_task())
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            head = re.sub(rb"(?i)\r\nconnection: [^\r]*", b"", await reader.readuntil(b"\r\n\r\n"))
            length = re.search(rb"(?i)\r\ncontent-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            line = head.partition(b"\r\n")[0].decode()
            self.requests.append(line)
            writer.write(await (self.hook(line, ask) if self.hook else ask()))
            await writer.drain()
