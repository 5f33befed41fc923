"""Mutual TLS between two processes, carried in the messages of one gRPC stream.

Nodes share the gRPC port with clients, who may speak to it in the clear, and a port of gRPC has only one
kind of security. So TLS runs inside the stream, as it does through an HTTP proxy. OpenSSL does all of the
cryptography, and this module only moves its records.

Nothing outside the records can be trusted: not gRPC's metadata, nor where its messages end, nor that its
stream has ended. So each message has its length inside TLS, and only TLS's own closing alert is a true end.
"""

import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.message import Message

from ravenna.errors import Aborted

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)

# The causes of a refusal, as the log and a link's `problem` give them.
OTHER_SECRET = (
    "the nodes have different secrets, or different blob stores: "
    "give all the same RAVENNA_CLUSTER_SECRET, or else admin token"
)
NOT_TLS = "the other end does not use TLS: it is no node, or runs an earlier release"
ALTERED = "the stream was altered or replayed on its way"

_HANDSHAKE_RECORD = b"\x16"  # TLS begins with this byte, in both directions.
_RECORD_BYTES_MAX = 16384  # One read gives no more, and would allocate all that it was asked for.
_LENGTH_BYTES = 4  # of the prefix of each message
_CERTIFICATE_FAILURES = (
    "CERTIFICATE_VERIFY_FAILED",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE",
    "TLSV1_ALERT_UNKNOWN_CA",
)


class Pipe(Protocol):
    """One end of a stream of messages, such as either end of a gRPC call."""

    async def read(self) -> Any:
        """Return the next message. At the end, it returns something that is not a message."""

    async def write(self, message: Any) -> None:
        """Send one message, waiting while the other end is behind."""


class Refused(Aborted):
    """The other end, or what has arrived from it, cannot be trusted."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.is_lasting = cause != ALTERED  # whether a new connection would fare no better


class RefusalLog:
    """Logs why links are refused. Anyone can cause that, so each cause gets a line only now and then."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._quiet_until: dict[str, float] = {}

    def note(self, peer: str, cause: str) -> None:
        """Log a refusal, unless one with the same cause has been logged lately."""
        now = time.monotonic()
        if now >= self._quiet_until.get(cause, now):
            self._quiet_until[cause] = now + self._interval_seconds
            log.warning("a link was refused", extra={"peer": peer, "cause": cause})


class Tunnel(Generic[M]):
    """One end of a TLS connection that carries messages of one type. It has one reader and one writer.

    Its methods raise `Refused`, after telling `on_refusal` the cause, and whatever the pipe raises.
    """

    def __init__(
        self, pipe: Pipe, context: ssl.SSLContext, message_type: type[M], on_refusal: Callable[[str], None]
    ) -> None:
        self.closed_by_peer = False  # After the end, this tells a whole stream from one that was cut.
        self._pipe = pipe
        self._message_type = message_type
        self._on_refusal = on_refusal
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=is_server)

    async def handshake(self) -> bool:
        """Have both ends prove that they are the installation's. Returns False if the other left first."""
        has_begun = False
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                await self._flush()
            except ssl.SSLError as error:
                refusal = self._refuse(OTHER_SECRET if error.reason in _CERTIFICATE_FAILURES else ALTERED)
                await self._flush()  # An alert, by which the other end can log the cause too.
                raise refusal from None
            records = await self._pipe.read()
            if not isinstance(records, bytes):
                return False
            if not has_begun and not records.startswith(_HANDSHAKE_RECORD):
                raise self._refuse(NOT_TLS)
            has_begun = True
            self._incoming.write(records)
        await self._flush()
        return True

    async def write(self, message: M) -> None:
        """Encrypt one message, with its length, and send it as one message of the pipe."""
        data = message.SerializeToString()
        rest = memoryview(len(data).to_bytes(_LENGTH_BYTES) + data)
        try:
            while rest:
                rest = rest[self._tls.write(rest) :]
        except ssl.SSLError:  # A read has failed before.
            raise self._refuse(ALTERED) from None
        await self._flush()

    async def read(self) -> M | None:
        """Return the next message, or None at the end. If the stream was cut, `closed_by_peer` is false."""
        records = await self._pipe.read()
        if not isinstance(records, bytes):
            return None
        self._incoming.write(records)
        try:
            length = self._tls.read(_LENGTH_BYTES)
            if not length:  # TLS's closing alert
                self.closed_by_peer = True
                return None
            data = self._decrypt(int.from_bytes(length))
        except ssl.SSLError:
            # That includes wanting more: a message is sent in one piece.
            raise self._refuse(ALTERED) from None
        if self._incoming.pending:  # Nothing may follow the message in that piece.
            raise self._refuse(ALTERED)
        return self._message_type.FromString(data)

    async def close(self) -> None:
        """Tell the other end that it has had every message."""
        with suppress(ssl.SSLError):  # It would wait for the other end's alert, which is not needed.
            self._tls.unwrap()
        await self._flush()

    def _decrypt(self, size_bytes: int) -> bytes:
        pieces = []
        while size_bytes:
            piece = self._tls.read(min(size_bytes, _RECORD_BYTES_MAX))
            if not piece:
                raise ssl.SSLEOFError
            pieces.append(piece)
            size_bytes -= len(piece)
        return b"".join(pieces)

    async def _flush(self) -> None:
        """Send the records that OpenSSL has produced."""
        if self._outgoing.pending:
            await self._pipe.write(self._outgoing.read())

    def _refuse(self, cause: str) -> Refused:
        self._on_refusal(cause)
        return Refused(cause)
