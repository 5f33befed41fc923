"""Decide which errors of clients a fault explains. Any other error is a fault of the product."""

import math
from typing import NamedTuple

KILL, PAUSE, CUT_OFF, FLIP = "kill", "pause", "cut off", "flip a bit"
OVERLOAD = "overload"  # Other work takes the machine's CPU, so that any node may seem silent.

# The codes of errors that are not the API's.
DISCONNECTED = "disconnected"  # The connection to the frontend failed.
CUT_SHORT = "cut short"  # A response to git began, and did not end.
NODE_MISSED = "node missed"  # A collection or a purge says that it could not clear some node's cache.
COLLECTED = "collected"  # Git asked for a commit that a collection has erased since it listed the refs.
OTHER = "other"

_TRANSIENT = {"unavailable", "unknown", "deadline_exceeded"}
_COMPACTORS_WORK = {"collect", "purge"}
# Nodes learn that another is back from its heartbeats, and each at its own time.
AFTERMATH_SECONDS = 5


class ClientError(NamedTuple):
    """An error that a client was given, by a call between two times of the monotonic clock."""

    operation: str
    code: str
    frontend: str
    start: float
    end: float
    text: str = ""


class Fault(NamedTuple):
    """Harm to one process, from its start until the cluster was whole again."""

    kind: str
    role: str = ""  # of the victim
    victim: str = ""
    start: float = -math.inf
    end: float = math.inf


def explains(fault, error):
    """Tell whether a sound product may give this error because of this fault."""
    if error.end < fault.start or error.start > fault.end + AFTERMATH_SECONDS:
        return False
    if error.code == "aborted":  # The job's lease has run out, and another compactor has taken over.
        return error.operation in _COMPACTORS_WORK and fault.kind != FLIP
    if fault.kind == OVERLOAD:
        return error.code in {*_TRANSIENT, CUT_SHORT, NODE_MISSED}
    if fault.kind == FLIP:  # The damage may show only once a response has begun.
        return error.code in {"unavailable", CUT_SHORT}
    if fault.role == "frontend":
        codes = {*_TRANSIENT, CUT_SHORT, DISCONNECTED} if fault.kind == KILL else {*_TRANSIENT, CUT_SHORT}
        return error.frontend == fault.victim and error.code in codes
    if fault.role == "compactor":
        return error.operation in _COMPACTORS_WORK and error.code in _TRANSIENT
    if fault.role == "replica":
        return error.code in {*_TRANSIENT, CUT_SHORT, NODE_MISSED}
    return error.code in {*_TRANSIENT, NODE_MISSED}  # Every node needs Ref-CAS and etcd.


def unexplained(errors, faults):
    """Return the errors that none of the faults explains.

    `COLLECTED` needs none, since the clients force pushes and collect with no retention.
    """
    suspects = [error for error in errors if error.code != COLLECTED]
    return [error for error in suspects if not any(explains(fault, error) for fault in faults)]
