"""TCP relays on loopback, which can delay what passes and cut a process off from all the others."""

import asyncio
import threading
import time
from contextlib import closing, contextmanager, suppress

import psutil

from tests.support.ports import free_port


class Network:
    """A cut loses no byte and closes nothing: the connections just fall silent, as in a partition."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners, self._tasks, self.relayed_bytes = [], set(), 0
        self.recordings = None  # Set it to a list, and that gets what passes each way on each connection.
        self._cut, self._healed = None, asyncio.Event()

    def relay(self, port, delay_seconds=0):
        """The port of a relay to a port. The delay is added on the way there."""

        async def listen():
            serve = lambda *streams: self._serve(*streams, port, delay_seconds)  # noqa: E731
            self._listeners.append(await asyncio.start_server(serve, "127.0.0.1", own))

        own = free_port()
        self._run(listen())
        return own

    @contextmanager
    def cut_off(self, pid):
        self._healed = healed = asyncio.Event()
        self._cut = _Ports(psutil.Process(pid))
        try:
            yield
        finally:
            self._cut = None
            self._loop.call_soon_threadsafe(healed.set)

    def close(self):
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
        self._tasks.add(task := asyncio.current_task())
        task.add_done_callback(self._tasks.discard)
        ends = (writer.get_extra_info("peername")[1], port), time.monotonic()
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
                if (cut := self._cut) and cut.has_any(*ends):
                    await self._healed.wait()
                if delay_seconds:
                    self._loop.call_later(delay_seconds, writer.write, data)
                else:
                    writer.write(data)
                await writer.drain()
            await asyncio.sleep(delay_seconds)


class _Ports:
    """Those of a process and its children, which may open more at any time."""

    def __init__(self, process):
        self._process = process
        self._look()

    def has_any(self, ports, opened):
        if opened > self._looked:
            self._look()
        return not self._own.isdisjoint(ports)

    def _look(self):
        self._looked, self._own = time.monotonic(), set()
        for process in self._process, *self._process.children():
            with suppress(psutil.Error):
                self._own |= {connection.laddr.port for connection in process.net_connections("tcp")}
