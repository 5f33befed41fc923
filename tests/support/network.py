"""TCP relays on loopback, which can delay what passes and cut a process off from all the others."""

import asyncio
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psutil

from tests.support.ports import free_port


class Network:
    """A set of relays, served by an event loop in a thread of its own.

    A cut loses no byte and closes nothing: the connections just fall silent, as in a partition.
    """

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners = []
        self._tasks = set()
        self.relayed_bytes = 0
        self.recordings = None  # Set it to a list, and that gets what passes each way on each connection.
        self._cut = None
        self._healed = asyncio.Event()

    def relay(self, port, delay_seconds=0):
        """Start a relay to a port, and return the relay's own. The delay is added on the way there."""
        own_port = free_port()
        serve = partial(self._serve, port=port, delay_seconds=delay_seconds)

        async def listen():
            self._listeners.append(await asyncio.start_server(serve, "127.0.0.1", own_port))

        self._run(listen())
        return own_port

    @contextmanager
    def cut_off(self, pid):
        """Hold back all that a process and its children send or are sent, until the block ends."""
        self._healed = healed = asyncio.Event()
        self._cut = _Ports(psutil.Process(pid))
        try:
            yield
        finally:
            self._cut = None
            self._loop.call_soon_threadsafe(healed.set)

    def close(self):
        """Close every relay and connection, and end the thread."""

        async def stop():
            for listener in self._listeners:
                listener.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _serve(self, reader, writer, port, delay_seconds):
        task = asyncio.current_task()
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        _, client_port = writer.get_extra_info("peername")
        ends = _Ends(ports=(client_port, port), opened_at=time.monotonic())
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            with closing(far_writer):
                await asyncio.gather(
                    self._pipe(reader, far_writer, ends, delay_seconds),
                    self._pipe(far_reader, writer, ends, 0),
                )

    async def _pipe(self, reader, writer, ends, delay_seconds):
        recording = bytearray()
        if self.recordings is not None:
            self.recordings.append(recording)
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**20):
                if self.recordings is not None:
                    recording += data
                self.relayed_bytes += len(data)
                cut = self._cut  # The test's thread may clear it at any time.
                if cut and cut.has_any(ends):
                    await self._healed.wait()
                if delay_seconds:
                    self._loop.call_later(delay_seconds, writer.write, data)
                else:
                    writer.write(data)
                await writer.drain()
            await asyncio.sleep(delay_seconds)  # for the delayed writes, before closing


class _Ends(NamedTuple):
    """The ports of the client and the server that a relayed connection joins."""

    ports: tuple[int, int]
    opened_at: float


class _Ports:
    """The TCP ports of a process and its children, which may open more at any time."""

    def __init__(self, process):
        self._process = process
        self._look()

    def has_any(self, ends):
        """Whether one end of a connection is theirs."""
        if ends.opened_at > self._looked:
            self._look()
        return not self._own.isdisjoint(ends.ports)

    def _look(self):
        self._looked = time.monotonic()
        self._own = set()
        for process in self._process, *self._process.children():
            with suppress(psutil.Error):
                self._own |= {connection.laddr.port for connection in process.net_connections("tcp")}
