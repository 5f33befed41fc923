"""The messages of a push, as gitprotocol-pack(5) gives them: the commands, and the report."""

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
from ravenna.limits import Limits, size_text

CAPABILITIES = b"report-status report-status-v2 delete-refs side-band-64k quiet atomic ofs-delta push-options"

_COMMAND = re.compile(rb"([0-9a-fA-F]+) ([0-9a-fA-F]+) (.+)", re.DOTALL)
_SHALLOW = re.compile(rb"shallow [0-9a-fA-F]{40}(?:[0-9a-fA-F]{24})?")
_SINGLE_COMMAND = re.compile(rb"([0-9a-f]+) ([0-9a-f]+) ([^\0]+)\0(.*)", re.DOTALL)
_UNPACK_OK = pktline.encode(b"unpack ok\n")
_USUAL_LINE_BYTES_MAX = 512
_LINE_LENGTHS = {b"%04x" % length: length for length in range(4, _USUAL_LINE_BYTES_MAX)}


class Command(NamedTuple):
    """A request to move one ref. An empty id stands for a ref that does not exist."""

    name: bytes
    old: bytes
    new: bytes


class Capabilities(Struct, frozen=True):
    """What the client has chosen of the server's capabilities."""

    format: ObjectFormat = SHA1
    atomic: bool = False
    sideband: bool = False
    wants_report: bool = False
    sends_options: bool = False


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
    )


_parse_usual_capabilities = lru_cache(maxsize=256)(_parse_capabilities)  # A fleet has few versions of git.


def parse_usual_push(data: bytes) -> tuple[PushRequest, bytes] | None:
    """A quick way to what `PushParser.feed` gives, for one command that has arrived whole and has no
    options. None for any other start of a push."""
    end = _LINE_LENGTHS.get(data[:4])
    if not end or data[end : end + 4] != pktline.FLUSH:
        return None
    match = _SINGLE_COMMAND.fullmatch(data, 4, end)
    if not match:
        return None
    old, new, name, chosen = match.groups()
    capabilities = _parse_usual_capabilities(chosen)
    if capabilities.sends_options or not len(old) == len(new) == 2 * capabilities.format.oid_bytes:
        return None
    command = Command(name, _oid_or_none(old), _oid_or_none(new))
    return PushRequest((command,), capabilities, (), False), data[end + 4 :]


def _oid_or_none(digits: bytes) -> bytes:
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
        self._bytes = 0
        self._option_bytes = 0

    def feed(self, data: bytes) -> tuple[PushRequest, bytes] | None:
        """Once all of the request is there, returns it, and what has arrived of the pack."""
        reader = self._reader
        reader.feed(data)
        while (line := reader.next()) is not None:
            if isinstance(line, bytes):
                self._add_line(line)
            elif line is not Marker.FLUSH:
                raise InvalidArgument("protocol error: a push uses protocol version 0")
            elif self.capabilities.sends_options and not self._in_options:
                self._in_options = True
            else:
                return PushRequest(
                    self._commands, self.capabilities, self._options, self._shallow
                ), reader.rest()
        return None

    def _add_line(self, line: bytes) -> None:
        self._bytes += len(line) + 4
        if self._bytes > self._limits.push.push_commands_bytes_max:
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
        if not self._commands:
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
        self._commands.append(Command(match[3], _oid_or_none(match[1]), _oid_or_none(match[2])))


def check_options(count: int, size_bytes: int, limits: Limits) -> None:
    if count > limits.push.push_options_max or size_bytes > limits.push.push_options_bytes_max:
        raise LimitExceeded(
            f"the push options are over the limit of {limits.push.push_options_max}, "
            f"or of {size_text(limits.push.push_options_bytes_max)} in all"
        )


def messages(capabilities: Capabilities, lines: Iterable[str]) -> bytes:
    """Lines for git to print. They go before the report."""
    text = "".join(f"{line}\n" for line in lines).encode()
    return pktline.sideband(Band.PROGRESS, text) if text and capabilities.sideband else b""


def report(request: PushRequest, refusals: Mapping[bytes, str], unpack_error: str | None = None) -> bytes:
    """The answer to a push: every ref that is not among the refusals was updated."""
    capabilities = request.capabilities
    if not capabilities.wants_report:
        return pktline.FLUSH if capabilities.sideband else b""
    lines = [pktline.encode(b"unpack %s\n" % unpack_error.encode()) if unpack_error else _UNPACK_OK]
    for name, _, _ in request.commands:
        if name in refusals:
            lines.append(pktline.encode(b"ng %s %s\n" % (name[:60000], refusals[name].encode()[:2000])))
        else:
            lines.append(pktline.encode(b"ok %s\n" % name))
    lines.append(pktline.FLUSH)
    text = b"".join(lines)
    return pktline.sideband(Band.DATA, text) + pktline.FLUSH if capabilities.sideband else text


def fatal(message: str) -> bytes:
    """The answer, over a side-band, to a push whose commands were not all read."""
    return pktline.sideband(Band.ERROR, f"error: {message}\n".encode()) + pktline.FLUSH
