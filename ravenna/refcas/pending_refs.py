"""The rules for updating refs, applied to a state plus the updates accepted so far. Pure.

`rules.py` says how to add a rule.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sortedcontainers import SortedList

from ravenna.errors import FETCH_FIRST, show
from ravenna.git.refnames import BRANCHES, CANDIDATES, INTERNAL, TAGS, landing_ref, matches
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.gates import RESERVED, is_reserved
from ravenna.refcas.ref_quota import RefQuota
from ravenna.refcas.state import State
from ravenna.refcas.statuses import PendingStatuses

NO_FORCE = "the ref is protected from force pushes"


def forbids_force(state: State, name: bytes) -> bool:
    """Whether a rule lets this ref move only by a fast-forward."""
    if name.startswith(INTERNAL):  # No rule applies to Ravenna's own refs.
        return False
    return any(rule.deny_force and matches(rule.pattern, name) for rule in state.header.settings.rules)


def has_rules(state: State, name: bytes) -> bool:
    """Whether any of the repository's rules is about this ref."""
    rules = state.header.settings.rules
    return bool(rules) and (any(matches(rule.pattern, name) for rule in rules) or is_reserved(rules, name))


class PendingRefs:
    """A repository's refs as they would be after some updates. It leaves the state as it is.

    The sequencer decides with one. A replica uses one to refuse a push early, before it stores anything.
    """

    def __init__(self, state: State) -> None:
        self._refs = state.refs
        self._rules = list(state.header.settings.rules)
        self.head = state.header.head  # the default branch
        self._changed: dict[bytes, bytes] = {}  # the new oid of each updated ref; empty for a deleted one
        # A name for each time that a ref came to exist (under True) or ceased to (under False). The lists
        # are made on demand, since most batches only move refs.
        self._existence_changes: defaultdict[bool, SortedList[bytes]] = defaultdict(SortedList)
        self._quota = RefQuota(state)
        self._queues = state.queues
        self.statuses = PendingStatuses(state.statuses)

    def oid(self, name: bytes) -> bytes:
        """Return where a ref points after the pending updates, or b"" if it does not exist."""
        oid = self._changed.get(name)
        return self._refs.oid(name) if oid is None else oid

    def update(
        self, updates: Sequence[pb.RefUpdate], origin: pb.Origin, by_queue: bool = False
    ) -> pb.Outcome | None:
        """Make all of one transaction's updates and return None, or make none and return the refusal.

        `by_queue` says that it is a merge queue's, whose own refs no rule and no quota restricts.
        """
        if len(updates) > 1:
            [(name, count)] = Counter(update.name for update in updates).most_common(1)
            if count > 1:
                return _refusal(pb.Outcome.INVALID, name, "the ref is updated twice")

        created = []
        for update in updates:
            refusal = self._check_update(update, by_queue)
            if refusal:
                return refusal
            if update.new and not update.expected:
                created.append(update.name)
        deleted = [update.name for update in updates if update.expected and not update.new]
        over_quota = self._quota.refusal(created, deleted, origin)
        if over_quota and not by_queue:
            return _refusal(pb.Outcome.REF_QUOTA, created[0], over_quota)

        # Name conflicts are judged on the result, so that one transaction can replace `a` by `a/b`. So the
        # updates are made first, and undone if there is one.
        for update in updates:
            self._put(update.name, update.new)
        for name in created:
            conflict = self._name_conflict(name)
            if conflict:
                for update in updates:
                    self._put(update.name, update.expected)
                return _refusal(pb.Outcome.NAME_CLASH, name, f"name conflict: {conflict}")
        self._quota.count(created, deleted, origin)
        return None

    def try_plain_move(self, update: pb.RefUpdate) -> bool:
        """Try a short cut for `update`. Returns False, having changed nothing, if `update` must decide.

        Nearly every update moves one ref from where it is, in a repository with no rules.
        """
        name = update.name
        expected = update.expected
        new = update.new
        if self._rules or not (expected and new) or self.oid(name) != expected:
            return False
        self._changed[name] = new
        return True

    def _check_update(self, update: pb.RefUpdate, by_queue: bool) -> pb.Outcome | None:
        """Return the refusal of one update, or None if it is allowed."""
        name = update.name
        expected = update.expected
        new = update.new
        current = self.oid(name)
        if not by_queue and not expected and current and self._queues.is_candidate(name):
            return _refusal(pb.Outcome.RULE, name, RESERVED)  # A push is not shown that it exists.
        if current != expected:  # This is the compare of compare-and-swap.
            where = f"is now at {current.hex()}" if current else "no longer exists"
            return _refusal(pb.Outcome.MOVED, name, f"{FETCH_FIRST}: the ref {where}")
        if by_queue and name.startswith(CANDIDATES) and not update.landed:
            return None
        if expected and not new and name == self.head:
            return _refusal(pb.Outcome.RULE, name, "the default branch cannot be deleted; set another first")
        # No rule applies to an update that changes nothing, or to Ravenna's own refs.
        if self._rules and new != expected and not name.startswith(INTERNAL):
            reason = self._check_rules(update)
            if reason:
                return _refusal(pb.Outcome.RULE, name, reason)
        return None

    def _check_rules(self, update: pb.RefUpdate) -> str | None:
        """Return why the repository's ref rules forbid an update, or None. A new ref rule goes here."""
        name = update.name
        # A ref that was there before the gate may be deleted.
        if is_reserved(self._rules, name) and (update.new or self._queues.is_candidate(name)):
            return RESERVED
        for rule in self._rules:
            if not matches(rule.pattern, name):
                continue
            if rule.land_only and not update.landed and name.startswith(BRANCHES):
                return f"the branch moves only by landing: push to {show(landing_ref(name))}"
            for check in rule.required_checks:
                status = self.statuses.get(update.new, check)
                if not status or status.state != pb.Status.SUCCESS:
                    return f"the branch moves only to a commit that has passed the check {check}"
            if not update.expected:  # The rules below protect only a ref that exists.
                continue
            if rule.deny_delete and not update.new:
                return "the ref is protected from deletion"
            # To Git, any move of a tag is forced.
            if rule.deny_force and update.new and (not update.fast_forward or name.startswith(TAGS)):
                return NO_FORCE
        return None

    def _put(self, name: bytes, oid: bytes) -> None:
        will_exist = bool(oid)
        if will_exist != bool(self.oid(name)):
            self._existence_changes[will_exist].add(name)
        self._changed[name] = oid

    def _name_conflict(self, name: bytes) -> str | None:
        """Describe the ref that rules this name out, if any. Git's refs are paths, so `a` excludes `a/b`."""
        for directory in _parent_directories(name):
            if self.oid(directory):
                return f"{show(directory)} exists"
        stored = count_under(self._refs.names, name)
        created = count_under(self._existence_changes[True], name)
        deleted = count_under(self._existence_changes[False], name)
        if stored + created - deleted:
            return f"there are refs under {show(name)}/"
        return None


def count_under(names: "SortedList[bytes]", directory: bytes) -> int:
    """Count the names that start with `directory` and a slash, without going through them."""
    return names.bisect_left(directory + b"0") - names.bisect_left(directory + b"/")  # "0" follows "/"


def _parent_directories(name: bytes) -> Iterator[bytes]:
    while name := name.rpartition(b"/")[0]:
        yield name


def _refusal(refusal: pb.Outcome.Refusal, name: bytes, reason: str) -> pb.Outcome:
    return pb.Outcome(refusal=refusal, ref=name, reason=reason)
