"""`ravenna backup`, starting on what it wrote, and what a start or a restore says of a torn copy."""

import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ravenna.client import FailedPrecondition, InvalidArgument
from tests.support.cluster import Cluster
from tests.support.server import RAVENNA, Server, Work, refusal, run, until

MAIN = b"refs/heads/main"
NAME = "a/b"
LOST_UPLOAD = "it lacks 1 LFS object(s) that were uploaded"
DANGLING_POINTER = "'file.bin' points to LFS object"


@pytest.fixture
def start_on(forker):
    """A function that starts a server whose data folder is `folder/data`."""
    started = []

    def start(folder, **options):
        started.append(Server(folder, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()
        assert not [line for line in server.logs() if "traceback" in line]


@pytest.fixture
def source(start_server, work):
    """A server with one commit in `NAME`."""
    server = start_server(compactors=1)
    server.first = work.commit()
    work.git("push", server.url(NAME), "main")
    return server


def back_up(server, destination, **options):
    result = server.client.backup(str(destination), **options)
    assert result.problems == []
    return result.backup


def stored(folder, pattern="packs/*"):
    return sorted(folder.glob(f"blobs/repos/*/{pattern}"))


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


def test_a_torn_copy_is_not_ready_and_is_restored_only_to_a_whole_version(source, work):
    before = set(source.stored_packs())
    work.commit()
    work.git("push", source.url(NAME), "main")
    [newest] = set(source.stored_packs()) - before
    source.stop()
    content = newest.read_bytes()
    newest.unlink()

    source.start()
    assert f"{NAME}: its log names 1 missing pack(s)" in source.greeting
    assert source.request("GET", "/readyz").status == 503
    newest.write_bytes(content)
    until(lambda: source.request("GET", "/readyz").status == 200)
    source.stop()

    newest.unlink()
    for path in source.data.glob("log.sqlite*"):
        path.unlink()
    failed = source.cli("restore", "--yes", check=False)
    assert (failed.returncode, b"Restored" in failed.stdout) == (1, False)
    assert b"the newest that is whole is version 2" in failed.stdout
    assert b"is rolled back to version 2" in source.cli("restore", "--yes", "--roll-back").stdout
    source.start()
    assert source.request("GET", "/readyz").status == 200
    assert source.refs(NAME) == {MAIN: source.first}
    assert source.client.check(NAME).problems == []


def readiness(server):
    response = server.request("GET", "/readyz")
    return response.status, response.body.decode().strip()


@pytest.mark.parametrize(
    ("lacking", "cause", "cause_without_log", "is_file_at_tip"),
    [
        (["lfs/*/*"], LOST_UPLOAD, LOST_UPLOAD, True),
        (["lfs/*/*", "lfs-records/*/*"], LOST_UPLOAD, DANGLING_POINTER, True),
        (["lfs/*/*", "lfs-records/*/*"], LOST_UPLOAD, DANGLING_POINTER, False),
        ([f"log/{1:020d}"], "its history is not whole", "its history is not whole", True),
    ],
    ids=["LFS object", "LFS object and its record", "the same of an old commit", "old segment"],
)
def test_no_command_calls_a_live_copy_sound_that_lacks_history_or_lfs_objects(
    source, work, tmp_path, start_on, lacking, cause, cause_without_log, is_file_at_tip
):
    work.use_lfs()
    tip = work.commit(b"large", "file.bin")
    if not is_file_at_tip:
        work.git("rm", "file.bin")
        tip = work.commit(b"small", "other")
    work.git("push", source.url(NAME), "main")
    source.cli("gc", NAME, "--now")
    work.git("push", source.url("a/sound"), f"{source.first}:refs/heads/main")
    repository_id = source.client.get_repository(NAME).id
    source.client.check("a/sound")  # This archives its log.
    source.kill()
    for folder in "whole", "torn":
        shutil.copytree(source.data, tmp_path / folder / "data", ignore=shutil.ignore_patterns("cache"))
    assert readiness(start_on(tmp_path / "whole")) == (200, "ok")
    for pattern in lacking:
        [path] = (tmp_path / "torn/data/blobs/repos" / repository_id).glob(pattern)
        path.unlink()
    shutil.copytree(tmp_path / "torn", tmp_path / "no-log", ignore=shutil.ignore_patterns("log.sqlite*"))

    torn = start_on(tmp_path / "torn", compactors=1)
    assert "NOT READY: 1 repositories" in torn.greeting and cause in torn.greeting
    assert readiness(torn)[0] == 503
    assert (torn.refs(NAME), torn.refs("a/sound")) == ({MAIN: tip}, {MAIN: source.first})
    assert torn.cli("fsck", NAME, check=False).returncode == 1
    assert torn.cli("backup", tmp_path / "backup", check=False).returncode == 1
    (torn.data / "running").unlink()
    until(lambda: readiness(torn)[0] == 200)

    restore = [*RAVENNA, "restore", "--yes", "--data", tmp_path / "no-log/data"]
    failed = run(*restore, check=False)
    assert (failed.returncode, b"Restored" in failed.stdout) == (1, False)
    assert cause_without_log in failed.stdout.decode()
    assert f"{NAME} is restored, but" in run(*restore, "--skip-damaged").stdout.decode()


def put_back(copy, folder):
    """Do as `rsync -a --delete` does with a copy that only lacks files, and leave all else untouched."""
    for path in sorted(folder.glob("blobs/**/*"), reverse=True):
        if not (copy / path.relative_to(folder)).exists():
            path.rmdir() if path.is_dir() else path.unlink()


def upload_by_push(server, work):
    work.use_lfs()
    work.commit(b"large", "file.bin")
    work.git("rm", "file.bin")  # So no search of the tips can find the loss.
    work.commit(b"small", "other")
    work.git("push", server.url(NAME), "main")
    return NAME


def upload_by_commit(server, work):
    work.use_lfs()
    work.git("push", server.url(NAME), "main")
    server.client.commit(NAME, "main", "Add a file", put={"file.bin": b"large"})
    return NAME


def upload_by_fork(server, work):
    upload_by_push(server, work)
    server.client.fork_repository(NAME, "a/fork")
    return "a/fork"


@pytest.mark.parametrize("upload", [upload_by_push, upload_by_commit, upload_by_fork])
def test_a_copy_that_missed_an_upload_is_not_sound_over_the_killed_servers_folder(
    source, work, tmp_path, upload
):
    name = upload(source, work)
    repository_id = source.client.get_repository(name).id
    source.client.check(name)  # This archives its log.
    copy = shutil.copytree(source.data, tmp_path / "copy", ignore=shutil.ignore_patterns("cache", ".*"))
    for folder in "lfs", "lfs-records":
        shutil.rmtree(copy / "blobs/repos" / repository_id / folder)
    source.kill()
    put_back(copy, source.data)

    for _ in "after the crash", "after a clean stop":
        source.start()
        assert f"{name}: {LOST_UPLOAD}" in source.greeting
        assert readiness(source) == (200, "1 repositories are not whole; the server's log names them")
        assert source.cli("fsck", name, check=False).returncode == 1
        assert source.cli("backup", tmp_path / "backup", check=False).returncode == 1
        source.stop()

    for path in source.data.glob("log.sqlite*"):
        path.unlink()
    failed = source.cli("restore", "--yes", check=False)
    assert failed.returncode == 1
    assert f"{name} is not whole" in failed.stdout.decode()
    assert DANGLING_POINTER in failed.stdout.decode()


def tear_log(server):
    server.client.check(NAME)  # This archives its log.
    server.kill()
    drop_the_token(server)


def drop_the_token(server):
    """Take away a killed server's one token, as an older page would. SQLite finds no fault in that."""
    with closing(sqlite3.connect(server.data / "log.sqlite")) as log, log:
        assert log.execute("DELETE FROM catalog WHERE key LIKE 'tokens/%'").rowcount == 1


def test_a_log_from_two_moments_is_not_sound_over_the_killed_servers_folder(source, work, tmp_path, start_on):
    token = source.new_token(NAME)
    back_up(source, tmp_path / "backup/data")
    tear_log(source)

    for _ in "after the crash", "after a clean stop":
        source.start()
        assert "NOT READY: the log in the data folder is damaged" in source.greeting
        assert readiness(source)[0] == 503
        for command in ("fsck", NAME), ("backup", tmp_path / "backup/data"):
            failed = source.cli(*command, check=False)
            assert (failed.returncode, b"data folder is damaged" in failed.stderr) == (1, True)
        source.stop()
    assert source.first in work.git("ls-remote", start_on(tmp_path / "backup").url(NAME, token))

    for path in source.data.glob("log.sqlite*"):
        path.unlink()
    source.cli("restore", "--yes")
    source.start()
    assert (readiness(source), source.client.check(NAME).problems) == ((200, "ok"), [])


def test_a_compactor_on_another_node_knows_of_a_damaged_log(start_server, work, tmp_path, start_on):
    env = {"RAVENNA_ADMIN_TOKEN": "a" * 48}
    source = start_server(env=env)
    work.commit()
    work.git("push", source.url(NAME), "main")
    source.new_token(NAME)
    blob_url = (source.data / "blobs").as_uri()
    flags = ["--join", source.address, "--roles", "frontend,compactor", "--blob", blob_url]
    # So all that it has heard of the other node is from before the restart.
    limits = {"heartbeat_seconds": 600}
    joined = start_on(tmp_path / "joined", compactors=1, env=env, flags=flags, limits=limits)
    source.kill()
    drop_the_token(source)
    source.start()

    until(lambda: b"data folder is damaged" in joined.cli("fsck", NAME, check=False).stderr)
    failed = joined.cli("backup", tmp_path / "backup", check=False)
    assert (failed.returncode, b"the backup is left as it was" in failed.stderr) == (1, True)


def test_a_damaged_log_is_not_moved_and_does_not_follow_a_restore_into_etcd(source, tmp_path):
    source.new_token(NAME)
    tear_log(source)
    source.start()
    source.stop()
    with Cluster(tmp_path / "cluster", blob=(source.data / "blobs").as_uri()) as cluster:
        refused = cluster.command("move", "--data", source.data, check=False)
        assert (refused.returncode, b"data folder is damaged" in refused.stderr) == (1, True)
        cluster.command("restore", "--yes")
        source.flags += cluster.stores
        source.env |= cluster.env
        source.start()
        assert source.client.check(NAME).problems == []
        back_up(source, tmp_path / "backup")
        source.stop()


def upload_for_a_deleted_branch(source, work):
    """Store an LFS object that no ref reaches, so that it can be purged."""
    work.use_lfs()
    work.commit(b"large", "file.bin")
    work.git("push", source.url(NAME), "main:old")
    work.git("push", source.url(NAME), ":old")


def test_one_purge_gives_up_an_object_that_was_uploaded_twice_and_lost_with_its_record(
    source, work, tmp_path
):
    upload_for_a_deleted_branch(source, work)
    source.cli("gc", NAME, "--retain", "0s", "--now")
    work.git("lfs", "push", "--all", source.url(NAME))
    back_up(source, tmp_path / "backup")
    source.stop()
    [lost, record] = stored(source.data, "lfs*/*/*")
    assert lost.name == f"{record.name}.1"
    lost.unlink()
    record.unlink()
    source.start()

    source.cli("purge", NAME, f"sha256:{record.name}", "--yes")
    assert source.client.check(NAME).problems == []
    back_up(source, tmp_path / "backup")
    assert stored(tmp_path / "backup", "lfs/*/*") == []


@pytest.mark.parametrize("remedy", ["upload", "purge"])
def test_an_upload_that_a_copy_missed_can_be_made_again_or_given_up(source, work, remedy):
    upload_for_a_deleted_branch(source, work)
    source.kill()
    [lost, record] = stored(source.data, "lfs*/*/*")
    lost.unlink()
    record.unlink()
    source.start()
    assert "WARNING: 1 repositories are not whole" in source.greeting

    if remedy == "upload":
        work.git("lfs", "push", "--all", source.url(NAME))
    else:
        source.cli("purge", NAME, f"sha256:{lost.name}", "--yes")
    until(lambda: readiness(source) == (200, "ok"))
    assert source.client.check(NAME).problems == []


def test_a_pointer_whose_object_was_never_uploaded_holds_back_no_start(source, work, tmp_path, start_on):
    work.use_lfs()
    work.commit(b"large", "file.bin")
    work.git("push", "--no-verify", source.url(NAME), "main")
    assert not stored(source.data, "lfs/*/*")
    source.kill()
    shutil.copytree(source.data, tmp_path / "copy/data", ignore=shutil.ignore_patterns("cache"))
    source.start()
    assert readiness(source) == readiness(start_on(tmp_path / "copy")) == (200, "ok")

    source.client.check(NAME)  # This archives its log.
    source.kill()
    for path in source.data.glob("log.sqlite*"):
        path.unlink()
    assert "delete the file `running`" in source.cli("restore", "--yes", check=False).stdout.decode()
    (source.data / "running").unlink()
    assert b"Restored 1 repositories" in source.cli("restore", "--yes").stdout


def test_a_lost_lfs_object_of_an_old_commit_is_reported_until_it_is_given_up(source, work, tmp_path):
    upload_for_a_deleted_branch(source, work)
    source.stop()
    [lost] = stored(source.data, "lfs/*/*")
    lost.unlink()
    source.start()

    assert "WARNING: 1 repositories are not whole" in source.greeting
    assert readiness(source) == (200, "1 repositories are not whole; the server's log names them")
    assert [lost.name in problem for problem in source.client.check(NAME).problems] == [True]
    [problem] = source.client.backup(str(tmp_path / "backup")).problems
    assert f"{NAME} is copied, but it lacks 1 LFS object(s)" in problem
    source.cli("purge", NAME, f"sha256:{lost.name}", "--yes")
    until(lambda: readiness(source) == (200, "ok"))
    back_up(source, tmp_path / "backup")


@pytest.mark.parametrize("remedy", ["upload", "purge"])
@pytest.mark.parametrize("lacking", ["lfs/*/*", "lfs*/*/*"], ids=["object", "object and record"])
def test_a_backup_that_lacks_an_lfs_object_does_not_start_as_sound(
    source, work, tmp_path, start_on, lacking, remedy
):
    upload_for_a_deleted_branch(source, work)
    source.kill()
    [lost] = stored(source.data, "lfs/*/*")
    for path in stored(source.data, lacking):
        path.unlink()
    source.start()
    assert source.cli("backup", tmp_path / "backup/data", check=False).returncode == 1

    restored = start_on(tmp_path / "backup", compactors=1)
    assert f"{NAME}: {LOST_UPLOAD}" in restored.greeting
    assert readiness(restored) == (200, "1 repositories are not whole; the server's log names them")
    assert [lost.name in problem for problem in restored.client.check(NAME).problems] == [True]

    if remedy == "upload":
        work.git("lfs", "push", "--all", restored.url(NAME))
    else:
        restored.cli("purge", NAME, f"sha256:{lost.name}", "--yes")
    until(lambda: readiness(restored) == (200, "ok"))
    assert restored.client.check(NAME).problems == []


def test_what_a_start_has_not_waited_for_is_still_reported_by_every_worker(source, tmp_path, start_on):
    source.stop()
    [pack] = source.stored_packs()
    pack.unlink()
    late = start_on(source.folder, limits={"start_check_wait_seconds": 0}, flags=["--workers", "2"])
    until(lambda: len(late.client.cluster_status().nodes) == 2)
    until(lambda: [line for line in late.logs() if line.get("event") == "a repository is not whole"])
    until(lambda: {readiness(late)[0] for _ in range(30)} == {503})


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
