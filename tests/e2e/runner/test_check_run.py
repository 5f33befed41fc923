"""`ravenna check run` tests the candidates of a real server's queue."""

import json
import shutil
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.support.gated import Gated, pushing
from tests.support.server import Work, has_ended, until


def sleeper(pid_file):
    """A script that never ends, and has a child that ignores SIGTERM."""
    return f'(trap "" TERM; exec sleep 600) & echo $! > {pid_file}.new; mv {pid_file}.new {pid_file}; wait'


def process_in(pid_file):
    until(pid_file.exists)
    return psutil.Process(int(pid_file.read_text()))


def test_of_thirty_pushes_at_once_the_broken_one_and_one_of_a_pair_are_refused(
    server, name, tmp_path, start_runner
):
    gated = Gated(server, name)
    script = (
        "sleep 1; if test -e broken || { test -e left && test -e right; }; then echo it broke; exit 1; fi"
    )
    start_runner(gated, script, "--jobs", "4")
    first = Work.clone(server.url(name), tmp_path / "clone")
    paths = [f"good-{number}" for number in range(27)]
    for place, path in (5, "left"), (14, "broken"), (22, "right"):
        paths.insert(place, path)
    works = [Work(shutil.copytree(first.path, tmp_path / path)) for path in paths]
    for work, path in zip(works, paths, strict=True):
        work.commit(name=path)

    with ExitStack() as stack:
        pushes = {path: stack.enter_context(pushing(work)) for work, path in zip(works, paths, strict=True)}
        printed = {path: push.communicate()[1] for path, push in pushes.items()}

    refused = {path for path, push in pushes.items() if push.returncode}
    assert refused in ({"broken", "left"}, {"broken", "right"})
    assert gated.files() == sorted(set(paths) - refused)
    assert len(gated.files()) == 28
    for path in refused:
        assert "exited with status 1" in printed[path] and "| it broke" in printed[path]


def test_runners_share_the_candidates_and_test_each_once(server, name, tmp_path, start_runner):
    gated = Gated(server, name)
    runs = tmp_path / "runs"
    runs.touch()
    script = f"git rev-parse HEAD >> {runs}; until test $(wc -l < {runs}) -ge 4; do sleep 0.02; done"
    runners = [start_runner(gated, script, "--jobs", "2") for _ in range(2)]
    for runner in runners:
        runner.wait_for("ready")
    entries = [gated.join(path) for path in "abcd"]

    assert all(gated.result(entry).commit for entry in entries)
    assert len(runs.read_text().split()) == len(set(runs.read_text().split())) == 4


def test_a_candidate_meets_nothing_that_an_earlier_one_has_left(server, name, tmp_path, start_runner):
    gated = Gated(server, name)
    outside = tmp_path / "outside"
    (outside / "precious").mkdir(parents=True)
    script = f"""set -ex
        test "$(cat base)" = 1; test -z "$(git status --porcelain --ignored)"
        test -z "$(find "$HOME" "$TMPDIR" -mindepth 1)"; test ! -e .git/hooks; test ! -e ../conftest.py
        test "$(git rev-parse HEAD)" = "$RAVENNA_COMMIT"; git log --oneline "$RAVENNA_BASE"
        stat -c '%i %z' a >> {tmp_path}/inodes
        cp -p base "$TMPDIR/base"; printf 2 > base; touch -r "$TMPDIR/base" base
        git update-index --assume-unchanged base; git init -q nested; ln -s {outside} link
        mkdir -p locked/in .git/hooks .git/info; chmod 0 locked; echo '*' > .git/info/exclude
        printf '#!/bin/sh\\ntouch {tmp_path}/poisoned' > .git/hooks/post-index-change; chmod +x .git/hooks/*
        git config core.fsmonitor 'touch {tmp_path}/poisoned'
        touch "$HOME/.profile" ../conftest.py"""
    start_runner(gated, script)

    for path in "abc":
        result = gated.result(gated.join(path))
        assert result.commit, result.status.output

    assert not (tmp_path / "poisoned").exists() and (outside / "precious").exists()
    assert len(set((tmp_path / "inodes").read_text().splitlines())) == 1  # What no one touched stays warm.


def test_new_attributes_apply_to_old_files_and_lfs_files_have_their_content(server, name, start_runner):
    gated = Gated(server, name)
    start_runner(gated, "test ! -e show || { cat lines big.bin; exit 1; }")
    assert gated.result(gated.join("lines", "one\n")).commit
    attributes = "lines text eol=crlf\n*.bin filter=lfs -text\n"
    gated.base = gated.result(gated.join(".gitattributes", attributes)).commit
    assert gated.result(gated.join("big.bin", "large content")).commit
    assert b"oid sha256:" in server.client.read_file(name, "main", "big.bin")

    assert gated.result(gated.join("show")).status.output == "one\r\nlarge content"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_command_does_not_get_the_token(server, name, tmp_path, start_runner):
    gated = Gated(server, name)
    seen = tmp_path / "seen"
    script = f"{{ env; git config --list; cat /proc/$PPID/environ /proc/$PPID/cmdline; }} > {seen}; true"
    token = server.new_token(name, write=False, checks=True)
    runner = start_runner(
        gated, script, EXEC="1", RAVENNA_TOKEN=token, COPY=f"x:{token}", HOME=str(tmp_path), KEPT="yes"
    )

    assert gated.result(gated.join("a")).commit
    text = seen.read_text()
    assert "KEPT=yes\n" in text and "--work-dir" in text
    assert token not in text and f"HOME={tmp_path}\n" not in text
    assert not any(token.encode() in path.read_bytes() for path in runner.work.rglob("*") if path.is_file())


def test_an_obsolete_candidate_is_stopped_with_all_its_processes(server, name, tmp_path, start_runner):
    gated = Gated(server, name)
    runner = start_runner(gated, sleeper(tmp_path / "pid"))
    entry = gated.join("a")
    child = process_in(tmp_path / "pid")

    server.client.cancel_entry(name, entry)

    runner.wait_for("stopped")
    until(lambda: has_ended(child))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_daemon_does_not_outlive_its_run(server, name, tmp_path, start_runner):
    gated = Gated(server, name)
    script = f"setsid sh -c '{sleeper(tmp_path / 'pid')}' & until test -e {tmp_path}/go; do sleep 0.02; done"
    start_runner(gated, script)
    entry = gated.join("a")
    daemon = process_in(tmp_path / "pid")

    (tmp_path / "go").touch()

    assert gated.result(entry).commit
    until(lambda: has_ended(daemon))


def test_a_fault_of_its_disk_blames_no_change_and_it_recovers(server, name, start_runner):
    gated = Gated(server, name)
    runner = start_runner(gated, "true")
    assert gated.result(gated.join("a")).commit
    for pack in runner.work.glob("store/objects/pack/*"):
        pack.unlink()

    entry = gated.join("b")

    assert gated.result(entry).commit
    assert not runner.events("failure")


def test_a_change_that_cannot_be_checked_out_is_refused_and_holds_up_no_other(server, name, start_runner):
    gated = Gated(server, name)
    runner = start_runner(gated, "true")
    # The path is within the system's limit only until the checkout's own is put before it.
    bad = gated.join("/".join(["d" * 200] * 20 + ["f" * 60]))
    good = gated.join("a")

    until(lambda: runner.events("fault") or not gated.queue.length)

    assert not runner.events("fault")
    assert gated.result(bad).status.description == "it cannot be checked out"
    assert gated.result(good).commit and gated.files() == ["a"]


def test_a_missing_program_fails_the_landing_that_would_create_its_branch(server, name, start_runner):
    gated = Gated(server, name)
    server.client.set_ref_rule(name, "release/*", required_checks="test")
    runner = start_runner(gated, "./no-such-script")
    entry = server.client.land(name, "release/1", gated.base, wait=False).entry_id

    until(lambda: runner.events("fault") or runner.events("failure"))

    assert not runner.events("fault")
    assert "status 127" in gated.result(entry).status.description


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_another_runner_takes_over_from_one_that_is_ended(server, name, tmp_path, start_runner, how):
    gated = Gated(server, name, check_timeout_seconds=6 if how == "kill" else 600)
    first = start_runner(gated, sleeper(tmp_path / "pid"), "--timeout", "10m")
    entry = gated.join("a")
    child = process_in(tmp_path / "pid")
    second = start_runner(gated, "true")
    second.wait_for("ready")
    if how == "kill":  # While it lives, it renews its claim.
        claimed = gated.candidate(1).statuses[0]
        until(lambda: gated.candidate(1).statuses[0].version > claimed.version)
    assert not second.events("started")

    getattr(first.process, how)()
    first.process.wait()

    assert gated.result(entry).commit
    until(lambda: has_ended(child))


def test_a_missing_program_is_the_runners_fault_unless_the_change_has_removed_it(server, name, start_runner):
    gated = Gated(server, name)
    broken = start_runner(gated, "no-such-program")
    entry = gated.join("a")
    assert "no-such-program" in broken.wait_for("fault")["description"]
    # What the command has printed is only in the output, which is not public.
    status = until(lambda: [one for one in gated.candidate(1).statuses if "fault" in one.description])[0]
    assert status.state == "pending"
    assert "no-such-program" in status.output and "no-such-program" not in status.description
    broken.process.terminate()
    broken.process.wait()

    start_runner(gated, "test ! -e remover || no-such-program")

    assert gated.result(entry).commit
    assert "status 127" in gated.result(gated.join("remover")).status.description


def test_a_failure_is_retried_if_the_rule_allows_and_a_command_that_hangs_fails(
    server, name, tmp_path, start_runner
):
    gated = Gated(server, name, check_retries=1)
    start_runner(gated, f"test ! -e hang || sleep 600; ! mkdir {tmp_path}/tried", "--timeout", "1s")

    assert gated.result(gated.join("a")).commit
    assert "timed out" in gated.result(gated.join("hang")).status.description


def test_a_result_that_comes_while_the_server_is_down_is_reported_later(
    start_server, name, tmp_path, start_runner
):
    server = start_server()
    gated = Gated(server, name)
    script = f"cd {tmp_path}; echo >> runs; until test -e go; do sleep 0.02; done; touch done"
    start_runner(gated, script)
    entry = gated.join("a")
    until((tmp_path / "runs").exists)

    server.kill()
    (tmp_path / "go").touch()
    until((tmp_path / "done").exists)
    server.start()

    assert gated.result(entry).commit
    assert gated.result(gated.join("b")).commit
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_sha256_repository_is_tested_too(server, name, start_runner):
    gated = Gated(server, name, object_format="sha256")
    start_runner(gated, "git cat-file -e HEAD:a")

    assert gated.result(gated.join("a")).commit


def test_it_does_not_start_with_no_program_or_in_a_directory_of_the_users(server, name, tmp_path):
    Gated(server, name)
    (tmp_path / "mine").touch()
    run = ("check", "run", name, "test")

    assert b"no such program" in server.cli(*run, "--", "no-such-program", check=False).stderr
    assert b"has other files" in server.cli(*run, "--work-dir", tmp_path, "--", "true", check=False).stderr
    assert b"holds the runner's token" in server.cli(*run, "--", "echo", server.token, check=False).stderr


def test_it_does_not_start_with_an_agents_token(server, name, start_runner):
    runner = start_runner(Gated(server, name), "true", RAVENNA_TOKEN=server.new_token(name))

    assert runner.process.wait(30) == 1
    assert "--checks" in runner.errors.read_text()


def test_statuses_are_set_and_listed(server, name):
    gated = Gated(server, name)
    assert b"No check has reported" in server.cli("check", "list", name).stdout
    details = ("--description", "2 errors", "--link", "https://ci.example/1")

    server.cli("check", "set", name, gated.base, "lint", "failure", *details)

    row = server.cli("check", "list", name, "main").stdout.decode().splitlines()[1]
    assert row.split()[:2] == ["lint", "failure"] and row.endswith("2 errors     https://ci.example/1")
    [status] = json.loads(server.cli("check", "list", name, "--json").stdout)["statuses"]
    assert (status["commit"], status["state"]) == (gated.base, "failure")


def test_the_queue_workload_lands_the_good_changes_and_refuses_the_bad(server, name):
    flags = ("--runners", "1", "--bad", "20", "--check-seconds", "0.01", "--seconds", "2", "--json")

    figures = json.loads(server.cli("bench", server.url(name), "-w", "queue", *flags).stdout)

    files = [entry.path for entry in server.client.list_tree(name, "main", recursive=True)]
    assert figures["landed"] == sum(path.count("/") == 2 for path in files)
    assert (figures["bad_landed"], figures["good_refused"]) == (0, 0)
