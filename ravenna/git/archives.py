"""Write a tar, a tar.gz or a zip archive a piece at a time, with the metadata that `git archive` gives.

The same members always give the same bytes. Compressing blocks, so call the writers in a thread.
"""

import io
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, NamedTuple, Protocol

from ravenna.git.trees import EXECUTABLE, FILE, SYMLINK

FORMATS = ("tar", "tgz", "tar.gz", "zip")

_MODES = {FILE: stat.S_IFREG | 0o644, EXECUTABLE: stat.S_IFREG | 0o755, SYMLINK: stat.S_IFLNK | 0o777}
_DIRECTORY_MODE = stat.S_IFDIR | 0o755
_TAR_PERMISSIONS = {FILE: 0o664, EXECUTABLE: 0o775, SYMLINK: 0o777}  # Git's default `tar.umask` is 002.
_TAR_DIRECTORY_PERMISSIONS = 0o775
_TAR_OWNER = "root"
_GZIP_LEVEL = 4
_GZIP_WBITS = 16 + zlib.MAX_WBITS  # Adding 16 asks zlib for a gzip header and trailer.
_ZIP_SECONDS = range(315_532_800, 4_354_819_198)  # The times that a zip can hold: the years 1980 to 2107.
_UTC_SECONDS = range(2**32)  # The times that its field for UTC can hold.
_UTC_FIELD = struct.Struct("<HHBL")  # The id, the size of the rest, which times follow, and those.
_UTC_FIELD_ID = 0x5455
_ONLY_MODIFIED_TIME = 1
_UTF8_FLAG = 0x800  # marks a zip member's name as UTF-8
_ZIP_MODE_SHIFT = 16  # A Unix mode goes in the upper half of a zip member's external attributes.


class Member(NamedTuple):
    """The header of one file, symlink or directory in an archive."""

    path: bytes
    mode: bytes  # as Git has it
    size_bytes: int
    modified_seconds: int
    target: bytes = b""  # of a symlink


class Writer(Protocol):
    """Encodes one archive, over any number of calls."""

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        """Add items, and return the bytes of the archive that are ready, which may be none.

        Each file's `Member` is followed by its content, in pieces of any size. `last` ends the archive.
        """


def new_writer(format: str, commit: bytes, level: int | None) -> Writer:
    """Make the writer of one of `FORMATS`. `commit` is empty for a tree, and `level` is zlib's."""
    if format == "zip":
        return ZipWriter(commit, level)
    tar = TarWriter(commit)
    return tar if format == "tar" else GzipWriter(tar, _GZIP_LEVEL if level is None else level)


class GzipWriter:
    """A `Writer` that compresses the output of another."""

    def __init__(self, inner: Writer, level: int) -> None:
        self._inner = inner
        self._gzip = zlib.compressobj(level, wbits=_GZIP_WBITS)

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        """Add items."""
        compressed = self._gzip.compress(self._inner.write(items, last))
        return compressed + self._gzip.flush() if last else compressed


class TarWriter:
    """A `Writer` of tar archives. Members are in GNU format, in which a name may be any bytes."""

    def __init__(self, commit: bytes) -> None:
        self._unsent_start = _global_header(commit) if commit else b""
        self._size_bytes = len(self._unsent_start)

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        """Add items. The member before each header is padded to a whole tar block."""
        pieces = [self._unsent_start]
        self._unsent_start = b""
        for item in items:
            piece = item if isinstance(item, bytes) else self._padding() + self._header(item)
            pieces.append(piece)
            self._size_bytes += len(piece)
        if last:
            pieces.append(self._padding() + bytes(tarfile.RECORDSIZE))  # Blocks of zeros end a tar.
        return b"".join(pieces)

    def _padding(self) -> bytes:
        return bytes(-self._size_bytes % tarfile.BLOCKSIZE)

    def _header(self, member: Member) -> bytes:
        mode = _MODES.get(member.mode, _DIRECTORY_MODE)
        info = tarfile.TarInfo(_text(member.path))
        info.mode = _TAR_PERMISSIONS.get(member.mode, _TAR_DIRECTORY_PERMISSIONS)
        info.uname = info.gname = _TAR_OWNER
        info.mtime = member.modified_seconds
        info.linkname = _text(member.target)
        if stat.S_ISREG(mode):
            info.size = member.size_bytes
        elif stat.S_ISDIR(mode):
            info.type = tarfile.DIRTYPE
        else:
            info.type = tarfile.SYMTYPE
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _global_header(commit: bytes) -> bytes:
    """The pax header that names the commit, for `git get-tar-commit-id`. It lacks its padding."""
    field = b" comment=%s\n" % commit.hex().encode()
    record = b"%d%s" % (len(field) + 2, field)  # The length counts its own two digits.
    info = tarfile.TarInfo("pax_global_header")  # Tools that do not know pax pass over it by this name.
    info.type = tarfile.XGLTYPE
    info.size = len(record)
    return info.tobuf(tarfile.USTAR_FORMAT) + record


class _ZipInfo(zipfile.ZipInfo):
    """A zip member whose name may be any bytes, as in Git. `zipfile` refuses one that is not text."""

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        name = self.filename.encode(errors="surrogateescape")
        is_utf8 = name.decode(errors="replace") == self.filename
        return name, self.flag_bits | (_UTF8_FLAG if is_utf8 else 0)


class _ZipFile(zipfile.ZipFile):
    """A zip file that can be abandoned halfway."""

    def __del__(self) -> None:
        """Do nothing, where `ZipFile` would try to finish the archive."""


class _Pipe(io.RawIOBase):
    """Collects what `zipfile` writes. It cannot seek, so `zipfile` never goes back to amend a header."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pieces.append(bytes(data))
        return len(data)


class ZipWriter:
    """A `Writer` of zip archives."""

    def __init__(self, commit: bytes, level: int | None) -> None:
        self._level = level
        self._pipe = _Pipe()
        self._zip = _ZipFile(self._pipe, "w")
        self._zip.comment = commit.hex().encode()
        self._member_file: IO[bytes] = io.BytesIO()

    def write(self, items: Iterable[Member | bytes], last: bool) -> bytes:
        """Add items. A zip stores a symlink's target as its content."""
        for item in items:
            if isinstance(item, Member):
                self._begin(item)
                self._member_file.write(item.target)
            else:
                self._member_file.write(item)
        if last:
            self._member_file.close()
            self._zip.close()
        ready = b"".join(self._pipe.pieces)
        self._pipe.pieces = []
        return ready

    def _begin(self, member: Member) -> None:
        """End the current member, and start this one."""
        mode = _MODES.get(member.mode, _DIRECTORY_MODE)
        name = _text(member.path)
        if stat.S_ISDIR(mode):
            name += "/"
        seconds = min(max(member.modified_seconds, _ZIP_SECONDS[0]), _ZIP_SECONDS[-1])
        info = _ZipInfo(name, date_time=time.gmtime(seconds)[:6])
        info.external_attr = mode << _ZIP_MODE_SHIFT
        if member.modified_seconds in _UTC_SECONDS:  # Without this field, unzip takes the time for local.
            info.extra = _UTC_FIELD.pack(
                _UTC_FIELD_ID, _UTC_FIELD.size - 4, _ONLY_MODIFIED_TIME, member.modified_seconds
            )
        if stat.S_ISREG(mode):
            info.file_size = member.size_bytes
            info.compress_type = zipfile.ZIP_STORED if self._level == 0 else zipfile.ZIP_DEFLATED
            info._compresslevel = self._level  # type: ignore[attr-defined]  # It is public from Python 3.13.
        self._member_file.close()
        self._member_file = self._zip.open(info, "w")


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
