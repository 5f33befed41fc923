"""Work out the URL by which a client reached this server, from the headers that proxies add. Pure."""

import re
from collections.abc import Mapping

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PORT = re.compile(r"[1-9][0-9]{0,4}")
_PORT_MAX = 65535
_FINAL_PORT = re.compile(r":[0-9]+\Z")  # An IPv6 address is in brackets, so its end does not match.
# A parameter of the Forwarded header (RFC 7239), and what follows it. Proxies often leave out the quotes.
_PARAMETER = re.compile(r'[ \t]*(\w+)=(?:"([^"]*)"|([^;," \t]*))[ \t]*([;,]|\Z)')


def base_url(headers: Mapping[bytes, bytes], own_scheme: str) -> str:
    """Return the server's URL as the client knows it, with no final slash.

    An X-Forwarded- header counts before the same thing in `Forwarded`. A port in a forwarded host counts
    before X-Forwarded-Port, which is often just the port that the proxy listens on.
    """

    def first(name: bytes) -> str:
        # Each proxy adds a value, and the first is from the one nearest to the client.
        return headers.get(name, b"").decode("latin-1").partition(",")[0].strip()

    if not any(b"forwarded" in name for name in headers):  # With no proxy, the rest is wasted work.
        return f"{own_scheme}://{first(b'host')}/".rstrip("/")

    standard = _first_element(headers.get(b"forwarded", b"").decode("latin-1"))
    schemes = (
        first(b"x-forwarded-proto"),
        standard.get("proto", ""),
        first(b"x-forwarded-scheme"),
        "https" if first(b"x-forwarded-ssl").lower() == "on" else "",
    )
    scheme = next((each for each in map(str.lower, schemes) if each in _DEFAULT_PORTS), own_scheme)

    forwarded_host = first(b"x-forwarded-host") or standard.get("host", "")
    host = forwarded_host or first(b"host")
    port = first(b"x-forwarded-port")
    if _PORT.fullmatch(port) and int(port) <= _PORT_MAX and not _FINAL_PORT.search(forwarded_host):
        host = _FINAL_PORT.sub("", host)
        # A proxy that is itself behind the end of TLS reports https with port 80, where no TLS is served.
        if int(port) not in (_DEFAULT_PORTS[scheme], _DEFAULT_PORTS["http"]):
            host += f":{port}"

    prefix = first(b"x-forwarded-prefix").strip("/")
    return f"{scheme}://{host}/{prefix}".rstrip("/")


def _first_element(header: str) -> dict[str, str]:
    """The parameters that the first proxy put in a Forwarded header, by their names in lower case."""
    parameters = {}
    position = 0
    while match := _PARAMETER.match(header, position):
        name, quoted, plain, separator = match.groups("")
        parameters[name.lower()] = quoted or plain
        if separator != ";":
            break
        position = match.end()
    return parameters
