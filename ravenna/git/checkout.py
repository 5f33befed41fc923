"""Find what a well-formed tree may hold that makes `git checkout` fail. Pure.

The sizes are those of Linux. Each function returns the problem, in words that follow a path, or None.
"""

import re

NAME_BYTES_MAX = 255
PATH_BYTES_MAX = 4095  # also of a symlink's target
LONG_TARGET = f"is a symlink with a target of over {PATH_BYTES_MAX} bytes"

# Git dies at every file to which this attribute is given with no value. A line starts with a pattern.
_BARE_ENCODING = re.compile(rb"^[ \t]*+[^#\s][^\n]*?[ \t]working-tree-encoding(?=[ \t\r]|$)", re.MULTILINE)


def path_problem(path: bytes) -> str | None:
    """Why no file can be created at this path, or None."""
    if len(path) > PATH_BYTES_MAX:
        return f"is a path of over {PATH_BYTES_MAX} bytes"
    if len(path) > NAME_BYTES_MAX and max(map(len, path.split(b"/"))) > NAME_BYTES_MAX:
        return f"has a name of over {NAME_BYTES_MAX} bytes"
    return None


def symlink_problem(target: bytes) -> str | None:
    """Why no symlink can be created with this target, or None."""
    if not target:
        return "is a symlink with an empty target"
    if len(target) > PATH_BYTES_MAX:
        return LONG_TARGET
    if b"\0" in target:
        return "is a symlink with a NUL in its target"
    return None


def attributes_problem(content: bytes) -> str | None:
    """Why a .gitattributes with this content would stop a checkout, or None."""
    if _BARE_ENCODING.search(content):
        return "sets working-tree-encoding with no value"
    return None
