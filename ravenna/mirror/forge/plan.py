"""Decide what a sync does with each ref. Pure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.git.refnames import BRANCHES, TAGS
from ravenna.mirror.forge.ledger import Entry, Ledger, may_be_synced

Selector = Callable[[bytes], bool]
Contains = Callable[[bytes, bytes], bool]  # whether a tip here has a commit in its history

_ADVICE = "--overwrite takes the upstream's"
_FOREIGN = f"it was made here, and differs from the upstream's; {_ADVICE}"


class Change(NamedTuple):
    ref: bytes
    old: bytes
    new: bytes
    lag_seconds: int | None = None


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    problems: dict[bytes, str] = field(default_factory=dict)  # the refs that were left as they are
    notes: list[str] = field(default_factory=list)
    lfs_objects: int = 0


class Inward(NamedTuple):
    entries: dict[bytes, Entry]  # as they are to be
    problems: dict[bytes, str]
    diverged: list[bytes]  # went out from here, and have since been changed upstream


def plan_inward(
    ledger: Ledger, upstream: Mapping[bytes, bytes], wanted: Selector, forced: Selector
) -> Inward:
    """The ledger must have been read first, so that the upstream has whatever it says was sent."""
    plan = Inward({}, {}, [])
    for name in sorted(filter(wanted, filter(may_be_synced, {*upstream, *ledger.entries}))):
        entry, theirs = ledger[name], upstream.get(name, b"")
        taken = Entry(here=theirs, brought=theirs)
        if forced(name) and (theirs or entry.brought):
            if entry != taken:
                plan.entries[name] = taken
        elif entry.brought:
            # A push that was killed may not have noted that the upstream took its commit.
            if entry.here not in (_settled(entry, theirs).agreed, theirs):
                plan.problems[name] = f"it was {'moved' if entry.here else 'deleted'} here; {_ADVICE}"
            elif theirs != entry.agreed:
                plan.entries[name] = taken
        elif entry.sent or entry.sending:
            has_changed = theirs not in (b"", entry.here, entry.sent, entry.sending, entry.shared)
            if has_changed and entry.shared:
                plan.problems[name] = _FOREIGN
            elif has_changed:
                plan.diverged.append(name)
            elif not (theirs or entry.here or entry.sending):
                plan.entries[name] = Entry()
        elif not entry.here:
            plan.entries[name] = taken
        elif theirs and theirs != entry.here:
            plan.problems[name] = _FOREIGN
    return plan


class Send(NamedTuple):
    ref: bytes
    new: bytes
    theirs: bytes
    forced: bool  # Then it goes ahead only if the upstream still has `theirs`.


class Outward(NamedTuple):
    entries: dict[bytes, Entry]  # as they are to be before anything is sent
    sends: list[Send]
    blocked: list[bytes]  # Sending these would lose what someone else has put upstream.


def unsent(ledger: Ledger, wanted: Selector, deleting: bool) -> list[bytes]:
    """What a sync brought in is agreed, and so never goes back out."""
    return sorted(
        name
        for name, entry in ledger.entries.items()
        if (entry.sending or entry.here != entry.agreed) and (entry.here or deleting) and wanted(name)
    )


def left_behind(ledger: Ledger, wanted: Selector) -> list[bytes]:
    """Deleted here. Their records go once the upstream has deleted them too."""
    return [name for name, entry in ledger.entries.items() if not entry.here and any(entry) and wanted(name)]


def plan_outward(
    ledger: Ledger,
    upstream: Mapping[bytes, bytes],
    names: list[bytes],
    wanted: Selector,
    overwritten: Selector,
    contains: Contains,
) -> Outward:
    plan = Outward({}, [], [])
    for name in left_behind(ledger, wanted):
        theirs = upstream.get(name, b"")
        plan.entries[name] = _settled(ledger[name], theirs) if theirs else Entry()
    for name in names:
        theirs = upstream.get(name, b"")
        entry = _settled(ledger[name], theirs)
        if theirs == entry.here:
            plan.entries[name] = delivered(_noting_others(entry, theirs), theirs)
            continue
        if entry.here == entry.agreed and not overwritten(name):
            plan.entries[name] = entry if entry.agreed else Entry()
            continue
        forced = overwritten(name) or _may_force(entry, theirs, contains)
        if forced or (entry.here and not name.startswith(TAGS) and contains(entry.here, theirs)):
            plan.entries[name] = _noting_others(entry, theirs)._replace(sending=entry.here)
            plan.sends.append(Send(name, entry.here, theirs, forced))
        else:
            plan.entries[name] = entry
            plan.blocked.append(name)
    return plan


def plan_offers(
    ledger: Ledger, upstream: Mapping[bytes, bytes], wanted: Selector, contains: Contains
) -> dict[bytes, bytes]:
    """The upstream's tips that should be stored here, for their branches to merge."""
    offers = {}
    for name, entry in ledger.entries.items():
        theirs = upstream.get(name, b"")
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


def delivered(entry: Entry, oid: bytes) -> Entry:
    if not oid:
        return Entry(entry.here)
    sent = b"" if oid == entry.brought else oid
    return entry._replace(sent=sent, sending=b"", shared=entry.shared and oid, offered=b"")


def _may_force(entry: Entry, theirs: bytes, contains: Contains) -> bool:
    """Only what was put there from here is ever rewritten there."""
    if not theirs:
        return True
    if not entry.here:
        return theirs == entry.agreed
    if theirs != entry.sent or entry.brought or entry.shared:
        return False
    return not entry.foreign or contains(entry.here, entry.foreign)


def _noting_others(entry: Entry, theirs: bytes) -> Entry:
    """The entry of a ref that is going out, with what a later rewrite must not drop."""
    if not theirs or entry.brought:
        return entry._replace(shared=b"", foreign=b"")
    if entry.here and (entry.shared or not entry.sent):
        return entry._replace(shared=entry.here)
    return entry if theirs == entry.sent else entry._replace(foreign=theirs)


def _settled(entry: Entry, theirs: bytes) -> Entry:
    """The upstream shows whether it took what was being sent."""
    if theirs and theirs == entry.sending:
        return delivered(entry, theirs)
    return entry._replace(sending=b"", shared=entry.shared and entry.sent)
