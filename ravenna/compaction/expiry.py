"""Delete what has expired: branches under a rule, and repositories at the end of their lifetime.

Both are retained, as after any deletion.
"""

import logging
from collections.abc import Iterable
from functools import partial

from ravenna.compaction.plan import NEVER
from ravenna.compaction.repository import ACTOR, MaintainedRepository
from ravenna.git.refnames import matches_any
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import change_commit, until_definite
from ravenna.refcas.names import held_name
from ravenna.refcas.state import State
from ravenna.runtime import in_batches

log = logging.getLogger(__name__)


async def expire_repository(repository: MaintainedRepository, now_ms: int) -> float:
    """Delete a repository if its lifetime has ended, and otherwise return when that ends, in ms.

    Raises `Aborted` if its name or its settings change meanwhile.
    """
    header = repository.state.header
    if header.deleted_ms or not header.settings.expires_ms:
        return NEVER
    if header.settings.expires_ms > now_ms:
        return header.settings.expires_ms
    # The lifetime is a setting, so the deletion is fenced if someone extends it first.
    deletion = pb.Transaction(delete=pb.Delete(), given_up=held_name(header))
    await repository.change(deletion, settings_version=header.settings_version)
    log.info("repository expired", extra={"repository": header.name, "repository_id": repository.id})
    return NEVER


async def expire(repository: MaintainedRepository, now_ms: int) -> float:
    """Delete the branches whose time has passed, and return when the next one expires, in ms."""
    state = repository.state
    deadlines_ms = _deadlines_ms(state)
    # Each deletion expects the tip that was seen, so a branch that is pushed to meanwhile stays.
    deletions = [
        pb.Transaction(updates=[pb.RefUpdate(name=name, expected=state.refs.oid(name))])
        for name, deadline_ms in deadlines_ms.items()
        if deadline_ms <= now_ms
    ]
    # All Commits are built before the first await, so all are fenced by the rules that chose the branches.
    commits = []
    for first, *others in in_batches(deletions, repository.limits.write.batch_refs_max):
        commit = change_commit(state, first, ACTOR, repository.runtime)
        commit.transactions.extend(others)
        commits.append(commit)

    for commit in commits:
        attempt = partial(repository.resources.refcas.commit, repository.id, commit)
        verdict = await until_definite(attempt, repository.limits)
        count = sum(1 for outcome in verdict.outcomes if not outcome.refusal)
        log.info("branches expired", extra={"repository": state.header.name, "count": count})
    if commits:
        await repository.refresh()
        deadlines_ms = _deadlines_ms(repository.state)
    return min(deadlines_ms.values(), default=NEVER)


def _deadlines_ms(state: State) -> dict[bytes, int]:
    """Return when each branch expires, for those that do. The time runs from a branch's last move."""
    rules = state.header.settings.rules
    expiring_rules = [rule for rule in rules if rule.expire_seconds]
    deadlines_ms: dict[bytes, int] = {}
    # Shortest first, so that where rules overlap the longest time holds.
    for rule in sorted(expiring_rules, key=lambda rule: rule.expire_seconds):
        for name in _refs_matching(state, rule.pattern):
            deadlines_ms[name] = state.refs.targets[name].time_ms + rule.expire_seconds * 1000
    for name in state.queues.candidate_refs():  # Their queue deletes them.
        deadlines_ms.pop(name, None)
    # The default branch, protected branches and land-only ones never expire.
    exempt = [state.header.head, *(rule.pattern for rule in rules if rule.deny_delete or rule.land_only)]
    return {name: time_ms for name, time_ms in deadlines_ms.items() if not matches_any(exempt, name)}


def _refs_matching(state: State, pattern: bytes) -> Iterable[bytes]:
    if pattern.endswith(b"*"):
        return state.refs.under(pattern.removesuffix(b"*"))
    return [pattern] if pattern in state.refs.targets else []
