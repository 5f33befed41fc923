"""The HTTP server: what it takes as a request, and how it frames an answer."""

import asyncio
import socket
from email.utils import parsedate_to_datetime

import pytest

from ravenna.units import KIB, MIB
from tests.support.http_site import CHUNKED, CLOSE, head, post, split


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"nonsense\r\n\r\n", 400, b"not valid HTTP"),
        (b"GET /hello HTTP/1.1\nHost: test\n\n", 400, b"not valid HTTP"),
        (b"GET /hello HTTP/1.1\r\n\r\n", 400, b"no host"),
        (b"GET /hello\r\n\r\n", 505, b"HTTP/0.9"),
        (head(version=b"2.0"), 505, b"HTTP/2.0"),
        (head(b"/\x01"), 400, b"percent-encode"),
        (head(method="GÉT".encode()), 400, b"not valid HTTP"),
        (head(b"*", method=b"OPTIONS"), 400, b"must be a path"),
        (head(b"/hello", method=b"CONNECT"), 501, b"not a proxy"),
        (head(headers=b"HOST: other\r\n"), 400, b"more than one host"),
        (head(headers=b"A: b\r\n c\r\n"), 400, b"not valid HTTP"),
        (head(headers=b"A: b\r\n" * 100), 431, b"100 headers"),
        (head(headers=b"A: %s\r\n" % (b"b" * 100 * KIB)), 431, b"64 KiB"),
        (head(b"/" + b"a" * 100 * KIB), 431, b"64 KiB"),
        (b"\r\n" * 50 * KIB, 431, b"64 KiB"),
        (post(b"/echo", 1, b"Content-Length: 2\r\n"), 400, b"not valid HTTP"),
        (post(b"/echo", 1, CHUNKED), 400, b"not valid HTTP"),
        (head(b"/echo", b"Transfer-Encoding: gzip, chunked\r\n"), 501, b"use chunked"),
        (head(b"/echo", b"Transfer-Encoding: gzip\r\n"), 501, b"use chunked"),
        (head(b"/echo", b"Transfer-Encoding: gzip\r\n" + CHUNKED), 400, b"more than one"),
        (head(b"/echo", CHUNKED, version=b"1.0"), 400, b"no transfer encodings"),
        (head(b"/echo", CHUNKED) + b"1\r\na\r\nzz\r\n", 400, b"not valid HTTP"),
        (head(b"/echo", CHUNKED) + b"1;" + b"a" * 100 * KIB, 431, b"64 KiB"),
        (head(b"/echo", CHUNKED) + b"0\r\nA: " + b"b" * 100 * KIB, 431, b"64 KiB"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_input_gets_its_cause_and_ends_the_connection(ask, data, status, cause):
    found, headers, text = split(ask(data))
    assert (found, headers["connection"]) == (status, "close")
    assert cause in text and len(text) == int(headers["content-length"])


@pytest.mark.parametrize(
    "data",
    [
        head(b"http://test/hello?x", CLOSE),
        head(b"/hello?x", b"A: %s\r\n%s" % (b"b" * 63 * KIB, CLOSE)),
        b"GET /hello?x HTTP/1.1\r\nEmpty:\r\nhOsT: test\r\n" + CLOSE + b"\r\n",
        b"GET /hello?x HTTP/1.0\r\n\r\n",
        head(b"/hello?x", CLOSE) + head(),
    ],
    ids=["whole URL", "long header", "empty header", "HTTP/1.0", "more after the last"],
)
def test_unusual_requests_are_answered(ask, data):
    status, headers, text = split(ask(data))
    assert (status, text) == (200, b"hellox")
    assert parsedate_to_datetime(headers["date"]).year >= 2025


def test_a_request_may_arrive_byte_by_byte_and_its_trailers_are_not_headers(serve):
    async def scenario(site):
        reader, writer = await site.send()
        for byte in head(b"/echo", CHUNKED + CLOSE) + b"2;a=b\r\nab\r\n1\r\nc\r\n0\r\nX-Late: 1\r\n\r\n":
            writer.write(bytes([byte]))
            for _ in range(3):
                await asyncio.sleep(0)
        assert split(await reader.read())[2] == b"abc"

    serve(scenario)


def test_pipelined_requests_are_answered_in_order_up_to_a_bad_one(ask):
    requests = [post(b"/hello?%d;" % number, 300) + bytes(300) for number in range(2000)]
    *answers, last = ask(b"".join(requests) + b"nonsense\r\n").split(b"HTTP/1.1 ")[1:]
    assert [answer.rpartition(b"hello")[2] for answer in answers] == [b"%d;" % n for n in range(2000)]
    assert last.startswith(b"400")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_ignored_and_its_body_is_not_a_request(ask, chunked):
    inner = head(b"/hello?smuggled")
    offer = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    if chunked:
        first = head(b"/echo", offer + CHUNKED, b"POST") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(inner), inner)
    else:
        first = post(b"/echo", len(inner), offer) + inner
    rest = split(ask(first + head(headers=CLOSE)))[2]
    assert rest.startswith(inner) and split(rest.removeprefix(inner))[2] == b"hello"


def test_head_and_304_have_no_body(ask):
    data = head(method=b"HEAD") + head(b"/stream", method=b"HEAD") + head(b"/unchanged", CLOSE)
    _, headers, rest = split(ask(data))
    assert headers["content-length"] == "5"
    status, headers, rest = split(rest)
    assert (status, list(headers)) == (200, ["date"])
    status, headers, rest = split(rest)
    assert (status, list(headers), rest) == (304, ["date", "connection"], b"")


def test_a_stream_is_chunked_but_for_http_1_0(ask):
    assert split(ask(head(b"/stream", CLOSE)))[2] == b"3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n"
    keep = b"Connection: keep-alive\r\n"
    _, headers, rest = split(ask(head(b"/hello", keep, version=b"1.0") + head(b"/s", keep, version=b"1.0")))
    assert headers["connection"] == "keep-alive"
    assert split(rest.removeprefix(b"hello"))[2] == b"onetwo"


def test_a_stream_that_is_cut_short_does_not_look_whole(ask):
    assert split(ask(head(b"/broken")))[2] == b"3\r\none\r\n"
    assert split(ask(head(b"/broken?sized")))[2] == b"one"
    with pytest.raises(ConnectionResetError):
        ask(head(b"/broken", version=b"1.0"))


def test_a_body_is_invited_only_when_the_handler_reads_it(serve):
    async def scenario(site):
        expect = b"Expect: 100-continue\r\n"
        status, headers, _ = split(await site.ask(post(b"/hello", 3, expect)))
        assert (status, headers["connection"]) == (200, "close")
        reader, writer = await site.send(post(b"/echo", 3, expect + CLOSE))
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"abc")
        assert split(await reader.read())[2] == b"abc"

    serve(scenario)


def test_an_early_answer_reaches_a_client_that_sends_all_before_it_reads(serve):
    def client(address):
        with socket.create_connection(address) as connection:
            connection.sendall(post(b"/hello", 32 * MIB) + bytes(32 * MIB))
            return connection.makefile("rb").read()

    async def scenario(site):
        assert split(await asyncio.to_thread(client, site.address))[2] == b"hello"

    serve(scenario)
