"""Clients that race on shared refs, and record what they are told."""

import http.client
import random
import re
import shutil
import tempfile
import time
from contextlib import suppress

from ravenna.client import RavennaError
from tests.chaos.history import FAILED, OK, Operation
from tests.support import packs
from tests.support.server import run

NAME = "chaos/repo"
SHARED = [f"refs/heads/shared{n}" for n in range(3)]

_BROKEN = (OSError, http.client.HTTPException)
_PAUSE_SECONDS = 0.02


class Clients:
    """The clients of one repository, with all that they were told in `history`.

    Each method is one step of a client. Each pusher has a ref of its own too, on which it must win.
    """

    def __init__(self, frontend, pushers):
        self.history = []
        self.maintained = 0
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
        with suppress(*_BROKEN):
            body = packs.push_body(commands, packs.pack(*objects), b"report-status atomic")
            response = frontend.post(NAME, body)
            op.end = time.monotonic()
            if response.status == 200:
                self._conclude(op, packs.read_report(response.body)[1])
            elif response.status == 503:
                op.outcome = FAILED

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

    def read(self, frontend):
        """Return the refs from a ref advertisement, or None if that fails."""
        start = time.monotonic()
        with suppress(*_BROKEN):
            response = frontend.request("GET", f"/{NAME}.git/info/refs?service=git-upload-pack")
            if response.status == 200:
                return self._saw(start, response.body.decode())
        return None

    def clone(self, frontend):
        """Return the refs from a clone by stock git, which checks that every object is there. None if it
        fails.
        """
        folder = tempfile.mkdtemp()
        start = time.monotonic()
        try:
            done = run("git", "clone", "--mirror", frontend.url(NAME), folder, check=False)
            if not done.returncode:
                return self._saw(start, run("git", "-C", folder, "show-ref").stdout.decode())
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        time.sleep(_PAUSE_SECONDS)
        return None

    def maintain(self, frontend):
        """Collect garbage with no retention, and count it in `maintained` if that succeeds."""
        time.sleep(_PAUSE_SECONDS)
        with suppress(RavennaError):
            result = frontend.client.collect_garbage(NAME, retain_seconds=0, now=True)
            assert all("disk cache of node" in problem for problem in result.problems)  # of one that is down
            self.maintained += 1

    def _saw(self, start, text):
        """Record a read of all refs, and return them."""
        seen = {ref: value for value, ref in re.findall(r"([0-9a-f]{40}) (refs/heads/\w+)", text)}
        assert seen.keys() == self.first.keys()
        self.history.append(Operation(start, time.monotonic(), OK, seen))
        return seen
