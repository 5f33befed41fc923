"""Fixtures for the tests that open a blob store by its URL."""

from contextlib import AsyncExitStack, closing

import pytest

from ravenna.blob import open_store
from ravenna.limits import Limits
from ravenna.runtime import Runtime, ThreadPool
from tests.support.clouds import use_env


@pytest.fixture
async def runtime():
    """A `Runtime` with real threads."""
    with closing(ThreadPool(4, "test")) as threads:
        made = Runtime(threads)
        yield made
        await made.tasks.cancel()


@pytest.fixture
async def connect(runtime, monkeypatch):
    """A function that opens the store of a URL, with these variables set, until the test ends."""

    async def connect(url, env, seconds=60, guard=None):
        use_env(monkeypatch, env)
        own = Runtime(runtime.threads, Limits().replace(blob_seconds=seconds), tasks=runtime.tasks)
        return await stack.enter_async_context(open_store(url, own, guard=guard))

    async with AsyncExitStack() as stack:
        yield connect
