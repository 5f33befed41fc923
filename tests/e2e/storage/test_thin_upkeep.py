"""Thin packs from stock git survive forks, maintenance, export and restore."""

import random
import shutil

import pytest

from tests.support.server import Work, clone_through_git, new_name

TEXT = random.Random(1).randbytes(20_000).hex("\n", 32).encode()


# ---- With a real server and stock git


def push_edits(work, url):
    """Three edits and then a revert, each in a push of its own."""
    for ending in b"", b"one", b"two", b"three", b"one":
        work.commit(TEXT + ending, "src/file")
        work.git("push", "-q", url, "main")


def assert_clones(server, name, work, folder):
    clones = [clone_through_git(server, name, folder)]
    for protocol in "0", "2":
        flags = "--mirror", "--config", f"protocol.version={protocol}"
        clones.append(Work.clone(server.url(name), folder / new_name(), *flags))
    for clone in clones:
        clone.git("fsck", "--full", "--strict")
        assert clone.git("rev-parse", "main") == work.git("rev-parse", "main")
    assert server.client.check(name).problems == []


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_thin_pushes_survive_a_fork_a_compaction_and_a_collection(server, name, tmp_path, hash):
    server.client.create_repository(name, object_format=hash)
    work, fork = Work(tmp_path / "work", f"--object-format={hash}"), new_name()
    push_edits(work, server.url(name))
    assert sum(path.stat().st_size < 2500 for path in server.stored_packs(name)) == 4
    assert_clones(server, name, work, tmp_path)

    server.client.fork_repository(name, fork)
    assert server.client.collect_garbage(fork, retain_seconds=0, now=True).packs == 1
    assert_clones(server, fork, work, tmp_path)
    assert server.client.compact(name).packs == 1
    assert_clones(server, name, work, tmp_path)


def test_thin_packs_are_exported_and_restored_and_damage_to_one_is_named(start_server, name, work, tmp_path):
    server = start_server()
    push_edits(work, server.url(name))
    thin = min(server.stored_packs(name), key=lambda path: path.stat().st_size)
    server.stop()
    server.cli("export", name, tmp_path / "out.git")
    export = Work(tmp_path / "out.git")
    assert export.git("fsck", "--full", "--strict", "--unreachable") == ""
    assert export.git("rev-parse", "main") == work.git("rev-parse", "main")

    for path in server.data.glob("log.sqlite*"):
        path.unlink()
    shutil.rmtree(server.data / "cache")
    server.cli("restore", "--yes", "--data", server.data)
    server.start()
    good = thin.read_bytes()
    thin.write_bytes(good[:40] + bytes([good[40] ^ 1]) + good[41:])
    assert thin.name in server.client.check(name).problems[0]
    assert thin.name in work.fails("clone", server.url(name), tmp_path / "broken")
    thin.write_bytes(good)
    assert_clones(server, name, work, tmp_path)
