"""Check a request to change a repository, as far as that needs none of its objects. Pure."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from ravenna.access import Caller, rights
from ravenna.errors import Aborted, InvalidArgument, LimitExceeded, PermissionDenied, show
from ravenna.git import refnames
from ravenna.git.commits import Person
from ravenna.git.receive import Command
from ravenna.limits import Limits, size_text
from ravenna.proto import changes_pb2 as api
from ravenna.refcas.state import State
from ravenna.replica.write.authorize import check_names, denied_to


def message_of(request: api.CommitRequest, limits: Limits) -> bytes:
    message = request.message.encode()
    if not message.strip() or b"\0" in message:
        raise InvalidArgument("the commit needs a message, with no NUL in it")
    if len(message) > limits.api.message_bytes_max:
        raise LimitExceeded(f"the message is over the limit of {size_text(limits.api.message_bytes_max)}")
    return message.removesuffix(b"\n") + b"\n"


def author_of(request: api.CommitRequest, committer: Person) -> Person:
    given, time = request.author, committer.time
    if given.time:
        try:
            time = datetime.fromisoformat(given.time)
        except ValueError:
            time = None
        if not (time and time.tzinfo and time.timestamp() >= 0):
            raise InvalidArgument(
                f"bad time '{show(given.time.encode())}': write it like 2026-01-31T12:00:00Z, from 1970 on"
            )
    name, email = given.name.strip().encode(), given.email.strip().encode()
    return Person(name or committer.name, email or committer.email, time)


def digest_of(request: api.CommitRequest) -> bytes:
    """Of what a retry repeats. It may expect another tip, or give a later time."""
    hasher = hashlib.sha256(request.message.encode())
    for change in request.changes:
        hasher.update(b"\0%d\0" % change.ByteSize())
        hasher.update(change.SerializeToString(deterministic=True))
    return hasher.digest()


def check_commands(caller: Caller, commands: Sequence[Command]) -> None:
    """Raise if the names or the caller's rights rule out any of the commands."""
    for name, _, _ in commands:
        if name.startswith(refnames.LANDING):
            raise InvalidArgument(f"{show(name)}: use Land for that")
    updates = check_names(commands, atomic=True)
    updates.refuse(denied_to(caller, updates.allowed), PermissionDenied).raise_refusal()


def branch_of(state: State, text: str) -> bytes:
    if (
        text.startswith("-")
        or (text.startswith("refs/") and not text.startswith("refs/heads/"))
        or text == "HEAD"
    ):
        raise InvalidArgument(
            f"bad branch '{show(text.encode())}': if it is one, give it in full, from refs/heads/"
        )
    return refnames.parse_branch(text) if text else state.header.head


def check_right(caller: Caller, ref: bytes) -> None:
    if refusal := rights.ref_refusal(caller, ref):
        raise PermissionDenied(f"{show(ref)}: {refusal}")


def check_expected(ref: bytes, expected: bytes, actual: bytes) -> None:
    if expected != actual:
        where = f"is at {actual.hex()}" if actual else "does not exist"
        wanted = f"at {expected.hex()}" if expected else "not to exist"
        raise Aborted(f"conflict: {show(ref)} {where}, and was expected {wanted}")
