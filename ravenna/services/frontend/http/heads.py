"""Encode the heads of responses. No I/O."""

import time
from collections.abc import Sequence
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

# Give headers that never vary as a tuple: its encoding is then remembered.
Headers = Sequence[tuple[bytes, bytes]]

TEXT: Headers = ((b"content-type", b"text/plain; charset=utf-8"), (b"x-content-type-options", b"nosniff"))
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_STATUS_LINES = {
    status.value: b"HTTP/1.1 %d %s" % (status.value, status.phrase.encode()) for status in HTTPStatus
}


def encode_head(status: int, headers: Headers) -> tuple[bytes, int | None]:
    """Encode the status line and the headers, without the blank line that ends them.

    It also returns the content length, if the headers give one.
    """
    lines = [_STATUS_LINES[status]]
    length = None
    for name, value in headers:
        lines.append(name + b": " + value)
        if name == b"content-length":
            length = int(value)
    head = b"\r\n".join(lines) + b"\r\n"
    # A line break in a value would let whoever chose that value add headers of their own.
    if head.count(b"\n") != len(lines) or head.count(b"\r") != len(lines):
        raise ValueError("a response header holds a line break")
    return head, length


encode_constant_head = lru_cache(maxsize=64)(encode_head)


def date_line() -> bytes:
    """Return the Date header for this moment, as a whole line."""
    return b"date: %s\r\n" % formatdate(time.time(), usegmt=True).encode()
