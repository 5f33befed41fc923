"""Open the blob store that a URL names, and check that it is fit for use."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ravenna.blob.cloud import CloudStore, WriteGuard
from ravenna.blob.folder import FolderStore
from ravenna.blob.mounts import warn_if_names_are_cached
from ravenna.blob.store import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError
from ravenna.runtime import Runtime

_CLOUD_URL = re.compile(
    r"(?P<scheme>az|s3)://(?P<bucket>[a-z0-9][\w.-]*)(?P<prefix>(?:/[\w-][\w.=-]*)*)/?",
    re.ASCII | re.IGNORECASE,
)
_RACERS = 8


class _CountingStore:
    """Passes every call on to a store, and counts it in the metrics."""

    def __init__(self, store: BlobStore, runtime: Runtime) -> None:
        self._store = store
        self._count_request = runtime.metrics.blob_requests.inc

    def __getattr__(self, method: str) -> Any:
        self._count_request()
        return getattr(self._store, method)


@asynccontextmanager
async def open_store(
    url: str, runtime: Runtime, to_write: bool = True, guard: WriteGuard | None = None
) -> AsyncIterator[BlobStore]:
    """Open the store at a file://, az:// or s3:// URL. A cloud is not contacted until the first call.

    Unless `to_write`, a folder is neither created nor cleaned up. Only a cloud store takes a `guard`.
    """
    async with _open_by_scheme(url.strip(), runtime, to_write) as store:
        if guard:
            assert isinstance(store, CloudStore)
            store.guard = guard
        yield _CountingStore(store, runtime)


@asynccontextmanager
async def _open_by_scheme(url: str, runtime: Runtime, to_write: bool) -> AsyncIterator[BlobStore]:
    # A cloud's SDK is slow to import, so only the one that is needed is imported.
    cloud = _CLOUD_URL.fullmatch(url)
    if not cloud:
        folder = FolderStore(_path_of(url), runtime.threads)
        if to_write:
            await folder.open()
        yield folder
    elif cloud["scheme"].lower() == "az":
        from ravenna.blob.azure import open_azure

        async with open_azure(cloud["bucket"], cloud["prefix"], runtime) as store:
            yield store
    else:
        from ravenna.blob.s3 import S3Store

        yield S3Store(cloud["bucket"], cloud["prefix"], runtime)


def folder_of(url: str) -> Path | None:
    """Return the folder that a store's URL names, or None if it names a cloud store."""
    return None if _CLOUD_URL.fullmatch(url.strip()) else _path_of(url.strip())


def _path_of(url: str) -> Path:
    """The absolute path in a file:// URL. Raises `InvalidArgument` for any other URL."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path.startswith("/"):
            return Path(unquote(parts.path))
    # The URL is not repeated, since someone may have put a key in it.
    raise InvalidArgument(
        "--blob must be file:///PATH (an absolute path), az://CONTAINER/PREFIX or s3://BUCKET/PREFIX"
    )


async def check_shared_folder(url: str, runtime: Runtime) -> None:
    """Warn if a store that several machines share is a folder whose mount is unfit for that."""
    folder = folder_of(url)
    if folder:
        await runtime.threads.run(warn_if_names_are_cached, folder)


async def check_conditional_writes(store: BlobStore, runtime: Runtime) -> None:
    """Try a store's conditional writes on a scratch blob, and raise `FailedPrecondition` if they are unsound.

    Some servers that speak S3 accept a write's conditions and ignore them.
    """
    key = f"probes/{runtime.new_id()}"
    try:
        await _probe(store, key)
    except RavennaError:
        with suppress(RavennaError):  # The first error is the one to report.
            await store.delete(key)
        raise
    await store.delete(key)


async def _probe(store: BlobStore, key: str) -> None:
    winners = []

    async def race(data: bytes) -> None:
        if await store.create(key, data):
            winners.append(data)

    async def require_content(data: bytes) -> str:
        """Returns the blob's tag."""
        found = await store.get_tagged(key)
        if found is None or found.data != data:
            raise _unfit("a blob did not hold what the winning write put there")
        return found.tag

    await for_each((b"racer %d" % number for number in range(_RACERS)), race, _RACERS)
    if len(winners) != 1:
        raise _unfit(f"{len(winners)} of {_RACERS} racing creates of one blob succeeded")
    if await store.create(key, b"second"):
        raise _unfit("a blob was created twice")

    tag = await require_content(winners[0])
    if not await store.replace(key, b"current", tag):
        raise _unfit("a replace with the current tag was refused")
    if await store.replace(key, b"stale", tag):
        raise _unfit("a replace with a stale tag succeeded")
    await require_content(b"current")


def _unfit(finding: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"the blob store does not honour conditional writes: {finding}; give --blob a store that does"
    )
