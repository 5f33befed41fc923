"""Decide what a round does with each ref, from the ledger and the upstream's refs. Nothing here does I/O.

Two rules hold, unless the user gives --overwrite:

- A pull creates the refs that are new upstream. Otherwise it changes only a ref that it brought in, and that
  has not been moved here on its own since.
- A push rewrites only commits that were sent from here, and any other move must be a fast-forward. With
  --delete it also deletes a ref, whoever made it, if that has not changed upstream since both sides agreed.

A branch that moves only by landing is not pulled in that way: see `plan_landing`.

All names are those that the refs have here. In this module `theirs` is a ref's oid upstream, and is empty
if the upstream has no such ref. docs/mirrors.md has the same cases as the user sees them.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.git.refnames import BRANCHES, TAGS
from ravenna.mirror.forge.ledger import Entry, Ledger
from ravenna.mirror.forge.mapping import may_be_synced

Selector = Callable[[bytes], bool]  # whether a ref's name matches the user's patterns
Contains = Callable[[bytes, bytes], bool]  # of a tip here and a commit: whether the tip has it in its history

_ADVICE = "--overwrite takes the upstream's"
_MADE_ON_BOTH_SIDES = f"it was made here, and differs from the upstream's; {_ADVICE}"


class Change(NamedTuple):
    """A ref that a round has moved, here or upstream. An empty oid means no ref."""

    ref: bytes
    old: bytes
    new: bytes
    lag_seconds: int | None = None  # for a push: how long after it moved here


class LandingReport(NamedTuple):
    """How the upstream's tip stands with a branch that moves only by landing."""

    commit: bytes
    state: str  # "landed", "queued", "refused" or "conflict"
    detail: str  # for the user
    entry_id: int = 0  # in the merge queue


@dataclass
class Outcome:
    """What one round did, for the user. It is filled in as the round goes."""

    changes: list[Change] = field(default_factory=list)
    problems: dict[bytes, str] = field(default_factory=dict)  # the refs that were left as they are, and why
    notes: list[str] = field(default_factory=list)
    landings: dict[bytes, LandingReport] = field(default_factory=dict)  # by branch
    lfs_objects: int = 0  # how many were copied


class PullPlan(NamedTuple):
    """What a round of `mirror sync` is to do."""

    entries: dict[bytes, Entry]  # those to store, as they are to be
    problems: dict[bytes, str]  # the refs that must be left alone, and why
    diverged: list[bytes]  # were made here and sent, and have since been changed upstream


def plan_pull(
    ledger: Ledger, upstream: Mapping[bytes, bytes], wanted: Selector, overwritten: Selector
) -> PullPlan:
    """Decide which of the wanted refs follow the upstream.

    The ledger must have been read before the upstream was listed, so that the upstream has whatever the
    ledger says was sent.
    """
    plan = PullPlan({}, {}, [])
    for name in sorted({*upstream, *ledger.entries}):
        if not (may_be_synced(name) and wanted(name)):
            continue
        entry = ledger[name]
        theirs = upstream.get(name, b"")
        following = Entry(here=theirs, brought=theirs)

        if overwritten(name) and (theirs or entry.brought):
            if entry != following:
                plan.entries[name] = following
        elif entry.brought:  # It came from the upstream.
            # A push that was killed may not have recorded that the upstream accepted its commit.
            if entry.here not in (_resolve_sending(entry, theirs).agreed, theirs):
                plan.problems[name] = f"it was {'moved' if entry.here else 'deleted'} here; {_ADVICE}"
            elif theirs != entry.agreed:
                plan.entries[name] = following
        elif entry.sent or entry.sending:  # It was made here, and has gone out.
            has_changed = theirs not in (b"", entry.here, entry.sent, entry.sending, entry.shared)
            if has_changed and entry.shared:
                plan.problems[name] = _MADE_ON_BOTH_SIDES
            elif has_changed:
                plan.diverged.append(name)
            elif not (theirs or entry.here or entry.sending):  # It is gone on both sides.
                plan.entries[name] = Entry()
        elif not entry.here:  # It is new upstream.
            plan.entries[name] = following
        elif theirs and theirs != entry.here:
            plan.problems[name] = _MADE_ON_BOTH_SIDES
    return plan


class LandingStep(enum.Enum):
    """What a sync does about a branch that moves only by landing."""

    RECORD = enum.auto()  # The branch has the upstream's tip, and only the records lag.
    LAND = enum.auto()
    REWRITTEN_UPSTREAM = enum.auto()  # Merging the two would undo a force push there.
    REWRITTEN_HERE = enum.auto()  # It would bring back commits that were dropped here, perhaps to erase them.


def plan_landing(entry: Entry, theirs: bytes, contains: Contains) -> LandingStep:
    """Decide about a branch that moves only by landing, and that the upstream has."""
    if theirs == entry.here:
        return LandingStep.RECORD
    entry = _resolve_sending(entry, theirs)
    if is_rewound(entry, theirs, contains):
        return LandingStep.REWRITTEN_UPSTREAM
    if entry.here and contains(entry.here, theirs):
        return LandingStep.RECORD
    if entry.agreed and not (entry.here and contains(entry.here, entry.agreed)):
        return LandingStep.REWRITTEN_HERE
    if not all(contains(theirs, commit) for commit in _had_by_both(entry, contains)):
        return LandingStep.REWRITTEN_UPSTREAM
    return LandingStep.LAND


def is_rewound(entry: Entry, theirs: bytes, contains: Contains) -> bool:
    """Whether the upstream has moved a branch back, to before a commit that both sides had."""
    return any(commit != theirs and contains(commit, theirs) for commit in _had_by_both(entry, contains))


def _had_by_both(entry: Entry, contains: Contains) -> list[bytes]:
    """The upstream's earlier tips that the branch has. A queued one may have landed since the last sync."""
    earlier_tips = (entry.agreed, entry.queued)
    return [commit for commit in earlier_tips if commit and entry.here and contains(entry.here, commit)]


def mark_landed(entry: Entry, theirs: bytes) -> Entry:
    """A branch's entry once it has the upstream's tip in its history."""
    sending = b"" if entry.sending == theirs else entry.sending  # That push may be on its way.
    return Entry(here=entry.here, brought=theirs, sending=sending)


class Send(NamedTuple):
    """One update of a ref upstream."""

    ref: bytes
    new: bytes  # empty for a deletion
    theirs: bytes
    forced: bool  # It need not be a fast-forward, but goes ahead only if the upstream still has `theirs`.


class PushPlan(NamedTuple):
    """What a round of `mirror push` is to do."""

    entries: dict[bytes, Entry]  # those to store before anything is sent
    sends: list[Send]
    blocked: list[bytes]  # Sending these would lose what someone else has put upstream.


def unsent(ledger: Ledger, wanted: Selector, deleting: bool) -> list[bytes]:
    """The refs that have changed here since both sides agreed, or whose last push has no known result.

    What a sync brought in counts as agreed, so it never goes back out.
    """
    return sorted(
        name
        for name, entry in ledger.entries.items()
        if (entry.sending or entry.here != entry.agreed) and (entry.here or deleting) and wanted(name)
    )


def deleted_here(ledger: Ledger, wanted: Selector) -> list[bytes]:
    """The refs that are gone here and still have records. Those go once the upstream has deleted them too."""
    return [name for name, entry in ledger.entries.items() if not entry.here and any(entry) and wanted(name)]


def plan_push(
    ledger: Ledger,
    upstream: Mapping[bytes, bytes],
    names: list[bytes],
    *,
    wanted: Selector,
    overwritten: Selector,
    is_land_only: Selector,
    contains: Contains,
) -> PushPlan:
    """Decide which of the named refs are sent, and bring the records of deleted refs up to date."""
    plan = PushPlan({}, [], [])
    for name in deleted_here(ledger, wanted):
        theirs = upstream.get(name, b"")
        plan.entries[name] = _resolve_sending(ledger[name], theirs) if theirs else Entry()

    for name in names:
        theirs = upstream.get(name, b"")
        entry = _resolve_sending(ledger[name], theirs)
        if theirs == entry.here:  # The upstream has it already.
            plan.entries[name] = mark_sent(_note_others_commits(entry, theirs), theirs)
            continue
        if entry.here == entry.agreed and not overwritten(name):  # Only a push in doubt made it look unsent.
            plan.entries[name] = entry if entry.agreed else Entry()
            continue
        # A fast-forward would put back what someone has taken off the upstream's branch on purpose.
        if theirs and is_land_only(name) and not overwritten(name) and is_rewound(entry, theirs, contains):
            plan.entries[name] = entry
            plan.blocked.append(name)
            continue
        forced = overwritten(name) or _may_force(entry, theirs, contains)
        # To Git, no move of a tag is a fast-forward.
        if forced or (entry.here and not name.startswith(TAGS) and contains(entry.here, theirs)):
            plan.entries[name] = _note_others_commits(entry, theirs)._replace(sending=entry.here)
            plan.sends.append(Send(name, entry.here, theirs, forced))
        else:
            plan.entries[name] = entry
            plan.blocked.append(name)
    return plan


def plan_offers(
    ledger: Ledger,
    upstream: Mapping[bytes, bytes],
    wanted: Selector,
    is_land_only: Selector,
    contains: Contains,
) -> dict[bytes, bytes]:
    """The branches to which someone else has pushed upstream, each with the tip to store here for a merge."""
    offers = {}
    for name, entry in ledger.entries.items():
        theirs = upstream.get(name, b"")
        if theirs and theirs == entry.offered and is_land_only(name) and wanted(name):
            # A sync has stored it to land it, and would only store it again.
            if not (entry.here and contains(entry.here, theirs)):
                offers[name] = theirs
            continue
        if not (entry.here and entry.agreed and wanted(name) and name.startswith(BRANCHES)):
            continue
        if theirs in (b"", entry.here, entry.agreed):
            continue
        if entry.brought and entry.here == entry.agreed:  # The next sync brings it in.
            continue
        # After a rewrite here the upstream's history has the old commits, which may have been erased.
        if contains(entry.here, entry.agreed) and not contains(entry.here, theirs):
            offers[name] = theirs
    return offers


def mark_sent(entry: Entry, oid: bytes) -> Entry:
    """A ref's entry once the upstream is known to have it at `oid`. An empty oid means a deletion."""
    if not oid:
        return Entry(entry.here)
    return entry._replace(
        sent=b"" if oid == entry.brought else oid,
        sending=b"",
        shared=oid if entry.shared else b"",
        offered=b"",
    )


def _may_force(entry: Entry, theirs: bytes, contains: Contains) -> bool:
    """Whether replacing `theirs` is safe without being a fast-forward."""
    if not theirs:
        return True
    if not entry.here:  # A deletion goes out only if the ref has not changed upstream.
        return theirs == entry.agreed
    # Only a ref that a push from here created, and last moved, is ever rewritten there.
    if theirs != entry.sent or entry.brought or entry.shared:
        return False
    return not entry.foreign or contains(entry.here, entry.foreign)


def _note_others_commits(entry: Entry, theirs: bytes) -> Entry:
    """The entry of a ref that is going out, with what a later rewrite must not drop."""
    if not theirs or entry.brought:  # There is nothing to drop, or else it is never forced anyway.
        return entry._replace(shared=b"", foreign=b"")
    if entry.here and (entry.shared or not entry.sent):  # The upstream had it first.
        return entry._replace(shared=entry.here)
    if theirs != entry.sent:  # Someone else has pushed to it since it was last sent.
        return entry._replace(foreign=theirs)
    return entry


def _resolve_sending(entry: Entry, theirs: bytes) -> Entry:
    """Settle a push whose result was never recorded, by whether the upstream has what was being sent."""
    if theirs and theirs == entry.sending:
        return mark_sent(entry, theirs)
    return entry._replace(sending=b"", shared=entry.sent if entry.shared else b"")
