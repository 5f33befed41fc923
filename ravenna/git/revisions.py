"""The part of gitrevisions(7) that the API takes. Pure."""

import re
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git import refnames
from ravenna.git.hashes import ObjectFormat
from ravenna.proto.spelling import from_text

_STEP = re.compile(rb"\^\{(?:commit|tree|)\}|[~^][0-9]{0,9}")
_REVISION = re.compile(rb"([^~^]*)((?:%s){0,32})" % _STEP.pattern)
_HEX = re.compile(rb"[0-9a-fA-F]{4,64}")


class Revision(NamedTuple):
    text: bytes
    start: bytes  # empty for the default branch
    steps: list[bytes]

    @property
    def refs(self) -> list[bytes]:
        """What its start may name, in the order in which git tries them."""
        return [folder + self.start for folder in (b"", b"refs/", refnames.TAGS, refnames.BRANCHES)]

    @property
    def hex(self) -> str:
        """Its start, if that could be an object id or the start of one."""
        return self.start.decode().lower() if _HEX.fullmatch(self.start) else ""


def parse_revision(text: str) -> Revision:
    raw = from_text(text).strip()  # Other spaces than ASCII's may be part of a name.
    match = _REVISION.fullmatch(raw)
    start = match[1] if match and match[1] not in (b"HEAD", b"@") else b""
    if raw.startswith(b"-"):
        problem = "it looks like an option; give a branch of that name in full, from refs/heads/"
    elif not match or (start and refnames.name_problem(refnames.BRANCHES + start.removeprefix(b"refs/"))):
        problem = "give a branch, a tag or an object id, and then any of ~N, ^N and ^{tree}"
    else:
        return Revision(raw or b"HEAD", start, _STEP.findall(match[2]))
    raise InvalidArgument(f"bad revision '{show(raw)}': {problem}")


def parse_oid(text: str, format: ObjectFormat, what: str) -> bytes:
    """Nothing, or all zeros, is no object."""
    digits = 2 * format.oid_bytes
    if (text := text.strip()) and not (len(text) == digits and _HEX.fullmatch(text.encode())):
        raise InvalidArgument(f"bad {what} '{show(text.encode())}': give an object id of all {digits} digits")
    return bytes.fromhex(text) if text.strip("0") else b""
