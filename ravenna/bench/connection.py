"""Git's conversations over the least of HTTP/1.1. A full client would cost more than the server does."""

import asyncio
import re
import ssl
from base64 import b64encode
from functools import cache
from urllib.parse import unquote, urlsplit

from ravenna.errors import InvalidArgument, show
from ravenna.git import pktline

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")
_REFUSAL = re.compile(rb"ng refs/\S+ ([^\n]*)")
_VERSION_2 = "Git-Protocol: version=2\r\n"
_BUFFER_BYTES = 2**24


class Failed(Exception):
    pass


class Refused(Failed):
    """The server took the pack, and would not move the ref."""


FAULTS = (Failed, OSError, EOFError, ValueError, asyncio.LimitOverrunError)

_tls = cache(ssl.create_default_context)


class Connection:
    def __init__(self, url: str, token: str = "") -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname or not parts.path.strip("/"):
            raise InvalidArgument("give the URL of a repository, over http or https, with its login in it")
        if "@" in parts.path + parts.query + parts.fragment:  # What follows would show the password.
            raise InvalidArgument("the URL's login has a /, ? or # in it: write those as %2F, %3F and %23")
        self.path = parts.path.rstrip("/")
        self.bare_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self.path}"
        login = f"{unquote(parts.username or 'bench')}:{token or unquote(parts.password or '')}"
        self.login = (
            f"Authorization: Basic {b64encode(login.encode()).decode()}" if token or parts.username else ""
        )
        self.headers = f"Host: {parts.netloc.rpartition('@')[2]}\r\nUser-Agent: git/ravenna-bench\r\n"
        self.headers += f"{self.login}\r\n" * bool(self.login)
        self._is_tls = parts.scheme == "https"
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    async def advertisement(self) -> bytes:
        """The refs, as a push is shown them."""
        return await self._exchange("GET", "info/refs?service=git-receive-pack", "")

    async def send(self, request: bytes) -> None:
        report = await self._post("git-receive-pack", "", request)
        if b"unpack ok" not in report or b"ok refs/" not in report:
            refusal = _REFUSAL.search(report) if b"unpack ok" in report else None
            raise Refused(show(refusal[1])) if refusal else Failed(show(report))

    async def push(self, request: bytes) -> None:
        await self.advertisement()
        await self.send(request)

    async def poll(self, ref: str = "HEAD") -> str:
        """The two requests of a fetch that finds nothing new. Returns the ref's id, or nothing."""
        await self._exchange("GET", "info/refs?service=git-upload-pack", _VERSION_2)
        return (await self._command("ls-refs", "peel", f"ref-prefix {ref}"))[4:44].decode()

    async def fetch(self, want: str, *arguments: str, objects_min: int = 1) -> None:
        """Nothing is unpacked, but the pack must say that it has so many objects."""
        answer = await self._command("fetch", f"want {want}", *arguments, "ofs-delta", "no-progress", "done")
        header = b""
        for line in pktline.split(answer):
            if (
                isinstance(line, bytes)
                and line.startswith(b"\1")
                and len(header := header + line[1:13]) >= 12
            ):
                break
        if not header.startswith(b"PACK") or int.from_bytes(header[8:12]) < objects_min:
            raise Failed(f"a fetch of {want} did not get {objects_min} objects: {show(answer, 80)}")

    async def _command(self, name: str, *arguments: str) -> bytes:
        first, *rest = (pktline.encode(line.encode()) for line in (f"command={name}", *arguments))
        answer = await self._post(
            "git-upload-pack", _VERSION_2, b"".join([first, pktline.DELIMITER, *rest, pktline.FLUSH])
        )
        if not answer.endswith(pktline.FLUSH):
            raise Failed(f"{name}: {show(answer[-200:])}")
        return answer

    async def _post(self, service: str, headers: str, body: bytes) -> bytes:
        headers += f"Content-Type: application/x-{service}-request\r\nContent-Length: {len(body)}\r\n"
        return await self._exchange("POST", service, headers, body)

    async def _exchange(self, verb: str, path: str, headers: str, body: bytes = b"") -> bytes:
        if not self._streams or self._streams[0].at_eof():  # A server may close an idle connection.
            self.close()
            tls = _tls() if self._is_tls else None
            self._streams = await asyncio.open_connection(*self._address, ssl=tls, limit=_BUFFER_BYTES)
        reader, writer = self._streams
        writer.write(f"{verb} {self.path}/{path} HTTP/1.1\r\n{self.headers}{headers}\r\n".encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if length := _LENGTH.search(head):
            answer = await reader.readexactly(int(length[1]))
        elif b"\r\ntransfer-encoding: chunked" in head:
            chunks = []
            while size := int(await reader.readline(), 16):
                chunks.append(await reader.readexactly(size))
                await reader.readexactly(2)
            await reader.readline()
            answer = b"".join(chunks)
        else:
            answer = await reader.read()
        if b"\r\nconnection: close" in head or head.startswith(b"http/1.0"):
            self.close()
        if head[9:12] != b"200":
            raise Failed(f"status {show(head[9:12])}: {show(answer.strip())}")
        return answer
