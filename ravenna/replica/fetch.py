"""One request of a fetch: refs come from memory, and packs from C git."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from ravenna.errors import InvalidArgument, LimitExceeded, RavennaError
from ravenna.git import pktline, upload
from ravenna.limits import KIB, size_text
from ravenna.replica.interface import Body, Reply
from ravenna.replica.parts import Parts
from ravenna.replica.repository import Repository

log = logging.getLogger(__name__)

_INLINE_REQUEST_BYTES_MAX = 64 * KIB


async def fetch(
    repository: Repository, protocol: int, body: Body, parts: Parts, wanted: Callable[[bytes], None]
) -> Reply:
    """`wanted` is given each request that may ask for objects."""
    try:
        request = await _read_request(body, parts)
        if request == pktline.FLUSH:  # Git's probe before a large request, or a client that wants nothing
            return b""
        if protocol == 2:
            if (command := upload.v2_command(request, repository.format)) is None:
                return b""
            if command == b"ls-refs":
                if len(request) <= _INLINE_REQUEST_BYTES_MAX:
                    listing = upload.parse_list_refs(request)
                else:
                    listing = await parts.runtime.threads.run(upload.parse_list_refs, request)
                return repository.listings.ls_refs(repository.state, listing)
    except (InvalidArgument, LimitExceeded) as error:  # Git shows this line, and not an error's body.
        await body.drain()
        return pktline.error(str(error))
    wanted(request)
    return _upload_pack(repository, protocol, request, parts)


async def _read_request(body: Body, parts: Parts) -> bytes:
    pieces, limit = [], parts.runtime.limits.fetch_request_bytes_max
    with parts.buffered_bytes.hold() as held:
        while piece := await body.read():
            held.take(len(piece))
            pieces.append(piece)
            if held.amount > limit:
                raise LimitExceeded(f"the fetch request is over the size limit of {size_text(limit)}")
    return b"".join(pieces)


async def _upload_pack(
    repository: Repository, protocol: int, request: bytes, parts: Parts
) -> AsyncGenerator[bytes, None]:
    arguments, env = ["upload-pack", "--stateless-rpc", "."], {"GIT_PROTOCOL": f"version={protocol}"}
    views = repository.full_views if upload.needs_refs(request) else repository.views
    silent, held = True, parts.buffered_bytes.hold()
    try:
        held.take(len(request))
        async with (
            views.open() as view,
            aclosing(parts.git.stream(arguments, view, request, env)) as output,
        ):
            async for chunk in output:
                silent = False
                yield chunk
    except RavennaError as error:
        log.warning("fetch failed", extra={"repository": repository.state.header.name, "cause": str(error)})
        if silent:  # Otherwise git has told the client itself, or the answer's early end does.
            yield pktline.error(str(error))
    finally:
        held.release()
