"""Decide whether a recorded history of ref updates and reads is linearizable, for all refs together.

Every update is a compare-and-swap to a value that nothing else writes. So each ref's final value fixes the
chain of updates that took effect, and what is left is to see that one order satisfies all constraints.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

OK, FAILED, UNKNOWN = "ok", "failed", "unknown"


@dataclass(eq=False)
class Operation:
    """An update that was refused because the ref had moved is a read of where it was."""

    start: float
    end: float = math.inf
    outcome: str = UNKNOWN
    read: dict = field(default_factory=dict)  # by ref; for an update, what it expected
    written: dict = field(default_factory=dict)
    by: str = ""


def problems(history, first, last):
    """`first` and `last` are the refs before and after it all."""
    writer = {(ref, value): op for op in history for ref, value in op.written.items()}
    successor, found = {}, []
    for ref, value in last.items():
        while value != first[ref]:
            if not (op := writer.get((ref, value))):
                return [f"{ref} was at {value}, which no one wrote"]
            successor[ref, op.read[ref]], value = op, op.read[ref]
    applied = set(successor.values())
    for op in history:
        took = [successor.get((ref, op.read[ref])) is op for ref in op.written]
        if op.outcome == OK and not all(took):
            found.append(f"lost write: {op}")
        elif any(took) and (op.outcome == FAILED or not all(took)):
            found.append(f"a write took effect that was refused, or only in part: {op}")

    before = defaultdict(set)
    counted = [op for op in history if op in applied or (op.outcome == OK and not op.written)]
    for op in counted:
        for ref, value in op.read.items():
            if writer.get((ref, value)) in applied:
                before[op].add(writer[ref, value])
            elif value != first[ref]:
                found.append(f"{ref} was read at {value}, where it never was: {op}")
            if (later := successor.get((ref, value), op)) is not op:
                before[later].add(op)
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
        found.append(f"no order fits: {[op for op in error.args[1] if isinstance(op, Operation)]}")
    return found
