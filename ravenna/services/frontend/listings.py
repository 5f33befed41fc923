"""A directory's entries as a page, or as JSON. Pure. Links are relative, so any proxy's prefix is kept."""

import json
from collections.abc import Iterable, Iterator
from html import escape
from urllib.parse import quote_from_bytes

from ravenna.errors import show
from ravenna.git.mirror_manifest import Record
from ravenna.git.trees import DIRECTORY, SUBMODULE, SYMLINK
from ravenna.proto.spelling import to_text
from ravenna.replica.api.read.files import ENTRY_TYPE_NAMES, mode_text
from ravenna.runtime import time_text
from ravenna.units import size_text

_STYLE = (
    ":root{color-scheme:light dark}body{font:15px/1.6 system-ui,sans-serif;margin:2em}h1{font-size:1.2em}"
    "td,th{padding:0 2em 0 0;text-align:left;white-space:pre}td+td,th+th{text-align:right}"
    "a{text-decoration:none}h1{overflow-wrap:anywhere}"
    "@media(max-width:640px){body{margin:1em}td,th{padding-right:1em;white-space:pre-wrap}"
    "td:first-child{overflow-wrap:anywhere}}"
)
_NAME_BYTES_MAX = 4096


def as_html(
    title: bytes, records: Iterable[Record], base: str, parent: str | None, in_console: str
) -> Iterator[str]:
    """Yield a directory's page, a row at a time.

    `base` is the relative URL from the page into the directory. `parent` is that of its parent, if it has
    one, and `in_console` that of the same directory in the console.
    """
    heading = escape(show(title, _NAME_BYTES_MAX))
    yield (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{heading}</title>\n<style>{_STYLE}</style>\n<h1>{heading}</h1>\n"
        f'<p><a rel="alternate" href="{escape(in_console)}">Open in the console</a></p>\n'
        "<table>\n<tr><th>Name<th>Size<th>Modified\n"
    )
    if parent:
        yield f'<tr><td><a href="{parent}">../</a><td><td>\n'
    for name, mode, size_bytes, seconds, _ in records:
        label = escape(show(name, _NAME_BYTES_MAX))
        if mode == DIRECTORY:
            label += "/"
        if mode != SUBMODULE:  # A submodule's content is in another repository.
            label = f'<a href="{_url(base, name, mode)}">{label}</a>'
        modified = "" if seconds is None else time_text(seconds * 1000)
        yield f"<tr><td>{label}<td>{_size_column(mode, size_bytes)}<td>{modified}\n"
    yield "</table>\n"


def as_json(records: Iterable[Record], base: str) -> Iterator[str]:
    """Yield a directory's entries as one JSON object, an entry at a time. `base` is as in `as_html`."""
    yield '{"entries": ['
    for number, (name, mode, size_bytes, seconds, _) in enumerate(records):
        entry = {
            "name": to_text(name),
            "url": _url(base, name, mode),
            "kind": ENTRY_TYPE_NAMES[mode],
            "mode": mode_text(mode),
            "size": 0 if mode == DIRECTORY else size_bytes,
            "modified": None if seconds is None else time_text(seconds * 1000),
        }
        separator = ",\n" if number else ""
        yield separator + json.dumps(entry)
    yield "]}\n"


def _url(base: str, name: bytes, mode: bytes) -> str:
    url = base + quote_from_bytes(name, safe="")
    return f"{url}/" if mode == DIRECTORY else url


def _size_column(mode: bytes, size_bytes: int) -> str:
    if mode in (SYMLINK, SUBMODULE):
        return ENTRY_TYPE_NAMES[mode]
    if mode == DIRECTORY:
        return ""
    return size_text(size_bytes)
