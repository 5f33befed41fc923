"""A client for Git's smart HTTP protocol that does as little work as it can. Oids are SHA-1, in hex."""

import asyncio
import re
import ssl
import zlib
from base64 import b64encode
from functools import cache
from urllib.parse import unquote, urlsplit

from ravenna.bench.transport import HttpConnection
from ravenna.errors import InvalidArgument, show
from ravenna.git import pktline

_REFUSAL = re.compile(rb"ng refs/\S+ ([^\n]*)")
_VERSION_2 = "Git-Protocol: version=2\r\n"
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = 31  # has zlib expect a gzip header

# What git 2.39 sends for a push, after Host and Authorization, as GIT_TRACE_CURL=1 shows it.
_GIT_GET_HEADERS = (
    "User-Agent: git/2.39.5\r\n"
    "Accept: */*\r\n"
    "Accept-Encoding: deflate, gzip, br, zstd\r\n"
    "Accept-Language: en-US, *;q=0.9\r\n"
    "Pragma: no-cache\r\n"
)
_GIT_POST_HEADERS = (
    "User-Agent: git/2.39.5\r\n"
    "Accept-Encoding: deflate, gzip, br, zstd\r\n"
    "Content-Type: application/x-git-receive-pack-request\r\n"
    "Accept: application/x-git-receive-pack-result\r\n"
    "Accept-Language: en-US, *;q=0.9\r\n"
)


class Failed(Exception):
    """The server did not respond as it should."""


class Refused(Failed):
    """The server took the pack, and would not move the ref."""


# All that a failed operation can raise. ValueError is for a response that cannot be parsed.
FAULTS = (Failed, OSError, EOFError, ValueError, zlib.error)

_tls_context = cache(ssl.create_default_context)  # Loading the certificates is too slow to repeat.


class Connection:
    """One client of a repository, with one request at a time. It connects when it needs to.

    A token replaces the URL's password. Every operation raises one of `FAULTS` if it fails.
    """

    def __init__(self, url: str, token: str = "") -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            parts = urlsplit("")  # It is refused below, in words that do not quote the URL.
        if parts.scheme not in ("http", "https") or not parts.hostname or not parts.path.strip("/"):
            raise InvalidArgument("give the URL of a repository, over http or https, with its login in it")
        if "@" in parts.path + parts.query + parts.fragment:  # What follows would show the password.
            raise InvalidArgument("the URL's login has a /, ? or # in it: write those as %2F, %3F and %23")
        host = parts.netloc.rpartition("@")[2]
        self.path = parts.path.rstrip("/")
        self.origin = f"{parts.scheme}://{host}"
        self.bare_url = self.origin + self.path  # with no login
        self.password = token or unquote(parts.password or "")
        self.login = ""  # the Authorization header's whole line, if there is a login
        anonymous = f"Host: {host}\r\n"
        signed = anonymous
        if token or parts.username:
            credentials = f"{unquote(parts.username or 'bench')}:{self.password}"
            self.login = f"Authorization: Basic {b64encode(credentials.encode()).decode()}"
            signed += f"{self.login}\r\n"
        self.headers = f"{signed}User-Agent: git/ravenna-bench\r\n"
        self._is_tls = parts.scheme == "https"
        self._http: HttpConnection | None = None

        # The heads of the requests of `push_like_git` are built once, and not for each push.
        get = f"GET {self.path}/info/refs?service=git-receive-pack HTTP/1.1\r\n"
        post = f"POST {self.path}/git-receive-pack HTTP/1.1\r\n"
        self._git_anonymous_get = f"{get}{anonymous}{_GIT_GET_HEADERS}\r\n".encode()
        self._git_signed_get = f"{get}{signed}{_GIT_GET_HEADERS}\r\n".encode()
        self._git_post = f"{post}{signed}{_GIT_POST_HEADERS}".encode()

    def close(self) -> None:
        """Close the socket. A later operation opens another."""
        if self._http:
            self._http.close()
            self._http = None

    async def advertisement(self) -> bytes:
        """Get the ref advertisement that begins a push, unparsed."""
        return await self._exchange("GET", "info/refs?service=git-receive-pack", "")

    async def send(self, request: bytes) -> None:
        """Post the body of a push, without first asking for the refs. Raises `Refused` if no ref moves."""
        _check_report(await self._post("git-receive-pack", "", request))

    async def push(self, request: bytes) -> None:
        """Push with two requests, the advertisement and the body, on a connection that stays open."""
        await self.advertisement()
        await self.send(request)

    async def push_like_git(self, request: bytes) -> None:
        """Push as `git push` does: on a new connection, with the login sent only after a 401."""
        try:
            http = await self._connect()
            status, body = await http.request(self._git_anonymous_get)
            if status == 401 and self.login:
                if not http.is_open:
                    http = await self._connect()
                status, body = await http.request(self._git_signed_get)
            _check_status(status, body)

            if not http.is_open:
                http = await self._connect()
            post = b"%sContent-Length: %d\r\n\r\n%s" % (self._git_post, len(request), request)
            status, body = await http.request(post)
        finally:
            self.close()
        if body.startswith(_GZIP_MAGIC):
            body = zlib.decompress(body, wbits=_GZIP_WBITS)
        _check_status(status, body)
        _check_report(body)

    async def poll(self, ref: str = "HEAD") -> str:
        """Make the two requests of a fetch that finds nothing new. Returns the ref's oid, or empty."""
        await self._exchange("GET", "info/refs?service=git-upload-pack", _VERSION_2)
        response = await self._command("ls-refs", "peel", f"ref-prefix {ref}")
        return response[4:44].decode()  # The first line has 4 digits of length, and then the oid.

    async def fetch(self, want: str, *arguments: str, objects_min: int = 1) -> None:
        """Download the pack for a commit. `arguments` are further lines of the fetch, such as "deepen 1".

        Nothing is unpacked, but the pack's header must count at least `objects_min` objects.
        """
        response = await self._command(
            "fetch", f"want {want}", *arguments, "ofs-delta", "no-progress", "done"
        )
        header = b""  # The pack's first 12 bytes are "PACK", a version and the count. They may span lines.
        for line in pktline.split(response):
            if isinstance(line, bytes) and line.startswith(b"\1"):  # the side-band's channel for the pack
                header += line[1:13]
                if len(header) >= 12:
                    break
        if not header.startswith(b"PACK") or int.from_bytes(header[8:12]) < objects_min:
            raise Failed(f"a fetch of {want} did not get {objects_min} objects: {show(response, 80)}")

    async def _command(self, name: str, *arguments: str) -> bytes:
        """Run a command of protocol version 2, and return its whole response."""
        first, *rest = (pktline.encode(line.encode()) for line in (f"command={name}", *arguments))
        body = b"".join([first, pktline.DELIMITER, *rest, pktline.FLUSH])
        response = await self._post("git-upload-pack", _VERSION_2, body)
        if not response.endswith(pktline.FLUSH):
            raise Failed(f"{name}: {show(response[-200:])}")
        return response

    async def _post(self, service: str, headers: str, body: bytes) -> bytes:
        headers += f"Content-Type: application/x-{service}-request\r\nContent-Length: {len(body)}\r\n"
        return await self._exchange("POST", service, headers, body)

    async def _exchange(self, verb: str, path: str, headers: str, body: bytes = b"") -> bytes:
        http = self._http
        if not (http and http.is_open):  # A server may close an idle connection.
            http = await self._connect()
        head = f"{verb} {self.path}/{path} HTTP/1.1\r\n{self.headers}{headers}\r\n"
        status, response = await http.request(head.encode() + body)
        _check_status(status, response)
        return response

    async def _connect(self) -> HttpConnection:
        self.close()
        loop = asyncio.get_running_loop()
        tls = _tls_context() if self._is_tls else None
        _, http = await loop.create_connection(lambda: HttpConnection(loop), *self._address, ssl=tls)
        self._http = http
        return http


def _check_status(status: int, body: bytes) -> None:
    if status != 200:
        raise Failed(f"status {status}: {show(body.strip())}")


def _check_report(report: bytes) -> None:
    """Raise unless the report of a push accepts its pack and a ref. It may be inside a side-band."""
    if b"unpack ok" not in report:
        raise Failed(show(report))
    if b"ok refs/" not in report:
        refusal = _REFUSAL.search(report)
        if refusal:
            raise Refused(show(refusal[1]))
        raise Failed(show(report))
