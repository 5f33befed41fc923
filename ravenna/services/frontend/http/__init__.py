"""An HTTP/1.1 server that runs on the node's event loop, with every wait on a client bounded.

It knows no routes: its handler is `Frontend.handle`, in `frontend/application.py`. In reading order:

    server       accepts connections, and runs one task for each, which calls the handler
    connection   one socket: buffers, back-pressure and deadlines
    parser       turns the connection's bytes into requests
    exchange     what the handler is given: one request, and the means to respond
    forwarded    works out the URL that the client used, through any proxy
    body         reads a request's body
    heads        encodes a response's status line and headers
    outbox       sends the short responses of many connections together
"""

from ravenna.services.frontend.http.body import RequestBody
from ravenna.services.frontend.http.exchange import Exchange
from ravenna.services.frontend.http.heads import TEXT, Headers
from ravenna.services.frontend.http.server import HttpServer

__all__ = ["TEXT", "Exchange", "Headers", "HttpServer", "RequestBody"]
