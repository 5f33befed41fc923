"""Cut a sync's local repository down to what the server's refs reach, so that it keeps nothing erased."""

from collections.abc import Set

from ravenna.mirror.forge import history
from ravenna.mirror.forge.local import DESTINATION, LocalRepository


def prune(local: LocalRepository, needed: Set[bytes]) -> None:
    """Delete the local objects that no ref on the server reaches.

    `needed` are the tips, on the server, of the refs that this sync is about. Rewriting the packs takes as
    long as a `git gc`, so it is done only if some object is to go.
    """
    tips = local.tips()
    if tips <= needed and not local.may_hold_garbage:
        return
    kept = local.present(needed)
    has_garbage = _would_drop(local, tips, kept)
    if has_garbage:
        # It may only seem so: a ref may have moved forwards on the server, to a commit that is not local yet,
        # or a tip may belong to a sync with other patterns. Look at all of the server's refs to be sure.
        others = {ref.oid for ref in local.job.destination.refs([b"refs/*"]).values()}
        kept = local.fetch(DESTINATION, needed, others)
        has_garbage = _would_drop(local, tips, kept)
    if has_garbage or local.may_hold_garbage:
        local.keep_only(kept)
    else:
        local.set_tips(kept)


def _would_drop(local: LocalRepository, tips: Set[bytes], kept: Set[bytes]) -> bool:
    """Whether some object may become unreachable if the tips are replaced by `kept`."""
    dropped = tips - kept
    return bool(dropped) and history.has_more(local, dropped, kept)
