"""The quotas of refs: a repository's, and that of each token within it. Pure.

A ref counts against the token that created it, until it is deleted. Only growth is refused, so refs can
still be moved, deleted and renamed when there are more of them than the quota.
"""

from collections import Counter
from collections.abc import Sequence

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.state import State


class RefQuota:
    """Counts the refs of a state, with those that have been created and deleted since."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._growth = 0  # refs created less refs deleted, since the state
        self._growth_by_token: Counter[str] = Counter()
        self._creators: dict[bytes, str] = {}  # of the refs that have been created since

    def refusal(self, created: Sequence[bytes], deleted: Sequence[bytes], origin: pb.Origin) -> str | None:
        """Return why one transaction may not create and delete these refs, or None if it may."""
        refs = self._state.refs
        quota = self._state.refs_max  # Here and for the token, zero means no quota.
        growth = len(created) - len(deleted)
        held = len(refs.targets) + self._growth
        if growth > 0 and quota and held + growth > quota:
            return (
                f"the repository would pass its quota of {quota} refs: "
                "delete some, or raise it with ravenna repo set-quota --max-refs"
            )

        token_id = origin.token_id
        # Deleting another token's refs makes no room for this one's.
        growth = len(created) - sum(self._creator(name) == token_id for name in deleted)
        held = refs.created_counts[token_id] + self._growth_by_token[token_id]
        if growth > 0 and origin.refs_max and held + growth > origin.refs_max:
            return (
                f"the token would pass its quota of {origin.refs_max} refs in this repository: "
                "delete some that it created, or use a token with a larger --max-refs"
            )
        return None

    def count(self, created: Sequence[bytes], deleted: Sequence[bytes], origin: pb.Origin) -> None:
        """Note a transaction that has been accepted."""
        self._growth += len(created) - len(deleted)
        for name in deleted:
            self._growth_by_token[self._creator(name)] -= 1
        creator = origin.token_id if origin.refs_max else ""
        self._creators.update(dict.fromkeys(created, creator))
        self._growth_by_token[creator] += len(created)

    def _creator(self, name: bytes) -> str:
        """Return the id of the token against whose quota a ref counts, or "" if there is none."""
        return self._creators.get(name, self._state.refs.creators.get(name, ""))
