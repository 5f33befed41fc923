"""`ravenna mirror sync` from a Git upstream."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ravenna.client import Repository
from ravenna.errors import (
    Aborted,
    FailedPrecondition,
    LimitExceeded,
    PermissionDenied,
    Unavailable,
)
from ravenna.git.hashes import BLOB, FORMATS, SHA1
from ravenna.git.receive import Command, ErrorCode
from ravenna.git.refnames import BRANCHES, selector
from ravenna.git.refpatterns import unmatched
from ravenna.limits import Limits
from ravenna.mirror.destination import PackTooLarge, Refusal, file_chunks, pack_of_blob
from ravenna.mirror.forge import history, lfs, pruning, records
from ravenna.mirror.forge.ledger import MARKER, Entry, Ledger, folder_of
from ravenna.mirror.forge.local import UPSTREAM, Advertised, Local
from ravenna.mirror.forge.plan import Change, Outcome, plan_inward
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text

_RACES_MAX = 5


@dataclass(frozen=True)
class Options:
    patterns: Sequence[bytes]
    overwritten: Sequence[bytes]
    step_bytes: int
    allow_missing_lfs: bool


def sync(job: Job, options: Options) -> Outcome:
    with job.folder("in") as folder:
        for races_left in reversed(range(_RACES_MAX)):
            repository = job.destination.find()
            local = Local(job, folder, FORMATS[repository.object_format] if repository else SHA1)
            try:
                return _Round(job, options, local, repository).run()
            except Aborted:
                if not races_left:
                    raise
    raise AssertionError


class _Round:
    """It raises `Aborted` if either side changes under it."""

    def __init__(self, job: Job, options: Options, local: Local, repository: Repository | None) -> None:
        self._job = job
        self._options = options
        self._local = local
        self._destination = destination = job.destination
        self._repository = repository
        self._default = BRANCHES + from_text(repository.default_branch) if repository else b""
        patterns = [*options.patterns, folder_of(job.upstream.key) + b"*", self._default]
        listed = destination.refs(patterns) if repository else {}
        self._stored = {name: ref.oid for name, ref in listed.items()}
        self._ledger = Ledger(job.upstream.key, self._stored, local.format)
        self._known: set[bytes] = set()  # tips that both the server and the local repository have
        self._step_bytes = options.step_bytes
        self._outcome = Outcome()

    def run(self) -> Outcome:
        records.record(self._destination, self._ledger, self._ledger.outdated())
        upstream = self._list_upstream()
        if not self._repository:  # Only now is its hash known.
            self._ledger = Ledger(self._job.upstream.key, {}, self._local.format)
        ledger, outcome = self._ledger, self._outcome
        wanted, forced = selector(self._options.patterns), selector(self._options.overwritten)
        entries, outcome.problems, diverged = plan_inward(ledger, upstream.refs, wanted, forced)
        if not (self._repository or entries):
            raise FailedPrecondition(f"no ref of {self._job.upstream.shown} matches --ref")
        if len(ledger.commands(entries)) > Limits.push.push_refs_max:
            raise LimitExceeded(
                f"{len(entries)} refs are too many for one sync; bring them in by parts, with --ref"
            )
        outcome.notes += [
            f"{to_text(name)} went out from here, and has changed upstream; see `ravenna mirror push`"
            for name in diverged
        ]
        unknown = unmatched(self._options.patterns, upstream.refs.keys() | entries.keys())
        outcome.notes += [f"the upstream has no {to_text(pattern)}" for pattern in unknown]
        head = upstream.head if entries.get(upstream.head, ledger[upstream.head]).brought else b""
        # The default branch can be deleted only once another has arrived and taken its place.
        last = {
            name: entries.pop(name) for name in entries.keys() & {self._default} if not entries[name].here
        }
        if entries:
            self._fetch(entries, upstream)
            self._repository = self._repository or self._create(head)
            self._store(entries)
        self._follow_head(head if head in entries or ledger[head].here else b"")
        if last:
            self._store(last)
        records.drop_steps(self._destination, ledger)
        pruning.prune(
            self._local, {entry.here for entry in ledger.entries.values() if entry.here and entry.brought}
        )
        if entries:
            self._local.tidy()
        return outcome

    def _list_upstream(self) -> Advertised:
        upstream, shown = self._local.list_upstream(), self._job.upstream.shown
        wanted = selector([*self._options.patterns, BRANCHES + b"*"])
        if not upstream.format or not any(map(wanted, upstream.refs)):
            raise FailedPrecondition(f"{shown} is empty; nothing was changed")
        if self._repository and upstream.format is not self._local.format:
            name, ours = self._destination.name, self._local.format.name
            raise FailedPrecondition(f"{shown} uses {upstream.format.name}, and {name} uses {ours}")
        self._local.use(upstream.format)
        return upstream

    def _fetch(self, entries: dict[bytes, Entry], upstream: Advertised) -> None:
        local = self._local
        try:
            here = local.fetch(UPSTREAM, _tips(entries), self._stored.values())
        except Unavailable as error:
            if local.list_upstream().refs != upstream.refs:
                raise Aborted(str(error)) from None
            raise
        self._known = here.intersection(self._stored.values()) - {self._ledger.marker}
        local.trust_lfs_settings_of(upstream.refs.get(upstream.head), here)

    def _create(self, head: bytes) -> Repository:
        self._default = head
        return self._destination.create(to_text(head), self._local.format.name)

    def _store(self, entries: dict[bytes, Entry]) -> None:
        """In one atomic update, from which a ref that the server refuses is left out."""
        ledger, outcome, local = self._ledger, self._outcome, self._local
        self._job.report("looking through the history")
        commits, pointers = history.survey(local, _tips(entries), self._known)
        count, missing = lfs.bring(local, pointers, self._options.allow_missing_lfs)
        outcome.lfs_objects += count
        outcome.notes += [f"the upstream lacks the LFS object {pointer.oid}" for pointer in missing]
        done = 0
        while entries:
            self._job.report("storing commits", done, len(commits))
            step = history.first_step(commits[done:], self._step_bytes)
            try:
                if done + len(step) < len(commits):
                    self._stage(step)
                    done += len(step)
                    continue
                refusals = self._push(ledger.commands(entries), _tips(entries))
            except PackTooLarge:
                if len(step) < 2:
                    raise
                self._step_bytes = sum(weight for _, weight in commits[done : done + len(step)]) // 2
                continue
            if not refusals:
                break
            for name, refusal in refusals.items():
                for subject in _to_leave_out(ledger, entries, name, refusal.code):
                    outcome.problems.setdefault(subject, refusal.reason)
                    entries.pop(subject, None)
        changes = (Change(name, ledger[name].here, entry.here) for name, entry in entries.items())
        outcome.changes += [change for change in changes if change.old != change.new]
        ledger.note_stored(entries)

    def _stage(self, commits: Collection[bytes]) -> None:
        ledger, tips = self._ledger, history.tips_among(self._local, commits)
        with history.packed(self._local, tips, self._known) as pack:
            commands = [Command(ledger.step_ref(oid), b"", oid) for oid in tips]
            self._destination.push(
                commands, self._local.format, file_chunks(pack), self._options.allow_missing_lfs
            )
        ledger.steps |= tips
        self._known |= tips

    def _push(self, commands: Sequence[Command], tips: Collection[bytes]) -> dict[bytes, Refusal]:
        if not self._ledger.is_marker_stored:
            self._local.add_blob(MARKER)
            tips = [*tips, self._ledger.marker]
        with history.packed(self._local, tips, self._known) as pack:
            return self._destination.try_push(
                commands, self._local.format, file_chunks(pack), self._options.allow_missing_lfs
            )

    def _follow_head(self, head: bytes) -> None:
        """Only when the upstream's changes, so that a default that was chosen here stays."""
        ledger, format, default = self._ledger, self._local.format, self._ledger[self._default]
        if not head or (mark := format.oid(BLOB, head)) == ledger.head:
            return
        if (default.here and not default.brought) or self._set_default(head):
            command = Command(ledger.head_ref, ledger.head, mark)
            self._destination.push([command], format, pack_of_blob(head, format))

    def _set_default(self, head: bytes) -> bool:
        if head != self._default:
            branch = to_text(head.removeprefix(BRANCHES))
            try:
                self._destination.client.set_default_branch(self._destination.name, to_text(head))
                self._default, note = head, f"the default branch is now {branch}"
            except PermissionDenied:
                note = f"the upstream's default branch is {branch}; only the admin token can set that here"
            self._outcome.notes.append(note)
        return head == self._default


def _to_leave_out(
    ledger: Ledger, entries: dict[bytes, Entry], refused: bytes, code: ErrorCode
) -> list[bytes]:
    """The refs that a refusal is about.

    One for a quota names the first ref that the update creates, which may be the record of a mere move.
    """
    if code is ErrorCode.REF_QUOTA:
        new = [name for name, entry in entries.items() if entry.here and not ledger[name].agreed]
        if new:
            return new
    return [ledger.subject_of(refused)]


def _tips(entries: dict[bytes, Entry]) -> set[bytes]:
    return {entry.here for entry in entries.values() if entry.here}
