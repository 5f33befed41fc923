"""One round of `ravenna mirror sync` from a Git upstream.

It fetches into the local repository, copies the LFS objects, and then moves the refs and their records in one
atomic push. A history that is too large for one push goes ahead of that in *steps*, which refs of the ledger
keep. So no ref moves until all that it needs is stored, and an interrupted sync goes on from its last step.

A ref that needs something which cannot be stored is left out and reported, and holds up no other.

Branches that move only by landing come last, each by itself: see `landing.py`.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ravenna.client import Repository
from ravenna.errors import Aborted, FailedPrecondition, LimitExceeded, PermissionDenied, Unavailable
from ravenna.git.hashes import BLOB, FORMATS, SHA1
from ravenna.git.receive import Command, ErrorCode
from ravenna.git.refnames import BRANCHES, selector
from ravenna.git.refpatterns import unmatched
from ravenna.limits import Limits
from ravenna.mirror.destination import BadObject, PackTooLarge, Refusal, file_chunks, pack_of_blob
from ravenna.mirror.forge import history, landing, lfs, pruning, records, tracking
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, records_prefix
from ravenna.mirror.forge.local import UPSTREAM, Advertisement, LocalRepository
from ravenna.mirror.forge.mapping import RefMapping
from ravenna.mirror.forge.missing_lfs import MissingLfs
from ravenna.mirror.forge.plan import Change, Outcome, plan_pull
from ravenna.mirror.forge.rules import BranchRules
from ravenna.mirror.forge.steps import Refused, Steps
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text

_ATTEMPTS_MAX = 5
_LFS_SETTINGS = ".lfsconfig"


@dataclass(frozen=True)
class PullOptions:
    """The flags of `ravenna mirror sync` for a Git upstream."""

    mapping: RefMapping  # the refs to bring in
    overwritten: Sequence[bytes]  # patterns of the refs to take even if they were made or moved here
    step_bytes: int  # about how much one push may hold
    allow_missing_lfs: bool
    retrying: bool = False  # Commits that a merge queue has refused are queued again.
    wait_seconds: int = 0  # for the results of merge queues


def sync(job: Job, options: PullOptions) -> Outcome:
    """Run one round. If it is to wait for what it has queued, further rounds take in the results."""
    outcome = _run_round(job, options)
    if not options.wait_seconds:
        return outcome
    deadline = time.monotonic() + options.wait_seconds
    while time.monotonic() < deadline and landing.wait(job, outcome.landings.values(), deadline):
        earlier = outcome
        outcome = _run_round(job, replace(options, retrying=False))
        outcome.changes = earlier.changes + outcome.changes
        outcome.notes = list(dict.fromkeys(earlier.notes + outcome.notes))
        outcome.lfs_objects += earlier.lfs_objects
    for name, report in outcome.landings.items():
        if report.state == landing.QUEUED:
            outcome.problems[name] = f"--wait is over, and {report.detail}"
    return outcome


def _run_round(job: Job, options: PullOptions) -> Outcome:
    """If a ref moves on either side meanwhile, the round starts again, a few times at most."""
    outcome = Outcome()  # An attempt that is aborted may have moved refs, which must still be reported.
    with job.working_directory("in") as directory:

        def attempt() -> Outcome:
            repository = job.destination.find()
            format = FORMATS[repository.object_format] if repository else SHA1
            return _Attempt(job, options, LocalRepository(job, directory, format), repository, outcome).run()

        for _ in range(_ATTEMPTS_MAX - 1):
            with suppress(Aborted):
                return attempt()
        return attempt()


class _Attempt:
    """One try at a round, from one reading of both sides. It raises `Aborted` if either changes under it."""

    def __init__(
        self,
        job: Job,
        options: PullOptions,
        local: LocalRepository,
        repository: Repository | None,
        outcome: Outcome,
    ) -> None:
        self._job = job
        self._options = options
        self._mapping = options.mapping
        self._rules = BranchRules.of(repository) if repository else BranchRules()
        self._local = local
        self._destination = job.destination
        self._repository = repository  # None until it has been created
        self._default_branch = b""
        self._server_refs: dict[bytes, bytes] = {}
        if repository:
            self._default_branch = BRANCHES + from_text(repository.default_branch)
            all_records = records_prefix(job.upstream.key) + b"*"
            patterns = [*self._mapping.patterns_here, all_records, self._default_branch]
            self._server_refs = {name: ref.oid for name, ref in job.destination.refs(patterns).items()}
        self._ledger = Ledger(job.upstream.key, self._server_refs, local.format, self._mapping)
        self._known: set[bytes] = set()  # tips that both the server and the local repository have
        self._step_bytes = options.step_bytes
        self._outcome = outcome

    def run(self) -> Outcome:
        records.store(self._destination, self._ledger, self._ledger.outdated())
        upstream = self._list_upstream()
        if not self._repository:  # It will have the upstream's hash, which was not known before.
            self._ledger = Ledger(self._job.upstream.key, {}, self._local.format, self._mapping)
        ledger = self._ledger
        theirs = self._wanted_refs(upstream)
        entries = self._plan(upstream, theirs)
        missing_lfs = MissingLfs(self._local, ledger)

        # The upstream's default branch can become the default here only if this sync brings it in.
        head = self._mapping.name_here(upstream.head)
        brings_head = head.startswith(BRANCHES) and entries.get(head, ledger[head]).brought
        # The default branch can be deleted only once another has arrived and taken its place.
        deferred = {}
        if self._default_branch in entries and not entries[self._default_branch].here:
            deferred[self._default_branch] = entries.pop(self._default_branch)

        if entries:
            self._fetch(entries, upstream)
            if not self._repository:
                self._default_branch = head if brings_head else b""
                default_branch = to_text(self._default_branch)
                self._repository = self._destination.create(default_branch, self._local.format.name)
            self._store(entries, upstream, missing_lfs)
        self._land(theirs, upstream, missing_lfs)
        # A branch that comes in under another name is no reason to change the default of a repository.
        if head == upstream.head and ledger[head].brought and ledger[head].here:
            self._follow_head(head)
        if deferred:
            self._store(deferred, upstream, missing_lfs)

        records.drop_steps(self._destination, ledger)
        pruning.prune(self._local, self._tips_to_keep())
        self._copy_late_lfs(upstream, missing_lfs)
        if entries or self._outcome.landings:
            self._local.gc_if_needed()
        return self._outcome

    def _list_upstream(self) -> Advertisement:
        """List the upstream's refs, refuse an upstream that cannot be followed, and switch to its hash."""
        upstream = self._local.list_upstream()
        shown = self._job.upstream.shown
        # Following an upstream that has lost its refs would delete them all here.
        is_wanted_or_a_branch = selector([*self._mapping.patterns_upstream, BRANCHES + b"*"])
        if not upstream.format or not any(map(is_wanted_or_a_branch, upstream.refs)):
            raise FailedPrecondition(f"{shown} is empty; nothing was changed")
        if self._repository and upstream.format is not self._local.format:
            raise FailedPrecondition(
                f"{shown} uses {upstream.format.name}, "
                f"and {self._destination.name} uses {self._local.format.name}"
            )
        self._local.open(upstream.format)
        return upstream

    def _wanted(self, name: bytes) -> bool:
        """Whether this sync is about a ref. A merge queue's candidates are the server's alone."""
        return self._mapping.selects(name) and not self._rules.is_candidate(name)

    def _wanted_refs(self, upstream: Advertisement) -> dict[bytes, bytes]:
        """The upstream's refs that this sync is about, by their names here."""
        # What went out under another name does not come back as a new ref, unless a --ref names it.
        sent_renamed = {
            pair.upstream for pair, entry in self._ledger.other_entries.items() if entry.sent or entry.sending
        }
        return {
            name: oid
            for name, oid in self._mapping.by_name_here(upstream.refs).items()
            if self._wanted(name)
            and (name not in sent_renamed or any(self._ledger[name]) or self._mapping.is_explicit(name))
        }

    def _plan(self, upstream: Advertisement, theirs: Mapping[bytes, bytes]) -> dict[bytes, Entry]:
        """Return the entries to store, and put the plan's problems and notes in the outcome."""
        options = self._options
        plan = plan_pull(
            self._ledger,
            theirs,
            lambda name: self._wanted(name) and not self._is_landed(name),
            selector(options.overwritten),
        )
        if not (self._repository or plan.entries):
            raise FailedPrecondition(f"no ref of {self._job.upstream.shown} matches --ref")
        if len(self._ledger.commands(plan.entries)) > Limits.push.push_refs_max:
            raise LimitExceeded(
                f"{len(plan.entries)} refs are too many for one sync; bring them in by parts, with --ref"
            )
        self._outcome.problems = plan.problems
        self._outcome.notes = []
        for name in plan.diverged:
            self._outcome.notes.append(
                f"{to_text(name)} went out from here, and has changed upstream; see `ravenna mirror push`"
            )
        planned = map(self._mapping.upstream_name, plan.entries)
        for pattern in unmatched(self._mapping.patterns_upstream, {*upstream.refs, *planned}):
            self._outcome.notes.append(f"the upstream has no {to_text(pattern)}")
        return plan.entries

    def _is_landed(self, name: bytes) -> bool:
        return self._wanted(name) and self._rules.is_land_only(name)

    def _land(self, theirs: Mapping[bytes, bytes], upstream: Advertisement, missing: MissingLfs) -> None:
        """Bring the upstream's commits onto the branches that move only by landing."""
        options = self._options
        lander = landing.BranchLander(
            self._local, self._ledger, self._outcome, options.allow_missing_lfs, options.retrying
        )
        for name in sorted(filter(self._is_landed, {*theirs, *self._ledger.entries})):
            tip = theirs.get(name, b"")
            if not lander.has_work(name, tip):
                continue
            offer = {name: self._ledger[name]._replace(offered=tip)}
            self._fetch(offer, upstream)
            if not lander.prepare(name, tip):
                continue
            if self._ledger[name].offered != tip:
                offer = {name: self._ledger[name]._replace(offered=tip)}
                self._known |= {self._ledger[name].here} - {b""}  # `prepare` has fetched it.
                self._store(offer, upstream, missing)
            if offer:  # Otherwise the server has refused its objects, and that is reported.
                lander.land(name, tip)

    def _tips_to_keep(self) -> set[bytes]:
        """What the local repository is to hold."""
        tips = set()
        for name, entry in self._ledger.entries.items():
            if self._is_landed(name):
                tips |= {entry.here, entry.offered}
            elif entry.brought:
                tips.add(entry.here)
        return tips - {b""}

    def _fetch(self, entries: dict[bytes, Entry], upstream: Advertisement) -> None:
        """Fetch the new tips, and find out which of the server's tips a pack can build on."""
        local = self._local
        server_tips = self._server_refs.values()
        try:
            present = local.fetch(UPSTREAM, _tips(entries), server_tips)
        except Unavailable as error:
            # The fetch is by oid, which an upstream may refuse once no ref of its own points there.
            if local.list_upstream().refs != upstream.refs:
                raise Aborted(str(error)) from None
            raise
        self._known = present.intersection(server_tips) - {self._ledger.marker}

    def _store(self, entries: dict[bytes, Entry], upstream: Advertisement, missing: MissingLfs) -> None:
        """Store the objects, and move the refs. A ref that cannot come in is removed from `entries`."""
        new = self._scan(entries)
        copied = lfs.copy_from_upstream(self._local, new.pointers, self._lfs_settings(upstream, entries))
        self._outcome.lfs_objects += copied.objects
        if self._leave_out_for_lfs(entries, copied.failures):
            new = self._scan(entries)
        gone_without = {blob: failure for blob, failure in copied.failures.items() if blob in new.pointers}
        missing.add(gone_without.keys())
        if self._options.allow_missing_lfs:
            self._outcome.notes += dict.fromkeys(failure.reason for failure in gone_without.values())

        self._push_in_steps(entries, new.commits)
        for name, entry in entries.items():
            old = self._ledger[name].here
            if old != entry.here:
                self._outcome.changes.append(Change(name, old, entry.here))
        self._ledger.note_stored(entries)

    def _scan(self, entries: dict[bytes, Entry]) -> history.NewHistory:
        self._job.report("looking through the history")
        return history.scan(self._local, _tips(entries), self._known)

    def _leave_out(self, entries: dict[bytes, Entry], reasons_by_tip: Mapping[bytes, str]) -> None:
        """Remove from `entries` the refs that would move to these tips, and report them."""
        for name, entry in list(entries.items()):
            if _tip(entry) in reasons_by_tip:
                self._outcome.problems[name] = reasons_by_tip[_tip(entry)]
                del entries[name]

    # LFS objects

    def _lfs_settings(self, upstream: Advertisement, entries: dict[bytes, Entry]) -> Iterator[bytes]:
        """The .lfsconfig files to obey: the default branch's, and then those of refs that --ref names.

        A ref that only matches a wildcard is not trusted: whoever can make a branch could name any URL.
        """
        head = upstream.refs.get(upstream.head)
        default = self._local.read_blob(UPSTREAM, head, _LFS_SETTINGS) if head else b""
        yield default
        tried = {default, b""}
        for pattern in self._mapping.patterns_here:  # No ref has a name with a wildcard.
            tip = _tip(entries[pattern]) if pattern in entries else self._ledger[pattern].brought
            content = self._local.read_blob(UPSTREAM, tip, _LFS_SETTINGS) if tip else b""
            if content not in tried:
                tried.add(content)
                yield content

    def _leave_out_for_lfs(self, entries: dict[bytes, Entry], failures: Mapping[bytes, lfs.Failure]) -> bool:
        """Leave out the refs that may not come without their LFS objects. Returns whether there are any."""
        reasons = {}
        for blob, failure in failures.items():
            if not failure.is_missing:
                reasons[blob] = failure.reason
            elif not self._options.allow_missing_lfs:
                reasons[blob] = f"{failure.reason}; see --allow-missing-lfs"
        needed = tracking.tips_needing(self._local, _tips(entries), self._known, reasons)
        self._leave_out(entries, {tip: reasons[blob] for tip, blob in needed.items()})
        return bool(needed)

    def _copy_late_lfs(self, upstream: Advertisement, missing: MissingLfs) -> None:
        """Copy the LFS objects that earlier rounds went without, if the upstream has them now."""
        try:
            count = missing.retry(self._lfs_settings(upstream, {}))
        except Unavailable as error:  # The refs may have moved, and that must still be reported.
            self._outcome.notes.append(f"the missing LFS objects could not be asked for: {error}")
            return
        if count:
            self._outcome.lfs_objects += count
            self._outcome.notes.append(f"{count} LFS object(s) that were missing have been brought in")

    # Git objects and refs

    def _push_in_steps(self, entries: dict[bytes, Entry], commits: Sequence[history.SizedCommit]) -> None:
        """Push the commits a step at a time, and the refs with the last step, until that is accepted."""
        steps = Steps(self._local, self._ledger, self._known, self._options.allow_missing_lfs)
        done = 0
        while entries:
            self._job.report("storing commits", done, len(commits))
            step = history.first_step(commits[done:], self._step_bytes)
            oids = [commit.oid for commit in step]
            is_last = done + len(step) == len(commits)
            try:
                if not is_last:
                    steps.push(oids)
                    done += len(step)
                    continue
                refusals = self._push_refs(entries)
            except (BadObject, PackTooLarge) as error:
                if isinstance(error, PackTooLarge) and len(step) > 1:
                    self._step_bytes = sum(commit.size_bytes for commit in step) // 2
                    continue
                suspects = oids + self._other_new_tips(entries) if is_last else oids
                if not suspects:
                    raise
                self._leave_out_refused(entries, steps.first_refused(suspects), str(error))
                commits = self._scan(entries).commits
                done = 0
                continue
            if not refusals:
                return
            # The push was atomic, so nothing has moved. Try again without the refs at fault.
            for name, refusal in refusals.items():
                for subject in _to_leave_out(self._ledger, entries, name, refusal.code):
                    self._outcome.problems.setdefault(subject, refusal.reason)
                    entries.pop(subject, None)

    def _other_new_tips(self, entries: dict[bytes, Entry]) -> list[bytes]:
        """The tips that are no commits, such as annotated tags, and that the server may lack."""
        tips = _tips(entries) - self._known
        commits = history.commits_of(self._local, tips)
        return sorted(tip for tip in tips if commits.get(tip) != tip)

    def _leave_out_refused(
        self, entries: dict[bytes, Entry], refused: Refused | None, reason_of_step: str
    ) -> None:
        """Leave out the refs that reach what the server has refused."""
        if not refused:
            return
        tips = history.reaching(self._local, _tips(entries), self._known, refused.oid)
        self._leave_out(entries, dict.fromkeys(tips, f"at {refused.oid.hex()[:12]}, {refused.reason}"))
        # The commits after that one cannot be tried, but the refusal of the whole step names their flaws too.
        note = f"of all the new commits together, {reason_of_step}"
        if reason_of_step != refused.reason and note not in self._outcome.notes:
            self._outcome.notes.append(note)

    def _push_refs(self, entries: dict[bytes, Entry]) -> dict[bytes, Refusal]:
        """Push the refs and their records, with every object that the server still lacks."""
        commands = self._ledger.commands(entries)
        tips = list(_tips(entries))
        if not self._ledger.is_marker_stored:
            self._local.add_blob(MARKER)
            tips.append(self._ledger.marker)
        with history.thin_pack(self._local, tips, self._known) as pack:
            return self._destination.try_push(
                commands, self._local.format, file_chunks(pack), self._options.allow_missing_lfs
            )

    def _follow_head(self, head: bytes) -> None:
        """Follow the upstream's default branch only when that changes, so that a choice made here stays."""
        ledger = self._ledger
        format = self._local.format
        head_blob = format.oid(BLOB, head)
        if head_blob == ledger.head:
            return
        default = ledger[self._default_branch]
        was_made_here = default.here and not default.brought
        if not was_made_here and not self._set_default_branch(head):
            return  # It is not recorded as followed, so the next round tries again.
        command = Command(ledger.head_ref, ledger.head, head_blob)
        self._destination.push([command], format, pack_of_blob(head, format))

    def _set_default_branch(self, head: bytes) -> bool:
        """Make `head` the default branch. Returns False, with a note for the user, if the token may not."""
        if head == self._default_branch:
            return True
        branch = to_text(head.removeprefix(BRANCHES))
        try:
            self._destination.client.set_default_branch(self._destination.name, to_text(head))
        except PermissionDenied:
            self._outcome.notes.append(
                f"the upstream's default branch is {branch}; only the admin token can set that here"
            )
            return False
        self._default_branch = head
        self._outcome.notes.append(f"the default branch is now {branch}")
        return True


def _to_leave_out(
    ledger: Ledger, entries: dict[bytes, Entry], refused: bytes, code: ErrorCode
) -> list[bytes]:
    """The refs to leave out of the next push, because the server refused the ref or the record `refused`."""
    # A quota's refusal names the first ref that the push creates, which may be the record of a mere move.
    # It is the new refs that take the room.
    if code is ErrorCode.REF_QUOTA:
        new = [name for name, entry in entries.items() if entry.here and not ledger[name].agreed]
        if new:
            return new
    return [ledger.subject_of(refused)]


def _tips(entries: dict[bytes, Entry]) -> set[bytes]:
    return set(filter(None, map(_tip, entries.values())))


def _tip(entry: Entry) -> bytes:
    """The upstream's object that storing a planned entry brings in. One that is to land comes as an offer."""
    return entry.offered or entry.here
