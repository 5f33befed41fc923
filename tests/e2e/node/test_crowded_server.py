"""A server that has all the connections that it may: who waits, and who gives way."""

import asyncio
import socket
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ravenna.limits import Limits
from ravenna.services.frontend.http.server import HttpServer
from ravenna.services.node.open_files import fit_limits
from tests.support.http_site import CLOSE, head, post, split

HTTP_2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"  # with no settings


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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a connection has waited")
def test_silent_connections_do_not_each_take_a_turn_after_waiting_in_the_queue(serve, monkeypatch):
    served = []
    serve_connection = HttpServer._serve
    monkeypatch.setattr(HttpServer, "_serve", lambda *args: served.append(1) or serve_connection(*args))

    async def scenario(site):
        _, holder = await site.send(head(b"/wait/hello", CLOSE))
        for _ in range(20):
            await site.send()
        patient, _ = await site.send(head(headers=CLOSE))
        await asyncio.sleep(0.6)  # All of them have then waited for longer than the limit.
        site.proceed.set()
        holder.write_eof()
        assert split(await patient.read())[2] == b"hello"

    serve(scenario, connections_max=1, client_idle_seconds=600, crowded_anonymous_seconds=0.5)
    assert len(served) == 2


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


@contextmanager
def full_grpc_port(start_server, sent, crowded_idle_seconds):
    """Provide a server, the connections that fill its gRPC port, and a gRPC call with its options open."""
    limits = {"grpc_connections_max": 2, "client_idle_seconds": 600}
    server = start_server(limits=limits | {"crowded_idle_seconds": crowded_idle_seconds})
    with ExitStack() as connections, server.grpc() as channel:
        for _ in range(4):
            connections.enter_context(socket.create_connection(("127.0.0.1", server.grpc_port))).sendall(sent)
        check = health_pb2_grpc.HealthStub(channel).Check
        yield server, connections, partial(check, health_pb2.HealthCheckRequest(), timeout=100)


def test_a_full_grpc_port_refuses_until_there_is_room_and_the_python_client_does_not_notice(start_server):
    with full_grpc_port(start_server, b"", crowded_idle_seconds=600) as (server, connections, call):
        assert server.client.whoami().name
        with pytest.raises(grpc.RpcError) as refusal:
            call()
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        connections.close()
        assert call(wait_for_ready=True).status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("sent", [b"", HTTP_2_GREETING], ids=["silent", "idle"])
def test_unused_grpc_connections_give_way_to_a_client_that_waits(start_server, sent):
    with full_grpc_port(start_server, sent, crowded_idle_seconds=1) as (_, _, call):
        assert call(wait_for_ready=True).status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("open_files", [256, 1024, 4096, 65536])
def test_what_holds_descriptors_fits_the_open_file_limit(open_files):
    limits = fit_limits(Limits(), open_files)
    connections = 2 * limits.http.connections_max + limits.http.grpc_connections_max
    files = limits.objects.open_packs_max + limits.objects.range_reads_max
    assert connections + files + 4 * limits.node.git_processes_max <= open_files * 11 / 12


def test_a_high_open_file_limit_lowers_nothing():
    assert fit_limits(Limits(), 2**20) == Limits()
