"""Respond to a GET or a HEAD of a file, with conditions and ranges as RFC 9110 gives them."""

from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import NamedTuple

from werkzeug import http

from ravenna.replica.interface import Reply
from ravenna.services.frontend.http import Exchange, Headers


class Validators(NamedTuple):
    """What a client can compare to tell whether its copy is current: an ETag, and maybe a date."""

    etag: str
    modified_seconds: int | None = None
    weak: bool = False  # whether equal tags may stand for other bytes

    @property
    def modified(self) -> datetime | None:
        """The time of the last change, if it is known."""
        return None if self.modified_seconds is None else datetime.fromtimestamp(self.modified_seconds, UTC)

    @property
    def headers(self) -> Headers:
        """The ETag and Last-Modified headers."""
        headers = [(b"etag", http.quote_etag(self.etag, self.weak).encode())]
        if self.modified:
            headers.append((b"last-modified", http.http_date(self.modified).encode()))
        return headers


def _parse_date(text: str) -> datetime | None:
    try:
        return http.parse_date(text)
    except OverflowError:
        return None


def unmet_condition(exchange: Exchange, validators: Validators) -> int | None:
    """Return 412 or 304 if the request's conditions rule out the usual response, and otherwise None."""
    # In each of the two pairs of headers, the one with ETags overrides the one with a date.
    modified = validators.modified
    if_match = exchange.header(b"if-match")
    if if_match:
        if not http.parse_etags(if_match).contains(validators.etag):
            return 412
    elif modified:
        unmodified_since = _parse_date(exchange.header(b"if-unmodified-since"))
        if unmodified_since and modified > unmodified_since:
            return 412

    if_none_match = exchange.header(b"if-none-match")
    if if_none_match:
        if http.parse_etags(if_none_match).contains_weak(validators.etag):
            return 304
    # Only the very date counts: an upstream may replace a file by an older one.
    elif modified and modified == _parse_date(exchange.header(b"if-modified-since")):
        return 304
    return None


def wanted_range(exchange: Exchange, validators: Validators, size_bytes: int) -> range | None:
    """Return the byte offsets that the request asks for, which are none if they are past the end.

    None means the whole file, which is also what a request for several ranges gets.
    """
    asked = http.parse_range_header(exchange.header(b"range"))
    if not asked or asked.units != "bytes" or len(asked.ranges) > 1 or exchange.method != "GET":
        return None
    if_range = exchange.header(b"if-range")
    if if_range and not _is_same_file(if_range, validators):
        return None
    start, stop = asked.ranges[0]  # As in a slice, a negative start counts from the end.
    return range(size_bytes)[start:stop]


def _is_same_file(if_range: str, validators: Validators) -> bool:
    """Whether an If-Range header, which is a date or an ETag, describes the file as it is."""
    date = _parse_date(if_range)
    if date:
        return date == validators.modified
    return if_range == http.quote_etag(validators.etag)


async def _confirm_size(read: Callable[[range], Reply]) -> None:
    """Make an empty read, which raises if the file's size is not the one that we believe.

    A response with no content still tells a client that it has the whole file, so its size must be true.
    """
    nothing = read(range(0))
    if not isinstance(nothing, bytes):
        async with aclosing(nothing):
            await anext(nothing, None)


async def respond_file(
    exchange: Exchange,
    headers: Headers,
    validators: Validators,
    size_bytes: int,
    read: Callable[[range], Reply],
) -> None:
    """Send a file, or the part of it that the request asks for, or the status of an unmet condition.

    `read` gives the bytes at some offsets. It must raise before it gives a wrong byte, and also if
    `size_bytes` is wrong.
    """
    headers = [*headers, *validators.headers, (b"accept-ranges", b"bytes")]
    status = unmet_condition(exchange, validators)
    if status:
        await exchange.respond(status, headers if status == 304 else [], b"")
        return
    wanted = wanted_range(exchange, validators, size_bytes)
    if exchange.method == "GET" and (not size_bytes or wanted == range(0)):
        await _confirm_size(read)
    if wanted is None:
        status = 200
        wanted = range(size_bytes)
    elif wanted:
        status = 206
        headers.append((b"content-range", b"bytes %d-%d/%d" % (wanted[0], wanted[-1], size_bytes)))
    else:
        whole = [(b"content-range", b"bytes */%d" % size_bytes)]
        await exchange.respond_text(416, "the range starts past the end of the file", whole)
        return
    headers.append((b"content-length", b"%d" % len(wanted)))
    content = read(wanted) if wanted and exchange.method == "GET" else b""
    await exchange.respond(status, headers, content)
