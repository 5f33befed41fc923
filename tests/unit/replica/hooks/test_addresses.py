"""Where a hook may go, and what is shown of its URL."""

import pytest

from ravenna.errors import InvalidArgument
from ravenna.limits import HookLimits
from ravenna.replica.hooks.addresses import check_url, is_refused, redacted
from ravenna.replica.hooks.sender import backoff_seconds

REFUSED = """169.254.169.254 169.254.0.1 ::ffff:169.254.169.254 ::ffff:a9fe:a9fe ::169.254.169.254
64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 fe80::1 fe80::1%eth0 fd00:ec2::254 100.100.100.200 168.63.129.16
::ffff:100.100.100.200 224.0.0.1 ff02::1"""
ALLOWED = "127.0.0.1 ::1 ::ffff:127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 fd12::1 100.64.0.1 203.0.113.7"


def test_link_local_and_metadata_addresses_are_refused_and_private_ones_are_not():
    assert [address for address in REFUSED.split() if not is_refused(address)] == []
    assert [address for address in ALLOWED.split() if is_refused(address)] == []


@pytest.mark.parametrize(
    "url",
    [
        "",
        "ci/hush",
        "ftp://u:hush@ci/",
        "http:///hush",
        "http://u:hush@ci:port/",
        "http://ci/hush\r\nX: y",
        "http://ci/hush" + "x" * 2048,
        "http://u:hush@169.254.169.254/",
        "http://[::ffff:169.254.169.254]/hush",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidArgument) as refusal:
        check_url(url)
    assert "hush" not in str(refusal.value)


def test_a_url_is_shown_without_credentials():
    assert redacted("https://u:hush@ci:8443/change_hook/github?key=hush#hush") == (
        "https://ci:8443/change_hook/github?***"
    )
    assert redacted("https://ci/deliver/0123456789abcdef0123") == "https://ci/deliver/***"


def test_the_pause_doubles_up_to_its_bound():
    pauses = [backoff_seconds(failures, HookLimits()) for failures in (1, 2, 3, 8, 10**6)]
    assert pauses == [0.5, 1, 2, 60, 60]
