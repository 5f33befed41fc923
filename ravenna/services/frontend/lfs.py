"""Git LFS: the batch API and the basic transfer.

A client first POSTs a *batch* of the objects that it wants to move, and is told a URL for each. It then PUTs
or GETs those. The frontend moves the bytes to and from the blob store itself, since objects that are named by
their content need no agreement.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from ravenna.access import Caller, rights
from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import for_each
from ravenna.concurrency.flow import FLOW, Flow
from ravenna.concurrency.lru import LruCache
from ravenna.concurrency.semaphore import FairSemaphore
from ravenna.errors import (
    AlreadyExists,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    RavennaError,
    Throttled,
    Unavailable,
)
from ravenna.git.lfs import MEDIA_TYPE, OID, Pointer
from ravenna.limits import Limits
from ravenna.packs.checksums import ChecksumCache
from ravenna.packs.lfs.objects import LfsObjects
from ravenna.packs.lfs.upload_notes import UploadNoteWriter
from ravenna.proto.api_pb2 import Repository
from ravenna.proto.internal_pb2 import FindHiddenRequest, Hidden
from ravenna.refcas import names
from ravenna.refcas.bans import ban_reason
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.downloads import Validators, respond_file
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers, RequestBody
from ravenna.services.frontend.request_size import check_json_values
from ravenna.units import MIB, size_text

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/info/lfs/(.*)")

Json = dict[str, Any]
# Gets or creates a repository by name, through the API and with the caller's rights.
Find = Callable[[Caller, str], Awaitable[Repository]]
# Asks a replica which of some objects only deleted work names, and so the caller may not see.
FindHidden = Callable[[Caller, FindHiddenRequest], Awaitable[Hidden]]

_JSON_CONTENT_TYPE = (b"content-type", MEDIA_TYPE.encode())
_BATCH_HEADERS: Headers = [_JSON_CONTENT_TYPE, (b"cache-control", b"no-store")]
_OBJECT_HEADERS: Headers = [
    (b"content-type", b"application/octet-stream"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-cache"),
]
_LOOKUPS_AT_ONCE = 16


def route_of(exchange: Exchange) -> str:
    """Return the request's name in the table of rights.

    A batch counts as a read at first, since it says only in its body whether it is for an upload.
    """
    return rights.WRITE_FILES if exchange.method == "PUT" else rights.READ_FILES


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    """Send an error as the JSON that Git LFS shows to its user."""
    # Git LFS repeats a request that gets 429, and waiting lifts no limit on size.
    status = 413 if type(error) is LimitExceeded else error.http_status
    body = json.dumps({"message": str(error)}).encode()
    await exchange.respond(status, [_JSON_CONTENT_TYPE, *headers], body)


def _checks_hashes(exchange: Exchange) -> bool:
    """Whether the client is known to check what it downloads. A store that it is sent to checks nothing."""
    return exchange.header(b"user-agent").startswith("git-lfs/")


def parse_batch(data: bytes, limits: Limits) -> tuple[bool, list[Json]]:
    """Parse a batch request into whether it is for an upload, and an entry for each object.

    An entry's "oid" and "size" are not checked yet, since a bad one fails only that entry.
    """
    check_json_values(data, limits.api)
    try:
        batch = json.loads(data)
        operation = batch["operation"]
        objects = [{**entry} for entry in batch["objects"] or ()]  # This raises for one that is no object.
        basic = "basic" in (batch.get("transfers") or ["basic"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidArgument("a batch is a JSON object with an operation and a list of objects") from None
    if operation not in ("upload", "download"):
        raise InvalidArgument("the operation must be upload or download")
    if not basic or batch.get("hash_algo") not in (None, "", "sha256"):
        raise InvalidArgument("only the basic transfer, and only sha256, are supported")
    if len(objects) > limits.lfs.lfs_batch_objects_max:
        raise LimitExceeded(f"the batch has over the limit of {limits.lfs.lfs_batch_objects_max} objects")
    return operation == "upload", [{"oid": entry.get("oid"), "size": entry.get("size")} for entry in objects]


@dataclass
class _Usage:
    """The size of a repository's LFS objects: one count of them, and this process's uploads since."""

    size_bytes: int


@dataclass(frozen=True)
class _Batch:
    """What all objects of one batch request share."""

    caller: Caller
    name: str  # of the repository, as the request gave it
    repository: Repository
    uploading: bool
    objects: LfsObjects
    objects_url: str
    login: dict[str, str]  # the headers that the client is to send with each transfer
    readable_sizes: dict[str, int]  # for a download, by oid
    client_checks_hashes: bool


class LfsHandler:
    """The handler of the routes under /owner/name/info/lfs/."""

    def __init__(
        self,
        get_repository: Find,
        create: Find,
        find_hidden: FindHidden,
        refcas: RefCas,
        blobs: BlobStore,
        runtime: Runtime,
        upload_notes: UploadNoteWriter | None = None,
    ) -> None:
        limits = runtime.limits
        self._limits = limits
        self._get_repository = get_repository
        self._create = create
        self._find_hidden = find_hidden
        self._refcas = refcas
        self._blobs = blobs
        self._runtime = runtime
        self._upload_notes = upload_notes
        self._uploads = FairSemaphore(limits.lfs.lfs_uploads_max, limits.node.slot_wait_seconds, "uploads")
        self._downloads = FairSemaphore(
            limits.lfs.lfs_downloads_max, limits.node.slot_wait_seconds, "downloads"
        )
        self._checksums = ChecksumCache(runtime)
        # Of the repositories that have a quota, by id and by the period for which the count is trusted.
        self._usage: LruCache[tuple[str, float], asyncio.Task[_Usage]] = LruCache.of_bytes(1 * MIB)

    async def serve(self, exchange: Exchange, context: RequestContext, path: re.Match[bytes]) -> None:
        """Serve the batch, the upload or the download that a match of `PATH` names."""
        name = path[1].decode(errors="replace")
        resource = path[2].decode("latin-1")
        oid = resource.removeprefix("objects/") if resource.startswith("objects/") else ""
        FLOW.set(Flow((name, exchange.method == "PUT"), context.caller.quota_key))
        await context.authorize(name)
        if resource.startswith("locks"):  # At a 404, the client stops asking before each push.
            raise NotFound("this server has no file locking")
        if resource == "objects/batch" and exchange.method == "POST":
            await self._batch(exchange, context, name)
        elif OID.fullmatch(oid) and exchange.method == "PUT":
            await self._upload(exchange, context.caller, name, oid)
        elif OID.fullmatch(oid) and exchange.method in ("GET", "HEAD"):
            await self._download(exchange, context.caller, name, oid)
        else:
            raise NotFound("there is nothing here; POST to objects/batch")

    def objects(self, repository_id: str) -> LfsObjects:
        """Return the store of one repository's LFS objects."""
        return LfsObjects(repository_id, self._blobs, self._runtime, self._upload_notes)

    def read(self, repository_id: str, pointer: Pointer, wanted: range) -> AsyncGenerator[bytes, None]:
        """Stream some of an object's bytes, verified, once there is a slot. The caller checks rights."""
        return self._read_in_slot(self._downloads.hold(), repository_id, pointer, wanted)

    @asynccontextmanager
    async def _slot_for_git_lfs(self, slots: FairSemaphore) -> AsyncIterator[None]:
        """Hold a slot, or soon raise `Throttled`. Git LFS hangs up on silence, but retries at a 429."""
        limits = self._limits.lfs
        async with AsyncExitStack() as held:
            try:
                await held.enter_async_context(slots.hold(limits.lfs_slot_wait_seconds))
            except Unavailable:
                raise Throttled("the server is busy with other transfers", limits.lfs_retry_seconds) from None
            yield

    async def _read_in_slot(
        self, slot: AbstractAsyncContextManager[None], repository_id: str, pointer: Pointer, wanted: range
    ) -> AsyncGenerator[bytes, None]:
        async with (
            slot,
            aclosing(self.objects(repository_id).read_part(pointer, wanted, self._checksums)) as data,
        ):
            async for piece in data:
                yield piece

    async def _download(self, exchange: Exchange, caller: Caller, name: str, oid: str) -> None:
        """Send an object. One that is hidden from the caller looks like one that is not stored."""
        repository = await self._get_repository(caller, name)
        size_bytes = await self.objects(repository.id).size(oid)
        if size_bytes is None or await self._hidden(caller, repository, {oid: size_bytes}):
            raise NotFound(f"there is no LFS object {oid} in {name}")
        pointer = Pointer(oid, size_bytes)
        await respond_file(
            exchange,
            _OBJECT_HEADERS,
            Validators(oid),
            size_bytes,
            read=lambda wanted: self._read_in_slot(
                self._slot_for_git_lfs(self._downloads), repository.id, pointer, wanted
            ),
        )

    async def _readable_sizes(
        self, caller: Caller, repository: Repository, entries: list[Json]
    ) -> dict[str, int]:
        """Return the size of each of a batch's objects that is stored, and that the caller may download."""
        objects = self.objects(repository.id)
        sizes: dict[str, int] = {}

        async def measure(oid: str) -> None:
            size_bytes = await objects.size(oid)
            if size_bytes is not None:
                sizes[oid] = size_bytes

        oids = {entry["oid"] for entry in entries if isinstance(entry["oid"], str)}
        await for_each(filter(OID.fullmatch, oids), measure, _LOOKUPS_AT_ONCE)
        hidden = await self._hidden(caller, repository, sizes)
        return {oid: size_bytes for oid, size_bytes in sizes.items() if oid not in hidden}

    async def _hidden(self, caller: Caller, repository: Repository, sizes: dict[str, int]) -> set[str]:
        """Return the oids of those objects that only deleted work names, unless the caller may read that."""
        if not sizes:
            return set()
        request = FindHiddenRequest(name=repository.name, repository_id=repository.id, lfs_sizes=sizes)
        return set((await self._find_hidden(caller, request)).lfs_oids)

    async def _batch(self, exchange: Exchange, context: RequestContext, name: str) -> None:
        """Tell the client, for each object of a batch, where to move it or why it cannot."""
        # A page of another site cannot send these types, and so cannot use a browser's login.
        if exchange.content_type not in (MEDIA_TYPE.encode(), b"application/json"):
            raise InvalidArgument(f"send the header Content-Type: {MEDIA_TYPE}")
        data = await read_body(exchange, context)
        caller = context.caller
        uploading, entries = await self._runtime.threads.run(parse_batch, data, self._limits)
        if uploading:
            context.permission = rights.Permission.WRITE  # The gate admitted the request as a read.
            await context.authorize(name)
            repository = await self._look_or_create(caller, name)
            readable_sizes = {}
        else:
            repository = await self._get_repository(caller, name)
            readable_sizes = await self._readable_sizes(caller, repository, entries)

        authorization = exchange.header(b"authorization")
        batch = _Batch(
            caller=caller,
            name=name,
            repository=repository,
            uploading=uploading,
            objects=self.objects(repository.id),
            objects_url=f"{exchange.base_url}/{name}.git/info/lfs/objects",
            login={"Authorization": authorization} if authorization else {},
            readable_sizes=readable_sizes,
            client_checks_hashes=_checks_hashes(exchange),
        )
        await for_each(entries, lambda entry: self._fill_in(batch, entry), _LOOKUPS_AT_ONCE)
        reply = {"transfer": "basic", "objects": entries, "hash_algo": "sha256"}
        await exchange.respond(200, _BATCH_HEADERS, json.dumps(reply).encode())

    async def _fill_in(self, batch: _Batch, entry: Json) -> None:
        """Turn one entry of the request into that of the response, by adding its actions or its error."""
        oid = entry["oid"]
        size = entry["size"]
        try:
            # `type`, since to `isinstance` JSON's true is an int too.
            if not (isinstance(oid, str) and OID.fullmatch(oid) and type(size) is int and size >= 0):
                entry.update(oid=oid if isinstance(oid, str) else "", size=0)
                raise InvalidArgument("an object needs a size, and an oid of 64 lower-case hex digits")
            if batch.uploading:
                actions = await self._upload_actions(batch, Pointer(oid, size))
            else:
                actions = await self._download_actions(batch, Pointer(oid, size))
            if actions:
                entry.update(authenticated=True, actions=actions)
        except (InvalidArgument, LimitExceeded, NotFound) as error:
            entry["error"] = {"code": 404 if isinstance(error, NotFound) else 422, "message": str(error)}

    async def _upload_actions(self, batch: _Batch, pointer: Pointer) -> Json:
        """Say where to upload an object. No action tells the client that it is stored already."""
        _check_not_banned(batch.repository, pointer.oid)  # before the claim, which would stop its erasure
        stored_bytes = await batch.objects.claim(pointer.oid)
        if stored_bytes is not None:
            _check_size(pointer, stored_bytes)
            return {}
        await self._check_room(batch.caller, batch.repository, pointer)
        url = f"{batch.objects_url}/{pointer.oid}?size={pointer.size_bytes}"
        return {"upload": {"href": url, "header": batch.login}}

    async def _download_actions(self, batch: _Batch, pointer: Pointer) -> Json:
        """Say where to download an object: straight from the blob store if possible, and else from here."""
        stored_bytes = batch.readable_sizes.get(pointer.oid)
        if stored_bytes is None:
            raise NotFound(f"the object is not in {batch.name}")
        _check_size(pointer, stored_bytes)
        valid_seconds = self._limits.lfs.signed_url_seconds
        if valid_seconds and batch.client_checks_hashes:
            signed_url = await batch.objects.signed_url(pointer.oid)
            if signed_url:
                return {"download": {"href": signed_url, "expires_in": valid_seconds}}
        return {"download": {"href": f"{batch.objects_url}/{pointer.oid}", "header": batch.login}}

    async def _look_or_create(self, caller: Caller, name: str) -> Repository:
        """Find a repository, or create it: Git LFS uploads before the push that would create it."""
        try:
            return await self._look_to_write(caller, name)
        except NotFound:
            if not rights.may_create(caller):
                raise
        with suppress(AlreadyExists, PermissionDenied):  # Looking again says what the trouble is.
            return await self._create(caller, name)
        return await self._look_to_write(caller, name)

    async def _look_to_write(self, caller: Caller, name: str) -> Repository:
        """Find a repository, and check that it is the one that the caller's token was made for.

        A public repository is found even by a token that was made for an earlier one with its name.
        """
        repository = await self._get_repository(caller, name)
        if repository.public:
            status = await names.read(self._refcas, name)
            if status.holder.repository_id != repository.id or not caller.covers_holder_of(status):
                raise rights.stale_token_error(caller, name)
        return repository

    async def _upload(self, exchange: Exchange, caller: Caller, name: str, oid: str) -> None:
        """Store the body of a PUT as an object."""
        parameters = parse_qs(exchange.query.decode("latin-1"))
        size = parameters["size"][0] if "size" in parameters else exchange.header(b"content-length")
        if not re.fullmatch("[0-9]{1,18}", size):
            raise InvalidArgument("an upload needs a Content-Length, or ?size=BYTES")
        pointer = Pointer(oid, int(size))
        repository = await self._look_to_write(caller, name)
        _check_not_banned(repository, oid)
        await self._check_room(caller, repository, pointer)

        async def check_still_not_banned() -> None:
            _check_not_banned(await self._get_repository(caller, name), oid)

        # Taken before the upload, since a later count may have this object in it already.
        usage = await self._usage_of(repository) if repository.bytes_max else _Usage(0)
        async with self._slot_for_git_lfs(self._uploads):
            await self.objects(repository.id).put(pointer, _chunks(exchange.body()), check_still_not_banned)
        self._runtime.metrics.uploaded_bytes.inc(pointer.size_bytes)
        usage.size_bytes += pointer.size_bytes

        # An upload is long, and succeeds only if the name still leads to the same repository.
        with suppress(NotFound):
            afterwards = await self._get_repository(caller, name)
            if afterwards.id == repository.id:
                _check_not_banned(afterwards, oid)  # It is then not served, and is the purge's to erase.
                await exchange.respond(200, [], b"")
                return
        # The repository may have been swept already, and then only a new job would remove this object.
        await self._refcas.schedule(repository.id, self._runtime.now_ms(), ())
        raise NotFound(f"repository {name} was renamed or deleted during the upload")

    async def _check_room(self, caller: Caller, repository: Repository, pointer: Pointer) -> None:
        """Raise `LimitExceeded` if the server's limit or a quota rules an object out. Zero is no quota."""
        object_bytes_max = self._limits.lfs.lfs_object_bytes_max
        if pointer.size_bytes > object_bytes_max:
            raise LimitExceeded(f"the object is over the limit of {size_text(object_bytes_max)}")
        token_quota = caller.token.push_bytes_max
        if token_quota and pointer.size_bytes > token_quota:
            raise LimitExceeded(
                f"the object is over the token's quota of {size_text(token_quota)} for one push"
            )
        if repository.bytes_max:
            usage = await self._usage_of(repository)
            used_bytes = repository.bytes + usage.size_bytes
            if used_bytes + pointer.size_bytes > repository.bytes_max:
                raise LimitExceeded(
                    f"the object would take the repository from {size_text(used_bytes)} past its quota of "
                    f"{size_text(repository.bytes_max)}"
                )

    async def _usage_of(self, repository: Repository) -> _Usage:
        """Return the size of a repository's LFS objects. Counting is slow, so callers share a count."""

        async def count() -> _Usage:
            sizes = [pointer.size_bytes async for pointer in self.objects(repository.id).list()]
            return _Usage(sum(sizes))

        period = self._runtime.clock() // self._limits.lfs.lfs_usage_trust_seconds
        key = (repository.id, period)
        counting = self._usage.get(key)
        if not counting or (counting.done() and counting.exception()):
            counting = self._runtime.tasks.spawn(count())
            self._usage.replace(key, counting, weight=0)
        return await asyncio.shield(counting)  # One caller's leaving must not cancel the others' count.


def _check_not_banned(repository: Repository, oid: str) -> None:
    if any(ban.lfs and ban.oid == oid for ban in repository.bans):
        raise InvalidArgument(ban_reason(repository.name, oid, lfs=True))


def _check_size(pointer: Pointer, stored_bytes: int) -> None:
    if stored_bytes != pointer.size_bytes:
        raise InvalidArgument(f"the object has {stored_bytes} bytes, and not {pointer.size_bytes}")


async def _chunks(body: RequestBody) -> AsyncIterator[bytes]:
    """Yield a body in chunks that are large enough to be worth a trip to a thread."""
    held = bytearray()
    while piece := await body.read():
        held += piece
        if len(held) >= MIB:
            yield bytes(held)
            held.clear()
    yield bytes(held)
