"""Fair queues, quotas, and the bounds on connections."""

import asyncio
import json
import os
import socket
import ssl
import threading
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from types import SimpleNamespace

import grpc
import pytest
import trustme

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import Unavailable
from ravenna.limits import Limits
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.state.admission import Admission, Pauses, Rates
from ravenna.replica.state.repository import CacheEpoch
from ravenna.replica.write.quotas import PushRate
from ravenna.runtime import Runtime, ThreadPool
from tests.support import packs
from tests.support.cluster import ALL
from tests.support.memory import settled
from tests.support.packs import snapshot
from tests.support.server import bearer, until

MAIN = b"refs/heads/main"
BASE = snapshot(b"base")
FLOOD, NEIGHBOUR, ELSEWHERE = Flow(("a", True), "flood"), Flow(("a", True), "near"), Flow(("b", True), "far")


def test_repositories_take_turns_and_within_one_tokens_do():
    queue = FairQueue()
    for flow, items in (FLOOD, "1234"), (NEIGHBOUR, "ab"), (ELSEWHERE, "XYZ"):
        for item in items:
            queue.put(flow, item)
    assert "".join(queue.take() for _ in range(len(queue))) == "1XaY2Zb34"


def test_no_token_or_repository_holds_all_of_an_allowance():
    allowance = Budget(100, "things")
    with Reservation(allowance, FLOOD) as held:
        held.take(50)
        for flow in FLOOD, Flow(("c", True), "flood"):
            with pytest.raises(Unavailable, match="busy with other things"):
                Reservation(allowance, flow).take(1)
        for flow, room in (NEIGHBOUR, 25), (ELSEWHERE, 50):
            assert allowance.has_room(flow, room) and not allowance.has_room(flow, room + 1)
    assert (allowance.total, allowance.by_group, allowance.by_token) == (0, {}, {})


def test_a_bucket_refills_at_its_rate():
    bucket = TokenBucket()
    assert [bucket.take(2, 100) for _ in range(3)] == [0, 0, 1]
    assert [bucket.take(2, 100.5) for _ in range(2)] == [0, 1]
    assert bucket.take(2, 100.5, may_owe=True) == 0
    assert [bucket.take(2, 999) for _ in range(3)] == [0, 0, 1]


async def test_a_slot_goes_to_a_newcomer_before_a_flood_and_a_waiter_that_leaves_takes_none():
    slots, order = FairSemaphore(1, 60, "things"), []

    async def use(flow):
        FLOW.set(flow)
        async with slots.hold():
            order.append(flow.token)

    async with slots.hold():
        tasks = [asyncio.create_task(use(flow)) for flow in [FLOOD] * 4 + [NEIGHBOUR]]
        await settled()
        tasks.pop(0).cancel()
        await settled()
    await asyncio.gather(*tasks)
    assert order.index("near") <= 1 and len(order) == 4


async def test_a_wait_for_a_slot_is_bounded():
    slots = FairSemaphore(1, 0, "things")
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(slots.hold())
        with pytest.raises(Unavailable, match="busy with other things"):
            await stack.enter_async_context(slots.hold())


@pytest.mark.parametrize("light", [NEIGHBOUR, ELSEWHERE])
async def test_a_light_flow_passes_a_flood_that_waits_at_the_admission(light):
    admission, order = Admission(Limits().replace(turn_requests_max=4)), []

    async def request(flow):
        with await admission.enter(flow):
            order.append(flow)
            await settled()

    await asyncio.gather(*map(request, [FLOOD] * 100 + [light]))
    assert (order.index(light), len(order)) == (4, 101)


@pytest.mark.parametrize(("neighbour", "at_once"), [(False, 100), (True, 3)])
async def test_a_flood_of_streams_is_read_a_few_pieces_at_a_time_only_beside_a_light_flow(neighbour, at_once):
    admission = Admission(Limits().replace(contended_pieces_max=3, contention_seconds=600))

    async def stream(begun, disk, flow=FLOOD):
        FLOW.set(flow)
        async with admission.piece():
            begun.append(True)
            await disk.wait()

    earlier, later, disk = [], [], asyncio.Event()
    streams = [asyncio.create_task(stream(earlier, disk)) for _ in range(100)]
    await settled()
    if neighbour:  # It is light only if streams count, since the flood has no request left.
        (await admission.enter(NEIGHBOUR)).release()
    streams += [asyncio.create_task(stream(later, disk)) for _ in range(100)]
    await settled()
    assert (len(earlier), len(later)) == (100, at_once)
    streams.append(asyncio.create_task(stream(light := [], disk, ELSEWHERE)))
    await settled()
    assert light
    streams.pop(-2).cancel()
    disk.set()
    await asyncio.gather(*streams)
    assert len(later) == 100 - neighbour
    assert admission._requests.total == 0


async def test_every_piece_of_a_new_or_a_kept_answer_passes_the_admission(tmp_path):
    class Counting(Admission):
        pieces = 0

        def piece(self):
            self.pieces += 1
            return super().piece()

    async def make(spool):
        await spool.write(content)
        return True

    content, repeats = os.urandom(3 << 20), []
    job = ResponseJob(ResponseKey("ab", CacheEpoch(1, False), "0" * 64), False, make, repeats.append)
    cache = SimpleNamespace(folder=tmp_path, scratch_path=lambda: tmp_path / "new", share_room=lambda _: None)
    with closing(ThreadPool(2, "test")) as threads:
        runtime = Runtime(threads)
        responses = ResponseCache(cache, admission := Counting(runtime.limits), runtime)
        for asked in 1, 2:
            assert b"".join([piece async for piece in responses.answer(job, False)]) == content
            await runtime.tasks.wait()
            assert (admission.pieces, len(repeats)) == (3 * asked, asked - 1)


def fleet_rates():
    """After a second in which each of fifty agents came twenty times, and one other token once."""
    rates = Rates()
    rates.advance(10.0)
    for token in [f"agent {n}" for n in range(50)] * 20 + ["rare"]:
        assert not rates.count(token)
    rates.advance(11.0)
    return rates


def test_a_token_is_rare_while_it_comes_far_less_often_than_the_average():
    rates = fleet_rates()
    assert not rates.count("agent 7")
    assert rates.count("new")
    assert [rates.count("rare") for _ in range(6)] == [True] * 4 + [False] * 2


def test_no_token_is_rare_after_a_quiet_time():
    rates = fleet_rates()
    rates.advance(60.0)
    assert not rates.count("rare")


@pytest.mark.parametrize(("token", "place"), [("rare", 4), ("agent 7", 50)])
async def test_only_a_rare_writer_passes_a_fleet_that_waits_at_the_admission(token, place):
    admission, order = Admission(Limits().replace(turn_requests_max=4)), []
    admission._write_rates = fleet_rates()

    async def request(number, token):
        with await admission.enter(Flow(("repository", True), token)):
            order.append(number)
            await settled()

    await asyncio.gather(*(request(n, f"agent {n}") for n in range(50)), request(50, token))
    assert order.index(50) == place


def test_a_flood_stands_still_for_no_more_than_its_share_and_in_pauses_of_some_length():
    pauses = Pauses(0.25, 0.04)
    assert not pauses.update(False, 100) and pauses.update(True, 100)
    ticks = "".join("x" if pauses.update(True, 100 + n / 1000) else " " for n in range(10_000))
    assert 2450 < ticks.count("x") < 2600
    assert min(map(len, ticks.split()[:-1])) >= 40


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


def test_requests_with_no_token_do_not_lock_out_git_which_starts_with_one(start_server, name, work):
    server = start_server(limits={"token_requests_max": 1})
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        head = "POST /ravenna.v1.Repositories/GetRepository HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n"
        stalled.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode())
        until(lambda: server.metric("ravenna_requests_in_flight") == 2)
        work.commit()
        work.git("push", server.url(name), "main")


def test_an_agent_in_a_loop_leaves_others_their_part_of_a_push_rate():
    rate, passed = PushRate(), Counter()
    for tick in range(6000):
        for token in ["loop", "calm"][: 1 + (tick % 33 == 0)]:
            passed[token] += not rate.take(token, 5, 100 + tick / 100)
    assert passed["calm"] == 182 and 290 < passed.total() < 320


def test_top_shows_requests_that_are_still_open(start_server, name):
    server = start_server()
    with server.begin_post(name, 1000, b"00", token=server.new_token(name, name="stuck")):
        usage = until(lambda: (now := server.client.usage()).repositories and now)
    assert [row.name for row in usage.repositories] == [name]
    assert [row.requests_per_second for row in usage.tokens if row.name == "stuck"] == [0]


@pytest.mark.parametrize("secure", [False, True])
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
