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

from ravenna.blob.cloud import PIECE_BYTES, PIECES_AT_ONCE, WRITE, WRITE_ID, CloudStore, Page, ReadResult
from ravenna.blob.faults import Fault, Missing, fault_of_network, fault_of_response
from ravenna.blob.store import BlobInfo
from ravenna.concurrency.fan_out import for_each
from ravenna.errors import InvalidArgument
from ravenna.runtime import Runtime
from ravenna.units import GIB

# The retries are `CloudStore`'s. The SDK must never split a write: the blocks of racing writers would mix.
_CLIENT_OPTIONS: dict[str, Any] = {"retry_total": 0, "max_single_put_size": 4 * GIB}
_PAGE_BLOBS = 1000  # A page is parsed on the event loop.
_BLOCK_ID_CHARACTERS = 16  # All the ids of a blob must be of one length.


def connection_string(env: Mapping[str, str]) -> tuple[str, bool]:
    """Turn the AZURE_STORAGE_* variables into a connection string.

    Also returns whether it lacks a secret, so that Azure's default credentials must be added to it.
    """

    def variable(name: str) -> str:
        return env.get(f"AZURE_STORAGE_{name}", "").strip()

    given = variable("CONNECTION_STRING")
    if given:
        return given, False
    account = variable("ACCOUNT")
    if not account:
        raise InvalidArgument(
            "an az:// blob store needs AZURE_STORAGE_CONNECTION_STRING, or else AZURE_STORAGE_ACCOUNT "
            "with AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or an Azure identity"
        )
    if not re.fullmatch("[a-z0-9]{3,24}", account):
        raise InvalidArgument("AZURE_STORAGE_ACCOUNT must be a name of 3 to 24 lower-case letters and digits")
    key = variable("KEY")
    if key:
        return f"AccountName={account};AccountKey={key}", False
    sas = variable("SAS_TOKEN")
    if sas:
        return f"AccountName={account};SharedAccessSignature={sas}", False
    return f"AccountName={account}", True


@asynccontextmanager
async def open_azure(container: str, prefix: str, runtime: Runtime) -> AsyncIterator["AzureStore"]:
    """Open a store with the account and the credentials of the environment, and close its client after."""
    # The SDK logs every request at INFO, and its warnings quote URLs.
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    connection, needs_identity = connection_string(os.environ)
    async with AsyncExitStack() as stack:
        identity = await stack.enter_async_context(DefaultAzureCredential()) if needs_identity else None
        try:
            client = ContainerClient.from_connection_string(
                connection, container, identity, **_CLIENT_OPTIONS
            )
        except ValueError:
            raise InvalidArgument("the AZURE_STORAGE_* connection string, key or SAS is malformed") from None
        yield AzureStore(await stack.enter_async_context(client), prefix, runtime)


class AzureStore(CloudStore):
    """The requests of a `CloudStore`, made with Azure's SDK on block blobs."""

    def __init__(self, client: ContainerClient, prefix: str, runtime: Runtime) -> None:
        super().__init__(prefix, runtime)
        self._client = client

    async def _put(self, name: str, data: bytes) -> None:
        with _as_faults():
            await self._client.upload_blob(name, data, overwrite=True)

    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        condition: dict[str, Any] = {"overwrite": False}
        if tag is not None:
            condition = {"overwrite": True, "etag": tag, "match_condition": MatchConditions.IfNotModified}
        with _as_faults():
            await self._client.upload_blob(name, data, metadata={WRITE_ID: write_id}, **condition)

    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Stage each piece as a block, and then commit the list of them.

        A failure needs no cleaning up: blocks that are never committed stay unseen, and go after a week.
        """
        blob = self._client.get_blob_client(name)
        blocks: list[BlobBlock] = []
        input_lock = asyncio.Lock()  # One task at a time takes a piece, so the blocks are in order.

        async def stage(block: BlobBlock, data: bytes) -> None:
            with _as_faults():
                await blob.stage_block(block.id, data)

        async def send_next_piece(_: int) -> None:
            async with input_lock:
                data = await anext(pieces, None)
                if data is None:
                    return
                # The id is random, so that no rival can replace the block.
                block = BlobBlock(self._runtime.new_id()[:_BLOCK_ID_CHARACTERS])
                blocks.append(block)
            await self._with_retries(WRITE, lambda: stage(block, data), pieces=len(data) / PIECE_BYTES)

        async def commit() -> None:
            with _as_faults():
                await blob.commit_block_list(blocks)

        # One more call is for a shorter last piece, and one to see the input's end, where it may yet fail.
        calls = size_bytes // PIECE_BYTES + 2
        await for_each(range(calls), send_next_piece, PIECES_AT_ONCE)
        await self._with_retries(WRITE, commit, pieces=1 + size_bytes / GIB)

    async def _sign(self, name: str, lifetime: timedelta) -> str | None:
        blob = self._client.get_blob_client(name)
        key = getattr(blob.credential, "account_key", None)
        if not key:  # Signing takes the account's key.
            return None
        expiry = datetime.fromtimestamp(self._runtime.clock(), UTC) + lifetime
        signature = generate_blob_sas(
            str(blob.account_name), blob.container_name, name, account_key=key, permission="r", expiry=expiry
        )
        return f"{blob.url}?{signature}"

    async def _write_id(self, name: str) -> str | None:
        with suppress(Missing), _as_faults():
            properties = await self._client.get_blob_client(name).get_blob_properties()
            return properties.metadata.get(WRITE_ID)
        return None

    async def _read(self, name: str, byte_range: range | None) -> ReadResult:
        offset = byte_range.start if byte_range else None
        length = len(byte_range) if byte_range else None
        with _as_faults():
            response = await self._client.download_blob(name, offset, length)
            data = await response.readall()
            properties = response.properties
        _, _, blob_bytes = str(properties.content_range).rpartition("/")  # as in "bytes 0-9/1234"
        return ReadResult(data, int(blob_bytes), properties.etag)

    async def _delete(self, name: str) -> None:
        with _as_faults():
            await self._client.delete_blob(name)

    async def _list(self, prefix: str, marker: str | None) -> Page:
        with _as_faults():
            pages: Any = self._client.list_blobs(prefix, results_per_page=_PAGE_BLOBS).by_page(marker)
            page = await anext(pages)
            blobs = [
                BlobInfo(blob.name, blob.size, modified_ms=int(blob.last_modified.timestamp() * 1000))
                async for blob in page
            ]
        return Page(blobs, pages.continuation_token)


@contextmanager
def _as_faults() -> Iterator[None]:
    """Turn the errors of the SDK, and of the HTTP client below it, into `Fault`s."""
    try:
        yield
    except (AzureError, ClientError, OSError) as error:
        status = (error.status_code or 0) if isinstance(error, HttpResponseError) else 0
        if status >= 300:
            code = getattr(error, "error_code", None) or ""  # an enum's member, if the SDK knows the code
            raise fault_of_response(status, getattr(code, "value", code)) from None
        if isinstance(error, ClientAuthenticationError):
            raise Fault("there are no usable credentials for it") from None
        raise fault_of_network(f"{error!r} {error.__cause__!r}") from None
