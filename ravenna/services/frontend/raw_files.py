"""Serve files over plain HTTP: GET /owner/name/raw/REV/PATH and /owner/name/archive/REV.tar.gz.

A replica first resolves the location, and describes what it found in a `ResolvedPath`. That holds a small
file's content, or a directory's entries. A larger file or an archive is then streamed by a second call, which
names it by oid, so that a push in between changes nothing.
"""

import asyncio
import re
import zlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import islice
from urllib.parse import parse_qs, quote_from_bytes, unquote_to_bytes

from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from ravenna.concurrency.flow import FLOW, READS, Flow
from ravenna.errors import InvalidArgument, NotFound
from ravenna.git import mirror_manifest
from ravenna.git.lfs import Pointer
from ravenna.git.trees import PATH_BYTES_MAX
from ravenna.proto import internal_pb2 as wire
from ravenna.proto.spelling import to_text
from ravenna.refcas.catalog import check_name
from ravenna.replica.api.files.service import SERVICE
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend import content_types, listings
from ravenna.services.frontend.console import is_navigation, links
from ravenna.services.frontend.downloads import Validators, respond_file, unmet_condition
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.lfs import LfsHandler

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/(raw|archive)/(.*)")

_ARCHIVE = re.compile(rb"(.+)\.(tar\.gz|zip)", re.DOTALL)
_ARCHIVE_NAME_BYTES_MAX = 200
_ARCHIVE_EDITION = 2  # in its ETag. Raise it when the same commit comes to give other files.

_HTML = "text/html"
_JSON = "application/json"
# With the sandbox, a stored page has an origin of its own, and can run no script and send no form.
_FILE_POLICY = (
    b"sandbox; default-src 'none'; img-src 'self' data:; media-src 'self'; style-src 'self' 'unsafe-inline'"
)
_LISTING_POLICY = b"default-src 'none'; style-src 'unsafe-inline'"
_ROWS_PER_TURN = 250


def _common_headers(resolved: wire.ResolvedPath) -> Headers:
    """Return the headers that files, directories and archives all have.

    A cache must ask each time, even for a commit's files: they may have been erased, or made private.
    """
    return [
        (b"cache-control", b"public, no-cache" if resolved.public else b"private, no-cache"),
        (b"cross-origin-resource-policy", b"cross-origin" if resolved.public else b"same-origin"),
        (b"ravenna-commit", resolved.version.hex().encode()),
        (b"x-content-type-options", b"nosniff"),
    ]


class RawFiles:
    """The handler of the raw/ and archive/ routes."""

    def __init__(self, methods: dict[str, Method], lfs: LfsHandler) -> None:
        """`methods` are those of the replicas' internal file service, by path."""
        self._look = methods[f"/{SERVICE.full_name}/Look"]
        self._read_blob = methods[f"/{SERVICE.full_name}/ReadBlob"]
        self._read_archive = methods[f"/{SERVICE.full_name}/ReadArchive"]
        self._lfs = lfs

    async def serve(self, exchange: Exchange, context: RequestContext, path: re.Match[bytes]) -> None:
        """Send the file, the directory or the archive that a match of `PATH` names."""
        encoded_name, route, encoded_location = path.groups()
        name = check_name(encoded_name.decode(errors="replace"))
        location = unquote_to_bytes(encoded_location)  # Only the replica can tell where REV ends in it.
        if exchange.method not in ("GET", "HEAD"):
            await exchange.respond_text(405, "use GET or HEAD", [(b"allow", b"GET, HEAD")])
            return
        if len(location) > 2 * PATH_BYTES_MAX:
            raise InvalidArgument(f"the path is over the limit of {2 * PATH_BYTES_MAX} bytes")

        archive = _ARCHIVE.fullmatch(location) if route == b"archive" else None
        if archive:
            request = wire.LookRequest(name=name, location=archive[1], revision_only=True)
        elif route == b"raw" and location and not location.startswith(b"/"):
            wants_charset = content_types.takes_charset(location) or _shows_as_text(exchange, location)
            request = wire.LookRequest(name=name, location=location, wants_charset=wants_charset)
        else:
            raise NotFound("ask for raw/REV/PATH, archive/REV.tar.gz or archive/REV.zip; REV may be HEAD")

        # The replica checks the right to read.
        resolved: wire.ResolvedPath = await self._look.call(context.caller, request)
        context.repository = name
        context.reserve_memory(len(resolved.content))
        if archive:
            await self._send_archive(exchange, context, resolved, archive)
        elif resolved.is_folder:
            await _send_directory(exchange, resolved, name, location)
        else:
            await self._send_file(exchange, context, resolved)

    async def _send_file(
        self, exchange: Exchange, context: RequestContext, resolved: wire.ResolvedPath
    ) -> None:
        """Send a file from where its bytes are: in the `ResolvedPath` itself, in LFS, or on a replica."""
        content = resolved.content if resolved.HasField("content") else None
        pointer = Pointer(resolved.lfs_oid, resolved.size_bytes)
        if pointer.oid and content is None:
            stored_bytes = await self._lfs.objects(resolved.repository_id).size(pointer.oid)
            if stored_bytes != pointer.size_bytes:
                raise NotFound(f"the file is the LFS object {pointer.oid}, which has not been uploaded")

        def read(wanted: range) -> bytes | AsyncGenerator[bytes, None]:
            if content is not None:
                return content[wanted.start : wanted.stop]
            if pointer.oid:
                # Downloads are shared by flow.
                FLOW.set(Flow((context.repository, READS), context.caller.quota_key))
                return self._lfs.read(resolved.repository_id, pointer, wanted)
            request = wire.ReadBlobRequest(
                name=context.repository,
                oid=resolved.oid,
                size_bytes=resolved.size_bytes,
                start=wanted.start,
                stop=wanted.stop,
            )
            return _pieces(self._read_blob, context, request)

        as_text = _shows_as_text(exchange, resolved.path)
        headers = [
            *_common_headers(resolved),
            (b"content-type", content_types.content_type(resolved.path, resolved.is_utf8_text, as_text)),
            (b"content-security-policy", _FILE_POLICY),
        ]
        if content_types.is_text_that_downloads(resolved.path):
            headers.append((b"vary", b"Accept"))
        modified_seconds = resolved.modified_seconds if resolved.HasField("modified_seconds") else None
        # The same blob is a pointer or plain text, as the attributes say. So its oid alone would not do.
        etag = pointer.oid or resolved.oid.hex()
        validators = Validators(f"{etag}-text" if as_text else etag, modified_seconds)
        await respond_file(exchange, headers, validators, resolved.size_bytes, read)

    async def _send_archive(
        self, exchange: Exchange, context: RequestContext, resolved: wire.ResolvedPath, asked: re.Match[bytes]
    ) -> None:
        """Stream an archive of a revision. `asked` is a match of `_ARCHIVE`."""
        revision, extension = asked.groups()
        _, _, short_name = context.repository.partition("/")
        # This names the download and the directory at its top, so it is cut down to safe characters.
        top = re.sub(rb"[^\w.+-]", b"-", b"%s-%s" % (short_name.encode(), revision))
        top = top[:_ARCHIVE_NAME_BYTES_MAX]
        request = wire.ReadArchiveRequest(
            name=context.repository, version=resolved.version, format=extension.decode(), prefix=top + b"/"
        )
        headers = [
            *_common_headers(resolved),
            (b"content-type", content_types.content_type(asked[0], is_utf8_text=False)),
            (b"content-disposition", b'attachment; filename="%s.%s"' % (top, extension)),
        ]
        validators = Validators(f"{resolved.version.hex()}-{_ARCHIVE_EDITION}", weak=True)
        status = unmet_condition(exchange, validators)
        if status:
            await exchange.respond(status, [*headers, *validators.headers] if status == 304 else [], b"")
            return

        async def chunks() -> AsyncGenerator[bytes, None]:
            async with aclosing(self._read_archive.call(context.caller, request)) as pieces:
                async for piece in pieces:
                    # The head waits for the first chunk. A volatile archive gets no ETag, so that no client
                    # has one with which to keep it.
                    if not exchange.status and not piece.is_volatile:
                        headers.extend(validators.headers)
                    yield piece.data

        await exchange.respond(200, headers, chunks())


def _shows_as_text(exchange: Exchange, path: bytes) -> bool:
    """Whether to call a file plain text, so that a browser shows it. Programs get its own type."""
    return is_navigation(exchange.headers) and content_types.is_text_that_downloads(path)


def _listing_media_type(exchange: Exchange) -> str:
    """Choose between HTML and JSON: by ?format=, or else by the Accept header."""
    accepted = parse_accept_header(exchange.header(b"accept"), MIMEAccept)
    asked = parse_qs(exchange.query.decode("latin-1")).get("format", [""])[-1]
    if asked == "json":
        return _JSON
    if asked == "html":
        return _HTML
    return accepted.best_match([_HTML, _JSON], _HTML)


async def _send_directory(
    exchange: Exchange, resolved: wire.ResolvedPath, name: str, location: bytes
) -> None:
    """Send the list of a directory's entries."""
    # Relative links start at the URL's last slash. So they depend on whether the URL ends with one.
    _, _, last_segment = exchange.path.rpartition(b"/")
    if last_segment:
        directory_name = quote_from_bytes(unquote_to_bytes(last_segment), safe="")
        base = f"./{directory_name}/"
        parent = "./"
    else:
        base = "./"
        parent = "../"
    is_root = not resolved.path.strip(b"/")

    media_type = _listing_media_type(exchange)
    records = mirror_manifest.decode(resolved.content)
    if media_type == _JSON:
        rows = listings.as_json(records, base)
    else:
        title = b"%s/%s" % (name.encode(), location)
        in_console = links.root_of(exchange.path) + links.address(name, "tree", to_text(location))
        rows = listings.as_html(title, records, base, None if is_root else parent, in_console)
    headers = [
        *_common_headers(resolved),
        (b"content-type", f"{media_type}; charset=utf-8".encode()),
        (b"content-security-policy", _LISTING_POLICY),
        (b"vary", b"Accept"),
    ]
    # It has no date: a directory's does not change with the sizes of its files.
    _, _, subtype = media_type.partition("/")
    # The sizes of LFS files depend on attributes, which may be set outside the directory's own tree.
    validators = Validators(f"{resolved.oid.hex()}-{zlib.crc32(resolved.content):08x}-{subtype}", weak=True)
    status = unmet_condition(exchange, validators) or 200
    headers = [] if status == 412 else [*headers, *validators.headers]
    has_body = status == 200 and exchange.method == "GET"
    await exchange.respond(status, headers, _joined(rows) if has_body else b"")


async def _joined(rows: Iterator[str]) -> AsyncGenerator[bytes, None]:
    """Join rows into chunks, and let other requests run between them."""
    while text := "".join(islice(rows, _ROWS_PER_TURN)):
        yield text.encode()
        await asyncio.sleep(0)


async def _pieces(
    method: Method, context: RequestContext, request: wire.ReadBlobRequest
) -> AsyncGenerator[bytes, None]:
    """Call a replica's method that streams, and yield the data of its replies."""
    async with aclosing(method.call(context.caller, request)) as pieces:
        async for piece in pieces:
            yield piece.data
