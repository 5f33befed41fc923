"""Write a tar.gz or a zip a piece at a time. The same entries give the same bytes. All of this blocks."""

import io
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, NamedTuple, Protocol

from ravenna.git.trees import EXECUTABLE, FILE, SYMLINK

_MODES = {FILE: stat.S_IFREG | 0o644, EXECUTABLE: stat.S_IFREG | 0o755, SYMLINK: stat.S_IFLNK | 0o777}
_FOLDER_MODE = stat.S_IFDIR | 0o755
_LEVEL = 4
_ZIP_YEARS = range(315_532_800, 4_354_819_198)
_UTF8_FLAG = 0x800


class Member(NamedTuple):
    """The content of a file follows it."""

    path: bytes
    mode: bytes  # as Git has it
    size_bytes: int
    modified_seconds: int
    target: bytes = b""  # of a symlink


class Writer(Protocol):
    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes: ...


class TarWriter:
    def __init__(self) -> None:
        self._gzip = zlib.compressobj(_LEVEL, wbits=16 + zlib.MAX_WBITS)
        self._size_bytes = 0

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        pieces = []
        for item in items:
            pieces.append(item if isinstance(item, bytes) else self._padding() + self._header(item))
            self._size_bytes += len(pieces[-1])
        if last:
            pieces.append(self._padding() + bytes(tarfile.RECORDSIZE))
        return self._gzip.compress(b"".join(pieces)) + (self._gzip.flush() if last else b"")

    def _padding(self) -> bytes:
        return bytes(-self._size_bytes % tarfile.BLOCKSIZE)

    def _header(self, member: Member) -> bytes:
        info, mode = tarfile.TarInfo(_text(member.path)), _MODES.get(member.mode, _FOLDER_MODE)
        info.mode, info.mtime, info.linkname = (
            stat.S_IMODE(mode),
            member.modified_seconds,
            _text(member.target),
        )
        if stat.S_ISREG(mode):
            info.size = member.size_bytes
        else:
            info.type = tarfile.DIRTYPE if stat.S_ISDIR(mode) else tarfile.SYMTYPE
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


class _ZipInfo(zipfile.ZipInfo):
    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        """zipfile refuses a name that is not text."""
        name = self.filename.encode(errors="surrogateescape")
        return name, self.flag_bits | (_UTF8_FLAG if name.decode(errors="replace") == self.filename else 0)


class _ZipFile(zipfile.ZipFile):
    def __del__(self) -> None:
        """One that was given up is not to be finished."""


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pieces.append(bytes(data))
        return len(data)


class ZipWriter:
    def __init__(self) -> None:
        self._pipe = _Pipe()
        self._zip = _ZipFile(self._pipe, "w")
        self._open: IO[bytes] = io.BytesIO()

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        for item in items:
            if isinstance(item, Member):
                self._begin(item)
            self._open.write(item.target if isinstance(item, Member) else item)
        if last:
            self._open.close()
            self._zip.close()
        pieces, self._pipe.pieces = self._pipe.pieces, []
        return b"".join(pieces)

    def _begin(self, member: Member) -> None:
        mode = _MODES.get(member.mode, _FOLDER_MODE)
        seconds = min(max(member.modified_seconds, _ZIP_YEARS[0]), _ZIP_YEARS[-1])
        info = _ZipInfo(_text(member.path) + "/" * stat.S_ISDIR(mode), time.gmtime(seconds)[:6])
        info.external_attr = mode << 16
        if stat.S_ISREG(mode):
            info.file_size, info.compress_type = member.size_bytes, zipfile.ZIP_DEFLATED
        self._open.close()
        self._open = self._zip.open(info, "w")


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


WRITERS: dict[str, type[Writer]] = {"tar.gz": TarWriter, "zip": ZipWriter}
