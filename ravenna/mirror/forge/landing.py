"""Bring the upstream's commits onto a branch that moves only by landing.

The upstream's tip is first stored as the branch's offer, and then landed with the option `keep-ids`. So it
becomes an ancestor of the branch, and `mirror push` can fast-forward the upstream. On a branch that requires
checks it joins the merge queue like any change. The round does not wait: it records the entry, and later
rounds ask what became of it. That record is also what keeps a refused tip from being queued again.

A sync that is killed before it has recorded its entry joins the same entry in its next round.
"""

import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ravenna.client import Conflict, QueueEntry
from ravenna.errors import (
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
)
from ravenna.git.lfs import ALLOW_MISSING_LFS
from ravenna.git.receive import KEEP_IDS, NOWAIT
from ravenna.git.refnames import landing_ref
from ravenna.limits import Limits
from ravenna.mirror.destination import Destination
from ravenna.mirror.forge import history, offers, records
from ravenna.mirror.forge.ledger import Entry, Ledger
from ravenna.mirror.forge.local import DESTINATION, LocalRepository
from ravenna.mirror.forge.plan import Change, LandingReport, LandingStep, Outcome, mark_landed, plan_landing
from ravenna.mirror.job import Job
from ravenna.proto.spelling import to_text

# The states of a `LandingReport`.
LANDED = "landed"
QUEUED = "queued"
REFUSED = "refused"
CONFLICT = "conflict"

_UNCHANGED = "unchanged"  # the outcome of a landing of what the branch has already
_TICKET_BYTES = 8
_POLL_SECONDS = 0.5
_PATHS_SHOWN_MAX = 5


class BranchLander:
    """Lands for one round. For each branch call `has_work`, `prepare` and `land`, until one says no."""

    def __init__(
        self,
        local: LocalRepository,
        ledger: Ledger,
        outcome: Outcome,
        allow_missing_lfs: bool,
        retrying: bool,
    ) -> None:
        self._local = local
        self._job = local.job
        self._destination = local.job.destination
        self._ledger = ledger
        self._outcome = outcome
        self._retrying = retrying
        self._options = [KEEP_IDS, NOWAIT, *([ALLOW_MISSING_LFS] if allow_missing_lfs else [])]

    def has_work(self, name: bytes, theirs: bytes) -> bool:
        """Whether the upstream's tip needs a closer look. That the branch has moved on here is no fault."""
        entry = self._ledger[name]
        if theirs:
            return theirs != entry.agreed or bool(entry.queued or entry.blocked or entry.offered)
        if entry.here and entry.brought:
            self._outcome.problems[name] = "it was deleted upstream, and a land-only branch stays"
        self._withdraw(name, theirs)
        return False

    def prepare(self, name: bytes, theirs: bytes) -> bool:
        """Settle all that needs no landing, and say whether one is needed. `theirs` has been fetched."""
        here = self._ledger[name].here
        if here:
            self._local.fetch(DESTINATION, [here], ())
        step = plan_landing(self._ledger[name], theirs, partial(history.contains, self._local))
        self._withdraw(name, theirs)
        entry = self._ledger[name]
        if step is LandingStep.RECORD:
            if entry.queued == theirs:
                self._report(
                    name, LandingReport(theirs, LANDED, f"{_short(theirs)} has landed", _id_of(entry))
                )
            self._store(name, mark_landed(entry, theirs))
            return False
        if step is LandingStep.REWRITTEN_UPSTREAM:
            self._outcome.problems[name] = offers.explain_rewrite(self._job, name)
            return False
        if step is LandingStep.REWRITTEN_HERE:
            self._outcome.problems[name] = (
                "it was rewritten or deleted here, and the upstream's commits would bring back what was "
                "dropped; see `ravenna mirror push --overwrite`"
            )
            return False
        if entry.queued != theirs:
            return True
        report = report_on_queued(self._destination, entry)
        # Landing again finds that it has just landed, or says at once what conflicts.
        if report.state in (LANDED, CONFLICT) or (report.state == REFUSED and self._retrying):
            return True
        self._report(name, report)
        return False

    def land(self, name: bytes, theirs: bytes) -> None:
        """Land the upstream's tip, which the server has, or put it into the branch's merge queue."""
        destination = self._destination
        entry = self._ledger[name]
        options = [option.decode() for option in self._options]
        try:
            result = destination.client.land(destination.name, name, theirs.hex(), push_options=options)
        except Conflict as conflict:
            self._report(name, LandingReport(theirs, CONFLICT, self._explain(name, theirs, conflict)))
            self._store(name, entry._replace(blocked=theirs))
            return
        except (FailedPrecondition, InvalidArgument, LimitExceeded, PermissionDenied) as error:
            self._report(name, LandingReport(theirs, REFUSED, f"{_short(theirs)} cannot land: {error}"))
            return

        if result.outcome == QUEUED:
            detail = f"{_short(theirs)} is queued as entry {result.entry_id}"
            self._report(name, LandingReport(theirs, QUEUED, detail, result.entry_id))
            ticket = result.entry_id.to_bytes(_TICKET_BYTES)
            self._store(name, entry._replace(queued=theirs, ticket=ticket, blocked=b""))
            return
        tip = bytes.fromhex(result.commit)
        # If nothing moved, the queue has just landed it, or else a push has just sent it out from here.
        has_moved = result.outcome != _UNCHANGED
        if has_moved:
            self._outcome.changes.append(Change(name, entry.here, tip))
        if has_moved or entry.queued == theirs:
            self._report(name, LandingReport(theirs, LANDED, f"{_short(theirs)} has landed"))
        self._ledger.entries[name] = entry = entry._replace(here=tip)  # The server has moved the ref.
        self._store(name, mark_landed(entry, theirs))

    def _withdraw(self, name: bytes, theirs: bytes) -> None:
        """Drop the records of the upstream's earlier tips, and cancel those that it no longer has."""
        entry = self._ledger[name]
        if entry.queued and entry.queued != theirs:
            self._cancel_dropped(name, theirs)
            if theirs and self._has_just_landed(entry):
                entry = mark_landed(entry, entry.queued)._replace(offered=entry.offered)
            else:
                entry = entry._replace(queued=b"", ticket=b"")
        if entry.offered != theirs:
            entry = entry._replace(offered=b"")
        if entry.blocked != theirs:
            entry = entry._replace(blocked=b"")
        self._store(name, entry)

    def _has_just_landed(self, entry: Entry) -> bool:
        """Whether the queued tip is on the branch, and is newer than what the records say both sides have."""
        contains = partial(history.contains, self._local)
        if not (entry.here and contains(entry.here, entry.queued)):
            return False
        return not entry.agreed or contains(entry.queued, entry.agreed)

    def _cancel_dropped(self, name: bytes, theirs: bytes) -> None:
        """Cancel this sync's entries whose commits the upstream's branch no longer has."""
        local = self._local
        client = self._destination.client
        last = find_entry(self._destination, _id_of(self._ledger[name]))
        if not last or last.outcome:
            return
        last_tip = bytes.fromhex(last.head)
        local.fetch(DESTINATION, [last_tip], ())
        dropped = history.parents(local, [last_tip], [theirs] if theirs else [])
        if not dropped:
            return
        entries_max = Limits.queue.queue_entries_max
        [queue] = client.queues(self._destination.name, name, entries_max=entries_max, results_max=0).queues
        for queued in reversed(queue.entries):  # A later one holds the commits of those before it.
            if queued.actor == last.actor and bytes.fromhex(queued.head) in dropped:
                try:
                    client.cancel_entry(self._destination.name, queued.id)
                    result = "so it is cancelled"
                except (FailedPrecondition, NotFound, PermissionDenied) as error:
                    result = f"but it could not be cancelled: {error}"
                self._outcome.notes.append(
                    f"the upstream has dropped the commit of entry {queued.id}, {result}"
                )

    def _store(self, name: bytes, entry: Entry) -> None:
        records.store(self._destination, self._ledger, {name: entry})

    def _report(self, name: bytes, report: LandingReport) -> None:
        self._outcome.landings[name] = report
        if report.state in (REFUSED, CONFLICT):
            self._outcome.problems[name] = report.detail

    def _explain(self, name: bytes, theirs: bytes, conflict: Conflict) -> str:
        paths = ", ".join(conflict.paths[:_PATHS_SHOWN_MAX])
        if len(conflict.paths) > _PATHS_SHOWN_MAX:
            paths += f" and {len(conflict.paths) - _PATHS_SHOWN_MAX} more"
        return f"{_short(theirs)} conflicts with it in {paths}; {advice_on_merging(self._ledger, name)}"


def advice_on_merging(ledger: Ledger, name: bytes) -> str:
    """Tell the user how to merge a branch's offer by hand."""
    offer = shlex.quote(to_text(ledger.offer_ref(name)))
    target = shlex.quote(f"HEAD:{to_text(landing_ref(name))}")
    return (
        f"on that branch in a clone, run `git pull --no-rebase origin {offer}`, commit the merge, "
        f"and run `git push origin {target}`"
    )


def find_entry(destination: Destination, entry_id: int) -> QueueEntry | None:
    """How an entry of a merge queue stands now, or None if its result is no longer kept."""
    with suppress(NotFound):
        for entry in destination.client.follow_entry(destination.name, entry_id):
            return entry
    return None


def report_on_queued(destination: Destination, entry: Entry) -> LandingReport:
    """Ask the server what has become of the tip that a sync has queued."""
    entry_id = _id_of(entry)
    found = find_entry(destination, entry_id)
    subject = f"{_short(entry.queued)} (entry {entry_id})"
    advice = "it is queued again when the upstream moves, or by `ravenna mirror sync --retry`"
    if not found:
        state, detail = REFUSED, f"{subject} has left the queue without landing; {advice}"
    elif not found.outcome:
        state, detail = QUEUED, f"{_short(entry.queued)} is queued as entry {entry_id}. {found.progress}"
    elif found.commit:
        state, detail = LANDED, f"{subject} has landed"
    elif found.outcome == CONFLICT:
        state, detail = CONFLICT, f"{subject} conflicts with it in {', '.join(found.conflicts)}"
    else:
        cause = found.progress.removeprefix("Nothing landed: ")
        state, detail = REFUSED, f"{subject} did not land: {cause}; {advice}"
    return LandingReport(entry.queued, state, detail, entry_id)


def wait(job: Job, reports: Iterable[LandingReport], deadline: float) -> bool:
    """Wait until the queued landings have ended, or until a monotonic time. Says if there were any."""
    entry_ids = [report.entry_id for report in reports if report.state == QUEUED]
    for entry_id in entry_ids:
        job.report("waiting for the merge queue")
        while time.monotonic() < deadline:
            found = find_entry(job.destination, entry_id)
            if not found or found.outcome:
                break
            time.sleep(_POLL_SECONDS)
    return bool(entry_ids)


def _id_of(entry: Entry) -> int:
    return int.from_bytes(entry.ticket)


def _short(oid: bytes) -> str:
    return oid.hex()[:12]
