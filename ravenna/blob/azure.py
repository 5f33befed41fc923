"""A blob store in a container of Azure Blob Storage."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import ClientError
from azure.core import MatchConditions
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.identity.aio import DefaultAzureCredential
from azure.storage.blob import BlobBlock, generate_blob_sas
from azure.storage.blob.aio import ContainerClient

from ravenna.blob.cloud import PIECE_BYTES, PIECES_AT_ONCE, WRITE, WRITE_ID, CloudStore, Page, Read
from ravenna.blob.faults import Fault, Missing, answered, unanswered
from ravenna.blob.store import BlobInfo
from ravenna.concurrency.fan_out import each
from ravenna.errors import InvalidArgument
from ravenna.limits import GIB
from ravenna.runtime import Runtime

# A write is never split: the blocks of racing writers would mix.
_OPTIONS: dict[str, Any] = {"retry_total": 0, "max_single_put_size": 4 * GIB}
_PAGE_BLOBS = 1000  # A page is parsed on the event loop.


def connection_string(env: Mapping[str, str]) -> tuple[str, bool]:
    """What the variables amount to, and whether Azure's default credentials must be added to it."""
    whole, account, key, sas = (
        env.get(f"AZURE_STORAGE_{name}", "").strip()
        for name in ("CONNECTION_STRING", "ACCOUNT", "KEY", "SAS_TOKEN")
    )
    if whole:
        return whole, False
    if not account:
        raise InvalidArgument(
            "an az:// blob store needs AZURE_STORAGE_CONNECTION_STRING, or else AZURE_STORAGE_ACCOUNT "
            "with AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or an Azure identity"
        )
    if not re.fullmatch("[a-z0-9]{3,24}", account):
        raise InvalidArgument("AZURE_STORAGE_ACCOUNT must be a name of 3 to 24 lower-case letters and digits")
    secret = f";AccountKey={key}" if key else f";SharedAccessSignature={sas}" if sas else ""
    return f"AccountName={account}{secret}", not secret


@asynccontextmanager
async def open_azure(container: str, prefix: str, runtime: Runtime) -> AsyncIterator["AzureStore"]:
    # The SDK logs every request at INFO, and its warnings quote URLs.
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    text, needs_identity = connection_string(os.environ)
    async with AsyncExitStack() as stack:
        identity = await stack.enter_async_context(DefaultAzureCredential()) if needs_identity else None
        try:
            client = ContainerClient.from_connection_string(text, container, identity, **_OPTIONS)
        except ValueError:
            raise InvalidArgument("the AZURE_STORAGE_* connection string, key or SAS is malformed") from None
        yield AzureStore(await stack.enter_async_context(client), prefix, runtime)


class AzureStore(CloudStore):
    def __init__(self, client: ContainerClient, prefix: str, runtime: Runtime) -> None:
        super().__init__(prefix, runtime)
        self._client = client

    async def _put(self, name: str, data: bytes) -> None:
        with _faults():
            await self._client.upload_blob(name, data, overwrite=True)

    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        condition: dict[str, Any] = {"overwrite": False}
        if tag is not None:
            condition = {"overwrite": True, "etag": tag, "match_condition": MatchConditions.IfNotModified}
        with _faults():
            await self._client.upload_blob(name, data, metadata={WRITE_ID: write_id}, **condition)

    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Blocks that are never committed stay unseen, and Azure drops them after a week."""
        blob, blocks, taking = self._client.get_blob_client(name), list[BlobBlock](), asyncio.Lock()

        async def stage(block: BlobBlock, data: bytes) -> None:
            with _faults():
                await blob.stage_block(block.id, data)

        async def send(_: int) -> None:
            async with taking:
                if (data := await anext(pieces, None)) is None:
                    return
                # Ids must be of one length. They are random, so that no rival can replace a block.
                blocks.append(block := BlobBlock(self._runtime.new_id()[:16]))
            await self._call(WRITE, lambda: stage(block, data))

        async def commit() -> None:
            with _faults():
                await blob.commit_block_list(blocks)

        await each(range(size_bytes // PIECE_BYTES + 2), send, PIECES_AT_ONCE)  # The last sees the end.
        await self._call(WRITE, commit, pieces=1 + size_bytes / GIB)

    async def _sign(self, name: str, life: timedelta) -> str | None:
        """It takes the account's key."""
        blob = self._client.get_blob_client(name)
        if not (key := getattr(blob.credential, "account_key", None)):
            return None
        expiry = datetime.fromtimestamp(self._runtime.clock(), UTC) + life
        signature = generate_blob_sas(
            str(blob.account_name), blob.container_name, name, account_key=key, permission="r", expiry=expiry
        )
        return f"{blob.url}?{signature}"

    async def _write_id(self, name: str) -> str | None:
        with suppress(Missing), _faults():
            return (await self._client.get_blob_client(name).get_blob_properties()).metadata.get(WRITE_ID)
        return None

    async def _read(self, name: str, wanted: range | None) -> Read:
        offset, length = (wanted.start, len(wanted)) if wanted else (None, None)
        with _faults():
            reply = await self._client.download_blob(name, offset, length)
            data, about = await reply.readall(), reply.properties
        return Read(data, int(str(about.content_range).rpartition("/")[2]), about.etag)

    async def _delete(self, name: str) -> None:
        with _faults():
            await self._client.delete_blob(name)

    async def _list(self, prefix: str, marker: str | None) -> Page:
        with _faults():
            pages: Any = self._client.list_blobs(prefix, results_per_page=_PAGE_BLOBS).by_page(marker)
            page = await anext(pages)
            blobs = [BlobInfo(b.name, b.size, int(b.last_modified.timestamp() * 1000)) async for b in page]
        return Page(blobs, pages.continuation_token)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except (AzureError, ClientError, OSError) as error:
        if isinstance(error, HttpResponseError) and (status := error.status_code or 0) >= 300:
            code = getattr(error, "error_code", None) or ""
            raise answered(status, getattr(code, "value", code)) from None
        if isinstance(error, ClientAuthenticationError):
            raise Fault("there are no usable credentials for it") from None
        raise unanswered(f"{error!r} {error.__cause__!r}") from None
