"""The rules for updating refs, applied to a state plus the updates accepted so far."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sortedcontainers import SortedList

from ravenna.errors import FETCH_FIRST, show
from ravenna.git.refnames import BRANCHES, OWN, TAGS, landing_ref, matches
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.ref_quota import RefQuota
from ravenna.refcas.state import State

NO_FORCE = "the ref is protected from force pushes"


def forbids_force(state: State, name: bytes) -> bool:
    rules = () if name.startswith(OWN) else state.header.settings.rules
    return any(rule.deny_force and matches(rule.pattern, name) for rule in rules)


def has_rules(state: State, name: bytes) -> bool:
    """Whether any of the repository's rules is about this ref."""
    rules = state.header.settings.rules
    return bool(rules) and any(matches(rule.pattern, name) for rule in rules)


class PendingRefs:
    """Leaves the state as it is. The sequencer decides with one; a replica uses one to refuse a
    push early, before it stores anything."""

    def __init__(self, state: State) -> None:
        self._refs = state.refs
        self._rules = list(state.header.settings.rules)
        self.head = state.header.head
        self._changed: dict[bytes, bytes] = {}
        # A name each time that a ref came to exist (True) or ceased to (False). Most drafts have none.
        self._events: defaultdict[bool, SortedList[bytes]] = defaultdict(SortedList)
        self._quota = RefQuota(state)

    def oid(self, name: bytes) -> bytes:
        oid = self._changed.get(name)
        return self._refs.oid(name) if oid is None else oid

    def update(self, updates: Sequence[pb.RefUpdate], origin: pb.Origin) -> pb.Outcome | None:
        """Make all of the updates, or none and say why."""
        if len(updates) > 1:
            [(name, count)] = Counter(update.name for update in updates).most_common(1)
            if count > 1:
                return _refusal(pb.Outcome.INVALID, name, "the ref is updated twice")
        created = []
        for update in updates:
            if refusal := self._judge(update):
                return refusal
            if update.new and not update.expected:
                created.append(update.name)
        deleted = [update.name for update in updates if update.expected and not update.new]
        if reason := self._quota.refusal(created, deleted, origin):
            return _refusal(pb.Outcome.RULE, created[0], reason)
        for update in updates:
            self._put(update.name, update.new)
        # Judged on the result, so that one transaction can replace `a` by `a/b`.
        for name in created:
            if clash := self._clash(name):
                for update in updates:
                    self._put(update.name, update.expected)
                return _refusal(pb.Outcome.NAME_CLASH, name, f"name conflict: {clash}")
        self._quota.count(created, deleted, origin)
        return None

    def move_plainly(self, update: pb.RefUpdate) -> bool:
        """A short cut for `update`, which says whether it has made the move.

        Nearly every update moves one ref from where it is, in a repository with no rules.
        """
        name = update.name
        expected = update.expected
        new = update.new
        if self._rules or not (expected and new) or self.oid(name) != expected:
            return False
        self._changed[name] = new
        return True

    def _judge(self, update: pb.RefUpdate) -> pb.Outcome | None:
        name, expected, new = update.name, update.expected, update.new
        if (current := self.oid(name)) != expected:
            where = f"is now at {current.hex()}" if current else "no longer exists"
            return _refusal(pb.Outcome.MOVED, name, f"{FETCH_FIRST}: the ref {where}")
        if expected and not new and name == self.head:
            return _refusal(pb.Outcome.RULE, name, "the default branch cannot be deleted; set another first")
        for rule in self._rules if new != expected and not name.startswith(OWN) else ():
            if matches(rule.pattern, name):
                if rule.land_only and not update.landed and name.startswith(BRANCHES):
                    reason = f"the branch moves only by landing: push to {show(landing_ref(name))}"
                    return _refusal(pb.Outcome.RULE, name, reason)
                if not expected:
                    continue
                if rule.deny_delete and not new:
                    return _refusal(pb.Outcome.RULE, name, "the ref is protected from deletion")
                # To Git, any move of a tag is forced.
                if rule.deny_force and new and (not update.fast_forward or name.startswith(TAGS)):
                    return _refusal(pb.Outcome.RULE, name, NO_FORCE)
        return None

    def _put(self, name: bytes, oid: bytes) -> None:
        if bool(oid) != bool(self.oid(name)):
            self._events[bool(oid)].add(name)
        self._changed[name] = oid

    def _clash(self, name: bytes) -> str | None:
        for folder in _folders(name):
            if self.oid(folder):
                return f"{show(folder)} exists"
        came, went = self._events[True], self._events[False]
        if count_under(self._refs.names, name) + count_under(came, name) - count_under(went, name):
            return f"there are refs under {show(name)}/"
        return None


def count_under(names: "SortedList[bytes]", folder: bytes) -> int:
    return names.bisect_left(folder + b"0") - names.bisect_left(folder + b"/")  # "0" follows "/"


def _folders(name: bytes) -> Iterator[bytes]:
    while name := name.rpartition(b"/")[0]:
        yield name


def _refusal(refusal: pb.Outcome.Refusal, name: bytes, reason: str) -> pb.Outcome:
    return pb.Outcome(refusal=refusal, ref=name, reason=reason)
