"""Check the parts of a request to commit that need no repository. Pure."""

import hashlib
from datetime import datetime

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git.commits import Person
from ravenna.limits import Limits, size_text
from ravenna.proto import changes_pb2 as api


def message_of(request: api.CommitRequest, limits: Limits) -> bytes:
    message = request.message.encode()
    if not message.strip() or b"\0" in message:
        raise InvalidArgument("the commit needs a message, with no NUL in it")
    if len(message) > limits.message_bytes_max:
        raise LimitExceeded(f"the message is over the limit of {size_text(limits.message_bytes_max)}")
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
