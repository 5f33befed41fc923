"""Parse the requests of a fetch, and encode parts of the responses.

See gitprotocol-v2(5) and gitprotocol-pack(5). A request in version 2 is these pkt-lines:

    command=ls-refs or command=fetch
    capabilities, such as agent=... and object-format=...
    0001
    arguments, such as `ref-prefix PREFIX` or `want OID`
    0000
"""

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
_DEFAULT_PREFIXES = frozenset((b"", b"refs/", b"refs/heads/", b"refs/tags/"))
_LS_REFS_FLAGS = (b"peel", b"symrefs", b"unborn")

# How far into a request its first wants are sought: room for the capabilities, and for a line each.
_BYTES_BEFORE_WANTS_MAX = 4096
_WANT_LINE_BYTES_MAX = 128

# The arguments of a fetch that have no value. These three change its pack.
THIN = b"thin-pack"
OFS_DELTA = b"ofs-delta"
INCLUDE_TAG = b"include-tag"
_OPTIONS = (THIN, OFS_DELTA, INCLUDE_TAG)
_FLAGS = frozenset((*_OPTIONS, b"done", b"wait-for-done", b"no-progress"))

# The filters of the usual partial clones.
NO_BLOBS = b"blob:none"
NO_TREES = b"tree:0"

PACKFILE = pktline.encode(b"packfile\n")  # starts the section of a response that holds the pack
_DONE = pktline.encode(b"done")


class Fetch(NamedTuple):
    """What decides the pack of a fetch in version 2. Two that are equal get the same pack."""

    wants: frozenset[bytes]
    haves: frozenset[bytes]
    shallows: frozenset[bytes]  # the commits whose parents the client lacks
    depth: int  # zero for no limit
    other_deepen_lines: tuple[bytes, ...]  # the lines that limit history in other ways
    filter: bytes  # empty for none
    options: frozenset[bytes]  # of THIN, OFS_DELTA and INCLUDE_TAG


class FetchArguments(NamedTuple):
    """One request of a fetch's negotiation."""

    fetch: Fetch
    done: bool  # The client has ended the negotiation, and wants its pack.
    waits_for_done: bool  # The server must send no pack before that.
    progress: bool  # The client wants progress messages.


class ListRefs(NamedTuple):
    """The arguments of an ls-refs request."""

    prefixes: tuple[bytes, ...]  # in order, and none inside another
    # the same, of those that are not what every clone and fetch asks for
    non_default_prefixes: tuple[bytes, ...]
    peel: bool  # Show what each annotated tag points to.
    symrefs: bool  # Show which branch HEAD points to.
    unborn: bool  # Show HEAD even if that branch does not exist.


def protocol_version(header: bytes) -> int:
    """The highest version that a Git-Protocol header asks for."""
    asked = header.split(b":")
    if b"version=2" in asked:
        return 2
    if b"version=1" in asked:
        return 1
    return 0


def v2_command(body: bytes, format: ObjectFormat) -> bytes | None:
    """Check a request's capabilities, and return its command, or None for the empty request.

    Its arguments are not looked at. Raises `InvalidArgument`.
    """
    command = None
    client_format = b"sha1"  # unless the client says otherwise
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
    """Whether git may look at the repository's branches to serve this fetch.

    It only searches for words, so it may say yes needlessly.
    """
    return any(word in request for word in (b"deepen-not", b"deepen-relative", b"sparse"))


def first_wants(request: bytes, count: int) -> list[bytes]:
    """Up to `count` of the oids that a fetch wants, in any version of the protocol, without parsing it."""
    search_end = _BYTES_BEFORE_WANTS_MAX + _WANT_LINE_BYTES_MAX * count
    found = islice(_WANT.finditer(request, 0, search_end), count)
    return [bytes.fromhex(match[1].decode()) for match in found]


def parse_list_refs(body: bytes) -> ListRefs:
    """Parse the arguments of an ls-refs request. Raises `InvalidArgument`."""
    flags: set[bytes] = set()
    prefixes: list[bytes] = []
    in_arguments = False
    for line in pktline.split(body):
        if line is Marker.FLUSH:
            break
        if isinstance(line, Marker):
            in_arguments = True
        elif in_arguments:
            argument = line.removesuffix(b"\n")
            if argument.startswith(b"ref-prefix "):
                prefixes.append(argument.removeprefix(b"ref-prefix "))
            elif argument in _LS_REFS_FLAGS:
                flags.add(argument)
            else:
                raise InvalidArgument(f"protocol error: unknown ls-refs argument '{show(argument)}'")
    else:
        raise InvalidArgument("protocol error: the request ends early")

    if not 0 < len(prefixes) < _PREFIXES_MAX:
        prefixes = [b""]  # every ref
    return ListRefs(
        prefixes=_outermost(prefixes),
        non_default_prefixes=_outermost(set(prefixes) - _DEFAULT_PREFIXES),
        peel=b"peel" in flags,
        symrefs=b"symrefs" in flags,
        unborn=b"unborn" in flags,
    )


def parse_fetch(body: bytes, format: ObjectFormat) -> FetchArguments | None:
    """Parse the arguments of a fetch request in version 2.

    Returns None for anything out of the ordinary. C git then knows what it means, or what is wrong with it.
    """
    oids: dict[bytes, set[bytes]] = {b"want": set(), b"have": set(), b"shallow": set()}
    flags: set[bytes] = set()
    other_deepen_lines: list[bytes] = []
    depth = 0
    filter = b""
    in_arguments = False
    for line in pktline.split(body):
        if not isinstance(line, bytes):
            if line is Marker.FLUSH:
                break
            if in_arguments:  # a second delimiter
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
        if word in oids and len(value) == 2 * format.oid_bytes:
            try:
                oids[word].add(unhexlify(value))
            except ValueError:
                return None
        elif word == b"deepen" and _DEPTH.fullmatch(value):
            depth = int(value)
        elif word == b"filter" and value and not filter:
            filter = value
        elif word in (b"deepen-since", b"deepen-not", b"deepen-relative"):
            other_deepen_lines.append(argument)
        else:
            return None
    else:  # The request has no flush at its end.
        return None

    fetch = Fetch(
        wants=frozenset(oids[b"want"]),
        haves=frozenset(oids[b"have"]),
        shallows=frozenset(oids[b"shallow"]),
        depth=depth,
        other_deepen_lines=tuple(other_deepen_lines),
        filter=filter,
        options=frozenset(flags.intersection(_OPTIONS)),
    )
    return FetchArguments(
        fetch,
        done=b"done" in flags,
        waits_for_done=b"wait-for-done" in flags,
        progress=b"no-progress" not in flags,
    )


def encode_fetch(fetch: Fetch, format: ObjectFormat, progress: bool = True) -> bytes:
    """The one request that asks for this pack, with nothing left to negotiate."""
    lines = [*sorted(fetch.options), *fetch.other_deepen_lines]
    if not progress:
        lines.append(b"no-progress")
    if fetch.depth:
        lines.append(b"deepen %d" % fetch.depth)
    if fetch.filter:
        lines.append(b"filter " + fetch.filter)
    return b"".join(
        (
            pktline.encode(b"command=fetch"),
            pktline.encode(b"object-format=%s" % format.name.encode()),
            pktline.DELIMITER,
            *map(pktline.encode, lines),
            _oid_lines(b"want", fetch.wants),
            _oid_lines(b"shallow", fetch.shallows),
            _oid_lines(b"have", fetch.haves),
            _DONE,
            pktline.FLUSH,
        )
    )


def acknowledgments(common: Iterable[bytes], ready: bool) -> bytes:
    """Encode the section of a response that says which of the client's haves the server has too.

    If the server is `ready`, the pack is to follow. Otherwise this is the whole response.
    """
    lines = _oid_lines(b"ACK", common) or pktline.encode(b"NAK\n")
    end = pktline.encode(b"ready\n") + pktline.DELIMITER if ready else pktline.FLUSH
    return pktline.encode(b"acknowledgments\n") + lines + end


def shallow_info(shallow: Iterable[bytes], unshallow: Iterable[bytes]) -> bytes:
    """Encode the section of a response that says which commits become shallow, and which cease to be."""
    lines = _oid_lines(b"shallow", shallow, b"") + _oid_lines(b"unshallow", unshallow, b"")
    return pktline.encode(b"shallow-info\n") + lines + pktline.DELIMITER


def _oid_lines(word: bytes, oids: Iterable[bytes], end: bytes = b"\n") -> bytes:
    """A line of `WORD OID` for each oid, in order."""
    return b"".join([pktline.encode(b"%s %s%s" % (word, oid.hex().encode(), end)) for oid in sorted(oids)])


def _outermost(prefixes: Iterable[bytes]) -> tuple[bytes, ...]:
    """The prefixes in order, less any that starts with another of them."""
    kept: list[bytes] = []
    for prefix in sorted(prefixes):
        if not kept or not prefix.startswith(kept[-1]):
            kept.append(prefix)
    return tuple(kept)
