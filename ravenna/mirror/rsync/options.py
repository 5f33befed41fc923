"""Choose rsync's options, given those that the daemon has refused. Pure.

A daemon's `refuse options` may leave no more than `rsync -a` needs. Any other option that is sent to it only
saves work, so there is a way to do without each. Old daemons must work too, so each option here is either as
old as protocol 27 or is not sent to the daemon.
"""

import re
from collections.abc import Iterable, Iterator, Set

from ravenna.mirror.rsync.listing import FORMAT

# With --files-from, rsync sends the daemon all of these.
_FILES_FROM = frozenset({"files-from", "from0", "relative", "dirs"})
DISPENSABLE = _FILES_FROM | {"hard-links", "dry-run", "timeout"}

_WILDCARD = re.compile(rb"[*?\[]")
_SPECIAL = re.compile(rb"[*?\[\\]")


def may_dry_run(refused: Set[str]) -> bool:
    """Whether the list can come from a dry run. If not, it comes from running rsync with no target."""
    return "dry-run" not in refused


def may_name_files(refused: Set[str]) -> bool:
    """Whether files can be asked for by name. If not, they are picked by `filter_rules`, which is slower."""
    return refused.isdisjoint(_FILES_FROM)


def for_listing(refused: Set[str]) -> list[str]:
    """The options that list all files, less those that the rules on stdin exclude."""
    flags = ["-rltp", "--from0", "--exclude-from=-"]
    if may_dry_run(refused):
        flags += ["--dry-run", f"--out-format={FORMAT}"]
        if "hard-links" not in refused:
            flags.append("--hard-links")
    return flags


def for_fetching(refused: Set[str]) -> list[str]:
    """The options that fetch the files which stdin gives, by their names or else by `filter_rules`."""
    flags = ["--times", "--chmod=u+rwX", "--stats", "--from0"]
    flags += ["--files-from=-"] if may_name_files(refused) else ["--recursive", "--include-from=-"]
    if "timeout" in refused:  # The caller must then watch for silence, so rsync must not work in silence.
        flags.append("--progress")
    return flags


def filter_rules(paths: Iterable[bytes]) -> Iterator[bytes]:
    """The rules, each with a final NUL, that make a recursive copy take these files and nothing else."""
    included = set()
    for path in paths:
        directories = [path[: slash.end()] for slash in re.finditer(b"/", path)]
        for each in (*directories, path):
            if each not in included:
                included.add(each)
                yield b"+ /%s\0" % _literal(each)
    yield b"- *\0"


def _literal(path: bytes) -> bytes:
    """The pattern that matches only this path. A backslash escapes only in a pattern that has a wildcard."""
    return _SPECIAL.sub(rb"\\\g<0>", path) if _WILDCARD.search(path) else path
