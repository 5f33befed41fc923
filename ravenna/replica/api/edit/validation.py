"""Parse and check a request to change a repository, as far as that needs none of its objects. Pure."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from ravenna.access import Caller, rights
from ravenna.errors import Aborted, InvalidArgument, LimitExceeded, PermissionDenied, show
from ravenna.git import refnames
from ravenna.git.commits import Person
from ravenna.git.receive import Command
from ravenna.limits import Limits
from ravenna.proto import changes_pb2 as api
from ravenna.refcas.state import State
from ravenna.replica.write.authorize import check_names, denied_to
from ravenna.units import size_text


def message_of(
    request: api.CommitRequest | api.LandRequest | api.MergeRequest | api.RevertRequest, limits: Limits
) -> bytes:
    """Return the commit's message, ending in a newline. Raises if it is blank, too long or holds a NUL."""
    message = request.message.encode()
    if not message.strip() or b"\0" in message:
        raise InvalidArgument("the commit needs a message, with no NUL in it")
    if len(message) > limits.api.message_bytes_max:
        raise LimitExceeded(f"the message is over the limit of {size_text(limits.api.message_bytes_max)}")
    return message.removesuffix(b"\n") + b"\n"


def author_of(request: api.CommitRequest | api.MergeRequest, committer: Person) -> Person:
    """Return the commit's author. Whatever the request leaves out is the committer's."""
    given = request.author
    time = _parse_time(given.time) if given.time else committer.time
    name = given.name.strip().encode() or committer.name
    email = given.email.strip().encode() or committer.email
    return Person(name, email, time)


def _parse_time(text: str) -> datetime:
    """Parse a time that a commit can hold: one that has a zone, and is not before 1970."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if not time or not time.tzinfo or time.timestamp() < 0:
        raise InvalidArgument(
            f"bad time '{show(text.encode())}': write it like 2026-01-31T12:00:00Z, from 1970 on"
        )
    return time


def digest_of(request: api.CommitRequest | api.MergeRequest) -> bytes:
    """Return the digest by which a retry with the same idempotency key is known to be the same request.

    It covers only the message and the changes, since a retry may expect another tip, or give a later time.
    """
    hasher = hashlib.sha256(request.message.encode())
    for change in request.changes:
        hasher.update(b"\0%d\0" % change.ByteSize())
        hasher.update(change.SerializeToString(deterministic=True))
    return hasher.digest()


def branch_of(state: State, text: str) -> bytes:
    """Return the full name of the branch that a request names. No name means the default branch."""
    if not text:
        return state.header.head
    # Each of these is a valid short name of a branch, and is far more likely to be a mistake.
    looks_like_other_ref = text.startswith("refs/") and not text.startswith("refs/heads/")
    if text.startswith("-") or looks_like_other_ref or text == "HEAD":
        raise InvalidArgument(
            f"bad branch '{show(text.encode())}': if it is one, give it in full, from refs/heads/"
        )
    return refnames.parse_branch(text)


def check_commands(caller: Caller, commands: Sequence[Command]) -> None:
    """Raise if the ref names or the caller's rights rule out any of the commands."""
    for command in commands:
        if command.name.startswith(refnames.LANDING):
            raise InvalidArgument(f"{show(command.name)}: use Land for that")
    updates = check_names(commands, atomic=True)
    updates = updates.refuse(denied_to(caller, updates.allowed), PermissionDenied)
    updates.raise_refusal()


def check_may_write(caller: Caller, ref: bytes) -> None:
    """Raise `PermissionDenied` unless the caller's token covers this ref."""
    refusal = rights.ref_refusal(caller, ref)
    if refusal:
        raise PermissionDenied(f"{show(ref)}: {refusal}")


def check_expected(ref: bytes, expected: bytes, actual: bytes) -> None:
    """Raise `Aborted` unless a ref is where the request expects it. An empty oid means no such ref."""
    if expected != actual:
        where = f"is at {actual.hex()}" if actual else "does not exist"
        wanted = f"at {expected.hex()}" if expected else "not to exist"
        raise Aborted(f"conflict: {show(ref)} {where}, and was expected {wanted}")
