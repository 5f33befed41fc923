"""What a repository's ref rules mean for a sync. The server enforces them; this only picks the way. Pure."""

import re
from typing import NamedTuple

from ravenna.client import Repository
from ravenna.git.refnames import BRANCHES, CANDIDATES, matches_any
from ravenna.proto.spelling import from_text

# Candidates outlast their rule for a moment, and an upstream may keep those that were sent to it.
_CANDIDATE = re.compile(CANDIDATES + rb".+/\d+-\d+")


class BranchRules(NamedTuple):
    """The patterns of the branches that move only by landing, and of those that have a merge queue."""

    land_only: tuple[bytes, ...] = ()
    gated: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, repository: Repository) -> "BranchRules":
        """Read a repository's rules."""
        gated = tuple(from_text(rule.pattern) for rule in repository.rules if rule.required_checks)
        land_only = tuple(from_text(rule.pattern) for rule in repository.rules if rule.land_only)
        return cls(land_only + gated, gated)

    def is_land_only(self, name: bytes) -> bool:
        """Whether a ref is a branch that moves only by landing."""
        return name.startswith(BRANCHES) and matches_any(self.land_only, name)

    def is_candidate(self, name: bytes) -> bool:
        """Whether a name is one for a merge queue's candidates. A mere queue/fix is an ordinary branch."""
        if not name.startswith(CANDIDATES):
            return False
        branch, _, _ = name.removeprefix(CANDIDATES).rpartition(b"/")
        return bool(_CANDIDATE.fullmatch(name)) or matches_any(self.gated, BRANCHES + branch)
