"""Open the blob store that a URL names, and check that it is fit for use."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ravenna.blob.folder import FolderStore
from ravenna.blob.store import BlobStore
from ravenna.concurrency.fan_out import each
from ravenna.errors import FailedPrecondition, InvalidArgument, RavennaError
from ravenna.runtime import Runtime

_CLOUD_URL = re.compile(r"(az|s3)://([a-z0-9][\w.-]*)((?:/[\w-][\w.=-]*)*)/?", re.ASCII | re.IGNORECASE)
_RACERS = 8


class _Counted:
    def __init__(self, store: BlobStore, runtime: Runtime) -> None:
        self._store = store
        self._count = runtime.metrics.blob_requests.inc

    def __getattr__(self, method: str) -> Any:
        self._count()
        return getattr(self._store, method)


@asynccontextmanager
async def open_store(url: str, runtime: Runtime, to_write: bool = True) -> AsyncIterator[BlobStore]:
    async with _open(url, runtime, to_write) as store:
        yield _Counted(store, runtime)


@asynccontextmanager
async def _open(url: str, runtime: Runtime, to_write: bool) -> AsyncIterator[BlobStore]:
    """A cloud is not contacted until the first call. Its SDK is slow to import, and so only on demand."""
    cloud = _CLOUD_URL.fullmatch(url.strip())
    if not cloud:
        folder = FolderStore(_folder(url.strip()), runtime.threads)
        if to_write:
            await folder.open()
        yield folder
    elif cloud[1].lower() == "az":
        from ravenna.blob.azure import open_azure

        async with open_azure(cloud[2], cloud[3], runtime) as store:
            yield store
    else:
        from ravenna.blob.s3 import S3Store

        yield S3Store(cloud[2], cloud[3], runtime)


def _folder(url: str) -> Path:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path.startswith("/"):
            return Path(unquote(parts.path))
    # The URL is not repeated, since someone may have put a key in it.
    raise InvalidArgument(
        "--blob must be file:///PATH (an absolute path), az://CONTAINER/PREFIX or s3://BUCKET/PREFIX"
    )


async def check_conditional_writes(store: BlobStore, runtime: Runtime) -> None:
    """Some servers that speak S3 accept a write's conditions and ignore them."""
    key = f"probes/{runtime.new_id()}"
    try:
        await _probe(store, key)
    except RavennaError:
        with suppress(RavennaError):
            await store.delete(key)
        raise
    await store.delete(key)


async def _probe(store: BlobStore, key: str) -> None:
    winners = []

    async def race(data: bytes) -> None:
        if await store.create(key, data):
            winners.append(data)

    async def tag_if_holding(data: bytes) -> str:
        found = await store.get_tagged(key)
        if found is None or found.data != data:
            raise _unfit("a blob did not hold what the winning write put there")
        return found.tag

    await each((b"racer %d" % n for n in range(_RACERS)), race, _RACERS)
    if len(winners) != 1:
        raise _unfit(f"{len(winners)} of {_RACERS} racing creates of one blob succeeded")
    if await store.create(key, b"second"):
        raise _unfit("a blob was created twice")
    tag = await tag_if_holding(winners[0])
    if not await store.replace(key, b"current", tag):
        raise _unfit("a replace with the current tag was refused")
    if await store.replace(key, b"stale", tag):
        raise _unfit("a replace with a stale tag succeeded")
    await tag_if_holding(b"current")


def _unfit(finding: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"the blob store does not honour conditional writes: {finding}; give --blob a store that does"
    )
