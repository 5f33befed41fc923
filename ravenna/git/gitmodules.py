"""Refuse a .gitmodules file that attacks whoever clones with --recurse-submodules."""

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
_ESCAPE = re.compile(rb'\\(.)|"', re.DOTALL)
_BLANKS = b" \t\r"
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"\n": b"", None: b""}
_RELATIVE_PAST_HOST = re.compile(rb"(?:\.[/\\])*+\.\.[/\\](?:\.\.?[/\\])*+[:/]")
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
    checked = None
    for name, key, value in _settings(data):
        if name is not checked and (not name or b".." in re.split(rb"[/\\]", name)):
            raise _refusal(oid, f"the submodule name '{show(name)}' is unsafe")
        checked = name
        if (
            (key in (b"url", b"path") and value.startswith(b"-"))
            or (key == b"update" and value.startswith(b"!"))
            or (key == b"url" and _unsafe_url(value))
        ):
            raise _refusal(oid, f"the submodule {key.decode()} '{show(value)}' is unsafe")


def _refusal(oid: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad .gitmodules (blob {oid.hex()}): {problem}")


def _unsafe_url(url: bytes) -> bool:
    if b"\n" in unquote_to_bytes(url) or _RELATIVE_PAST_HOST.match(url):
        return True
    prefix = _FOR_CURL.match(url)
    if not prefix:
        return False
    # With `https::URL`, that transport is given the URL after the colons.
    return not _is_well_formed(url[prefix.end() :] if prefix[0].endswith(b"::") else url)


def _is_well_formed(url: bytes) -> bool:
    """Git and curl may read any other in different ways, and so send a password to the wrong host."""
    match = _URL.fullmatch(url)
    if not match or _BAD_ESCAPE.search(url):
        return False
    _, has_port, port = match["authority"].rpartition(b"]")[2].rpartition(b":")
    if has_port and not (_PORT.fullmatch(port) and int(port.lstrip(b"0") or 0) <= _PORT_MAX):
        return False
    depth = 0
    for segment in map(unquote_to_bytes, (match["path"] or b"").split(b"/")[1:]):
        if segment == b"..":
            depth -= 1
        elif segment != b".":
            depth += 1
        if depth < 0:
            return False
    return True


def _settings(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each submodule's name, with each of its keys and values."""
    name = None
    cut_key = None
    for token in _TOKEN.finditer(data.replace(b"\r\n", b"\n")):
        if token["section"]:
            section = token["section"].lower()
            if token["name"] is not None:
                section += b"." + re.sub(rb"\\(.)", rb"\1", token["name"])
            # To git, a NUL ends the whole name of a setting. So what precedes it gives the key too.
            section, has_nul, _ = section.partition(b"\0")
            cut_key = None
            if has_nul:
                section, _, cut_key = section.rpartition(b".")
            name = section.removeprefix(b"submodule.") if section.startswith(b"submodule.") else None
        elif token["key"] and name is not None:
            written = (token["value"] or b"").rstrip(_BLANKS)  # Blanks before a closing quote count.
            value = _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), written)
            key = token["key"].lower() if cut_key is None else cut_key
            yield name, key, value.lstrip(_BLANKS).partition(b"\0")[0]
