"""Starting and stopping `ravenna serve`."""

import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Work, new_home, refusal, run, until


def test_the_printed_lines_push_and_clone_and_nothing_printed_holds_the_token(start_server, work, tmp_path):
    server = start_server()
    login, push, clone = (line for line in server.greeting.splitlines() if line.startswith("    "))
    home = new_home(tmp_path / "home")
    tip = work.commit()
    work.git("checkout", "-q", "--detach")
    assert (
        f"console is at {server.base}/" in server.greeting and f"{server.data}/admin-token" in server.greeting
    )
    run("sh", "-c", f"{login} && {push}", cwd=work.path, env=home)
    run("sh", "-c", clone, cwd=tmp_path, env=home)
    assert server.token not in (tmp_path / "demo/.git/config").read_text()
    assert Work(tmp_path / "demo").git("rev-parse", "HEAD") == tip
    work.fails("push", server.url("me/demo"), f"main:refs/{server.token}")
    assert server.metric('ravenna_pushes_total{outcome="accepted"}') == 1
    server.stop()
    assert [line["event"] for line in server.logs()] == ["serving", "refused", "stopping", "stopped"]
    assert server.token not in server.greeting + str(server.logs())
    assert (server.data / "admin-token").stat().st_mode & 0o777 == 0o600
    assert b"cannot reach the server" in server.cli("repo", "list", check=False).stderr


def test_a_port_or_a_folder_in_use_is_one_clear_line(server, tmp_path):
    assert "in use by another server" in refusal(server.data)
    for flag in "--listen", "--grpc-listen":
        assert f"the port is in use; choose another with {flag}" in refusal(
            tmp_path, flag, f"127.0.0.1:{server.port}"
        )
    assert "HOST:PORT" in refusal(tmp_path, "--listen", "nonsense")
    assert "file:///PATH" in refusal(tmp_path, "--blob", "relative")
    assert "cannot use the data folder" in refusal(tmp_path / "lock/below")


def test_a_git_that_is_missing_or_old_is_one_clear_line(tmp_path):
    assert "git is not on PATH" in refusal(tmp_path / "data", env={"PATH": str(tmp_path)})
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.38.9\n")
    (tmp_path / "git").chmod(0o755)
    assert "2.38.9'; Ravenna needs git 2.39" in refusal(tmp_path / "data", env={"PATH": str(tmp_path)})


def test_a_lost_or_old_log_or_a_lost_store_is_refused(start_server, name, work, tmp_path):
    store = ("--blob", (tmp_path / "my blobs").as_uri())
    server = start_server(flags=store)
    server.stop()
    shutil.copytree(server.data, tmp_path / "old")
    server.start()
    work.commit()
    work.git("push", server.url(name), "main")
    server.stop()
    assert "old copy" in refusal(tmp_path / "old", *store)
    assert "the log is empty" in refusal(tmp_path / "new", *store)
    assert "the blob store is empty" in refusal(server.data)


@pytest.mark.parametrize("size", [99, 2 * 2**20])
def test_sigterm_finishes_the_push_in_flight(start_server, name, work, size):
    server = start_server(limits={})
    tip = work.commit(os.urandom(size))

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    server.arm("pause before upload")
    with ThreadPoolExecutor(1) as pool, socket.create_connection(("127.0.0.1", server.port)):
        pushing = pool.submit(work.git, "push", server.url(name), "main")
        server.wait_until_paused()
        server.process.terminate()
        until(refuses_connections)
        server.resume()
        pushing.result()
        assert server.process.wait(60) == 0
    assert [line["event"] for line in server.logs()] == ["serving", "stopping", "stopped"]
    assert list(server.data.glob("blobs/repos/*/log/*"))
    server.start()
    assert server.refs(name) == {b"refs/heads/main": tip}


def test_sigterm_does_not_wait_for_ever(start_server, name):
    server = start_server(limits={"shutdown_seconds": 1, "client_idle_seconds": 600})
    with server.begin_post(name, 1000, b"00"):
        until(lambda: server.metric("ravenna_requests_in_flight") == 2)
        server.process.terminate()
        assert server.process.wait(60) == 0
