"""Which names a ref may have."""

import re

BRANCHES = b"refs/heads/"
LANDING = b"refs/land/"
OWN = b"refs/ravenna/"

NAME_BYTES_MAX = 1024
PARTS_MAX = 32
# A client keeps a ref in a file of that name, and locks it with one 5 bytes longer.
PART_BYTES_MAX = 250

# The rules of git-check-ref-format(1).
_FORBIDDEN = re.compile(rb"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z")


def name_problem(name: bytes) -> str | None:
    if not name.startswith(b"refs/") or name.count(b"/") < 2:
        return "invalid ref name: it must start with refs/ and a folder, such as refs/heads/"
    if _FORBIDDEN.search(name):
        return "invalid ref name: see git-check-ref-format(1)"
    parts = name.split(b"/", PARTS_MAX)
    if len(name) > NAME_BYTES_MAX or len(parts) > PARTS_MAX or max(map(len, parts)) > PART_BYTES_MAX:
        return f"ref name over the limit of {NAME_BYTES_MAX} bytes, in {PARTS_MAX} parts of {PART_BYTES_MAX}"
    return None
