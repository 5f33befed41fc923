"""Fetches that take long, through real servers."""

import http.client
import random
import shutil
from contextlib import closing

import pytest

from tests.support.fetches import V2, Answer, clone, post, sources
from tests.support.packs import pack, snapshot
from tests.support.server import ENV, Work, bearer, until

BIG = snapshot(random.Random(1).randbytes(20 << 20))


def send(server, name, body):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request(
        "POST",
        f"/{name}.git/git-upload-pack",
        body,
        {"Content-Type": "application/x-git-upload-pack-request", **V2, **bearer(server.token)},
    )
    return connection


@pytest.fixture
def stalling_git(tmp_path):
    """A folder with a git whose packs wait for the file `go`. Each that waits makes a file `started.PID`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "git").write_text(
        f"""#!/bin/sh
        case "$*" in *pack-objects*|upload-pack*)
            touch {folder}/started.$$
            for _ in $(seq 6000); do [ -e {folder}/go ] && break; sleep 0.01; done
        esac
        PATH="${{PATH#*:}}" exec git "$@"
        """
    )
    (folder / "git").chmod(0o755)
    return folder


@pytest.fixture
def start(start_server, name, stalling_git):
    def start(**limits):
        server = start_server(limits=limits, env={"PATH": f"{stalling_git}:{ENV['PATH']}"})
        server.push(name, [(b"refs/heads/main", None, BIG[0])], pack(*BIG))
        return server

    return start


def test_a_client_hears_from_a_server_that_is_waiting_for_storage(start_server, name):
    server = start_server(limits={"keepalive_seconds": 0.05})
    server.push(name, [(b"refs/heads/main", None, BIG[0])], pack(*BIG))
    server.stop()
    shutil.rmtree(server.data / "cache")
    server.start()
    post(server, name, clone(BIG[1], "filter blob:none"))  # The index is then at hand.
    server.arm("pause before download")
    with closing(send(server, name, clone(BIG[0]))) as connection:
        server.wait_until_paused()
        response, data = connection.getresponse(), b""
        while b"0005\x01" not in data or b"Reading packs from storage" not in data:
            data += response.read1()
        server.resume()
        answer = Answer(data + response.read())
    assert (answer.objects, b"Writing objects" in answer.progress) == (3, True)


def test_git_is_stopped_when_the_last_client_leaves(start, name, stalling_git, tmp_path):
    server = start()
    with closing(send(server, name, clone(BIG[0]))):
        until(lambda: [*stalling_git.glob("started.*")])
        assert server.leftovers()
    until(lambda: not server.leftovers())
    (stalling_git / "go").touch()
    assert Work.clone(server.url(name), tmp_path / "clone").git("rev-parse", "HEAD") == BIG[0].hex
    assert sources(server)["cache"] == 0


def test_fetches_past_the_bound_on_git_wait_and_are_kept_alive(start, name, stalling_git):
    server = start(git_processes_max=4, keepalive_seconds=0.05)  # One token gets half.
    connections = [send(server, name, clone(BIG[0], f"deepen {depth}")) for depth in range(1, 6)]
    responses, starts = [connection.getresponse() for connection in connections], [b""] * 5
    until(lambda: len([*stalling_git.glob("started.*")]) >= 2)
    for n, response in enumerate(responses):
        while starts[n].count(b"0005\x01") < 5:
            starts[n] += response.read1()
    assert len([*stalling_git.glob("started.*")]) == 2
    (stalling_git / "go").touch()
    for start, response, connection in zip(starts, responses, connections, strict=True):
        with closing(connection):
            assert Answer(start + response.read()).objects == 3
