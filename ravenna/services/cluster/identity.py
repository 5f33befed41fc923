"""What makes a process one of the installation's: a TLS key and certificate that all of them share."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Identity:
    """The shared key and certificate, as `keys.derive_identity` makes them.

    Each end of a link shows the certificate, and trusts no other.
    """

    installation_id: str
    certificate_pem: str
    key_pem: str = field(repr=False)

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        """The TLS context for the calling end of a link."""
        return self._configure(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    @cached_property
    def server_context(self) -> ssl.SSLContext:
        """The TLS context for the serving end of a link."""
        context = self._configure(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        context.num_tickets = 0  # No session is resumed.
        return context

    def _configure(self, context: ssl.SSLContext) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        # Every stream has a handshake, and with a curve such as P-384 that costs four times as much.
        context.set_ecdh_curve("prime256v1")
        context.check_hostname = False  # Any node may answer at any address.
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.certificate_pem)
        with _as_path(self.certificate_pem) as certificate, _as_path(self.key_pem) as key:
            context.load_cert_chain(certificate, key)
        return context


@contextmanager
def _as_path(text: str) -> Iterator[str]:
    """Yield a path from which the text can be read once.

    Python loads a key only from a path. A pipe has one, and keeps the key off the disk.
    """
    reading, writing = os.pipe()
    try:
        with open(writing, "w") as file:
            file.write(text)  # It is far smaller than a pipe's buffer.
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
