"""Decide what becomes of a push's commands, as far as a replica can before Ref-CAS does. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence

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
from ravenna.git.hashes import COMMIT, describe
from ravenna.git.receive import Command
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.draft import Draft, forbids_force
from ravenna.refcas.state import State
from ravenna.replica.connectivity import Target

IN_SYMPATHY = f"{ATOMIC_FAILED}: another ref was refused"


class Plan:
    """Which of a push's commands are still going ahead, and why the others are not."""

    landed = False  # whether they come from a landing queue

    def __init__(self, commands: Sequence[Command], atomic: bool) -> None:
        # Deletions go first, so that one push can replace `a` by `a/b`.
        self.pending = sorted(commands, key=lambda command: bool(command.new))
        self.landings: list[Command] = []  # These are no updates, and go to a queue afterwards.
        self.refusals: dict[bytes, str] = {}
        self.outcomes: Sequence[pb.Outcome] = ()  # once Ref-CAS has answered
        self._atomic = atomic
        self._fault: type[RavennaError] = InvalidArgument  # of the first refusal

    def refuse(self, refusals: Mapping[bytes, str], fault: type[RavennaError] = InvalidArgument) -> None:
        if refusals:
            self._fault = self._fault if self.refusals else fault
            self.refusals.update(refusals)
            self.pending = [command for command in self.pending if command.name not in refusals]
            if self._atomic:
                self.refuse_rest(IN_SYMPATHY)

    def refuse_rest(self, reason: str) -> None:
        self.refusals.update((command.name, reason) for command in self.pending)
        self.pending = []

    @property
    def is_outrun(self) -> bool:
        """Whether it was refused because a ref had moved."""
        return self._fault is Aborted

    def raise_refusal(self) -> None:
        """For the API, where any refusal is the call's."""
        for name, reason in self.refusals.items():
            raise self._fault(f"{show(name)}: {reason.removeprefix(FETCH_FIRST + ': ')}")

    def set_landings_aside(self) -> None:
        landings = [command for command in self.pending if command.name.startswith(refnames.LANDING)]
        if landings and self._atomic and len(self.pending) > 1:
            self.refuse_rest("a landing cannot be part of an atomic push")
        elif landings:
            self.refuse({name: "refs/land/ holds nothing to delete" for name, _, new in landings if not new})
            self.landings = [command for command in landings if command.new]
            self.pending = [
                command for command in self.pending if not command.name.startswith(refnames.LANDING)
            ]

    def check_names(self) -> None:
        refusals = {name: problem for name, _, _ in self.pending if (problem := _name_problem(name))}
        if len(self.pending) > 1:
            counts = Counter(command.name for command in self.pending)
            refusals.update((name, "the ref is updated twice") for name, count in counts.items() if count > 1)
        self.refuse(refusals)

    def denied_to(self, caller: Caller) -> dict[bytes, str]:
        return {
            name: refusal
            for name, _, new in self.pending
            if (refusal := ref_refusal(caller, name) or (not new and deletion_refusal(caller, name)))
        }

    def check_rights(self, denied: Mapping[bytes, str], state: State) -> None:
        """A scoped client is not shown the tags, so it may offer one that is there. That is no change."""
        there = {
            name
            for name, old, new in self.pending
            if name in denied
            and name.startswith(refnames.TAGS)
            and not old
            and state.refs.oid(name) == new != b""
        }
        self.pending = [command for command in self.pending if command.name not in there]
        self.refuse(
            {name: refusal for name, refusal in denied.items() if name not in there}, PermissionDenied
        )

    def needing_proof(self, state: State, forward: set[bytes]) -> list[Command]:
        """The updates of protected refs that are not yet known to be fast-forwards."""
        moves = (command for command in self.pending if command.old and command.new)
        return [move for move in moves if move.name not in forward and forbids_force(state, move.name)]

    def check_state(self, state: State) -> None:
        self._take(self.refusals_in(state))
        if not state.version and not any(command.new for command in self.pending):
            self.refuse_rest("the repository does not exist")

    def refusals_in(self, state: State) -> list[pb.Outcome]:
        """What Ref-CAS would refuse in this state, even if every update is a fast-forward."""
        draft = Draft(state)
        updates = [
            pb.RefUpdate(name=n, expected=old, new=new, fast_forward=True, landed=self.landed)
            for n, old, new in self.pending
        ]
        return [outcome for group in self._grouped(updates) if (outcome := draft.update(group))]

    def check_targets(self, targets: Mapping[bytes, Target]) -> None:
        refusals = {}
        for name, _, new in self.pending:
            if not new:
                continue
            if (target := targets.get(new)) is None:
                refusals[name] = f"missing necessary objects: {new.hex()}"
            elif target.kind != COMMIT and name.startswith(refnames.BRANCHES):
                refusals[name] = f"a branch must point to a commit, not to {describe(target.kind, new)}"
            elif target.peeled is None:
                refusals[name] = "its chain of tags is over the limit"
        self.refuse(refusals)

    def transactions(self, targets: Mapping[bytes, Target], forward: set[bytes]) -> list[list[pb.RefUpdate]]:
        return self._grouped(
            [
                pb.RefUpdate(
                    name=name,
                    expected=old,
                    new=new,
                    peeled=targets[new].peeled if new else None,
                    fast_forward=name in forward,
                )
                for name, old, new in self.pending
            ]
        )

    def conclude(self, outcomes: Sequence[pb.Outcome]) -> None:
        """Take Ref-CAS's answer to the transactions."""
        self.outcomes = outcomes
        if not self._atomic:
            self.refuse({c.name: o.reason for c, o in zip(self.pending, outcomes, strict=True) if o.refusal})
        elif outcomes[0].ref:
            self._take(outcomes[:1])
        elif outcomes[0].refusal:
            self._fault = Unavailable
            self.refuse_rest(outcomes[0].reason)

    def _take(self, refused: Sequence[pb.Outcome]) -> None:
        if refused:
            fault = Aborted if refused[0].refusal == pb.Outcome.MOVED else FailedPrecondition
            self.refuse({outcome.ref: outcome.reason for outcome in refused}, fault)

    def _grouped(self, updates: list[pb.RefUpdate]) -> list[list[pb.RefUpdate]]:
        return [updates] if self._atomic else [[update] for update in updates]


def _name_problem(name: bytes) -> str | None:
    reserved = name.startswith(refnames.OWN) and not name.startswith(refnames.MIRROR)
    if reserved or name + b"/" in (refnames.LANDING, refnames.OWN):
        return "refs/land and refs/ravenna/ are reserved"
    return refnames.name_problem(refnames.landed_on(name))
