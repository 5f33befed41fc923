"""`ravenna mirror sync` from a daemon that refuses options, or may not read all of its files."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.e2e.mirror.test_rsync_mirror import ODD_NAMES, get, in_archive, names, on_disk
from tests.support.forge import Mirror
from tests.support.ports import free_port
from tests.support.rsyncd import Rsyncd
from tests.support.server import RAVENNA, new_home, run


@pytest.fixture
def connect(server, name, tmp_path):
    """A function that starts a daemon which is not root, and returns it with a `Mirror` of it."""
    folder = Path(tempfile.mkdtemp())  # Other users cannot enter pytest's directories.
    folder.chmod(0o755)
    daemons = []

    def start(*flags, settings=""):
        daemons.append(Rsyncd(folder / "rsyncd", *flags, settings=settings, as_root=False))
        return daemons[0], Mirror(server, name, daemons[0].url, tmp_path)

    yield start
    for daemon in daemons:
        daemon.close()
    for parent, directories, _ in os.walk(folder):
        for directory in directories:
            Path(parent, directory).chmod(0o700)
    shutil.rmtree(folder)


@pytest.mark.parametrize("refused", ["hard-links ignore-times", "dry-run", "* !a"])
def test_a_daemon_may_refuse_all_that_a_plain_copy_does_without(connect, refused):
    upstream, mirror = connect(settings=f"refuse options = {refused}")
    root, large = upstream.root / "s b", os.urandom(1_200_000)
    mirror.url += "/s b"
    for path in *ODD_NAMES, b"star", b"w*ld\\card/***":
        upstream.put(b"s b/" + path, path)
    os.link(upstream.put("s b/pool/large", large), root / "twin")
    upstream.put("s b/run", b"").chmod(0o755)
    (root / "current").symlink_to("pool")
    (root / "x -> y").symlink_to("a -> b")
    os.mkfifo(root / "pipe")
    assert mirror.sync()["notes"] == ["1 device(s), socket(s) or pipe(s) are left out"]
    (root / "pipe").unlink()
    assert in_archive(mirror) == on_disk(root)

    (root / "twin").unlink()
    upstream.put("s b/pool/large", b"new" + large[3:], 0)
    upstream.put("s b/st*r[1]?", b"changed")
    done = mirror.sync()
    assert done["fetched"] == 2 and done["received_bytes"] < 50_000
    assert in_archive(mirror) == on_disk(root)


def test_a_refusal_that_leaves_no_way_is_named(connect):
    upstream, mirror = connect(settings="refuse options = times")
    upstream.put("a", b"a")
    assert "refuses rsync's --times" in mirror.fails("sync")


def test_a_silent_daemon_is_given_up_even_if_it_refuses_timeouts(connect):
    upstream, mirror = connect(settings="refuse options = timeout")
    upstream.put("a", b"a")
    held = upstream.pause(2)
    assert "silent for 1 s" in mirror.fails("sync", "--timeout", "1s")
    held.unlink()


@pytest.mark.parametrize("flags", [(), ("--protocol=27",)], ids=["newest", "27"])
def test_unreadable_temporary_files_of_rsync_are_only_noted(connect, flags):
    upstream, mirror = connect(*flags)
    upstream.put("d/file", b"content")
    upstream.put("d/.file.Ab3dE9", b"half").chmod(0)
    upstream.put(".~tmp~/file", b"next").parent.chmod(0)
    done = mirror.sync()
    assert done["unreadable"] == done["vanished"] == 0
    assert [note.split("'")[1] for note in done["notes"]] == [".~tmp~", "d/.file.Ab3dE9"]
    assert names(mirror, "d") == ["file"] and get(mirror, "d/file").body == b"content"


@pytest.mark.parametrize("settings", ["", "refuse options = files-from"], ids=["by name", "by filter"])
def test_what_becomes_unreadable_stays_as_it_is_served_and_the_rest_moves_on(connect, settings):
    upstream, mirror = connect(settings=settings)
    root, odd = upstream.root / "top", os.fsdecode(b'caf\xe9 "\n')
    mirror.url += "/top"
    for path in f"{odd}/deep/er/a", "no search/b", "d/secret", "d/goes", "open":
        upstream.put(f"top/{path}", b"old")
    (root / odd / "link").symlink_to("deep")
    mirror.sync()
    served = {path: content for path, (content, *_) in in_archive(mirror).items()}

    upstream.put("top/open", b"newer")
    upstream.put("top/d/secret", b"newer").chmod(0)
    upstream.put("top/d/never read", b"new").chmod(0)
    (root / "d/goes").unlink()
    (root / odd).chmod(0)
    (root / "no search").chmod(0o444)
    served["open"] = b"newer"
    del served["d/goes"]
    for is_first in True, False:
        done = mirror.run("sync", "--json", check=False)
        assert done.returncode == 1 and b"4 path(s) are unreadable upstream" in done.stderr
        assert json.loads(done.stdout)["changed"] == is_first
        assert {path: content for path, (content, *_) in in_archive(mirror).items()} == served

    for path in odd, "no search", "d/secret", "d/never read":
        (root / path).chmod(0o755)
    shutil.rmtree(root / odd / "deep")
    assert not mirror.sync()["notes"]
    assert in_archive(mirror) == on_disk(root)
    assert not mirror.server.client.check(mirror.name).problems


def test_a_directory_that_becomes_unreadable_during_a_sync_loses_nothing(connect):
    upstream, mirror = connect()
    upstream.put("d/a", b"old")
    upstream.put("b", b"old")
    mirror.sync()
    upstream.put("d/a", b"newer")
    upstream.put("b", b"newer")
    upstream.before(2, "chmod 0 files/d")
    assert "1 path(s) are unreadable" in mirror.fails("sync")
    assert (get(mirror, "d/a").body, get(mirror, "b").body) == (b"old", b"newer")


def test_more_errors_than_are_kept_change_nothing(connect):
    upstream, mirror = connect()
    for path in "a/file", "open":
        upstream.put(path, b"old")
    served = mirror.sync()["commit"]
    for number in range(1000):
        (upstream.root / f"b{number:0250}").mkdir(0)
    (upstream.root / "a").chmod(0)
    assert "too much is unreadable" in mirror.fails("sync")
    assert mirror.server.refs(mirror.name) == {b"refs/heads/main": served}


@pytest.mark.parametrize(
    "banner",
    [
        "openrsync: protocol version 29\nrsync version 2.6.9 compatible",
        "rsync  version 2.6.9  protocol version 29",
    ],
)
def test_an_rsync_of_macos_is_refused_with_the_remedy(server, name, tmp_path, banner):
    program = tmp_path / "rsync"
    program.write_text(f"#!/bin/sh\necho '{banner}'\n")
    program.chmod(0o755)
    env = {
        **new_home(tmp_path / "home"),
        "PATH": f"{tmp_path}{os.pathsep}{os.defpath}",
        "RAVENNA_URL": server.base,
        "RAVENNA_TOKEN": server.token,
    }
    upstream = f"rsync://127.0.0.1:{free_port()}/module"
    done = run(*RAVENNA, "mirror", "sync", name, upstream, env=env, check=False)
    assert done.returncode and b"needs rsync 3.1 or later (on macOS: brew install rsync)" in done.stderr
