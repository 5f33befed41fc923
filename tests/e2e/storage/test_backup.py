"""`ravenna backup`, and starting on what it wrote."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from tests.support.backed_up import MAIN, NAME, back_up, stored
from tests.support.cluster import Cluster
from tests.support.server import RAVENNA, Work, refusal, run, until


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_folder_starts_with_all_that_the_server_had(source, work, tmp_path, start_on):
    client = source.client
    work.use_lfs()
    tip = work.commit(b"large", "file.bin")
    work.git("push", source.url(NAME), "main")
    work.git("push", source.url("a/deleted"), f"{source.first}:refs/heads/main")
    client.delete_repository("a/deleted")
    client.create_repository("a/old-name")
    client.rename_repository("a/old-name", "a/empty")
    reader, revoked = source.new_token(NAME, write=False), source.new_token(NAME)
    client.revoke_tokens(revoked)
    hook = client.add_hook(NAME, f"{source.base}/healthz")
    (tmp_path / "copy").mkdir()
    env = {"RAVENNA_DATA": str(source.data)}
    done = run(*RAVENNA, "backup", "data", "--json", cwd=tmp_path / "copy", env=env)
    assert json.loads(done.stdout)["repositories"] == 3

    restored = start_on(tmp_path / "copy", compactors=1)
    assert restored.token == source.token
    assert restored.refs(NAME) == {MAIN: tip}
    assert restored.client.check(NAME).problems == []
    clone = Work.clone(restored.url(NAME, reader), tmp_path / "clone")
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "pull")
    assert (clone.path / "file.bin").read_bytes() == b"large"
    assert "Authentication failed" in work.fails("ls-remote", restored.url(NAME, revoked))
    assert [found.id for found in restored.client.hooks(NAME)] == [hook.id]
    assert restored.refs("a/empty") == {}
    restored.client.undelete_repository("a/deleted")
    assert restored.refs("a/deleted") == {MAIN: source.first}
    work.commit()
    work.git("push", restored.url(NAME), "main")

    restored.stop()
    with pytest.raises(FailedPrecondition, match="since been started"):
        client.backup(str(restored.data))
    restored.start()
    assert restored.refs(NAME) == {MAIN: work.git("rev-parse", "HEAD")}


@pytest.mark.parametrize("restores_again", [False, True])
def test_a_restore_that_died_at_its_end_leaves_no_secret_in_the_blob_store(
    source, tmp_path, start_on, restores_again
):
    hook = source.client.add_hook(NAME, f"{source.base}/healthz")
    data = tmp_path / "copy/data"
    back_up(source, data)
    manifest = (data / "blobs/backup").read_bytes()
    assert hook.secret.encode() in manifest
    restore = [*RAVENNA, "restore", "--yes", "--data", data]
    run(*restore)
    # Its last two steps are taken back.
    (data / "blobs/backup").write_bytes(manifest)
    owner = unwrap(pb.Installation, (data / "blobs/installation").read_bytes(), "the installation")
    owner.unfinished = "restore"
    (data / "blobs/installation").write_bytes(wrap(owner))

    if restores_again:
        assert b"Restored 1 repositories" in run(*restore).stdout
    restored = start_on(tmp_path / "copy")
    assert not (data / "blobs/backup").exists()
    assert [found.id for found in restored.client.hooks(NAME)] == [hook.id]
    assert restored.refs(NAME) == {MAIN: source.first}


def test_backups_during_pushes_and_collections_hold_every_earlier_push(source, work, tmp_path, start_on):
    acknowledged = [source.first]
    collections = []
    stop = threading.Event()

    def push():
        while not stop.is_set():
            commit = work.commit()
            work.git("push", source.url(NAME), "main")
            acknowledged.append(commit)

    def collect():
        while not stop.is_set():
            collections.append(source.cli("gc", NAME, "--now", "--retain", "0s", check=False).returncode)

    expected = []
    with ThreadPoolExecutor() as pool:
        load = [pool.submit(push), pool.submit(collect)]
        try:
            for number in range(2):
                until(lambda: len(collections) > len(expected))
                expected.append(acknowledged[-1])
                back_up(source, tmp_path / "backup")
                shutil.copytree(tmp_path / "backup", tmp_path / f"copy{number}/data")
        finally:
            stop.set()
        for job in load:
            job.result()
    assert 0 in collections

    for number, commit in enumerate(expected):
        restored = start_on(tmp_path / f"copy{number}", compactors=1)
        assert restored.client.check(NAME).problems == []
        clone = Work.clone(restored.url(NAME), tmp_path / f"clone{number}")
        clone.git("merge-base", "--is-ancestor", commit, "HEAD")
        restored.stop()


def test_a_later_run_copies_what_is_new_drops_what_was_collected_and_mends_rot(source, work, tmp_path):
    backup = tmp_path / "backup"
    first = back_up(source, backup)
    assert first.copied_bytes == first.bytes > 0
    assert back_up(source, backup).copied_blobs == 0

    before = set(stored(backup))
    work.commit()
    work.git("push", source.url(NAME), "main:secret")
    second = back_up(source, backup)
    [secret_pack] = set(stored(backup)) - before
    assert second.copied_bytes == second.bytes - first.bytes

    work.git("push", source.url(NAME), ":secret")
    assert source.client.collect_garbage(NAME, retain_seconds=0, now=True).problems == []
    back_up(source, backup)
    assert not secret_pack.exists()
    assert [path.name for path in stored(backup)] == [path.name for path in source.stored_packs()]

    rotted = stored(backup)[0]
    sound = rotted.read_bytes()
    flip_a_bit(rotted)
    assert back_up(source, backup, recheck=True).copied_blobs == 1
    assert rotted.read_bytes() == sound


def test_a_run_that_did_not_finish_leaves_the_one_before(source, work, tmp_path, start_on):
    backup = tmp_path / "copy/data"
    back_up(source, backup)
    manifest = backup / "blobs/backup"
    first_manifest = manifest.read_bytes()
    work.commit()
    work.git("push", source.url(NAME), "main")
    back_up(source, backup)

    manifest.unlink()  # as if the first run had ended just before its last step
    assert "no backup has finished" in refusal(backup)
    assert back_up(source, backup).copied_blobs == 0

    manifest.write_bytes(first_manifest)  # as if the second had
    restored = start_on(tmp_path / "copy", compactors=1)
    assert restored.refs(NAME) == {MAIN: source.first}
    work.git("push", restored.url(NAME), "main")
    assert restored.client.check(NAME).problems == []


def test_damage_is_named_and_never_replaces_a_sound_copy(source, work, tmp_path, start_on):
    backup = tmp_path / "copy/data"
    back_up(source, backup)
    before = set(source.stored_packs())
    tip = work.commit()
    work.git("push", source.url(NAME), "main")
    [newest] = set(source.stored_packs()) - before
    flip_a_bit(newest)
    work.git("push", source.url("a/sound"), "main")
    failed = source.cli("backup", backup, check=False)
    assert failed.returncode == 1
    assert f"not whole: {NAME} stays at version".encode() in failed.stderr

    shutil.copytree(backup, tmp_path / "torn")
    stored(tmp_path / "torn")[0].unlink()
    assert "this backup is not whole" in refusal(tmp_path / "torn")
    restore = [*RAVENNA, "restore", "--yes", "--data", tmp_path / "torn"]
    assert run(*restore, check=False).returncode == 1
    assert b"Restored 1 repositories" in run(*restore, "--skip-damaged").stdout

    restored = start_on(tmp_path / "copy")
    assert (restored.refs(NAME), restored.refs("a/sound")) == ({MAIN: source.first}, {MAIN: tip})


def test_a_destination_that_holds_anything_else_is_refused(source, server, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/notes").write_text("mine")
    back_up(source, tmp_path / "backup")
    for client, destination, cause in (
        (source.client, tmp_path / "home", "neither empty nor a backup"),
        (source.client, source.data, "the server's own data"),
        (source.client, source.data / "cache/backup", "the server's own data"),
        (source.client, server.data, "a server's own data"),
        (server.client, tmp_path / "backup", "another installation"),
    ):
        with pytest.raises(FailedPrecondition, match=cause):
            client.backup(str(destination))
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["notes"]
    with pytest.raises(InvalidArgument, match="absolute path"):
        source.client.backup("relative")


def test_a_cluster_is_backed_up_to_a_bucket_and_restored_from_it(cluster, minio, work, tmp_path, start_on):
    frontend, _ = cluster.add("frontend,replica,refcas", "compactor", env=minio.env)
    cluster.settle()
    tip = work.commit()
    work.git("push", frontend.url(NAME), "main")
    reader = frontend.new_token(NAME, write=False)
    parent = minio.new_url()
    bucket = f"{parent}/backup"
    assert back_up(frontend, bucket).copied_blobs > 0
    assert back_up(frontend, bucket).copied_blobs == 0
    with pytest.raises(FailedPrecondition, match="neither empty nor a backup"):
        frontend.client.backup(parent)

    data = tmp_path / "new/data"
    assert "is a backup" in refusal(data, "--blob", bucket, env=minio.env)
    run(*RAVENNA, "restore", "--yes", "--data", data, "--blob", bucket, env=minio.env)
    restored = start_on(tmp_path / "new", flags=["--blob", bucket], env=minio.env, compactors=1)
    assert tip in work.git("ls-remote", restored.url(NAME, reader))
    assert restored.client.check(NAME).problems == []
    with pytest.raises(FailedPrecondition, match="since been started or restored"):
        frontend.client.backup(bucket)


@pytest.mark.parametrize("kind", ["folder", "azure"])
def test_a_backup_is_restored_into_etcd(source, work, tmp_path, request, kind):
    azurite = request.getfixturevalue("azurite") if kind == "azure" else None
    env = azurite.env if azurite else {}
    destination = f"{azurite.new_url()}/backup" if azurite else tmp_path / "backup"
    source.stop()
    source.env |= env
    source.start()
    work.use_lfs()
    work.commit(b"large", "file.bin")
    work.git("push", source.url(NAME), "main:old")
    back_up(source, destination)
    work.git("push", source.url(NAME), "main", ":old")
    source.cli("gc", NAME, "--now")
    reader = source.new_token(NAME, write=False)
    hook = source.client.add_hook(NAME, f"{source.base}/healthz")
    work.git("push", source.url("a/deleted"), f"{source.first}:refs/heads/main")
    source.client.delete_repository("a/deleted")
    assert back_up(source, destination).deleted_blobs > 0
    assert back_up(source, destination, recheck=True).copied_blobs == 0

    blob = destination if azurite else (destination / "blobs").as_uri()
    with Cluster(tmp_path / "cluster", blob=blob, env=env) as cluster:
        assert "is a backup" in refusal(tmp_path / "early", *cluster.stores, env=cluster.env)
        assert b"Restored 1 repositories" in cluster.command("restore", "--yes").stdout
        [node] = cluster.add()
        clone = Work.clone(node.url(NAME, reader), tmp_path / "clone")
        clone.git("lfs", "install", "--local")
        clone.git("lfs", "pull")
        assert (clone.path / "file.bin").read_bytes() == b"large"
        assert [found.id for found in node.client.hooks(NAME)] == [hook.id]
        node.client.undelete_repository("a/deleted")
        assert node.refs("a/deleted") == {MAIN: source.first}
        tip = work.commit()
        work.git("push", node.url(NAME), "main")
        node.cli("gc", NAME, "--now")
        assert (node.refs(NAME), node.client.check(NAME).problems) == ({MAIN: tip}, [])
    with pytest.raises(FailedPrecondition, match="since been started or restored"):
        source.client.backup(str(destination))
