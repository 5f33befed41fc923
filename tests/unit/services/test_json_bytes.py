"""How the JSON API tells base64 from text."""

import base64
import random

import pytest

from ravenna.services.frontend.json_bytes import standard_base64


@pytest.mark.parametrize(
    "text",
    [
        *("import os\n", "hello", "hello world", "hi", "foo", "done\n", "TODO\n", "1234\n", "\n", "é"),
        *("some\nword\n", "src/main\n", "0123456789abcdef" * 4 + "\n", "YQ==YQ==", "YQ=", "YR==", "a+b_"),
    ],
)
def test_text_is_not_taken_for_base64(text):
    assert standard_base64(text) is None


def test_what_encoders_write_is_taken():
    rng = random.Random(1)
    for size in [*range(10), *range(40, 130)]:
        data = rng.randbytes(size)
        standard = base64.b64encode(data).decode()
        spellings = [standard]
        if size >= 40:
            wrapped = base64.encodebytes(data).decode()
            url_safe = base64.urlsafe_b64encode(data).decode()
            spellings += [wrapped, wrapped.strip(), wrapped.replace("\n", "\r\n"), url_safe.rstrip("=")]
        assert {standard_base64(spelling) for spelling in spellings} == {standard}
    assert [standard_base64(text) for text in ("YWJj\n", "YQ", "__4")] == ["YWJj", "YQ==", "//4="]
