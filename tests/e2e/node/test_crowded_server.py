"""A server that has all the connections that it may: who waits, and who gives way."""

import asyncio

import pytest

from ravenna.limits import Limits
from ravenna.services.node.open_files import fit_limits
from tests.support.http_site import CLOSE, head, post, split


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /hel", head(), post(b"/echo", 10), post(b"/hello", 10)],
    ids=["nothing", "part of a head", "a request", "no body", "no body after its response"],
)
def test_a_connection_with_no_token_gives_way_before_one_with_a_token(serve, sent):
    async def scenario(site):
        known, known_writer = await site.send(head(b"/hello?soon", b"Authorization: Bearer good\r\n"))
        await known.readuntil(b"at once")
        stranger, _ = await site.send(sent)
        assert split(await site.ask(head(headers=CLOSE)))[2] == b"hello"
        await stranger.read()
        known_writer.write(head())
        await known.readuntil(b"hello")

    limits = {"client_idle_seconds": 600, "drain_seconds": 600, "crowded_idle_seconds": 600}
    serve(scenario, connections_max=2, crowded_anonymous_seconds=0.1, **limits)


@pytest.mark.parametrize("shakes_hands", [False, True])
def test_a_silent_tls_connection_gives_way(serve, contexts, shakes_hands):
    server_context, client_context = contexts

    async def scenario(site):
        _, writer = await site.send(ssl=client_context if shakes_hands else None)
        writer.transport.pause_reading()  # It does not even answer the server's goodbye.
        assert split(await site.ask(head(headers=CLOSE), ssl=client_context))[2] == b"hello"

    limits = {"client_idle_seconds": 600, "tls_handshake_seconds": 600, "crowded_anonymous_seconds": 1}
    serve(scenario, server_context, connections_max=1, **limits)


def test_an_idle_connection_with_a_token_gives_way_but_a_request_in_hand_does_not(serve):
    async def scenario(site):
        busy, _ = await site.send(head(b"/wait/hello"))
        idle, _ = await site.send(head(b"/hello?soon", b"Authorization: Bearer good\r\n"))
        assert split(await site.ask(head(headers=CLOSE)))[2] == b"hello"
        assert split(await idle.read())[2] == b"at once"
        site.proceed.set()
        await busy.readuntil(b"hello")

    serve(scenario, connections_max=2, client_idle_seconds=600, crowded_idle_seconds=0.1)


@pytest.mark.parametrize("target", [b"/hello", b"/hello?soon"])
def test_a_busy_connection_takes_turns_with_those_that_wait(serve, target):
    async def scenario(site):
        busy, writer = await site.send()
        waiting = asyncio.create_task(site.ask(head(headers=CLOSE)))
        headers = {}
        while "connection" not in headers:
            writer.write(head(target))
            _, headers, _ = split(await busy.readuntil(b"\r\n\r\n"))
            await busy.readexactly(int(headers["content-length"]))
        assert split(await waiting)[2] == b"hello"

    limits = {"crowded_anonymous_seconds": 600, "crowded_idle_seconds": 600, "crowded_turn_seconds": 0}
    serve(scenario, connections_max=1, **limits)


@pytest.mark.parametrize("open_files", [256, 1024, 4096, 65536])
def test_what_holds_descriptors_fits_the_open_file_limit(open_files):
    limits = fit_limits(Limits(), open_files)
    connections = 2 * limits.http.connections_max + limits.http.grpc_connections_max
    files = limits.objects.open_packs_max + limits.objects.range_reads_max
    assert connections + files + 4 * limits.node.git_processes_max <= open_files * 11 / 12


def test_a_high_open_file_limit_lowers_nothing():
    assert fit_limits(Limits(), 2**20) == Limits()
