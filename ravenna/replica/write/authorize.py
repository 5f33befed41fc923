"""The authorize stage: which of a write's commands may go ahead, before any object is looked at. Pure.

Ref-CAS has the last word on where a ref is, and on the repository's rules. Applying those here too spares
the work and the upload of a write that is bound to fail.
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

_OTHER_REF_REFUSED = f"{ATOMIC_FAILED}: another ref was refused"


class Updates(Struct, frozen=True):
    """The commands of a write that are going ahead, and why the others are not."""

    allowed: Sequence[Command]
    atomic: bool
    landings: Sequence[Command] = ()  # Pushes to refs/land/ move no ref. They go to a queue afterwards.
    refusals: Mapping[bytes, str] = MappingProxyType({})
    fault: type[RavennaError] = InvalidArgument  # what the API makes of the first refusal

    def refuse(self, refusals: Mapping[bytes, str], fault: type[RavennaError] = InvalidArgument) -> "Updates":
        """These updates, less the refs that are refused. If they are atomic, that is all of them."""
        if not refusals:
            return self
        allowed = [command for command in self.allowed if command.name not in refusals]
        all_refusals = {**self.refusals, **refusals}
        if self.atomic:
            all_refusals.update((command.name, _OTHER_REF_REFUSED) for command in allowed)
            allowed = []
        return Updates(
            allowed, self.atomic, self.landings, all_refusals, self.fault if self.refusals else fault
        )

    def refuse_all(self, reason: str, fault: type[RavennaError] = InvalidArgument) -> "Updates":
        return self.refuse({command.name: reason for command in self.allowed}, fault)

    def raise_refusal(self) -> None:
        """For the API, where any refusal is the call's."""
        for name, reason in self.refusals.items():
            raise self.fault(f"{show(name)}: {reason.removeprefix(FETCH_FIRST + ': ')}")


def authorize(request: WriteRequest, state: State) -> Updates:
    commands = request.commands
    if len(commands) == 1 and _is_plain_move(commands[0], request.caller, state):
        return Updates(commands, request.atomic)
    updates = check_names(commands, request.atomic)
    updates = _check_rights(updates, request.caller, state)
    updates = _set_landings_aside(updates)
    updates = _check_rules(updates, state, request.mark.origin, landed=bool(request.steps))
    if not state.version and not any(command.new for command in updates.allowed):
        return updates.refuse_all("the repository does not exist")
    return updates


def check_names(commands: Sequence[Command], atomic: bool) -> Updates:
    # Deletions go first, so that one push can replace `a` by `a/b`.
    ordered = sorted(commands, key=lambda command: bool(command.new))
    refusals = {name: problem for name, _, _ in ordered if (problem := _name_problem(name))}
    counts = Counter(command.name for command in ordered)
    refusals.update((name, "the ref is updated twice") for name, count in counts.items() if count > 1)
    return Updates(ordered, atomic).refuse(refusals)


def denied_to(caller: Caller, commands: Sequence[Command]) -> dict[bytes, str]:
    """The refs that a token may not change in these ways, each with the reason."""
    denied = {}
    for name, _, new in commands:
        refusal = ref_refusal(caller, name) or (None if new else deletion_refusal(caller, name))
        if refusal:
            denied[name] = refusal
    return denied


def concluded(updates: Updates, outcomes: Sequence[pb.Outcome]) -> Updates:
    """The updates, less those that Ref-CAS has refused. Raises if it has refused a write with no update."""
    first = outcomes[0]
    if len(outcomes) == 1 and not first.refusal:
        return updates
    if not updates.allowed:
        raise Unavailable(first.reason)
    if not updates.atomic:
        pairs = zip(updates.allowed, outcomes, strict=True)
        return updates.refuse({command.name: outcome.reason for command, outcome in pairs if outcome.refusal})
    if first.ref:
        return _less_refused(updates, [first])
    return updates.refuse_all(first.reason, Unavailable) if first.refusal else updates


def _less_refused(updates: Updates, outcomes: Sequence[pb.Outcome]) -> Updates:
    """The updates, less the refs that these outcomes name."""
    if not outcomes:
        return updates
    fault = Aborted if outcomes[0].refusal == pb.Outcome.MOVED else FailedPrecondition
    return updates.refuse({outcome.ref: outcome.reason for outcome in outcomes}, fault)


def _is_plain_move(command: Command, caller: Caller, state: State) -> bool:
    """Nearly every push moves one of its own branches from where it is. No other check could refuse that."""
    name, old, new = command
    return (
        bool(old and new)
        and state.refs.oid(name) == old
        and name.startswith(refnames.BRANCHES)
        and not ref_refusal(caller, name)
        and not has_rules(state, name)
    )


def _name_problem(name: bytes) -> str | None:
    reserved = name.startswith(refnames.OWN) and not name.startswith(refnames.MIRROR)
    if reserved or name + b"/" in (refnames.LANDING, refnames.OWN):
        return "refs/land and refs/ravenna/ are reserved"
    return refnames.name_problem(refnames.landed_on(name))


def _check_rights(updates: Updates, caller: Caller, state: State) -> Updates:
    denied = denied_to(caller, updates.allowed)
    if not denied:
        return updates
    allowed = []
    for command in updates.allowed:
        name, old, new = command
        # A scoped client is not shown the tags, so it may offer one that is there. That is no change.
        is_known_tag = name.startswith(refnames.TAGS) and not old and new and state.refs.oid(name) == new
        if name in denied and is_known_tag:
            del denied[name]
        else:
            allowed.append(command)
    return replace(updates, allowed=allowed).refuse(denied, PermissionDenied)


def _set_landings_aside(updates: Updates) -> Updates:
    landings = [command for command in updates.allowed if command.name.startswith(refnames.LANDING)]
    if not landings:
        return updates
    if updates.atomic and len(updates.allowed) > 1:
        return updates.refuse_all("a landing cannot be part of an atomic push")
    updates = updates.refuse(
        {name: "refs/land/ holds nothing to delete" for name, _, new in landings if not new}
    )
    return replace(
        updates,
        allowed=[command for command in updates.allowed if not command.name.startswith(refnames.LANDING)],
        landings=[command for command in landings if command.new],
    )


def _check_rules(updates: Updates, state: State, origin: pb.Origin, landed: bool) -> Updates:
    """Refuse what Ref-CAS would in this state, even if every update is a fast-forward."""
    moves = [
        pb.RefUpdate(name=name, expected=old, new=new, fast_forward=True, landed=landed)
        for name, old, new in updates.allowed
    ]
    transactions = [moves] if updates.atomic else [[move] for move in moves]
    draft = PendingRefs(state)
    outcomes = [draft.update(transaction, origin) for transaction in transactions]
    return _less_refused(updates, [outcome for outcome in outcomes if outcome])
