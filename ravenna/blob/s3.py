"""A blob store in a bucket of Amazon S3, or of a server that speaks its protocol."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import obstore.store
from obstore.exceptions import BaseError

from ravenna.blob.cloud import (
    PIECE_BYTES,
    PIECES_AT_ONCE,
    WRITE,
    WRITE_ID,
    CloudStore,
    Page,
    Read,
    unavailable,
)
from ravenna.blob.faults import ConditionFailed, Fault, answered, unanswered
from ravenna.blob.store import BlobInfo
from ravenna.errors import InvalidArgument
from ravenna.limits import GIB
from ravenna.runtime import Runtime

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta, PutMode
    from obstore.store import ClientConfig, RetryConfig

_PAGE_BLOBS = 1000
_CREDENTIAL_SERVICES = re.compile(
    r"/latest/(api/token|meta-data)|/v[12]/credentials|AssumeRoleWithWebIdentity"
)


class S3Store(CloudStore):
    def __init__(self, bucket: str, prefix: str, runtime: Runtime) -> None:
        super().__init__(prefix, runtime)
        seconds = timedelta(seconds=runtime.limits.stores.blob_seconds)
        self._client = _connect(bucket, {}, {"max_retries": 0})
        # Only obstore can send one part of an upload again. It has time to, after one that hung.
        self._uploader = _connect(bucket, {"read_timeout": seconds}, {"retry_timeout": 1.5 * seconds})

    async def _put(self, name: str, data: bytes) -> None:
        with _faults():
            await self._client.put_async(name, data, use_multipart=False)

    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        # MinIO lets If-Match succeed on a missing key.
        if tag is not None and (await self._read(name, None)).tag != tag:
            raise ConditionFailed("the blob has changed")
        mode: PutMode = "create" if tag is None else {"e_tag": tag}
        with _faults():
            await self._client.put_async(name, data, mode=mode, attributes={WRITE_ID: write_id})

    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Parts that are left behind cost money. Obstore aborts an upload whose input fails, but not
        one that is cancelled, so it runs in a task of its own and is stopped through its input."""
        runtime, loop, waited_for = self._runtime, asyncio.get_running_loop(), True
        seconds, input_failures = runtime.limits.stores.blob_seconds, list[Exception]()

        def allow(times: float | None) -> None:
            if not waited_for or deadline.expired():
                raise Fault("the upload was given up")
            deadline.reschedule(times and loop.time() + seconds * times)

        async def timed() -> AsyncIterator[bytes]:
            try:
                allow(None)
                async for piece in pieces:
                    allow(1)
                    yield piece
                    allow(None)
            except Exception as error:
                input_failures.extend([error] * (not isinstance(error, Fault)))
                allow(1)
                raise Fault("the upload was given up") from None
            allow(1 + size_bytes / GIB)  # Joining many parts takes a store a while.

        async def send() -> Exception | None:
            try:
                with _faults():
                    await self._uploader.put_async(
                        name, timed(), chunk_size=PIECE_BYTES, max_concurrency=PIECES_AT_ONCE
                    )
            except Fault as fault:
                return unavailable(WRITE, str(fault))
            return None

        try:
            async with asyncio.timeout(seconds) as deadline:
                failure = await asyncio.shield(runtime.tasks.spawn(send()))
        except TimeoutError:
            failure = unavailable(WRITE, f"it did not answer in {seconds:.3g} s")
        finally:
            waited_for = False
        for error in filter(None, [*input_failures, failure]):
            raise error

    async def _sign(self, name: str, life: timedelta) -> str | None:
        with _faults():
            return await obstore.sign_async(self._client, "GET", name, life)

    async def _write_id(self, name: str) -> str | None:
        with _faults(), suppress(FileNotFoundError):
            return (await self._client.get_async(name, options={"head": True})).attributes.get(WRITE_ID)
        return None

    async def _read(self, name: str, wanted: range | None) -> Read:
        options: GetOptions = {"range": (wanted.start, wanted.stop)} if wanted else {}
        with _faults():
            reply = await self._client.get_async(name, options=options)
            about = reply.meta
            return Read(bytes(await reply.bytes_async()), about["size"], about["e_tag"] or "")

    async def _delete(self, name: str) -> None:
        with _faults():
            await self._client.delete_async(name)

    async def _list(self, prefix: str, marker: str | None) -> Page:
        rows: Sequence[ObjectMeta] = ()
        with _faults(), suppress(StopAsyncIteration):  # With a default, Python 3.11 fails on obstore's end.
            rows = await anext(self._client.list(prefix, offset=marker, chunk_size=_PAGE_BLOBS))
        blobs = [BlobInfo(r["path"], r["size"], int(r["last_modified"].timestamp() * 1000)) for r in rows]
        # A folder made in a web console is a blob, named like the prefix.
        inside = [blob for blob in blobs if blob.key.startswith(prefix)]
        return Page(inside, blobs[-1].key if len(blobs) == _PAGE_BLOBS else None)


def _connect(bucket: str, options: "ClientConfig", retries: "RetryConfig") -> obstore.store.S3Store:
    for variable in "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT":
        # Obstore takes any text, and panics at the first request.
        if variable in os.environ and not re.fullmatch(
            r"https?://[\w.:\[\]-]+[\w./-]*", os.environ[variable]
        ):
            raise InvalidArgument(f"{variable} must be unset, or like https://HOST:PORT or http://HOST:PORT")
    options = {**options, "allow_http": True, "timeout": timedelta(days=1)}  # The deadlines are ours.
    try:
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            options["root_certificate"] = Path(bundle).read_bytes()
        return obstore.store.S3Store(
            bucket, client_options=options, retry_config=retries, disable_bulk_delete=True
        )
    except OSError as error:
        raise InvalidArgument(f"AWS_CA_BUNDLE cannot be read: {error.strerror}") from None
    except (BaseError, ValueError):
        raise InvalidArgument(
            "the AWS_* variables are incomplete or malformed; "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together"
        ) from None


@contextmanager
def _faults() -> Iterator[None]:
    """Obstore's classes lump together what must be told apart, such as a missing key and a missing
    bucket, or a taken key and a 409. The answer is only in its text."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        if isinstance(error, OSError) and error.errno:  # a file of our own
            raise
        text = str(error)
        if _CREDENTIAL_SERVICES.search(text):
            raise Fault("there are no usable credentials for it", passing=True) from None
        if "incorrectly configured region" in text:
            raise Fault("the bucket is not in the region that AWS_REGION names") from None
        if status := re.search(r"status code: (\d{3})", text):
            code = re.search(r"<Code>(\w+)</Code>", text)
            raise answered(int(status[1]), code[1] if code else "") from None
        raise unanswered(text) from None
