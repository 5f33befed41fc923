"""`ravenna move` and `ravenna restore`."""

import json
import shutil
import signal
import subprocess
import time
from datetime import datetime

import pytest

from ravenna.services.node.offline import run_move
from tests.support.cluster import ALL, Cluster
from tests.support.server import ENV, RAVENNA, Work, refusal, run, suspend, until

MAIN = b"refs/heads/main"


@pytest.fixture
def laptop(start_server, work):
    """A stopped installation whose log has a tail: a repository with a retained tip, and a deleted one."""
    server = start_server(limits={"archive_interval_seconds": 3600})
    server.first, server.dropped = work.commit(), work.commit()
    for name in "a/kept", "a/deleted":
        work.git("push", server.url(name), "main")
    work.git("push", "-f", server.url("a/kept"), f"{server.first}:refs/heads/main")
    server.client.delete_repository("a/deleted")
    server.before = server.client.get_repository("a/kept")
    server.reader = server.new_token("a/kept", write=False)
    server.kill()
    return server


@pytest.mark.parametrize("kind", ["azurite", "minio", "same folder"])
def test_a_laptop_moves_to_a_cluster(request, laptop, kind, tmp_path, work):
    cloud = kind != "same folder" and request.getfixturevalue(kind)
    blob = cloud.new_url() if cloud else (laptop.data / "blobs").as_uri()
    with Cluster(tmp_path / "cluster", blob=blob, env=cloud and cloud.env) as cluster:
        moved = json.loads(cluster.command("move", "--data", laptop.data, "--json").stdout)
        assert (moved["repositories"], moved["problems"]) == (1, [])
        [node] = cluster.add()
        assert [found.name for found in node.client.list_repositories()] == ["a/kept"]
        assert node.client.get_repository("a/kept") == laptop.before
        Work.clone(node.url("a/kept", laptop.reader), tmp_path / "clone").git(
            "fetch", "origin", laptop.dropped
        )
        work.git("push", node.url("a/kept"), "main")
        assert node.client.check("a/kept").problems == []
        assert cluster.command("move", "--data", laptop.data, check=False).returncode == 1
    if cloud:
        laptop.start()
        assert laptop.refs("a/kept") == {MAIN: laptop.first}
    else:
        assert "the log belongs to installation" in refusal(laptop.data)


def test_a_move_needs_a_stopped_server_and_an_interrupted_one_can_be_run_again(laptop, cluster, tmp_path):
    laptop.start()
    assert b"in use by another server" in cluster.command("move", "--data", laptop.data, check=False).stderr
    laptop.stop()
    assert b"check --data" in cluster.command("move", "--data", tmp_path / "none", check=False).stderr

    (obstacle := cluster.folder / "blobs/repos").parent.mkdir()
    obstacle.symlink_to("nowhere")
    assert cluster.command("move", "--data", laptop.data, check=False).returncode == 1
    assert "`ravenna move` has not finished" in refusal(tmp_path / "early", *cluster.stores)
    obstacle.unlink()
    assert b"Moved and verified 1 repositories" in cluster.command("move", "--data", laptop.data).stdout
    assert cluster.add()[0].refs("a/kept") == {MAIN: laptop.first}


@pytest.mark.parametrize("old_node", ["running", "paused"])
@pytest.mark.long
def test_etcd_is_destroyed_under_load_and_restored(cluster, name, work, tmp_path, old_node):
    [old] = cluster.add(ALL, limits={"archive_interval_seconds": 0.3, "sweep_grace_seconds": 0})
    tip = work.commit()
    work.git("push", old.url("a/quiet"), "main")
    acknowledged = time.time()
    command = [*RAVENNA, "bench", old.url(name), "-w", "push", "--clients", "16", "--seconds", "60"]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as load:
        try:
            until(lambda: old.metric("ravenna_merges_total") > 3 and time.time() > acknowledged + 3)
            version = old.client.get_repository(name).version
            if old_node == "paused":
                suspend(old.process)
            cluster.etcd.wipe()
            assert "ravenna restore" in refusal(tmp_path / "early", *cluster.stores)
            assert b"add --yes" in cluster.command("restore", check=False).stderr
            restored = json.loads(cluster.command("restore", "--yes", "--json").stdout)
        finally:
            load.terminate()
    assert [found["name"] for found in restored["repositories"]] == ["a/quiet", name]
    assert (
        acknowledged - 1 < datetime.fromisoformat(restored["may_be_missing_since"]).timestamp() < time.time()
    )

    [new] = cluster.add()
    work.git("push", new.url(name), "main:refs/heads/after")
    old.process.send_signal(signal.SIGCONT)
    assert old.process.wait(120) == 1
    assert "installation" in (old.folder / "stderr").read_text().splitlines()[-1]
    assert new.refs("a/quiet") == {MAIN: tip}
    assert new.client.get_repository(name).version > version
    assert new.client.check(name).problems == []
    assert new.client.collect_garbage(name, retain_seconds=0, now=True).problems == []
    clone = Work.clone(new.url(name), tmp_path / "clone", "--mirror")
    clone.git("fsck")
    assert len(clone.git("show-ref").splitlines()) == 16 + 2
    assert b"needs an empty one" in cluster.command("restore", "--yes", check=False).stderr


def test_a_lost_sqlite_log_is_restored_and_a_damaged_archive_is_named(laptop, work, tmp_path):
    laptop.start()
    work.git("push", laptop.url("a/damaged"), "main")
    [folder] = laptop.data.glob(f"blobs/repos/{laptop.client.get_repository('a/damaged').id}")
    laptop.stop()
    for path in laptop.data.glob("log.sqlite*"):
        path.unlink()
    shutil.copytree(folder / "log", tmp_path / "backup")
    for segment in *folder.glob("log/*"), *folder.glob("spare/*"):
        segment.write_bytes(b"rot")

    restore = [*RAVENNA, "restore", "--yes", "--data", laptop.data]
    failed = run(*restore, check=False)
    assert (failed.returncode, b"is corrupt" in failed.stdout, b"--skip-damaged" in failed.stderr) == (
        1,
        True,
        True,
    )
    assert "`ravenna restore` has not finished" in refusal(laptop.data)
    shutil.copytree(tmp_path / "backup", folder / "log", dirs_exist_ok=True)
    assert b"Restored 2 repositories" in run(*restore).stdout
    laptop.start()
    assert laptop.refs("a/kept") == {MAIN: laptop.first}
    assert laptop.client.check("a/damaged").problems == []
    assert "Authentication failed" in work.fails("ls-remote", laptop.url("a/kept", laptop.reader))


async def test_a_move_in_place_that_is_cut_short_can_start_over_with_another_etcd(laptop, tmp_path):
    def report(stage, *_):
        if stage == "checking repositories":
            raise InterruptedError

    with Cluster(tmp_path / "cluster", blob=(laptop.data / "blobs").as_uri()) as cluster:
        with pytest.raises(InterruptedError):
            await run_move(laptop.data, None, cluster.etcd.access, cluster.blob, report)
        cluster.etcd.wipe()
        cluster.command("move", "--data", laptop.data)
        assert cluster.add()[0].refs("a/kept") == {MAIN: laptop.first}
