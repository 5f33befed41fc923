"""An HTTP/1.1 server that runs on the node's event loop, with every wait on a client bounded.

`server` accepts connections. Each `connection` feeds its bytes to a `parser`, and hands one request at a
time to the handler as an `exchange`, from which the handler reads the `body` and to which it responds.
"""

from ravenna.services.frontend.http.body import RequestBody
from ravenna.services.frontend.http.exchange import Exchange
from ravenna.services.frontend.http.heads import TEXT, Headers
from ravenna.services.frontend.http.server import HttpServer

__all__ = ["TEXT", "Exchange", "Headers", "HttpServer", "RequestBody"]
