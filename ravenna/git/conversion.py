"""Convert a file between the form that Git stores and the form in a work tree, as its attributes say. Pure.

It does what git does on Linux with default settings. On the way in, a file is decoded from its
`working-tree-encoding`, loses its CRs (`text`, `eol`), and has its `$Id$` emptied (`ident`). A checkout does
the reverse. The one filter that is known is that of Git LFS, which callers handle, since it needs a store.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from ravenna.errors import show
from ravenna.git import lfs
from ravenna.git.attributes import Attributes, Value
from ravenna.git.encodings import UTF_8, find_encoding

CONVERSION_ATTRIBUTES = frozenset({b"text", b"crlf", b"eol", b"working-tree-encoding", b"ident", b"filter"})

_AUTO = b"auto"
_TEXT_VALUES = (True, False, _AUTO, b"input")
_CONTROL_BYTES = bytes([*range(32), 127]).translate(None, b"\b\t\n\f\r\x1b")
_PRINTABLE_PER_CONTROL_BYTE = 128  # With fewer, git takes a file for binary.
_END_OF_FILE = b"\x1a"  # DOS ended text files with this.
_EXPANDED_ID = re.compile(rb"\$Id:[^$\n]*+\$")
# An id with a space inside it is from another version control system, and is left alone.
_EXPANDABLE_ID = re.compile(rb"\$Id(?::[^$\n]?+[^$\n ]*+ ?)?\$")


class BadText(ValueError):
    """A file does not fit its `working-tree-encoding`. The message follows the file's path."""


class Conversion(NamedTuple):
    """What the attributes of one path do to its content. The default does nothing."""

    is_text: bool = False  # whether line ends are converted
    detects_text: bool = False  # `text=auto`: they are converted only if the content looks like text
    uses_crlf: bool = False  # in the work tree
    encoding_name: bytes = b""  # of the work tree; empty for UTF-8
    has_ident: bool = False
    is_lfs: bool = False

    @classmethod
    def of(cls, attributes: Attributes) -> "Conversion":
        """Work out the conversion from a path's `CONVERSION_ATTRIBUTES`."""
        text = attributes.get(b"text")
        if text not in _TEXT_VALUES:
            text = attributes.get(b"crlf")  # its older name
        eol = attributes.get(b"eol")
        is_text = text is not False and (text in _TEXT_VALUES or eol in (b"lf", b"crlf"))
        return cls(
            is_text=is_text,
            detects_text=text == _AUTO,
            uses_crlf=is_text and eol == b"crlf",
            encoding_name=_unless_utf_8(attributes.get(b"working-tree-encoding")),
            has_ident=attributes.get(b"ident") is True,
            is_lfs=lfs.is_tracked(attributes),
        )

    @property
    def changes_checkout(self) -> bool:
        """Whether `to_work_tree` can change any content."""
        return self.uses_crlf or self.has_ident or bool(self.encoding_name)

    @property
    def only_if_text(self) -> bool:
        """Whether `to_work_tree` leaves alone any content that has a NUL."""
        return self.detects_text and not self.has_ident and not self.encoding_name

    def to_work_tree(self, content: bytes, blob_oid: bytes) -> bytes:
        """What a checkout of this blob gives."""
        if self.has_ident:
            content = _EXPANDABLE_ID.sub(b"$Id: %s $" % blob_oid.hex().encode(), content)
        if self.uses_crlf and not (self.detects_text and (b"\r" in content or _looks_binary(content))):
            content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        encoding = find_encoding(self.encoding_name) if self.encoding_name else None
        if encoding and content:
            with suppress(UnicodeError):  # Git complains, and writes the file as it is.
                content = encoding.encode(content.decode())
        return content

    def to_stored(self, content: bytes, keeps_crlf: bool = False) -> bytes:
        """What `git add` stores for this content. Raises `BadText`.

        `keeps_crlf` is `has_crlf` of the version that it replaces, whose line ends `text=auto` respects.
        """
        if self.encoding_name and content:
            content = self._to_utf_8(content)
        if self.is_text and not (self.detects_text and (keeps_crlf or _looks_binary(content))):
            content = content.replace(b"\r\n", b"\n")
        if self.has_ident:
            content = _EXPANDED_ID.sub(b"$Id$", content)
        return content

    def unmistakable(self, stored: bytes) -> bytes:
        """Return content that is in the stored form so that `to_stored` will not decode it a second time."""
        if not self.encoding_name or (b"\0" not in stored and b"\x1b" not in stored):
            return stored
        return Conversion(encoding_name=self.encoding_name).to_work_tree(stored, blob_oid=b"")

    def _to_utf_8(self, content: bytes) -> bytes:
        """Decode a file from the work tree's encoding, unless it is in the stored form already.

        The API reads files as they are stored, so UTF-8 is what comes back from a caller that edits one.
        To decode that again would garble it.
        """
        name = show(self.encoding_name)
        encoding = find_encoding(self.encoding_name)
        if not encoding:
            raise BadText(f"has the working-tree-encoding '{name}', which is not known")
        try:
            if _is_stored_form(content):  # It may have signs that a checkout turns into others.
                content = encoding.encode(content.decode())
            return encoding.decode(content).encode()
        except UnicodeError as error:
            raise BadText(f"does not fit its working-tree-encoding, {name}: {error}") from None


def has_crlf(content: bytes) -> bool:
    """Whether content is text with some line ends of CR and LF."""
    return b"\r\n" in content and not _looks_binary(content)


def _unless_utf_8(encoding_name: Value | None) -> bytes:
    if not isinstance(encoding_name, bytes) or find_encoding(encoding_name) == UTF_8:
        return b""
    return encoding_name


def _is_stored_form(content: bytes) -> bool:
    """Whether content is UTF-8 text."""
    # UTF-16 is full of NULs, and ISO 2022 of escapes, and either may be valid UTF-8 too.
    return b"\0" not in content and b"\x1b" not in content and is_utf_8(content)


def is_utf_8(content: bytes) -> bool:
    """Whether content is valid UTF-8."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _looks_binary(content: bytes) -> bool:
    """Git's guess: it has a NUL, a CR with no LF, or too many control characters."""
    carriage_returns = content.count(b"\r")
    if b"\0" in content or carriage_returns != content.count(b"\r\n"):
        return True
    without_controls = len(content.translate(None, _CONTROL_BYTES))
    controls = len(content) - without_controls - content.endswith(_END_OF_FILE)
    printable = without_controls - carriage_returns - content.count(b"\n")
    return printable // _PRINTABLE_PER_CONTROL_BYTE < controls
