"""Which names in a tree some file system would take for `.git`, or for a file that git itself reads.

For path rules, it also tells which names some file system would take for each other.

macOS ignores case and some code points. Windows ignores case and trailing dots and spaces, reads what
follows a colon as a stream, splits at backslashes, and knows each long name by short ones too.
"""

import re
import unicodedata

GIT_DIRECTORY = b".git"

# Flags for the files whose content is checked. The compiled checker uses the same numbers.
GITMODULES = 1
GITATTRIBUTES = 2

# The UTF-8 of the invisible code points U+200C to U+200F, U+202A to U+202E, U+206A to U+206F and U+FEFF.
_MACOS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_NONCHARACTERS = re.compile("[\ufffe\uffff]")
_SHORT_NAME_BYTES = 8  # of a Windows "8.3" name, such as GITMOD~1
# These three are for folded names.
_SHORT_NAME = re.compile(r"(?P<start>[^.]{1,6})~[0-9]{1,6}(?:\.(?P<extension>[^.]{1,3}))?")
_NEEDS_NO_SHORT_NAME = re.compile(r"[a-z0-9_-]{1,8}(?:\.[a-z0-9_-]{1,3})?")
_HASHED_START = re.compile(r"(.{1,2})[0-9a-f]{4}")


def _windows_spellings(name: bytes, short_names: bytes) -> re.Pattern[bytes]:
    """The pattern of all that Windows takes for `name` with a dot before it, or for a short name of it."""
    return re.compile(rb"(?:\A|\\)(?:\.%s|%s)[. ]*(?:\Z|[:\\])" % (name, short_names), re.IGNORECASE)


def _short_names(name: bytes, hashed: bytes) -> bytes:
    """The pattern of the short names that Windows may give to a long one.

    It first tries six letters of the name with ~1 to ~4. Then it goes on with `hashed`, a hash of the name,
    of which it keeps less as the number grows longer.
    """
    patterns = [name[:6] + b"~[1-4]"]
    for kept in range(len(hashed) + 1):
        more_digits = _SHORT_NAME_BYTES - kept - len(b"~1")
        patterns.append(hashed[:kept] + b"~[1-9][0-9]{%d}" % more_digits)
    return b"|".join(patterns)


_ON_WINDOWS = {
    ".git": _windows_spellings(b"git", b"git~1"),
    ".gitmodules": _windows_spellings(b"gitmodules", _short_names(b"gitmodules", b"gi7eba")),
    ".gitattributes": _windows_spellings(b"gitattributes", _short_names(b"gitattributes", b"gi7d29")),
}


def is_unsafe_name(name: bytes) -> bool:
    """Whether checking out an entry of this name could write outside its directory, or into `.git`."""
    return name in (b"", b".", b"..") or b"/" in name or _is_taken_for(".git", name)


def checked_as(name: bytes) -> int:
    """The flags (`GITMODULES`, `GITATTRIBUTES`) of the files that a name may be taken for. Mostly zero."""
    flags = 0
    if _is_taken_for(".gitmodules", name):
        flags |= GITMODULES
    if _is_taken_for(".gitattributes", name):
        flags |= GITATTRIBUTES
    return flags


def _is_taken_for(reserved: str, name: bytes) -> bool:
    """Whether Windows or macOS would open the file `reserved` when it is given `name`."""
    visible = _MACOS_IGNORED.sub(b"", name)
    if _ON_WINDOWS[reserved].search(visible):
        return True
    return visible[:1] == b"." and _as_far_as_git_decodes(name).lower() == reserved.encode()


def _as_far_as_git_decodes(name: bytes) -> bytes:
    """A name as git's test for macOS sees it: up to its first invalid UTF-8, less what macOS ignores."""
    try:
        text = name.decode()
    except UnicodeDecodeError as error:
        text = name[: error.start].decode()
    return _MACOS_IGNORED.sub(b"", _NONCHARACTERS.split(text, maxsplit=1)[0].encode())


def folded_names(name: bytes) -> tuple[str, ...]:
    """Reduce a name to a form that is the same for all its spellings on macOS and Windows.

    That is mostly one name. Backslashes make it several, of which some may be `..`.
    """
    text = _MACOS_IGNORED.sub(b"", name).decode(errors="surrogateescape")
    # Windows compares in upper case, which joins a few letters that `casefold` keeps apart.
    text = unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).upper().casefold())
    parts = [part.partition(":")[0].rstrip(" ") for part in text.split("\\")]
    names = [part if part == ".." else part.rstrip(". ") for part in parts]
    return tuple(filter(None, names))


def may_open(name: str, other: str) -> bool:
    """Whether a folded name is another, or could be the short name that Windows gives to it."""
    if name == other:
        return True
    short = _SHORT_NAME.fullmatch(name) if "~" in name else None
    if not short or _NEEDS_NO_SHORT_NAME.fullmatch(other):
        return False
    stem, dot, extension = re.sub(r"[+,;=\[\]]", "_", other).replace(" ", "").lstrip(".").rpartition(".")
    if not dot:
        stem, extension = extension, ""
    stem = stem.replace(".", "")
    hashed = _HASHED_START.fullmatch(short["start"])
    starts_alike = stem.startswith(short["start"]) or bool(hashed and stem.startswith(hashed[1]))
    return starts_alike and extension[:3] == (short["extension"] or "")
