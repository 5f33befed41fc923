"""Who may give a repository a lifetime, or change it. Pure.

When its lifetime ends, a compactor deletes the repository: see `compaction/expiry.py`. So to bring that
nearer takes the right to delete. To put it off loses nothing, and takes only the right to create.
"""

from ravenna.access import Caller, rights
from ravenna.errors import PermissionDenied
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import DEFAULT_RETAIN_SECONDS
from ravenna.units import duration_text


def check_first_retention(caller: Caller, request: api.CreateRepositoryRequest) -> None:
    """Raise if a caller who may not delete asks for both a lifetime and a short retention.

    Others may come to push to the repository, and their work could then not be put back.
    """
    is_short = request.HasField("retain_seconds") and request.retain_seconds < DEFAULT_RETAIN_SECONDS
    if request.ttl_seconds and is_short and not rights.may_delete(caller):
        raise PermissionDenied(
            f"token {caller.name} may not give {request.name} both a lifetime and a retention under "
            f"{duration_text(DEFAULT_RETAIN_SECONDS)}{rights.DELETE_ADVICE}"
        )


def check_change(caller: Caller, header: pb.Header, new_expires_ms: int) -> None:
    """Raise if the repository would be deleted sooner than it is now, and the caller may not delete it."""
    old_expires_ms = header.settings.expires_ms
    if not new_expires_ms or 0 < old_expires_ms <= new_expires_ms or rights.may_delete(caller):
        return
    what = f"shorten the lifetime of {header.name}" if old_expires_ms else f"give {header.name} a lifetime"
    raise PermissionDenied(f"token {caller.name} may not {what}{rights.DELETE_ADVICE}")
