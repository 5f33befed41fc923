"""Git LFS: the batch API and the basic transfer. The frontend moves the bytes itself, since objects that are
named by their content need no agreement."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import parse_qs

from ravenna.access import Caller, rights
from ravenna.blob import BlobStore
from ravenna.concurrency.fan_out import each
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
)
from ravenna.git.lfs import MEDIA_TYPE, OID, Pointer
from ravenna.limits import MIB, Limits, size_text
from ravenna.packs.checksums import ChecksumCache
from ravenna.packs.lfs import LfsObjects
from ravenna.proto.api_pb2 import Repository
from ravenna.proto.internal_pb2 import FindHiddenRequest, Hidden
from ravenna.refcas import names
from ravenna.refcas.interface import RefCas
from ravenna.runtime import Runtime
from ravenna.services.frontend.connect import read_body
from ravenna.services.frontend.downloads import Validators, respond_file
from ravenna.services.frontend.gate import RequestContext
from ravenna.services.frontend.http import Exchange, Headers, RequestBody

PATH = re.compile(rb"/([^/]+/[^/]+?)(?:\.git)?/info/lfs/(.*)")

Json = dict[str, Any]
Find = Callable[[Caller, str], Awaitable[Repository]]
FindHidden = Callable[[Caller, FindHiddenRequest], Awaitable[Hidden]]

_JSON: Headers = [(b"content-type", MEDIA_TYPE.encode()), (b"cache-control", b"no-store")]
_CONTENT: Headers = [
    (b"content-type", b"application/octet-stream"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-cache"),
]
_LOOKS_AT_ONCE = 16


def route_of(exchange: Exchange) -> str:
    """A batch says only in its body whether it is for an upload."""
    return rights.WRITE_FILES if exchange.method == "PUT" else rights.READ_FILES


async def respond_error(exchange: Exchange, error: RavennaError, headers: Headers) -> None:
    # Git LFS repeats what is answered with 429, and waiting lifts no limit on size.
    status = 413 if type(error) is LimitExceeded else error.http_status
    await exchange.respond(status, [_JSON[0], *headers], json.dumps({"message": str(error)}).encode())


def _checks_hashes(exchange: Exchange) -> bool:
    """Whether the client is known to check what it downloads. A store that it is sent to checks nothing."""
    return exchange.header(b"user-agent").startswith("git-lfs/")


def parse_batch(data: bytes, limits: Limits) -> tuple[bool, list[Json]]:
    """Whether it is for an upload, and its objects."""
    try:
        batch = json.loads(data)
        operation, objects = batch["operation"], [{**entry} for entry in batch["objects"] or ()]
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


class Lfs:
    def __init__(
        self,
        look: Find,
        create: Find,
        find_hidden: FindHidden,
        refcas: RefCas,
        blobs: BlobStore,
        runtime: Runtime,
    ) -> None:
        limits = self._limits = runtime.limits
        self._look = look
        self._create = create
        self._find_hidden = find_hidden
        self._refcas = refcas
        self._blobs = blobs
        self._runtime = runtime
        self._uploads = FairSemaphore(limits.lfs.lfs_uploads_max, limits.node.slot_wait_seconds, "uploads")
        self._downloads = FairSemaphore(
            limits.lfs.lfs_downloads_max, limits.node.slot_wait_seconds, "downloads"
        )
        self._checksums = ChecksumCache(runtime)
        self._usage: LruCache[Any, Any] = LruCache.of_bytes(1 * MIB)  # of the repositories that have a quota

    async def serve(self, exchange: Exchange, visit: RequestContext, path: re.Match[bytes]) -> None:
        name, rest = path[1].decode(errors="replace"), path[2].decode("latin-1")
        oid = rest.removeprefix("objects/") if rest.startswith("objects/") else ""
        FLOW.set(Flow((name, exchange.method == "PUT"), visit.caller.key))
        await visit.authorize(name)
        if rest.startswith("locks"):  # At a 404, the client stops asking before each push.
            raise NotFound("this server has no file locking")
        if oid == "batch" and exchange.method == "POST":
            await self._batch(exchange, visit, name)
        elif OID.fullmatch(oid) and exchange.method == "PUT":
            await self._upload(exchange, visit.caller, name, oid)
        elif OID.fullmatch(oid) and exchange.method in ("GET", "HEAD"):
            repository = await self._look(visit.caller, name)
            size = await self.objects(repository.id).size(oid)
            if size is None or await self._hidden(visit.caller, repository, {oid: size}):
                raise NotFound(f"there is no LFS object {oid} in {name}")
            pointer = Pointer(oid, size)
            await respond_file(
                exchange,
                _CONTENT,
                Validators(oid),
                size,
                lambda part: self.read(repository.id, pointer, part),
            )
        else:
            raise NotFound("there is nothing here; POST to objects/batch")

    def objects(self, repository_id: str) -> LfsObjects:
        return LfsObjects(repository_id, self._blobs, self._runtime)

    async def read(self, repository_id: str, pointer: Pointer, wanted: range) -> AsyncGenerator[bytes, None]:
        async with (
            self._downloads.hold(),
            aclosing(self.objects(repository_id).read_part(pointer, wanted, self._checksums)) as data,
        ):
            async for piece in data:
                yield piece

    async def _readable_sizes(
        self, caller: Caller, repository: Repository, entries: list[Json]
    ) -> dict[str, int]:
        """Of the objects of a batch that are stored, and that the caller may download."""
        objects = self.objects(repository.id)
        sizes: dict[str, int] = {}

        async def measure(oid: str) -> None:
            if (size_bytes := await objects.size(oid)) is not None:
                sizes[oid] = size_bytes

        oids = {entry["oid"] for entry in entries if isinstance(entry["oid"], str)}
        await each(filter(OID.fullmatch, oids), measure, _LOOKS_AT_ONCE)
        hidden = await self._hidden(caller, repository, sizes)
        return {oid: size_bytes for oid, size_bytes in sizes.items() if oid not in hidden}

    async def _hidden(self, caller: Caller, repository: Repository, sizes: dict[str, int]) -> set[str]:
        """Those of the objects that only deleted work names, unless the caller may read that."""
        if not sizes:
            return set()
        request = FindHiddenRequest(name=repository.name, repository_id=repository.id, lfs_sizes=sizes)
        return set((await self._find_hidden(caller, request)).lfs_oids)

    async def _batch(self, exchange: Exchange, visit: RequestContext, name: str) -> None:
        # A page of another site cannot send these types, and so cannot use a browser's login.
        if exchange.content_type not in (MEDIA_TYPE.encode(), b"application/json"):
            raise InvalidArgument(f"send the header Content-Type: {MEDIA_TYPE}")
        data, caller = await read_body(exchange, visit), visit.caller
        uploading, entries = await self._runtime.threads.run(parse_batch, data, self._limits)
        if uploading:
            visit.need = rights.Permission.WRITE
            await visit.authorize(name)
        repository = await (self._look_or_create if uploading else self._look)(caller, name)
        objects, folder = self.objects(repository.id), f"{exchange.base_url}/{name}.git/info/lfs/objects"
        login = {"Authorization": value} if (value := exchange.header(b"authorization")) else {}

        sizes = {} if uploading else await self._readable_sizes(caller, repository, entries)

        async def actions(pointer: Pointer) -> Json:
            oid = pointer.oid
            stored_bytes = await objects.claim(oid) if uploading else sizes.get(oid)
            if stored_bytes not in (None, pointer.size_bytes):
                raise InvalidArgument(f"the object has {stored_bytes} bytes, and not {pointer.size_bytes}")
            if uploading and stored_bytes is None:
                await self._check_room(caller, repository, pointer)
                return {"upload": {"href": f"{folder}/{oid}?size={pointer.size_bytes}", "header": login}}
            if uploading:
                return {}
            if stored_bytes is None:
                raise NotFound(f"the object is not in {name}")
            seconds = self._limits.lfs.signed_url_seconds
            if seconds and _checks_hashes(exchange) and (url := await objects.signed_url(oid)):
                return {"download": {"href": url, "expires_in": seconds}}
            return {"download": {"href": f"{folder}/{oid}", "header": login}}

        async def answer(entry: Json) -> None:
            oid, size = entry["oid"], entry["size"]
            try:
                if not (isinstance(oid, str) and OID.fullmatch(oid) and type(size) is int and size >= 0):
                    entry.update(oid=oid if isinstance(oid, str) else "", size=0)
                    raise InvalidArgument("an object needs a size, and an oid of 64 lower-case hex digits")
                if found := await actions(Pointer(oid, size)):
                    entry.update(authenticated=True, actions=found)
            except (InvalidArgument, LimitExceeded, NotFound) as error:
                entry["error"] = {"code": 404 if isinstance(error, NotFound) else 422, "message": str(error)}

        await each(entries, answer, _LOOKS_AT_ONCE)
        reply = {"transfer": "basic", "objects": entries, "hash_algo": "sha256"}
        await exchange.respond(200, _JSON, json.dumps(reply).encode())

    async def _look_or_create(self, caller: Caller, name: str) -> Repository:
        """Git LFS uploads before the push that would create the repository."""
        try:
            return await self._look_to_write(caller, name)
        except NotFound:
            if not rights.may_create(caller):
                raise
        with suppress(AlreadyExists, PermissionDenied):  # Looking again says what the trouble is.
            return await self._create(caller, name)
        return await self._look_to_write(caller, name)

    async def _look_to_write(self, caller: Caller, name: str) -> Repository:
        """A public repository is found even by a token that was made for an earlier one with its name."""
        repository = await self._look(caller, name)
        if repository.public:
            status = await names.read(self._refcas, name)
            if status.holder.repository_id != repository.id or not caller.opens_holder_of(status):
                raise rights.not_its_repository(caller, name)
        return repository

    async def _upload(self, exchange: Exchange, caller: Caller, name: str, oid: str) -> None:
        declared = parse_qs(exchange.query.decode("latin-1")).get(
            "size", [exchange.header(b"content-length")]
        )
        if not re.fullmatch("[0-9]{1,18}", declared[0]):
            raise InvalidArgument("an upload needs a Content-Length, or ?size=BYTES")
        pointer, repository = Pointer(oid, int(declared[0])), await self._look_to_write(caller, name)
        await self._check_room(caller, repository, pointer)
        # A later count may have this object in it already.
        used = await self._used_bytes(repository) if repository.bytes_max else [0]
        async with self._uploads.hold():
            await self.objects(repository.id).put(pointer, _chunks(exchange.body()))
        self._runtime.metrics.uploaded_bytes.inc(pointer.size_bytes)
        used[0] += pointer.size_bytes
        with suppress(NotFound):
            if (await self._look(caller, name)).id == repository.id:
                await exchange.respond(200, [], b"")
                return
        await self._refcas.schedule(repository.id, self._runtime.now_ms(), ())  # It may have been swept.
        raise NotFound(f"repository {name} was renamed or deleted during the upload")

    async def _check_room(self, caller: Caller, repository: Repository, pointer: Pointer) -> None:
        if pointer.size_bytes > (limit := self._limits.lfs.lfs_object_bytes_max):
            raise LimitExceeded(f"the object is over the limit of {size_text(limit)}")
        if 0 < (quota := caller.token.push_bytes_max) < pointer.size_bytes:
            raise LimitExceeded(f"the object is over the token's quota of {size_text(quota)} for one push")
        if quota := repository.bytes_max:
            used = repository.bytes + (await self._used_bytes(repository))[0]
            if used + pointer.size_bytes > quota:
                raise LimitExceeded(
                    f"the object would take the repository from {size_text(used)} past its quota of "
                    f"{size_text(quota)}"
                )

    async def _used_bytes(self, repository: Repository) -> list[int]:
        """By its LFS objects, in a cell to which uploads add. Counting takes a listing, and so is shared."""

        async def count() -> list[int]:
            return [sum([pointer.size_bytes async for pointer in self.objects(repository.id).list()])]

        key = repository.id, self._runtime.clock() // self._limits.lfs.lfs_usage_trust_seconds
        if not (counting := self._usage.get(key)) or (counting.done() and counting.exception()):
            self._usage.put(key, counting := self._runtime.tasks.spawn(count()), 0)
        cell: list[int] = await asyncio.shield(counting)
        return cell


async def _chunks(body: RequestBody) -> AsyncIterator[bytes]:
    """Each is worth a trip to a thread."""
    held = bytearray()
    while piece := await body.read():
        held += piece
        if len(held) >= MIB:
            yield bytes(held)
            held.clear()
    yield bytes(held)
