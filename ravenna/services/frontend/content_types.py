"""Choose the Content-Type of a stored file. Pure."""

import mimetypes
import re

from werkzeug.utils import get_content_type

_TEXT = "text/plain"
_BINARY = "application/octet-stream"
_CHARSET = "utf-8"
# Python's own table, so that every node responds alike whatever its system has.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".bz2": "application/x-bzip2",
    ".deb": "application/vnd.debian.binary-package",
    ".gz": "application/gzip",
    ".iso": "application/x-iso9660-image",
    ".md": "text/markdown",
    ".rpm": "application/x-rpm",
    ".tgz": "application/gzip",
    ".webp": "image/webp",
    ".woff2": "font/woff2",
    ".xz": "application/x-xz",
    ".zst": "application/zstd",
}
# Browsers show these types of text, and download the others.
_SHOWN_TEXT = {"text/css", "text/html", "text/javascript", "text/plain", "text/xml"}
# These are text, though their names do not say so.
_OTHER_TEXT = re.compile(
    r"application/(x-(c?sh|tcl|(la)?tex|texinfo|troff.*|wais-source)|n-quads|n-triples|trig|yaml)|message/rfc822"
)


def content_type(path: bytes, is_utf8_text: bool, as_plain_text: bool = False) -> bytes:
    """Choose a file's Content-Type by its extension, or else by whether it is known to be text.

    Other encodings than UTF-8 are not guessed. With no charset, a page can still name its own.
    """
    media_type = _type_by_extension(path) or (_TEXT if is_utf8_text else _BINARY)
    if as_plain_text:
        media_type = _TEXT
    return (get_content_type(media_type, _CHARSET) if is_utf8_text else media_type).encode()


def is_text_that_downloads(path: bytes) -> bool:
    """Whether a file's extension stands for text that a browser would download, such as .sh or .csv."""
    media_type = _type_by_extension(path) or _BINARY
    if media_type.startswith("text/"):
        return media_type not in _SHOWN_TEXT
    return _OTHER_TEXT.fullmatch(media_type) is not None


def takes_charset(path: bytes) -> bool:
    """Whether a file's extension stands for a type that can have a charset."""
    media_type = _type_by_extension(path) or _BINARY
    return get_content_type(media_type, _CHARSET) != media_type


def _type_by_extension(path: bytes) -> str | None:
    _, dot, extension = path.decode("latin-1").lower().rpartition(".")
    return _TYPES.get(dot + extension)
