"""What a failed request to etcd means. Status codes do not tell, so this reads the messages."""

import enum
from typing import NamedTuple

import grpc

from ravenna.errors import show


class FaultKind(enum.Enum):
    """What a failure says about the request's effect, and about trying again."""

    UNSENT = enum.auto()  # It had no effect, and another try may work.
    LOST = enum.auto()  # It may have taken effect, or may yet.
    FULL = enum.auto()  # etcd may apply a write and only then find that it is over its quota.
    ANONYMOUS = enum.auto()  # It had no effect, for want of a login.
    REFUSED = enum.auto()  # It had no effect, and another try would fare no better.


class Fault(NamedTuple):
    """A failure of a request to etcd, classified."""

    kind: FaultKind
    cause: str  # for the operator; "it" is etcd


SILENT = Fault(FaultKind.LOST, "it does not answer")
AUTH_OFF = Fault(FaultKind.REFUSED, "authentication is not enabled")
DENIED = Fault(FaultKind.REFUSED, "permission denied: give its user the root role")
NO_SUCH_REVISION = Fault(FaultKind.REFUSED, "it does not hold that revision")

# The keys of these two tables are looked for in the lower-cased message. The first that is found counts.
_BY_MESSAGE = {
    "etcdserver: no leader": Fault(FaultKind.UNSENT, "it has no leader, so most members may be down"),
    "etcdserver: too many requests": Fault(FaultKind.UNSENT, "it is overloaded"),
    "invalid auth token": Fault(FaultKind.UNSENT, "it does not accept its own token"),
    "revision of auth store is old": Fault(FaultKind.UNSENT, "its users keep changing"),
    "user name is empty": Fault(FaultKind.ANONYMOUS, "it needs a user name and a password"),
    "authentication failed": Fault(FaultKind.REFUSED, "the user name or the password is wrong"),
    "authentication is not enabled": AUTH_OFF,
    "permission denied": DENIED,
    "required revision": NO_SUCH_REVISION,
    "database space exceeded": Fault(FaultKind.FULL, "it is full (database space exceeded)"),
}
_WHEN_CONNECTING = {
    "certificate_verify_failed": "its TLS certificate is not trusted, so check the CA file",
    "verification check failed": "its TLS certificate is for another host name",
    "alert": "it refuses this node's TLS client certificate",
    "tsi_data_corrupted": "it refuses this node's TLS client certificate",  # The alert, when read late.
    "connection refused": "connection refused",
}
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED)


def diagnose(error: grpc.aio.AioRpcError) -> Fault:
    """Classify a failed request. Whatever is not known to have had no effect counts as lost."""
    message = (error.details() or error.code().name).lower()
    if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return SILENT
    if message.startswith("failed to connect to all addresses"):
        for fragment, cause in _WHEN_CONNECTING.items():
            if fragment in message:
                return Fault(FaultKind.UNSENT, cause)
        return Fault(FaultKind.UNSENT, show(message.encode()))
    for fragment, fault in _BY_MESSAGE.items():
        if fragment in message:
            return fault
    kind = FaultKind.REFUSED if error.code() in _REFUSALS else FaultKind.LOST
    return Fault(kind, show(message.encode()))
