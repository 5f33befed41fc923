"""Granian, embedded in the node's event loop."""

import asyncio
import socket
import sys
from pathlib import Path
from typing import Any

from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.http import HTTP1Settings
from granian.net import SocketHolder  # type: ignore[attr-defined]
from granian.server.embed import Server

from ravenna.limits import Limits
from ravenna.services.frontend import Frontend
from ravenna.services.tls import Tls


class HttpServer(Server):
    """It is given its socket: granian's own would share a busy port without a word."""

    def __init__(self, frontend: Frontend, listener: socket.socket, tls: Tls | None, limits: Limits) -> None:
        super().__init__(
            frontend,
            interface=Interfaces.ASGINL,
            # With HTTP/2 on offer, granian lets a silent connection stay for ever, and git 2.39 under TLS
            # stalls in a large push.
            http=HTTPModes.http1,
            websockets=False,
            backlog=limits.connections_max,
            backpressure=limits.connections_max,
            http1_settings=HTTP1Settings(header_read_timeout=int(limits.client_idle_seconds * 1000)),
            log_enabled=False,
            ssl_cert=Path(tls.cert) if tls else None,
            ssl_key=Path(tls.key) if tls else None,
            ssl_protocol_min=SSLProtocols.tls12,
        )
        # Connections inherit these. Only the kernel can drop one whose client has stopped reading.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            timeout_ms = int(limits.client_reading_seconds * 1000)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
        listener.setblocking(False)
        listener.listen(limits.connections_max)
        self._listener = listener
        self._serving = asyncio.create_task(self.serve())

    async def close(self) -> None:
        """Stop accepting, and wait until the open requests have been answered."""
        self.stop()  # type: ignore[no-untyped-call]
        await asyncio.shield(self._serving)

    def _init_shared_socket(self) -> None:
        descriptor = self._listener.detach()
        backlog = (self.backlog,) if sys.platform.startswith(("linux", "freebsd")) else ()
        holder: Any = SocketHolder
        vars(self).update(_ssp=None, _sfd=descriptor, _shd=holder(descriptor, False, *backlog))
