"""Check the content of the files that a client's git reads by itself: .gitmodules and .gitattributes.

`flags` are those of `filenames.checked_as`. They say which of the two files a blob is used as.
"""

from ravenna.errors import InvalidArgument
from ravenna.git import gitmodules
from ravenna.git.filenames import GITATTRIBUTES, GITMODULES
from ravenna.units import MIB, size_text

_GITMODULES_BYTES_MAX = 1 * MIB
_GITATTRIBUTES_BYTES_MAX = 32 * MIB  # Git allows 100 MiB, which is too much to hold for each push.
_GITATTRIBUTES_LINE_BYTES_MAX = 2047


def bytes_max(flags: int) -> int:
    """How large a blob may be, given the flags of the names that it has."""
    return _GITMODULES_BYTES_MAX if flags & GITMODULES else _GITATTRIBUTES_BYTES_MAX


def too_large(oid: bytes, flags: int) -> InvalidArgument:
    """The refusal of a blob that is over `bytes_max`."""
    name = ".gitmodules" if flags & GITMODULES else ".gitattributes"
    return InvalidArgument(f"bad {name} (blob {oid.hex()}): it is over {size_text(bytes_max(flags))}")


def check(oid: bytes, flags: int, content: bytes) -> str:
    """Raise `InvalidArgument` if a blob is unsafe as the files that `flags` name.

    Returns a complaint if it only has a flaw, in the sense of `validation.py`, and otherwise nothing.
    """
    if len(content) > bytes_max(flags):
        raise too_large(oid, flags)
    if flags & GITMODULES:
        gitmodules.check(oid, content)
    return _gitattributes_flaw(oid, content) if flags & GITATTRIBUTES else ""


def _gitattributes_flaw(oid: bytes, content: bytes) -> str:
    """Complain of a long line, which git ignores. Only one far over `bytes_max` harms an older git."""
    text = content.partition(b"\0")[0]  # Git reads no further.
    # Skip to the last newline within the limit each time, rather than visit every line.
    start = 0
    while len(text) - start > _GITATTRIBUTES_LINE_BYTES_MAX:
        newline = text.rfind(b"\n", start, start + _GITATTRIBUTES_LINE_BYTES_MAX + 1)
        if newline < 0:
            line = text.count(b"\n", 0, start) + 1
            return (
                f"bad .gitattributes (blob {oid.hex()}): line {line} is over git's limit of "
                f"{_GITATTRIBUTES_LINE_BYTES_MAX} bytes"
            )
        start = newline + 1
    return ""
