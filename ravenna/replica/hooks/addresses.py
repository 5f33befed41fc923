"""Which URLs a webhook may have, which addresses it may connect to, and how its URL is shown. Pure."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from ravenna.errors import InvalidArgument

REFUSED = "its address is link-local, multicast or a cloud's metadata service, where no hook may go"

_URL_LENGTH_MAX = 2048
# The metadata services that are not at link-local addresses.
_METADATA = [
    ip_network("100.100.100.200/32"),  # Alibaba
    ip_network("168.63.129.16/32"),  # Azure
    ip_network("192.0.0.192/32"),  # Oracle
    ip_network("fd00:ec2::/32"),  # AWS
    ip_network("fd20:ce::254/128"),  # Google
    ip_network("fd00:c1::a9fe:a9fe/128"),  # Oracle
]
# An address in these stands for the IPv4 address in its last 32 bits: mapped, compatible, and NAT64.
_WRAPPING_IPV4 = [ip_network(text) for text in ("::ffff:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48")]
# Some services put a hook's key in its path.
_LONG_PATH_SEGMENT = re.compile(r"[^/]{16,}")


def is_refused(address: str) -> bool:
    """Whether a hook may not connect to an IP address. Raises `ValueError` if the text is not one.

    Loopback and private addresses are allowed, since that is where CI servers are.
    """
    parsed = ip_address(address.partition("%")[0])
    meanings = [parsed]
    if isinstance(parsed, IPv6Address):
        if any(parsed in network for network in _WRAPPING_IPV4):
            meanings.append(IPv4Address(parsed.packed[-4:]))
        if parsed.sixtofour:
            meanings.append(parsed.sixtofour)
    return any(
        one.is_link_local or one.is_multicast or any(one in network for network in _METADATA)
        for one in meanings
    )


def check_url(text: str) -> None:
    """Raise `InvalidArgument` unless a hook may have this URL. No error repeats it, as it may hold a secret.

    A host name passes. What it resolves to is checked at each connection.
    """
    malformed = InvalidArgument(
        f"a hook's URL must look like https://HOST/PATH, in at most {_URL_LENGTH_MAX} characters"
    )
    if len(text) > _URL_LENGTH_MAX or " " in text or not text.isprintable():
        raise malformed
    try:
        url = URL(text)
        host = url.host
    except ValueError:
        raise malformed from None
    if url.scheme not in ("http", "https") or not host:
        raise malformed
    try:
        refused = is_refused(host)
    except ValueError:
        return
    if refused:
        raise InvalidArgument(f"the hook's URL is refused: {REFUSED}")


def redacted(text: str) -> str:
    """Return a hook's URL without what may be a credential: its login, query, and long parts of its path."""
    url = URL(text)
    path = _LONG_PATH_SEGMENT.sub("***", url.raw_path)
    query = "?***" if url.raw_query_string else ""
    return f"{url.origin()}{path}{query}"
