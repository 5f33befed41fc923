"""Addresses to listen on."""

import errno
import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from ravenna.errors import FailedPrecondition, InvalidArgument

# The wildcard hosts, which mean every interface and so cannot be connected to.
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_BRACKETED_IPV4 = re.compile(r"\A\[([0-9.]+)\]")


class Address(NamedTuple):
    """A host and a TCP port. As a tuple, it is what the socket module takes."""

    host: str
    port: int  # 0 asks for any that is free

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parse HOST:PORT, or :PORT for the loopback. Raises `InvalidArgument`.

        An IPv6 address needs brackets. One of IPv4 may have them, so that a template fits both kinds.
        """
        try:
            url = urlsplit("//" + _BRACKETED_IPV4.sub(r"\1", text.strip()))
            if url.port is not None and not url.path:
                return cls(url.hostname or "127.0.0.1", url.port)
        except ValueError:
            pass
        raise InvalidArgument(f"'{text}' is not an address: use HOST:PORT, such as 127.0.0.1:8420")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach it."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def _family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def reachable(self, from_afar: bool = False) -> "Address":
        """Return where a client on this machine connects, or with `from_afar`, one on another."""
        if from_afar and self.host in _LOOPBACK_OF:
            return Address(socket.gethostname(), self.port)
        return Address(_LOOPBACK_OF.get(self.host, self.host), self.port)

    def bind_shared(self) -> socket.socket:
        """Bind a socket to a port that other processes share, for `--workers`.

        Once it listens, the system gives it an even part of the port's connections.
        """
        listener = socket.socket(self._family)
        for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
            listener.setsockopt(socket.SOL_SOCKET, option, 1)
        if self._family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind(self)
        return listener

    def bind(self, flag: str) -> socket.socket:
        """Return a listening socket that shares its port with no one, or raise `FailedPrecondition`.

        The error names `flag`, as the way for the user to choose another address.
        """
        try:
            return socket.create_server(self, family=self._family)
        except (OSError, OverflowError) as error:
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            # Python adds "(while attempting to bind on address ...)", which our message says already.
            cause = "the port is in use" if in_use else str(error).partition(" (while")[0]
            raise FailedPrecondition(
                f"cannot listen on {self}: {cause}; choose another with {flag}"
            ) from None
