"""Real runners, which are stopped when the test ends."""

import json
import subprocess

import pytest

from tests.support import forked
from tests.support.server import ENV, RAVENNA, until


class Runner:
    """`ravenna check run` for the check `test` of a gated repository, with a shell script as its command."""

    def __init__(self, gated, folder, script, flags, env):
        folder.mkdir()
        self.log = folder / "log"
        self.errors = folder / "errors"
        self.work = folder / "work"
        command = ["sh", "-c", script] if isinstance(script, str) else script
        arguments = ["check", "run", gated.name, "test", "--json", "--work-dir", self.work, *flags]
        self.token = gated.server.new_token(gated.name, write=False, checks=True)
        login = {"RAVENNA_URL": gated.server.base, "RAVENNA_TOKEN": self.token}
        with self.log.open("wb") as stdout, self.errors.open("wb") as stderr:
            self.process = self.start(
                [*RAVENNA, *arguments, "--", *command], ENV | login | env, stdout, stderr
            )

    def start(self, command, env, stdout, stderr):
        if "EXEC" in env:  # A forked process does not have its environment where /proc shows it.
            return subprocess.Popen(command, env=env, stdout=stdout, stderr=stderr)
        return forked.start(command, cwd=self.log.parent, env=env, stdout=stdout, stderr=stderr)

    def events(self, event):
        """Return the lines of its log that are about one kind of event."""
        lines = self.log.read_text().split("\n")[:-1]
        return [line for line in map(json.loads, lines) if line["event"] == event]

    def wait_for(self, event):
        """Wait for the first event of a kind, and return it."""
        until(lambda: self.events(event) or self.process.poll() is not None)
        assert self.events(event), self.errors.read_text()
        return self.events(event)[0]


@pytest.fixture
def start_runner(tmp_path):
    runners = []

    def start(gated, script, *flags, **env):
        runners.append(Runner(gated, tmp_path / f"runner-{len(runners)}", script, flags, env))
        return runners[-1]

    yield start
    for runner in runners:
        if runner.process.poll() is None:
            runner.process.terminate()
            assert runner.process.wait(30) == 0, runner.errors.read_text()
