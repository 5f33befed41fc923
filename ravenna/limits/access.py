"""Limits on tokens and ref rules."""

from dataclasses import dataclass

from ravenna.units import KIB


@dataclass(frozen=True)
class AccessLimits:
    """Tokens and ref rules."""

    # The tokens that one call makes, renews or revokes. A call with more is refused.
    tokens_per_call_max: int = 10_000
    # The repositories, the ref patterns or the paths of one token or filter. More are refused.
    token_patterns_max: int = 64
    # One token's stored record. A larger one is refused.
    token_bytes_max: int = 8 * KIB
    # The tokens that a node caches. Past it the oldest are dropped, and read again when they are next used.
    tokens_cached_max: int = 65_536
    # Between two reads of the list of revoked and renewed tokens.
    token_poll_seconds: float = 0.5
    # How long cached tokens are trusted after such a read. After that a request waits for another read.
    token_trust_seconds: float = 1.5
    # How long a browser stays signed in to the console, unless its token ends sooner.
    session_seconds: int = 7 * 86400
    # The length of that list. A node that has missed more changes drops its whole cache.
    token_changes_kept: int = 512
    # Between two rounds of deleting the records of tokens that are no longer valid.
    token_sweep_seconds: float = 60.0
    # The recalled tokens whose writes one repository refuses. An older one has long had none in flight.
    recalled_tokens_kept: int = 64
    # How long a recalled token's record is kept. A later run of the recall must search without it.
    recalled_record_seconds: float = 30 * 24 * 3600.0
    # One token's changes in one repository that a recall takes. With more, it must be narrowed.
    recall_changes_max: int = 100_000
    # The commits that a recall reads in one repository, to tell whose they are. Likewise.
    recall_commits_max: int = 500_000
    # The ref rules of one repository. Another is refused.
    ref_rules_max: int = 100
    # The commits and changed files that one write or landing may take to check against a token's path rules.
    # One that takes more is refused.
    path_check_steps_max: int = 1_000_000
    # The protected branches, beside the default one, from which such a token's branch may take commits.
    path_check_upstreams_max: int = 16
