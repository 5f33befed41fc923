"""The rounds of `ravenna mirror push`, which send the refs that have changed here to a Git upstream.

Each round compares the refs with the ledger, so none depends on the one before, and an event is only a reason
to start one. A round keeps this order, so that it may be killed at any point:

1. It records what it is about to send. The next round can then tell its own commit from someone else's.
2. It sends the LFS objects, so that no ref upstream points to one that is missing.
3. It pushes the refs, and records what the upstream accepted.
"""

import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ravenna.errors import Aborted, FailedPrecondition, RavennaError, Unavailable, show
from ravenna.git.hashes import FORMATS
from ravenna.git.lfs import Pointer
from ravenna.git.refnames import BRANCHES, CANDIDATES, selector
from ravenna.git.refpatterns import unmatched
from ravenna.mirror.destination import Destination, ListedRef
from ravenna.mirror.forge import history, lfs, offers, pruning, records, tracking
from ravenna.mirror.forge.ledger import Ledger, records_prefix
from ravenna.mirror.forge.local import DESTINATION, UPSTREAM, LocalRepository, cause_in
from ravenna.mirror.forge.mapping import RefMapping
from ravenna.mirror.forge.plan import (
    Change,
    Outcome,
    Send,
    deleted_here,
    is_rewound,
    mark_sent,
    plan_offers,
    plan_push,
    unsent,
)
from ravenna.mirror.forge.rules import BranchRules
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import in_batches

# How often a rejected ref is tried again, and how often an idle follower looks at the upstream.
RETRY_SECONDS = 60.0

_REFS_PER_PUSH = 200
_QUICK_PRUNE_SECONDS = 1.0
_PAUSE_PER_PRUNE_SECOND = 10
# Git's words for a rejection that falls on every ref of a push, although one may be the cause.
_OF_THE_WHOLE_PUSH = re.compile("pre-receive hook|unpack")


@dataclass(frozen=True)
class PushOptions:
    """The flags of `ravenna mirror push`."""

    mapping: RefMapping  # the refs to send
    overwritten: Sequence[bytes]  # patterns of the refs to force, whatever the upstream has
    deleting: bool  # Deletions are sent too.
    allow_missing_lfs: bool


def watch_refs(destination: Destination, patterns: Sequence[bytes]) -> threading.Event:
    """Start a thread that sets the returned event whenever a ref may have changed. It never stops."""
    changed = threading.Event()

    def watch() -> None:
        while True:
            with suppress(RavennaError), destination.client.watch(destination.name, patterns) as events:
                changed.set()  # A ref may have changed while nothing was watching.
                for _ in events:
                    changed.set()
            changed.set()  # The round will meet the same fault, and report it.
            time.sleep(1)

    threading.Thread(target=watch, name="watch", daemon=True).start()
    return changed


class _Rejection(NamedTuple):
    """Why a ref could not be sent. It counts only while the ref stays where it was here."""

    oid: bytes
    reason: str
    retry_at: float


class _Ancestry:
    """Says what is in the history of the tips here. It fetches them from the server when first asked."""

    def __init__(self, local: LocalRepository, tips: Set[bytes]) -> None:
        self._local = local
        self._unfetched = tips

    def fetch(self) -> None:
        if self._unfetched:
            self._local.fetch(DESTINATION, self._unfetched, ())
            self._unfetched = set()

    def contains(self, tip: bytes, commit: bytes) -> bool:
        self.fetch()
        return tip == commit or history.contains(self._local, tip, commit)


class Forwarder:
    """Sends one repository's refs to one upstream, a round at a time.

    What it remembers between rounds only saves work and repeated messages. Its times are Unix times.
    """

    def __init__(self, job: Job, options: PushOptions) -> None:
        self.waiting: dict[bytes, float] = {}  # the refs that have yet to go out, and since when
        self._job = job
        self._options = options
        self._mapping = options.mapping
        self._rules = BranchRules()
        self._brought_renamed: set[bytes] = set()  # the refs that came in from a ref of another name
        self._overwritten = selector(options.overwritten)
        self._rejected: dict[bytes, _Rejection] = {}
        self._upstream_listed_at = 0.0  # zero until a round has got that far
        self._default_branch = b""
        self._pruned_for: set[bytes] | None = None  # the tips that the local repository was last cut down to
        self._next_prune_at = 0.0

    def run_round(self) -> Outcome:
        """Send what has changed. If nothing has, it mostly does not contact the upstream.

        A ref that was rejected, and has not moved since, is tried only every `RETRY_SECONDS`, and is
        reported again only if the reason is new.
        """
        outcome = Outcome()
        ledger, listed = self._read_ledger()
        if not self._upstream_listed_at:
            for pattern in unmatched(self._mapping.patterns_here, listed):
                outcome.notes.append(f"{to_text(pattern)} matches no ref of {self._job.destination.name} now")

        now = time.time()
        self._update_waiting(ledger, listed, now)
        due = [
            name
            for name in self.waiting
            if name not in self._rejected or self._rejected[name].retry_at <= now
        ]
        must_forward = bool(due) or self._should_look_upstream(ledger, now)
        if must_forward or self._tips_to_keep(ledger) != self._pruned_for:
            with self._job.working_directory("out") as directory:
                local = LocalRepository(self._job, directory, ledger.format)
                if must_forward:
                    self._forward(local, ledger, due, outcome)
                self._prune(local, ledger)
        self._note_results(ledger, due, outcome)
        return outcome

    def _wanted(self, name: bytes) -> bool:
        """Whether a ref is to go out. Some do only if a --ref names them, and not for a mere wildcard."""
        mapping = self._mapping
        if not mapping.selects(name):
            return False
        if self._rules.is_candidate(name):
            return mapping.pattern_of(name).startswith(CANDIDATES)
        return name not in self._brought_renamed or mapping.is_explicit(name)

    def _read_ledger(self) -> tuple[Ledger, dict[bytes, ListedRef]]:
        """Read the ledger, and convert any outdated records. Also returns the refs that it was read from."""
        destination = self._job.destination
        key = self._job.upstream.key
        repository = destination.get()
        self._default_branch = BRANCHES + from_text(repository.default_branch)
        self._rules = BranchRules.of(repository)
        patterns = [*self._mapping.patterns_here, self._default_branch, records_prefix(key) + b"*"]
        listed = destination.refs(patterns)
        oids = {name: ref.oid for name, ref in listed.items()}
        ledger = Ledger(key, oids, FORMATS[repository.object_format], self._mapping)
        self._brought_renamed = {
            pair.here
            for pair, entry in ledger.other_entries.items()
            if entry.brought and not ledger[pair.here].agreed
        }
        records.store(destination, ledger, ledger.outdated())
        return ledger, listed

    def _update_waiting(self, ledger: Ledger, listed: Mapping[bytes, ListedRef], now: float) -> None:
        """Work out which refs have yet to go out, and forget the rejections of those that have moved."""
        names = set(unsent(ledger, self._wanted, self._options.deleting))
        names.update(name for name in listed if self._wanted(name) and self._overwritten(name))
        waiting = {}
        for name in sorted(names):
            moved_at = listed[name].moved_seconds if name in listed else now  # A deleted ref has no time.
            waiting[name] = self.waiting.get(name) or moved_at
        self.waiting = waiting
        self._rejected = {
            name: rejection
            for name, rejection in self._rejected.items()
            if name in waiting and rejection.oid == ledger[name].here
        }

    def _note_results(self, ledger: Ledger, tried: Sequence[bytes], outcome: Outcome) -> None:
        """Remember which refs were rejected, and drop from the outcome what was reported before."""
        for name in tried:
            reason = outcome.problems.get(name)
            if not reason:
                del self.waiting[name]
                continue
            earlier = self._rejected.get(name)
            self._rejected[name] = _Rejection(ledger[name].here, reason, time.time() + RETRY_SECONDS)
            if earlier and earlier.reason == reason:
                del outcome.problems[name]

    def _should_look_upstream(self, ledger: Ledger, now: float) -> bool:
        """Whether a round with nothing to send should still look for deletions and for others' commits."""
        deleted = deleted_here(ledger, self._wanted)
        # An offer keeps its commits from being erased, so it must not outlast its branch.
        if not self._upstream_listed_at or any(ledger[name].offered for name in deleted):
            return True
        has_sent = any(entry.sent and self._wanted(name) for name, entry in ledger.entries.items())
        return bool(deleted or has_sent) and self._upstream_listed_at + RETRY_SECONDS <= now

    def _tips_to_keep(self, ledger: Ledger) -> set[bytes]:
        """What the local repository is to hold. The default branch is there for new branches to build on."""
        tips: set[bytes] = set()
        for name, entry in ledger.entries.items():
            if self._wanted(name) or name == self._default_branch:
                tips.update(oid for oid in (entry.here, entry.offered) if oid)
        return tips

    def _prune(self, local: LocalRepository, ledger: Ledger) -> None:
        """Prune the local repository, unless doing so was slow a short while ago."""
        began = time.time()
        if began < self._next_prune_at:
            return
        tips = self._tips_to_keep(ledger)
        pruning.prune(local, tips)
        local.gc_if_needed()
        self._pruned_for = tips
        # In a large repository whose agents often force, it must not take up most of the time.
        seconds = time.time() - began
        if seconds > _QUICK_PRUNE_SECONDS:
            self._next_prune_at = time.time() + seconds * _PAUSE_PER_PRUNE_SECOND

    def _forward(self, local: LocalRepository, ledger: Ledger, names: list[bytes], outcome: Outcome) -> None:
        """Do all of a round's work with the upstream: list it, send the named refs, and store any offers."""
        is_first_round = not self._upstream_listed_at
        upstream = self._list_upstream(local, ledger, outcome)
        for name in names:
            if not ledger.can_track(name):
                outcome.problems[name] = "its name is too long to keep track of"
        ancestry = _Ancestry(local, self._tips_to_keep(ledger))
        plan = plan_push(
            ledger,
            upstream,
            [name for name in names if name not in outcome.problems],
            wanted=self._wanted,
            overwritten=self._overwritten,
            is_land_only=self._rules.is_land_only,
            contains=ancestry.contains,
        )
        records.store(self._job.destination, ledger, plan.entries)

        if any(send.new for send in plan.sends):
            ancestry.fetch()
            known = local.present(_had_upstream(ledger, upstream))
            # Only settings that came from the upstream are trusted: an agent's .lfsconfig may name any URL.
            trusted = ledger.last_brought(self._default_branch)
            local.trust_lfs_settings_of(trusted, local.present([trusted] if trusted else []))
            self._send_lfs(local, plan.sends, known, outcome)
        for batch in _deletions_first([send for send in plan.sends if send.ref not in outcome.problems]):
            self._send_refs(local, ledger, batch, outcome)

        # The offers come last, so that what was just sent counts.
        upstream |= {change.ref: change.new for change in outcome.changes}
        is_offer_new = self._update_offers(local, ledger, upstream, ancestry)
        for ref in plan.blocked:
            theirs = upstream[ref]
            entry = ledger[ref]
            is_land_only = bool(entry.here) and self._rules.is_land_only(ref)
            if is_land_only and is_rewound(entry, theirs, ancestry.contains):
                outcome.problems[ref] = offers.explain_rewrite(self._job, ref)
            elif is_land_only and theirs != entry.agreed:
                outcome.problems[ref] = (
                    f"the upstream has {theirs.hex()[:12]}, which it lacks here; "
                    "it is sent once `ravenna mirror sync` has landed that"
                )
            else:
                outcome.problems[ref] = offers.explain(self._job, ledger, ref, theirs)
        for ref, is_new in is_offer_new.items():
            if (is_new or is_first_round) and ref not in self.waiting and not self._rules.is_land_only(ref):
                advice = offers.explain(self._job, ledger, ref, upstream[ref])
                outcome.notes.append(f"{to_text(ref)}: {advice}")

    def _list_upstream(self, local: LocalRepository, ledger: Ledger, outcome: Outcome) -> dict[bytes, bytes]:
        """List the upstream's refs by their names here. Raises if it has another hash or has lost them."""
        upstream = local.list_upstream(self._mapping.patterns_upstream)
        refs = self._mapping.by_name_here(upstream.refs)
        shown = self._job.upstream.shown
        if upstream.format not in (None, local.format):
            raise FailedPrecondition(
                f"{shown} does not use {local.format.name}, as {self._job.destination.name} does"
            )
        if not upstream.refs and any(entry.brought for entry in ledger.entries.values()):
            raise FailedPrecondition(
                f"{shown} has become empty; to fill it anew, see `ravenna mirror forget`"
            )
        if not self._upstream_listed_at:
            gone = [
                ref
                for ref, entry in ledger.entries.items()
                if entry.here and entry.here == entry.agreed and self._wanted(ref) and ref not in refs
            ]
            if gone:
                outcome.notes.append(
                    f"{len(gone)} ref(s) were deleted upstream and are not sent again, "
                    f"such as {to_text(gone[0])}"
                )
        self._upstream_listed_at = time.time()
        return refs

    def _send_lfs(
        self, local: LocalRepository, sends: Sequence[Send], known: set[bytes], outcome: Outcome
    ) -> None:
        """Send the LFS objects of the new commits. A ref whose objects do not get there becomes a problem."""
        destination = self._job.destination
        sends = [send for send in sends if send.new]
        tips = {send.new for send in sends}
        pointers = history.scan(local, tips, known).pointers
        distinct = list(dict.fromkeys(pointers.values()))
        lacking = set(destination.lacking_lfs(distinct))
        failures: dict[Pointer, str] = {}
        for pointer in lacking:
            text = f"{destination.name} lacks the LFS object {pointer.oid}"
            if self._options.allow_missing_lfs:
                outcome.notes.append(text)
            else:
                failures[pointer] = f"{text}; see --allow-missing-lfs"

        stored = [pointer for pointer in distinct if pointer not in lacking]
        try:
            lfs.copy_to_upstream(local, stored)
            outcome.lfs_objects = len(stored)
        except (Unavailable, FailedPrecondition) as error:
            failures |= dict.fromkeys(stored, str(error))

        failed_blobs = {blob for blob, pointer in pointers.items() if pointer in failures}
        needed = tracking.tips_needing(local, tips, known, failed_blobs)
        for send in sends:
            if send.new in needed:
                outcome.problems[send.ref] = failures[pointers[needed[send.new]]]

    def _send_refs(
        self, local: LocalRepository, ledger: Ledger, sends: Sequence[Send], outcome: Outcome
    ) -> None:
        """Push one batch of refs, and record those that the upstream accepted."""
        renamed = [send._replace(ref=self._mapping.upstream_name(send.ref)) for send in sends]
        outcome.problems |= self._mapping.by_name_here(_git_push(local, renamed))
        entries = {}
        for send in sends:
            if send.ref in outcome.problems:
                continue
            entry = ledger[send.ref]
            if self._overwritten(send.ref):  # The user has chosen to drop others' commits.
                entry = entry._replace(foreign=b"")
            entries[send.ref] = mark_sent(entry, send.new)
            lag_seconds = max(int(time.time() - self.waiting[send.ref]), 0)
            outcome.changes.append(Change(send.ref, send.theirs, send.new, lag_seconds))
        with suppress(Aborted):  # A sync the other way has recorded some. The next round does the rest.
            records.store(self._job.destination, ledger, entries)

    def _update_offers(
        self, local: LocalRepository, ledger: Ledger, upstream: Mapping[bytes, bytes], ancestry: _Ancestry
    ) -> dict[bytes, bool]:
        """Store new offers, and withdraw those that no longer apply.

        Returns the branches that lack commits of the upstream's, and for each whether that is news.
        """
        planned = plan_offers(ledger, upstream, self._wanted, self._rules.is_land_only, ancestry.contains)
        withdrawn = {
            name: entry._replace(offered=b"")
            for name, entry in ledger.entries.items()
            if entry.offered and self._wanted(name) and name not in planned
        }
        with suppress(Aborted):
            records.store(self._job.destination, ledger, withdrawn)
        new = {name: theirs for name, theirs in planned.items() if ledger[name].offered != theirs}
        if new:
            trusted = ledger.last_brought(self._default_branch)
            local.trust_lfs_settings_of(trusted, local.present([trusted] if trusted else []))
            offers.store(local, ledger, new)
        return {name: name in new for name in planned}


def _had_upstream(ledger: Ledger, upstream: Mapping[bytes, bytes]) -> set[bytes]:
    """The tips that the upstream has or has had, whose LFS objects need not be sent.

    The set is empty if the upstream has no refs.
    """
    if not upstream:
        return set()
    return {*upstream.values(), *(entry.agreed for entry in ledger.entries.values() if entry.agreed)}


def _deletions_first(sends: Sequence[Send]) -> Iterator[Sequence[Send]]:
    """Cut the sends into pushes. Deletions go first, so that `a/b` can replace `a`."""
    yield from in_batches([send for send in sends if not send.new], _REFS_PER_PUSH)
    yield from in_batches([send for send in sends if send.new], _REFS_PER_PUSH)


def _git_push(local: LocalRepository, sends: Sequence[Send]) -> dict[bytes, str]:
    """Push refs to the upstream, and return the reason for each that it rejected."""
    summaries, stderr = _run_git_push(local, sends)

    # One ref must not hold up the others. If it may have, halve the push until it stands alone.
    suspects = [send for send in sends if _OF_THE_WHOLE_PUSH.search(summaries.get(send.ref, ""))]
    if len(suspects) > 1:
        half = len(suspects) // 2
        others = {
            ref: summary for ref, summary in summaries.items() if not _OF_THE_WHOLE_PUSH.search(summary)
        }
        return others | _git_push(local, suspects[:half]) | _git_push(local, suspects[half:])

    remote_messages = "\n".join(re.findall("^remote: (.*)", stderr.replace("\r", "\n"), re.MULTILINE))
    rejections = {}
    for ref, summary in summaries.items():
        reason = summary
        if summary.startswith("[rejected]"):
            # Git itself refuses a ref only if the upstream no longer has it as it was listed.
            reason += ": it has just changed upstream; run `ravenna mirror push` again"
        elif "remote" in summary and remote_messages:
            reason += f": {cause_in(remote_messages)}"
        rejections[ref] = local.job.upstream.scrub(reason)
    return rejections


def _run_git_push(local: LocalRepository, sends: Sequence[Send]) -> tuple[dict[bytes, str], str]:
    """Run `git push` once. Returns git's summary for each rejected ref, and its stderr.

    Raises unless the upstream has said what became of every ref.
    """
    leases = [
        b"--force-with-lease=%s:%s" % (send.ref, send.theirs.hex().encode()) for send in sends if send.forced
    ]
    refspecs = [b"%s:%s" % (send.new.hex().encode(), send.ref) for send in sends]
    flags = ["--porcelain", "--progress", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
    # The upstream's tips may all be unknown locally, and git would then send the whole history.
    # A push is either all deletions, which need no negotiation, or has none.
    negotiation = ["-c", f"push.negotiate={bool(sends[0].new)}"]

    reported = set()
    rejected = {}
    with local.git_remote("sending", [*negotiation, "push", *flags, *leases, UPSTREAM, *refspecs]) as result:
        for line in result.stdout:
            if line.count(b"\t") < 2:
                continue
            flag, refspec, summary = line.rstrip(b"\n").split(b"\t", 2)
            if b"remote failure" in summary:  # The upstream did not report on this ref.
                raise local.upstream_error(result, "push to")
            ref = refspec.partition(b":")[2]
            reported.add(ref)
            if flag == b"!":
                rejected[ref] = show(summary)
    if any(send.ref not in reported for send in sends):
        raise local.upstream_error(result, "push to")
    return rejected, result.stderr
