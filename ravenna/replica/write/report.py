"""The report stage: tell git what became of each ref, and the log of any refusal."""

import logging
from collections.abc import Sequence

from ravenna.access import Caller
from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import receive
from ravenna.git.receive import PushRequest
from ravenna.metrics import Metrics
from ravenna.replica.write.connect import MissingLink
from ravenna.replica.write.pipeline import WriteResult
from ravenna.runtime import REQUEST_ID

log = logging.getLogger(__name__)


def report(
    push: PushRequest,
    result: WriteResult,
    messages: Sequence[str],
    caller: Caller,
    name: str,
    metrics: Metrics,
) -> bytes:
    """`messages` are for git to print. Raises the refusal, for a client that has asked for no report."""
    error = result.error
    refusals = _with_error(result, push.shallow) if error else result.updates.refusals
    if not refusals:
        metrics.pushes_accepted.inc()
        accepted = receive.report(push, refusals)
        return receive.messages(push.capabilities, messages) + accepted if messages else accepted

    metrics.pushes_refused.inc()
    ref, reason = next(iter(refusals.items()))
    level = logging.ERROR if error and error.http_status >= 500 else logging.INFO
    log.log(
        level, "refused", extra={"repository": name, "actor": caller.name, "ref": show(ref), "cause": reason}
    )
    if not push.capabilities.wants_report:  # Such a client takes any 200 for success.
        raise error or InvalidArgument(f"{show(ref)}: {reason}")
    if request_id := REQUEST_ID.get():
        messages = [*messages, f"request {request_id}"]
    is_packs_fault = isinstance(error, InvalidArgument | LimitExceeded) and not isinstance(error, MissingLink)
    unpack_error = str(error) if is_packs_fault else None
    return receive.messages(push.capabilities, messages) + receive.report(push, refusals, unpack_error)


def _with_error(result: WriteResult, shallow: bool) -> dict[bytes, str]:
    """The refusals, with the result's error as the reason for each ref that had been going ahead."""
    reason = str(result.error)
    if shallow and isinstance(result.error, MissingLink):
        reason += "; shallow update not allowed, run git fetch --unshallow"
    updates = result.updates
    return {**updates.refusals, **{command.name: reason for command in (*updates.allowed, *updates.landings)}}
