"""The authorize stage: decide which of a write's commands may go ahead, before any object is looked at.

It does no I/O. It checks the refs' names, the token's rights, and then the repository's rules. Ref-CAS has
the last word on those rules and on where a ref is. Applying them here too only spares the work and the
upload of a write that is bound to fail.

Where a new ref rule goes

Put it in Ref-CAS, where no race and no stale replica can get past it: `refcas/rules.py` decides each
transaction, with `PendingRefs` (`refcas/pending_refs.py`), which has the rules for one ref. This stage runs
the same `PendingRefs`. So a rule that is a new field of the rules in a repository's settings needs nothing
here. Two other sorts of rule do:

- One that can refuse the move of a branch which no rule's pattern matches. `_is_plain_move` skips all checks
  for such a move, as `PendingRefs.try_plain_move` does in Ref-CAS. Both must be told of the new rule.
- One that depends on objects, which Ref-CAS never reads. Establish the fact in `connect.py`, and send it with
  the update (`RefUpdate` in `batch.py`), as is done for `fast_forward`. In `_check_rules`, assume the
  favourable value, since no object has been read yet.

What a token may do is not a ref rule. That goes in `access/rights.py`, and only the replica checks it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from msgspec import Struct
from msgspec.structs import replace

from ravenna.access import Caller
from ravenna.access.rights import deletion_refusal, ref_refusal
from ravenna.errors import (
    ATOMIC_FAILED,
    FETCH_FIRST,
    Aborted,
    FailedPrecondition,
    InvalidArgument,
    PermissionDenied,
    RavennaError,
    Unavailable,
    show,
)
from ravenna.git import refnames
from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.pending_refs import PendingRefs, has_rules
from ravenna.refcas.state import State
from ravenna.replica.write.request import WriteRequest

OTHER_REF_REFUSED = f"{ATOMIC_FAILED}: another ref was refused"


class OverRefQuota(FailedPrecondition):
    """A write would create more refs than the repository's or the token's quota allows."""


# The errors that the API raises for Ref-CAS's refusals of a ref. Any other is a `FailedPrecondition`.
_ERROR_TYPES: dict[int, type[RavennaError]] = {pb.Outcome.MOVED: Aborted, pb.Outcome.REF_QUOTA: OverRefQuota}


class Updates(Struct, frozen=True):
    """The commands of a write that are going ahead, and why the others are not."""

    allowed: Sequence[Command]
    atomic: bool
    landings: Sequence[Command] = ()  # Pushes to refs/land/ move no ref. They go to a queue afterwards.
    refusals: Mapping[bytes, str] = MappingProxyType({})  # the reason for each refused ref
    error_type: type[RavennaError] = InvalidArgument  # the error that the API raises for the first refusal

    def refuse(
        self, refusals: Mapping[bytes, str], error_type: type[RavennaError] = InvalidArgument
    ) -> "Updates":
        """Return these updates, less the refs that are refused. If they are atomic, that is all of them."""
        if not refusals:
            return self
        allowed = [command for command in self.allowed if command.name not in refusals]
        all_refusals = {**self.refusals, **refusals}
        if self.atomic:
            all_refusals.update((command.name, OTHER_REF_REFUSED) for command in allowed)
            allowed = []
        first_error_type = self.error_type if self.refusals else error_type
        return Updates(allowed, self.atomic, self.landings, all_refusals, first_error_type)

    def refuse_all(self, reason: str, error_type: type[RavennaError] = InvalidArgument) -> "Updates":
        """Return these updates with every ref that is still allowed refused for one reason."""
        return self.refuse({command.name: reason for command in self.allowed}, error_type)

    def raise_refusal(self) -> None:
        """Raise the first refusal, if there is one. An API call fails if any of its refs is refused."""
        if self.refusals:
            name, reason = next(iter(self.refusals.items()))
            reason = reason.removeprefix(f"{FETCH_FIRST}: ")  # That advice is for a user of Git.
            raise self.error_type(f"{show(name)}: {reason}")


def authorize(request: WriteRequest, state: State) -> Updates:
    """Sort a write's commands into those allowed in this state, those refused, and landings."""
    commands = request.commands
    if len(commands) == 1 and _is_plain_move(commands[0], request.caller, state):
        return Updates(commands, request.atomic)
    if request.queue_writes:  # They are the server's own, and only Ref-CAS judges them.
        return Updates(commands, request.atomic)
    updates = check_names(commands, request.atomic)
    updates = _check_rights(updates, request.caller, state)
    updates = _set_landings_aside(updates)
    updates = _check_rules(updates, state, request.provenance.origin, landed=bool(request.landing_steps))
    # Only a write that creates a ref may create the repository.
    if not state.version and not any(command.new for command in updates.allowed):
        return updates.refuse_all("the repository does not exist")
    return updates


def check_names(commands: Sequence[Command], atomic: bool) -> Updates:
    """Put the commands in order, and refuse each whose ref name is invalid, reserved or given twice."""
    # Deletions go first, so that one push can replace `a` by `a/b`.
    ordered = sorted(commands, key=lambda command: bool(command.new))
    refusals = {}
    for command in ordered:
        problem = _name_problem(command.name)
        if problem:
            refusals[command.name] = problem
    for name, count in Counter(command.name for command in ordered).items():
        if count > 1:
            refusals[name] = "the ref is updated twice"
    return Updates(ordered, atomic).refuse(refusals)


def denied_to(caller: Caller, commands: Sequence[Command]) -> dict[bytes, str]:
    """Return the refs that the caller's token may not change in these ways, each with the reason."""
    denied = {}
    for name, _, new in commands:
        refusal = ref_refusal(caller, name)
        if not refusal and not new:
            refusal = deletion_refusal(caller, name)
        if refusal:
            denied[name] = refusal
    return denied


def apply_outcomes(updates: Updates, outcomes: Sequence[pb.Outcome]) -> Updates:
    """Return the updates, less those that Ref-CAS has refused. `outcomes` are of their transactions.

    Raises `Unavailable` if it has refused a write with no update, where no ref could carry the reason.
    """
    first = outcomes[0]
    if len(outcomes) == 1 and not first.refusal:
        return updates
    if not updates.allowed:
        raise Unavailable(first.reason)
    if not updates.atomic:  # Each command was a transaction of its own.
        pairs = zip(updates.allowed, outcomes, strict=True)
        return updates.refuse({command.name: outcome.reason for command, outcome in pairs if outcome.refusal})
    if first.ref:
        return _refuse_named_refs(updates, [first])
    if first.refusal:
        return updates.refuse_all(first.reason, Unavailable)
    return updates


def _refuse_named_refs(updates: Updates, refusals: Sequence[pb.Outcome]) -> Updates:
    """The updates, less the refs that these refusals of Ref-CAS name."""
    if not refusals:
        return updates
    error_type = _ERROR_TYPES.get(refusals[0].refusal, FailedPrecondition)
    return updates.refuse({outcome.ref: outcome.reason for outcome in refusals}, error_type)


def _is_plain_move(command: Command, caller: Caller, state: State) -> bool:
    """Whether a command moves one of the caller's branches from where it is, and no rule is about it.

    Nearly every push does just that, and none of the other checks could refuse it.
    """
    name, old, new = command
    return (
        bool(old and new)
        and state.refs.oid(name) == old
        and name.startswith(refnames.BRANCHES)
        and not ref_refusal(caller, name)
        and not has_rules(state, name)
    )


def _name_problem(name: bytes) -> str | None:
    """Why no one may write a ref of this name, or None. A landing is judged by its branch's name."""
    is_the_servers = name.startswith(refnames.INTERNAL) and not name.startswith(refnames.MIRROR)
    # A ref named refs/land would conflict with every ref under refs/land/.
    if is_the_servers or name + b"/" in (refnames.LANDING, refnames.INTERNAL):
        return "refs/land and refs/ravenna/ are reserved"
    return refnames.name_problem(refnames.branch_of_landing_ref(name))


def _check_rights(updates: Updates, caller: Caller, state: State) -> Updates:
    """Refuse the refs that the caller's token may not change."""
    denied = denied_to(caller, updates.allowed)
    if not denied:
        return updates
    remaining = []
    for command in updates.allowed:
        name, old, new = command
        # A token that is scoped to some refs is not shown the tags, so its client may offer one that is
        # there. That is no change, and is neither refused nor written.
        is_existing_tag = name.startswith(refnames.TAGS) and not old and new and state.refs.oid(name) == new
        if name in denied and is_existing_tag:
            del denied[name]
        else:
            remaining.append(command)
    return replace(updates, allowed=remaining).refuse(denied, PermissionDenied)


def _set_landings_aside(updates: Updates) -> Updates:
    """Move the pushes to refs/land/ from `allowed` to `landings`."""
    landings = [command for command in updates.allowed if command.name.startswith(refnames.LANDING)]
    if not landings:
        return updates
    if updates.atomic and len(updates.allowed) > 1:
        return updates.refuse_all("a landing cannot be part of an atomic push")
    deletions = {name: "refs/land/ holds nothing to delete" for name, _, new in landings if not new}
    updates = updates.refuse(deletions)
    return replace(
        updates,
        allowed=[command for command in updates.allowed if not command.name.startswith(refnames.LANDING)],
        landings=[command for command in landings if command.new],
    )


def _check_rules(updates: Updates, state: State, origin: pb.Origin, landed: bool) -> Updates:
    """Refuse what Ref-CAS would refuse in this state, even if every update were a fast-forward."""
    ref_updates = [
        pb.RefUpdate(name=name, expected=old, new=new, fast_forward=True, landed=landed)
        for name, old, new in updates.allowed
    ]
    transactions = [ref_updates] if updates.atomic else [[update] for update in ref_updates]
    pending = PendingRefs(state)
    refusals = []
    for transaction in transactions:
        refusal = pending.update(transaction, origin)
        if refusal:
            refusals.append(refusal)
    return _refuse_named_refs(updates, refusals)
