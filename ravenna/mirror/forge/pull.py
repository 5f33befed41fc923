"""One round of `ravenna mirror sync` from a Git upstream.

It fetches into the local repository, copies the LFS objects, and then moves the refs and their records in one
atomic push. A history that is too large for one push goes ahead of that in *steps*, which refs of the ledger
keep. So no ref moves until all that it needs is stored, and an interrupted sync goes on from its last step.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.client import Repository
from ravenna.errors import Aborted, FailedPrecondition, LimitExceeded, PermissionDenied, Unavailable
from ravenna.git.hashes import BLOB, FORMATS, SHA1
from ravenna.git.receive import Command, ErrorCode
from ravenna.git.refnames import BRANCHES, selector
from ravenna.git.refpatterns import unmatched
from ravenna.limits import Limits
from ravenna.mirror.destination import PackTooLarge, Refusal, file_chunks, pack_of_blob
from ravenna.mirror.forge import history, lfs, pruning, records
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, records_prefix
from ravenna.mirror.forge.local import UPSTREAM, Advertisement, LocalRepository
from ravenna.mirror.forge.plan import Change, Outcome, plan_pull
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text

_ATTEMPTS_MAX = 5


@dataclass(frozen=True)
class PullOptions:
    """The flags of `ravenna mirror sync` for a Git upstream."""

    patterns: Sequence[bytes]  # of the refs to bring in
    overwritten: Sequence[bytes]  # patterns of the refs to take even if they were made or moved here
    step_bytes: int  # about how much one push may hold
    allow_missing_lfs: bool


def sync(job: Job, options: PullOptions) -> Outcome:
    """Run one round. If a ref moves on either side meanwhile, it starts again, a few times at most."""
    with job.working_directory("in") as directory:

        def attempt() -> Outcome:
            repository = job.destination.find()
            format = FORMATS[repository.object_format] if repository else SHA1
            return _Attempt(job, options, LocalRepository(job, directory, format), repository).run()

        for _ in range(_ATTEMPTS_MAX - 1):
            with suppress(Aborted):
                return attempt()
        return attempt()


class _Attempt:
    """One try at a round, from one reading of both sides. It raises `Aborted` if either changes under it."""

    def __init__(
        self, job: Job, options: PullOptions, local: LocalRepository, repository: Repository | None
    ) -> None:
        self._job = job
        self._options = options
        self._local = local
        self._destination = job.destination
        self._repository = repository  # None until it has been created
        self._default_branch = b""
        self._server_refs: dict[bytes, bytes] = {}
        if repository:
            self._default_branch = BRANCHES + from_text(repository.default_branch)
            patterns = [*options.patterns, records_prefix(job.upstream.key) + b"*", self._default_branch]
            self._server_refs = {name: ref.oid for name, ref in job.destination.refs(patterns).items()}
        self._ledger = Ledger(job.upstream.key, self._server_refs, local.format)
        self._known: set[bytes] = set()  # tips that both the server and the local repository have
        self._step_bytes = options.step_bytes
        self._outcome = Outcome()

    def run(self) -> Outcome:
        records.store(self._destination, self._ledger, self._ledger.outdated())
        upstream = self._list_upstream()
        if not self._repository:  # It will have the upstream's hash, which was not known before.
            self._ledger = Ledger(self._job.upstream.key, {}, self._local.format)
        ledger = self._ledger
        entries = self._plan(upstream)

        # The upstream's default branch can become the default here only if this sync brings it in.
        head_entry = entries.get(upstream.head, ledger[upstream.head])
        head = upstream.head if head_entry.brought else b""
        # The default branch can be deleted only once another has arrived and taken its place.
        deferred = {}
        if self._default_branch in entries and not entries[self._default_branch].here:
            deferred[self._default_branch] = entries.pop(self._default_branch)

        if entries:
            self._fetch(entries, upstream)
            if not self._repository:
                self._default_branch = head
                self._repository = self._destination.create(to_text(head), self._local.format.name)
            self._store(entries)
        if head and (head in entries or ledger[head].here):
            self._follow_head(head)
        if deferred:
            self._store(deferred)

        records.drop_steps(self._destination, ledger)
        brought_tips = {entry.here for entry in ledger.entries.values() if entry.here and entry.brought}
        pruning.prune(self._local, brought_tips)
        if entries:
            self._local.gc_if_needed()
        return self._outcome

    def _list_upstream(self) -> Advertisement:
        """List the upstream's refs, refuse an upstream that cannot be followed, and switch to its hash."""
        upstream = self._local.list_upstream()
        shown = self._job.upstream.shown
        # Following an upstream that has lost its refs would delete them all here.
        is_wanted_or_a_branch = selector([*self._options.patterns, BRANCHES + b"*"])
        if not upstream.format or not any(map(is_wanted_or_a_branch, upstream.refs)):
            raise FailedPrecondition(f"{shown} is empty; nothing was changed")
        if self._repository and upstream.format is not self._local.format:
            raise FailedPrecondition(
                f"{shown} uses {upstream.format.name}, "
                f"and {self._destination.name} uses {self._local.format.name}"
            )
        self._local.open(upstream.format)
        return upstream

    def _plan(self, upstream: Advertisement) -> dict[bytes, Entry]:
        """Return the entries to store, and put the plan's problems and notes in the outcome."""
        options = self._options
        plan = plan_pull(
            self._ledger, upstream.refs, selector(options.patterns), selector(options.overwritten)
        )
        if not (self._repository or plan.entries):
            raise FailedPrecondition(f"no ref of {self._job.upstream.shown} matches --ref")
        if len(self._ledger.commands(plan.entries)) > Limits.push.push_refs_max:
            raise LimitExceeded(
                f"{len(plan.entries)} refs are too many for one sync; bring them in by parts, with --ref"
            )
        self._outcome.problems = plan.problems
        for name in plan.diverged:
            self._outcome.notes.append(
                f"{to_text(name)} went out from here, and has changed upstream; see `ravenna mirror push`"
            )
        for pattern in unmatched(options.patterns, upstream.refs.keys() | plan.entries.keys()):
            self._outcome.notes.append(f"the upstream has no {to_text(pattern)}")
        return plan.entries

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
        local.trust_lfs_settings_of(upstream.refs.get(upstream.head), present)

    def _store(self, entries: dict[bytes, Entry]) -> None:
        """Store the objects, and move the refs. A ref that the server refuses is removed from `entries`."""
        outcome = self._outcome
        self._job.report("looking through the history")
        new = history.scan(self._local, _tips(entries), self._known)
        copied = lfs.copy_from_upstream(self._local, new.pointers, self._options.allow_missing_lfs)
        outcome.lfs_objects += copied.objects
        outcome.notes += [f"the upstream lacks the LFS object {pointer.oid}" for pointer in copied.missing]

        self._push_in_steps(entries, new.commits)
        for name, entry in entries.items():
            old = self._ledger[name].here
            if old != entry.here:
                outcome.changes.append(Change(name, old, entry.here))
        self._ledger.note_stored(entries)

    def _push_in_steps(self, entries: dict[bytes, Entry], commits: Sequence[history.SizedCommit]) -> None:
        """Push the commits a step at a time, and the refs with the last step, until that is accepted."""
        done = 0
        while entries:
            self._job.report("storing commits", done, len(commits))
            step = history.first_step(commits[done:], self._step_bytes)
            try:
                if done + len(step) < len(commits):
                    self._push_step([commit.oid for commit in step])
                    done += len(step)
                    continue
                refusals = self._push_refs(entries)
            except PackTooLarge:
                if len(step) < 2:  # One commit cannot be split.
                    raise
                self._step_bytes = sum(commit.size_bytes for commit in step) // 2
                continue
            if not refusals:
                return
            # The push was atomic, so nothing has moved. Try again without the refs at fault.
            for name, refusal in refusals.items():
                for subject in _to_leave_out(self._ledger, entries, name, refusal.code):
                    self._outcome.problems.setdefault(subject, refusal.reason)
                    entries.pop(subject, None)

    def _push_step(self, commits: Collection[bytes]) -> None:
        """Store some commits under refs of the ledger."""
        tips = history.tips_among(self._local, commits)
        commands = [Command(self._ledger.step_ref(oid), b"", oid) for oid in tips]
        with history.thin_pack(self._local, tips, self._known) as pack:
            self._destination.push(
                commands, self._local.format, file_chunks(pack), self._options.allow_missing_lfs
            )
        self._ledger.steps |= tips
        self._known |= tips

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
    return {entry.here for entry in entries.values() if entry.here}
