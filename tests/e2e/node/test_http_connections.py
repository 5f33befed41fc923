"""The HTTP server's connections: back-pressure, deadlines, limits, TLS and stopping."""

import asyncio
import os
import resource
import socket
import ssl
from contextlib import suppress

import pytest

from ravenna.units import KIB, MIB
from tests.support.http_site import CLOSE, head, post, split
from tests.support.server import run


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
@pytest.mark.long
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
