"""Decide what a sync does with each ref. Pure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ravenna.mirror.forge.ledger import Entry, Ledger, may_be_synced

Selector = Callable[[bytes], bool]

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
            if entry.here not in (entry.agreed, theirs):
                plan.problems[name] = f"it was {'moved' if entry.here else 'deleted'} here; {_ADVICE}"
            elif theirs != entry.agreed:
                plan.entries[name] = taken
        elif entry.sent or entry.sending:
            if theirs and theirs not in entry and entry.shared:
                plan.problems[name] = _FOREIGN
            elif theirs and theirs not in entry:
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
    problems: dict[bytes, str]


def unsent(ledger: Ledger, wanted: Selector, deleting: bool) -> list[bytes]:
    """What a sync brought in is agreed, and so never goes back out."""
    return sorted(
        name
        for name, entry in ledger.entries.items()
        if (entry.sending or entry.here != entry.agreed) and (entry.here or deleting) and wanted(name)
    )


def left_behind(ledger: Ledger, wanted: Selector) -> list[bytes]:
    """Deleted here. Their records keep their objects, and so should go as soon as they can."""
    return [name for name, entry in ledger.entries.items() if not entry.here and any(entry) and wanted(name)]


def plan_outward(
    ledger: Ledger, upstream: Mapping[bytes, bytes], names: list[bytes], wanted: Selector
) -> Outward:
    plan = Outward({}, [], {})
    for name in left_behind(ledger, wanted):
        theirs = upstream.get(name, b"")
        plan.entries[name] = _settled(ledger[name], theirs) if theirs else Entry()
    for name in names:
        theirs = upstream.get(name, b"")
        entry = _settled(ledger[name], theirs)
        if not theirs or entry.brought:
            entry = entry._replace(shared=b"")
        elif entry.here and (entry.shared or not entry.sent):
            entry = entry._replace(shared=entry.here)
        if theirs == entry.here:
            plan.entries[name] = delivered(entry, theirs)
        elif entry.here == entry.agreed:
            plan.entries[name] = entry if entry.agreed else Entry()
        elif entry.here or theirs == entry.agreed:
            # Only a ref that was created there from here is ever rewritten there.
            forced = not (theirs and entry.here) or (
                theirs == entry.sent and not (entry.brought or entry.shared)
            )
            plan.entries[name] = entry._replace(sending=entry.here)
            plan.sends.append(Send(name, entry.here, theirs, forced))
        else:
            plan.problems[name] = "it has changed upstream, and so is not deleted there"
    return plan


def delivered(entry: Entry, oid: bytes) -> Entry:
    sent = b"" if oid == entry.brought else oid
    return Entry(entry.here, entry.brought if oid else b"", sent, b"", entry.shared and oid)


def _settled(entry: Entry, theirs: bytes) -> Entry:
    """The upstream shows whether it took what was being sent."""
    if theirs and theirs == entry.sending:
        return delivered(entry, theirs)
    return entry._replace(sending=b"", shared=entry.shared and entry.sent)
