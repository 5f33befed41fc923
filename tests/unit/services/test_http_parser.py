"""The HTTP parser, with no connection."""

import pytest

from ravenna.limits import Limits
from ravenna.services.frontend.http.parser import RequestParser
from ravenna.units import KIB
from tests.support.http_site import post


@pytest.mark.parametrize("slice_bytes", [1, 7, KIB])
def test_raw_utf_8_is_percent_encoded_in_a_target_and_nowhere_else(slice_bytes):
    text = "é".encode()
    data = post(b"/%s?q=%s" % (text, text), len(text), b"A: %s\r\n" % text) + text
    parser = RequestParser(Limits())
    for _ in range(2):
        for start in range(0, len(data), slice_bytes):
            parser.feed(data[start : start + slice_bytes])
        request = parser.requests.popleft()
        assert request.target == b"/%C3%A9?q=%C3%A9"
        assert request.headers[b"a"] == b"".join(request.pieces) == text
