"""kill -9, a deleted cache and a restart."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.server import ENV, RAVENNA, Work, until

MAIN = b"refs/heads/main"
# Every step of a push from its upload to its answer, and whether the push is stored by then.
STEPS = {
    "before upload": False,
    "before sync_file": False,
    "before link": False,
    "after link": False,
    "after upload": False,
    "before append": False,
    "after append": True,
}


def restart(server):
    assert server.process.wait(60) == -9
    shutil.rmtree(server.data / "cache")
    server.start()


@pytest.mark.parametrize(
    ("step", "size"), [*((step, size) for step in STEPS for size in (99, 2 * 2**20)), ("before answer", 99)]
)
def test_a_push_cut_off_at_any_step_is_whole_or_absent(start_server, name, work, tmp_path, step, size):
    server = start_server(limits={"archive_interval_seconds": 3600})
    acknowledged = work.commit()
    work.git("push", server.url(name), "main")
    cut_off = work.commit(os.urandom(size))
    server.arm(f"kill {step}")
    work.fails("push", server.url(name), "main")
    restart(server)
    clone = Work.clone(server.url(name), tmp_path / "clone")
    clone.git("fsck", "--strict")
    assert clone.git("rev-parse", "HEAD") == (cut_off if STEPS.get(step, True) else acknowledged)
    work.git("push", server.url(name), "main")
    assert server.refs(name) == {MAIN: cut_off}


@pytest.mark.parametrize(("step", "exists"), [("after upload", False), ("after append", True)])
def test_a_repository_exists_only_with_the_push_that_creates_it(start_server, name, work, step, exists):
    server = start_server(limits={})
    tip = work.commit()
    server.arm(f"kill {step}")
    work.fails("push", server.url(name), "main")
    restart(server)
    assert [server.refs(found.name) for found in server.client.list_repositories()] == [{MAIN: tip}] * exists


@pytest.mark.parametrize("step", ["before replace", "after create", "before trim", "after trim"])
def test_a_crash_while_archiving_loses_nothing(start_server, name, work, step):
    server = start_server(limits={"archive_interval_seconds": 0.05, "checkpoint_segments_max": 0})
    server.arm("pause before untrimmed")
    server.wait_until_paused()
    tip = work.commit()
    work.git("push", server.url(name), "main")
    server.arm(f"kill {step}")
    server.resume()
    restart(server)
    until(lambda: list(server.data.glob("blobs/repos/*/log/*")))
    assert server.refs(name) == {MAIN: tip}


def test_every_push_acknowledged_under_load_survives(start_server, name):
    server = start_server(limits={"archive_interval_seconds": 0.2})
    flags = ["-w", "push", "--clients", "32", "--seconds", "60", "--json"]
    command = [*RAVENNA, "bench", server.url(name), *flags]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as load:
        until(lambda: server.metric("ravenna_transactions_total") > 1000)
        server.kill()
        restart(server)
        assert json.load(load.stdout)["lost"] == 0
