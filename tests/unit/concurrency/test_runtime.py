"""The ways in which tasks share work."""

import asyncio

import pytest

from ravenna.concurrency.fan_out import for_each_despite_errors
from ravenna.errors import Unavailable
from ravenna.runtime import Runtime
from tests.support.memory import InlineThreads, settled


async def test_periodic_work_ends_when_cancelled_though_its_clean_up_fails():
    async def job():
        try:
            await asyncio.Event().wait()
        finally:
            raise Unavailable("the clean-up failed")

    task = asyncio.create_task(Runtime(InlineThreads()).every(3600, "job", job))
    await settled()
    task.cancel()
    await settled()
    assert task.cancelled()


async def test_one_failure_does_not_keep_the_other_items_from_their_turn():
    done = []

    async def work(item):
        if item == 1:
            raise Unavailable("this one is broken")
        done.append(item)

    with pytest.raises(Unavailable, match="this one is broken"):
        await for_each_despite_errors(range(4), work, 1)
    assert done == [0, 2, 3]
