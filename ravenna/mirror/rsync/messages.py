"""Read what rsync says on stderr: which option a daemon refuses, and what it may not read. Pure.

Rsync has one exit status for all that keeps a file from being copied, so only its words tell the cause.
"""

import re
from typing import NamedTuple

from ravenna.mirror.rsync.listing import unescape

_REFUSED = re.compile(r"The server is configured to refuse --([\w-]+)")
# The daemon's errors name its module. Their text may be in its language, so this goes by EACCES's number.
_DENIED = re.compile(
    r"rsync: (?:\[sender\] )?(opendir|readlink_stat|readlink|link_stat|send_files failed to open)"
    r'[ (]"(.*)" \(in .*\)(?: failed)?: .* \(13\)'
)
# Lines that only sum up the others, or that name what is really gone.
_HARMLESS = re.compile(r"rsync (error|warning): |(file|directory) has vanished: |$")
# What rsync itself makes while it updates a tree: .~tmp~ for --delay-updates, and .NAME.XXXXXX for each file.
_TEMPORARY = re.compile(rb"(?:\A|/)(?:\.~tmp~(?:/|\Z)|\.[^/]+\.[A-Za-z0-9]{6}\Z)")


class Denials(NamedTuple):
    """What the daemon was not permitted to read in one run. The root's path is empty."""

    directories: frozenset[bytes]  # They may hold more than was listed.
    files: frozenset[bytes]
    other_errors: list[str]  # the lines that report anything else


def refused_option(stderr: str) -> str | None:
    """The long name, without dashes, of the option that the daemon has refused, if it has."""
    match = _REFUSED.search(stderr)
    return match[1] if match else None


def parse_denials(stderr: str, root: bytes) -> Denials:
    """Sort a run's errors. `root` is the mirrored directory's path in its module, with a final slash."""
    directories = set()
    files = set()
    other_errors = []
    for line in stderr.split("\n"):
        match = _DENIED.fullmatch(line)
        path = _below(root, unescape(match[2].encode())) if match else None
        if not match or path is None:
            if not _HARMLESS.match(line):
                other_errors.append(line)
        elif match[1] == "opendir":
            directories.add(path)
        elif match[1].startswith("send_files"):
            files.add(path)
        else:  # Not even the entry's type is known, so its directory's list has a gap.
            directories.add(path.rpartition(b"/")[0])
    return Denials(frozenset(directories), frozenset(files), other_errors)


def _below(root: bytes, path: bytes) -> bytes | None:
    """Make a path in the module relative to `root`. None if it is elsewhere."""
    spelled = b"".join(name + b"/" for name in path.split(b"/") if name not in (b"", b"."))
    if not spelled.startswith(root):
        return None
    return spelled.removeprefix(root).removesuffix(b"/")


def is_temporary(path: bytes) -> bool:
    """Whether a path is one that rsync makes for a while, on an upstream that is itself being synced."""
    return bool(_TEMPORARY.search(path))
