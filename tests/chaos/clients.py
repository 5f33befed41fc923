"""Clients that race on shared refs, and record what they are told."""

import random
import re
import tempfile
import time

from tests.chaos.errors import OTHER
from tests.chaos.history import FAILED, OK, Operation
from tests.chaos.ledger import Failed, check_git, check_maintenance, check_response
from tests.support import packs
from tests.support.server import run

NAME = "chaos/repo"
SHARED = [f"refs/heads/shared{n}" for n in range(3)]

_PAUSE_SECONDS = 0.02


class Clients:
    """The clients of one repository, with all that they were told in `history`.

    Each method is one step of a client. Each pusher has a ref of its own too, on which it must win.
    """

    def __init__(self, frontend, pushers, ledger, folder):
        self.history = []
        self._ledger = ledger
        self._mirror = folder / "mirror.git"
        run("git", "init", "--bare", self._mirror)
        self.refs = SHARED + [f"refs/heads/own{n}" for n in range(pushers)]
        objects = packs.snapshot(b"first")
        self._commits = {objects[0].hex: objects[0]}
        self.first = dict.fromkeys(self.refs, objects[0].hex)
        commands = [(ref.encode(), None, objects[0]) for ref in self.refs]
        assert set(frontend.push(NAME, commands, packs.pack(*objects))[1].values()) == {"ok"}

    def push(self, frontend, own, rng: random.Random):
        """Read the refs, and atomically update the ref of pusher number `own`, or one or two shared refs."""
        time.sleep(_PAUSE_SECONDS)
        seen = self.read(frontend)
        if not seen:
            return
        refs = rng.choice([[self.refs[len(SHARED) + own]], rng.sample(SHARED, 1), rng.sample(SHARED, 2)])
        commands = []
        objects = []
        for ref in refs:
            old = self._commits[seen[ref]]
            content = rng.randbytes(200)
            parents = [old] if rng.random() < 0.9 else []  # A forced push leaves garbage to collect.
            made = packs.snapshot(content, *parents)
            self._commits[made[0].hex] = made[0]
            commands.append((ref.encode(), old, made[0]))
            objects += made
        written = {ref.decode(): new.hex for ref, _, new in commands}
        op = Operation(
            time.monotonic(), read={ref: seen[ref] for ref in refs}, written=written, by=frontend.name
        )
        self.history.append(op)  # Its outcome stays unknown unless a response settles it.
        with self._ledger.call("push", frontend):
            body = packs.push_body(commands, packs.pack(*objects), b"report-status atomic")
            response = frontend.post(NAME, body)
            op.end = time.monotonic()
            if response.status == 503:
                op.outcome = FAILED
            check_response(response)
            self._conclude(op, packs.read_report(response.body)[1])

    def _conclude(self, op, report):
        """Record what the report of a push says: its outcome, and where any ref has moved to."""
        if set(report.values()) == {"ok"}:
            op.outcome = OK
        elif not any("outcome unknown" in reason for reason in report.values()):
            op.outcome = FAILED
        for ref, reason in report.items():
            moved = re.search(r"is now at (\w+)", reason)
            if moved:
                self.history.append(Operation(op.start, op.end, OK, {ref.decode(): moved[1]}))
        if op.outcome != OK and not any("is now at" in reason for reason in report.values()):
            raise Failed(_code_of_refusal(str(report)), str(report))  # It has not merely lost a race.

    def read(self, frontend):
        """Return the refs from a ref advertisement, or None if that fails."""
        start = time.monotonic()
        with self._ledger.call("read", frontend):
            response = frontend.request("GET", f"/{NAME}.git/info/refs?service=git-upload-pack")
            check_response(response)
            return self.saw(start, time.monotonic(), response.body.decode())
        return None

    def clone(self, frontend):
        """Return the refs from a clone, or None if that fails."""
        start = time.monotonic()
        with self._ledger.call("clone", frontend):
            refs = self.cloned_refs(frontend, NAME)
            return self.saw(start, time.monotonic(), refs)
        return None

    def cloned_refs(self, frontend, name):
        """Clone with stock git, which checks that every object is there, and return its list of refs."""
        with tempfile.TemporaryDirectory() as folder:
            check_git(run("git", "clone", "-q", "--mirror", frontend.url(name), folder, check=False))
            return run("git", "-C", folder, "show-ref").stdout.decode()

    def fetch(self, frontend):
        """Bring one lasting copy up to date, so that the server negotiates and sends thin packs."""
        git = "git", "-C", self._mirror, "-c", "gc.auto=0"
        start = time.monotonic()
        with self._ledger.call("fetch", frontend):
            check_git(run(*git, "fetch", "-q", frontend.url(NAME), "+refs/heads/*:refs/heads/*", check=False))
            self.saw(start, time.monotonic(), run(*git, "show-ref").stdout.decode())

    def maintain(self, frontend):
        """Collect garbage with no retention."""
        with self._ledger.call("collect", frontend):
            check_maintenance(frontend.client.collect_garbage(NAME, retain_seconds=0, now=True))

    def saw(self, start, end, text):
        """Record a read of all refs between two times, and return them."""
        seen = {ref: value for value, ref in re.findall(r"([0-9a-f]{40}) (refs/heads/\w+)", text)}
        assert seen.keys() == self.first.keys()
        self.history.append(Operation(start, end, OK, seen))
        return seen


def _code_of_refusal(reasons):
    """Return the code for a push's report, which has only text."""
    if "outcome unknown" in reasons:
        return "unknown"
    return "unavailable" if "again" in reasons else OTHER
