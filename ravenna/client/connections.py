"""Blocking HTTP connections to a server, with urllib3. `aio/connections.py` is the same for asyncio."""

import ssl
import struct
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

import urllib3
from google.protobuf.message import Message

from ravenna import urls
from ravenna.client import wire
from ravenna.errors import RavennaError

M = TypeVar("M", bound=Message)

_CONNECTIONS_KEPT = 32


class Connections:
    """A pool of connections to one server, which sends one token with every request. It never retries."""

    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        self.url = urls.parse_url(url).text
        self._last_request_seconds = time.monotonic()
        self._pool = urllib3.PoolManager(
            headers=wire.authorization(token),
            timeout=urllib3.Timeout(connect=wire.CONNECT_SECONDS, read=timeout_seconds),
            retries=False,
            maxsize=_CONNECTIONS_KEPT,
        )

    def close(self) -> None:
        """Close the connections in the pool."""
        self._pool.clear()

    def call_once(self, method: str, request: bytes, response_type: type[M]) -> M:
        """Send a serialized request, and return its response or raise the server's error."""
        with self._posting(method, wire.UNARY_CONTENT_TYPE, request) as response:
            return response_type.FromString(response.read())

    def stream_once(self, method: str, request: bytes, response_type: type[M]) -> Generator[M, None, None]:
        """Like `call_once`, for a method that responds with a stream."""
        with self._posting(method, wire.STREAMING_CONTENT_TYPE, wire.in_envelope(request)) as response:
            while True:
                flags, length = wire.ENVELOPE.unpack(response.read(wire.ENVELOPE.size))
                data = response.read(length) if length else b""
                if flags:
                    break
                yield response_type.FromString(data)
            response.read()  # A response that has been read to its end leaves its connection fit for reuse.
            wire.check_end_of_stream(data, response.headers)

    @contextmanager
    def _posting(self, method: str, content_type: str, body: bytes) -> Iterator[urllib3.BaseHTTPResponse]:
        with self.request("POST", wire.path_of(method), {"content-type": content_type}, body) as response:
            if not wire.is_success(response.status, response.headers, content_type):
                raise wire.error_in(response.read(), response.headers)
            yield response

    @contextmanager
    def request(
        self, verb: str, path: str, headers: Mapping[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send any HTTP request, and provide its response for reading within the block.

        Raises `Unavailable` if the server cannot be reached, and `OutcomeUnknown` if the response breaks off
        or the block fails to decode it. A `RavennaError` from the block is given the request's id.
        """
        if time.monotonic() - self._last_request_seconds > wire.REUSE_SECONDS_MAX:
            self._pool.clear()
        self._last_request_seconds = time.monotonic()
        url = self.url + path
        headers = {**self._pool.headers, **headers}
        try:
            with closing(
                self._pool.request(verb, url, body=body, headers=headers, preload_content=False)
            ) as response:
                try:
                    wire.check_for_proxy_error(self.url, response.status, response.headers)
                    yield response
                except RavennaError as error:
                    error.request_id = response.headers.get("x-request-id", "")
                    raise
        except urllib3.exceptions.ConnectTimeoutError as error:
            cause = getattr(error.__cause__, "strerror", None) or error.__cause__ or error
            was_refused = isinstance(error, urllib3.exceptions.NewConnectionError)
            raise wire.not_connected(self.url, cause, may_pass=was_refused) from None
        except (urllib3.exceptions.HTTPError, struct.error) as error:
            if _is_failed_handshake(error):
                raise wire.not_connected(self.url, error, may_pass=False) from None
            raise wire.broken_off(self.url, error) from None
        except wire.DECODING_ERRORS:
            raise wire.not_understood(self.url) from None


def close_unless_running(stream: Generator[M, None, None]) -> None:
    """Close a stream, unless another thread is waiting for its next message."""
    with suppress(ValueError):
        stream.close()


def _is_failed_handshake(error: Exception) -> bool:
    """Tell whether TLS surely failed before the request was sent. It can also fail afterwards."""
    cause = error.args[0] if error.args else None
    is_plain_http = getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER"
    return is_plain_http or isinstance(cause, ssl.SSLCertVerificationError)
