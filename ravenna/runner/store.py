"""The objects and LFS files that a runner has fetched, which all of its jobs share.

The runner speaks Git's protocol itself, and gives git only the pack. A `git fetch` would need the token, and
a command that is running meanwhile could read it from that process.
"""

import hashlib
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO

from ravenna.client.transport import Transport
from ravenna.errors import show
from ravenna.git import pktline
from ravenna.git.lfs import Pointer
from ravenna.runner.local_git import RunnerFault, create_git_dir, git, object_format
from ravenna.units import KIB

_READ_BYTES = 64 * KIB
_TIPS_MAX = 128  # the fetched commits that are remembered, and named to the server in the next fetch
_PACKS_MAX = 50  # Past this, the small ones are merged.
_LFS_UNUSED_SECONDS_MAX = 7 * 86400
_FETCH_HEADERS = {"content-type": "application/x-git-upload-pack-request", "git-protocol": "version=2"}
_PACK_BAND = b"\x01"
_ERROR_BAND = b"\x03"


class Store:
    """A directory of what has been fetched from one repository. Any thread may call it."""

    def __init__(self, directory: Path, transport: Transport, name: str) -> None:
        self.objects = directory / "objects"
        self._directory = directory
        self._lfs = directory / "lfs"
        self._transport = transport
        self._path = f"/{name}.git"
        self._lock = threading.Lock()
        self._lfs_lock = threading.Lock()
        (self.objects / "pack").mkdir(parents=True, exist_ok=True)
        self._lfs.mkdir(exist_ok=True)
        self._tips_file = directory / "tips"
        self._tips = self._tips_file.read_text().split() if self._tips_file.exists() else []

    def fetch(self, commit: str, likely_next: Iterable[str] = ()) -> None:
        """Make sure that a commit is here with its history. If it takes a request, that brings others too."""
        with self._lock:
            if commit in self._tips:
                return
            others = [other for other in likely_next if other != commit and other not in self._tips]
            try:
                self._fetch([*others, commit])
            except RunnerFault:
                if not others:
                    raise
                self._fetch([commit])  # One of the others may be gone by now.

    def distrust(self) -> None:
        """Assume nothing of what is here, since it may be damaged. The next fetch brings all again."""
        with self._lock:
            self._tips = []
            self._tips_file.unlink(missing_ok=True)

    def lfs_file(self, pointer: Pointer) -> Path | None:
        """Return the file that has an LFS object's content, or None if the server has no such object."""
        path = self._lfs / pointer.oid
        with self._lfs_lock:
            if _sha256_of(path) != pointer.oid and not self._download(pointer, path):
                return None
            path.touch()
        return path

    def _fetch(self, wants: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory(dir=self._directory) as scratch:
            # A new Git directory each time, so that no command can have left a setting in it.
            git_dir = Path(scratch, "git")
            create_git_dir(git_dir, wants[0])
            with tempfile.TemporaryFile(dir=scratch) as pack:
                self._receive_pack(wants, pack)
                pack.seek(0)
                git(git_dir, "index-pack", "--stdin", "--fix-thin", stdin=pack, objects=self.objects)
            self._tips = [*self._tips, *wants][-_TIPS_MAX:]
            Path(scratch, "tips").write_text("\n".join(self._tips))
            Path(scratch, "tips").replace(self._tips_file)
            if len(list(self.objects.glob("pack/*.pack"))) > _PACKS_MAX:
                git(git_dir, "repack", "-dnq", "--geometric=2", objects=self.objects)
                self._drop_unused_lfs_files()

    def _receive_pack(self, wants: Sequence[str], pack: IO[bytes]) -> None:
        request = _fetch_request(wants, self._tips)
        with self._transport.request(
            "POST", f"{self._path}/git-upload-pack", _FETCH_HEADERS, request
        ) as reply:
            if reply.status != HTTPStatus.OK:
                raise RunnerFault(f"the fetch failed: {show(reply.read(_READ_BYTES).strip())}")
            reader = pktline.Reader()
            for chunk in reply.stream(_READ_BYTES):
                reader.feed(chunk)
                while (line := reader.next()) is not None:
                    if not isinstance(line, bytes):
                        continue
                    if line.startswith(_PACK_BAND):
                        pack.write(line[1:])
                    elif line.startswith((_ERROR_BAND, b"ERR ")):
                        raise RunnerFault(f"the fetch failed: {show(line.removeprefix(_ERROR_BAND).strip())}")

    def _download(self, pointer: Pointer, path: Path) -> bool:
        with self._transport.request("GET", f"{self._path}/info/lfs/objects/{pointer.oid}", {}) as reply:
            if reply.status == HTTPStatus.NOT_FOUND:
                return False
            if reply.status != HTTPStatus.OK:
                raise RunnerFault(f"cannot download the LFS object {pointer.oid}: status {reply.status}")
            with path.open("wb") as file:
                file.writelines(reply.stream(_READ_BYTES))
        if _sha256_of(path) != pointer.oid:
            raise RunnerFault(f"the LFS object {pointer.oid} arrived damaged")
        return True

    def _drop_unused_lfs_files(self) -> None:
        for path in self._lfs.iterdir():
            if path.stat().st_mtime < time.time() - _LFS_UNUSED_SECONDS_MAX:
                path.unlink()


def _fetch_request(wants: Sequence[str], haves: Sequence[str]) -> bytes:
    """Encode a fetch of version 2 of Git's protocol, which asks for the pack with no more negotiation."""
    header = ["command=fetch", f"object-format={object_format(wants[0])}"]
    arguments = ["thin-pack", "ofs-delta", "no-progress", *(f"want {commit}" for commit in wants)]
    arguments += [f"have {commit}" for commit in reversed(haves) if len(commit) == len(wants[0])]
    return _lines(header) + pktline.DELIMITER + _lines([*arguments, "done"]) + pktline.FLUSH


def _lines(lines: Iterable[str]) -> bytes:
    return b"".join(pktline.encode(f"{line}\n".encode()) for line in lines)


def _sha256_of(path: Path) -> str | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
