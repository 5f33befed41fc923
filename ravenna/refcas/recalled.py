"""The rule that shuts a recalled token out of a repository. Pure.

A revocation stops new requests, but a write that a replica has taken may reach the log any time later. So a
recall first names the token in the repository's settings. The log up to that change then has all that the
token will ever have written.
"""

from collections.abc import Container

from ravenna.proto import records_pb2 as pb

RECALLED = "the token has been recalled"


def is_recalled(origin: pb.Origin, recalled_tokens: Container[str]) -> bool:
    """Whether a request's token, or the issuer of that, is among the recalled ones."""
    return origin.token_id in recalled_tokens or origin.issuer_id in recalled_tokens


def recall_refusal(
    transaction: pb.Transaction, origin: pb.Origin, recalled_tokens: Container[str]
) -> pb.Outcome | None:
    """Return the refusal of a transaction of a recalled token, or None."""
    if not is_recalled(origin, recalled_tokens):
        return None
    # A merge queue may go on with an entry that it has, until the recall cancels that.
    if transaction.HasField("queue") and not transaction.queue.HasField("join"):
        return None
    first = transaction.updates[0] if transaction.updates else pb.RefUpdate()
    # Others' landings are chained to this one. After a lost race they are worked out again, without it.
    refusal = pb.Outcome.MOVED if first.landed else pb.Outcome.RULE
    return pb.Outcome(refusal=refusal, ref=first.name, reason=RECALLED)
