"""Which names in a tree some file system would take for `.git`, or for a file that git itself reads.

macOS ignores case and some code points. Windows ignores case and trailing dots and spaces, reads what
follows a colon as a stream, splits at backslashes, and knows each long name by short ones too.
"""

import re

# Flags for the files whose content is checked. The compiled checker uses the same numbers.
GITMODULES = 1
GITATTRIBUTES = 2

_MACOS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_NONCHARACTERS = re.compile("[\ufffe\uffff]")
_SHORT_NAME_BYTES = 8


def _windows_spellings(name: bytes, short_names: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?:\A|\\)(?:\.%s|%s)[. ]*(?:\Z|[:\\])" % (name, short_names), re.IGNORECASE)


def _short_names(name: bytes, hashed: bytes) -> bytes:
    """A pattern. After four tries Windows goes on with a hash of the name, which longer numbers eat into."""
    patterns = [name[:6] + b"~[1-4]"]
    for kept in range(len(hashed) + 1):
        patterns.append(hashed[:kept] + b"~[1-9][0-9]{%d}" % (_SHORT_NAME_BYTES - kept - 2))
    return b"|".join(patterns)


_ON_WINDOWS = {
    ".git": _windows_spellings(b"git", b"git~1"),
    ".gitmodules": _windows_spellings(b"gitmodules", _short_names(b"gitmodules", b"gi7eba")),
    ".gitattributes": _windows_spellings(b"gitattributes", _short_names(b"gitattributes", b"gi7d29")),
}


def is_unsafe_name(name: bytes) -> bool:
    return name in (b"", b".", b"..") or b"/" in name or _is_taken_for(".git", name)


def checked_as(name: bytes) -> int:
    """The flags of the files that this name may be taken for. Zero for nearly every name."""
    flags = 0
    if _is_taken_for(".gitmodules", name):
        flags |= GITMODULES
    if _is_taken_for(".gitattributes", name):
        flags |= GITATTRIBUTES
    return flags


def _is_taken_for(reserved: str, name: bytes) -> bool:
    visible = _MACOS_IGNORED.sub(b"", name)
    if _ON_WINDOWS[reserved].search(visible):
        return True
    return visible[:1] == b"." and _as_far_as_git_decodes(name).lower() == reserved.encode()


def _as_far_as_git_decodes(name: bytes) -> bytes:
    """In git's test for macOS, a name ends where it stops being valid UTF-8."""
    try:
        text = name.decode()
    except UnicodeDecodeError as error:
        text = name[: error.start].decode()
    return _MACOS_IGNORED.sub(b"", _NONCHARACTERS.split(text, maxsplit=1)[0].encode())
