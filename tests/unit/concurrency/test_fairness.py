"""Fair queues, budgets and rate limits."""

import asyncio
import os
from collections import Counter
from contextlib import AsyncExitStack, closing
from types import SimpleNamespace

import pytest

from ravenna.concurrency.budget import Budget, Reservation
from ravenna.concurrency.fair_queue import FairQueue
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.concurrency.token_bucket import TokenBucket
from ravenna.errors import Unavailable
from ravenna.limits import Limits
from ravenna.replica.fetch.response_cache import ResponseCache, ResponseJob, ResponseKey
from ravenna.replica.state.admission import Admission, PauseBudget, TokenRates
from ravenna.replica.state.repository import CacheEpoch
from ravenna.replica.write.quotas import PushRate
from ravenna.runtime import Runtime, ThreadPool
from tests.support.memory import settled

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
    assert bucket.take(2, 100.5, may_overdraw=True) == 0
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
        async with admission.reading_piece():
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

        def reading_piece(self):
            self.pieces += 1
            return super().reading_piece()

    async def make(spool):
        await spool.write(content)
        return True

    content, repeats = os.urandom(3 << 20), []
    job = ResponseJob(ResponseKey("ab", CacheEpoch(1, False), "0" * 64), False, make, repeats.append)
    scratch = SimpleNamespace(new_path=lambda: tmp_path / "new")
    cache = SimpleNamespace(directory=tmp_path, scratch=scratch, count_external_bytes=lambda _: None)
    with closing(ThreadPool(2, "test")) as threads:
        runtime = Runtime(threads)
        responses = ResponseCache(cache, admission := Counting(runtime.limits), runtime)
        for asked in 1, 2:
            assert b"".join([piece async for piece in responses.stream(job, False)]) == content
            await runtime.tasks.wait()
            assert (admission.pieces, len(repeats)) == (3 * asked, asked - 1)


def fleet_rates():
    """After a second in which each of fifty agents came twenty times, and one other token once."""
    rates = TokenRates()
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


def test_the_advertisement_before_a_push_does_not_make_its_token_seem_busier():
    rates = fleet_rates()
    pushes = [(rates.count("rare", is_prelude=True), rates.count("rare")) for _ in range(6)]
    assert pushes == [(True, True)] * 4 + [(False, False)] * 2
    assert [rates.count("only asks", is_prelude=True) for _ in range(6)] == [True] * 4 + [False] * 2


def test_a_token_that_only_asks_is_rare_again_only_after_a_quiet_window():
    rates = fleet_rates()
    verdicts = []
    for window, preludes in enumerate([50, 50, 1, 1]):
        first, *_ = [rates.count("only asks", is_prelude=True) for _ in range(preludes)]
        verdicts.append(first)
        for token in [f"agent {n}" for n in range(50)] * 20:
            rates.count(token)
        rates.advance(12.0 + window)
    assert verdicts == [True, False, False, True]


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
    pauses = PauseBudget(0.25, 0.04)
    assert not pauses.update(False, 100) and pauses.update(True, 100)
    ticks = "".join("x" if pauses.update(True, 100 + n / 1000) else " " for n in range(10_000))
    assert 2450 < ticks.count("x") < 2600
    assert min(map(len, ticks.split()[:-1])) >= 40


def test_an_agent_in_a_loop_leaves_others_their_part_of_a_push_rate():
    rate, passed = PushRate(), Counter()
    for tick in range(6000):
        for token in ["loop", "calm"][: 1 + (tick % 33 == 0)]:
            passed[token] += not rate.take(token, 5, 100 + tick / 100)
    assert passed["calm"] == 182 and 290 < passed.total() < 320
