"""The HTTP server, on real sockets, with a handler that does what the path says."""

import asyncio
import os
import resource
import socket
import ssl
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime

import pytest
import trustme
import uvloop

from ravenna.errors import RavennaError, Unavailable
from ravenna.limits import KIB, MIB, Limits
from ravenna.services.http import HttpServer
from ravenna.services.http.parser import RequestParser
from ravenna.services.tls import Tls
from tests.support.server import run

CHUNKED = b"Transfer-Encoding: chunked\r\n"
CLOSE = b"Connection: close\r\n"


def head(target=b"/hello", headers=b"", method=b"GET", version=b"1.1"):
    return b"%s %s HTTP/%s\r\nHost: test\r\n%s\r\n" % (method, target, version, headers)


def post(target, length, headers=b""):
    return head(target, b"Content-Length: %d\r\n%s" % (length, headers), b"POST")


class Site:
    """A server, its handler and its clients. `/wait/X` does X once `proceed` is set."""

    def __init__(self, tls, limits):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.server = HttpServer(
            self.handle, self.answer_at_once, self.listener, tls, replace(Limits(), **limits)
        )
        self.waiting = asyncio.Event()
        self.proceed = asyncio.Event()
        self.outcomes = asyncio.Queue()  # of each request: None, or its error
        self.produced_bytes = 0
        self.writers = []

    def answer_at_once(self, request):
        return (b"HTTP/1.1 200 OK\r\n", b"at once") if request.target == b"/hello?soon" else None

    async def handle(self, exchange):
        if exchange.path.startswith(b"/wait/"):
            self.waiting.set()
            await self.proceed.wait()
        try:
            await self.answer(exchange, exchange.path.rpartition(b"/")[2])
            self.outcomes.put_nowait(None)
        except RavennaError as error:
            self.outcomes.put_nowait(error)
            if not exchange.status:
                await exchange.respond_text(error.http_status, str(error))

    async def answer(self, exchange, action):
        if action == b"echo":
            body = exchange.body()
            data = bytearray()
            while piece := await body.read():
                data += piece
            await exchange.respond(200, [], bytes(data) + exchange.headers.get(b"x-late", b""))
        elif action == b"unchanged":
            await exchange.respond(304, [], b"")
        elif action == b"large":
            await exchange.respond(200, [], bytes(32 * MIB))
        elif action == b"hello":
            await exchange.respond(200, [], b"hello" + exchange.query)
        else:
            headers = [(b"content-length", b"7")] if exchange.query == b"sized" else []
            await exchange.respond(200, headers, self.stream(action))

    async def stream(self, action):
        yield b"one"
        yield b""
        if action == b"broken":
            raise Unavailable("broken")
        if action == b"silent":
            await asyncio.Event().wait()
        while action == b"endless":
            self.produced_bytes += MIB
            yield bytes(MIB)
        yield b"two"

    async def send(self, data=b"", **options):
        reader, writer = await asyncio.open_connection(*self.address, **options)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer

    async def ask(self, data, **options):
        """All that the server sends until it closes the connection."""
        reader, _ = await self.send(data, **options)
        return await reader.read()


@pytest.fixture
def serve(caplog):
    """Runs a scenario against a new server, on the event loop that a node uses."""

    def run_scenario(scenario, tls=None, **limits):
        async def main():
            site = Site(tls, limits)
            async with asyncio.timeout(60):
                await scenario(site)
                for writer in site.writers:
                    writer.transport.abort()
                await site.server.close()

        uvloop.run(main())

    yield run_scenario
    assert not caplog.get_records("call")


@pytest.fixture
def ask(serve):
    def ask_once(data, **limits):
        answers = []

        async def scenario(site):
            answers.append(await site.ask(data))

        serve(scenario, **limits)
        return answers[0]

    return ask_once


@pytest.fixture
def contexts(tmp_path):
    """For a server, and for a client that trusts it."""
    authority = trustme.CA()
    pem = str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    client = ssl.create_default_context()
    authority.configure_trust(client)
    return Tls(pem, pem).for_http(), client


def split(answer):
    """The status, the headers and what follows them."""
    top, _, rest = answer.partition(b"\r\n\r\n")
    status_line, *lines = top.decode().split("\r\n")
    return int(status_line.split()[1]), dict(line.split(": ", 1) for line in lines), rest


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


@pytest.mark.parametrize("pipelined", [False, True], ids=["a body", "more requests"])
def test_input_that_is_not_used_yet_stays_with_the_client(serve, pipelined):
    body = head() * MIB

    async def scenario(site):
        start = head(b"/wait/hello") if pipelined else post(b"/wait/echo", len(body))
        reader, writer = await site.send(start + body)
        await site.waiting.wait()
        for _ in range(200):  # Each takes turns of the loop, in which the server could read on.
            await site.ask(head(headers=CLOSE))
        assert writer.transport.get_write_buffer_size() > len(body) // 2
        site.proceed.set()
        await reader.readuntil(b"\r\n\r\n")
        expected = b"hello" if pipelined else body
        assert await reader.readexactly(len(expected)) == expected

    serve(scenario)


@pytest.mark.parametrize("data", [b"", b"GET /hel", head()], ids=["silent", "half a head", "after a request"])
def test_an_idle_connection_is_closed(ask, data):
    assert ask(data, client_idle_seconds=0.2).count(b"hello") == data.count(b"hello")


@pytest.mark.parametrize("start", [head()[:-2] + b"A: ", post(b"/echo", MIB)], ids=["head", "body"])
def test_a_trickle_does_not_keep_a_connection(serve, start):
    async def scenario(site):
        reader, writer = await site.send(start)
        answer = asyncio.ensure_future(reader.read())
        while not (await asyncio.wait([answer], timeout=0.05))[0]:
            writer.write(b"a")
        with suppress(ConnectionError):
            assert (b"stalled" in answer.result()) == start.startswith(b"POST")

    serve(scenario, client_idle_seconds=0.3)


@pytest.mark.parametrize("target", [b"/endless", b"/large"])
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "TLS"])
def test_a_client_that_stops_reading_stops_the_answer_and_is_dropped(serve, contexts, target, secure):
    async def scenario(site):
        reader, _ = await site.send(head(target), ssl=contexts[1] if secure else None)
        await site.outcomes.get()
        assert site.produced_bytes < 32 * MIB
        with suppress(ConnectionError):
            assert len(await reader.read()) < 32 * MIB

    serve(scenario, contexts[0] if secure else None, client_reading_seconds=0.3)


@pytest.mark.parametrize("target", [b"/silent", b"/endless", b"/wait/silent"])
def test_a_client_that_leaves_ends_a_stream(serve, target):
    async def scenario(site):
        reader, writer = await site.send(head(target))
        await (site.waiting.wait() if b"wait" in target else reader.readuntil(b"one"))
        writer.close()
        await site.ask(head(headers=CLOSE))
        site.proceed.set()
        assert [await site.outcomes.get(), await site.outcomes.get()] == [None, None]

    serve(scenario)


@pytest.mark.parametrize("missing", [0, 1])
def test_a_client_that_leaves_interrupts_no_handler_and_only_a_whole_body_is_read(serve, missing):
    async def scenario(site):
        _, writer = await site.send(post(b"/wait/echo", 3 + missing) + b"abc")
        await site.waiting.wait()
        writer.close()
        await site.ask(head(headers=CLOSE))
        await site.outcomes.get()
        site.proceed.set()
        outcome = await site.outcomes.get()
        assert "hung up" in str(outcome) if missing else outcome is None

    serve(scenario)


def test_a_client_that_closes_only_its_own_side_is_answered(serve):
    async def scenario(site):
        reader, writer = await site.send(head() + head())
        writer.write_eof()
        assert (await reader.read()).count(b"hello") == 2

    serve(scenario)


def test_connections_past_the_limit_wait_for_one_to_end(serve):
    async def scenario(site):
        first, first_writer = await site.send()
        await site.send()
        third, _ = await site.send(head(headers=CLOSE))
        for _ in range(20):
            first_writer.write(head())
            await first.readuntil(b"hello")
        assert site.outcomes.qsize() == 20
        first_writer.close()
        assert split(await third.read())[2] == b"hello"

    serve(scenario, connections_max=2)


def test_accepting_resumes_after_the_process_ran_out_of_files(serve, caplog):
    async def scenario(site):
        client = socket.create_connection(site.address)
        client.sendall(head(headers=CLOSE))
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, hard))
        try:
            while not caplog.records:
                await asyncio.sleep(0)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        assert caplog.messages == ["cannot accept connections for now"]
        caplog.clear()
        with client:
            assert await site.outcomes.get() is None

    serve(scenario)


def test_many_connections_are_accepted_in_few_turns_of_the_loop(serve):
    async def scenario(site):
        clients = [socket.create_connection(site.address) for _ in range(100)]
        for client in clients:
            client.sendall(head())
        turns = 0
        while site.outcomes.qsize() < len(clients):
            turns += 1
            await asyncio.sleep(0)
        for client in clients:
            client.close()
        assert turns < 20

    serve(scenario)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "TLS"])
def test_stopping_finishes_the_open_request_and_closes_the_rest(serve, contexts, secure):
    async def scenario(site):
        options = {"ssl": contexts[1] if secure else None}
        silent, _ = await site.send()
        idle, _ = await site.send(head(), **options)
        await idle.readuntil(b"hello")
        busy, _ = await site.send(head(b"/wait/large"), **options)
        await site.waiting.wait()
        closing = asyncio.create_task(site.server.close())
        assert [await silent.read(), await idle.read(), closing.done()] == [b"", b"", False]
        site.proceed.set()
        _, headers, body = split(await busy.read())
        assert (headers["connection"], len(body)) == ("close", 32 * MIB)
        await closing

    serve(scenario, contexts[0] if secure else None, client_idle_seconds=600, tls_handshake_seconds=600)


def test_stopping_keeps_what_waits_beneath_tls_for_a_slow_reader(serve, contexts):
    body = os.urandom(48 * KIB)  # over what the kernel takes, and too little to make TLS hold any back

    def ask_without_reading(address):
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        client.connect(address)
        client = contexts[1].wrap_socket(client, server_hostname=address[0])
        client.sendall(post(b"/echo", len(body)) + body)
        return client

    async def scenario(site):
        site.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * KIB)
        with await asyncio.to_thread(ask_without_reading, site.address) as slow:
            await site.outcomes.get()
            # This client never says goodbye, so its end shows that the server has stopped waiting for one.
            with await asyncio.to_thread(ask_without_reading, site.address) as idle:
                await site.outcomes.get()
                site.server.stop()
                assert split(await asyncio.to_thread(read_to_end, idle))[2] == body
                assert await asyncio.to_thread(socket.socket.recv, idle, 1) == b""
            assert split(await asyncio.to_thread(read_to_end, slow))[2] == body

    def read_to_end(client):
        return b"".join(iter(lambda: client.recv(MIB), b""))

    serve(scenario, contexts[0], client_reading_seconds=600)


def test_tls_carries_a_large_body_and_bounds_its_handshake(serve, contexts):
    body = os.urandom(3 * MIB)

    async def scenario(site):
        assert split(await site.ask(post(b"/echo", len(body), CLOSE) + body, ssl=contexts[1]))[2] == body
        assert await site.ask(b"") == b""
        assert b"hello" not in await site.ask(head())

    assert contexts[0].minimum_version == ssl.TLSVersion.TLSv1_2
    serve(scenario, contexts[0], tls_handshake_seconds=1)


@pytest.mark.parametrize(
    "flags",
    [["--http2"], ["--http1.0"], ["-H", "Transfer-Encoding: chunked"], ["-H", "Expect: 100-continue"]],
    ids=" ".join,
)
def test_curl_is_understood(serve, flags):
    body = os.urandom(2 * MIB)

    async def scenario(site):
        command = ["curl", "-sS", *flags, "--data-binary", "@-", f"http://127.0.0.1:{site.address[1]}/echo"]
        assert (await asyncio.to_thread(run, *command, stdin=body)).stdout == body

    serve(scenario)


def test_an_answer_that_needs_no_task_never_overtakes_one_that_does(serve):
    async def scenario(site):
        reader, writer = await site.send(head(b"/hello?soon"))
        assert (await reader.readuntil(b"at once")).startswith(b"HTTP/1.1 200 OK\r\n")
        writer.write(head(b"/wait/hello"))
        await site.waiting.wait()
        writer.write(head(b"/hello?soon"))
        await site.ask(head(headers=CLOSE))  # By its end, the server has read what was sent before.
        site.proceed.set()
        assert b"at once" not in await reader.readuntil(b"hellosoon")
        writer.write(head(b"/hello?soon", CLOSE))
        assert (await reader.read()).endswith(b"hellosoon")

    serve(scenario)
