"""Highlight code and render Markdown for a server, without ever holding it up.

Pygments and Markdown's parser can take minutes on some inputs, and a thread would hold the interpreter
meanwhile. So one helper process does the work. It is started when it is needed, and ends when it is idle.
Whatever it cannot do in time is shown as plain text.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.concurrency import messages
from ravenna.errors import RavennaError
from ravenna.markup.cache import CacheKey, RenderCache
from ravenna.markup.lines import plain_lines
from ravenna.markup.links import LinkBase
from ravenna.runtime import Runtime, Tasks

log = logging.getLogger(__name__)

_HELPER = "ravenna.markup.helper"


@dataclass(frozen=True)
class _Job:
    """One text that waits for the helper."""

    text: str
    how: str | LinkBase  # a path to highlight it by, or where a Markdown document is
    key: CacheKey
    html: asyncio.Future[str]  # It is cancelled if the page gives up.


class Renderer:
    """Makes safe HTML of users' files. There is one for each process that serves pages."""

    def __init__(self, runtime: Runtime) -> None:
        self._threads = runtime.threads
        self._limits = runtime.limits.render
        self._cache = RenderCache(self._limits.render_cache_bytes_max)
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue(self._limits.render_queue_max)
        self._tasks = Tasks()  # Not the runtime's, since a shutdown must not wait for an idle helper.
        self._is_serving = False

    async def highlight(self, text: str, path: str) -> list[str]:
        """Return the HTML of each line of a text, without its LF or CRLF. The path tells the language."""
        [lines] = await self.highlight_all([(text, path)])
        return lines

    async def highlight_all(self, files: Sequence[tuple[str, str]]) -> list[list[str]]:
        """Highlight several texts, each given with its path, within the one wait that a page is allowed."""
        deadline = self._deadline()
        highlighted = []
        for text, path in files:
            html = await self._render(text, path, deadline)
            lines = html.split("\n")[:-1] if html else await self._threads.run(plain_lines, text)
            highlighted.append(lines)
        return highlighted

    async def markdown(self, text: str, base: LinkBase) -> str | None:
        """Return the HTML of a Markdown document, or None if it is too large or takes too long."""
        return await self._render(text, base, self._deadline()) or None

    async def close(self) -> None:
        """End the helper, if it is running."""
        await self._tasks.cancel()

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._limits.render_wait_seconds

    async def _render(self, text: str, how: str | LinkBase, deadline: float) -> str:
        """Return the HTML from the cache or the helper. It is empty if there is none to be had."""
        if not text or len(text) > self._limits.render_characters_max:
            return ""
        key = CacheKey(f"{how!r}\n{text}".encode(errors="surrogatepass"))
        cached = self._cache.get(key)
        if cached is not None:
            return cached

        loop = asyncio.get_running_loop()
        if self._jobs.full() or loop.time() >= deadline:
            return ""
        job = _Job(text, how, key, loop.create_future())
        self._jobs.put_nowait(job)
        if not self._is_serving:
            self._is_serving = True
            self._tasks.spawn_shared(self._serve())
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                return await job.html
        return ""

    async def _serve(self) -> None:
        """Run a helper, and another after it for as long as jobs are waiting."""
        try:
            while not self._jobs.empty():
                try:
                    async with messages.python_child(_HELPER, self._limits, shared_stderr=True) as helper:
                        await self._feed(helper)
                except (messages.ChildExited, TimeoutError):
                    log.warning("the helper that highlights code died or stalled")
                except RavennaError as error:
                    log.warning("cannot start the helper that highlights code: %s", error)
                    while not self._jobs.empty():
                        _finish(self._jobs.get_nowait(), "")
        finally:
            self._is_serving = False

    async def _feed(self, helper: messages.Child) -> None:
        """Give the helper one job after another, and return once it has been idle for long enough."""
        while True:
            try:
                async with asyncio.timeout(self._limits.render_idle_seconds):
                    job = await self._jobs.get()
            except TimeoutError:
                return
            if not job.html.done():
                await self._run(job, helper)
            del job  # An idle helper's task must not hold the last text.

    async def _run(self, job: _Job, helper: messages.Child) -> None:
        html = self._cache.get(job.key)  # Another page may have asked for the same meanwhile.
        try:
            if html is None:
                helper.send((job.text, job.how))
                reply = await helper.receive(self._limits.render_wait_seconds)
                assert isinstance(reply, messages.Result)
                html = reply.value
                # A failure is kept too, so that a slow text costs its time only once.
                self._cache.put(job.key, reply.value)
        finally:
            _finish(job, html or "")


def _finish(job: _Job, html: str) -> None:
    if not job.html.done():
        job.html.set_result(html)
