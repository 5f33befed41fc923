"""Answer a GET or a HEAD of a file: conditions and ranges, as RFC 9110 gives them."""

from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import NamedTuple

from werkzeug import http

from ravenna.replica.interface import Reply
from ravenna.services.frontend.http import Exchange, Headers


class Validators(NamedTuple):
    etag: str
    modified_seconds: int | None = None
    weak: bool = False  # whether equal tags may stand for other bytes

    @property
    def modified(self) -> datetime | None:
        return None if self.modified_seconds is None else datetime.fromtimestamp(self.modified_seconds, UTC)

    @property
    def headers(self) -> Headers:
        dated = [(b"last-modified", http.http_date(self.modified).encode())] if self.modified else []
        return [(b"etag", http.quote_etag(self.etag, self.weak).encode()), *dated]


def _date(text: str) -> datetime | None:
    try:
        return http.parse_date(text)
    except OverflowError:
        return None


def unmet_condition(exchange: Exchange, validators: Validators) -> int | None:
    """The status, if the request's conditions rule out the usual answer."""
    header, etag, modified = exchange.header, validators.etag, validators.modified
    if tags := header(b"if-match"):
        if not http.parse_etags(tags).contains(etag):
            return 412
    elif modified and (date := _date(header(b"if-unmodified-since"))) and modified > date:
        return 412
    if tags := header(b"if-none-match"):
        return 304 if http.parse_etags(tags).contains_weak(etag) else None
    # Only the very date counts: an upstream may replace a file by an older one.
    return 304 if modified and modified == _date(header(b"if-modified-since")) else None


def wanted_range(exchange: Exchange, validators: Validators, size_bytes: int) -> range | None:
    """None for all of it, which is also the answer to several ranges. Empty if it is past the end."""
    asked = http.parse_range_header(exchange.header(b"range"))
    if not asked or asked.units != "bytes" or len(asked.ranges) > 1 or exchange.method != "GET":
        return None
    if condition := exchange.header(b"if-range"):
        date = _date(condition)
        if date != validators.modified if date else condition != http.quote_etag(validators.etag):
            return None
    return range(size_bytes)[slice(*asked.ranges[0])]


async def _confirm_size(read: Callable[[range], Reply]) -> None:
    """An answer with no content still tells a client that it has the whole file, so its size must be true."""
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
    """`read` must raise before it gives a wrong byte, and also if `size_bytes` is wrong."""
    headers = [*headers, *validators.headers, (b"accept-ranges", b"bytes")]
    if status := unmet_condition(exchange, validators):
        await exchange.respond(status, headers if status == 304 else [], b"")
        return
    wanted = wanted_range(exchange, validators, size_bytes)
    if exchange.method == "GET" and (not size_bytes or wanted == range(0)):
        await _confirm_size(read)
    if wanted is None:
        status, wanted = 200, range(size_bytes)
    elif wanted:
        status = 206
        headers.append((b"content-range", b"bytes %d-%d/%d" % (wanted[0], wanted[-1], size_bytes)))
    else:
        whole = [(b"content-range", b"bytes */%d" % size_bytes)]
        await exchange.respond_text(416, "the range starts past the end of the file", whole)
        return
    headers.append((b"content-length", b"%d" % len(wanted)))
    await exchange.respond(status, headers, read(wanted) if wanted and exchange.method == "GET" else b"")
