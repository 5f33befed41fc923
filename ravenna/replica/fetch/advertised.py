"""Let an outsider fetch the tips that it was just advertised, though they have been replaced since.

An outsider may read a repository only because it is public, and so only what its published refs reach.
Git lists the refs in one request, and wants their tips in the next. A force push or a deletion in between
hides a tip from outsiders, and would fail the whole fetch. This client could have had that tip when it was
advertised, so it may still have it. No other client may.
"""

from collections.abc import Set

from ravenna.errors import FailedPrecondition
from ravenna.git.refnames import is_published
from ravenna.refcas.history import LogHistory
from ravenna.refcas.interface import RefCas
from ravenna.replica.interface import RepositoryVersion
from ravenna.replica.state.repository import Repository
from ravenna.runtime import Runtime


class AdvertisedTips:
    """The tips of the published refs at the version that one client was shown, if it was shown any."""

    def __init__(
        self, advertised: RepositoryVersion | None, repository: Repository, refcas: RefCas, runtime: Runtime
    ) -> None:
        self._advertised = advertised
        self._repository = repository
        self._refcas = refcas
        self._runtime = runtime

    async def among(self, hidden: Set[bytes]) -> set[bytes]:
        """Return those of the hidden objects that were such tips. Refresh the repository just before."""
        advertised = self._advertised
        if not advertised or not self._is_retained(advertised):
            return set()
        # Only stored objects are looked for, so that a made-up oid costs no read of the log.
        stored = set(await self._repository.objects.find(set(hidden)))
        try:
            tips = await self._replaced_since(advertised.version, stored)
        except FailedPrecondition:  # That part of the log has just passed retention.
            return set()
        # A collection may have begun during the reads.
        return tips if self._is_retained(advertised) else set()

    def _is_retained(self, advertised: RepositoryVersion) -> bool:
        """Whether the advertised version is one of this repository that is still within retention.

        A collection moves that horizon before it erases anything, so this also keeps out what it erases.
        """
        if advertised.repository_id != self._repository.id:
            return False
        return advertised.version >= self._repository.state.oldest_version

    async def _replaced_since(self, version: int, sought: Set[bytes]) -> set[bytes]:
        """Those of the oids that were tips of published refs at a version, by a bounded read of the log.

        A ref's first change after a version tells where it was at that version.
        """
        history = LogHistory(self._repository.id, self._refcas, self._runtime.threads)
        newest_version = self._repository.state.version
        bytes_left = self._runtime.limits.reachability.advertised_tips_log_bytes_max
        changed_refs: set[bytes] = set()
        found: set[bytes] = set()
        read_through = version
        while read_through < newest_version and found != sought and bytes_left > 0:
            stretch = await history.changes_after(read_through)
            if stretch.through == read_through:  # The log has no more.
                break
            for change in stretch.changes:
                if change.version > version and change.ref not in changed_refs:
                    changed_refs.add(change.ref)
                    if change.old in sought and is_published(change.ref):
                        found.add(change.old)
            read_through = stretch.through
            bytes_left -= stretch.size_bytes
        return found
