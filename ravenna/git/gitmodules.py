"""Refuse a .gitmodules file that attacks whoever clones with --recurse-submodules.

The file has the syntax of git-config(1):

    [submodule "NAME"]
        path = VALUE
        url = VALUE
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from ravenna.errors import InvalidArgument, show

# Git acts on what it has read before a syntax error, so this skips what it cannot read where a
# library's parser would give up.
_TOKEN = re.compile(
    rb"""\[(?P<section>[\w.-]+)(?:[ \t\r]+"(?P<name>(?:[^"\\\n]|\\.)*+)")?\]
       | (?P<key>[a-z][a-z0-9-]*+)(?:[ \t]*+=(?P<value>(?:"(?:[^"\\\n]|\\.)*+"|[^"\\\n#;]|\\.)*+))?
       | [#;][^\n]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ESCAPE = re.compile(rb'\\(.)|"', re.DOTALL)  # in a value: an escaped character, or a quote
_BLANKS = b" \t\r"
# What `_ESCAPE` stands for, by its group. An escaped newline joins two lines, and a quote is dropped.
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"\n": b"", None: b""}
# A relative URL whose `..` would eat into the host of the superproject's URL.
_RELATIVE_PAST_HOST = re.compile(rb"(?:\.[/\\])*+\.\.[/\\](?:\.\.?[/\\])*+[:/]")
# The start of a URL that git hands to curl: `https://...`, or `https::URL`.
_FOR_CURL = re.compile(rb"(?:https?|ftps?)(?:::|(?=://))")
# What git's `url_normalize` takes, but for escapes, the port's range and `..`, which are tested apart.
_URL = re.compile(
    rb"""[a-z][a-z0-9+.-]*+://
         (?:[^/?\#@]*+@)?+
         (?P<authority>[][a-z0-9._-][][a-z0-9._:-]*+)
         (?P<path>/[^?\#]*+)?
         (?:[?\#].*)?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_BAD_ESCAPE = re.compile(rb"%(?![0-9a-fA-F]{2})")
_PORT = re.compile(rb"(?:0*+[1-9][0-9]{0,4})?")
_PORT_MAX = 65535


def check(oid: bytes, data: bytes) -> None:
    """Raise `InvalidArgument` if a submodule has an unsafe name, URL, path or update command."""
    checked_name = None
    for name, key, value in _settings(data):
        # The settings of one section share one name object, so a long name is searched only once.
        if name is not checked_name and _is_unsafe_name(name):
            raise _refusal(oid, f"the submodule name '{show(name)}' is unsafe")
        checked_name = name
        if _is_unsafe_setting(key, value):
            raise _refusal(oid, f"the submodule {key.decode()} '{show(value)}' is unsafe")


def _is_unsafe_name(name: bytes) -> bool:
    """Whether the submodule's repository, .git/modules/NAME, would not lie inside that directory."""
    return not name or b".." in re.split(rb"[/\\]", name)


def _is_unsafe_setting(key: bytes, value: bytes) -> bool:
    if key in (b"url", b"path") and value.startswith(b"-"):  # It would be read as an option.
        return True
    if key == b"update" and value.startswith(b"!"):  # It would be run as a shell command.
        return True
    return key == b"url" and _is_unsafe_url(value)


def _refusal(oid: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad .gitmodules (blob {oid.hex()}): {problem}")


def _is_unsafe_url(url: bytes) -> bool:
    # A newline would add a line of the attacker's to what git tells a credential helper.
    if b"\n" in unquote_to_bytes(url) or _RELATIVE_PAST_HOST.match(url):
        return True
    prefix = _FOR_CURL.match(url)
    if not prefix:
        return False
    # With `https::URL`, that transport is given the URL after the colons.
    return not _is_well_formed(url[prefix.end() :] if prefix[0].endswith(b"::") else url)


def _is_well_formed(url: bytes) -> bool:
    """Whether git can normalize a URL.

    Git and curl may read any other in different ways, and so send a password to the wrong host.
    """
    match = _URL.fullmatch(url)
    if not match or _BAD_ESCAPE.search(url):
        return False
    return _has_valid_port(match["authority"]) and not _climbs_above_root(match["path"] or b"")


def _has_valid_port(authority: bytes) -> bool:
    """Whether the port is in range, if there is one."""
    after_ipv6_address = authority.rpartition(b"]")[2]
    _, has_port, port = after_ipv6_address.rpartition(b":")
    if not has_port:
        return True
    if not _PORT.fullmatch(port):
        return False
    return int(port.lstrip(b"0") or 0) <= _PORT_MAX  # `int` refuses thousands of digits, even zeros.


def _climbs_above_root(path: bytes) -> bool:
    depth = 0
    for segment in map(unquote_to_bytes, path.split(b"/")[1:]):
        if segment == b"..":
            depth -= 1
        elif segment != b".":
            depth += 1
        if depth < 0:
            return True
    return False


def _settings(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each setting of a submodule, as the submodule's name, the key and the value."""
    name = None
    forced_key = None
    for token in _TOKEN.finditer(data.replace(b"\r\n", b"\n")):
        if token["section"]:
            name, forced_key = _parse_section(token)
        elif token["key"] and name is not None:
            key = token["key"].lower() if forced_key is None else forced_key
            yield name, key, _parse_value(token["value"] or b"")


def _parse_section(token: re.Match[bytes]) -> tuple[bytes | None, bytes | None]:
    """The submodule that a section header names, if any, and the key that it forces on its settings, if any.

    Git joins section, name and key with dots, and a NUL ends that whole string. So if the header holds a NUL,
    what precedes it gives the key too.
    """
    section = token["section"].lower()
    if token["name"] is not None:
        section += b"." + re.sub(rb"\\(.)", rb"\1", token["name"])
    section, has_nul, _ = section.partition(b"\0")
    forced_key = None
    if has_nul:
        section, _, forced_key = section.rpartition(b".")
    name = section.removeprefix(b"submodule.") if section.startswith(b"submodule.") else None
    return name, forced_key


def _parse_value(written: bytes) -> bytes:
    """A value with its quotes and escapes undone, up to any NUL."""
    trimmed = written.rstrip(_BLANKS)  # This comes first, since blanks before a closing quote count.
    value = _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), trimmed)
    return value.lstrip(_BLANKS).partition(b"\0")[0]
