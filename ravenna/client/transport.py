"""Find a server, and call its methods in the Connect convention."""

import json
import os
import struct
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import urllib3
from google.protobuf.message import DecodeError, Message

from ravenna import errors
from ravenna.errors import FailedPrecondition, InvalidArgument, OutcomeUnknown, Unavailable
from ravenna.layout import TOKEN_FILE, URL_FILE, default_data_folder, read_line

M = TypeVar("M", bound=Message)

_CONNECT_SECONDS = 10
_CONNECTIONS_KEPT = 32
_PROTO, _STREAMING = "application/proto", "application/connect+proto"
_ENVELOPE = struct.Struct(">BI")


def discover(data: Path | None) -> tuple[str, str]:
    """The URL and the token, from the environment or else from a data folder on this machine."""
    folder = data or Path(_variable("RAVENNA_DATA") or default_data_folder()).expanduser()
    url, token = _variable("RAVENNA_URL").rstrip("/"), _variable("RAVENNA_TOKEN")
    if url and token:
        return url, token
    try:
        local_url, local_token = read_line(folder / URL_FILE), read_line(folder / TOKEN_FILE)
    except OSError as error:
        raise FailedPrecondition(f"cannot read the data folder {folder}: {error.strerror}") from None
    if not (url := url or local_url):
        raise FailedPrecondition(
            f"no server has run in {folder}: start `ravenna serve`, or set RAVENNA_URL and RAVENNA_TOKEN"
        )
    # The folder's token goes to no server but the folder's own.
    if not (token := token or _variable("RAVENNA_ADMIN_TOKEN") or (local_token if url == local_url else "")):
        raise FailedPrecondition("there is no token for the server: set RAVENNA_TOKEN")
    return url, token


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


class Transport:
    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        try:
            parsed = urllib3.util.parse_url(url.strip())
        except ValueError:
            parsed = urllib3.util.Url()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InvalidArgument("the server's URL must look like http://HOST:PORT")
        if not (token := token.strip()).isascii() or not token.isprintable():
            raise InvalidArgument("the token holds characters that no token has")
        self.url = parsed._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self._pool = urllib3.PoolManager(
            headers={"authorization": f"Bearer {token}"},
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout_seconds),
            retries=False,
            maxsize=_CONNECTIONS_KEPT,
        )

    def close(self) -> None:
        self._pool.clear()

    def call(self, method: str, request: Message, kind: type[M]) -> M:
        with self._posting(method, _PROTO, request.SerializeToString()) as response:
            return kind.FromString(response.read())

    def stream(self, method: str, request: Message, kind: type[M]) -> Generator[M, None, None]:
        data = request.SerializeToString()
        with self._posting(method, _STREAMING, _ENVELOPE.pack(0, len(data)) + data) as response:
            while True:
                flags, length = _ENVELOPE.unpack(response.read(_ENVELOPE.size))
                data = response.read(length) if length else b""
                if flags:
                    break
                yield kind.FromString(data)
            response.read()
            if failure := json.loads(data).get("error"):
                raise errors.from_code(failure["code"], failure["message"])

    @contextmanager
    def _posting(self, method: str, content_type: str, body: bytes) -> Iterator[urllib3.BaseHTTPResponse]:
        with self.request("POST", f"/ravenna.v1.{method}", {"content-type": content_type}, body) as response:
            if response.status != 200 or response.headers.get("content-type") != content_type:
                failure = json.loads(response.read())
                raise errors.from_code(failure["code"], failure["message"])
            yield response

    @contextmanager
    def request(
        self, verb: str, path: str, headers: Mapping[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        url, headers = self.url + path, {**self._pool.headers, **headers}
        try:
            with closing(
                self._pool.request(verb, url, body=body, headers=headers, preload_content=False)
            ) as response:
                try:
                    yield response
                except errors.RavennaError as error:
                    error.request_id = response.headers.get("x-request-id", "")
                    raise
        except (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.SSLError) as error:
            cause = getattr(error.__cause__, "strerror", None) or error.__cause__ or error
            raise Unavailable(f"cannot reach the server at {self.url}: {cause}") from None
        except (urllib3.exceptions.HTTPError, struct.error) as error:
            raise OutcomeUnknown(f"the server at {self.url} did not finish its answer: {error}") from None
        except (DecodeError, ValueError, LookupError, TypeError):
            raise OutcomeUnknown(f"{self.url} answered, but not as Ravenna does") from None
