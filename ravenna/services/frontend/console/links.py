"""Build the console's addresses. Pure.

Each is relative to the page that holds it, so it is right behind any proxy, with or without a path prefix.
"""

from urllib.parse import quote_from_bytes, urlencode

from ravenna.proto.spelling import from_text


def root_of(path: bytes) -> str:
    """Return the relative URL from the page at this path to the server's root. It ends with a slash."""
    return "../" * (path.count(b"/") - 1) or "./"


def address(*parts: object, **query: object) -> str:
    """Join parts into an address below the root, with no first slash. Empty parts and values are left out.

    Both are in the API's spelling. A slash in a part stays one, and a list repeats its key.
    """
    path = "/".join(quote_from_bytes(from_text(str(part)), safe="/@,") for part in parts if part != "")
    pairs = [
        (key, from_text(str(item)))
        for key, value in query.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None and item is not False and item != ""
    ]
    return f"{path}?{urlencode(pairs, safe='/')}" if pairs else path


def below_root(target: str) -> str:
    """Make an address that a request has given, as in ?next=, safe to append to the root's.

    Whatever it holds, the result stays on this server and under its prefix. A doubtful one gives the root.
    """
    path = target.partition("?")[0].partition("#")[0]
    segments = path.lower().replace("%2e", ".").replace("%2f", "/").split("/")
    is_plain = target.isascii() and target.isprintable() and " " not in target and "\\" not in target
    if not is_plain or ".." in segments or "//" in path or ":" in segments[0]:
        return ""
    return target.removeprefix("/")
