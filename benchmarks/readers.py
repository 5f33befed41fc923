"""Clients that read from any smart-HTTP server in protocol 2, and cost little themselves."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit

from benchmarks.pushload import Connection

_VERSION = "Git-Protocol: version=2\r\n"


def pkt(line: str) -> bytes:
    return f"{len(line) + 4:04x}{line}".encode()


class Reader(Connection):
    async def poll(self, ref: str = "HEAD") -> str:
        """The two requests of a fetch that finds nothing new. Returns the ref's id."""
        await self.exchange(f"GET {self.url.path}/info/refs?service=git-upload-pack", _VERSION)
        return (await self._post("ls-refs", "peel", f"ref-prefix {ref}"))[4:44].decode()

    async def fetch(self, want: str, *arguments: str) -> int:
        """Returns how many objects the pack says that it has."""
        answer = await self._post("fetch", f"want {want}", *arguments, "ofs-delta", "no-progress", "done")
        if (at := answer.find(b"\x01PACK", 0, 4096)) < 0:
            sys.exit(f"a fetch got no pack: {answer[:200]!r}")
        header, at = b"", at - 4
        while len(header) < 12:  # It may be split between lines.
            end = at + int(answer[at : at + 4], 16)
            header, at = header + answer[at + 5 : end], end
        return int.from_bytes(header[8:12])

    async def _post(self, command: str, *arguments: str) -> bytes:
        body = pkt(f"command={command}") + b"0001" + b"".join(map(pkt, arguments)) + b"0000"
        headers = f"Content-Type: application/x-git-upload-pack-request\r\nContent-Length: {len(body)}\r\n"
        status, answer = await self.exchange(
            f"POST {self.url.path}/git-upload-pack", _VERSION + headers, body
        )
        if status != 200 or not answer.endswith(b"0000"):
            sys.exit(f"{command} failed with status {status}: {answer[-200:]!r}")
        return answer


class Figures(NamedTuple):
    per_second: float
    median_ms: float


async def repeat(
    url: str, read: Callable[[Reader], Awaitable[object]], seconds: float, readers: int = 16
) -> Figures:
    """Each reader reads without a break, until the time is up or `read` raises `IndexError`."""
    times, began = [], time.perf_counter()

    async def run(reader: Reader) -> None:
        try:
            while (sent := time.perf_counter()) < began + seconds:
                await read(reader)
                times.append(time.perf_counter() - sent)
        except IndexError:
            pass
        finally:
            reader.close()

    await asyncio.gather(*(run(Reader(urlsplit(url))) for _ in range(readers)))
    return Figures(len(times) / (time.perf_counter() - began), median(times) * 1000)
