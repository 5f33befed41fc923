"""A blob store in a bucket of Amazon S3, or of a server that speaks its protocol."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import pairwise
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
    ReadResult,
    UploadTimedOut,
    part_bytes_for,
    unavailable,
)
from ravenna.blob.faults import (
    ConditionFailed,
    Fault,
    StoodStill,
    UploadOver,
    fault_of_network,
    fault_of_response,
)
from ravenna.blob.store import BlobInfo
from ravenna.errors import InvalidArgument
from ravenna.runtime import Runtime
from ravenna.units import GIB

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta, PutMode
    from obstore.store import ClientConfig, RetryConfig

_PAGE_BLOBS = 1000
# The paths of the services from which obstore gets credentials, as they appear in its errors
_CREDENTIAL_SERVICES = re.compile(
    r"/latest/(api/token|meta-data)|/v[12]/credentials|AssumeRoleWithWebIdentity"
)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+[\w./-]*")
# AWS keeps these endings for directory buckets, and for their access points.
_DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")


class S3Store(CloudStore):
    """The requests of a `CloudStore`, made with obstore. The AWS_* variables configure it."""

    def __init__(self, bucket: str, prefix: str, runtime: Runtime) -> None:
        super().__init__(prefix, runtime)
        if bucket.endswith(_DIRECTORY_BUCKET_SUFFIXES):
            raise InvalidArgument(
                f"{bucket} is an S3 Express directory bucket, which does not list its keys in order; "
                "give --blob a general purpose bucket"
            )
        self._bucket = bucket
        self._client = _new_client(bucket, options={}, retries={"max_retries": 0})
        self._uploader = self._new_uploader(PIECE_BYTES)

    def _new_uploader(self, part_bytes: int) -> obstore.store.S3Store:
        """Make a client for multipart uploads. It has its own retries, since only it can repeat one part."""
        timeout = timedelta(seconds=self._seconds_for(part_bytes))
        return _new_client(
            self._bucket, options={"read_timeout": timeout}, retries={"retry_timeout": 1.5 * timeout}
        )

    def _seconds_for(self, part_bytes: int) -> float:
        """How long one try to send a part may take."""
        return self._runtime.limits.stores.blob_seconds * part_bytes / PIECE_BYTES

    async def _put(self, name: str, data: bytes) -> None:
        with _as_faults():
            await self._client.put_async(name, data, use_multipart=False)

    async def _put_if(self, name: str, data: bytes, tag: str | None, write_id: str) -> None:
        if tag is not None:
            # MinIO lets If-Match succeed on a missing key. This read raises `Missing` for one.
            current = await self._read(name, None)
            if current.tag != tag:
                raise ConditionFailed("the blob has changed")
        mode: PutMode = "create" if tag is None else {"e_tag": tag}
        with _as_faults():
            await self._client.put_async(name, data, mode=mode, attributes={WRITE_ID: write_id})

    async def _put_pieces(self, name: str, pieces: AsyncIterator[bytes], size_bytes: int) -> None:
        """Make a multipart upload, and abort it at any failure, since parts that are left behind cost money.

        Obstore aborts an upload whose input fails, but not one that is cancelled. So it runs in a task of
        its own, and is stopped through its input. The input also moves the deadline, since a request for
        the next piece is the only sign of progress.
        """
        loop = asyncio.get_running_loop()
        part_bytes = part_bytes_for(size_bytes)
        uploader = self._uploader
        if part_bytes > PIECE_BYTES:
            uploader = await self._runtime.threads.run(self._new_uploader, part_bytes)
        piece_seconds = 2 * self._seconds_for(part_bytes)  # for a try that hangs, and the one after it
        write_id = self._runtime.new_id()
        is_caller_waiting = True
        input_error: Exception | None = None

        def set_deadline(seconds: float | None) -> None:
            """Allow the store this long from now. Raises if the upload is to stop."""
            if not is_caller_waiting or deadline.expired():
                raise Fault("the upload was given up")
            deadline.reschedule(None if seconds is None else loop.time() + seconds)

        async def timed_pieces() -> AsyncIterator[bytes]:
            nonlocal input_error
            try:
                set_deadline(None)  # Waiting for our own input is not the store's fault.
                async for piece in pieces:
                    set_deadline(piece_seconds)
                    yield piece
                    set_deadline(None)
            except Exception as error:
                if not isinstance(error, Fault):
                    input_error = error
                set_deadline(piece_seconds)  # for the abort
                raise Fault("the upload was given up") from None
            set_deadline(piece_seconds * (1 + size_bytes / GIB))  # Joining many parts takes a store a while.

        async def send() -> Exception | None:
            """Returns its failure rather than raise it, since the caller may have gone."""
            try:
                with _as_faults():
                    await uploader.put_async(
                        name,
                        timed_pieces(),
                        attributes={WRITE_ID: write_id},
                        chunk_size=part_bytes,
                        max_concurrency=PIECES_AT_ONCE,
                    )
            except UploadOver as fault:
                return fault
            except StoodStill as fault:  # Obstore repeats no 400, and has no call to send a single part.
                return UploadTimedOut(str(unavailable(WRITE, str(fault))))
            except Fault as fault:
                return unavailable(WRITE, str(fault))
            return None

        try:
            async with asyncio.timeout(piece_seconds) as deadline:
                upload_error = await asyncio.shield(self._runtime.tasks.spawn(send()))
        except TimeoutError:
            upload_error = unavailable(WRITE, f"it did not answer in {piece_seconds:.3g} s")
        finally:
            is_caller_waiting = False
        if input_error:  # That is the cause, and the upload's own error only follows from it.
            raise input_error
        if isinstance(upload_error, UploadOver):
            # The request that completes it may have been repeated, after a first try whose reply never came.
            if await self._with_retries(WRITE, lambda: self._write_id(name)) != write_id:
                raise unavailable(WRITE, str(upload_error))
        elif upload_error:
            raise upload_error

    async def _sign(self, name: str, lifetime: timedelta) -> str | None:
        with _as_faults():
            return await obstore.sign_async(self._client, "GET", name, lifetime)

    async def _write_id(self, name: str) -> str | None:
        with _as_faults(), suppress(FileNotFoundError):
            response = await self._client.get_async(name, options={"head": True})
            return response.attributes.get(WRITE_ID)
        return None

    async def _read(self, name: str, byte_range: range | None) -> ReadResult:
        options: GetOptions = {"range": (byte_range.start, byte_range.stop)} if byte_range else {}
        with _as_faults():
            response = await self._client.get_async(name, options=options)
            metadata = response.meta
            data = bytes(await response.bytes_async())
            return ReadResult(data, blob_bytes=metadata["size"], tag=metadata["e_tag"] or "")

    async def _delete(self, name: str) -> None:
        with _as_faults():
            await self._client.delete_async(name)

    async def _list(self, prefix: str, marker: str | None) -> Page:
        rows: Sequence[ObjectMeta] = ()
        # Given a default, the `anext` of Python 3.11 fails at the end of obstore's listing.
        with _as_faults(), suppress(StopAsyncIteration):
            rows = await anext(self._client.list(prefix, offset=marker, chunk_size=_PAGE_BLOBS))
        blobs = [
            BlobInfo(row["path"], row["size"], modified_ms=int(row["last_modified"].timestamp() * 1000))
            for row in rows
        ]
        next_marker = blobs[-1].key if len(blobs) == _PAGE_BLOBS else None
        if marker or next_marker:
            # An empty blob may stand for a directory. Obstore drops its final slash, which misplaces it.
            _require_order([marker or "", *(blob.key for blob in blobs if blob.size_bytes)])
        else:  # The page has all the keys, so it does not matter in which order they came.
            blobs.sort()
        # A directory that was made in a web console is a blob, named like the prefix.
        inside = [blob for blob in blobs if blob.key.startswith(prefix)]
        return Page(inside, next_marker)


def _require_order(keys: Sequence[str]) -> None:
    """Raise `Fault` unless the keys ascend. Otherwise going on after the last one would skip others."""
    if any(earlier >= later for earlier, later in pairwise(keys)):
        raise Fault("it does not list its keys in order, as S3 does")


def _new_client(bucket: str, options: "ClientConfig", retries: "RetryConfig") -> obstore.store.S3Store:
    """Make a client from the AWS_* variables. Raises `InvalidArgument` if they are malformed."""
    for variable in _ENDPOINT_VARIABLES:
        # Obstore takes any text, and panics at the first request.
        if variable in os.environ and not _ENDPOINT.fullmatch(os.environ[variable]):
            raise InvalidArgument(f"{variable} must be unset, or like https://HOST:PORT or http://HOST:PORT")
    options = {**options, "allow_http": True, "timeout": timedelta(days=1)}  # The deadlines are ours.
    ca_bundle = os.environ.get("AWS_CA_BUNDLE")
    try:
        if ca_bundle:
            options["root_certificate"] = Path(ca_bundle).read_bytes()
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
def _as_faults() -> Iterator[None]:
    """Turn obstore's errors into `Fault`s.

    Its classes lump together what must be told apart, such as a missing key and a missing bucket, or a taken
    key and a 409. The response's status and code are only in its text.
    """
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        if isinstance(error, OSError) and error.errno:  # a file of our own
            raise
        text = str(error)
        if _CREDENTIAL_SERVICES.search(text):
            raise Fault("there are no usable credentials for it", is_transient=True) from None
        if "incorrectly configured region" in text:
            raise Fault("the bucket is not in the region that AWS_REGION names") from None
        status = re.search(r"status code: (\d{3})", text)
        if status:
            code = re.search(r"<Code>(\w+)</Code>", text)
            raise fault_of_response(int(status[1]), code[1] if code else "") from None
        raise fault_of_network(text) from None
