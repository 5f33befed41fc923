"""How the load generator measures and reports."""

import asyncio
from types import SimpleNamespace

import pytest

from ravenna.bench import load
from ravenna.bench.figures import Tally


async def test_at_a_fixed_rate_a_stall_counts_for_all_that_it_holds_up(monkeypatch):
    now, costs, tally = 0.0, iter([0.0, 3.5, 0.0, 0.0, 0.0, 9.0]), Tally()

    async def sleep(seconds):
        nonlocal now
        now += max(seconds, 0)

    async def step():
        await sleep(next(costs))
        return True

    monkeypatch.setattr(load, "time", SimpleNamespace(perf_counter=lambda: now))
    monkeypatch.setattr(load, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    agent = SimpleNamespace(step=step, connection=SimpleNamespace(close=lambda: None))
    await load._drive(load.ScheduledAgent("x", None, None, 0, 1.0, 0.0), agent, tally, 0, 8)
    assert [latency for second in tally.latencies for latency in second] == [0, 3.5, 2.5, 1.5, 0.5, 9]
    assert list(tally.unsent) == [8, 7]


@pytest.mark.parametrize(("cores", "limited"), [(0.5, False), (0.97, True)])
def test_it_says_when_the_generator_is_the_limit(cores, limited):
    assert Tally(cores=cores).figures("x", 1)["generator_is_the_limit"] is limited


def test_it_gives_the_rate_of_each_whole_minute():
    tally = Tally(seconds=150)
    for ended in [*range(60), *range(60, 150, 2)]:
        tally.record(ended - 0.25, ended)
    figures = tally.figures("x", 1)
    assert (figures["per_second_each_minute"], figures["p99_ms"]) == ([1, 0.5], 250)
