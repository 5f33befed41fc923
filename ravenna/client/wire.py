"""The Connect protocol as a client speaks it, with no I/O. Both kinds of connection use this.

A plain call is a POST of one protobuf message. In a streaming call, each message comes in an envelope, and
the last envelope holds JSON that says whether the call failed.
"""

import json
import struct
from collections.abc import Mapping
from http import HTTPStatus

from google.protobuf.message import DecodeError

from ravenna import errors
from ravenna.errors import InvalidArgument, LimitExceeded, OutcomeUnknown, Unavailable

# The server closes a connection that is idle for 30 s. A request that met that would have an unknown outcome.
REUSE_SECONDS_MAX = 20
CONNECT_SECONDS = 10
UNARY_CONTENT_TYPE = "application/proto"
STREAMING_CONTENT_TYPE = "application/connect+proto"
ENVELOPE = struct.Struct(">BI")  # flags, which only the last has, and the length of what follows
# What decoding the response of some other kind of server may raise.
DECODING_ERRORS = (DecodeError, ValueError, LookupError, TypeError)


class Unreachable(Unavailable):
    """No connection was made, for a reason that a quick retry does not cure: silence, or a failure of TLS."""


def authorization(token: str) -> dict[str, str]:
    """Return the header that carries a token."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgument("the token holds characters that no token has")
    return {"authorization": f"Bearer {token}"}


def path_of(method: str) -> str:
    """Return the URL path of a method such as "Tokens/WhoAmI"."""
    return f"/ravenna.v1.{method}"


def in_envelope(message: bytes) -> bytes:
    """Return the body of a streaming call."""
    return ENVELOPE.pack(0, len(message)) + message


def check_for_proxy_error(url: str, status: int, headers: Mapping[str, str]) -> None:
    """Raise if a response is a proxy's page of error. Each of Ravenna's own errors has a request id."""
    if "x-request-id" in headers:
        return
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        raise LimitExceeded(
            f"a proxy at {url} refuses a request of this size; in nginx, raise client_max_body_size"
        )
    if status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT):
        raise OutcomeUnknown(f"a proxy at {url} got no answer from the server ({status})")


def is_success(status: int, headers: Mapping[str, str], content_type: str) -> bool:
    """Tell whether a response holds what was asked for, rather than an error."""
    return status == HTTPStatus.OK and headers.get("content-type") == content_type


def error_in(body: bytes, headers: Mapping[str, str]) -> errors.RavennaError:
    """Rebuild the error that a response holds."""
    failure = json.loads(body)
    return errors.from_code(failure["code"], failure["message"], _retry_seconds(headers))


def check_end_of_stream(last_envelope: bytes, headers: Mapping[str, str]) -> None:
    """Raise the error with which a stream has ended, if any. `headers` are those of its response."""
    failure = json.loads(last_envelope).get("error")
    if failure:
        raise errors.from_code(failure["code"], failure["message"], _retry_seconds(headers))


def _retry_seconds(headers: Mapping[str, str]) -> int:
    retry_after = headers.get("retry-after", "")
    return int(retry_after) if retry_after.isdecimal() else 0


def not_connected(url: str, cause: object, *, may_pass: bool) -> Unavailable:
    """Return the error for a request that was never sent. `may_pass` says that a retry is worth making."""
    error_class = Unavailable if may_pass else Unreachable
    return error_class(f"cannot reach the server at {url}: {cause}")


def broken_off(url: str, cause: object) -> OutcomeUnknown:
    """Return the error for a request whose response did not come whole."""
    return OutcomeUnknown(f"the server at {url} did not finish its answer: {cause}")


def not_understood(url: str) -> OutcomeUnknown:
    """Return the error for a response that cannot be decoded."""
    return OutcomeUnknown(f"{url} answered, but not as Ravenna does")
