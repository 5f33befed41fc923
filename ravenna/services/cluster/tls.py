"""The operator's certificate, which puts TLS on a node's two ports.

Nodes prove themselves to each other with a separate key, inside this: see `identity.py` and `tunnel.py`.
"""

import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from ravenna.errors import InvalidArgument


class Tls(NamedTuple):
    """The paths of the PEM files from --tls-cert, --tls-key and --tls-ca."""

    cert: str
    key: str
    ca: str = ""  # Without one, other nodes' certificates must be publicly trusted.

    def check(self) -> None:
        """Raise `InvalidArgument`, naming the flag, unless the files can be loaded."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        files = f"--tls-cert {self.cert} and --tls-key {self.key}"
        try:
            context.load_cert_chain(self.cert, self.key, password="")
            if self.ca:
                files = f"--tls-ca {self.ca}"
                context.load_verify_locations(self.ca)
        except ssl.SSLError as error:
            cause = error.reason or "not PEM, or locked by a password"
            raise InvalidArgument(f"cannot use {files}: {cause}") from None
        except OSError as error:
            raise InvalidArgument(f"cannot read {files}: {error.strerror}") from None

    def for_http(self) -> ssl.SSLContext:
        """Return the context for the HTTP port."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        context.load_cert_chain(self.cert, self.key, password="")
        return context

    def for_server(self) -> grpc.ServerCredentials:
        """Return the credentials for the gRPC port."""
        return grpc.ssl_server_credentials([(Path(self.key).read_bytes(), Path(self.cert).read_bytes())])

    def for_channel(self) -> grpc.ChannelCredentials:
        """Return the credentials with which to connect to another node's gRPC port."""
        return grpc.ssl_channel_credentials(Path(self.ca).read_bytes() if self.ca else None)
