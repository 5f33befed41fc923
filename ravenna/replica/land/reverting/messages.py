"""Write the message of a revert, and read which change a message claims to revert. Pure.

A commit gets git's message. Git has none for a landing, so that names its range, and then each of its
commits in git's words. It is by those words that a later landing knows its own work to have been reverted.
"""

import re
from collections.abc import Sequence

from ravenna.replica.land.reverting.targets import RevertTarget

_SUBJECT_BYTES_MAX = 4096
_FIRST_LINE = re.compile(rb"(?:[ \t\r]*+\n)*+([^\n\0]*+)")  # Blank lines before it are skipped.
_OID = rb"([0-9a-f]{64}|[0-9a-f]{40})"
_LANDING_CLAIM = re.compile(rb"^This reverts the landing %s\.\.%s\b" % (_OID, _OID), re.MULTILINE)
_MERGE_CLAIM = re.compile(rb"This reverts commit %s, reversing\nchanges made to %s\b" % (_OID, _OID))
_UNDECODED_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}  # from surrogates to Latin-1


def title_for(reverted_message: bytes, commit_count: int = 1) -> bytes:
    """Return the first line of a revert, from the message of the newest of the commits that it reverts."""
    first_line = _FIRST_LINE.match(reverted_message)
    assert first_line
    # As git does when it commits, take any byte that is not UTF-8 for Latin-1.
    text = first_line[1].decode(errors="surrogateescape")[:_SUBJECT_BYTES_MAX].translate(_UNDECODED_BYTES)
    others = " and the rest of its landing" if commit_count > 1 else ""
    return f'Revert "{text}"{others}\n'.encode()


def commit_message(title: bytes, target: RevertTarget, is_merge: bool) -> bytes:
    """Return the message that reverts one commit. The title ends in a newline."""
    reversing = f", reversing\nchanges made to {target.before.hex()}" if is_merge else ""
    return title + f"\nThis reverts commit {target.after.hex()}{reversing}.\n".encode()


def landing_message(title: bytes, target: RevertTarget, commits: Sequence[bytes]) -> bytes:
    """Return the message that reverts a landing, which has brought these commits."""
    paragraphs = [f"This reverts the landing {target.before.hex()}..{target.after.hex()}.\n"]
    if commits:
        paragraphs.append("".join(f"This reverts commit {oid.hex()}.\n" for oid in commits))
    return title + b"\n" + "\n".join(paragraphs).encode()


def claimed_range(message: bytes) -> RevertTarget | None:
    """Return the landing, or the side of a merge, that a message says it reverts. Anyone can write that."""
    landing = _LANDING_CLAIM.search(message)
    if landing:
        before, after = (bytes.fromhex(oid.decode()) for oid in landing.groups())
        return RevertTarget(before, after, is_landing=True)
    merge = _MERGE_CLAIM.search(message)
    if merge:
        after, before = (bytes.fromhex(oid.decode()) for oid in merge.groups())
        return RevertTarget(before, after)
    return None
