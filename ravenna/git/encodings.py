"""The text encodings that a commit's header or a `working-tree-encoding` can name. Pure.

Git takes the names of iconv. Python knows nearly all of them, and its codecs do the work.
"""

import encodings
import pkgutil
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from encodings.aliases import aliases
from typing import NamedTuple

# Python's codecs that are no character sets. Some of them would run escapes, or take quadratic time.
_NOT_CHARACTER_SETS = {
    "aliases",
    "charmap",
    "idna",
    "mbcs",
    "oem",
    "punycode",
    "raw_unicode_escape",
    "rot_13",
    "undefined",
    "unicode_escape",
    "utf_8_sig",
}
# Names are looked up here first, since Python remembers for ever each name that it is asked for.
_CODECS = {
    module.name
    for module in pkgutil.iter_modules(encodings.__path__)
    if module.name not in _NOT_CHARACTER_SETS and not module.name.endswith("_codec")
}
_ALIASES = aliases | {"windows_874": "cp874", "windows_31j": "cp932", "ucs_2le": "utf_16_le"}

_UTF_16_MARKS = (BOM_UTF16_LE, BOM_UTF16_BE)
_UTF_32_MARKS = (BOM_UTF32_LE, BOM_UTF32_BE)
# Git reads no file in these encodings without a byte order mark, and none in those with one.
_REQUIRED_MARKS = {"utf_16": _UTF_16_MARKS, "utf_32": _UTF_32_MARKS}
_FORBIDDEN_MARKS = {
    "utf_16_le": _UTF_16_MARKS,
    "utf_16_be": _UTF_16_MARKS,
    "utf_32_le": _UTF_32_MARKS,
    "utf_32_be": _UTF_32_MARKS,
}


class Encoding(NamedTuple):
    """A character set. Both methods raise `UnicodeError`."""

    codec: str  # Python's name for it
    mark: bytes = b""  # a byte order mark that is written, where the codec itself writes none

    def decode(self, data: bytes) -> str:
        """Read text that is in this encoding."""
        if self.mark:
            return data.decode("utf_16")  # It follows whichever mark there is.
        if self.codec in _REQUIRED_MARKS and not data.startswith(_REQUIRED_MARKS[self.codec]):
            raise UnicodeError("it has no byte order mark")
        if data.startswith(_FORBIDDEN_MARKS.get(self.codec, ())):
            raise UnicodeError("it has a byte order mark")
        return data.decode(self.codec)

    def encode(self, text: str) -> bytes:
        """Write text in this encoding."""
        return self.mark + text.encode(self.codec)


UTF_8 = Encoding("utf_8")
_GITS_OWN = {"utf_16le_bom": Encoding("utf_16_le", BOM_UTF16_LE)}


def find_encoding(name: bytes) -> Encoding | None:
    """The encoding of this name, or None if it is not known."""
    normal = encodings.normalize_encoding(name.decode("latin-1").lower())
    for prefix in ("utf16", "utf32"):  # Git takes these with and without a dash.
        normal = normal.replace(prefix, f"utf_{prefix[3:]}")
    codec = _ALIASES.get(normal, normal)
    return Encoding(codec) if codec in _CODECS else _GITS_OWN.get(normal)
