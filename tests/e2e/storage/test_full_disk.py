"""A server on a small file system of its own, which really fills up."""

import errno
import os
import shutil

import pytest

from tests.support.server import Server, Work, clone_through_git, run, until

MIB = 2**20
NAME = "test/repo"


@pytest.fixture
def small(tmp_path, forker):
    """A server whose data folder is a file system of 48 MiB in memory."""
    data = tmp_path / "server/data"
    data.mkdir(parents=True)
    if (
        not shutil.which("mount")
        or run("mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", data, check=False).returncode
    ):
        pytest.skip("this user may not mount a file system")
    try:
        server = Server(data.parent, limits={"disk_check_seconds": 0.05})
        yield server
        server.stop()
        assert not [line for line in server.logs() if "traceback" in line]
    finally:
        run("umount", "--lazy", data)


def fill(server):
    """Take all of the space that is left, as another program might."""
    with pytest.raises(OSError) as raised, (server.data / "filler").open("ab", buffering=0) as filler:
        for _ in range(64 * 16):
            filler.write(bytes(MIB // 16))
    assert raised.value.errno == errno.ENOSPC


def readiness(server):
    response = server.request("GET", "/readyz")
    assert response.status == 200
    return response.body.decode().strip()


def push_junk(server, work):
    """Push 700 kB to the branch junk, and return git's complaint, if any."""
    work.commit(os.urandom(700_000), "junk")
    done = run("git", "push", server.url(NAME), "HEAD:refs/heads/junk", cwd=work.path, check=False)
    return done.stderr.decode() if done.returncode else ""


def test_pushes_stop_short_of_the_reserve_and_gc_makes_room(small, work, tmp_path):
    main = work.commit()
    work.git("push", small.url(NAME), "main")
    refusal = next(filter(None, (push_junk(small, work) for _ in range(80))))
    assert "the server's disk is full" in refusal
    assert "the disk is full" in readiness(small) and small.metric("ravenna_disk_full") == 1

    small.kill()
    small.start()
    assert small.refs(NAME)[b"refs/heads/junk"] == work.git("rev-parse", "HEAD^")
    work.git("push", small.url(NAME), ":junk")
    small.cli("gc", NAME, "--retain", "0s", "--now")

    assert shutil.disk_usage(small.data).free > 40 * MIB
    until(lambda: readiness(small) == "ok")
    assert clone_through_git(small, NAME, tmp_path).git("rev-parse", "HEAD") == main
    work.git("reset", "--hard", main)
    assert push_junk(small, work) == ""
    small.cli("fsck", NAME)


def test_a_server_whose_disk_another_program_has_filled_starts_and_recovers(small, work, tmp_path):
    main = work.commit()
    work.git("push", small.url(NAME), "main")
    assert [push_junk(small, work) for _ in range(12)] == [""] * 12
    small.kill()
    fill(small)
    small.start()

    assert "the disk is full" in readiness(small)
    assert Work.clone(small.url(NAME), tmp_path / "a", "--single-branch").git("rev-parse", "HEAD") == main
    assert "disk is full" in push_junk(small, work)
    work.git("push", small.url(NAME), ":junk")
    small.cli("gc", NAME, "--retain", "0s", "--now")
    until(lambda: readiness(small) == "ok")
    small.cli("fsck", NAME)


def test_reads_are_served_with_no_room_at_all(small, work, tmp_path):
    main = work.commit(b"kept")
    work.git("push", small.url(NAME), "main")
    small.kill()
    (small.data / "ballast").unlink()
    (small.data / "url").write_text("http://127.0.0.1:1\n")
    fill(small)
    small.start()

    assert "the disk is full" in readiness(small)
    assert small.client.read_file(NAME, "main", "file") == b"kept"
    assert Work.clone(small.url(NAME), tmp_path / "clone").git("rev-parse", "HEAD") == main
    (small.data / "filler").unlink()
    assert push_junk(small, work) == ""
    until((small.data / "ballast").exists)
