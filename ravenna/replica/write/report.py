"""The report stage of a push: tell the client what became of each ref, and log any refusal."""

import logging
from collections.abc import Mapping, Sequence

from ravenna.access import Caller
from ravenna.errors import (
    Aborted,
    InvalidArgument,
    LimitExceeded,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Throttled,
    Unavailable,
    show,
)
from ravenna.git import receive
from ravenna.git.receive import ErrorCode, PushRequest
from ravenna.metrics import Metrics
from ravenna.replica.write.authorize import OTHER_REF_REFUSED, OverRefQuota
from ravenna.replica.write.collisions import TooLargeToCompare
from ravenna.replica.write.connect import MissingLink
from ravenna.replica.write.pipeline import WriteResult
from ravenna.replica.write.quotas import RepositoryFull
from ravenna.runtime import REQUEST_ID

log = logging.getLogger(__name__)

# The code of a ref's refusal, by the error that the API would raise for it.
_REFUSAL_CODES: dict[type[RavennaError], ErrorCode] = {
    Aborted: ErrorCode.MOVED,
    PermissionDenied: ErrorCode.DENIED,
    Unavailable: ErrorCode.TEMPORARY,
    OverRefQuota: ErrorCode.REF_QUOTA,
}


def report(
    push: PushRequest,
    result: WriteResult,
    messages: Sequence[str],
    caller: Caller,
    name: str,
    metrics: Metrics,
    statuses: bytes | None = None,
) -> bytes:
    """Build the response to a push to the repository `name`, and count it as accepted or refused.

    `messages` are lines for git to print. If the client has asked for no report, a refusal is raised.
    `statuses` are from `encode_statuses`, if the caller has run that in a thread.
    """
    error = result.error
    refusals = _refusals_with_error(result, push.shallow) if error else result.updates.refusals
    if not refusals:
        metrics.pushes_accepted.inc()
        accepted = statuses or receive.encode_report(push, refusals)
        if messages:
            return receive.encode_messages(push.capabilities, messages) + accepted
        return accepted

    metrics.pushes_refused.inc()
    ref, reason = next(iter(refusals.items()))
    level = logging.ERROR if error and error.http_status >= 500 else logging.INFO
    fields = {"repository": name, "actor": caller.name, "ref": show(ref), "cause": reason}
    log.log(level, "refused", extra=fields)
    if not push.capabilities.wants_report:  # Such a client takes any 200 for success.
        raise error or InvalidArgument(f"{show(ref)}: {reason}")

    request_id = REQUEST_ID.get()
    if request_id:  # With it, a user can find the refusal in the server's log.
        messages = [*messages, f"request {request_id}"]
    statuses = statuses or _encode_refusals(push, result, refusals)
    return receive.encode_messages(push.capabilities, messages) + statuses


def encode_statuses(push: PushRequest, result: WriteResult) -> bytes:
    """Encode what became of each ref. It is the slow part of `report`, and a thread may run it."""
    refusals = _refusals_with_error(result, push.shallow) if result.error else result.updates.refusals
    return _encode_refusals(push, result, refusals) if refusals else receive.encode_report(push, refusals)


def _refusals_with_error(result: WriteResult, shallow: bool) -> dict[bytes, str]:
    """The refusals, with the result's error as the reason for each ref that had been going ahead."""
    reason = str(result.error)
    if shallow and isinstance(result.error, MissingLink):
        reason += "; shallow update not allowed, run git fetch --unshallow"
    refusals = dict(result.updates.refusals)
    for command in (*result.updates.allowed, *result.updates.landings):
        refusals[command.name] = reason
    return refusals


def _encode_refusals(push: PushRequest, result: WriteResult, refusals: Mapping[bytes, str]) -> bytes:
    """Encode the report of a push that was refused in part or whole."""
    error = result.error
    # A pack with a missing link is sound in itself, so that is reported against the refs alone.
    is_packs_fault = isinstance(error, InvalidArgument | LimitExceeded) and not isinstance(error, MissingLink)
    unpack_error = str(error) if is_packs_fault else None
    if not push.capabilities.wants_error_codes:
        return receive.encode_report(push, refusals, unpack_error)

    error_code = _code_of_error(error) if error else ErrorCode.FINAL
    codes = dict.fromkeys(refusals, error_code)
    # The push is atomic, so the first stage to refuse a ref was the last, and `error_type` holds for them
    # all.
    refusal_code = _REFUSAL_CODES.get(result.updates.error_type, ErrorCode.FINAL)
    for ref, reason in result.updates.refusals.items():
        codes[ref] = ErrorCode.OTHER_REF if reason is OTHER_REF_REFUSED else refusal_code
    return receive.encode_report(push, refusals, unpack_error, codes, error_code if is_packs_fault else None)


def _code_of_error(error: RavennaError) -> ErrorCode:
    """The code of an error that stopped the whole push."""
    if isinstance(error, Throttled | Unavailable | OutcomeUnknown):
        return ErrorCode.TEMPORARY
    if isinstance(error, RepositoryFull | TooLargeToCompare):  # Smaller pushes would not help.
        return ErrorCode.FINAL
    if isinstance(error, LimitExceeded):
        return ErrorCode.PACK_TOO_LARGE
    if isinstance(error, InvalidArgument) and not isinstance(error, MissingLink):
        return ErrorCode.BAD_OBJECT
    return ErrorCode.FINAL
