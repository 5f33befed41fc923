"""Remember against which commit each token was last shown a conflict, for the merge that settles it."""

import hashlib

from ravenna.concurrency.lru import LruCache
from ravenna.replica.land.result import LandingResult

_KEY_BYTES = 16


class ShownConflicts:
    """Hints in one replica's memory. Without one, a merge is only checked more strictly.

    `ours` is the tip of the work that conflicts. It stands for the branch, since a push to land names none.
    Each path has its own hint, since a refusal may show only some of the files that conflict.
    """

    def __init__(self, paths_max: int) -> None:
        self._commits: LruCache[bytes, bytes] = LruCache(paths_max)

    def note(self, repository_id: str, token_id: str, ours: bytes, result: LandingResult) -> None:
        """Remember the conflicts, if any, of a result that goes to a token."""
        for path in result.conflicts:
            self._commits.replace(_key(repository_id, token_id, ours, path), result.against)

    def find(self, repository_id: str, token_id: str, ours: bytes, path: bytes) -> bytes | None:
        """Return the commit that had the other side when the token last saw this path conflict."""
        return self._commits.get(_key(repository_id, token_id, ours, path))


def _key(repository_id: str, token_id: str, ours: bytes, path: bytes) -> bytes:
    """Hash the parts, so that a long path takes no more memory than a short one."""
    parts = (repository_id.encode(), token_id.encode(), ours, path)
    return hashlib.sha256(b"\0".join(parts)).digest()[:_KEY_BYTES]
