"""A receiver of webhooks on loopback, which records what it gets and answers as a test tells it to."""

import json
import socket
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.ports import free_port
from tests.support.server import until


class Request(NamedTuple):
    """One request that a receiver has got."""

    path: str
    headers: Message
    body: bytes
    client_port: int
    status: int  # of the answer

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers with each of `statuses` once, and after them with `status`. While `open` is clear, it waits."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.requests = []
        self.statuses = []
        self.status = 200
        self.open = threading.Event()
        self.open.set()
        self._connections = []
        self.start()

    def start(self):
        """Listen, or listen again on the same port."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                receiver._connections.append(self.connection)
                with suppress(OSError):
                    super().handle()

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.statuses.pop(0) if receiver.statuses else receiver.status
                receiver.requests.append(
                    Request(self.path, self.headers, body, self.client_address[1], status)
                )
                receiver.open.wait()
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        """Stop listening, and drop the open connections."""
        self.open.set()
        self._server.shutdown()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def accepted(self, event="push"):
        """Return the requests of one kind that it has accepted."""
        return [r for r in self.requests if r.status == 200 and r.headers["X-GitHub-Event"] == event]

    def pushes(self, count):
        """Wait until it has accepted so many pushes, and return the bodies of all that it has."""
        until(lambda: len(self.accepted()) >= count, seconds=40)
        return [request.json for request in self.accepted()]

    def push_of(self, **fields):
        """Wait for a push whose body has these fields, and return that body."""

        def find():
            bodies = (request.json for request in self.accepted())
            return next((body for body in bodies if fields.items() <= body.items()), None)

        return until(find, seconds=40)
