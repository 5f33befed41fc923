"""Refuse the flawed objects of a write, unless the repository's admin has accepted them. Pure.

`git/validation.py` says what a flaw is. The list of accepted objects does the job of git's `fsck.skipList`.
It is a setting, so a change to it fences the writes in flight. An object that could harm a client never gets
this far.
"""

from collections.abc import Mapping, Sequence

from ravenna.errors import InvalidArgument
from ravenna.git.validation import GIT_DIRECTORY_FLAW
from ravenna.proto import records_pb2 as pb

_NAMED_MAX = 20  # With more, the command would not fit in a ref's line of a push's report.


def require_accepted(flaws: Mapping[bytes, str], header: pb.Header) -> None:
    """Raise `InvalidArgument`, with the command that accepts them, unless all of the objects are accepted."""
    accepted = set(header.settings.accepted_objects)
    refused = sorted(flaws.keys() - accepted)
    if not refused:
        return
    # Only one complaint is shown, so it is the gravest.
    refused.sort(key=lambda oid: not flaws[oid].endswith(GIT_DIRECTORY_FLAW))
    complaint = flaws[refused[0]]
    if len(refused) == 1:
        advice = "an admin can let it in"
    elif len(refused) <= _NAMED_MAX:
        advice = f"an admin can let it in, and {len(refused) - 1} more with flaws,"
    else:
        advice = f"{len(refused) - 1} more objects have flaws, and an admin can let the first {_NAMED_MAX} in"
    raise InvalidArgument(f"{complaint}; {advice} with `{_command(refused[:_NAMED_MAX], header)}`")


def _command(oids: Sequence[bytes], header: pb.Header) -> str:
    accept = f"ravenna repo accept-objects {header.name} {' '.join(oid.hex() for oid in oids)}"
    if header.created_ms:
        return accept
    # The push would have created the repository.
    format_flag = "" if header.object_format == "sha1" else f" --object-format {header.object_format}"
    return f"ravenna repo create {header.name}{format_flag} && {accept}"
