"""Decide how to undo a token's moves of refs. Pure.

A ref that no one else has moved since the token is *put back*. That would take others' work away if they have
built on it, and would rewrite a branch on which work is landed. There the token's commits are *reverted*
instead, provided that the branch is shared. All else is *left*, with the reason.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import takewhile
from typing import NamedTuple

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.pending_refs import PendingRefs
from ravenna.refcas.state import State
from ravenna.replica.api.recall.trail import Move
from ravenna.replica.land.result import short_oid

# The actions, and the causes for which one is left. The API shows these words.
PUT_BACK = "put_back"
REVERT = "revert"
REVIEW = "review"  # It is always left.
BUILT_ON = "built_on"
LANDED_BY_OTHER = "landed_by_other"
ERASED = "erased"
REFUSED = "refused"


class RefFacts(NamedTuple):
    """All that the plan needs to know of one ref that the token has moved."""

    ref: bytes
    buried: Sequence[Move] = ()  # These two are as in `Trail`.
    last_run: Sequence[Move] = ()
    is_shared: bool = False  # It is the default branch, a protected one, or one that is landed on.
    # The pairs of an old and a new tip in which the new one descends from the old.
    fast_forwards: Set[tuple[bytes, bytes]] = frozenset()
    erased: Set[bytes] = frozenset()  # the tips that are no longer stored
    # The tips of the buried moves that are in the ref's history, as that was before the last run.
    in_history: Set[bytes] = frozenset()
    is_built_on: bool = False  # Someone else's ref has a commit that the token made in the last run.


class Step(NamedTuple):
    """How to undo that the token took a ref from `before` to `after`. With a `cause`, it cannot be done."""

    action: str
    ref: bytes
    before: bytes
    after: bytes
    cause: str = ""
    reason: str = ""


def plan(refs: Iterable[RefFacts], state: State) -> list[Step]:
    """Return the steps in the order in which to take them. Each branch's reverts are newest first."""
    pending = PendingRefs(state)
    steps: list[Step] = []
    # Deletions go first, in case the token has replaced `a` by `a/b`.
    for facts in sorted(refs, key=lambda facts: (not _is_created(facts), facts.ref)):
        steps += _steps_of(facts, pending)
    return steps


def _is_created(facts: RefFacts) -> bool:
    return bool(facts.last_run) and not facts.last_run[0].old


def _steps_of(facts: RefFacts, pending: PendingRefs) -> Iterator[Step]:
    run = facts.last_run
    # The moves at the end of the run that could be reverted instead, newest first.
    additions = list(takewhile(lambda move: facts.is_shared and _adds(move, facts), reversed(run)))
    reverts = [Step(REVERT, facts.ref, move.old, move.new) for move in additions]
    only_adds = len(additions) == len(run)
    if only_adds and (not run or any(move.is_landing for move in run)):
        yield from reverts
    elif not (put_back := _put_back(facts, pending)).cause:
        yield put_back
    elif only_adds:
        yield from reverts
    else:
        yield from [*reverts, put_back]
        return  # The ref may have lost what came before, so there is no telling what more to revert.
    yield from _buried_steps(facts)


def _adds(move: Move, facts: RefFacts) -> bool:
    return (move.old, move.new) in facts.fast_forwards


def _put_back(facts: RefFacts, pending: PendingRefs) -> Step:
    """Plan to undo the last run in one move. If that can be done, `pending` is given the move."""
    before = facts.last_run[0].old
    after = facts.last_run[-1].new
    step = Step(PUT_BACK, facts.ref, before, after)
    if before in facts.erased:
        return step._replace(cause=ERASED, reason="its earlier tip is past retention, or has been purged")
    if facts.is_built_on:
        return step._replace(cause=BUILT_ON, reason="others have built on its commits")
    is_forward = (after, before) in facts.fast_forwards
    update = pb.RefUpdate(name=facts.ref, expected=after, new=before, fast_forward=is_forward)
    refusal = pending.update([update], pb.Origin())
    return step._replace(cause=REFUSED, reason=refusal.reason) if refusal else step


def _buried_steps(facts: RefFacts) -> Iterator[Step]:
    """Plan for the moves after which someone else has moved the ref."""
    remaining = []
    for move in reversed(facts.buried):
        is_forward = _adds(move, facts)
        has_its_commits = move.new in facts.in_history
        lacks_old_tip = bool(move.old) and not is_forward and move.old not in facts.in_history
        if has_its_commits and is_forward and facts.is_shared:
            yield Step(REVERT, facts.ref, move.old, move.new)
        elif lacks_old_tip:
            verb = "forced" if move.new else "deleted"
            reason = (
                f"the token {verb} it, and others have moved it since; it still lacks {short_oid(move.old)}"
            )
            yield Step(PUT_BACK, facts.ref, move.old, move.new, BUILT_ON, reason)
        # A rewind leaves no commit of the token's, so it is undone once the old tip is back.
        elif has_its_commits and (move.new, move.old) not in facts.fast_forwards:
            remaining.append(move)
    if remaining:
        reason = "others have pushed on top of it"
        yield Step(PUT_BACK, facts.ref, remaining[-1].old, remaining[0].new, BUILT_ON, reason)
