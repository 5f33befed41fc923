"""The HTTP requests of a webhook."""

import asyncio
import errno
import os
import socket
from base64 import b64encode
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
from yarl import URL

from ravenna.proto import records_pb2 as pb
from ravenna.replica.hooks import addresses, payloads
from ravenna.runtime import Runtime


class Response(NamedTuple):
    """What became of one try to deliver."""

    status: int  # zero if the receiver gave none
    error: str  # empty if it accepted the delivery

    @property
    def is_gone(self) -> bool:
        """Whether the receiver asks for no more deliveries."""
        return self.status == HTTPStatus.GONE


class Receiver:
    """One hook's connection to its receiver, which stays open between deliveries. `close` it after use."""

    def __init__(self, hook: pb.Hook, runtime: Runtime) -> None:
        self._secret = hook.secret
        self._runtime = runtime
        url = URL(hook.url)
        self._url = url.with_user(None)
        headers = {}
        if url.user or url.password:
            login = f"{url.user or ''}:{url.password or ''}"
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=_checked_socket),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trust_env=False,  # Through a proxy, the check of addresses would see only the proxy's.
        )

    async def close(self) -> None:
        """Close the connection."""
        await self._session.close()

    async def post(self, delivery: payloads.Delivery) -> Response:
        """Try once to deliver. An error holds nothing of the URL, nor of what the receiver has sent."""
        limits = self._runtime.limits.hooks
        headers = payloads.headers(delivery, self._secret, self._runtime.now_ms() // 1000)
        status = 0
        error = ""
        try:
            async with (
                asyncio.timeout(limits.delivery_seconds),
                self._session.post(
                    self._url, data=delivery.body, headers=headers, allow_redirects=False
                ) as response,
            ):
                status = response.status
                # The body is of no use, but only a connection that has been read to its end is kept.
                async for _ in response.content.iter_any():
                    if response.content.total_bytes > limits.receiver_response_bytes_max:
                        break
        except TimeoutError:
            error = f"the receiver did not answer within {limits.delivery_seconds:g} s"
        except (aiohttp.ClientError, OSError, ValueError) as failure:
            error = _describe_failure(failure)
        if status:  # Then it does not matter what became of the body.
            error = _describe_status(status)
        self._runtime.metrics.hook_deliveries.labels("failed" if error else "accepted").inc()
        return Response(status, error)


def _checked_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Make the socket for one address. Checking here leaves a name no time to resolve to something else."""
    family, socket_type, protocol, _, address = address_info
    if addresses.is_refused(str(address[0])):
        raise OSError(errno.EPERM, addresses.REFUSED)
    return socket.socket(family, socket_type, protocol)


def _describe_status(status: int) -> str:
    if 200 <= status < 300:
        return ""
    advice = ", and redirects are not followed" if 300 <= status < 400 else ""
    return f"the receiver answered {status}{advice}"


def _describe_failure(failure: Exception) -> str:
    """Say why a request failed. The exception's own text may repeat the URL."""
    match failure:
        case aiohttp.ClientConnectorCertificateError():
            return "the receiver's certificate is not trusted, has expired, or is for another name"
        case aiohttp.ClientSSLError():
            return "TLS with the receiver failed"
        case aiohttp.ClientConnectorDNSError():
            return "the receiver's name does not resolve"
        case aiohttp.ClientConnectorError() if addresses.REFUSED in str(failure.os_error):
            return addresses.REFUSED
        case aiohttp.ClientConnectorError():
            cause = f": {os.strerror(failure.errno)}" if failure.errno else ""
            return f"cannot connect to the receiver{cause}"
        case aiohttp.ClientConnectionError() | OSError():
            return "the receiver closed the connection without an answer"
        case ValueError():
            return "the hook's URL cannot be requested"
    return "the receiver's answer is not HTTP"
