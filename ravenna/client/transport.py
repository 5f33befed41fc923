"""Call a server's methods over HTTP, in the Connect protocol.

A plain call is a POST of one protobuf message. In a streaming call, each message comes in an envelope, and
the last envelope holds JSON that says whether the call failed.
"""

import json
import struct
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import TypeVar

import urllib3
from google.protobuf.message import DecodeError, Message

from ravenna import errors, urls
from ravenna.errors import InvalidArgument, LimitExceeded, OutcomeUnknown, Unavailable

M = TypeVar("M", bound=Message)

# The server closes a connection that is idle for 30 s. A request that met that would have an unknown outcome.
_REUSE_SECONDS_MAX = 20
_CONNECT_SECONDS = 10
_CONNECTIONS_KEPT = 32
_UNARY_CONTENT_TYPE = "application/proto"
_STREAMING_CONTENT_TYPE = "application/connect+proto"
_ENVELOPE = struct.Struct(">BI")  # flags, which only the last has, and the length of what follows


class Transport:
    """A pool of connections to one server, which sends one token with every request. It never retries."""

    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        self.url = urls.parse_url(url).text
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("the token holds characters that no token has")
        self._last_request_seconds = time.monotonic()
        self._pool = urllib3.PoolManager(
            headers={"authorization": f"Bearer {token}"},
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout_seconds),
            retries=False,
            maxsize=_CONNECTIONS_KEPT,
        )

    def close(self) -> None:
        """Close the connections in the pool."""
        self._pool.clear()

    def call(self, method: str, request: Message, response_type: type[M]) -> M:
        """Call a method, such as "Tokens/WhoAmI", and return its response, or raise the server's error.

        The repository names in `request` are normalized in place.
        """
        urls.normalize_names(request, [self.url])
        with self._posting(method, _UNARY_CONTENT_TYPE, request.SerializeToString()) as response:
            return response_type.FromString(response.read())

    def stream(self, method: str, request: Message, response_type: type[M]) -> Generator[M, None, None]:
        """Like `call`, for a method that responds with a stream. Nothing is sent until it is iterated."""
        urls.normalize_names(request, [self.url])
        data = request.SerializeToString()
        with self._posting(method, _STREAMING_CONTENT_TYPE, _ENVELOPE.pack(0, len(data)) + data) as response:
            while True:
                flags, length = _ENVELOPE.unpack(response.read(_ENVELOPE.size))
                data = response.read(length) if length else b""
                if flags:
                    break
                yield response_type.FromString(data)
            response.read()  # A response that has been read to its end leaves its connection fit for reuse.
            failure = json.loads(data).get("error")
            if failure:
                raise errors.from_code(failure["code"], failure["message"])

    @contextmanager
    def _posting(self, method: str, content_type: str, body: bytes) -> Iterator[urllib3.BaseHTTPResponse]:
        with self.request("POST", f"/ravenna.v1.{method}", {"content-type": content_type}, body) as response:
            if response.status != 200 or response.headers.get("content-type") != content_type:
                failure = json.loads(response.read())
                raise errors.from_code(failure["code"], failure["message"], _retry_seconds(response))
            yield response

    @contextmanager
    def request(
        self, verb: str, path: str, headers: Mapping[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send any HTTP request, and provide its response for reading within the block.

        Raises `Unavailable` if the server cannot be reached, and `OutcomeUnknown` if the response breaks off
        or the block fails to decode it. A `RavennaError` from the block is given the request's id.
        """
        if time.monotonic() - self._last_request_seconds > _REUSE_SECONDS_MAX:
            self._pool.clear()
        self._last_request_seconds = time.monotonic()
        url = self.url + path
        headers = {**self._pool.headers, **headers}
        try:
            with closing(
                self._pool.request(verb, url, body=body, headers=headers, preload_content=False)
            ) as response:
                try:
                    self._check_for_proxy_error(response)
                    yield response
                except errors.RavennaError as error:
                    error.request_id = response.headers.get("x-request-id", "")
                    raise
        except (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.SSLError) as error:
            cause = getattr(error.__cause__, "strerror", None) or error.__cause__ or error
            raise Unavailable(f"cannot reach the server at {self.url}: {cause}") from None
        except (urllib3.exceptions.HTTPError, struct.error) as error:
            raise OutcomeUnknown(f"the server at {self.url} did not finish its answer: {error}") from None
        except (DecodeError, ValueError, LookupError, TypeError):
            raise OutcomeUnknown(f"{self.url} answered, but not as Ravenna does") from None

    def _check_for_proxy_error(self, response: urllib3.BaseHTTPResponse) -> None:
        """Raise if the response is a proxy's page of error. Each of Ravenna's own errors has a request id."""
        if "x-request-id" in response.headers:
            return
        if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise LimitExceeded(
                f"a proxy at {self.url} refuses a request of this size; in nginx, raise client_max_body_size"
            )
        if response.status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT):
            raise OutcomeUnknown(f"a proxy at {self.url} got no answer from the server ({response.status})")


def _retry_seconds(response: urllib3.BaseHTTPResponse) -> int:
    """The wait that a response asks for, or zero."""
    text = response.headers.get("retry-after", "")
    return int(text) if text.isdecimal() else 0
