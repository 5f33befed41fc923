"""Virtual time, and processes whose every call to the outside can be slow, fail or lose its reply."""

import asyncio
import contextvars
import os
import selectors
import subprocess

from ravenna.errors import OutcomeUnknown, RavennaError, Unavailable
from ravenna.git.process import GitFailed
from tests.support.memory import InlineHelpers

OWNER = contextvars.ContextVar("owner", default=None)
LOG_WRITES = ("append", "trim", "swap")


class VirtualLoop(asyncio.SelectorEventLoop):
    """Instead of waiting, it moves its clock."""

    def __init__(self):
        self._now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task waits for another"
                loop._now += timeout
                return []

        super().__init__(Selector())
        self.set_task_factory(self._make_task)

    def time(self):
        return self._now

    def _make_task(self, loop, coro, **options):
        task = asyncio.Task(coro, loop=loop, **options)
        context = options.get("context")
        if owner := (OWNER.get() if context is None else context.get(OWNER)):
            owner.tasks[task] = None
            task.add_done_callback(owner.tasks.pop)
        return task


def spawn(work, owner=None):
    context = contextvars.Context()
    context.run(OWNER.set, owner)
    task = asyncio.get_running_loop().create_task(work, context=context)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class Chaos:
    def __init__(self, rng):
        self.rng = rng
        # Each run has a weather of its own, since no one mix finds every fault.
        self.stalls = rng.choice([0.003, 0.01, 0.03])
        self.faults = rng.choice([0, 0.002, 0.01])

    def calm(self):
        self.stalls = self.faults = 0

    async def delay(self):
        stalled = self.rng.random() < self.stalls
        await asyncio.sleep(self.rng.expovariate(1 / 3) if stalled else self.rng.uniform(0, 0.01))

    def fault(self):
        return self.rng.random() < self.faults


class Process:
    """Once it has crashed it can reach nothing, so none of its clean-up has any effect."""

    def __init__(self, chaos):
        self.chaos, self.alive, self.tasks = chaos, True, {}

    def crash(self):
        self.alive = False
        for task in list(self.tasks):
            task.cancel()

    async def pause(self):
        if self.alive:
            await self.chaos.delay()
        if not self.alive:
            raise asyncio.CancelledError

    async def call(self, work, lost):
        """A request may land after its sender has given up, or died."""
        await self.pause()
        if self.chaos.fault():
            raise Unavailable("the request was refused")

        async def travel():
            await self.chaos.delay()
            return await work()

        request = spawn(travel())
        if self.chaos.fault():
            raise lost("the request timed out")
        result = await asyncio.shield(request)
        await self.pause()
        if self.chaos.fault():
            raise lost("the reply was lost")
        return result

    async def run(self, job, *args):
        """As the process's threads."""
        await self.pause()
        return job(*args)


class Remote:
    """A store as one process reaches it."""

    def __init__(self, process, store, after_each):
        self._process, self._store, self._after_each = process, store, after_each
        self.record_bytes_max = 600  # Small enough for some records to spill.

    def __getattr__(self, name):
        async def call(*args):
            if name == "upload":  # Its files may be gone by the time that it lands.
                args = args[0], [part if isinstance(part, bytes) else part.read_bytes() for part in args[1]]

            async def work():
                result = await getattr(self._store, name)(*args)
                self._after_each(name, args, result)
                return result

            return await self._process.call(work, OutcomeUnknown if name in LOG_WRITES else Unavailable)

        return call

    async def download(self, key, target, start, length):
        target.write_bytes(await self.get(key, start, length))

    async def list(self, folder):
        async def work():
            return [blob async for blob in self._store.list(folder)]

        for blob in await self._process.call(work, Unavailable):
            yield blob


class Channel:
    """To whichever Ref-CAS node `choose` gives, through its real service."""

    def __init__(self, process, choose):
        self._process, self._choose = process, choose

    async def call(self, path, request, kind):
        data = request.SerializeToString()

        async def work():
            node = self._choose()
            method = node.methods[path]
            serving = spawn(method.call(None, method.request.FromString(data)), node.process)
            await asyncio.wait([serving])
            if serving.cancelled():
                raise Unavailable("the node died")
            return kind.FromString(serving.result().SerializeToString())

        return await self._process.call(work, Unavailable)


class Programs:
    """The real C git, and helpers, run at one instant of virtual time."""

    def __init__(self, process):
        self._process = process

    async def stream(self, arguments, folder, stdin=b"", env=None, stderr=None, time=None):
        await self._process.pause()
        env = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1", **(env or {})}
        done = subprocess.run(["git", *arguments], input=stdin, cwd=folder, env=env, capture_output=True)
        if done.returncode:
            raise GitFailed(done.stderr.decode())
        yield done.stdout

    async def run(self, job, arguments, answer):
        await self._process.pause()
        return await InlineHelpers().run(job, arguments, answer)


async def tolerating(work):
    """None if it fails as the product may."""
    try:
        return await work
    except RavennaError:
        return None
