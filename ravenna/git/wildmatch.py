"""Translate Git's wildcard patterns, as gitignore(5) describes them, into regular expressions. Pure.

Libraries that do this differ from git in corners, and their expressions can take exponential time. Here the
text between two stars is matched at its first place, in an atomic group. A later place could never do better,
so nothing is tried twice.
"""

import re
import string
from itertools import groupby

_TOKEN = re.compile(
    rb"""(?P<stars>\*+)
       | \[ (?P<negated>[!^]?+)
            (?P<members> (?> \[:[^]]*:\] | \\. | [^\\] ) (?: \[:[^]]*:\] | \\. | [^]\\] )*+ )
         \]
       | (?P<any>\?)
       | \\(?P<escaped>.)
       | (?P<plain>[^[\\])
       | .  # An unclosed bracket, or a backslash at the end.
    """,
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(
    rb"\[:(?P<name>[^]]*):\] | \\?+(?P<first>.) (?:-\\?+(?P<last>.))?",
    re.VERBOSE | re.DOTALL,
)
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": _GRAPHIC + " ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_SPECIAL = re.compile(rb"[*?\[\\]")
_NOTHING = rb"(?!)"  # It matches nothing, as a malformed pattern does in git.
# A pattern is first made into a list of expressions for single bytes, and of these.
_STAR = b"*"
_DOUBLE_STAR = b"**"
_SLASH = b"/"


def is_literal(pattern: bytes) -> bool:
    """Whether a pattern matches only itself."""
    return not _SPECIAL.search(pattern)


def escape(text: bytes) -> bytes:
    """The pattern that matches only this text."""
    return _SPECIAL.sub(rb"\\\g<0>", text)


def compile_pattern(
    pattern: bytes, star_matches_slash: bool = False, ignore_case: bool = False
) -> re.Pattern[bytes]:
    """Make the expression whose `fullmatch` says whether a path matches a pattern.

    By default no wildcard matches a slash, except that `**` between slashes stands for any directories.
    """
    any_byte = b"." if star_matches_slash else b"[^/]"
    parts = []
    for token in _TOKEN.finditer(pattern):
        parts.append(_translate(token, any_byte))
        if parts[-1] == _NOTHING:  # To go on would search for the end of each later bracket too.
            return re.compile(_NOTHING)
    expression = _join_name(parts, any_byte) if star_matches_slash else _join_path(parts, any_byte)
    return re.compile(expression, re.DOTALL | (re.IGNORECASE if ignore_case else 0))


def _translate(token: re.Match[bytes], any_byte: bytes) -> bytes:
    if token["stars"]:
        return token["stars"][:2]
    if token["any"]:
        return any_byte
    if token["members"]:
        return _translate_set(token["members"], bool(token["negated"]), any_byte)
    literal = token["escaped"] or token["plain"]
    return re.escape(literal) if literal else _NOTHING


def _translate_set(members: bytes, negated: bool, any_byte: bytes) -> bytes:
    """The expression for `[MEMBERS]`."""
    values: set[int] = set()
    for member in _MEMBER.finditer(members):
        if member["first"]:
            first = member["first"][0]
            last = (member["last"] or member["first"])[0]
            values.update([first], range(first, last + 1))
        elif member["name"] in _CLASSES:
            values.update(_CLASSES[member["name"]].encode())
        else:
            return _NOTHING
    listed = b"".join(b"\\x%02x" % value for value in sorted(values))
    return b"(?=[%s%s])%s" % (b"^" if negated else b"", listed, any_byte)


def _join_name(parts: list[bytes], any_byte: bytes) -> bytes:
    """Join the parts of one name, or of a pattern in which slashes are not special."""
    runs = [b""]  # what stands between the stars
    for part in parts:
        if part in (_STAR, _DOUBLE_STAR):
            runs.append(b"")
        else:
            runs[-1] += part
    return _with_gaps(runs, gap=any_byte)


def _join_path(parts: list[bytes], any_byte: bytes) -> bytes:
    """Join the parts of a pattern in which `**` stands for whole directories."""
    names: list[list[bytes]] = [[]]
    for part in parts:
        if part == _SLASH:
            names.append([])
        else:
            names[-1].append(part)
    if names[-1] == [_DOUBLE_STAR]:  # At the end, it matches all that is inside.
        names.append([_STAR])

    runs = [b""]  # what stands between the double stars
    for is_gap, group in groupby(names, [_DOUBLE_STAR].__eq__):
        if is_gap:
            runs.append(b"")
        else:
            runs[-1] = b"".join(_join_name(name, any_byte) + _SLASH for name in group)
    runs[-1] = runs[-1].removesuffix(_SLASH)
    return _with_gaps(runs, gap=b"(?:[^/]*+/)")


def _with_gaps(runs: list[bytes], gap: bytes) -> bytes:
    """An expression for these runs, with any number of `gap` between each two."""
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + b"".join(b"(?>%s*?%s)" % (gap, run) for run in middle) + b"%s*%s" % (gap, last)
