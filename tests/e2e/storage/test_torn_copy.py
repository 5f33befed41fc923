"""What a start, fsck, a backup and a restore say of a data folder that is torn or lacks something."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from ravenna.packs.lfs.upload_notes import read_notes
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap, wrap
from ravenna.refcas.logstore import Swap
from ravenna.runtime import Runtime
from ravenna.services.node.stores import open_log
from tests.support.backed_up import MAIN, NAME, back_up, stored
from tests.support.cluster import Cluster
from tests.support.memory import InlineThreads
from tests.support.server import RAVENNA, run, until

LOST_UPLOAD = "it lacks 1 LFS object(s) that were uploaded"
DANGLING_POINTER = "'file.bin' points to LFS object"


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

    for moment in "after the crash", "after a clean stop":
        source.start()
        assert f"{name}: {LOST_UPLOAD}" in source.greeting
        assert readiness(source) == (200, "1 repositories are not whole; the server's log names them")
        assert source.cli("fsck", name, check=False).returncode == 1
        assert source.cli("backup", tmp_path / moment, check=False).returncode == 1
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
    """Take away the one token of a server that is down, as an older page would. SQLite sees no fault."""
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


def test_a_torn_log_is_found_in_a_copy_during_which_its_server_stopped(source, tmp_path, start_on):
    source.new_token(NAME)
    source.stop()
    shutil.copytree(source.data, tmp_path / "copy/data", ignore=shutil.ignore_patterns("cache"))
    copy = start_on(tmp_path / "copy")
    assert readiness(copy) == (200, "ok")

    drop_the_token(source)
    shutil.copytree(source.data, tmp_path / "torn/data", ignore=shutil.ignore_patterns("cache"))
    torn = start_on(tmp_path / "torn")
    assert "NOT READY: the log in the data folder is damaged" in torn.greeting
    assert readiness(torn)[0] == 503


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


async def forget_uploads(data):
    """Delete the notes of uploads in a stopped server's folder, as the server does after a week."""
    async with open_log(data, Runtime(InlineThreads())) as log:
        notes = [note async for note in read_notes(log.scan)]
        assert notes and await log.swap([Swap(note.key, note.stored, None) for note in notes])


@pytest.mark.parametrize("witness", ["a note", "the backup", "its blob"])
def test_one_purge_gives_up_an_object_that_was_uploaded_twice_and_has_lost_its_record(
    source, work, tmp_path, witness
):
    upload_for_a_deleted_branch(source, work)
    source.cli("gc", NAME, "--retain", "0s", "--now")
    work.git("lfs", "push", "--all", source.url(NAME))
    back_up(source, tmp_path / "backup")
    source.stop()
    if witness != "a note":
        asyncio.run(forget_uploads(source.data))
    [blob, record] = stored(source.data, "lfs*/*/*")
    assert blob.name == f"{record.name}.1"
    record.unlink()
    if witness != "its blob":
        blob.unlink()
    source.start()
    if witness == "the backup":
        back_up(source, tmp_path / "backup")

    source.cli("purge", NAME, f"sha256:{record.name}", "--yes")
    assert source.client.check(NAME).problems == []
    back_up(source, tmp_path / "backup")
    assert stored(source.data, "lfs/*/*") == stored(tmp_path / "backup", "lfs/*/*") == []


def assert_mended_by(remedy, server, work, oid):
    """Upload a lost LFS object again or purge it, after which the server must be whole."""
    if remedy == "upload":
        work.git("lfs", "push", "--all", server.url(NAME))
    else:
        server.cli("purge", NAME, f"sha256:{oid}", "--yes")
    until(lambda: readiness(server) == (200, "ok"))
    assert server.client.check(NAME).problems == []


@pytest.mark.parametrize("remedy", ["upload", "purge"])
def test_an_upload_that_a_copy_missed_can_be_made_again_or_given_up(source, work, remedy):
    upload_for_a_deleted_branch(source, work)
    source.kill()
    [lost, record] = stored(source.data, "lfs*/*/*")
    lost.unlink()
    record.unlink()
    source.start()
    assert "WARNING: 1 repositories are not whole" in source.greeting

    assert_mended_by(remedy, source, work, lost.name)


def condemn_lfs_object(data):
    """Leave the record of the only LFS object as it is in the middle of an erasure. Returns its oid."""
    [path] = stored(data, "lfs-records/*/*")
    record = unwrap(pb.LfsRecord, path.read_bytes(), "the record")
    record.condemned = True
    path.write_bytes(wrap(record))
    return path.name


@pytest.mark.parametrize(("ending", "status", "remedy"), [("kill", 503, "upload"), ("stop", 200, "purge")])
def test_a_copy_with_a_record_from_a_called_off_erasure_is_not_sound(
    source, work, tmp_path, start_on, ending, status, remedy
):
    upload_for_a_deleted_branch(source, work)
    getattr(source, ending)()
    shutil.copytree(source.data, tmp_path / "torn/data", ignore=shutil.ignore_patterns("cache"))
    oid = condemn_lfs_object(tmp_path / "torn/data")

    torn = start_on(tmp_path / "torn", compactors=1, limits={"start_check_again_seconds": 0.05})
    assert f"whose erasure was cut off, such as {oid}" in torn.greeting
    assert readiness(torn)[0] == status
    assert_mended_by(remedy, torn, work, oid)


def test_a_crash_during_an_erasure_raises_no_alarm(source, work):
    upload_for_a_deleted_branch(source, work)
    source.kill()
    condemn_lfs_object(source.data)
    source.start()
    assert readiness(source) == (200, "ok")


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

    assert_mended_by(remedy, restored, work, lost.name)


def test_what_a_start_has_not_waited_for_is_still_reported_by_every_worker(source, tmp_path, start_on):
    source.stop()
    [pack] = source.stored_packs()
    pack.unlink()
    late = start_on(source.folder, limits={"start_check_wait_seconds": 0}, flags=["--workers", "2"])
    until(lambda: len(late.client.cluster_status().nodes) == 2)
    until(lambda: [line for line in late.logs() if line.get("event") == "a repository is not whole"])
    until(lambda: {readiness(late)[0] for _ in range(30)} == {503})
