"""An HTTP server on real sockets, with a handler that does what the path says, and its fixtures."""

import asyncio
import socket
import ssl

import pytest
import trustme
import uvloop

from ravenna.errors import RavennaError, Unavailable
from ravenna.limits import Limits
from ravenna.services.cluster.tls import Tls
from ravenna.services.frontend.http import HttpServer
from ravenna.units import MIB

CHUNKED = b"Transfer-Encoding: chunked\r\n"
CLOSE = b"Connection: close\r\n"


def head(target=b"/hello", headers=b"", method=b"GET", version=b"1.1"):
    """Return the head of a request. `headers` are whole lines."""
    return b"%s %s HTTP/%s\r\nHost: test\r\n%s\r\n" % (method, target, version, headers)


def post(target, length, headers=b""):
    """Return the head of a POST that declares a body of `length` bytes."""
    return head(target, b"Content-Length: %d\r\n%s" % (length, headers), b"POST")


class Site:
    """An HTTP server, its handler and its clients.

    The last part of a request's path names what the handler does. `/wait/X` sets `waiting`, and does X once
    `proceed` is set.
    """

    def __init__(self, tls, limits):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.server = HttpServer(
            self.handle, self.respond_at_once, self.listener, tls, Limits().replace(**limits)
        )
        self.waiting = asyncio.Event()
        self.proceed = asyncio.Event()
        self.outcomes = asyncio.Queue()  # of each request: None, or its error
        self.produced_bytes = 0
        self.writers = []

    def respond_at_once(self, request):
        """Respond to `/hello?soon` by the server's fast path, which starts no task."""
        return (b"HTTP/1.1 200 OK\r\n", b"at once") if request.target == b"/hello?soon" else None

    async def handle(self, exchange):
        """Serve one request, and put its outcome in `outcomes`."""
        if exchange.path.startswith(b"/wait/"):
            self.waiting.set()
            await self.proceed.wait()
        try:
            await self.answer(exchange, exchange.path.rpartition(b"/")[2])
            self.outcomes.put_nowait(None)
        except RavennaError as error:
            self.outcomes.put_nowait(error)
            if not exchange.status:
                await exchange.respond_text(error.http_status, str(error))

    async def answer(self, exchange, action):
        """Respond as the action says: whole if it is named here, and otherwise with `stream`."""
        if action == b"echo":
            body = exchange.body()
            data = bytearray()
            while piece := await body.read():
                data += piece
            await exchange.respond(200, [], bytes(data) + exchange.headers.get(b"x-late", b""))
        elif action == b"unchanged":
            await exchange.respond(304, [], b"")
        elif action == b"large":
            await exchange.respond(200, [], bytes(32 * MIB))
        elif action == b"hello":
            await exchange.respond(200, [], b"hello" + exchange.query)
        else:
            headers = [(b"content-length", b"7")] if exchange.query == b"sized" else []
            await exchange.respond(200, headers, self.stream(action))

    async def stream(self, action):
        """Yield a response's body, which the action may make fail, fall silent or never end."""
        yield b"one"
        yield b""
        if action == b"broken":
            raise Unavailable("broken")
        if action == b"silent":
            await asyncio.Event().wait()
        while action == b"endless":
            self.produced_bytes += MIB
            yield bytes(MIB)
        yield b"two"

    async def send(self, data=b"", **options):
        """Connect and send some bytes. Returns the reader and the writer."""
        reader, writer = await asyncio.open_connection(*self.address, **options)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer

    async def ask(self, data, **options):
        """Send some bytes, and return all that the server sends until it closes the connection."""
        reader, _ = await self.send(data, **options)
        return await reader.read()


@pytest.fixture
def serve(caplog):
    """A function that runs an async scenario against a new `Site`, on the event loop that a node uses."""

    def run_scenario(scenario, tls=None, **limits):
        async def main():
            site = Site(tls, limits)
            async with asyncio.timeout(60):
                await scenario(site)
                for writer in site.writers:
                    writer.transport.abort()
                await site.server.close()

        uvloop.run(main())

    yield run_scenario
    assert not caplog.get_records("call")


@pytest.fixture
def ask(serve):
    """A function that sends bytes to a new server, and returns all that comes back."""

    def ask_once(data, **limits):
        answers = []

        async def scenario(site):
            answers.append(await site.ask(data))

        serve(scenario, **limits)
        return answers[0]

    return ask_once


@pytest.fixture
def contexts(tmp_path):
    """TLS contexts for a server, and for a client that trusts it."""
    authority = trustme.CA()
    pem = str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    client = ssl.create_default_context()
    authority.configure_trust(client)
    return Tls(pem, pem).for_http(), client


def split(answer):
    """Split a response into its status, its headers and what follows them."""
    top, _, rest = answer.partition(b"\r\n\r\n")
    status_line, *lines = top.decode().split("\r\n")
    return int(status_line.split()[1]), dict(line.split(": ", 1) for line in lines), rest
