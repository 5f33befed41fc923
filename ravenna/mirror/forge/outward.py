"""`ravenna mirror push`. Each round compares the refs with the ledger, so none depends on the one before,
and an event is only a reason to start one."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ravenna.errors import Aborted, FailedPrecondition, RavennaError, Unavailable, show
from ravenna.git.hashes import FORMATS
from ravenna.git.lfs import Pointer
from ravenna.git.refnames import BRANCHES, name_problem, selector
from ravenna.git.refpatterns import unmatched
from ravenna.mirror.destination import Destination
from ravenna.mirror.forge import history, lfs
from ravenna.mirror.forge.ledger import Ledger, folder_of
from ravenna.mirror.forge.local import DESTINATION, UPSTREAM, Advertised, Local, cause_in
from ravenna.mirror.forge.plan import Change, Outcome, Send, delivered, left_behind, plan_outward, unsent
from ravenna.mirror.forge.records import record
from ravenna.mirror.job import Job
from ravenna.proto.spelling import from_text, to_text
from ravenna.runtime import in_batches

RETRY_SECONDS = 60.0

_REFS_PER_PUSH = 200
_OF_THE_WHOLE_PUSH = re.compile("pre-receive hook|unpack")


@dataclass(frozen=True)
class Options:
    patterns: Sequence[bytes]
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


class Forwarder:
    def __init__(self, job: Job, options: Options) -> None:
        self.waiting: dict[bytes, float] = {}  # refs that have yet to go out, and since when
        self._job = job
        self._options = options
        self._wanted = selector(options.patterns)
        self._rejected: dict[bytes, tuple[bytes, float]] = {}  # at which id, and when to try again
        self._listed_at = 0.0  # when the upstream last was
        self._default = b""

    def round(self) -> Outcome:
        """A ref that has been rejected at the same id is tried only now and then, and not reported again."""
        destination, outcome = self._job.destination, Outcome()
        repository = destination.client.get_repository(destination.name)
        format, self._default = (
            FORMATS[repository.object_format],
            BRANCHES + from_text(repository.default_branch),
        )
        listed = destination.refs([*self._options.patterns, folder_of(self._job.upstream.key) + b"*"])
        ledger = Ledger(self._job.upstream.key, {name: ref.oid for name, ref in listed.items()})
        if not self._listed_at:  # The first round says so.
            unknown = unmatched(self._options.patterns, listed)
            outcome.notes += [
                f"{to_text(pattern)} matches no ref of {destination.name} now" for pattern in unknown
            ]
        names, now = unsent(ledger, self._wanted, self._options.deleting), time.time()
        self.waiting = {
            name: self.waiting.get(name) or (listed[name].moved_seconds if name in listed else now)
            for name in names
        }
        rejected = {
            name: it for name in names if (it := self._rejected.get(name)) and it[0] == ledger[name].here
        }
        self._rejected = dict(rejected)
        due = [name for name in names if name not in rejected or rejected[name][1] <= now]
        untidy = left_behind(ledger, self._wanted) and self._listed_at + RETRY_SECONDS <= now
        if due or untidy or not self._listed_at:
            with self._job.folder("out") as folder:
                self._forward(Local(self._job, folder, format), ledger, due, outcome)
        for name in due:
            if name in outcome.problems:
                self._rejected[name] = ledger[name].here, time.time() + RETRY_SECONDS
            else:
                del self.waiting[name]
        outcome.problems = {name: reason for name, reason in outcome.problems.items() if name not in rejected}
        return outcome

    def _forward(self, local: Local, ledger: Ledger, names: list[bytes], outcome: Outcome) -> None:
        upstream = self._list_upstream(local, ledger, outcome)
        for ref in names:
            if any(name_problem(c.name) for c in ledger.commands({ref: ledger[ref]._replace(sending=b"?")})):
                outcome.problems[ref] = "its name is too long to keep track of"
        names = [ref for ref in names if ref not in outcome.problems]
        entries, sends, problems = plan_outward(ledger, upstream.refs, names, self._wanted)
        outcome.problems |= problems
        record(self._job.destination, local.format, ledger, entries)
        # What both sides have had shows which LFS objects, and which commits, need not be sent.
        agreed = {entry.agreed for entry in ledger.entries.values() if entry.agreed and upstream.refs}
        if tips := {send.new for send in sends if send.new}:
            here = local.fetch(DESTINATION, tips | agreed, upstream.refs.values())
            local.trust_lfs_settings_of(ledger[self._default].brought, here)  # An agent's may name any URL.
            self._send_lfs(local, sends, here & {*agreed, *upstream.refs.values()}, outcome)
        sends = [send for send in sends if send.ref not in outcome.problems]
        for some in _grouped(sends):
            outcome.problems |= self._push(local, some)
            taken = [send for send in some if send.ref not in outcome.problems]
            with suppress(Aborted):  # A sync the other way has noted some. The next round does the rest.
                record(
                    self._job.destination,
                    local.format,
                    ledger,
                    {ref: delivered(ledger[ref], new) for ref, new, _, _ in taken},
                )
            for ref, new, theirs, _ in taken:
                outcome.changes.append(Change(ref, theirs, new, max(int(time.time() - self.waiting[ref]), 0)))
        local.tidy()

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
        return {ref: self._job.upstream.scrub(why) for ref, why in (rejections | told).items()}


def _grouped(sends: Sequence[Send]) -> Iterator[Sequence[Send]]:
    """Deletions go first, so that `a/b` can replace `a`."""
    for group in [send for send in sends if not send.new], [send for send in sends if send.new]:
        yield from in_batches(group, _REFS_PER_PUSH)
