"""One repository on a Ravenna server, as a sync uses it: its API, pushes of ready-made packs, and LFS."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple

from urllib3 import BaseHTTPResponse

from ravenna import errors
from ravenna.client import Client, Repository
from ravenna.client.transport import Transport
from ravenna.errors import DataLoss, LimitExceeded, NotFound, OutcomeUnknown, RavennaError, Unavailable
from ravenna.git import pktline
from ravenna.git.entries import encode_whole
from ravenna.git.hashes import ObjectFormat
from ravenna.git.lfs import ALLOW_MISSING_LFS, MEDIA_TYPE, Pointer
from ravenna.git.packfile import pack_header
from ravenna.git.receive import Command
from ravenna.limits import MIB, Limits
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import in_batches

_TIMEOUT_SECONDS = Limits.node.slot_wait_seconds + 60
_BY_STATUS = {
    400: errors.InvalidArgument,
    401: errors.Unauthenticated,
    403: errors.PermissionDenied,
    404: NotFound,
    413: LimitExceeded,
}


class Listed(NamedTuple):
    oid: bytes
    moved_seconds: float


class PackTooLarge(LimitExceeded):
    """A smaller one may be taken."""


def file_chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, MIB), b"")


def pack_of(objects: Sequence[tuple[int, bytes]], format: ObjectFormat) -> list[bytes]:
    data = b"".join([pack_header(len(objects)), *(encode_whole(*each) for each in objects)])
    return [data, format.hasher(data).digest()]


def read_report(data: bytes) -> dict[bytes, str]:
    """The refs that were refused for reasons of their own. Raises if it was the pack, a race or an outage."""
    bands = [line for line in pktline.split(data) if isinstance(line, bytes) and line]
    said = {band: b"".join(line[1:] for line in bands if line[0] == band) for band in pktline.Band}
    lines = [line.rstrip(b"\n") for line in pktline.split(said[pktline.Band.DATA]) if isinstance(line, bytes)]
    if not lines:
        cause = said[pktline.Band.ERROR].decode(errors="replace").removeprefix("error: ").strip()
        raise OutcomeUnknown(cause or "the server did not say what became of a push")
    if (problem := lines[0].removeprefix(b"unpack ").decode(errors="replace")) != "ok":
        if "try again" in problem:
            raise Unavailable(problem)
        too_large = "limit" in problem or "token's quota" in problem
        raise (PackTooLarge if too_large else errors.FailedPrecondition)(f"the server refuses it: {problem}")
    rows = (line[3:].partition(b" ") for line in lines if line.startswith(b"ng "))
    refusals = {name: reason.decode(errors="replace") for name, _, reason in rows}
    for name, reason in refusals.items():
        if reason.startswith(errors.FETCH_FIRST):
            raise errors.Aborted(f"{to_text(name)} was moved meanwhile")
        if "try again" in reason or "outcome unknown" in reason:
            raise Unavailable(reason)
    return {name: reason for name, reason in refusals.items() if not reason.startswith(errors.ATOMIC_FAILED)}


class Destination:
    def __init__(self, url: str, token: str, name: str) -> None:
        self.name = name
        self.token = token
        self.client = Client(url, token)
        self._transport = Transport(url, token, _TIMEOUT_SECONDS)
        self._repository_id = ""
        self._is_token_checked = False

    def close(self) -> None:
        self.client.close()
        self._transport.close()

    def _check_token(self) -> None:
        """Fail before any work is done, and not at the first record."""
        token = self.client.whoami()
        if not token.mirror:
            raise errors.PermissionDenied(
                f"token {token.name} may not write a sync's records; make one with "
                f"`ravenna token create --repo {self.name} --write --mirror`"
            )

    def get(self) -> Repository:
        """It is the same repository for as long as this process runs. Every sync starts with this."""
        if not self._is_token_checked:
            self._check_token()
            self._is_token_checked = True
        found = self.client.get_repository(self.name)
        if self._repository_id not in ("", found.id):
            raise errors.FailedPrecondition(
                f"the name {self.name} has passed to another repository; to sync that one, start again"
            )
        self._repository_id = found.id
        return found

    def look(self) -> Repository | None:
        """None if there is no such repository, and a sync may create it."""
        with suppress(NotFound):
            return self.get()
        try:
            with self._request("GET", "info/refs?service=git-receive-pack", {}) as response:
                response.read()
        except NotFound as error:  # The server says why, as it would to a push.
            raise NotFound(f"this sync may not create its repository: {error}") from None
        return None

    def create(
        self, default_branch: str, object_format: str = "sha1", retain_seconds: int | None = None
    ) -> Repository:
        created = self.client.create_repository(
            self.name,
            object_format=object_format,
            default_branch=default_branch,
            retain_seconds=retain_seconds,
            only_if_never_used=True,
        )
        self._repository_id = created.id
        return created

    def refs(self, patterns: Iterable[bytes]) -> dict[bytes, Listed]:
        """Of one version."""
        return {
            from_text(ref.name): Listed(bytes.fromhex(ref.oid), datetime.fromisoformat(ref.time).timestamp())
            for ref in self.client.list_refs(self.name, patterns)
        }

    def try_push(
        self,
        commands: Sequence[Command],
        format: ObjectFormat,
        pack: Iterable[bytes] | None = None,
        allow_missing_lfs: bool = False,
    ) -> dict[bytes, str]:
        """All of the commands, or none and the refusals. Raises `Aborted` if a ref is not as expected."""
        zero, capabilities = bytes(format.oid_bytes), b"report-status side-band-64k atomic object-format="
        lines = [
            b"%s %s %s" % ((old or zero).hex().encode(), (new or zero).hex().encode(), name)
            for name, old, new in commands
        ]
        lines[0] += b"\0" + capabilities + format.name.encode()
        options = b""
        if allow_missing_lfs:
            lines[0] += b" push-options"
            options = pktline.encode(ALLOW_MISSING_LFS) + pktline.FLUSH
        pack = pack or pack_of([], format) if any(command.new for command in commands) else ()
        body = chain([b"".join(map(pktline.encode, lines)) + pktline.FLUSH + options], pack)
        headers = {"content-type": "application/x-git-receive-pack-request"}
        with self._request("POST", "git-receive-pack", headers, body) as response:
            return read_report(response.read())

    def push(
        self,
        commands: Sequence[Command],
        format: ObjectFormat,
        pack: Iterable[bytes] | None = None,
        allow_missing_lfs: bool = False,
    ) -> None:
        refusals = self.try_push(commands, format, pack, allow_missing_lfs) if commands else {}
        for name, reason in refusals.items():
            denied = reason.startswith(errors.DENIED)
            raise (errors.PermissionDenied if denied else errors.FailedPrecondition)(
                f"{to_text(name)}: {reason}"
            )

    def lacking_lfs(self, pointers: Sequence[Pointer]) -> Iterator[Pointer]:
        headers = {"content-type": MEDIA_TYPE, "accept": MEDIA_TYPE}
        for some in in_batches(pointers, Limits.lfs.lfs_batch_objects_max):
            batch = {"operation": "download", "objects": [{"oid": oid, "size": size} for oid, size in some]}
            with self._request(
                "POST", "info/lfs/objects/batch", headers, json.dumps(batch).encode()
            ) as reply:
                lacks = ["error" in entry for entry in reply.json()["objects"]]
            yield from (pointer for pointer, lacking in zip(some, lacks, strict=True) if lacking)

    def upload_lfs(self, pointer: Pointer, source: BinaryIO) -> None:
        path = f"info/lfs/objects/{pointer.oid}?size={pointer.size_bytes}"
        with self._request("PUT", path, {}, file_chunks(source)) as response:
            response.read()

    def download_lfs(self, pointer: Pointer, sink: BinaryIO) -> None:
        with self._request("GET", f"info/lfs/objects/{pointer.oid}", {}) as response:
            if sum(map(sink.write, response.stream(MIB))) != pointer.size_bytes:
                raise DataLoss(f"LFS object {pointer.oid} has another size than its pointer says")

    @contextmanager
    def _request(
        self, verb: str, path: str, headers: dict[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[BaseHTTPResponse]:
        with self._transport.request(verb, f"/{self.name}.git/{path}", headers, body) as response:
            if response.status != 200:
                text = response.read(4096).decode(errors="replace")
                is_json = response.headers.get("content-type") == MEDIA_TYPE
                kind: type[RavennaError] = _BY_STATUS.get(response.status, Unavailable)
                raise kind(json.loads(text)["message"] if is_json else " ".join(text.split()))
            yield response
