"""Fuzz targets for what clients and upstreams send: HTTP, MCP, cookies, page tokens and rsync's output."""

import datetime
import json
from base64 import urlsafe_b64encode
from contextlib import suppress
from types import SimpleNamespace

import msgspec

from ravenna.access.path_rules import parse_prefixes
from ravenna.errors import RavennaError
from ravenna.git import upload_archive
from ravenna.limits import Limits
from ravenna.mirror.rsync import listing
from ravenna.mirror.rsync import messages as rsync_messages
from ravenna.proto import api_pb2, changes_pb2, pages
from ravenna.proto.spelling import to_text
from ravenna.replica.api.read.globs import parse_globs
from ravenna.runtime import Runtime
from ravenna.services.frontend import connect, routing
from ravenna.services.frontend.console.diffs import compare
from ravenna.services.frontend.console.fleet.cursor import Cursor, Row
from ravenna.services.frontend.console.page import parse_form, parse_query
from ravenna.services.frontend.console.sessions import Sessions
from ravenna.services.frontend.events.filters import parse_time_ms
from ravenna.services.frontend.http.parser import RequestParser
from ravenna.services.frontend.mcp import protocol
from tests.simulation.truth import at_once
from tests.support.packs import pkt

LIMITS = Limits()
_SESSIONS = Sessions(SimpleNamespace(derive_key=bytes), SimpleNamespace(key_pem="key"), Runtime(None))
_COOKIE = _SESSIONS._name.encode()


def _requests_in(pieces):
    """Return each request's head and body, or None if the input is refused."""
    parser = RequestParser(LIMITS)
    for piece in pieces:
        parser.feed(piece)
        if parser.error:
            return None
    return [(one.method, one.target, one.headers, b"".join(one.pieces)) for one in parser.requests]


def http(data):
    """Parse the bytes as requests on one connection. Where the network splits them must not matter."""
    whole = _requests_in([data])
    split = _requests_in(filter(None, [data[: len(data) // 2], data[len(data) // 2 :]]))
    assert whole is None or split is None or whole == split
    for _, target, _, _ in whole or []:
        path, _, query = target.partition(b"?")
        with suppress(RavennaError):
            routing.route_of(path, query)


def json_bodies(data):
    """Parse the bytes as the body of an MCP request, and of calls of the API."""
    headers = {b"mcp-protocol-version": protocol.HANDSHAKE_FREE_VERSIONS[0].encode(), b"mcp-method": b"ping"}
    for sent_headers in {}, headers:
        try:
            request = protocol.parse(data)
            is_free = protocol.is_handshake_free(request, sent_headers)
            json.loads(
                protocol.encode_result(request, protocol.result_about_server(request, is_free), is_free)
            )
        except protocol.ProtocolError as error:
            json.loads(protocol.encode_error(None, error))
    for message_type in changes_pb2.CommitRequest, api_pb2.SetRefRuleRequest:
        with suppress(RavennaError):
            connect._decode(message_type, b"application/json", data, Limits().api)


def fields(data):
    """Parse the bytes as each sort of field that a browser or a client of the API fills in."""
    text = to_text(data)
    parsers = [
        lambda: parse_query(data),
        lambda: parse_form(data),
        lambda: compare.parse_range(text),
        lambda: parse_time_ms(text, datetime.time.max, 10**12),
        lambda: parse_globs([text], True, LIMITS.api),
        lambda: parse_prefixes([text], 10),
        lambda: upload_archive.parse_request(data),
    ]
    for spelling in text, urlsafe_b64encode(data).decode():
        page = SimpleNamespace(is_poll=True, cursor=spelling, name="a/b", repository=SimpleNamespace(id="id"))
        parsers.append(lambda spelling=spelling: pages.earlier_token(spelling, 1))
        parsers.append(lambda page=page: Cursor.of(page).encode())
    for parse in parsers:
        with suppress(RavennaError):
            parse()


def cookies(data):
    """Read the bytes as a Cookie header. With no key, no one can make one that signs in."""
    exchange = SimpleNamespace(base_url="http://host", header=lambda name: data.decode("latin-1"))
    session = at_once(_SESSIONS.of(exchange))
    assert session is None or session.caller.anonymous


def rsync(data):
    """Parse the bytes as what rsync prints: a plain list, and its errors."""
    with suppress(RavennaError):
        entry = listing.parse_plain_line(data)
        assert not entry or b".." not in entry.path.split(b"/")
    listing.is_special_file(data)
    stderr = data.decode(errors="replace")
    rsync_messages.refused_option(stderr)
    with suppress(RavennaError):
        rsync_messages.parse_denials(stderr, b"root/")


def _rpc(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


_META = {protocol._VERSION_KEY: protocol.HANDSHAKE_FREE_VERSIONS[0], protocol._CAPABILITIES_KEY: {}}
TARGETS = {
    "http": (
        http,
        [
            b"GET /a/b.git/info/refs?service=git-upload-pack HTTP/1.1\r\nHost: h\r\n\r\n"
            b"GET / HTTP/1.0\r\n\r\n",
            b"POST /\xc3\xa9 HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"1\r\na\r\n0\r\nA: b\r\n\r\n",
            b"POST /mcp HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: h2c\r\n"
            b"Content-Length: 1\r\n\r\na",
        ],
    ),
    "json": (
        json_bodies,
        [
            _rpc("initialize", protocolVersion="2025-03-26"),
            _rpc("ping", _meta=_META),
            b'{"name": "a\\u00e9", "changes": [{"path": "a", "content": "YQ=="}], "author": {}}',
            b'{"expireSeconds": "1e3", "candidatesMax": 1.0, "requiredChecks": {"names": []}}',
        ],
    ),
    "fields": (
        fields,
        [
            b"a=%ff&b+c=&d",
            b"main...a~1",
            b"2020-01-02T03:04:05+06:00",
            b"12h",
            b"!src/**/*.{a,b}",
            pkt(b"argument --format=zip\n") + pkt(b"argument -9\n") + pkt(b"argument main:a\n") + b"0000",
            pages.PageToken(version=1, skip=5).SerializeToString(),
            msgspec.msgpack.encode(Cursor("id", 1, unfinished=[Row(1, "ref", "oid")])),
            msgspec.msgpack.encode(Cursor("id")),
        ],
    ),
    "cookies": (cookies, [b'a="b\\073"; %s=id.99999999999999.00' % _COOKIE, b"__Host-%s=.1." % _COOKIE]),
    "rsync": (
        rsync,
        [
            b"-rw-r--r--          1,234 2020/01/01 00:00:00 a/b\\#012",
            b"lrwxrwxrwx              1 2020/01/01 00:00:00 a -> b",
            b'rsync: [sender] opendir "root/a" (in m) failed: Permission denied (13)\n',
            b'rsync: [sender] send_files failed to open "/staging/\\#377" (in m): Permission denied (13)\n',
            b"rsync: The server is configured to refuse --checksum (-c)\n",
        ],
    ),
}
