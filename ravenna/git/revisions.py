"""Parse the part of gitrevisions(7) that the API takes. Pure.

A revision is a *start*, which is a ref or an oid, and then *steps*: `~N`, `^N`, `^{}`, `^{commit}` or
`^{tree}`.
"""

import re
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git import refnames
from ravenna.git.hashes import ObjectFormat
from ravenna.proto.spelling import from_text

_STEP = re.compile(rb"\^\{(?:commit|tree|)\}|[~^][0-9]{0,9}")
_REVISION = re.compile(rb"([^~^]*)((?:%s){0,32})" % _STEP.pattern)
_HEX = re.compile(rb"[0-9a-fA-F]{4,64}")  # Git takes no abbreviation of under four digits.
_DEFAULT_BRANCH = (b"", b"HEAD", b"@")  # its spellings


class Revision(NamedTuple):
    """A revision that has been parsed, and not yet looked up in a repository."""

    text: bytes  # all of it, for messages
    start: bytes  # empty for the default branch
    steps: list[bytes]

    @property
    def refs(self) -> list[bytes]:
        """The full names of the refs that its start may mean, in the order in which git tries them."""
        return [prefix + self.start for prefix in (b"", b"refs/", refnames.TAGS, refnames.BRANCHES)]

    @property
    def hex(self) -> str:
        """Its start in lower case, if that could be an oid or the start of one. Otherwise it is empty."""
        return self.start.decode().lower() if _HEX.fullmatch(self.start) else ""


def parse_revision(text: str) -> Revision:
    """Parse a revision that a user typed. An empty one means HEAD. Raises `InvalidArgument`."""
    raw = from_text(text).strip()  # Other spaces than ASCII's may be part of a name.
    match = _REVISION.fullmatch(raw)
    if raw.startswith(b"-"):
        problem = "it looks like an option; give a branch of that name in full, from refs/heads/"
    elif not match or not _is_valid_start(match[1]):
        problem = "give a branch, a tag or an object id, and then any of ~N, ^N and ^{tree}"
    else:
        start = b"" if match[1] in _DEFAULT_BRANCH else match[1]
        return Revision(text=raw or b"HEAD", start=start, steps=_STEP.findall(match[2]))
    raise InvalidArgument(f"bad revision '{show(raw)}': {problem}")


def _is_valid_start(start: bytes) -> bool:
    """Whether it could name anything. Every oid and every ref's name would also do as a branch's name."""
    if start in _DEFAULT_BRANCH:
        return True
    return not refnames.name_problem(refnames.BRANCHES + start.removeprefix(b"refs/"))


def parse_oid(text: str, format: ObjectFormat, what: str) -> bytes:
    """Parse a full oid in hex. Nothing, or all zeros, means no object, and gives empty bytes.

    Raises `InvalidArgument`, in whose message `what` names the field.
    """
    text = text.strip()
    digits = 2 * format.oid_bytes
    if text and not (len(text) == digits and _HEX.fullmatch(text.encode())):
        raise InvalidArgument(f"bad {what} '{show(text.encode())}': give an object id of all {digits} digits")
    return bytes.fromhex(text) if text.strip("0") else b""
