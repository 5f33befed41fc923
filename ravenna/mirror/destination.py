"""The Ravenna side of a sync: one repository, reached by its API, by pushes of ready-made packs, and by LFS.

A sync speaks Git's push protocol itself. So it can send a pack that it has built, say where it expects each
ref to be, and ask for the error codes by which `read_report` decides what a refusal means.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import chain, zip_longest
from typing import BinaryIO, NamedTuple

from urllib3 import BaseHTTPResponse

from ravenna.client import Client, Repository
from ravenna.client.transport import Transport
from ravenna.errors import (
    Aborted,
    DataLoss,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    RavennaError,
    Unauthenticated,
    Unavailable,
)
from ravenna.git import pktline
from ravenna.git.entries import encode_whole
from ravenna.git.hashes import BLOB, ObjectFormat
from ravenna.git.lfs import ALLOW_MISSING_LFS, MEDIA_TYPE, Pointer
from ravenna.git.packfile import pack_of
from ravenna.git.receive import ERROR_CODE, Command, ErrorCode
from ravenna.limits import Limits
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import in_batches
from ravenna.units import MIB

# A busy server may keep a request waiting for a slot, in silence, before it starts on it.
_TIMEOUT_SECONDS = Limits.node.slot_wait_seconds + 60
_ERROR_BODY_BYTES_MAX = 4096
_ERRORS_BY_STATUS: dict[int, type[RavennaError]] = {
    400: InvalidArgument,
    401: Unauthenticated,
    403: PermissionDenied,
    404: NotFound,
    413: LimitExceeded,
}
_CODES_BY_LINE = {b"%s %s" % (ERROR_CODE, code.value): code for code in ErrorCode}


class ListedRef(NamedTuple):
    """Where a ref on the server points, and since when."""

    oid: bytes
    moved_seconds: float  # Unix time


class Refusal(NamedTuple):
    """Why the server would not update one ref."""

    code: ErrorCode
    reason: str  # for the user


class PackTooLarge(LimitExceeded):
    """The server refused a pack for a limit that a smaller pack may be within."""


class BadObject(FailedPrecondition):
    """The server refused a pack for something in it. A pack without that may pass."""


class Destination:
    """The repository `name` on a Ravenna server. It need not exist yet. Close it after use."""

    def __init__(self, url: str, token: str, name: str) -> None:
        self.name = name
        self.token = token
        self.client = Client(url, token, retries=0)  # A round that fails is repeated as a whole.
        self._transport = Transport(url, token, _TIMEOUT_SECONDS)
        self._repository_id = ""  # empty until the repository has been found or created
        self._is_token_checked = False
        # The ids of the purged objects, as of the last `get`.
        self.banned_oids: set[bytes] = set()
        self.banned_lfs_oids: set[str] = set()

    def close(self) -> None:
        """Close the connections to the server."""
        self.client.close()
        self._transport.close()

    def get(self) -> Repository:
        """Describe the repository as it is now, or raise `NotFound`. Every round starts with this.

        It is the same repository for as long as this process runs: if the name has passed to another, this
        raises `FailedPrecondition`.
        """
        if not self._is_token_checked:
            self._check_token()
            self._is_token_checked = True
        found = self.client.get_repository(self.name)
        if self._repository_id not in ("", found.id):
            raise FailedPrecondition(
                f"the name {self.name} has passed to another repository; to sync that one, start again"
            )
        self._repository_id = found.id
        self.banned_oids = {bytes.fromhex(ban.oid) for ban in found.bans if not ban.lfs}
        self.banned_lfs_oids = {ban.oid for ban in found.bans if ban.lfs}
        return found

    def find(self) -> Repository | None:
        """Like `get`, but it returns None if there is no such repository and a sync may create it."""
        with suppress(NotFound):
            return self.get()
        # Begin a push. If that could not create the repository, the server says why.
        try:
            with self._request("GET", "info/refs?service=git-receive-pack", {}) as response:
                response.read()
        except NotFound as error:
            raise NotFound(f"this sync may not create its repository: {error}") from None
        return None

    def create(
        self, default_branch: str, object_format: str = "sha1", retain_seconds: int | None = None
    ) -> Repository:
        """Create the repository. That fails if one of this name was ever renamed or deleted."""
        created = self.client.create_repository(
            self.name,
            object_format=object_format,
            default_branch=default_branch,
            retain_seconds=retain_seconds,
            only_if_never_used=True,
        )
        self._repository_id = created.id
        return created

    def refs(self, patterns: Iterable[bytes]) -> dict[bytes, ListedRef]:
        """List the refs that match any pattern, all as of one version of the repository."""
        refs = {}
        for ref in self.client.list_refs(self.name, patterns):
            moved_seconds = datetime.fromisoformat(ref.time).timestamp()
            refs[from_text(ref.name)] = ListedRef(bytes.fromhex(ref.oid), moved_seconds)
        return refs

    def try_push(
        self,
        commands: Sequence[Command],
        format: ObjectFormat,
        pack: Iterable[bytes] | None = None,
        allow_missing_lfs: bool = False,
    ) -> dict[bytes, Refusal]:
        """Push one or more commands atomically. If any refusals are returned, nothing was changed.

        `pack` gives the pack in chunks, and None means no objects. It raises as `read_report` does.
        """
        # The protocol has a pack, if only an empty one, unless every command is a deletion.
        if not any(command.new for command in commands):
            pack = ()
        elif not pack:
            pack = [pack_of([], format)]
        body = chain([_encode_commands(commands, format, allow_missing_lfs)], pack)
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
        """Like `try_push`, but it raises the first refusal, and does nothing if there is no command."""
        if not commands:
            return
        for name, refusal in self.try_push(commands, format, pack, allow_missing_lfs).items():
            error_type = PermissionDenied if refusal.code is ErrorCode.DENIED else FailedPrecondition
            raise error_type(f"{to_text(name)}: {refusal.reason}")

    def lacking_lfs(self, pointers: Sequence[Pointer]) -> Iterator[Pointer]:
        """Yield those of the pointers whose LFS objects the server does not have."""
        headers = {"content-type": MEDIA_TYPE, "accept": MEDIA_TYPE}
        for batch in in_batches(pointers, Limits.lfs.lfs_batch_objects_max):
            objects = [{"oid": pointer.oid, "size": pointer.size_bytes} for pointer in batch]
            body = json.dumps({"operation": "download", "objects": objects}).encode()
            with self._request("POST", "info/lfs/objects/batch", headers, body) as response:
                entries = response.json()["objects"]
            for pointer, entry in zip(batch, entries, strict=True):
                if "error" in entry:
                    yield pointer

    def upload_lfs(self, pointer: Pointer, source: BinaryIO) -> None:
        """Store the content of `source` on the server, as the pointer's LFS object."""
        path = f"info/lfs/objects/{pointer.oid}?size={pointer.size_bytes}"
        with self._request("PUT", path, {}, file_chunks(source)) as response:
            response.read()

    def download_lfs(self, pointer: Pointer, sink: BinaryIO) -> None:
        """Write the pointer's LFS object to `sink`. Raises `DataLoss` if it has the wrong size."""
        with self._request("GET", f"info/lfs/objects/{pointer.oid}", {}) as response:
            written_bytes = sum(sink.write(chunk) for chunk in response.stream(MIB))
            if written_bytes != pointer.size_bytes:
                raise DataLoss(f"LFS object {pointer.oid} has another size than its pointer says")

    def _check_token(self) -> None:
        """Refuse a token that cannot write a sync's records before any work is done, and not at the first."""
        token = self.client.whoami()
        if not token.mirror:
            raise PermissionDenied(
                f"token {token.name} may not write a sync's records; make one with "
                f"`ravenna token create --repo {self.name} --write --mirror`"
            )

    @contextmanager
    def _request(
        self, verb: str, path: str, headers: dict[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Iterator[BaseHTTPResponse]:
        """Make a request for a path under the repository's clone URL. Any status but 200 is raised."""
        with self._transport.request(verb, f"/{self.name}.git/{path}", headers, body) as response:
            if response.status != 200:
                text = response.read(_ERROR_BODY_BYTES_MAX).decode(errors="replace")
                is_lfs_json = response.headers.get("content-type") == MEDIA_TYPE
                message = json.loads(text)["message"] if is_lfs_json else " ".join(text.split())
                raise _ERRORS_BY_STATUS.get(response.status, Unavailable)(message)
            yield response


def file_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Read the rest of a file a chunk at a time, as the body of a request."""
    return iter(partial(file.read, MIB), b"")


def pack_of_blob(content: bytes, format: ObjectFormat) -> list[bytes]:
    """A pack that holds one blob, in the form that `Destination.push` takes."""
    return [pack_of([encode_whole(BLOB, content)], format)]


def read_report(response: bytes) -> dict[bytes, Refusal]:
    """Parse the response to an atomic push, and return the refs that were refused for reasons of their own.

    A failure of the push as a whole is raised, by its error code:

    - `Unavailable` if the same push may pass later, and `OutcomeUnknown` if there is no report.
    - `Aborted` if a ref was not where its command expected it.
    - `PackTooLarge` if smaller packs may pass, and `BadObject` if packs of other commits may.
    - `FailedPrecondition` for any other refusal of the pack.
    """
    (unpack_line, unpack_code), *ref_lines = _report_lines(response)
    problem = unpack_line.removeprefix(b"unpack ").decode(errors="replace")
    if problem != "ok":
        if unpack_code is ErrorCode.TEMPORARY:
            raise Unavailable(problem)
        message = f"the server refuses it: {problem}"
        if unpack_code is ErrorCode.PACK_TOO_LARGE:
            raise PackTooLarge(message)
        if unpack_code is ErrorCode.BAD_OBJECT:
            raise BadObject(message)
        raise FailedPrecondition(message)

    refusals = {}
    for line, code in ref_lines:
        if not line.startswith(b"ng ") or code is ErrorCode.OTHER_REF:
            continue
        name, _, reason = line.removeprefix(b"ng ").partition(b" ")
        refusal = Refusal(code, reason.decode(errors="replace"))
        if code is ErrorCode.MOVED:
            raise Aborted(f"{to_text(name)} was moved meanwhile")
        if code is ErrorCode.TEMPORARY:
            raise Unavailable(refusal.reason)
        refusals[name] = refusal
    return refusals


def _report_lines(response: bytes) -> list[tuple[bytes, ErrorCode]]:
    """Each line of a report, with the code on the next line. A missing or unknown code counts as final."""
    data = _band(response, pktline.Band.DATA)
    lines = [line.rstrip(b"\n") for line in pktline.split(data) if isinstance(line, bytes)]
    coded_lines = [
        (line, _CODES_BY_LINE.get(next_line, ErrorCode.FINAL))
        for line, next_line in zip_longest(lines, lines[1:], fillvalue=b"")
        if not line.startswith(ERROR_CODE)
    ]
    if not coded_lines:
        cause = _band(response, pktline.Band.ERROR).decode(errors="replace").removeprefix("error: ").strip()
        raise OutcomeUnknown(cause or "the server did not say what became of a push")
    return coded_lines


def _band(response: bytes, band: pktline.Band) -> bytes:
    """All that a response carries on one channel of its side-band."""
    lines = (line for line in pktline.split(response) if isinstance(line, bytes) and line)
    return b"".join(line[1:] for line in lines if line[0] == band)


def _encode_commands(commands: Sequence[Command], format: ObjectFormat, allow_missing_lfs: bool) -> bytes:
    """The part of a push that comes before its pack."""
    capabilities = b"report-status side-band-64k atomic %s object-format=%s" % (
        ERROR_CODE,
        format.name.encode(),
    )
    options = b""
    if allow_missing_lfs:
        capabilities += b" push-options"
        options = pktline.encode(ALLOW_MISSING_LFS) + pktline.FLUSH

    no_ref = bytes(format.oid_bytes)
    lines = [
        b"%s %s %s" % ((old or no_ref).hex().encode(), (new or no_ref).hex().encode(), name)
        for name, old, new in commands
    ]
    lines[0] += b"\0" + capabilities
    return b"".join(map(pktline.encode, lines)) + pktline.FLUSH + options
