"""The renderer, with its real helper process: time limits, the queue and the cache."""

import asyncio
import pickle
from contextlib import asynccontextmanager

import psutil

from ravenna.limits import Limits
from ravenna.markup import LinkBase, Renderer
from ravenna.markup.cache import CacheKey, RenderCache
from ravenna.runtime import Runtime, ThreadPool

COLOURED = ['<span class="hl-keyword">pass</span>']


@asynccontextmanager
async def running(**limits):
    threads = ThreadPool(1, "test")
    renderer = Renderer(Runtime(threads, Limits().replace(render_wait_seconds=60, **limits)))
    try:
        yield renderer
    finally:
        await renderer.close()
        threads.close()


def helpers():
    children = psutil.Process().children()
    return [one for one in children if one.status() != "zombie" and "ravenna.markup.helper" in one.cmdline()]


async def test_a_text_that_is_slow_or_large_is_plain_and_the_next_is_not():
    async with running(render_cpu_seconds=0.3, render_characters_max=2_000_000) as renderer:
        assert await renderer.highlight("a<1\n" * 500_000, "a.py") == ["a&lt;1"] * 500_000
        assert await renderer.markdown("a" * 2_000_001, LinkBase("", "", "")) is None
        assert await renderer.highlight("pass", "a.py") == COLOURED
    assert not helpers()


async def test_a_full_queue_gives_plain_text_and_a_dead_helper_is_replaced():
    async with running(render_queue_max=1) as renderer:
        both = await asyncio.gather(renderer.highlight("pass", "a.py"), renderer.highlight("pass", "b.py"))
        assert both == [COLOURED, ["pass"]]

        [helper] = helpers()
        helper.kill()
        assert await renderer.highlight("pass", "a.py") == COLOURED  # from the cache
        assert await renderer.highlight("pass", "b.py") == ["pass"]
        assert await renderer.highlight("pass", "b.py") == COLOURED


def test_the_cache_holds_no_copy_that_a_purge_would_miss():
    cache = RenderCache(100_000)
    cache.put(CacheKey(b"password=hunter2"), "<b>password=hunter2</b>")

    assert b"hunter2" not in pickle.dumps(cache)
    assert cache.get(CacheKey(b"password=hunter3")) is None
    assert cache.get(CacheKey(b"password=hunter2")) == "<b>password=hunter2</b>"
