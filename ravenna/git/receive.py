"""The messages of a push, as gitprotocol-pack(5) gives them: the commands, and the report.

A request is pkt-lines of the form `OLD NEW REF`, of which the first also names the client's capabilities.
Then come a flush, perhaps push options and another flush, and the pack. The report is `unpack ok` or
`unpack ERROR`, and then `ok REF` or `ng REF REASON` for each command. Nothing here does I/O.
"""

import enum
import re
from binascii import unhexlify
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import pktline
from ravenna.git.hashes import SHA1, ObjectFormat, object_format
from ravenna.git.pktline import Band, Marker
from ravenna.limits import Limits
from ravenna.units import size_text

CAPABILITIES = b"report-status report-status-v2 delete-refs side-band-64k quiet atomic ofs-delta push-options"

# Git's report has only words, which a program should not have to interpret. If an atomic push asks for this
# capability, each line of its report that refuses something is followed by `ravenna-error-code CODE`.
# It is not advertised, and stock git never asks for it.
ERROR_CODE = b"ravenna-error-code"

_COMMAND = re.compile(rb"([0-9a-fA-F]+) ([0-9a-fA-F]+) (.+)", re.DOTALL)
_SHALLOW = re.compile(rb"shallow [0-9a-fA-F]{40}(?:[0-9a-fA-F]{24})?")
# The old oid, the new oid, the ref and the capabilities.
_SINGLE_COMMAND = re.compile(rb"([0-9a-f]+) ([0-9a-f]+) ([^\0]+)\0(.*)", re.DOTALL)
_UNPACK_OK = pktline.encode(b"unpack ok\n")
_USUAL_LINE_BYTES_MAX = 512
# One lookup both parses the four hex digits that begin a pkt-line, and checks that the line is short.
_LINE_LENGTHS = {b"%04x" % length: length for length in range(4, _USUAL_LINE_BYTES_MAX)}
# These two keep an `ng` line within a pkt-line, which holds under 64 KiB.
_REPORTED_NAME_BYTES_MAX = 60000
_REPORTED_REASON_BYTES_MAX = 2000

NOWAIT = b"nowait"  # the push option with which a landing returns as soon as it is in a merge queue
SQUASH = b"squash"  # the push option with which the commits of a landing become one
KEEP_IDS = b"keep-ids"  # the push option with which a landing is a fast-forward or a merge, and no rebase


class ErrorCode(enum.Enum):
    """Why a pack or a ref was refused, as far as that decides what a sync does next."""

    TEMPORARY = b"temporary"  # An outage or a rate limit: the same push may pass later.
    PACK_TOO_LARGE = b"pack-too-large"  # The same commits may pass in several smaller pushes.
    BAD_OBJECT = b"bad-object"  # The pack has a fault. Commits that do not bring it may pass.
    MOVED = b"moved"  # The ref is not at the command's old oid.
    DENIED = b"denied"  # The token may not change the ref.
    REF_QUOTA = b"ref-quota"  # The push creates more refs than a quota allows.
    OTHER_REF = b"other-ref"  # The ref is refused only because the push is atomic, and another was.
    FINAL = b"final"  # Any other cause.


class Command(NamedTuple):
    """A request to move one ref. An empty oid stands for a ref that does not exist."""

    name: bytes
    old: bytes
    new: bytes


class Capabilities(Struct, frozen=True):
    """What the client has chosen of the server's capabilities."""

    format: ObjectFormat = SHA1
    atomic: bool = False  # All of the refs move, or none.
    sideband: bool = False  # The response has channels for the report, for messages and for errors.
    wants_report: bool = False
    sends_options: bool = False  # Push options follow the commands.
    wants_error_codes: bool = False  # See `ERROR_CODE`.


class PushRequest(Struct, frozen=True):
    """All of a push that comes before its pack."""

    commands: Sequence[Command]
    capabilities: Capabilities
    options: Sequence[bytes]
    shallow: bool  # whether it comes from a shallow clone


def _parse_capabilities(text: bytes) -> Capabilities:
    words = text.split()
    format = SHA1
    for word in words:
        if word.startswith(b"object-format="):
            format = object_format(show(word.partition(b"=")[2]))
    return Capabilities(
        format,
        atomic=b"atomic" in words,
        sideband=b"side-band-64k" in words,
        wants_report=b"report-status" in words or b"report-status-v2" in words,
        sends_options=b"push-options" in words,
        wants_error_codes=ERROR_CODE in words and b"atomic" in words,
    )


_parse_usual_capabilities = lru_cache(maxsize=256)(_parse_capabilities)  # A fleet has few versions of git.


def parse_usual_push(data: bytes) -> tuple[PushRequest, bytes] | None:
    """Parse the usual push quickly: one command that has arrived whole, with no options.

    Returns what `PushParser.feed` would. For any other start of a push it returns None, and the caller must
    use a `PushParser`.
    """
    end = _LINE_LENGTHS.get(data[:4])
    if not end or data[end : end + 4] != pktline.FLUSH:
        return None
    match = _SINGLE_COMMAND.fullmatch(data, 4, end)
    if not match:
        return None
    old, new, name, capabilities_text = match.groups()
    capabilities = _parse_usual_capabilities(capabilities_text)
    if capabilities.sends_options or not len(old) == len(new) == 2 * capabilities.format.oid_bytes:
        return None
    command = Command(name, _oid_or_empty(old), _oid_or_empty(new))
    return PushRequest((command,), capabilities, (), False), data[end + 4 :]


def _oid_or_empty(digits: bytes) -> bytes:
    """Decode a hex oid. The protocol's oid of all zeros, which means no ref, becomes empty."""
    oid = unhexlify(digits)
    return oid if any(oid) else b""


class PushParser:
    """Reads a `PushRequest` from a body that arrives in pieces of any size."""

    def __init__(self, limits: Limits) -> None:
        # Known from the first command on, so that a later fault can be told in a way that git shows.
        self.capabilities = Capabilities()
        self._limits = limits
        self._reader = pktline.Reader()
        self._commands: list[Command] = []
        self._options: list[bytes] = []
        self._shallow = False
        self._in_options = False
        self._request_bytes = 0
        self._option_bytes = 0

    def feed(self, data: bytes) -> tuple[PushRequest, bytes] | None:
        """Parse the next piece of the body. Returns None until the request is complete.

        Then it returns the request, and the bytes after it, which are the start of the pack. Raises
        `InvalidArgument` or `LimitExceeded`.
        """
        reader = self._reader
        reader.feed(data)
        while (line := reader.next()) is not None:
            if isinstance(line, bytes):
                self._add_line(line)
            elif line is not Marker.FLUSH:
                raise InvalidArgument("protocol error: a push uses protocol version 0")
            elif self.capabilities.sends_options and not self._in_options:
                self._in_options = True  # The first flush ends the commands, and the second the options.
            else:
                request = PushRequest(self._commands, self.capabilities, self._options, self._shallow)
                return request, reader.rest()
        return None

    def _add_line(self, line: bytes) -> None:
        self._request_bytes += len(line) + 4  # with the digits of its length
        if self._request_bytes > self._limits.push.push_commands_bytes_max:
            limit = size_text(self._limits.push.push_commands_bytes_max)
            raise LimitExceeded(f"the push's commands are over the limit of {limit}")
        line = line.removesuffix(b"\n")
        if self._in_options:
            self._options.append(line)
            self._option_bytes += len(line)
            check_options(len(self._options), self._option_bytes, self._limits)
        elif line.startswith(b"shallow ") and _SHALLOW.fullmatch(line):
            self._shallow = True  # The check of links decides whether the history is whole.
        else:
            self._add_command(line)

    def _add_command(self, line: bytes) -> None:
        line, _, capabilities = line.partition(b"\0")
        if not self._commands:  # Only the first command carries capabilities.
            self.capabilities = _parse_capabilities(capabilities)
            if line == b"push-cert":
                raise InvalidArgument("signed pushes are not supported")
        format = self.capabilities.format
        match = _COMMAND.fullmatch(line)
        if not match or not len(match[1]) == len(match[2]) == 2 * format.oid_bytes:
            raise InvalidArgument(
                f"protocol error: expected two {format.name} ids and a ref, got '{show(line)}'"
            )
        if len(self._commands) >= self._limits.push.push_refs_max:
            raise LimitExceeded(f"the push has over the limit of {self._limits.push.push_refs_max} refs")
        self._commands.append(Command(match[3], _oid_or_empty(match[1]), _oid_or_empty(match[2])))


def check_options(count: int, size_bytes: int, limits: Limits) -> None:
    """Raise `LimitExceeded` if a write has too many push options, or they are too large together."""
    if count > limits.push.push_options_max or size_bytes > limits.push.push_options_bytes_max:
        raise LimitExceeded(
            f"the push options are over the limit of {limits.push.push_options_max}, "
            f"or of {size_text(limits.push.push_options_bytes_max)} in all"
        )


def encode_messages(capabilities: Capabilities, lines: Iterable[str]) -> bytes:
    """Encode lines for git to print, to go before the report. Without a side-band they are dropped."""
    text = "".join(f"{line}\n" for line in lines).encode()
    return pktline.sideband(Band.PROGRESS, text) if text and capabilities.sideband else b""


def encode_report(
    request: PushRequest,
    refusals: Mapping[bytes, str],
    unpack_error: str | None = None,
    codes: Mapping[bytes, ErrorCode] | None = None,
    unpack_code: ErrorCode | None = None,
) -> bytes:
    """Encode the response to a push. Every ref that is not among the `refusals` is reported as updated.

    `unpack_error` says what is wrong with the pack. Give `codes`, with one for each refusal, and
    `unpack_code` only if the client has asked for error codes.
    """
    capabilities = request.capabilities
    if not capabilities.wants_report:
        return pktline.FLUSH if capabilities.sideband else b""
    lines = [pktline.encode(b"unpack %s\n" % unpack_error.encode()) if unpack_error else _UNPACK_OK]
    if unpack_code:
        lines.append(_code_line(unpack_code))
    for name, _, _ in request.commands:
        if name in refusals:
            reason = refusals[name].encode()[:_REPORTED_REASON_BYTES_MAX]
            lines.append(pktline.encode(b"ng %s %s\n" % (name[:_REPORTED_NAME_BYTES_MAX], reason)))
            if codes:
                lines.append(_code_line(codes[name]))
        else:
            lines.append(pktline.encode(b"ok %s\n" % name))
    lines.append(pktline.FLUSH)
    text = b"".join(lines)
    return pktline.sideband(Band.DATA, text) + pktline.FLUSH if capabilities.sideband else text


def _code_line(code: ErrorCode) -> bytes:
    return pktline.encode(b"%s %s\n" % (ERROR_CODE, code.value))


def encode_fatal_error(message: str) -> bytes:
    """Encode the response to a push whose commands were not all read. The client must have a side-band."""
    return pktline.sideband(Band.ERROR, f"error: {message}\n".encode()) + pktline.FLUSH
