"""Stores, threads and helpers that live in memory, and a wrapper that pauses or breaks their calls."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from contextlib import contextmanager

from ravenna.blob import BlobInfo, BlobMissing, Tagged
from ravenna.refcas.logstore import AppendResult, Head


class InlineThreads:
    """A thread pool that runs each job on the event loop, so that every run takes the same path."""

    async def run(self, job, *args):
        """Let other tasks run, as waiting for a thread would, and then run the job."""
        await asyncio.sleep(0)
        return job(*args)


class InlineHelpers:
    """A stand-in for helper processes that runs each job on the event loop."""

    async def run(self, job, arguments, answer):
        """Run a generator function to its end, sending it `answer` of each value that it yields."""
        steps = job(lambda: None, *arguments)
        reply = None
        try:
            while True:
                reply = await answer(steps.send(reply))
        except StopIteration as stop:
            return stop.value


class MemoryBlobs:
    """A `BlobStore` in the dict `blobs`, which tests may read and damage. It passes the contract suite."""

    def __init__(self, now_ms=lambda: 1):
        self.blobs = {}
        self._modified = {}
        self._now_ms = now_ms

    def _put(self, key, data):
        self.blobs[key] = data
        self._modified[key] = self._now_ms()

    async def create(self, key, data):
        if key in self.blobs:
            return False
        self._put(key, data)
        return True

    async def upload(self, key, parts):
        self._put(key, b"".join(part if isinstance(part, bytes) else part.read_bytes() for part in parts))

    async def upload_stream(self, key, chunks, size_bytes):
        self._put(key, b"".join([chunk async for chunk in chunks]))

    async def size(self, key):
        return len(self.blobs[key]) if key in self.blobs else None

    async def signed_url(self, key, seconds):
        return None

    async def replace(self, key, data, tag):
        current = await self.get_tagged(key)
        if current is None or current.tag != tag:
            return False
        self._put(key, data)
        return True

    async def get(self, key, start=0, length=None):
        if key not in self.blobs:
            raise BlobMissing(f"{key} is missing from the blob store")
        return self.blobs[key][start : None if length is None else start + length]

    async def get_tagged(self, key):
        data = self.blobs.get(key)
        return None if data is None else Tagged(data, hashlib.sha1(data).hexdigest())

    async def download(self, key, target, start, length):
        target.write_bytes(await self.get(key, start, length))

    async def delete(self, key):
        self.blobs.pop(key, None)

    async def delete_for_reuse(self, key):
        self.blobs.pop(key, None)

    async def list(self, folder):
        keys = sorted(key for key in self.blobs if key.startswith(f"{folder}/"))
        for info in [BlobInfo(key, len(self.blobs[key]), self._modified[key]) for key in keys]:
            yield info


class MemoryLog:
    """A `LogStore` in dicts, which tests may read and damage. It passes the contract suite."""

    record_bytes_max = 64 * 1024

    def __init__(self):
        self.heads = {}
        self.records = defaultdict(dict)
        self.catalog = {}

    async def head(self, log):
        return self.heads.get(log, Head())

    async def append(self, log, expected, version, record, swaps=()):
        head = await self.head(log)
        if head.version != expected:
            return AppendResult.HEAD_MOVED
        if not await self.swap(swaps):
            return AppendResult.SWAP_REFUSED
        self.heads[log] = head._replace(version=version)
        self.records[log][version] = record
        return AppendResult.DONE

    async def read(self, log, after, bytes_max):
        found = []
        for version, record in self.records[log].items():
            if version > after and bytes_max > 0:
                found.append(record)
                bytes_max -= len(record)
        return found

    async def trim(self, log, seen, through, mark):
        head = await self.head(log)
        if (head.trimmed, head.mark) != (
            seen.trimmed,
            seen.mark,
        ) or not head.trimmed <= through <= head.version:
            return False
        self.heads[log] = Head(head.version, through, mark)
        self.records[log] = {v: record for v, record in self.records[log].items() if v > through}
        return True

    async def untrimmed(self, after, limit):
        return sorted(log for log, records in self.records.items() if records and log > after)[:limit]

    async def get(self, key):
        return self.catalog.get(key)

    async def versions(self, logs):
        return [(await self.head(log)).version for log in logs]

    async def get_many(self, keys):
        return [self.catalog.get(key) for key in keys]

    async def swap(self, swaps):
        if any(self.catalog.get(key) != expected for key, expected, _ in swaps):
            return False
        for key, _, new in swaps:
            if new is None:
                self.catalog.pop(key, None)
            else:
                self.catalog[key] = new
        return True

    async def scan(self, prefix, after, limit):
        rows = [(key, value) for key, value in self.catalog.items() if key.startswith(prefix) and key > after]
        return sorted(rows)[:limit]


class Pause:
    """A hook that holds up its caller until the test releases it."""

    def __init__(self):
        self._reached = asyncio.Event()
        self._released = asyncio.Event()

    async def __call__(self):
        self._reached.set()
        await self._released.wait()

    async def reached(self):
        """Wait until a caller is held."""
        await asyncio.wait_for(self._reached.wait(), 30)

    def release(self):
        """Let every caller go on, now and later."""
        self._released.set()


class Intercepted:
    """A wrapper that counts an object's async calls in `calls`, and runs hooks around them.

    Each call has two points, such as "before append" and "after append". A hook runs once, at its point.
    """

    def __init__(self, inner):
        self.inner = inner
        self.calls = Counter()
        self._hooks = defaultdict(list)

    def __getattr__(self, name):
        member = getattr(self.inner, name)
        if not asyncio.iscoroutinefunction(member):
            return member

        async def call(*args, **kwargs):
            self.calls[name] += 1
            await self.at(f"before {name}")
            result = await member(*args, **kwargs)
            await self.at(f"after {name}")
            return result

        return call

    async def at(self, point):
        """Run the oldest hook that waits at a point, if there is one."""
        if self._hooks[point]:
            await self._hooks[point].pop(0)()

    def once(self, point, hook):
        """Await `hook()` the next time that a point is reached."""
        self._hooks[point].append(hook)

    def fail_once(self, point, error):
        """Raise an error the next time that a point is reached. After a call, that is a lost response."""

        async def fail():
            raise error

        self.once(point, fail)

    @contextmanager
    def pause_once(self, point):
        """Hold the next call that reaches a point until the block ends. Gives the `Pause`."""
        pause = Pause()
        self.once(point, pause)
        try:
            yield pause
        finally:
            pause.release()


async def settled():
    """Let every task run until it waits for something outside. With in-memory stores that is exact."""
    for _ in range(200):
        await asyncio.sleep(0)
