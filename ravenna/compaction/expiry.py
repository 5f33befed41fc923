"""Delete the branches that a rule lets expire. Their tips are retained, like those of any deletion."""

import logging
from functools import partial

from ravenna.compaction.plan import NEVER
from ravenna.compaction.target import ACTOR, MaintainedRepository
from ravenna.git.refnames import matches_any
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import change_commit, until_definite
from ravenna.refcas.state import State
from ravenna.runtime import in_batches

log = logging.getLogger(__name__)


def deadlines_ms(state: State) -> dict[bytes, int]:
    """Where rules overlap, the longest time holds. Protected branches and the default one never expire."""
    rules, targets = state.header.settings.rules, state.refs.targets
    deadlines: dict[bytes, int] = {}
    for rule in sorted((rule for rule in rules if rule.expire_seconds), key=lambda rule: rule.expire_seconds):
        pattern, life_ms = rule.pattern, rule.expire_seconds * 1000
        names = state.refs.under(pattern[:-1]) if pattern.endswith(b"*") else targets.keys() & {pattern}
        deadlines.update((name, targets[name].time_ms + life_ms) for name in names)
    spared = [state.header.head, *(rule.pattern for rule in rules if rule.deny_delete or rule.land_only)]
    return {name: time_ms for name, time_ms in deadlines.items() if not matches_any(spared, name)}


async def expire(target: MaintainedRepository, now_ms: int) -> float:
    """Returns when to look again. A branch that is pushed to meanwhile has moved, and so stays."""
    state = target.state
    size = target.limits.write.batch_refs_max
    deadlines = deadlines_ms(state)
    deletions = [
        pb.Transaction(updates=[pb.RefUpdate(name=name, expected=state.refs.oid(name))])
        for name, time_ms in deadlines.items()
        if time_ms <= now_ms
    ]
    commits = []
    for first, *others in in_batches(
        deletions, size
    ):  # All are fenced by the rules that they were chosen under.
        commits.append(change_commit(state, first, ACTOR, target.runtime))
        commits[-1].transactions.extend(others)
    for commit in commits:
        verdict = await until_definite(partial(target.tools.refcas.commit, target.id, commit), target.limits)
        count = sum(not outcome.refusal for outcome in verdict.outcomes)
        log.info("branches expired", extra={"repository": state.header.name, "count": count})
    if commits:
        await target.refresh()
        deadlines = deadlines_ms(target.state)
    return min(deadlines.values(), default=NEVER)
