"""Refuse a .gitmodules file that attacks whoever clones with --recurse-submodules."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from ravenna.errors import InvalidArgument, show

BYTES_MAX = 1024**2

# Git acts on what it has read before a syntax error, so this skips what it cannot read where a
# library's parser would give up.
_TOKEN = re.compile(
    rb"""\[(?P<section>[\w.-]+)(?:[ \t\r]+"(?P<name>(?:[^"\\\n]|\\.)*+)")?\]
       | (?P<key>[a-z][a-z0-9-]*+)(?:[ \t]*+=(?P<value>(?:"(?:[^"\\\n]|\\.)*+"|[^"\\\n#;]|\\.)*+))?
       | [#;][^\n]*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ESCAPE = re.compile(rb'\\(.)|"', re.DOTALL)
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"\n": b"", None: b""}
_RELATIVE_PAST_HOST = re.compile(rb"(?:\.[/\\])*+\.\.[/\\](?:\.\.?[/\\])*+[:/]")
_NO_HOST = re.compile(rb"(?:https?|ftps?)(?:::(?![^:/]+://[^/])|://(?:[^/@]*@)?(?:/|\Z))")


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


def too_large(oid: bytes) -> InvalidArgument:
    return _refusal(oid, "it is over 1 MiB")


def _refusal(oid: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument(f"bad .gitmodules (blob {oid.hex()}): {problem}")


def _unsafe_url(url: bytes) -> bool:
    return b"\n" in unquote_to_bytes(url) or bool(_RELATIVE_PAST_HOST.match(url) or _NO_HOST.match(url))


def _settings(data: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each submodule's name, with each of its keys and values."""
    name = None
    for token in _TOKEN.finditer(data.replace(b"\r\n", b"\n")):
        if token["section"]:
            section = token["section"].lower()
            if token["name"] is not None:
                section += b"." + re.sub(rb"\\(.)", rb"\1", token["name"])
            name = section.removeprefix(b"submodule.") if section.startswith(b"submodule.") else None
        elif token["key"] and name is not None:
            value = _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), token["value"] or b"")
            yield name, token["key"].lower(), value.strip(b" \t\r")
