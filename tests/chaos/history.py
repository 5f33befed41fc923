"""Decide whether a recorded history of ref updates and reads is linearizable, for all refs together.

Every update is a compare-and-swap to a value that nothing else writes. So each ref's final value fixes the
chain of updates that took effect, and what is left is to see that one order satisfies all constraints.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

OK = "ok"
FAILED = "failed"
UNKNOWN = "unknown"


@dataclass(eq=False)
class Operation:
    """One read or update as its client saw it, between two times of the monotonic clock.

    An update that was refused because the ref had moved is also a read of where it was.
    """

    start: float
    end: float = math.inf
    outcome: str = UNKNOWN
    read: dict = field(default_factory=dict)  # by ref; for an update, what it expected
    written: dict = field(default_factory=dict)
    by: str = ""


def problems(history, first, last):
    """Return what keeps a history from being linearizable, given the refs `first` and `last` around it."""
    writer = {(ref, value): op for op in history for ref, value in op.written.items()}

    # Walk back from each final value, to find the update that replaced each earlier one.
    successor = {}
    for ref, value in last.items():
        while value != first[ref]:
            op = writer.get((ref, value))
            if not op:
                return [f"{ref} was at {value}, which no one wrote"]
            value = op.read[ref]
            successor[ref, value] = op
    return [*_wrong_outcomes(history, successor), *_wrong_order(history, first, writer, successor)]


def _wrong_outcomes(history, successor):
    """Yield a problem for each update whose client was told something other than what happened."""
    for op in history:
        took = [successor.get((ref, op.read[ref])) is op for ref in op.written]
        if op.outcome == OK and not all(took):
            yield f"lost write: {op}"
        elif any(took) and (op.outcome == FAILED or not all(took)):
            yield f"a write took effect that was refused, or only in part: {op}"


def _wrong_order(history, first, writer, successor):
    """Yield a problem unless the reads and the updates that took effect fit one order.

    The constraints form a graph of operations and moments in time, and an order exists if it has no cycle.
    """
    applied = set(successor.values())
    counted = [op for op in history if op in applied or (op.outcome == OK and not op.written)]
    before = defaultdict(set)

    # Whoever saw a value comes after the update that wrote it, and before the one that replaced it.
    for op in counted:
        for ref, value in op.read.items():
            if writer.get((ref, value)) in applied:
                before[op].add(writer[ref, value])
            elif value != first[ref]:
                yield f"{ref} was read at {value}, where it never was: {op}"
            replacer = successor.get((ref, value), op)
            if replacer is not op:
                before[replacer].add(op)

    # Each moment follows the one before. An update that was given up on may land at any later time.
    moments = sorted({time for op in counted for time in (op.start, op.end)})
    for earlier, later in pairwise(moments):
        before[later].add(earlier)
    for op in counted:
        before[op].add(op.start)
        if op.outcome == OK:
            before[op.end].add(op)
    try:
        TopologicalSorter(before).prepare()
    except CycleError as error:
        yield f"no order fits: {[op for op in error.args[1] if isinstance(op, Operation)]}"
