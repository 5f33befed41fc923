"""Which names a ref may have, the namespaces that mean something to the server, and matching by pattern.

A *pattern* is a full ref name, or a prefix of one followed by `*`.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from ravenna.errors import InvalidArgument, show
from ravenna.proto.spelling import from_text

BRANCHES = b"refs/heads/"
TAGS = b"refs/tags/"
LANDING = b"refs/land/"  # A push to refs/land/BRANCH asks to land on that branch.
INTERNAL = b"refs/ravenna/"  # the server's own records
MIRROR = INTERNAL + b"mirror/"  # Syncs keep their records here, with a token that has the right to.
KEPT_VERSIONS = MIRROR + b"rsync/versions/"  # the last versions of an rsync mirror
QUEUED = INTERNAL + b"queue/"  # These keep the commits that wait in merge queues.
CANDIDATES = BRANCHES + b"queue/"  # The candidates of a branch's merge queue are under this and its name.

NAME_BYTES_MAX = 1024
PARTS_MAX = 32  # between slashes
# A client keeps a ref in a file of that name, and locks it with one 5 bytes longer.
PART_BYTES_MAX = 250

# The rules of git-check-ref-format(1).
_FORBIDDEN = re.compile(rb"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z")


def name_problem(name: bytes) -> str | None:
    """Why a ref may not have this full name, in words for the user, or None if it may."""
    if not name.startswith(b"refs/") or name.count(b"/") < 2:
        return "invalid ref name: it must start with refs/ and a folder, such as refs/heads/"
    if _FORBIDDEN.search(name):
        return "invalid ref name: see git-check-ref-format(1)"
    parts = name.split(b"/", PARTS_MAX)
    if len(name) > NAME_BYTES_MAX or len(parts) > PARTS_MAX or max(map(len, parts)) > PART_BYTES_MAX:
        return f"ref name over the limit of {NAME_BYTES_MAX} bytes, in {PARTS_MAX} parts of {PART_BYTES_MAX}"
    return None


def is_published(name: bytes) -> bool:
    """Whether a ref is for readers, and not a record of the server's. `name` may be a prefix or a pattern.

    An rsync mirror keeps its last versions so that readers can finish with them, as others have a history.
    """
    return not name.startswith(INTERNAL) or name.startswith(KEPT_VERSIONS)


def only_published(patterns: Iterable[bytes]) -> tuple[bytes, ...]:
    """Those of the names or patterns that pass `is_published`."""
    return tuple(filter(is_published, patterns))


def matches(pattern: bytes, name: bytes) -> bool:
    """Whether a pattern matches a name. If `name` is a pattern too, all that it matches must match."""
    return name.startswith(pattern[:-1]) if pattern.endswith(b"*") else name == pattern


def matches_any(patterns: Iterable[bytes], name: bytes) -> bool:
    """Whether at least one of the patterns `matches` the name."""
    for pattern in patterns:  # noqa: SIM110  A generator costs more than all of the matching.
        if matches(pattern, name):
            return True
    return False


def selector(patterns: Sequence[bytes]) -> Callable[[bytes], bool]:
    """Make a quick test of whether a ref's name matches any of the patterns.

    Unlike with `matches_any`, a ref under refs/ravenna/ matches only a pattern that starts so too.
    """
    exact_names = {pattern for pattern in patterns if not pattern.endswith(b"*")}
    prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith(b"*"))
    internal_prefixes = tuple(prefix for prefix in prefixes if prefix.startswith(INTERNAL))

    def is_selected(name: bytes) -> bool:
        return name in exact_names or name.startswith(
            internal_prefixes if name.startswith(INTERNAL) else prefixes
        )

    return is_selected


def parse_branch(text: str) -> bytes:
    """A branch's full name, from main, heads/main or refs/heads/main. Raises `InvalidArgument`."""
    name = from_text(text)
    ref = b"refs/" + name if name.startswith(b"heads/") else BRANCHES + name.removeprefix(BRANCHES)
    problem = name_problem(ref)
    if problem:
        raise InvalidArgument(f"branch '{show(name)}': {problem}")
    return ref


def landing_ref(branch: bytes) -> bytes:
    """The ref to push to in order to land on a branch: refs/land/main for refs/heads/main."""
    return LANDING + branch.removeprefix(BRANCHES)


def branch_of_landing_ref(ref: bytes) -> bytes:
    """The branch of a ref, or of a pattern, under refs/land/. Any other is returned as it is."""
    return BRANCHES + ref.removeprefix(LANDING) if ref.startswith(LANDING) else ref
