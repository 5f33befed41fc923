"""Virtual time, and processes whose every call to the outside can be slow, fail or lose its response.

All simulated processes share one event loop, which never waits. Each task belongs to the process that started
it, so a crash can cancel exactly that process's tasks. All delays and faults come from one seeded generator,
and nothing else varies, so a seed fixes the order of everything.
"""

import asyncio
import contextvars
import os
import selectors
import subprocess
from collections import Counter

from ravenna.errors import OutcomeUnknown, Unavailable, disk_errors
from ravenna.git.process import GitFailed
from tests.support.memory import InlineHelpers

OWNER = contextvars.ContextVar("owner", default=None)  # the `Process` of the running task
LOG_WRITES = ("append", "trim", "swap")


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop that moves its clock to the next timer instead of waiting for it."""

    def __init__(self):
        self._now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            """A selector that never has I/O to report."""

            def select(self, timeout=None):
                assert timeout is not None, "every task waits for another"
                loop._now += timeout
                return []

        super().__init__(Selector())
        self.set_task_factory(self._make_task)

    def time(self):
        """Return the virtual seconds since the start."""
        return self._now

    def _make_task(self, loop, coro, **options):
        task = asyncio.Task(coro, loop=loop, **options)
        context = options.get("context")
        owner = OWNER.get() if context is None else context.get(OWNER)
        if owner:
            owner.tasks[task] = None  # A dict, since the order of a set would differ between runs.
            task.add_done_callback(owner.tasks.pop)
        return task


def spawn(work, owner=None):
    """Start a task that dies with the process `owner`. With no owner, it outlives any crash."""
    context = contextvars.Context()
    context.run(OWNER.set, owner)
    task = asyncio.get_running_loop().create_task(work, context=context)
    # Fetching the exception keeps asyncio from logging it when the caller has died.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class Chaos:
    """The source of delays and faults. `stalls` and `faults` are the chance of each at one step of a call."""

    def __init__(self, rng):
        self.rng = rng
        self.counts = Counter()  # of the faults that have happened, by kind
        # Each run has rates of its own, since no one mix finds every fault.
        self.stalls = rng.choice([0.003, 0.01, 0.03])
        self.faults = rng.choice([0, 0.002, 0.01])

    def calm(self):
        """End all stalls and faults."""
        self.stalls = self.faults = 0

    async def delay(self):
        """Wait for a few milliseconds, or in a stall for some seconds."""
        stalled = self.rng.random() < self.stalls
        self.counts["stall"] += stalled
        await asyncio.sleep(self.rng.expovariate(1 / 3) if stalled else self.rng.uniform(0, 0.01))

    def fault(self, kind):
        """Decide whether this step fails."""
        fails = self.rng.random() < self.faults
        self.counts[kind] += fails
        return fails


class Process:
    """A simulated process. After a crash it can reach nothing, so none of its clean-up has any effect."""

    def __init__(self, chaos):
        self.chaos = chaos
        self.alive = True
        self.tasks = {}

    def crash(self):
        """End it at once, as `kill -9` would."""
        self.alive = False
        for task in list(self.tasks):
            task.cancel()

    async def pause(self):
        """Let some time pass. Raises `CancelledError` if the process has crashed by then."""
        if self.alive:
            await self.chaos.delay()
        if not self.alive:
            raise asyncio.CancelledError

    async def call(self, work, lost):
        """Run `work()` as a request to another machine, and raise `lost` if its outcome is not learned.

        A request may take effect after its sender has given up, or died.
        """
        await self.pause()
        if self.chaos.fault("refused request"):
            raise Unavailable("the request was refused")

        async def travel():
            await self.chaos.delay()
            return await work()

        request = spawn(travel())
        if self.chaos.fault("late request"):
            raise lost("the request timed out")
        result = await asyncio.shield(request)
        await self.pause()
        if self.chaos.fault("lost reply"):
            raise lost("the reply was lost")
        return result

    async def run(self, job, *args):
        """Run a job, as the process's thread pool."""
        await self.pause()
        return job(*args)


class Remote:
    """A store as one process reaches it. `after_each` is told of each call that has taken effect."""

    def __init__(self, process, store, after_each):
        self._process = process
        self._store = store
        self._after_each = after_each
        self.record_bytes_max = 600  # Small enough for some records to spill.

    def __getattr__(self, name):
        async def call(*args):
            if name == "upload":  # Its files may be gone by the time that it lands.
                key, parts = args
                with disk_errors("read a file"):  # as the real stores do, if it is gone already
                    args = key, [part if isinstance(part, bytes) else part.read_bytes() for part in parts]

            async def work():
                result = await getattr(self._store, name)(*args)
                self._after_each(name, args, result)
                return result

            return await self._process.call(work, OutcomeUnknown if name in LOG_WRITES else Unavailable)

        return call

    async def download(self, key, target, start, length):
        """Write the file here, so that a request that is still travelling cannot write it later."""
        target.write_bytes(await self.get(key, start, length))

    async def list(self, folder):
        """List a folder of blobs in one request."""

        async def work():
            return [blob async for blob in self._store.list(folder)]

        for blob in await self._process.call(work, Unavailable):
            yield blob


class Channel:
    """A channel to whichever Ref-CAS node `choose` gives, through that node's real RPC methods."""

    def __init__(self, process, choose):
        self._process = process
        self._choose = choose

    async def call(self, path, request, kind):
        """Call a method, and return its response as a message of the class `kind`."""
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
    """The real C git, and helper jobs, each run at one instant of virtual time."""

    def __init__(self, process):
        self._process = process

    async def stream(self, arguments, folder, stdin=b"", env=None, stderr=None, time=None):
        """Run git to its end, as `Git.stream`."""
        await self._process.pause()
        env = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1", **(env or {})}
        done = subprocess.run(["git", *arguments], input=stdin, cwd=folder, env=env, capture_output=True)
        yield done.stdout
        if done.returncode:
            raise GitFailed(done.stderr.decode(), done.returncode)

    async def run(self, job, arguments, answer):
        """Run a job, as `Helpers.run`."""
        await self._process.pause()
        return await InlineHelpers().run(job, arguments, answer)
