"""Serve `git archive --remote`: POST /owner/name.git/git-upload-archive.

Git first asks for a fetch's advertisement, only to learn the version of the protocol. The archive itself is
made by the same two calls of a replica as for `raw_files.py`, so the same rights and visibility hold.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ravenna.errors import InvalidArgument, LimitExceeded, NotFound, RavennaError
from ravenna.git import pktline, upload_archive
from ravenna.git.pktline import Band
from ravenna.git.upload_archive import ArchiveCommand
from ravenna.proto import internal_pb2 as wire
from ravenna.refcas.catalog import check_name
from ravenna.replica.api.files.service import SERVICE
from ravenna.services.cluster.methods import Method
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange

SERVICE_NAME = "git-upload-archive"
PATH = re.compile(rb"/(.*?)(?:\.git)?/git-upload-archive")

_REQUEST_TYPE = b"application/x-git-upload-archive-request"
_RESPONSE_HEADERS = (
    (b"content-type", b"application/x-git-upload-archive-result"),
    (b"cache-control", b"no-cache"),
)


class RemoteArchives:
    """The handler of the git-upload-archive route."""

    def __init__(self, methods: dict[str, Method]) -> None:
        """`methods` are those of the replicas' internal file service, by path."""
        self._look = methods[f"/{SERVICE.full_name}/Look"]
        self._read_archive = methods[f"/{SERVICE.full_name}/ReadArchive"]

    async def serve(self, exchange: Exchange, context: RequestContext, path: re.Match[bytes]) -> None:
        """Respond to a request whose URL is a match of `PATH`."""
        await context.authorize(check_name(path[1].decode(errors="replace")))
        if exchange.method != "POST":
            await exchange.respond_text(405, "use POST", [(b"allow", b"POST")])
            return
        if exchange.content_type != _REQUEST_TYPE:
            await exchange.respond_text(415, f"the content type must be {_REQUEST_TYPE.decode()}")
            return
        request = await read_body(exchange, context)

        exchange.encode_stream_error = _error_line
        try:
            command = upload_archive.parse_request(request)
            if command:
                await exchange.respond(200, _RESPONSE_HEADERS, self._archive(command, context))
            else:
                formats = pktline.sideband(Band.DATA, upload_archive.FORMAT_LIST)
                await exchange.respond(200, _RESPONSE_HEADERS, upload_archive.ACK + formats + pktline.FLUSH)
        except (InvalidArgument, NotFound, LimitExceeded) as refusal:
            if exchange.status:
                raise
            # Of an HTTP error, git would show only the status.
            await exchange.respond(200, _RESPONSE_HEADERS, upload_archive.nack(str(refusal)))

    async def _archive(self, command: ArchiveCommand, context: RequestContext) -> AsyncGenerator[bytes, None]:
        """Yield a whole response, in whole lines. The ACK waits until no refusal can come."""
        look = wire.LookRequest(name=context.repository, location=command.revision, revision_only=True)
        resolved: wire.ResolvedPath = await self._look.call(context.caller, look)
        request = wire.ReadArchiveRequest(
            name=context.repository,
            version=resolved.version,
            format=command.format,
            prefix=command.prefix,
            compression_level=command.compression_level,
            directory=command.directory,
            pathspecs=command.pathspecs,
            lists_paths=command.is_verbose,
        )
        unsent_start = upload_archive.ACK
        async with aclosing(self._read_archive.call(context.caller, request)) as pieces:
            async for piece in pieces:
                data = pktline.sideband(Band.DATA, piece.data)
                yield unsent_start + data + pktline.sideband(Band.PROGRESS, piece.listing)
                unsent_start = b""
        yield pktline.FLUSH


def _error_line(error: RavennaError) -> bytes:
    return pktline.sideband(Band.ERROR, f"{error}\n".encode())
