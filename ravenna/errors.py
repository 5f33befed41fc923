"""The faults that users can be shown. Each has a code that gRPC and Connect share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger(__name__)

# How some refusals of a ref begin. Git's protocol has no codes, so clients go by these words.
DENIED, FETCH_FIRST, ATOMIC_FAILED = "permission denied", "fetch first", "atomic push failed"


class RavennaError(Exception):
    """Its text is one line, names the cause and holds no secret."""

    code = "internal"
    http_status = 500
    request_id = ""  # for a client: what the server's log calls the request


class InvalidArgument(RavennaError):
    code = "invalid_argument"
    http_status = 400


class FailedPrecondition(RavennaError):
    code = "failed_precondition"
    http_status = 400


class Unauthenticated(RavennaError):
    code = "unauthenticated"
    http_status = 401


class PermissionDenied(RavennaError):
    code = "permission_denied"
    http_status = 403


class NotFound(RavennaError):
    code = "not_found"
    http_status = 404


class AlreadyExists(RavennaError):
    code = "already_exists"
    http_status = 409


class Aborted(RavennaError):
    """Lost a race, or the client left."""

    code = "aborted"
    http_status = 409


class Conflict(Aborted):
    """Commits cannot land, since these paths conflict with the branch."""

    def __init__(self, paths: Sequence[str]) -> None:
        shown = show(", ".join(paths).encode(), 1000)
        super().__init__(f"nothing landed: the commits conflict with the branch{' in ' * bool(paths)}{shown}")
        self.paths = list(paths)


class LimitExceeded(RavennaError):
    code = "resource_exhausted"
    http_status = 429


class Throttled(LimitExceeded):
    """Over a quota that time refills."""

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


class OutcomeUnknown(RavennaError):
    """A write may or may not have taken effect."""

    code = "unknown"


class DeadlineExceeded(RavennaError):
    code = "deadline_exceeded"
    http_status = 504


def from_code(code: str, message: str) -> RavennaError:
    kinds = {kind.code: kind for kind in RavennaError.__subclasses__()}
    return kinds.get(code, RavennaError)(message)


def presentable(error: Exception, event: str, **fields: str) -> RavennaError:
    """A bug goes to the log, and users hear only that there was one."""
    if isinstance(error, RavennaError):
        return error
    log.error(event, extra=fields, exc_info=error)
    return RavennaError("internal error; the server's log has the details")


def show(text: bytes, bytes_max: int = 200) -> str:
    """Users' bytes as one short, printable line, for use in a message."""
    decoded = text[:bytes_max].decode(errors="backslashreplace")
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in decoded)
    return printable + "..." * (len(text) > bytes_max)


@contextmanager
def disk_errors(action: str, advice: str = "") -> Iterator[None]:
    """Report a failure of the server's disk by its cause, and without the server's paths."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the server cannot {action}: {error.strerror or error}{advice}") from error
