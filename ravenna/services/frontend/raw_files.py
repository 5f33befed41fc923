"""GET /owner/name/raw/REV/PATH and /owner/name/archive/REV.tar.gz."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import islice
from urllib.parse import parse_qs, quote_from_bytes, unquote_to_bytes

from google.protobuf.message import Message
from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from ravenna.concurrency.flow import FLOW, Flow
from ravenna.errors import InvalidArgument, NotFound
from ravenna.git import manifest
from ravenna.git.lfs import Pointer
from ravenna.git.trees import PATH_BYTES_MAX
from ravenna.proto import internal_pb2 as wire
from ravenna.refcas.catalog import check_name
from ravenna.replica.api.files.service import SERVICE
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend import listings
from ravenna.services.frontend.downloads import Validators, respond_file, unmet_condition
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers
from ravenna.services.frontend.lfs import Lfs

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/(raw|archive)/(.*)")

_ARCHIVE = re.compile(rb"(.+)\.(tar\.gz|zip)", re.DOTALL)
_HTML, _JSON, _TEXT, _BINARY = "text/html", "application/json", "text/plain", "application/octet-stream"
# Python's own table, so that every node answers alike whatever its system has.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".bz2": "application/x-bzip2",
    ".deb": "application/vnd.debian.binary-package",
    ".gz": "application/gzip",
    ".iso": "application/x-iso9660-image",
    ".md": "text/markdown",
    ".rpm": "application/x-rpm",
    ".tgz": "application/gzip",
    ".webp": "image/webp",
    ".woff2": "font/woff2",
    ".xz": "application/x-xz",
    ".zst": "application/zstd",
}
# With the sandbox, a stored page has an origin of its own, and can run no script and send no form.
_FILE_POLICY = (
    b"sandbox; default-src 'none'; img-src 'self' data:; media-src 'self'; style-src 'self' 'unsafe-inline'"
)
_LISTING_POLICY = b"default-src 'none'; style-src 'unsafe-inline'"
_ROWS_PER_TURN = 250


def content_type(name: bytes, content: bytes | None) -> bytes:
    """By its name; or else a small file is text if it reads as that."""
    _, dot, extension = name.decode("latin-1").lower().rpartition(".")
    if not (kind := _TYPES.get(dot + extension)):
        is_text = (
            content is not None
            and b"\0" not in content
            and content.decode(errors="ignore").encode() == content
        )
        kind = _TEXT if is_text else _BINARY
    # A page may name its own encoding.
    return f"{kind}; charset=utf-8".encode() if kind.startswith("text/") and kind != _HTML else kind.encode()


def _common_headers(sight: wire.Sight) -> Headers:
    """A cache must ask each time, even for a commit's files: they may have been erased, or made private."""
    return [
        (b"cache-control", b"public, no-cache" if sight.public else b"private, no-cache"),
        (b"cross-origin-resource-policy", b"cross-origin" if sight.public else b"same-origin"),
        (b"ravenna-commit", sight.version.hex().encode()),
        (b"x-content-type-options", b"nosniff"),
    ]


class Gateway:
    def __init__(self, methods: dict[str, Method], lfs: Lfs) -> None:
        self._look, self._read_blob, self._read_archive = (
            methods[f"/{SERVICE.full_name}/{method.name}"] for method in SERVICE.methods
        )
        self._lfs = lfs

    async def serve(self, exchange: Exchange, visit: RequestContext, path: re.Match[bytes]) -> None:
        name, location = check_name(path[1].decode(errors="replace")), unquote_to_bytes(path[3])
        if exchange.method not in ("GET", "HEAD"):
            await exchange.respond_text(405, "use GET or HEAD", [(b"allow", b"GET, HEAD")])
            return
        if len(location) > 2 * PATH_BYTES_MAX:
            raise InvalidArgument(f"the path is over the limit of {2 * PATH_BYTES_MAX} bytes")
        archive = _ARCHIVE.fullmatch(location) if path[2] == b"archive" else None
        if not (archive if path[2] == b"archive" else location.partition(b"/")[0]):
            raise NotFound("ask for raw/REV/PATH, archive/REV.tar.gz or archive/REV.zip; REV may be HEAD")
        request = wire.LookRequest(
            name=name, location=archive[1] if archive else location, revision_only=bool(archive)
        )
        sight: wire.Sight = await self._look.call(
            visit.caller, request
        )  # The replica checks the right to read.
        visit.repository = name
        visit.hold(len(sight.content))
        if archive:
            await self._archive(exchange, visit, sight, archive)
        elif sight.is_folder:
            await _listing(exchange, sight, b"%s/%s" % (name.encode(), location))
        else:
            await self._file(exchange, visit, sight)

    async def _file(self, exchange: Exchange, visit: RequestContext, sight: wire.Sight) -> None:
        content = sight.content if sight.HasField("content") else None
        pointer = Pointer(sight.lfs_oid, sight.size_bytes)
        if (
            pointer.oid
            and await self._lfs.objects(sight.repository_id).size(pointer.oid) != pointer.size_bytes
        ):
            raise NotFound(f"the file is the LFS object {pointer.oid}, which has not been uploaded")

        def read(wanted: range) -> bytes | AsyncGenerator[bytes, None]:
            if content is not None:
                return content[wanted.start : wanted.stop]
            if pointer.oid:
                FLOW.set(Flow((visit.repository, False), visit.caller.key))
                return self._lfs.read(sight.repository_id, pointer, wanted)
            request = wire.ReadBlobRequest(
                name=visit.repository,
                oid=sight.oid,
                size_bytes=sight.size_bytes,
                start=wanted.start,
                stop=wanted.stop,
            )
            return _pieces(self._read_blob, visit, request)

        headers = [
            *_common_headers(sight),
            (b"content-type", content_type(sight.path.rpartition(b"/")[2], content)),
            (b"content-security-policy", _FILE_POLICY),
        ]
        await respond_file(exchange, headers, _validators(sight, sight.oid.hex()), sight.size_bytes, read)

    async def _archive(
        self, exchange: Exchange, visit: RequestContext, sight: wire.Sight, asked: re.Match[bytes]
    ) -> None:
        top = re.sub(rb"[^\w.+-]", b"-", b"%s-%s" % (visit.repository.partition("/")[2].encode(), asked[1]))[
            :200
        ]
        request = wire.ReadArchiveRequest(
            name=visit.repository, version=sight.version, format=asked[2].decode(), top=top
        )
        headers = [
            *_common_headers(sight),
            (b"content-type", content_type(asked[0], None)),
            (b"content-disposition", b'attachment; filename="%s.%s"' % (top, asked[2])),
        ]
        validators = Validators(sight.version.hex(), weak=True)
        await _respond_stream(exchange, headers, validators, _pieces(self._read_archive, visit, request))


def _validators(sight: wire.Sight, etag: str) -> Validators:
    return Validators(etag, sight.modified_seconds if sight.HasField("modified_seconds") else None)


async def _listing(exchange: Exchange, sight: wire.Sight, title: bytes) -> None:
    accepted = parse_accept_header(exchange.header(b"accept"), MIMEAccept)
    asked = parse_qs(exchange.query.decode("latin-1")).get("format", [""])[-1]
    kind = {"json": _JSON, "html": _HTML}.get(asked) or accepted.best_match([_HTML, _JSON], _HTML)
    last = quote_from_bytes(unquote_to_bytes(exchange.path.rpartition(b"/")[2]), "")
    base, records = f"./{last}/" if last else "./", manifest.decode(sight.content)
    parent = ("./" if last else "../") if sight.path.strip(b"/") else None
    rows = (
        listings.as_json(records, base) if kind == _JSON else listings.as_html(title, records, base, parent)
    )
    headers = [
        *_common_headers(sight),
        (b"content-type", f"{kind}; charset=utf-8".encode()),
        (b"content-security-policy", _LISTING_POLICY),
        (b"vary", b"Accept"),
    ]
    # It has no date: a folder's does not change with the sizes of its files.
    validators = Validators(f"{sight.oid.hex()}-{kind.partition('/')[2]}", weak=True)
    await _respond_stream(exchange, headers, validators, _joined(rows))


async def _respond_stream(
    exchange: Exchange, headers: Headers, validators: Validators, chunks: AsyncGenerator[bytes, None]
) -> None:
    status = unmet_condition(exchange, validators) or 200
    headers = [] if status == 412 else [*headers, *validators.headers]
    await exchange.respond(status, headers, chunks if (status, exchange.method) == (200, "GET") else b"")


async def _joined(rows: Iterator[str]) -> AsyncGenerator[bytes, None]:
    while text := "".join(islice(rows, _ROWS_PER_TURN)):
        yield text.encode()
        await asyncio.sleep(0)


async def _pieces(method: Method, visit: RequestContext, request: Message) -> AsyncGenerator[bytes, None]:
    async with aclosing(method.call(visit.caller, request)) as pieces:
        async for piece in pieces:
            yield piece.data
