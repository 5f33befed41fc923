"""Decide what a merge queue does next, from its chain and its budget of candidates. Pure.

Design note

Every candidate is a prefix of the queue, so each assumes that those before it pass. They are spaced by the
*batch size*, which grows while changes pass and shrinks with the rate of failure.

A pass lands all that its candidate holds. A failure says only that some change in the candidate is bad. So
the candidates behind it are dropped, and the free places are spread over the changes before it, to be tested
in parallel. Their passes move the branch up to the culprit.

A change is refused only when it is the first of the queue, and the candidate that holds nothing else has
failed. Likewise, a conflict counts only once the commit that it was found on is on the branch.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.gates import Gate
from ravenna.refcas.queues import Queue
from ravenna.replica.land.merge_queue.chain import Chain, Trial, Verdict, changes_something

_BATCH_SIZE_MAX = 64
# A new queue behaves as if it had seen this many changes, of which this many failed.
_PRIOR_CHANGES = 25
_PRIOR_FAILURES = 0.5
# How many bad changes all candidates together are to hold, on average, and how many one may.
_BAD_IN_ALL = 1.7
_BAD_IN_ONE = 0.5
# If candidates that each add one change would hold this many bad ones, batches do not pay: a failed batch
# costs a second round of checks, which single changes never need.
_BAD_IN_SINGLES = 0.6


class Land(NamedTuple):
    """End the first entries as their builds say, and move the branch to the last of those builds."""

    length: int


class Refuse(NamedTuple):
    """Refuse all the entries that a trial's candidate holds."""

    trial: Trial


class Retry(NamedTuple):
    """Publish a failed candidate again, under a new name."""

    trial: Trial


class Publish(NamedTuple):
    """Cut the chain back, and publish candidates, for which more entries may have to be built."""

    kept_length: int  # of the chain
    dropped: Sequence[pb.Candidate]
    lengths: Sequence[int]  # of the new candidates, in rising order


Action = Land | Refuse | Retry | Publish


def plan(queue: Queue, chain: Chain, gate: Gate) -> Action | None:
    """Return the next thing to do, or None if the queue must wait for a status, a timeout or an entry."""
    if queue.paused:
        return Publish(len(chain.builds), chain.obsolete, []) if chain.obsolete else None

    passed = [trial.length for trial in chain.trials if trial.verdict is Verdict.PASSED]
    length = max(passed, default=0)
    while length < len(chain.builds) and not changes_something(chain.builds[length]):
        length += 1
    if length:
        return Land(length)

    ignored = list(takewhile(lambda trial: trial.verdict is Verdict.IGNORED, chain.trials))
    if ignored:
        return Refuse(ignored[-1])

    failures = (trial for trial in chain.trials if trial.verdict in (Verdict.FAILED, Verdict.STALLED))
    failure = next(failures, None)
    if not failure:
        free = gate.candidates_max - len(chain.trials)
        lengths = _further_lengths(len(chain.builds), len(queue.entries), free, batch_size(queue, gate))
        return Publish(len(chain.builds), chain.obsolete, lengths) if lengths or chain.obsolete else None
    if failure.length == 1:
        return Retry(failure) if failure.candidate.retries < gate.retries else Refuse(failure)
    return _split(chain, failure, gate)


def batch_size(queue: Queue, gate: Gate) -> int:
    """How many changes a new candidate is to add to the one before it, if enough are waiting."""
    failure_rate = (queue.failed + _PRIOR_FAILURES) / (queue.passed + queue.failed + _PRIOR_CHANGES)
    if failure_rate * gate.candidates_max >= _BAD_IN_SINGLES:
        return 1
    size = min(_BAD_IN_ALL / gate.candidates_max, _BAD_IN_ONE) / failure_rate
    return min(max(round(size), 1), _BATCH_SIZE_MAX)


def _further_lengths(built: int, entry_count: int, free: int, size_max: int) -> list[int]:
    """Place up to `free` candidates beyond the chain. If few entries wait, the batches are smaller."""
    waiting = entry_count - built
    if free <= 0 or not waiting:
        return []
    size = min(size_max, math.ceil(waiting / free))
    count = min(free, math.ceil(waiting / size))
    return [min(built + size * number, entry_count) for number in range(1, count + 1)]


def _split(chain: Chain, failure: Trial, gate: Gate) -> Publish | None:
    """Drop the candidates behind a failed one, and spread the free places over the changes before it."""
    before = [trial.length for trial in chain.trials if trial.length < failure.length]
    behind = [trial.candidate for trial in chain.trials if trial.length > failure.length]
    # The lengths that a candidate could have, between each two that are there.
    gaps = [
        [length for length in range(low + 1, high) if changes_something(chain.builds[length - 1])]
        for low, high in pairwise([0, *before, failure.length])
    ]
    counts = [0] * len(gaps)
    for _ in range(min(gate.candidates_max - len(before), sum(map(len, gaps)))):
        # The gap with the longest untested runs gets the next. On a tie the last wins, since it is sure to
        # hold a bad change if the candidates before it pass.
        _, widest = max(((len(gap) + 1) / (counts[number] + 1), number) for number, gap in enumerate(gaps))
        counts[widest] += 1
    lengths = [
        gap[number * (len(gap) + 1) // (count + 1) - 1]
        for gap, count in zip(gaps, counts, strict=True)
        for number in range(1, count + 1)
    ]
    dropped = [*chain.obsolete, *behind]
    return Publish(failure.length, dropped, lengths) if lengths or dropped else None
