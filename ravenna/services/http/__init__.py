"""An HTTP/1.1 server that runs on the node's event loop, with every wait on a client bounded.

`server` accepts connections. Each `connection` feeds its bytes to a `parser`, and hands one request at a
time to the handler as an `exchange`, from which the handler reads the `body` and to which it responds.
"""

from ravenna.services.http.body import RequestBody
from ravenna.services.http.exchange import Exchange
from ravenna.services.http.heads import TEXT, Headers
from ravenna.services.http.server import HttpServer

__all__ = ["TEXT", "Exchange", "Headers", "HttpServer", "RequestBody"]
