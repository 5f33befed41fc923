"""What a repository's rules ask of a branch that requires checks, which is called *gated*. Pure."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ravenna.git.refnames import BRANCHES, CANDIDATES, matches
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.statuses import check_key

DEFAULT_TIMEOUT_SECONDS = 3600
DEFAULT_CANDIDATES_MAX = 8
RESERVED = "the name is kept for the candidates of a merge queue, which only the server writes"


class Gate(NamedTuple):
    """All that the rules for one branch say of its checks."""

    checks: tuple[str, ...] = ()  # empty if the branch is not gated
    timeout_seconds: int = DEFAULT_TIMEOUT_SECONDS
    candidates_max: int = DEFAULT_CANDIDATES_MAX
    retries: int = 0


def gate_of(rules: Iterable[pb.RefRule], branch: bytes) -> Gate:
    """Combine the rules that match a branch. It needs all of their checks, and the largest number counts."""
    gating = [rule for rule in rules if rule.required_checks and matches(rule.pattern, branch)]
    if not gating:
        return Gate()
    checks = {check_key(check): check for rule in gating for check in rule.required_checks}
    return Gate(
        checks=tuple(checks.values()),
        timeout_seconds=max(rule.check_timeout_seconds for rule in gating) or DEFAULT_TIMEOUT_SECONDS,
        candidates_max=max(rule.candidates_max for rule in gating) or DEFAULT_CANDIDATES_MAX,
        retries=max(rule.check_retries for rule in gating),
    )


def candidates_prefix(branch: bytes) -> bytes:
    """The start of the names of a branch's candidates: refs/heads/queue/main/ for refs/heads/main."""
    return CANDIDATES + branch.removeprefix(BRANCHES) + b"/"


def is_reserved(rules: Iterable[pb.RefRule], name: bytes) -> bool:
    """Whether a name is kept for the candidates of a gated branch, or would be in the way of theirs."""
    directory = name + b"/"
    if not directory.startswith(CANDIDATES):
        return False
    return any(
        directory.startswith(prefix) or prefix.startswith(directory) for prefix in _reserved_prefixes(rules)
    )


def _reserved_prefixes(rules: Iterable[pb.RefRule]) -> Iterator[bytes]:
    for rule in rules:
        if rule.required_checks:
            yield candidates_prefix(rule.pattern).removesuffix(b"*/")
