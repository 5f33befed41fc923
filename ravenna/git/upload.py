"""The requests of a fetch, as gitprotocol-v2(5) and gitprotocol-pack(5) give them."""

import re
from itertools import islice
from typing import NamedTuple

from ravenna.errors import InvalidArgument, show
from ravenna.git import pktline
from ravenna.git.hashes import ObjectFormat
from ravenna.git.pktline import Marker

V0_CAPABILITIES = (
    b"multi_ack thin-pack side-band side-band-64k ofs-delta shallow deepen-since deepen-not "
    b"deepen-relative no-progress include-tag multi_ack_detailed allow-tip-sha1-in-want "
    b"allow-reachable-sha1-in-want no-done filter"
)
V2_CAPABILITIES = (b"ls-refs=unborn", b"fetch=shallow wait-for-done filter", b"server-option")

_PREFIXES_MAX = 65536  # Past this Git too lists everything, and the client filters.
_CAPABILITY_LINES_MAX = 1024
_WANT = re.compile(rb"want ((?:[0-9a-f]{2}){20,32})")


class ListRefs(NamedTuple):
    prefixes: tuple[bytes, ...]  # in order, and none inside another
    peel: bool
    symrefs: bool
    unborn: bool


def protocol_version(header: bytes) -> int:
    """The highest version that a Git-Protocol header asks for."""
    asked = header.split(b":")
    return 2 if b"version=2" in asked else 1 if b"version=1" in asked else 0


def v2_command(body: bytes, format: ObjectFormat) -> bytes | None:
    """A request's command, or None for the empty request. Its arguments are not looked at."""
    command, client_format = None, b"sha1"
    for count, line in enumerate(pktline.split(body)):
        if isinstance(line, Marker):
            break
        key, _, value = line.removesuffix(b"\n").partition(b"=")
        if key == b"command" and command is None:
            command = value
        elif key == b"object-format":
            client_format = value
        elif key not in (b"agent", b"server-option", b"session-id") or count > _CAPABILITY_LINES_MAX:
            raise InvalidArgument(f"protocol error: unexpected capability '{show(line)}'")
    else:
        raise InvalidArgument("protocol error: the request ends early")
    if command is None and count == 0 and line is Marker.FLUSH:
        return None
    if command not in (b"ls-refs", b"fetch"):
        raise InvalidArgument(f"protocol error: unknown command '{show(command or b'')}'")
    if client_format != format.name.encode():
        raise InvalidArgument(f"the repository uses {format.name}, and the client {show(client_format)}")
    return command


def needs_refs(request: bytes) -> bool:
    """Whether git may look at the repository's branches to answer it."""
    return any(word in request for word in (b"deepen-not", b"deepen-relative", b"sparse"))


def first_wants(request: bytes, count: int) -> list[bytes]:
    found = islice(_WANT.finditer(request, 0, 4096 + 128 * count), count)
    return [bytes.fromhex(match[1].decode()) for match in found]


def parse_list_refs(body: bytes) -> ListRefs:
    flags: set[bytes] = set()
    prefixes: list[bytes] = []
    in_arguments = False
    for line in pktline.split(body):
        if line is Marker.FLUSH:
            return ListRefs(_outermost(prefixes), b"peel" in flags, b"symrefs" in flags, b"unborn" in flags)
        if isinstance(line, Marker):
            in_arguments = True
        elif in_arguments:
            argument = line.removesuffix(b"\n")
            if argument.startswith(b"ref-prefix "):
                prefixes.append(argument.removeprefix(b"ref-prefix "))
            elif argument in (b"peel", b"symrefs", b"unborn"):
                flags.add(argument)
            else:
                raise InvalidArgument(f"protocol error: unknown ls-refs argument '{show(argument)}'")
    raise InvalidArgument("protocol error: the request ends early")


def _outermost(prefixes: list[bytes]) -> tuple[bytes, ...]:
    if not 0 < len(prefixes) < _PREFIXES_MAX:
        return (b"",)
    kept: list[bytes] = []
    for prefix in sorted(prefixes):
        if not kept or not prefix.startswith(kept[-1]):
            kept.append(prefix)
    return tuple(kept)
