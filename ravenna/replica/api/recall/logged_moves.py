"""Read from log records who moved which of the users' refs, and how. Pure."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.transactions import origin_in


class LoggedMove(NamedTuple):
    """One request's move of one ref. `old` is `new` if a landing had nothing to add."""

    ref: bytes
    old: bytes
    new: bytes
    origin: pb.Origin
    is_landing: bool


def moves_in(records: Iterable[pb.LogRecord], after: int, through: int) -> list[LoggedMove]:
    """List the moves in a range of versions, in order. A merge queue's own refs are left out."""
    moves: list[LoggedMove] = []
    for entry in (entry for record in records for entry in record.entries):
        for transaction, outcome in zip(entry.commit.transactions, entry.outcomes, strict=True):
            if outcome.refusal or not after < outcome.version <= through:
                continue
            if transaction.HasField("queue"):
                moves += _landings_in(transaction)
                continue
            origin = origin_in(entry.commit, transaction)
            for update in transaction.updates:
                moves.append(LoggedMove(update.name, update.expected, update.new, origin, update.landed))
    return moves


def _landings_in(transaction: pb.Transaction) -> Iterator[LoggedMove]:
    """Yield a move for each entry that a merge queue has landed."""
    change = transaction.queue
    old = change.expected_tip
    for result in change.results:
        if result.commit:
            yield LoggedMove(change.branch, old, result.commit, result.entry.origin, is_landing=True)
            old = result.commit
