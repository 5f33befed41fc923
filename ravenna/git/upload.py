"""The requests of a fetch, as gitprotocol-v2(5) and gitprotocol-pack(5) give them."""

import re
from binascii import unhexlify
from collections.abc import Iterable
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
_DEPTH = re.compile(rb"[1-9][0-9]{0,9}")
_GENERAL_PREFIXES = frozenset((b"", b"refs/", b"refs/heads/", b"refs/tags/"))

THIN, OFS_DELTA, INCLUDE_TAG = _OPTIONS = b"thin-pack", b"ofs-delta", b"include-tag"
_FLAGS = frozenset((*_OPTIONS, b"done", b"wait-for-done", b"no-progress"))
NO_BLOBS, NO_TREES = b"blob:none", b"tree:0"
PACKFILE = pktline.encode(b"packfile\n")


class Fetch(NamedTuple):
    """What decides the pack of a fetch in version 2. Two that are equal get the same pack."""

    wants: frozenset[bytes]
    haves: frozenset[bytes]
    shallows: frozenset[bytes]
    depth: int  # zero for none
    other_depths: tuple[bytes, ...]  # the lines that limit history in other ways
    filter: bytes
    options: frozenset[bytes]


class Round(NamedTuple):
    """One request of a fetch's negotiation."""

    fetch: Fetch
    done: bool
    waits_for_done: bool
    progress: bool


class ListRefs(NamedTuple):
    prefixes: tuple[bytes, ...]  # in order, and none inside another
    named: tuple[bytes, ...]  # the same, of those that are not what every clone and fetch asks for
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
            if not 0 < len(prefixes) < _PREFIXES_MAX:
                prefixes = [b""]
            named = _outermost(set(prefixes) - _GENERAL_PREFIXES)
            return ListRefs(
                _outermost(prefixes), named, *(f in flags for f in (b"peel", b"symrefs", b"unborn"))
            )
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


def parse_fetch(body: bytes, format: ObjectFormat) -> Round | None:
    """None for anything out of the ordinary. C git then knows what it means, or what is wrong with it."""
    ids: dict[bytes, set[bytes]] = {b"want": set(), b"have": set(), b"shallow": set()}
    flags: set[bytes] = set()
    other_depths: list[bytes] = []
    depth = 0
    filter = b""
    in_arguments = False
    for line in pktline.split(body):
        if not isinstance(line, bytes):
            if line is Marker.FLUSH:
                break
            if in_arguments:
                return None
            in_arguments = True
            continue
        if not in_arguments:
            continue
        argument = line.removesuffix(b"\n")
        if argument in _FLAGS:
            flags.add(argument)
            continue
        word, _, value = argument.partition(b" ")
        if word in ids and len(value) == 2 * format.oid_bytes:
            try:
                ids[word].add(unhexlify(value))
            except ValueError:
                return None
        elif word == b"deepen" and _DEPTH.fullmatch(value):
            depth = int(value)
        elif word == b"filter" and value and not filter:
            filter = value
        elif word in (b"deepen-since", b"deepen-not", b"deepen-relative"):
            other_depths.append(argument)
        else:
            return None
    else:
        return None
    wants, haves, shallows = map(frozenset, ids.values())
    options = frozenset(flags.intersection(_OPTIONS))
    fetch = Fetch(wants, haves, shallows, depth, tuple(other_depths), filter, options)
    return Round(fetch, b"done" in flags, b"wait-for-done" in flags, b"no-progress" not in flags)


def encode_fetch(fetch: Fetch, format: ObjectFormat, progress: bool = True) -> bytes:
    """The one request that asks for this pack, with nothing left to negotiate."""
    lines = [*sorted(fetch.options), *fetch.other_depths, *[b"no-progress"] * (not progress)]
    lines += [b"deepen %d" % fetch.depth] * bool(fetch.depth) + [b"filter " + fetch.filter] * bool(
        fetch.filter
    )
    return b"".join(
        (
            pktline.encode(b"command=fetch"),
            pktline.encode(b"object-format=%s" % format.name.encode()),
            pktline.DELIMITER,
            *map(pktline.encode, lines),
            _id_lines(b"want", fetch.wants),
            _id_lines(b"shallow", fetch.shallows),
            _id_lines(b"have", fetch.haves),
            b"0008done0000",
        )
    )


def acknowledgments(common: Iterable[bytes], ready: bool) -> bytes:
    """Unless the server is ready, this is all of its answer."""
    end = pktline.encode(b"ready\n") + pktline.DELIMITER if ready else pktline.FLUSH
    return (
        pktline.encode(b"acknowledgments\n") + (_id_lines(b"ACK", common) or pktline.encode(b"NAK\n")) + end
    )


def shallow_info(shallow: Iterable[bytes], unshallow: Iterable[bytes]) -> bytes:
    lines = _id_lines(b"shallow", shallow, b"") + _id_lines(b"unshallow", unshallow, b"")
    return pktline.encode(b"shallow-info\n") + lines + pktline.DELIMITER


def _id_lines(word: bytes, oids: Iterable[bytes], end: bytes = b"\n") -> bytes:
    return b"".join([pktline.encode(b"%s %s%s" % (word, oid.hex().encode(), end)) for oid in sorted(oids)])


def _outermost(prefixes: Iterable[bytes]) -> tuple[bytes, ...]:
    kept: list[bytes] = []
    for prefix in sorted(prefixes):
        if not kept or not prefix.startswith(kept[-1]):
            kept.append(prefix)
    return tuple(kept)
