"""Follow one ref through the log, and keep those of a token's moves that no one has undone. Pure."""

from typing import NamedTuple


class Move(NamedTuple):
    """One move of a ref by the token. An empty `old` is a creation, and an empty `new` a deletion."""

    old: bytes
    new: bytes
    is_landing: bool = False


class Trail:
    """The token's moves of one ref. Give it every move of the ref from the token's first on, in order."""

    def __init__(self) -> None:
        self.made: list[Move] = []  # all of them, undone or not
        # Those that are not undone are in two lists, each oldest first.
        self.buried: list[Move] = []  # Someone else has moved the ref since.
        self.last_run: list[Move] = []  # No one else has, so the ref can be put back to before the first.
        self.is_landed_on = False  # by anyone
        self._run_starts: dict[bytes, int] = {}  # the index in `last_run` of the move from each oid

    def add_own(self, move: Move) -> None:
        """Note a move by the token."""
        self.made.append(move)
        self.is_landed_on |= move.is_landing
        if not self._rewind_to(move.new):
            self._run_starts[move.old] = len(self.last_run)
            self.last_run.append(move)

    def add_other(self, new: bytes, is_landing: bool = False, reverts: bytes = b"") -> None:
        """Note a move by someone else. If it is a recall's revert, `reverts` is the `new` of that move."""
        self.is_landed_on |= is_landing
        if not reverts and self._rewind_to(new):
            return
        self.buried += self.last_run
        self.last_run = []
        self._run_starts = {}
        if reverts:
            for index in reversed(range(len(self.buried))):
                if self.buried[index].new == reverts:
                    del self.buried[index]
                    break

    def _rewind_to(self, oid: bytes) -> bool:
        """If the ref was at `oid` before a move of the last run, forget the moves from there, and say so."""
        index = self._run_starts.get(oid)
        if index is None:
            return False
        for move in self.last_run[index:]:
            del self._run_starts[move.old]
        del self.last_run[index:]
        return True
