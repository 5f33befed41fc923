"""Refuse a change that would damage a file without its author's knowing. Pure.

A model sees files through JSON text and in pages, and what it writes back is what it saw. That loses the rest
of a file that was cut, bytes that are not UTF-8, and often carriage returns. So a file that exists may be
written whole only with the id of its blob, which `read_file` gives only with all of the content. The id also
shows that no one has changed the file since. And text may go only where it keeps the file's form.
"""

from typing import NamedTuple

from ravenna.errors import FailedPrecondition, show
from ravenna.git.lfs import parse_pointer
from ravenna.proto.contents_pb2 import File

_ON_PURPOSE = "to discard its content on purpose, put a delete of the path before the write"


class StoredFile(NamedTuple):
    """What matters about a file that a change is to touch."""

    path: str
    blob: str
    is_text: bool
    has_nul: bool
    has_only_crlf: bool
    has_crlf: bool
    lfs_pointer: bytes  # its content if it is one, or else empty

    @classmethod
    def of(cls, file: File) -> "StoredFile":
        """Sum up a file. One that is too large to come with its content counts as plain text."""
        content = file.content
        has_crlf = b"\r\n" in content
        return cls(
            path=show(file.path.encode()),
            blob=file.oid,
            is_text=is_text(content),
            has_nul=b"\0" in content,
            has_only_crlf=has_crlf and not _has_bare_lf(content),
            has_crlf=has_crlf,
            lfs_pointer=content if parse_pointer(content) else b"",
        )


def is_text(content: bytes) -> bool:
    """Whether content is UTF-8 with no NUL, and so comes through a model as it is."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in content


def check_was_read(file: StoredFile, blob: str) -> None:
    """Raise unless `blob` shows that the writer has read all of the file as it is now."""
    if not blob:
        raise FailedPrecondition(
            f"'{file.path}' exists; to write it whole, give the `blob` that read_file gives with the whole "
            f"file; to change a part of it, use replace or patch; {_ON_PURPOSE}"
        )
    if blob != file.blob:
        raise FailedPrecondition(
            f"'{file.path}' is not the `blob` that you read; read it again, and make your change to that"
        )


def check_written_text(file: StoredFile, text: str) -> None:
    """Raise unless text can stand for the whole of this file."""
    content = text.encode()
    if not file.is_text:
        raise FailedPrecondition(
            f"'{file.path}' is not UTF-8 text, and text would change its bytes; read it with as_base64 and "
            f"write `base64`; {_ON_PURPOSE}"
        )
    if file.lfs_pointer and content != file.lfs_pointer:
        raise _is_lfs_pointer(file)
    has_lost_crlf = file.has_only_crlf or (file.has_crlf and b"\r\n" not in content)
    if has_lost_crlf and _has_bare_lf(content):
        raise _has_crlf(file)


def check_replacement(file: StoredFile, old: str, new: str) -> None:
    """Raise unless new text can go in the place of a part of this file."""
    if file.lfs_pointer:
        raise _is_lfs_pointer(file)
    if file.has_nul:
        raise FailedPrecondition(
            f"'{file.path}' is binary or UTF-16, and text put into it would damage it; read it with "
            "as_base64 and write `base64`"
        )
    if not file.is_text and not new.isascii():
        raise FailedPrecondition(
            f"'{file.path}' is not UTF-8, and the new text would mix two encodings; keep to ASCII, or read "
            "the file with as_base64 and write `base64`"
        )
    # A newline at the very start of both follows a carriage return that stays.
    if old.startswith("\n"):
        old = old[1:]
        new = new.removeprefix("\n")
    if file.has_only_crlf and (_has_bare_lf(old.encode()) or _has_bare_lf(new.encode())):
        raise _has_crlf(file)


def _has_bare_lf(content: bytes) -> bool:
    return content.count(b"\n") > content.count(b"\r\n")


def _has_crlf(file: StoredFile) -> FailedPrecondition:
    return FailedPrecondition(
        f"the lines of '{file.path}' end with \\r\\n, and yours with \\n alone; end them with \\r\\n, or to "
        "convert the file, write it as `base64`"
    )


def _is_lfs_pointer(file: StoredFile) -> FailedPrecondition:
    return FailedPrecondition(
        f"'{file.path}' is in Git LFS, and you have read only its pointer; to give it new content, write "
        "that as `base64`"
    )
