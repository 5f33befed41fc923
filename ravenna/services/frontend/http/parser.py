"""Turn the bytes of a connection into requests. No I/O.

httptools finds the syntax errors, but bounds nothing and accepts some requests that HTTP/1.1 forbids.
This module adds the bounds and the missing checks. httptools also cannot pause: it runs through all
that it is fed, so the caller bounds memory by feeding it small slices.
"""

import re
from collections import deque

import httptools
from msgspec import Struct, field

from ravenna.errors import InvalidArgument, show
from ravenna.limits import Limits
from ravenna.units import size_text

_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?#]+)/?(.*)", re.IGNORECASE)
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
# If one of these came twice, a proxy in front might go by the other one.
_SINGLE_HEADERS = (b"host", b"transfer-encoding")


class BadRequest(InvalidArgument):
    """Input that is not acceptable HTTP. Nothing after it on the connection can be trusted."""

    def __init__(self, message: str, http_status: int = 400) -> None:
        super().__init__(message)
        self.http_status = http_status


class Request(Struct, eq=False):
    """A request's head, and the part of its body that has arrived and has not been read."""

    method: str
    target: bytes
    headers: dict[bytes, bytes]  # Names are in lower case. Of a repeated header, the last counts.
    is_http_1_0: bool
    keep_alive: bool
    pieces: list[bytes] = field(default_factory=list)
    complete: bool = False  # whether the end of the body has arrived

    def __repr__(self) -> str:
        return f"<{self.method} request>"  # Its target or its headers may hold a token.


class RequestParser:
    """Feed it bytes, and take from `requests`. The `on_` methods are the callbacks of httptools."""

    def __init__(self, limits: Limits) -> None:
        self.requests: deque[Request] = deque()  # Each is added as soon as its head is whole.
        self.error: BadRequest | None = None  # what follows the last of the requests
        self.unread_body_bytes = 0  # Whoever takes a request's pieces subtracts them.
        self._limits = limits
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._header_count = 0
        self._receiving: Request | None = None  # the request whose body is arriving
        self._head_without_upgrade = b""
        self._in_request_line = False  # whether the last input ended inside one
        # httptools buffers a header, a chunk's size line or a trailer unseen until it ends. So we count
        # what was fed since the last head or piece of a body, which is exact to within a slice.
        self._framing_bytes = 0

    def feed(self, data: bytes) -> None:
        """Parse more input, adding to `requests` or setting `error`. Do not call it once `error` is set."""
        self._framing_bytes += len(data)
        # This input continues a request line, or begins a new request.
        if self._in_request_line or not (self._receiving or self._target):
            self._in_request_line = b"\n" not in data
            if not data.isascii():
                data = _escape_first_line(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # We switch to no other protocol, but httptools has skipped the body, and would take
                # it for the next request. So a new parser reads the same request with no such offer.
                self._parser = httptools.HttpRequestParser(self)
                end_of_head = upgrade.args[0]
                data = self._head_without_upgrade + data[end_of_head:]
            except httptools.HttpParserCallbackError as error:  # It wraps what an `on_` method raised.
                if not isinstance(error.__context__, BadRequest):
                    raise
                self.error = error.__context__
                return
            except httptools.HttpParserInvalidURLError as error:
                self.error = BadRequest(f"the request's URL is not valid: {error}; percent-encode it")
                return
            except httptools.HttpParserError as error:
                self.error = BadRequest(f"the request is not valid HTTP/1.1: {error}")
                return
        if self._framing_bytes > self._limits.http.request_head_bytes_max:
            limit = size_text(self._limits.http.request_head_bytes_max)
            self.error = BadRequest(f"the request's headers are over the limit of {limit}", 431)

    def close(self) -> None:
        """Break the cycle with httptools, so that the memory is freed without the garbage collector."""
        del self._parser

    def on_url(self, piece: bytes) -> None:
        """Collect the request's target, which may come in pieces."""
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        """Collect one header. Trailers arrive here too."""
        name = name.lower()
        if name in self._headers and name in _SINGLE_HEADERS:
            raise BadRequest(f"the request has more than one {name.decode()} header")
        self._headers[name] = value.rstrip()
        self._header_count += 1
        if self._header_count > self._limits.http.request_headers_max:
            limit = self._limits.http.request_headers_max
            raise BadRequest(f"the request has over the limit of {limit} headers", 431)

    def on_headers_complete(self) -> None:
        """Check the head, and add the request to `requests`."""
        parser = self._parser
        version = parser.get_http_version()
        headers = self._headers
        # httptools can say these things only during the callback, since it runs on into the next request.
        request = Request(
            parser.get_method().decode(), self._target, headers, version == "1.0", parser.should_keep_alive()
        )
        self._target = b""
        self._headers = {}  # Trailers go here, and so never reach the request.
        self._framing_bytes = 0

        if version != "1.1" and version != "1.0":
            raise BadRequest(f"HTTP/{version} is not supported: use HTTP/1.1", 505)
        if b"host" not in headers and version == "1.1":
            raise BadRequest("the request has no host header")
        if b"transfer-encoding" in headers:
            _check_transfer_encoding(request)
        if request.target[:1] != b"/":
            _make_target_relative(request)
        if b"//" in request.target:
            request.target = _merge_slashes(request.target)
        if parser.should_upgrade():  # `feed` will parse the request again.
            self._head_without_upgrade = _without_upgrade(request, version)
        else:
            self._receiving = request
            self.requests.append(request)

    def on_body(self, piece: bytes) -> None:
        """Add a piece to the body of the request that is arriving."""
        assert self._receiving
        self._receiving.pieces.append(piece)
        self.unread_body_bytes += len(piece)
        self._framing_bytes = 0

    def on_message_complete(self) -> None:
        """Mark the request as complete, and drop any trailers."""
        if self._receiving:
            self._receiving.complete = True
            self._receiving = None
        self._headers.clear()
        self._header_count = 0
        self._framing_bytes = 0


def _escape_first_line(data: bytes) -> bytes:
    """Percent-encode what is not ASCII in a request line. curl sends such bytes, and httptools refuses them.

    A request that is pipelined behind another is not reached, since httptools does not say where it starts.
    """
    line, newline, rest = data.partition(b"\n")
    if line.isascii():
        return data
    return _NOT_ASCII.sub(lambda byte: b"%%%02X" % ord(byte[0]), line) + newline + rest


def _check_transfer_encoding(request: Request) -> None:
    if request.is_http_1_0:
        raise BadRequest("HTTP/1.0 has no transfer encodings")
    encoding = request.headers[b"transfer-encoding"]
    if encoding.lower() != b"chunked":
        raise BadRequest(f"the transfer encoding '{show(encoding)}' is not supported: use chunked", 501)


def _make_target_relative(request: Request) -> None:
    """Reduce a whole URL, as a client would send to a proxy, to a path. Its host overrides the header."""
    url = _ABSOLUTE_TARGET.fullmatch(request.target)
    if not url:
        raise BadRequest("the request's target must be a path or an HTTP URL")
    authority, path = url.groups()
    _, _, host = authority.rpartition(b"@")  # Any user name and password are dropped.
    request.headers[b"host"] = host
    request.target = b"/" + path


def _merge_slashes(target: bytes) -> bytes:
    """Reduce each run of slashes in a target's path to one. They come from joining a base URL to a path."""
    path, mark, query = target.partition(b"?")
    return re.sub(rb"//+", b"/", path) + mark + query


def _without_upgrade(request: Request, version: str) -> bytes:
    """Encode the request's head again, less its offer to switch protocols."""
    if request.method == "CONNECT":  # To httptools it is an upgrade whatever its headers say.
        raise BadRequest("this server is not a proxy", 501)
    headers = {**request.headers, b"connection": b"keep-alive" if request.keep_alive else b"close"}
    headers.pop(b"upgrade", None)
    start_line = b"%s %s HTTP/%s\r\n" % (request.method.encode(), request.target, version.encode())
    return start_line + b"".join(b"%s: %s\r\n" % header for header in headers.items()) + b"\r\n"
