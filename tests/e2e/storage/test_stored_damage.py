"""Damage in the blob store: whoever meets a damaged pack counts it, and a log loads if it can."""

import shutil

import pytest

from tests.support.large_file import flip
from tests.support.server import Work, run, until

DAMAGED_PACKS = "ravenna_damaged_packs_total"


def rot(path):
    flip(path, path.stat().st_size // 2)


def reports(server):
    return [line for line in server.logs() if line.get("event") == "a stored pack is damaged"]


def restart(server):
    """Start a server again, with nothing in its memory or its cache."""
    server.stop()
    shutil.rmtree(server.data / "cache")
    server.start()


@pytest.mark.parametrize(
    "damage", [lambda path: flip(path, 20), lambda path: path.unlink()], ids=["rot", "loss"]
)
def test_a_damaged_pack_is_counted_by_whoever_meets_it(start_server, name, work, tmp_path, damage):
    server = start_server()
    work.commit()
    work.git("push", "-q", server.url(name), "main")
    [pack] = server.stored_packs(name)
    damage(pack)
    restart(server)

    def clone(*flags):
        return run("git", "clone", *flags, server.url(name), tmp_path / "clone", check=False)

    for meet in (
        clone,
        lambda: clone("--shallow-since=@1000000000 +0000"),  # C git serves this one.
        lambda: server.cli("fsck", name, check=False),
        lambda: server.cli("backup", tmp_path / "backup", check=False),
        lambda: server.cli("gc", name, "--now", check=False),
    ):
        before = server.metric(DAMAGED_PACKS)
        logged_before = len(reports(server))
        assert meet().returncode
        assert server.metric(DAMAGED_PACKS) > before
        until(lambda count=logged_before: len(reports(server)) > count)


def archived(server, name, work, pushes):
    """Push a few times, each time into a segment of its own. Returns the repository's directory of blobs."""
    for _ in range(pushes):
        work.commit()
        work.git("push", "-q", server.url(name), "main")
        restart(server)  # A stop archives the log.
    return server.data / "blobs/repos" / server.client.get_repository(name).id


def assert_serves(server, name, work, folder):
    tip = work.commit()
    work.git("push", "-q", server.url(name), "main")
    assert server.refs(name) == {b"refs/heads/main": tip}
    assert Work.clone(server.url(name), folder).git("rev-parse", "HEAD") == tip


def test_a_log_loads_around_a_damaged_checkpoint_or_segment(start_server, name, work, tmp_path):
    server = start_server(limits={"checkpoint_segments_max": 1})
    blobs = archived(server, name, work, pushes=4)
    older, newest = sorted(blobs.glob("checkpoints/*"))
    rot(min(blobs.glob("log/*")))  # The checkpoints have all that it says.
    rot(newest)
    restart(server)
    assert server.refs(name) == {b"refs/heads/main": work.git("rev-parse", "HEAD")}
    newest.unlink()
    restart(server)
    assert_serves(server, name, work, tmp_path / "clone")
    assert older.exists()


def test_a_damaged_segment_is_not_needed_while_the_log_store_has_its_records(
    start_server, name, work, tmp_path
):
    server = start_server(limits={"archive_interval_seconds": 3600})
    blobs = archived(server, name, work, pushes=1)
    work.commit()
    work.git("push", "-q", server.url(name), "main")
    server.arm("kill before trim")
    server.process.terminate()
    server.process.wait()
    segment = max(blobs.glob("log/*"))
    rot(segment)
    server.start()
    assert_serves(server, name, work, tmp_path / "clone")
    rot(segment)  # This mends it, so that the server can archive as it stops.


def test_a_segment_is_needed_only_if_its_spare_is_damaged_too(start_server, name, work, tmp_path):
    server = start_server()
    blobs = archived(server, name, work, pushes=2)
    segment = max(blobs.glob("log/*"))
    rot(segment)
    restart(server)
    assert server.refs(name) == {b"refs/heads/main": work.git("rev-parse", "HEAD")}
    rot(blobs / "spare" / segment.name)
    restart(server)
    error = work.fails("ls-remote", server.url(name))
    assert f"repos/{blobs.name}/log/{segment.name} is corrupt" in error
    assert "Put that blob back from a backup" in error
    rot(segment)
    assert_serves(server, name, work, tmp_path / "clone")
