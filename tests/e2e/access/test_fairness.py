"""Fair queues, quotas, and the bounds on connections."""

import json
import os
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from itertools import count

import grpc
import pytest
import trustme

from ravenna.client import Throttled
from ravenna.proto import changes_pb2 as api
from tests.support import packs
from tests.support.cluster import ALL
from tests.support.packs import snapshot
from tests.support.server import bearer, until

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")


def test_a_token_over_its_rate_is_told_when_to_come_back_and_others_are_not(server, name, work):
    work.commit()
    work.git("push", server.url(name), "main")
    token, path = (
        server.new_token(name, name="eager", requests_per_second=1),
        f"/{name}/info/refs?service=git-upload-pack",
    )
    refused = until(lambda: (got := server.request("GET", path, None, bearer(token))).status != 200 and got)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert b"token eager is over its quota of 1 requests a second" in refused.body
    assert server.request("GET", path).status == 200
    work.commit()
    until(
        lambda: work.git("push", "--porcelain", server.url(name, token), "main", check=False).endswith("Done")
    )


def test_a_repository_over_its_push_rate_says_so_through_git(server, name):
    server.push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    server.cli("repo", "set-quota", name, "--push-rate", "1")

    def push():
        ref = b"refs/heads/" + os.urandom(4).hex().encode()
        return server.push(name, [(ref, None, BASE[0])], packs.pack())[1][ref]

    assert "over its quota of 1 pushes a second; try again in" in until(lambda: push().removeprefix("ok"))
    server.cli("repo", "set-quota", name, "--push-rate", "0")
    assert [push() for _ in range(5)] == ["ok"] * 5


@pytest.mark.parametrize("quota", [50_000, 2_000_000])
def test_size_quotas_refuse_a_pack_and_still_let_refs_move(start_server, name, work, quota):
    server = start_server()
    first = work.commit(os.urandom(quota * 2 // 3))
    work.git("push", server.url(name, server.new_token(name, push_bytes_max=quota)), "main", "main:old")
    work.commit(os.urandom(quota * 2 // 3))
    small = server.new_token(name, push_bytes_max=quota * 3 // 5)
    assert "over the token's quota" in work.fails("push", server.url(name, small), "main")
    server.cli("repo", "set-quota", name, "--size", f"{quota}b")
    assert "past its quota" in work.fails("push", server.url(name), "main")
    server.client.set_quota(name, bytes_max=1)
    work.git("push", server.url(name), ":old", f"{first}:refs/heads/new")
    assert len(server.stored_packs()) == 1


@pytest.mark.parametrize(("limit", "status"), [("token_requests_max", 429), ("requests_max", 503)])
def test_a_token_with_too_many_requests_open_is_refused_and_another_is_not(start_server, name, limit, status):
    server = start_server(limits={limit: 3 if status == 429 else 6})
    server.client.create_repository(name)
    token, path = server.new_token(name), f"/{name}/info/refs?service=git-receive-pack"
    assert server.request("GET", path, None, bearer(token)).status == 200  # The token is now cached.
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(server.begin_post(name, 1000, b"00", token=token))
        until(lambda: server.metric("ravenna_requests_in_flight") == 4)
        refused = until(
            lambda: (got := server.request("GET", path, None, bearer(token))).status != 200 and got
        )
        assert (refused.status, refused.headers["Retry-After"]) == (status, "1")
        assert server.request("GET", path).status == 200


def test_a_replicas_time_to_come_back_reaches_every_kind_of_client(anywhere, name, work):
    tip = work.commit()
    work.git("push", "-q", anywhere.url(name), "main")
    anywhere.client.set_quota(name, pushes_per_second=1)
    refs = (f"refs/tags/{number}" for number in count())

    def request():
        update = api.RefUpdate(ref=next(refs), new=tip)
        return api.UpdateRefsRequest(name=name, updates=[update]).SerializeToString()

    path, proto = "/ravenna.v1.Changes/UpdateRefs", {"Content-Type": "application/proto"}
    refused = until(lambda: (got := anywhere.request("POST", path, request(), proto)).status != 200 and got)
    # It is mostly one second, and more if a slow request has let the token overdraw. The text must agree.
    assert refused.status == 429
    assert refused.body.decode().count(f"try again in {refused.headers['Retry-After']} s") == 1
    with anywhere.grpc() as channel, pytest.raises(grpc.RpcError) as over_grpc:
        for _ in range(50):
            channel.unary_unary(path)(request(), metadata=[("authorization", f"Bearer {anywhere.token}")])
    seconds = dict(over_grpc.value.trailing_metadata())["retry-after"]
    assert f"try again in {seconds} s" in over_grpc.value.details()
    with pytest.raises(Throttled) as in_python:
        for _ in range(50):
            anywhere.client.update_refs(name, [api.RefUpdate(ref=next(refs), new=tip)])
    assert str(in_python.value).endswith(f"a second; try again in {in_python.value.retry_seconds} s")


def test_requests_with_no_token_do_not_lock_out_git_which_starts_with_one(start_server, name, work):
    server = start_server(limits={"token_requests_max": 1})
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        head = "POST /ravenna.v1.Repositories/GetRepository HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n"
        stalled.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode())
        until(lambda: server.metric("ravenna_requests_in_flight") == 2)
        work.commit()
        work.git("push", server.url(name), "main")


def test_top_shows_requests_that_are_still_open(start_server, name):
    server = start_server()
    with server.begin_post(name, 1000, b"00", token=server.new_token(name, name="stuck")):
        usage = until(lambda: (now := server.client.usage()).repositories and now)
    assert [row.name for row in usage.repositories] == [name]
    assert [row.requests_per_second for row in usage.tokens if row.name == "stuck"] == [0]


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.long
def test_an_idle_connection_is_closed(start_server, tmp_path, secure):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    server = start_server(flags=["--idle-timeout", "1s", *(["--tls-cert", pem, "--tls-key", pem] * secure)])
    authority.configure_trust(context := ssl.create_default_context())
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
    starts = b"", b"GET /hea", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n", preface
    with ExitStack() as stack:
        connections = []
        for port in server.port, server.grpc_port:
            for start in None, *starts:
                connection = socket.create_connection(("127.0.0.1", port), timeout=60)
                if secure and start is not None:
                    context.set_alpn_protocols(["h2", "http/1.1"])
                    connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
                connections.append(stack.enter_context(connection))
                connection.sendall(start or b"")
        for connection in connections:
            with suppress(ConnectionResetError, ssl.SSLError):
                while connection.recv(4096):
                    pass
            connection.close()
    assert server.process.poll() is None


def test_a_grpc_call_that_sends_no_request_is_ended(start_server):
    server = start_server(flags=["--idle-timeout", "1s"])
    with server.grpc() as channel, pytest.raises(grpc.RpcError, match="stalled for 1 s"):
        call, never = channel.stream_unary("/ravenna.v1.Repositories/GetRepository"), threading.Event()
        try:
            call(iter(never.wait, True), metadata=[("authorization", f"Bearer {server.token}")], timeout=60)
        finally:
            never.set()


def test_top_shows_who_is_busiest_over_all_frontends(cluster, name):
    nodes = cluster.add(ALL, ALL)
    cluster.settle()
    nodes[0].push(name, [(MAIN, None, BASE[0])], packs.pack(*BASE))
    for node, who in zip(nodes, ("near", "far"), strict=True):
        node.request(
            "GET", f"/{name}/info/refs?service=git-upload-pack", None, bearer(node.new_token(name, name=who))
        )
    usage = json.loads(nodes[0].cli("top", "--json").stdout)
    assert {row["name"] for row in usage["tokens"] if row["bytes_per_second"]} == {"admin", "near", "far"}
    loads = [row["in_flight"] for row in usage["tokens"]]
    assert loads == sorted(loads, reverse=True)
    assert [row["name"] for row in usage["repositories"]] == [name]
    assert name in nodes[1].cli("top").stdout.decode()
