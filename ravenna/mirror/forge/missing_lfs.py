"""Remember the LFS objects that a sync went on without, and ask the upstream for them in each later round.

The record is one blob in the ledger, with a line for each pointer: the oid of the blob that holds it. So it
keeps no history alive. It also lists text that only looks like a pointer, since LFS may come to track it.
"""

from collections.abc import Iterable, Set

from ravenna.git.hashes import BLOB
from ravenna.git.receive import Command
from ravenna.mirror.destination import pack_of_blob
from ravenna.mirror.forge import history, lfs
from ravenna.mirror.forge.ledger import Ledger
from ravenna.mirror.forge.local import DESTINATION, LocalRepository, oid_lines


class MissingLfs:
    """The record of missing LFS objects, for the length of one round."""

    def __init__(self, local: LocalRepository, ledger: Ledger) -> None:
        self._local = local
        self._ledger = ledger
        self._blobs: Set[bytes] = set()
        self._tried: set[bytes] = set()  # in this round
        if ledger.missing_lfs:
            content = local.read_blob(DESTINATION, ledger.missing_lfs)
            local.add_blob(content)  # The next round need not fetch it.
            self._blobs = set(map(bytes.fromhex, content.decode().split()))

    def add(self, blobs: Set[bytes]) -> None:
        """Record pointers whose objects have just failed to come. Do so before any ref reaches them."""
        self._tried |= blobs
        self._store(self._blobs | blobs)

    def retry(self, settings: Iterable[bytes]) -> int:
        """Copy the objects that have reached the upstream since, and return how many there were.

        The local repository must have been pruned. `settings` is as for `lfs.copy_from_upstream`.
        """
        due = self._blobs - self._tried
        if not due:
            return 0
        pointers = history.pointers_among(self._local, self._still_reached(due))
        copied = lfs.copy_from_upstream(self._local, pointers, settings)
        self._store(self._tried | copied.failures.keys())
        return copied.objects

    def _still_reached(self, blobs: Set[bytes]) -> set[bytes]:
        """Those of the blobs that the server's refs reach. The others may have been deleted to be erased."""
        local = self._local
        present = local.present(blobs)
        if present == blobs:
            return present
        # The local repository may be new, or only hold the refs of other patterns.
        refs = local.job.destination.refs([b"refs/*"])
        local.fetch(DESTINATION, {ref.oid for name, ref in refs.items() if self._ledger[name].brought}, ())
        return local.present(blobs)

    def _store(self, blobs: Set[bytes]) -> None:
        if blobs == self._blobs:
            return
        ledger = self._ledger
        content = b"".join(oid_lines(sorted(blobs)))
        oid = ledger.format.oid(BLOB, content) if blobs else b""
        command = Command(ledger.missing_lfs_ref, ledger.missing_lfs, oid)
        self._local.job.destination.push([command], ledger.format, pack_of_blob(content, ledger.format))
        ledger.missing_lfs = oid
        self._blobs = blobs
