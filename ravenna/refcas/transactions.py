"""What is kept of an accepted transaction: who asked for it, its idempotency key, and its status."""

from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import copy_message


def origin_in(commit: pb.Commit, transaction: pb.Transaction) -> pb.Origin:
    """Return who asked for one of a Commit's transactions. It is blank if the Commit does not say."""
    return commit.origins[transaction.origin] if transaction.origin < len(commit.origins) else pb.Origin()


def idempotency_record(transaction: pb.Transaction, version: int, time_ms: int) -> pb.IdempotencyKey:
    """Return what is stored of an accepted transaction, so that a repeat of it gets the same response."""
    # A change that joins a merge queue has no commit on the branch yet.
    moves_a_ref = transaction.updates and not transaction.HasField("queue")
    return pb.IdempotencyKey(
        key=transaction.idempotency_key,
        version=version,
        time_ms=time_ms,
        oid=transaction.updates[0].new if moves_a_ref else b"",
        digest=transaction.idempotency_digest,
    )


def status_record(commit: pb.Commit, transaction: pb.Transaction, version: int, time_ms: int) -> pb.Status:
    """Return the status that an accepted transaction sets, with who set it and when."""
    status = copy_message(transaction.status)
    status.actor = origin_in(commit, transaction).actor
    status.version = version
    status.time_ms = time_ms
    return status
