"""Store parts of a history under refs of the ledger, ahead of the refs that need them.

That is how a history gets in that is too large for one push. It is also how a sync finds what the server
objects to: it pushes ever smaller parts, until one commit is refused alone. So the server stays the only
judge, and this works for any of its rules and limits.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ravenna.git.receive import Command
from ravenna.mirror.destination import BadObject, PackTooLarge, file_chunks
from ravenna.mirror.forge import history
from ravenna.mirror.forge.ledger import Ledger
from ravenna.mirror.forge.local import LocalRepository


class Refused(NamedTuple):
    """A commit or other tip that the server refuses, though it has all of the history before it."""

    oid: bytes
    reason: str


class Steps:
    """Pushes the steps of one round."""

    def __init__(
        self, local: LocalRepository, ledger: Ledger, known: set[bytes], allow_missing_lfs: bool
    ) -> None:
        """`known` has the tips that both sides have. The tips of each step are added to it."""
        self._local = local
        self._ledger = ledger
        self._known = known
        self._allow_missing_lfs = allow_missing_lfs

    def push(self, oids: Collection[bytes]) -> None:
        """Store some commits, or other objects that refs will point to, with all that they reach."""
        local = self._local
        tips = history.tips_among(local, oids)
        commands = [Command(self._ledger.step_ref(oid), b"", oid) for oid in tips]
        with history.thin_pack(local, tips, self._known) as pack:
            local.job.destination.push(commands, local.format, file_chunks(pack), self._allow_missing_lfs)
        self._ledger.steps |= tips
        self._known |= tips

    def first_refused(self, suspects: Sequence[bytes]) -> Refused | None:
        """Bisect objects that were refused together, parents first, and store those before the one at fault.

        Returns None if some that were refused together have all passed in smaller parts.
        """
        while suspects:
            self._local.job.report("looking for what the server refuses")
            half = suspects[: max(len(suspects) // 2, 1)]
            try:
                self.push(half)
            except (BadObject, PackTooLarge) as error:
                if len(half) == 1:
                    return Refused(half[0], str(error))
                suspects = half
            else:
                suspects = suspects[len(half) :]
        return None
