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
_ALIASES = aliases | {
    "big_5": "big5",
    "koi8r": "koi8_r",
    "koi8u": "koi8_u",
    "latin_9": "iso8859_15",
    "ms_ansi": "cp1252",
    "sjis_win": "cp932",
    "windows_31j": "cp932",
    "windows_874": "cp874",
    "windows_936": "gbk",
}
# Iconv reads these two bytes of Shift JIS as the standard has them, and Python as ASCII. Both write either.
_SHIFT_JIS_SIGNS = str.maketrans("\\~", "\N{YEN SIGN}\N{OVERLINE}")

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
    checks_marks: bool = True  # Git does that only under the names that start with UTF.

    def decode(self, data: bytes) -> str:
        """Read text that is in this encoding."""
        if self.mark:
            return data.decode("utf_16")  # It follows whichever mark there is.
        if self.codec in _REQUIRED_MARKS and not data.startswith(_REQUIRED_MARKS[self.codec]):
            raise UnicodeError("it has no byte order mark")
        if self.checks_marks and data.startswith(_FORBIDDEN_MARKS.get(self.codec, ())):
            raise UnicodeError("it has a byte order mark")
        text = data.decode(self.codec)
        return text.translate(_SHIFT_JIS_SIGNS) if self.codec == "shift_jis" else text

    def encode(self, text: str) -> bytes:
        """Write text in this encoding."""
        return self.mark + text.encode(self.codec)


UTF_8 = Encoding("utf_8")
_WITHOUT_OWN_CODEC = {
    "utf_16le_bom": Encoding("utf_16_le", BOM_UTF16_LE),
    "ucs_2": Encoding("utf_16_le", checks_marks=False),
    "ucs_2le": Encoding("utf_16_le", checks_marks=False),
    "ucs_2be": Encoding("utf_16_be", checks_marks=False),
}


def find_encoding(name: bytes) -> Encoding | None:
    """The encoding of this name, or None if it is not known."""
    normal = encodings.normalize_encoding(name.decode("latin-1").lower())
    for prefix in ("utf16", "utf32"):  # Git takes these with and without a dash.
        normal = normal.replace(prefix, f"utf_{prefix[3:]}")
    codec = _ALIASES.get(normal, normal)
    return Encoding(codec) if codec in _CODECS else _WITHOUT_OWN_CODEC.get(normal)
