"""The faults that users can be shown. Each has a code that gRPC and Connect share, and an HTTP status.

Any other exception is a bug, of which users hear only that it happened: see `error_for_user`.
"""

import errno
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ravenna.proto.conflicts_pb2 import FileConflict

log = logging.getLogger(__name__)

# How some refusals of a ref begin. Git prints them, and users' scripts may look for these words.
DENIED = "permission denied"
FETCH_FIRST = "fetch first"
ATOMIC_FAILED = "atomic push failed"


class RavennaError(Exception):
    """The base of all errors that users see. Its text is one line, names the cause and holds no secret."""

    code = "internal"
    http_status = 500
    request_id = ""  # for a client: what the server's log calls the request


class InvalidArgument(RavennaError):
    """The request is malformed, and would be refused in any state."""

    code = "invalid_argument"
    http_status = 400


class FailedPrecondition(RavennaError):
    """The request is well formed, but something else must change before it can succeed."""

    code = "failed_precondition"
    http_status = 400


class Unauthenticated(RavennaError):
    """The request needs a token, and has none that is valid."""

    code = "unauthenticated"
    http_status = 401


class PermissionDenied(RavennaError):
    """The token is valid, but may not do this."""

    code = "permission_denied"
    http_status = 403


class NotFound(RavennaError):
    """What the request names does not exist, or is hidden from this caller."""

    code = "not_found"
    http_status = 404


class AlreadyExists(RavennaError):
    """What the request would create exists already."""

    code = "already_exists"
    http_status = 409


class Aborted(RavennaError):
    """The request lost a race with another, or its client left."""

    code = "aborted"
    http_status = 409


class Conflict(Aborted):
    """Commits cannot land or be merged, since `paths` conflict with the branch.

    For the first of those, `details` has the kind of conflict, its hunks, and the commit that it is with.
    """

    def __init__(
        self, paths: Sequence[str], details: "Sequence[FileConflict]" = (), is_merge: bool = False
    ) -> None:
        shown = show(", ".join(paths).encode(), 1000)
        where = f" in {shown}" if paths else ""
        if is_merge:
            super().__init__(f"nothing was merged: there are conflicts{where}; give or delete each such file")
        else:
            super().__init__(f"nothing landed: the commits conflict with the branch{where}")
        self.paths = list(paths)
        self.details = list(details)


class LimitExceeded(RavennaError):
    """The request is over a limit or a quota."""

    code = "resource_exhausted"
    http_status = 429


class Throttled(LimitExceeded):
    """The caller is over a quota that time refills, and may try again after `retry_seconds`."""

    def __init__(self, message: str, retry_seconds: int = 1) -> None:
        super().__init__(f"{message}; try again in {retry_seconds} s")
        self.retry_seconds = retry_seconds


class DataLoss(RavennaError):
    """Something stored is missing or corrupt."""

    code = "data_loss"


class Unavailable(RavennaError):
    """Nothing was changed, and trying again may work."""

    code = "unavailable"
    http_status = 503


class DiskFull(Unavailable):
    """The server has no room for what it must write."""


class OutcomeUnknown(RavennaError):
    """A write may or may not have taken effect."""

    code = "unknown"


class DeadlineExceeded(RavennaError):
    """The work took too long, or something that it waited for fell silent."""

    code = "deadline_exceeded"
    http_status = 504


# Built before other modules add subclasses, which inherit the code "internal" and would take its entry.
_CLASSES_BY_CODE = {error_class.code: error_class for error_class in RavennaError.__subclasses__()}


def from_code(code: str, message: str, retry_seconds: int = 0) -> RavennaError:
    """Rebuild an error that another process has sent. An unknown code gives a plain `RavennaError`."""
    if retry_seconds and code == Throttled.code:
        error = Throttled(message, retry_seconds)
        error.args = (message,)  # It already says when to try again.
        return error
    return _CLASSES_BY_CODE.get(code, RavennaError)(message)


def error_for_user(error: Exception, event: str, **fields: str) -> RavennaError:
    """Return the error to show a user for any exception.

    A bug is logged as `event`, with its traceback and `fields`, and the user hears only that there was one.
    """
    if isinstance(error, RavennaError):
        return error
    log.error(event, extra=fields, exc_info=error)
    return RavennaError("internal error; the server's log has the details")


def show(text: bytes, bytes_max: int = 200) -> str:
    """Turn users' bytes into one short, printable line, for use in a message."""
    decoded = text[:bytes_max].decode(errors="backslashreplace")
    # `ascii` gives a character's escape sequence, between quotes.
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in decoded)
    return f"{printable}..." if len(text) > bytes_max else printable


@contextmanager
def disk_errors(action: str, advice: str = "") -> Iterator[None]:
    """Report a failure of the server's disk by its cause, and without the server's paths."""
    try:
        yield
    except OSError as error:
        error_type = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Unavailable
        raise error_type(f"the server cannot {action}: {error.strerror or error}{advice}") from error
