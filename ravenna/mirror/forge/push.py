"""`ravenna mirror push`. Each round compares the refs with the ledger, so none depends on the one before,
and an event is only a reason to start one."""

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
from ravenna.git.refnames import BRANCHES, selector
from ravenna.git.refpatterns import unmatched
from ravenna.mirror.destination import Destination, ListedRef
from ravenna.mirror.forge import history, lfs, offers, pruning
from ravenna.mirror.forge.ledger import Ledger, folder_of
from ravenna.mirror.forge.local import DESTINATION, UPSTREAM, Advertised, Local, cause_in
from ravenna.mirror.forge.plan import (
    Change,
    Outcome,
    Send,
    delivered,
    left_behind,
    plan_offers,
    plan_outward,
    unsent,
)
from ravenna.mirror.forge.records import record
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import in_batches

RETRY_SECONDS = 60.0

_REFS_PER_PUSH = 200
_QUICK_PRUNE_SECONDS = 1.0
_PAUSE_PER_PRUNE_SECOND = 10
_OF_THE_WHOLE_PUSH = re.compile("pre-receive hook|unpack")


@dataclass(frozen=True)
class Options:
    patterns: Sequence[bytes]
    overwritten: Sequence[bytes]
    deleting: bool
    allow_missing_lfs: bool


def changes(destination: Destination, patterns: Sequence[bytes]) -> threading.Event:
    """It is set whenever a ref may have changed, for as long as the process lives."""
    changed = threading.Event()

    def watch() -> None:
        while True:
            with suppress(RavennaError), destination.client.watch(destination.name, patterns) as events:
                changed.set()
                for _ in events:
                    changed.set()
            changed.set()  # The round will meet the same fault, and report it.
            time.sleep(1)

    threading.Thread(target=watch, name="watch", daemon=True).start()
    return changed


class _Rejection(NamedTuple):
    oid: bytes  # where the ref was here
    reason: str
    retry_at: float


class _Ancestry:
    """Answers questions about the history of the tips here, which it fetches when first asked."""

    def __init__(self, local: Local, tips: Set[bytes]) -> None:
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
    """Sends one repository's refs to one upstream, a round at a time."""

    def __init__(self, job: Job, options: Options) -> None:
        self.waiting: dict[bytes, float] = {}  # refs that have yet to go out, and since when
        self._job = job
        self._options = options
        self._wanted = selector(options.patterns)
        self._overwritten = selector(options.overwritten)
        self._rejected: dict[bytes, _Rejection] = {}
        self._listed_at = 0.0  # when the upstream last was
        self._default = b""
        self._pruned_for: set[bytes] | None = None  # the tips that the local repository was last cut down to
        self._next_prune_at = 0.0

    def round(self) -> Outcome:
        """A ref that has been rejected at the same id is tried only now and then, and not reported again."""
        outcome = Outcome()
        ledger, listed = self._read_ledger()
        if not self._listed_at:  # The first round says so.
            unknown = unmatched(self._options.patterns, listed)
            outcome.notes += [
                f"{to_text(pattern)} matches no ref of {self._job.destination.name} now"
                for pattern in unknown
            ]
        now = time.time()
        names = unsent(ledger, self._wanted, self._options.deleting)
        names = sorted({*names, *(n for n in listed if self._wanted(n) and self._overwritten(n))})
        self.waiting = {
            name: self.waiting.get(name) or (listed[name].moved_seconds if name in listed else now)
            for name in names
        }
        rejected = {
            name: it for name in names if (it := self._rejected.get(name)) and it.oid == ledger[name].here
        }
        self._rejected = dict(rejected)
        due = [name for name in names if name not in rejected or rejected[name].retry_at <= now]
        must_forward = bool(due) or self._should_look_upstream(ledger, now)
        if must_forward or self._tips_of(ledger) != self._pruned_for:
            with self._job.folder("out") as folder:
                local = Local(self._job, folder, ledger.format)
                if must_forward:
                    self._forward(local, ledger, due, outcome)
                self._prune(local, ledger)
        for name in due:
            if reason := outcome.problems.get(name):
                self._rejected[name] = _Rejection(ledger[name].here, reason, time.time() + RETRY_SECONDS)
                if name in rejected and rejected[name].reason == reason:
                    del outcome.problems[name]
            else:
                del self.waiting[name]
        return outcome

    def _read_ledger(self) -> tuple[Ledger, dict[bytes, ListedRef]]:
        destination, key = self._job.destination, self._job.upstream.key
        repository = destination.get()
        self._default = BRANCHES + from_text(repository.default_branch)
        listed = destination.refs([*self._options.patterns, self._default, folder_of(key) + b"*"])
        ledger = Ledger(
            key, {name: ref.oid for name, ref in listed.items()}, FORMATS[repository.object_format]
        )
        record(destination, ledger, ledger.outdated())
        return ledger, listed

    def _should_look_upstream(self, ledger: Ledger, now: float) -> bool:
        """With nothing to send, it still looks now and then for deletions and for others' commits."""
        deleted = left_behind(ledger, self._wanted)
        if not self._listed_at or any(ledger[name].offered for name in deleted):
            return True
        has_sent = any(entry.sent and self._wanted(name) for name, entry in ledger.entries.items())
        return bool(deleted or has_sent) and self._listed_at + RETRY_SECONDS <= now

    def _tips_of(self, ledger: Ledger) -> set[bytes]:
        """What the local repository is to hold. The default branch is there for new branches to build on."""
        entries = [
            entry for name, entry in ledger.entries.items() if self._wanted(name) or name == self._default
        ]
        return {oid for entry in entries for oid in (entry.here, entry.offered) if oid}

    def _prune(self, local: Local, ledger: Ledger) -> None:
        began = time.time()
        if began < self._next_prune_at:
            return
        tips = self._tips_of(ledger)
        pruning.prune(local, tips)
        local.tidy()
        self._pruned_for = tips
        # In a large repository whose agents often force, it must not take up most of the time.
        seconds = time.time() - began
        if seconds > _QUICK_PRUNE_SECONDS:
            self._next_prune_at = time.time() + seconds * _PAUSE_PER_PRUNE_SECOND

    def _forward(self, local: Local, ledger: Ledger, names: list[bytes], outcome: Outcome) -> None:
        is_first = not self._listed_at
        upstream = self._list_upstream(local, ledger, outcome).refs
        outcome.problems |= {
            ref: "its name is too long to keep track of" for ref in names if not ledger.can_track(ref)
        }
        names = [ref for ref in names if ref not in outcome.problems]
        ancestry = _Ancestry(local, self._tips_of(ledger))
        plan = plan_outward(ledger, upstream, names, self._wanted, self._overwritten, ancestry.contains)
        record(self._job.destination, ledger, plan.entries)
        if any(send.new for send in plan.sends):
            ancestry.fetch()
            # What both sides have had shows which LFS objects, and which commits, need not be sent.
            agreed = {entry.agreed for entry in ledger.entries.values() if entry.agreed and upstream}
            known = local.present({*agreed, *upstream.values()})
            local.trust_lfs_settings_of(ledger[self._default].brought, known)  # An agent's may name any URL.
            self._send_lfs(local, plan.sends, known, outcome)
        for some in _grouped([send for send in plan.sends if send.ref not in outcome.problems]):
            self._send(local, ledger, some, outcome)
        # The offers come last, so that what was just sent counts.
        upstream |= {change.ref: change.new for change in outcome.changes}
        offered = self._offer(local, ledger, upstream, ancestry)
        for ref in plan.blocked:
            outcome.problems[ref] = offers.explain(self._job, ledger, ref, upstream[ref])
        for ref, is_new in offered.items():
            if (is_new or is_first) and ref not in self.waiting:
                outcome.notes.append(
                    f"{to_text(ref)}: {offers.explain(self._job, ledger, ref, upstream[ref])}"
                )

    def _send(self, local: Local, ledger: Ledger, sends: Sequence[Send], outcome: Outcome) -> None:
        outcome.problems |= self._push(local, sends)
        entries = {}
        for ref, new, theirs, _ in sends:
            if ref not in outcome.problems:
                entry = ledger[ref]._replace(foreign=b"") if self._overwritten(ref) else ledger[ref]
                entries[ref] = delivered(entry, new)
                outcome.changes.append(Change(ref, theirs, new, max(int(time.time() - self.waiting[ref]), 0)))
        with suppress(Aborted):  # A sync the other way has noted some. The next round does the rest.
            record(self._job.destination, ledger, entries)

    def _offer(
        self, local: Local, ledger: Ledger, upstream: Mapping[bytes, bytes], ancestry: _Ancestry
    ) -> dict[bytes, bool]:
        """Returns the branches that lack commits of the upstream's, and for each whether that is news."""
        wanted = plan_offers(ledger, upstream, self._wanted, ancestry.contains)
        withdrawn = {
            name: entry._replace(offered=b"")
            for name, entry in ledger.entries.items()
            if entry.offered and self._wanted(name) and name not in wanted
        }
        with suppress(Aborted):
            record(self._job.destination, ledger, withdrawn)
        new = {name: theirs for name, theirs in wanted.items() if ledger[name].offered != theirs}
        if new:
            trusted = ledger[self._default].brought
            local.trust_lfs_settings_of(trusted, local.present([trusted] if trusted else []))
            offers.store(local, ledger, new)
        return {name: name in new for name in wanted}

    def _list_upstream(self, local: Local, ledger: Ledger, outcome: Outcome) -> Advertised:
        upstream = local.list_upstream(self._options.patterns)
        shown, name = self._job.upstream.shown, self._job.destination.name
        if upstream.format not in (None, local.format):
            raise FailedPrecondition(f"{shown} does not use {local.format.name}, as {name} does")
        if not upstream.refs and any(entry.brought for entry in ledger.entries.values()):
            raise FailedPrecondition(
                f"{shown} has become empty; to fill it anew, see `ravenna mirror forget`"
            )
        settled = (ref for ref, entry in ledger.entries.items() if entry.here and entry.here == entry.agreed)
        if not self._listed_at and (
            gone := [ref for ref in settled if self._wanted(ref) and ref not in upstream.refs]
        ):
            outcome.notes.append(
                f"{len(gone)} ref(s) were deleted upstream and are not sent again, such as {to_text(gone[0])}"
            )
        self._listed_at = time.time()
        return upstream

    def _send_lfs(self, local: Local, sends: Sequence[Send], known: set[bytes], outcome: Outcome) -> None:
        """A ref whose objects do not get there is rejected."""
        destination, sends = self._job.destination, [send for send in sends if send.new]
        pointers = list(history.survey(local, {send.new for send in sends}, known).pointers)
        lacking = set(destination.lacking_lfs(pointers))
        failed: dict[Pointer, str] = {}
        for pointer in lacking:
            text = f"{destination.name} lacks the LFS object {pointer.oid}"
            if self._options.allow_missing_lfs:
                outcome.notes.append(text)
            else:
                failed[pointer] = f"{text}; see --allow-missing-lfs"
        try:
            lfs.send(local, stored := [pointer for pointer in pointers if pointer not in lacking])
            outcome.lfs_objects = len(stored)
        except (Unavailable, FailedPrecondition) as error:
            failed |= dict.fromkeys(stored, str(error))
        for send in sends if failed else ():
            for pointer in history.survey(local, [send.new], known).pointers.keys() & failed.keys():
                outcome.problems[send.ref] = failed[pointer]

    def _push(self, local: Local, sends: Sequence[Send]) -> dict[bytes, str]:
        """Returns the rejections."""
        leases = [b"--force-with-lease=%s:%s" % (s.ref, s.theirs.hex().encode()) for s in sends if s.forced]
        specs = [b"%s:%s" % (send.new.hex().encode(), send.ref) for send in sends]
        flags = ["--porcelain", "--progress", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        # The upstream's tips may all be unknown here, and git would then send the whole history.
        negotiation = ["-c", f"push.negotiate={bool(sends[0].new)}"]
        with local.talk("sending", [*negotiation, "push", *flags, *leases, UPSTREAM, *specs]) as ran:
            rows = (line.rstrip(b"\n").split(b"\t", 2) for line in ran.output if line.count(b"\t") >= 2)
            answers = {spec.partition(b":")[2]: (flag, summary) for flag, spec, summary in rows}
        unanswered = any(b"remote failure" in summary for _, summary in answers.values())
        if unanswered or any(send.ref not in answers for send in sends):
            raise local.failure(ran, "push to")
        rejections = {ref: show(summary) for ref, (flag, summary) in answers.items() if flag == b"!"}
        if len(suspects := [s for s in sends if _OF_THE_WHOLE_PUSH.search(rejections.get(s.ref, ""))]) > 1:
            half = len(suspects) // 2  # One ref must not hold up the others.
            rejections = {ref: why for ref, why in rejections.items() if not _OF_THE_WHOLE_PUSH.search(why)}
            return rejections | self._push(local, suspects[:half]) | self._push(local, suspects[half:])
        words = "\n".join(re.findall("^remote: (.*)", ran.said.replace("\r", "\n"), re.MULTILINE))
        told = {
            ref: f"{why}: {cause_in(words)}" for ref, why in rejections.items() if "remote" in why and words
        }
        # Git itself refuses a ref only if the upstream no longer has it as it was listed.
        outrun = {
            ref: f"{why}: it has just changed upstream; run `ravenna mirror push` again"
            for ref, why in rejections.items()
            if why.startswith("[rejected]")
        }
        return {ref: self._job.upstream.scrub(why) for ref, why in (rejections | told | outrun).items()}


def _grouped(sends: Sequence[Send]) -> Iterator[Sequence[Send]]:
    """Deletions go first, so that `a/b` can replace `a`."""
    for group in [send for send in sends if not send.new], [send for send in sends if send.new]:
        yield from in_batches(group, _REFS_PER_PUSH)
