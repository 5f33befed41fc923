"""The ways in which tasks share work."""

import asyncio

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
