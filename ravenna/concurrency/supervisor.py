"""The one loop that restarts a child process which must always run: a compactor, or a further worker."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import NoReturn

from prometheus_client import Counter

from ravenna.runtime import raise_if_cancelled

log = logging.getLogger(__name__)

_START_INTERVAL_SECONDS_MIN = 1.0  # so that a child which cannot start does not keep a core busy


async def supervise(
    run_child: Callable[[], Awaitable[Mapping[str, object]]],
    *,
    event: str,
    restarts: Counter,
    pause_seconds: float = 0,
) -> NoReturn:
    """Run a child again each time that it ends, until cancelled.

    `run_child` runs one child to its end, and then either returns log fields that describe the end, or raises
    its cause. Each end is counted in `restarts`, logged as `event`, and followed by a pause.
    """
    loop = asyncio.get_running_loop()
    while True:
        earliest_restart = loop.time() + _START_INTERVAL_SECONDS_MIN
        try:
            fields = await run_child()
        except Exception as error:
            raise_if_cancelled()
            fields = {"cause": str(error)}
        restarts.inc()
        log.error(event, extra=fields)
        await asyncio.sleep(max(pause_seconds, earliest_restart - loop.time()))
