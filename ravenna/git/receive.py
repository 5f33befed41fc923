"""The messages of a push, as gitprotocol-pack(5) gives them: the commands, and the report."""

import re
from binascii import unhexlify
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import pktline
from ravenna.git.hashes import SHA1, object_format
from ravenna.git.pktline import Band, Marker
from ravenna.limits import Limits, size_text

CAPABILITIES = b"report-status report-status-v2 delete-refs side-band-64k quiet atomic ofs-delta push-options"

_COMMAND = re.compile(rb"([0-9a-fA-F]+) ([0-9a-fA-F]+) (.+)", re.DOTALL)
_SHALLOW = re.compile(rb"shallow [0-9a-fA-F]{40}(?:[0-9a-fA-F]{24})?")


class Command(NamedTuple):
    """An empty id stands for a ref that does not exist."""

    name: bytes
    old: bytes
    new: bytes


class PushRequest:
    """All that comes before the pack. Feed it until it returns the first bytes of that."""

    def __init__(self, limits: Limits) -> None:
        self.commands: list[Command] = []
        self.capabilities: list[bytes] = []
        self.options: list[bytes] = []
        self.format = SHA1
        self.shallow = False
        self._limits = limits
        self._reader = pktline.Reader()
        self._in_options = False
        self._bytes = 0
        self._option_bytes = 0

    @property
    def atomic(self) -> bool:
        return b"atomic" in self.capabilities

    @property
    def sideband(self) -> bool:
        return b"side-band-64k" in self.capabilities

    @property
    def wants_report(self) -> bool:
        return b"report-status" in self.capabilities or b"report-status-v2" in self.capabilities

    def feed(self, data: bytes) -> bytes | None:
        self._reader.feed(data)
        while (line := self._reader.next()) is not None:
            if isinstance(line, bytes):
                self._bytes += len(line) + 4
                if self._bytes > (limit := self._limits.push_commands_bytes_max):
                    raise LimitExceeded(f"the push's commands are over the limit of {size_text(limit)}")
                (self._add_option if self._in_options else self._add_command)(line.removesuffix(b"\n"))
            elif line is not Marker.FLUSH:
                raise InvalidArgument("protocol error: a push uses protocol version 0")
            elif self._in_options or b"push-options" not in self.capabilities:
                return self._reader.rest()
            else:
                self._in_options = True
        return None

    def say(self, lines: Iterable[str]) -> bytes:
        """For git to print, before the report."""
        text = "".join(f"{line}\n" for line in lines).encode()
        return pktline.sideband(Band.PROGRESS, text) if text and self.sideband else b""

    def report(self, refusals: Mapping[bytes, str], unpack_error: str | None = None) -> bytes:
        """The answer: every ref that is not among the refusals was updated."""
        if not self.wants_report:
            return pktline.FLUSH if self.sideband else b""
        lines = [pktline.encode(b"unpack %s\n" % (unpack_error or "ok").encode())]
        for name, _, _ in self.commands:
            if (reason := refusals.get(name)) is None:
                lines.append(pktline.encode(b"ok %s\n" % name))
            else:
                lines.append(pktline.encode(b"ng %s %s\n" % (name[:60000], reason.encode()[:2000])))
        lines.append(pktline.FLUSH)
        report = b"".join(lines)
        return pktline.sideband(Band.DATA, report) + pktline.FLUSH if self.sideband else report

    def fatal(self, message: str) -> bytes:
        """The answer, over a side-band, to a push whose commands were not all read."""
        return pktline.sideband(Band.ERROR, f"error: {message}\n".encode()) + pktline.FLUSH

    def _add_command(self, line: bytes) -> None:
        if line.startswith(b"shallow ") and _SHALLOW.fullmatch(line):
            self.shallow = True  # The check of links decides whether the history is whole.
            return
        line, _, capabilities = line.partition(b"\0")
        if not self.commands:
            self.capabilities = capabilities.split()
            for capability in self.capabilities:
                if capability.startswith(b"object-format="):
                    self.format = object_format(show(capability.partition(b"=")[2]))
            if line == b"push-cert":
                raise InvalidArgument("signed pushes are not supported")
        match = _COMMAND.fullmatch(line)
        if not match or not len(match[1]) == len(match[2]) == 2 * self.format.oid_bytes:
            raise InvalidArgument(
                f"protocol error: expected two {self.format.name} ids and a ref, got '{show(line)}'"
            )
        if len(self.commands) >= self._limits.push_refs_max:
            raise LimitExceeded(f"the push has over the limit of {self._limits.push_refs_max} refs")
        old, new, zero = unhexlify(match[1]), unhexlify(match[2]), bytes(self.format.oid_bytes)
        self.commands.append(Command(match[3], b"" if old == zero else old, b"" if new == zero else new))

    def _add_option(self, option: bytes) -> None:
        self.options.append(option)
        self._option_bytes += len(option)
        check_options(len(self.options), self._option_bytes, self._limits)


def check_options(count: int, size_bytes: int, limits: Limits) -> None:
    if count > limits.push_options_max or size_bytes > limits.push_options_bytes_max:
        raise LimitExceeded(
            f"the push options are over the limit of {limits.push_options_max}, "
            f"or of {size_text(limits.push_options_bytes_max)} in all"
        )
