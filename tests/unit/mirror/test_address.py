"""The address of a mirror's upstream."""

import pytest

from ravenna.errors import InvalidArgument
from ravenna.mirror.address import Address


def test_an_upstream_has_one_key_and_shows_no_secret():
    urls = [
        "https://u:pass@word@Host.example/o/r.git",
        "git@host.example:o/r",
        "ssh://git@host.example:22/o/r/",
    ]
    urls += ["https://password@host.example/o/r", " https://host.example/o/r?token=password\n"]
    addresses = [Address.parse(url) for url in urls]
    assert len({address.key for address in addresses}) == 1
    others = ["http://h:1/r", "http://h:2/r", "/a/r", "/a/r.git", "alice@h:r", "bob@h:r", "git@h:r"]
    assert len({Address.parse(url).key for url in others}) == len(others)
    for address in (*addresses, Address.parse("me:password@host.example::module")):
        assert "word" not in repr(address) + address.scrub(f"at {address.url}")
    mistyped = ["https://u:pass/word@h/r", "https://u:12/word@h/r", "https://a/word@h", "https:/u:word@h/r"]
    for text in "", "--upload-pack=x", "a\nb", "u:word@h/r", *mistyped:
        with pytest.raises(InvalidArgument):
            Address.parse(text)
