"""The URL that a client used, from the headers of proxies."""

import pytest

from ravenna.services.frontend.http.forwarded import base_url


@pytest.mark.parametrize(
    ("headers", "url"),
    [
        ("", "http://inner:8420"),
        ("x-forwarded-port: 8080", "http://inner:8080"),
        ("host: a | x-forwarded-proto: HTTPS | x-forwarded-port: 8443, 80", "https://a:8443"),
        ("host: a | x-forwarded-proto: https | x-forwarded-port: 443", "https://a"),
        ("host: a | x-forwarded-proto: https | x-forwarded-port: 80", "https://a"),
        ("host: a | x-forwarded-port: 443", "http://a:443"),
        ("host: [::1] | x-forwarded-port: 81", "http://[::1]:81"),
        ("host: [::1]:8420 | x-forwarded-port: 80", "http://[::1]"),
        ("x-forwarded-host: a, b | x-forwarded-port: 81 | x-forwarded-prefix: /git/", "http://a:81/git"),
        ("x-forwarded-host: a:30080 | x-forwarded-port: 80", "http://a:30080"),
        ("x-forwarded-port: 65536", "http://inner:8420"),
        ("x-forwarded-port: 1@b | x-forwarded-proto: file", "http://inner:8420"),
        ("x-forwarded-ssl: on", "https://inner:8420"),
        ("x-forwarded-scheme: https", "https://inner:8420"),
        ('forwarded: for="[::1]:5";Proto=https; host="a:8443", host=b', "https://a:8443"),
        ('forwarded: for="x,y";host=a:81', "http://a:81"),
        ("forwarded: for=x, host=b;proto=https", "http://inner:8420"),
        ("forwarded: host=a;proto=https | x-forwarded-host: b | x-forwarded-port: 81", "https://b:81"),
        ('forwarded: ;="', "http://inner:8420"),
    ],
)
def test_the_base_url(headers, url):
    given = dict(line.encode().split(b": ", 1) for line in headers.split(" | ") if line)
    assert base_url({b"host": b"inner:8420"} | given, "http") == url
