"""List what a token has done to a repository itself. A recall never undoes that, since it could lose work."""

from contextlib import aclosing

from ravenna.proto import recall_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.history import ACTION, LogHistory, Query, RefChange
from ravenna.refcas.state import State
from ravenna.replica.api.recall.plan import REVIEW
from ravenna.replica.api.recall.suspect import Suspect

_REASONS = {
    "created": "the token created it; if no one needs it, run `ravenna repo delete`",
    "deleted": "the token deleted it; `ravenna repo undelete` puts it back",
    "lifetime": "the token changed its lifetime; see `ravenna repo set-ttl`, or `ravenna repo undelete`",
}


async def standing_actions(
    suspect: Suspect, state: State, history: LogHistory
) -> list[tuple[api.RecallStep, RefChange]]:
    """Return a step for each kind of action by the suspect that still holds, with the newest such action."""
    newest: dict[str, RefChange] = {}
    query = Query(ACTION.__eq__, token_id=suspect.token_id, with_issued=True, since_ms=suspect.since_ms)
    async with aclosing(history.selected(query, state.version, state.history_version)) as changes:
        async for change in changes:
            if change.action and suspect.made(change.origin):
                newest.setdefault(_cause_of(change.action, state.header), change)
    return [
        (api.RecallStep(action=REVIEW, state="left", cause=cause, reason=reason), newest[cause])
        for cause, reason in _REASONS.items()
        if cause in newest
    ]


def _cause_of(action: pb.Action, header: pb.Header) -> str:
    """Name what an action has left for someone to settle, or return "" if that is nothing."""
    transaction = action.transaction
    match transaction.WhichOneof("change"):
        case "create" if not header.deleted_ms:
            return "created"
        case "delete" if header.deleted_ms:
            return "deleted"
        case "configure":
            expires_ms = transaction.configure.expires_ms
            if action.previous.settings.expires_ms != expires_ms == header.settings.expires_ms:
                return "lifetime"
    return ""
