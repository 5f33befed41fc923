"""A repository whose main requires a check, with the test in the role of its CI."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.support.server import ENV, run, until

LAND = "HEAD:refs/land/main"


class Gated:
    """Creates the repository `name` on a server. `rule` adds to the arguments of `set_ref_rule`."""

    def __init__(self, server, name, object_format="sha1", **rule):
        self.server = server
        self.name = name
        server.client.create_repository(name, object_format=object_format)
        self.base = server.client.commit(name, "main", "base", put={"base": "1"}).commit
        server.client.set_ref_rule(name, "main", **({"required_checks": "test"} | rule))

    @property
    def client(self):
        """The admin's client, which a restart of the server replaces."""
        return self.server.client

    @property
    def queue(self):
        """The queue of main, as it is now."""
        return self.client.queues(self.name, "main").queues[0]

    def join(self, path, content="1", client=None):
        """Queue a commit that writes one file on the first commit, and return its entry's id."""
        files = {path: content}
        commit = (client or self.client).commit
        return commit(
            self.name, "main", path, put=files, expected=self.base, land=True, push_options="nowait"
        ).entry_id

    def candidate(self, changes, other_than=None):
        """Wait for the candidate that holds so many changes, and return it."""

        def find():
            found = [one for one in self.queue.candidates if one.changes == changes]
            return found and (not other_than or found[0].ref != other_than.ref) and found[0]

        return until(find)

    def report(self, candidate, state, check="test", **details):
        """Set a candidate's status."""
        return self.client.set_status(self.name, candidate.commit, check, state, **details)

    def result(self, entry_id):
        """Wait for an entry to leave the queue, and return it."""
        *_, last = self.client.follow_entry(self.name, entry_id)
        return last

    def files(self, revision="main"):
        """Return the names of the files at a revision, but for the first commit's."""
        return sorted({entry.path for entry in self.client.list_tree(self.name, revision)} - {"base"})


@contextmanager
def pushing(work):
    """Start to land a clone's HEAD, and provide git's process, whose `stderr` has text."""
    command = ["git", "push", "origin", LAND]
    options = {"stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(command, cwd=work.path, env=ENV, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):  # Its helper for HTTP must end too.
                os.killpg(process.pid, signal.SIGKILL)


def land(work, *flags):
    """Land a clone's HEAD, and return what git prints."""
    return run("git", "push", *flags, "origin", LAND, cwd=work.path).stderr.decode()


def read_until(process, text):
    """Read what a push prints, up to and with the line that holds some text, and return that line."""
    lines = []
    for line in process.stderr:
        if text in line:
            return line
        lines.append(line)
    raise AssertionError(lines)
